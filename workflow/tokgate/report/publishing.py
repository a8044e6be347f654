"""Turn the results into tables and figures for a paper, as `tokgate tables` does."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tokgate.analysis.evidence import Evidence, stored_evidence
from tokgate.errors import TokgateError
from tokgate.numerics.statistics import Estimate, mean_with_t_interval
from tokgate.report import figures, trials
from tokgate.report.families import by_family, candidates
from tokgate.report.main_table import LOSSY, for_print, main_table, one_of_each_family
from tokgate.report.markup import FORMATS, Compared, Table
from tokgate.report.recommendation import advice
from tokgate.report.wording import caveats
from tokgate.runtime.progress import log
from tokgate.settings.stages import DEFAULT_SEED
from tokgate.storage.tables import Row, Tables, grouped, read_table

_KINDS = ("gate", "choice", "summary", "sentences", "domains", "convergence", "rounds")
_OPTIONAL_KINDS = ("fertility", "leaks", "extension", "allocation", "articles")
MAX_PLOTTED_CONTRASTS = 30
MAX_LANGUAGE_COLUMNS = 6


def publishable(
    results: Path,
    forms: Iterable[str],
    has_trials: bool = False,
    baseline: str | None = None,
    vocab_size: int | None = None,
) -> dict[str, bytes]:
    """Return the tables and figures for a `results` folder, by file name.

    Each table is written in each of the `forms`, which are keys of FORMATS, and each figure as SVG
    and PDF. The main table compares the families at `vocab_size` with the family `baseline`.
    """
    if missing := [kind for kind in _KINDS if not (results / f"{kind}.parquet").exists()]:
        raise TokgateError(
            f"{results} has no {missing[0]}.parquet; run the workflow or `tokgate compare "
            "--parallel` first"
        )
    tables = {kind: read_table(results / f"{kind}.parquet", kind) for kind in _KINDS}
    paths = (results / f"{kind}.parquet" for kind in _OPTIONAL_KINDS)
    tables |= {path.stem: read_table(path) for path in paths if path.exists()}
    tables["trials"] = read_table(results / "trials.parquet", "trials") if has_trials else []
    record = results / "provenance.json"
    seed = json.loads(record.read_bytes())["config"]["seed"] if record.exists() else DEFAULT_SEED
    evidence = stored_evidence(tables, seed)
    shown = one_of_each_family(tables["choice"], vocab_size)
    main = main_table(evidence, shown, baseline)
    as_data = {"main": main, **{name: table for name, table in _tables(evidence) if table.rows}}
    printed = as_data | {"main": for_print(main), "languages": _languages(evidence, shown)}
    files = {
        name + FORMATS[form][0]: FORMATS[form][1](table).encode()
        for form in forms
        for name, table in (as_data if form == "csv" else printed).items()
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for name, plot in _plots(by_family(tables), evidence.is_weighted):
            files |= {f"{name}.{kind}": plot.for_a_column(kind) for kind in ("svg", "pdf")}
    if any("Glyph" in str(each.message) for each in caught):
        log.warning("the PDF figures' font lacks some characters of your names; use the SVG files")
    return files


def _languages(evidence: Evidence, rows: Sequence[Row]) -> Table:
    """Return tokens per sentence with a column for each language, or a row if there are many."""
    languages = evidence.study
    lossy = {name for name, row in evidence.summary.items() if not row["lossless"]}
    names = [row["family"] + (LOSSY if row["tokenizer"] in lossy else "") for row in rows]
    grid = [
        [Compared(_tokens(evidence, row["tokenizer"], each), None) for each in languages]
        for row in rows
    ]
    header, labels = ["Family", *languages], names
    if len(languages) > max(MAX_LANGUAGE_COLUMNS, len(rows)):
        header, labels = ["Language", *names], languages
        grid = [list(column) for column in zip(*grid, strict=True)]
    notes = ["Tokens per sentence and their 95% margin, at the sizes of the main table."]
    notes += [f"{LOSSY}Lossy."] if any(row["tokenizer"] in lossy for row in rows) else []
    cells = [[label, *own] for label, own in zip(labels, grid, strict=True)]
    return Table(header, cells, [1] * len(header), notes)


def _tokens(evidence: Evidence, name: str, language: str) -> Estimate:
    """Estimate a tokenizer's tokens per sentence in one language."""
    return evidence.bootstrap.estimate(evidence.totals(name, language) / evidence.sentence_totals)


def _estimate(row: Row, value: str = "value", ends: str = "ci") -> Estimate:
    return Estimate(row[value], row[f"{ends}_low"], row[f"{ends}_high"])


def _tables(evidence: Evidence) -> Iterator[tuple[str, Table]]:
    tables = evidence.tables
    yield "choice", _choice(tables["choice"])
    parity = {(r["tokenizer"], r["language"]): r for r in tables["gate"] if r["check"] == "parity"}
    languages, domains = [], []
    by_domain = grouped(tables["domains"], "tokenizer", "domain")
    for each in tables["choice"]:
        name, label = each["tokenizer"], (each["family"], each["vocab_size"])
        for language in evidence.languages:
            tokens = _tokens(evidence, name, language)
            languages.append((*label, language, tokens, _estimate(parity[name, language])))
        for domain in grouped(tables["domains"], "domain"):
            rates = [by_domain[n, domain][0]["bytes_per_token"] for n in evidence.replicates[name]]
            domains.append((*label, domain, mean_with_t_interval(rates)))
    columns = "family", "vocab_size", "language", "tokens_per_sentence", "parity"
    yield "languages", Table(columns, languages, (0, 0, 0, 1, 2))
    yield "domains", Table((*columns[:2], "domain", "bytes_per_token"), domains, (0, 0, 0, 2))
    contrasts = [
        (row["baseline"], row["tokenizer"], row["language"], _estimate(row), caveats(row))
        for row in tables["gate"]
        if row["check"] == "token_ratio"
    ]
    columns = "baseline", "candidate", "language", "ratio", "caveats"
    yield "contrasts", Table(columns, contrasts, (0, 0, 0, 3, 0))
    yield "trials", _trials(tables["trials"])


def _trials(rows: list[Row]) -> Table:
    cells = [
        (
            *(trial, own["parameters"] if own["flops"] else None, own["tokenizer"]),
            *(own["flops"] / 1e12 or None, text, language),
            *(mean_with_t_interval(losses), "" if own["lossless"] else "lossy, so not comparable"),
        )
        for trial, runs in grouped(rows, "trial").items()
        for own in trials.summary(runs)
        for (text, language), losses in own["cells"].items()
    ]
    columns = "trial", "parameters", "tokenizer", "tflop", "text", "language", "bits_per_byte"
    return Table((*columns, "caveats"), cells, (0, 0, 0, 3, 0, 0, 3, 0))


def _choice(rows: list[Row]) -> Table:
    columns = {
        "family": (0, [row["family"] for row in rows]),
        "vocab_size": (0, [row["vocab_size"] for row in rows]),
        "replicates": (0, [row["replicates"] for row in rows]),
        "tokens_per_sentence": (1, [_estimate(row, "tokens_per_sentence") for row in rows]),
        "gini": (3, [_estimate(row, "gini", "gini") for row in rows]),
        "worst_language": (0, [row["worst_language"] for row in rows]),
    }
    if rows[0]["flops_per_sentence"]:
        columns["embedding_parameters"] = 0, [row["embedding_parameters"] for row in rows]
        columns["gflop_per_sentence"] = 2, [row["flops_per_sentence"] / 1e9 for row in rows]
    if any(row["against"] for row in rows):
        columns["cost_ratio"] = 3, [_estimate(row, "cost_ratio", "cost_ratio") for row in rows]
    standings = {each.tokenizer: each.standing for each in advice({"choice": rows})}
    notes = [
        standings.get(row["tokenizer"])
        or (row["passed_over"] and f"excluded: {row['passed_over']}")
        or row["confounds"]
        or ""
        for row in rows
    ]
    columns["standing"] = 0, notes
    digits, cells = zip(*columns.values(), strict=True)
    return Table(list(columns), list(zip(*cells, strict=True)), digits)


def _plots(tables: Tables, is_weighted: bool) -> Iterator[tuple[str, figures.Plot]]:
    choice = candidates(tables)
    lossy = {row["tokenizer"] for row in tables["summary"] if not row["lossless"]}
    yield "cost_against_gini", figures.cost_against_gini(choice, lossy, is_weighted)
    if choice[0]["flops_per_sentence"]:
        yield "compute_against_size", figures.compute_against_size(choice)
    ratios = [row for row in tables["gate"] if row["check"] == "token_ratio"]
    for number, first in enumerate(range(0, len(ratios), MAX_PLOTTED_CONTRASTS), 1):
        name = "contrasts" if number == 1 else f"contrasts_{number}"
        yield name, figures.contrasts(ratios[first : first + MAX_PLOTTED_CONTRASTS])
    for kind, plot in ("convergence", figures.convergence), ("rounds", figures.rounds):
        for name, rows in grouped(tables[kind], "tokenizer").items():
            yield f"{kind}_{name.replace('/', '_')}", plot(rows)
    for name, rows in grouped(tables["trials"], "trial").items():
        if rows[0]["model"] != "bigram":
            yield f"trial_{name}", figures.loss_against_compute(trials.summary(rows))

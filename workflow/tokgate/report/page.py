"""Render report.html, a single self-contained page that is built from the Parquet results alone."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.evidence import stored_evidence
from tokgate.analysis.gate import checked, failures
from tokgate.analysis.vocabulary import BYTE, JAPANESE, MIXED, PARTIAL, SPECIAL, SYMBOL
from tokgate.corpus.warnings import corpus_warnings
from tokgate.errors import abbreviated
from tokgate.flavors.registry import FLAVORS
from tokgate.pack.datasets.blend import MANY_EPOCHS
from tokgate.report import figures, trials, wording
from tokgate.report.display import is_rtl, shade, token_parts, visible_piece, with_code
from tokgate.report.families import by_family, candidates
from tokgate.report.figures import RatioScale
from tokgate.report.flagged import FLAGS, flagged_pieces
from tokgate.report.flaws import MANY_FRAGMENTS, flaws_of, fragment_warnings, fragments
from tokgate.report.recommendation import (
    NONE_QUALIFIES,
    NOT_RANKED,
    advice,
    closing_notes,
    freeze_commands,
)
from tokgate.storage.atomic import write_atomic
from tokgate.storage.schemas import SCHEMAS
from tokgate.storage.tables import Row, Tables, folder_of, grouped, read_table
from tokgate.text.scripts import COUNTS_AS_HAN, script_of

PAGE = "report.html"
FEW_ROWS = 12  # a list of up to this many rows is shown in full, without a collapsed part
LARGEST_SCRIPTS = 7
SPACELESS_CHARS_PER_WORD = 12


def write_page(paths: Iterable[Path], page: Path) -> None:
    """Write the report for the Parquet files at `paths`, each of which is named after its table.

    Sections whose table is missing are left out.
    """
    tables: Tables = {kind: [] for kind in SCHEMAS}
    files = {path.stem: path for path in paths if path.stem in SCHEMAS}
    flagged = flagged_pieces(files.pop("vocabulary")) if "vocabulary" in files else None
    tables |= {kind: read_table(path) for kind, path in files.items()}
    environment = Environment(
        loader=PackageLoader("tokgate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (abbreviated, folder_of, grouped, is_rtl, shade, token_parts, visible_piece)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"headings": _headings, "wording": wording, "figures": figures}
    environment.filters["code"] = with_code
    replicates = max(row["replicate"] or 1 for row in tables["summary"])
    evidence, tables = stored_evidence(tables), by_family(tables)
    fertility, gate = tables["fertility"], tables["gate"]
    first = [row for row in fertility if row["tokenizer"] == fertility[0]["tokenizer"]]
    study = [row["language"] for row in first if row["study"]]
    recommended, summary = advice(tables), {row["tokenizer"]: row for row in tables["summary"]}
    shown = candidates(tables)
    html = environment.get_template("page.html").render(
        tables,
        advice=recommended,
        no_advice=NONE_QUALIFIES if all(r["passed_over"] for r in tables["choice"]) else NOT_RANKED,
        flaws={
            each.tokenizer: flaws_of(
                each.tokenizer, tables, (flagged or {}).get(each.tokenizer, {})
            )
            for each in recommended
        },
        fragmented=[name for name, row in summary.items() if fragments(row, fertility)],
        fragment_warnings=list(fragment_warnings(tables)),
        many_fragments=MANY_FRAGMENTS,
        flagged=flagged,
        flags=FLAGS,
        candidates=shown,
        # The plot stands above the summary's table, and shows the same figures.
        plotted=[row | summary[row["tokenizer"]] | {"family": row["family"]} for row in shown],
        closing_notes=closing_notes(tables),
        freeze_commands=freeze_commands(tables),
        replicates=replicates,
        doubts=_doubts(tables["mixtures"], replicates > 1),
        flavors=_flavors(tables["summary"]),
        scale=RatioScale.of([row for row in gate if row["check"] == "token_ratio"]),
        trial_words=trials,
        evidence=evidence,
        checks=CHECKS,
        failed=failures(gate),
        judged=checked(gate).total(),
        many_epochs=MANY_EPOCHS,
        few=FEW_ROWS,
        languages=[row["language"] for row in first],
        study=study,
        spaceless={r["language"] for r in first if r["chars_per_word"] > SPACELESS_CHARS_PER_WORD},
        lossy={row["tokenizer"] for row in tables["summary"] if not row["lossless"]},
        cells={(row["tokenizer"], row["language"]): row for row in fertility},
        scripts=_script_grid(
            tables["allocation"],
            [row["text"] for row in tables["samples"] if row["language"] in study],
        ),
    )
    write_atomic(page, html.encode())


def _flavors(summary: Sequence[Row]) -> dict[str, tuple[str, list[str]]]:
    """Return each flavor's description, the first line of its docstring, and its families."""
    return {
        flavor: (
            (FLAVORS[flavor].__doc__ or "").partition("\n")[0].replace("`", ""),
            [*dict.fromkeys(row["family"] or row["tokenizer"] for row in rows)],
        )
        for flavor, rows in grouped(summary, "flavor").items()
        if flavor in FLAVORS
    }


def _doubts(mixtures: Sequence[Row], replicated: bool) -> list[str]:
    return [
        f"Corpus {corpus}: {warning}."
        for corpus, rows in grouped(mixtures, "corpus").items()
        for warning in corpus_warnings(rows, replicated)
    ]


def _headings(sections: Markup) -> list[tuple[str, Markup]]:
    """Return the id and the title of each section, for the table of contents."""
    found = re.findall(r'<section id="([\w-]+)"[^>]*>\s*<h2>(.*?)</h2>', sections)
    return [(name, Markup(title)) for name, title in found]  # the title is escaped already


def _script_grid(allocation: Sequence[Row], samples: Sequence[str]) -> dict[str, Any]:
    """Return the data for the table of pieces by script.

    A script gets a row of its own if the `samples` of the study's languages are written in it, or
    if it is among those that take the largest share of some vocabulary. The rest are summed.
    """
    folded = {BYTE: "bytes", PARTIAL: "bytes", SYMBOL: "symbols", SPECIAL: "other", MIXED: "other"}
    rows = pd.DataFrame(allocation)
    sizes = rows.groupby("tokenizer", sort=False)["pieces"].sum()
    rows["share"] = rows["pieces"] / rows["tokenizer"].map(sizes)
    by_share = rows.sort_values("share", ascending=False, kind="stable")["script"]
    ranked = list(by_share[~by_share.isin(list(folded))].unique())
    written = set(map(script_of, "".join(samples)))
    written |= {JAPANESE} if written & set(COUNTS_AS_HAN) else set()
    shown = [name for rank, name in enumerate(ranked) if rank < LARGEST_SCRIPTS or name in written]
    columns = [*shown, "symbols", "bytes", "other"]
    rows["column"] = rows["script"].map(folded | {name: name for name in shown}).fillna("other")

    def pivot(values: str) -> Any:
        table = rows.pivot_table(values, "tokenizer", "column", aggfunc="sum", fill_value=0)
        return table.reindex(index=sizes.index, columns=columns, fill_value=0)

    pieces, long = pivot("pieces"), pivot("multi_char_pieces")
    return {
        "rows": columns,
        "long": long.to_dict("index"),
        "single": (pieces - long).to_dict("index"),
        "sizes": sizes.to_dict(),
        "widest": pieces.div(sizes, axis="index").max().replace(0, 1).to_dict(),
    }

"""The main table for a paper: a row for each family, with every measure against a baseline."""

from collections.abc import Callable, Sequence

import numpy as np

from tokgate.analysis.evidence import Evidence
from tokgate.analysis.losses import TrialLosses, trials_by_rank
from tokgate.errors import TokgateError, abbreviated
from tokgate.numerics.statistics import Estimate, Floats, resampled_renyi
from tokgate.report.markup import Cell, Compared, Table
from tokgate.report.page import SPACELESS_CHARS_PER_WORD
from tokgate.storage.tables import Row, grouped

LOSSY, CONFOUNDED = "†", "‡"
Measure = Callable[[str], Floats]  # gives a tokenizer's figure, in the layout of `Evidence.totals`


def one_of_each_family(choice: Sequence[Row], vocab_size: int | None) -> list[Row]:
    """Return each family's row nearest in size to `vocab_size`, or to the recommended one."""
    sizes = sorted({row["vocab_size"] for row in choice})
    if vocab_size is not None and vocab_size not in sizes:
        raise TokgateError(f"--vocab-size: the sizes are {abbreviated([*map(str, sizes)], 12)}")
    usual = max(choice, key=lambda row: (row["recommended"], row["vocab_size"]))["vocab_size"]
    size = vocab_size or usual
    families = grouped(choice, "family").values()
    return [min(rows, key=lambda row: abs(np.log(row["vocab_size"] / size))) for rows in families]


def main_table(evidence: Evidence, rows: Sequence[Row], baseline: str | None) -> Table:
    """Return the main table for these rows of `choice`. `baseline` is one of their families."""
    base = _baseline(evidence, rows, baseline)
    rows = [base, *(row for row in rows if row is not base)]
    measures = _measures(evidence, rows)
    trial = _trial(evidence, rows)
    cells: list[list[Cell]] = []
    confounds: dict[str, None] = {}
    for row in rows:
        name, other = row["tokenizer"], None if row is base else base["tokenizer"]
        notes = evidence.confounds(other, name, evidence.study) if other else []
        confounds |= dict.fromkeys(
            note.removeprefix("confounded: ").partition(", which")[0] for note in notes
        )
        marks = [LOSSY] if not evidence.summary[name]["lossless"] else []
        marks += [CONFOUNDED] if notes else []
        own: list[Cell] = [row["family"], row["vocab_size"], "".join(marks), row["worst_language"]]
        own += [_compared(evidence, measure, name, other) for measure, _ in measures.values()]
        cells.append([*own, _loss(trial, name, other)] if trial else own)
    columns = ["family", "vocab_size", "marks", "worst_language", *measures]
    digits = [0, 0, 0, 0, *(places for _, places in measures.values())]
    notes = [
        f"Each cell has the value, its 95% margin, and the difference from {base['family']}, which "
        "is in parentheses if it may be noise.",
        "Tokens are per sentence, and fertility is tokens per word in languages that have spaces.",
    ]
    if evidence.is_weighted:
        mix = ", ".join(f"{name} {weight:g}" for name, weight in evidence.mix.items())
        notes.append(f"Tokens and loss are weighted: {mix}.")
    if trial:
        columns, digits = [*columns, "loss"], [*digits, 3]
        notes.append(f"Loss is in bits per byte, for {trial.description}.")
    if any(not evidence.summary[row["tokenizer"]]["lossless"] for row in rows):
        notes.append(f"{LOSSY}Lossy.")
    if confounds:
        notes.append(f"{CONFOUNDED}Confounded: {'; '.join(confounds)}.")
    return Table(columns, cells, digits, notes)


def for_print(table: Table) -> Table:
    """Return the main table with its first four columns in one, to fit a paper's column."""
    rows = [
        [f"{family}{marks} ({size:,} pieces; worst in {worst})", *rest]
        for family, size, marks, worst, *rest in table.rows
    ]
    titles = {"tokens_per_sentence": "Tokens", "worst_tokens": "Worst", "renyi_efficiency": "Rényi"}
    columns = [titles.get(name, name.capitalize()) for name in ("family", *table.columns[4:])]
    return Table(columns, rows, [0, *table.digits[4:]], table.notes, has_headings=True)


def _baseline(evidence: Evidence, rows: Sequence[Row], family: str | None) -> Row:
    """Return the row of the named family, of the first contrast's baseline, or the first."""
    by_family = {row["family"]: row for row in rows}
    if family is None:
        named = (
            row["baseline"] for row in evidence.tables["gate"] if row["check"] == "token_ratio"
        )
        summary = evidence.summary.get(next(named, ""), {})
        return by_family.get(summary.get("family") or summary.get("tokenizer"), rows[0])
    if family not in by_family:
        raise TokgateError(f"--baseline: the families are {abbreviated(list(by_family), 12)}")
    return by_family[family]


def _measures(evidence: Evidence, rows: Sequence[Row]) -> dict[str, tuple[Measure, int]]:
    """Return each measure with its decimal places. Older results lack the counts for some."""
    worst = {row["tokenizer"]: row["worst_language"] for row in rows}
    sentences, totals = evidence.sentence_totals, evidence.bootstrap.totals

    def tokens(name: str) -> Floats:
        return np.asarray(np.sum([evidence.totals(name, each) for each in evidence.study], 0))

    def fertility(name: str) -> Floats:
        words = {each: totals(evidence.counts[name, each]["words"]) for each in spaced}
        return np.asarray(
            np.mean([evidence.totals(name, each) / words[each] for each in spaced], 0)
        )

    def renyi(name: str) -> Floats:
        terms = [
            np.sum([totals(evidence.counts[n, each]["renyi_terms"]) for each in evidence.study], 0)
            for n in evidence.replicates[name]
        ]
        size = evidence.summary[name]["vocab_size"]
        return np.array(
            [resampled_renyi(*pair, size) for pair in zip(terms, tokens(name), strict=True)]
        )

    found: dict[str, tuple[Measure, int]] = {
        "tokens_per_sentence": (lambda name: evidence.mix_totals(name) / sentences, 1),
        "worst_tokens": (lambda name: evidence.totals(name, worst[name]) / sentences, 1),
        "gini": (evidence.ginis, 3),
    }
    if evidence.tables["sentences"][0]["words"] is None:
        return found
    has_spaces = (
        r for r in evidence.tables["fertility"] if r["chars_per_word"] <= SPACELESS_CHARS_PER_WORD
    )
    spaced = sorted({row["language"] for row in has_spaces if row["study"]})
    return (
        found | ({"fertility": (fertility, 2)} if spaced else {}) | {"renyi_efficiency": (renyi, 3)}
    )


def _compared(evidence: Evidence, measure: Measure, name: str, baseline: str | None) -> Compared:
    own, estimate = measure(name), evidence.bootstrap.estimate
    if baseline is None or not (theirs := measure(baseline)).all():
        return Compared(estimate(own), None)
    return Compared(estimate(own), _as_change(estimate(own / theirs)))


def _trial(evidence: Evidence, rows: Sequence[Row]) -> TrialLosses | None:
    """Return the trial of the highest rank that has the baseline and another of the rows."""
    base, *others = (row["tokenizer"] for row in rows)
    for trial in trials_by_rank(evidence):
        if base in trial.tokenizers and set(others) & set(trial.tokenizers):
            return trial
    return None


def _loss(trial: TrialLosses, name: str, baseline: str | None) -> Compared:
    if name not in trial.tokenizers:
        return Compared(None, None)
    return Compared(trial.loss(name), _as_change(trial.ratio(name, baseline)) if baseline else None)


def _as_change(ratio: Estimate) -> Estimate:
    low, high = (None if end is None else end - 1 for end in ratio[1:])
    return Estimate(ratio.value - 1, low, high)

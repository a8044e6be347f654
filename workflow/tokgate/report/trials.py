"""Summarise a trial, a set of small training runs, as the report's table and its findings."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from tokgate.analysis.choice import of_equal_size
from tokgate.analysis.evidence import Evidence
from tokgate.analysis.losses import TrialLosses
from tokgate.errors import abbreviated
from tokgate.numerics.statistics import Estimate
from tokgate.storage.tables import Row, grouped


def summary(rows: Sequence[Row]) -> list[Row]:
    """Return a row for each tokenizer of one trial, the lowest loss first and the lossy ones last.

    A row's `cells` map each (text, language) to the bits per byte of every seed. Its `means` are
    each seed's bits per byte on the whole eval text.
    """
    found: dict[str, Row] = {}
    for name, own in grouped(rows, "tokenizer").items():
        own.sort(key=lambda row: row["seed"])
        cells: dict[tuple[str, str], list[float]] = {}
        for row in own:
            cells.setdefault((row["text"], row["language"]), []).append(row["bits_per_byte"])
        scored = grouped((row for row in own if row["text"] == "eval"), "seed").values()
        found[name] = own[0] | {"cells": cells, "means": [_pooled(each) for each in scored]}
        found[name]["flops"] = fmean(row["flops"] for row in own)
        found[name]["tokens_seen"] = round(fmean(row["tokens_seen"] for row in own))
    return sorted(found.values(), key=lambda own: (not own["lossless"], fmean(own["means"])))


def _pooled(rows: Sequence[Row]) -> float:
    sizes = [row["bits_per_sentence"] / row["bits_per_byte"] for row in rows]
    return fmean([row["bits_per_byte"] for row in rows], sizes)


def spread(values: Sequence[float]) -> str:
    """Format the mean of `values`, followed by their range if there are several."""
    ends = f" ({min(values):.3f}–{max(values):.3f})" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{ends}"


def title(rows: list[Row], evidence: Evidence) -> str:
    """Return the heading of one trial, which names its model."""
    trial = TrialLosses(evidence, rows)
    without = f" and without {abbreviated(trial.unscored)}" if trial.unscored else ""
    return f"Trial {trial.name}, with {trial.description}{without}"


def findings(rows: list[Row], evidence: Evidence) -> list[list[str]]:
    """Return the conclusions of one trial, as sentences for each set of comparable tokenizers.

    A bigram's tokenizers are comparable only within a vocabulary size. The first sentence of a set
    says whether the tokenizer that the token counts favour also made the best model.
    """
    trial = TrialLosses(evidence, rows)
    lossy = {row["tokenizer"] for row in rows if not row["lossless"]}
    ranked = [name for name in trial.tokenizers if name not in lossy]
    ranked.sort(key=lambda name: trial.loss(name).value)
    groups = [ranked]
    if trial.is_bigram:
        sizes = of_equal_size([evidence.summary[name] for name in ranked])
        groups = [sorted((row["tokenizer"] for row in each), key=ranked.index) for each in sizes]
    found = [list(_findings(trial, names, evidence)) for names in groups if len(names) > 1]
    return found or [["It has no two lossless tokenizers that can be compared."]]


def _findings(trial: TrialLosses, ranked: list[str], evidence: Evidence) -> Iterator[str]:
    costs = {
        row["tokenizer"]: row["flops_per_sentence"] or row["tokens_per_sentence"]
        for row in evidence.tables["choice"]
    }
    (best, *rest), cheapest = ranked, min(ranked, key=costs.__getitem__)
    ratios = {name: trial.ratio(name, best) for name in rest}
    leaks = {name: evidence.leak_notes(name, [name], trial.languages) for name in ranked}

    other = rest[0] if cheapest == best else cheapest
    ratio = ratios.pop(other)
    if leaks[best] or leaks[other]:
        standing = "No sound comparison, because eval sentences were seen in training"
    elif ratio.ci_low is None:
        too_few = (
            "There are too few eval sentences" if trial.is_bigram else "One seed is not enough"
        )
        standing = f"{too_few} to tell a real difference from noise"
    elif ratio.ci_low <= 1:
        standing = "The difference may be noise"
    else:
        standing = f"The trial and the token counts {'agree' if cheapest == best else 'disagree'}"
    yield f"{standing}: {_gap(other, best, ratio)}."
    yield f"Among these tokenizers, the token counts favour {cheapest}."
    for name, each in ratios.items():
        is_close = each.ci_low is None or each.ci_low <= 1
        yield f"{'Not clearly' if is_close else 'Clearly'} worse: {_gap(name, best, each)}."
    yield from (f"Confounded: {note}." for notes in leaks.values() for note in notes)


def _gap(name: str, best: str, ratio: Estimate) -> str:
    gap = f"{name} needs {ratio.value - 1:.1%} more bits per byte than {best}"
    if ratio.ci_low is None or ratio.ci_high is None:
        return gap
    return f"{gap} (95% confidence interval {ratio.ci_low - 1:+.1%} to {ratio.ci_high - 1:+.1%})"

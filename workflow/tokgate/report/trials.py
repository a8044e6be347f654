"""A trial's rows, in words and as the report's table."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from tokgate.analysis.losses import by_seed, loss_ratio
from tokgate.tables import Row


def summary(rows: Sequence[Row]) -> list[Row]:
    """A row for each tokenizer, the best first. `cells` are by text and language, for each seed."""
    found: dict[str, Row] = {}
    for row in rows:
        own = found.setdefault(row["tokenizer"], row | {"cells": {}, "all_flops": []})
        own["cells"].setdefault((row["text"], row["language"]), []).append(row["bits_per_byte"])
        own["all_flops"].append(row["flops"])
    for name, own in found.items():
        own |= {"means": by_seed(rows, name).tolist(), "flops": fmean(own["all_flops"])}
    return sorted(found.values(), key=lambda own: fmean(own["means"]))


def spread(values: Sequence[float]) -> str:
    ends = f" ({min(values):.3f}–{max(values):.3f})" * (len(values) > 1)
    return f"{fmean(values):.3f}{ends}"


def findings(rows: Sequence[Row]) -> Iterator[str]:
    """Whether the tokenizer that costs the least compute also made the best model."""
    ranked = [own for own in summary(rows) if own["lossless"]]
    if len(ranked) < 2:
        yield "There are not two lossless tokenizers to compare."
        return
    best, cheapest = ranked[0], min(ranked, key=lambda own: own["flops"])
    other = ranked[1] if cheapest is best else cheapest
    ratio, low, high = loss_ratio(*(by_seed(rows, own["tokenizer"]) for own in (other, best)))
    gap = f"{other['tokenizer']} needs {ratio - 1:.1%} more bits per byte than {best['tokenizer']}"
    if low is None or high is None:
        yield f"One seed cannot tell a difference from noise: {gap}."
    elif low <= 1:
        yield f"Within the noise: {gap} (95% interval {low - 1:+.1%} to {high - 1:+.1%})."
    else:
        verb = "agree" if cheapest is best else "disagree"
        interval = f"95% interval {low - 1:+.1%} to {high - 1:+.1%}"
        yield f"The trial and the token counts {verb}: {gap} ({interval})."
    yield f"By token counts, {cheapest['tokenizer']} takes the least compute."

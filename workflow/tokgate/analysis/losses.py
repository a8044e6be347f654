"""The rows of trials.parquet, over their seeds."""

from collections.abc import Collection, Iterable

import numpy as np

from tokgate.analysis.statistics import Estimate, Floats, over_replicates
from tokgate.tables import Row


def by_seed(
    rows: Iterable[Row], tokenizer: str, languages: Collection[str] | None = None
) -> Floats:
    """Of one trial: bits per byte on `eval`, as the mean over these languages or over all."""
    found: dict[int, list[float]] = {}
    for row in rows:
        wanted = languages is None or row["language"] in languages
        if wanted and (row["tokenizer"], row["text"]) == (tokenizer, "eval"):
            found.setdefault(row["seed"], []).append(row["bits_per_byte"])
    return np.array([np.mean(found[seed]) for seed in sorted(found)])


def loss_ratio(above: Floats, below: Floats) -> Estimate:
    """Seeds are paired: a seed gives both the same documents and the same first layers."""
    return over_replicates(above / below)

"""Entropy and bootstrap intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokgate.seeding import uniform

RENYI_ALPHA = 2.5
RESAMPLES = 2000
DRAWS_AT_ONCE = 2**21


def renyi_efficiency(counts: Sequence[int], vocab_size: int) -> float:
    total = sum(counts)
    moment = math.fsum((count / total) ** RENYI_ALPHA for count in counts)
    return math.log(moment) / (1 - RENYI_ALPHA) / math.log(max(vocab_size, 2))


class Ratio(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


class Bootstrap:
    """Ratios of totals over the same sentences, with 95% intervals from paired resampling."""

    def __init__(self, sentences: int, seed: int) -> None:
        self._times_drawn = np.empty((RESAMPLES, sentences), np.uint8)
        rows = max(DRAWS_AT_ONCE // sentences, 1)
        for first in range(0, RESAMPLES, rows):
            block = self._times_drawn[first : first + rows]
            draws = uniform([seed, "bootstrap"], first * sentences, block.size) * sentences
            for row, drawn in zip(block, draws.astype(np.int64).reshape(block.shape), strict=True):
                row[:] = np.bincount(drawn, minlength=sentences)

    def ratio(self, above: ArrayLike, below: ArrayLike) -> Ratio:
        counts = np.array([above, below], np.int64)
        totals = np.einsum("rs,cs->cr", self._times_drawn, counts)
        low, high = np.quantile(totals[0] / np.maximum(totals[1], 1), [0.025, 0.975])
        return Ratio(int(counts[0].sum()) / int(counts[1].sum()), float(low), float(high))

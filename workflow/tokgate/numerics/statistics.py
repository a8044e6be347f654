"""The statistics that tokgate reports: Rényi efficiency, the Gini coefficient and 95% intervals.

A replicate is the same tokenizer, trained on another sample of the corpus.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokgate.numerics.seeding import uniform

RENYI_ALPHA = 2.5
RESAMPLES = 2000
DRAWS_AT_ONCE = 2**21
FEWEST_SENTENCES = 10  # a bootstrap of fewer sentences says nothing about unseen ones
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def renyi_efficiency(counts: Sequence[int], vocab_size: int) -> float:
    """Return the Rényi entropy (α = 2.5) of the token counts, over the log of the vocabulary size.

    It is 1 when every token in the vocabulary is used equally often.
    """
    total = sum(counts)
    moment = math.fsum((count / total) ** RENYI_ALPHA for count in counts)
    return math.log(moment) / (1 - RENYI_ALPHA) / math.log(max(vocab_size, 2))


def renyi_terms(ids: NDArray[Any], lengths: NDArray[np.int64]) -> "Floats":
    """Return each sentence's sum of p ** (α - 1), where p is each of its tokens' frequency."""
    terms = (np.bincount(ids) / len(ids))[ids] ** (RENYI_ALPHA - 1)
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), terms, len(lengths)).astype(
        float
    )


def resampled_renyi(terms: "Floats", tokens: "Floats", vocab_size: int) -> "Floats":
    """Return the Rényi efficiency and its resamples, from the totals of `renyi_terms` and tokens.

    The sum of p ** α is expanded to first order around the whole text's value.
    """
    means = terms / tokens
    moments = means[0] + RENYI_ALPHA * (means - means[0])
    floor = vocab_size ** (1 - RENYI_ALPHA)  # its value if all tokens are equally frequent
    return np.asarray(np.log(np.maximum(moments, floor)) / math.log(floor))


class Estimate(NamedTuple):
    """A value with its 95% confidence interval."""

    value: float
    ci_low: float | None  # None if there are too few sentences or replicates for an interval
    ci_high: float | None


Floats = NDArray[np.float64]


def student_t(freedom: int) -> float:
    """Return the half-width of a 95% t interval in standard errors, for these degrees of freedom.

    Beyond the 10 degrees of freedom in the table, it is an approximation that is accurate to 0.2%.
    """
    if freedom <= len(_STUDENT_T):
        return _STUDENT_T[freedom - 1]
    return 1.96 + 2.4 / freedom + 3 / freedom**2


def mean_with_t_interval(values: ArrayLike) -> Estimate:
    """Return the mean of one value per replicate or seed, with its 95% t interval.

    Use it for a figure whose only source of noise is the replicate. A single value gets no
    interval.
    """
    each = np.asarray(values, np.float64)
    mean, margin = float(each.mean()), _margin(each)
    return (
        Estimate(mean, mean - margin, mean + margin)
        if len(each) > 1
        else Estimate(mean, None, None)
    )


def _margin(values: Floats) -> float:
    count = len(values)
    return student_t(count - 1) * float(values.std(ddof=1)) / math.sqrt(count) if count > 1 else 0


class Bootstrap:
    """95% confidence intervals that cover both the choice of eval sentences and the corpus sample.

    The sentences are resampled, with the same resamples for every tokenizer and language. There are
    too few replicates to resample, so their spread gives a t interval instead. On each side of the
    estimate, the two errors are added in quadrature.
    """

    def __init__(self, sentences: int, seed: int, articles: Sequence[str] = ()) -> None:
        """With the name of each sentence's article, whole articles are resampled."""
        self._unit_of = np.unique(articles or range(sentences), return_inverse=True)[1]
        self.units = units = int(self._unit_of.max()) + 1
        self._times_drawn = np.empty((RESAMPLES, units), np.uint8)
        rows = max(DRAWS_AT_ONCE // units, 1)
        for first in range(0, RESAMPLES, rows):
            block = self._times_drawn[first : first + rows]
            draws = uniform([seed, "bootstrap"], first * units, block.size) * units
            for row, drawn in zip(block, draws.astype(np.int64).reshape(block.shape), strict=True):
                row[:] = np.bincount(drawn, minlength=units)

    def totals(self, values: ArrayLike) -> Floats:
        """Return the sum of per-sentence `values`, followed by their sum in each resample."""
        each = np.bincount(self._unit_of, np.asarray(values, np.float64))
        resampled = np.einsum("rs,s->r", self._times_drawn, each)
        return np.concatenate([[each.sum()], resampled], dtype=np.float64)

    def estimate(self, figures: Floats) -> Estimate:
        """Return the mean of a figure over the replicates, with its interval.

        `figures` has a row for each replicate, laid out like the result of `totals`. With fewer
        than FEWEST_SENTENCES sentences or articles there is no interval.
        """
        value = float(figures[:, 0].mean())
        if self.units < FEWEST_SENTENCES:
            return Estimate(value, None, None)
        low, high = map(float, np.quantile(figures[:, 1:].mean(axis=0), [0.025, 0.975]))
        if margin := _margin(figures[:, 0]):
            low = max(value - math.hypot(max(value - low, 0), margin), 0)
            high = value + math.hypot(max(high - value, 0), margin)
        return Estimate(value, low, high)

    def ratio(self, above: Floats, below: Floats) -> Estimate:
        """Estimate the ratio of the totals `above` to the totals `below`.

        Replicates are paired in order. A single replicate is paired with each one of the other
        side.
        """
        return self.estimate(above / np.maximum(below, 1))


def gini(costs: Sequence[float] | Floats) -> Any:
    """Return the Gini coefficient of the languages' costs, which is 0 when all are equal.

    Each language's cost may be an array of token counts, such as its bootstrap totals. The result
    is then an array too. Whole numbers add up exactly, so those need no `fsum`.
    """
    total: Any = math.fsum if np.ndim(costs) == 1 else sum
    differences = total(abs(one - other) for one, other in combinations(costs, 2))
    return differences / (len(costs) * np.maximum(total(costs), 1))

"""The one log scale that all contrasts are drawn on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokgate.tables import Row

_STEPS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)
MAX_TICKS = 5


class RatioScale(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "RatioScale":
        keys = "value", "ci_low", "ci_high", "threshold"
        values = [1, *(row[key] for row in rows for key in keys if row[key])]
        margin = max((max(values) / min(values)) ** 0.05, 1.005)
        return cls(min(values) / margin, max(values) * margin)

    def percent(self, value: float) -> str:
        share = math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return f"{100 * share:.1f}%"

    @property
    def ticks(self) -> list[float]:
        """Round numbers: even steps from 1 over a short range, and powers over a long one."""
        reach = range(-MAX_TICKS, MAX_TICKS + 1)
        steps = [[round(1 + step * n, 2) for n in reach] for step in _STEPS]
        powers = [[float(base) ** n for n in reach] for base in (2, 10)]
        for candidates in (*steps, *powers) if self.high < 4 * self.low else powers:
            ticks = [tick for tick in candidates if self.low <= tick <= self.high]
            if len(ticks) <= MAX_TICKS:
                break
        return ticks

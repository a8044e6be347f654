"""How unevenly languages pay."""

import math
from collections.abc import Sequence


def gini(costs: Sequence[float]) -> float:
    differences = math.fsum(abs(one - other) for one in costs for other in costs)
    return differences / (2 * len(costs) * math.fsum(costs))

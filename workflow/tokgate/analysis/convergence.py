"""A `pa` tokenizer's trace, thinned for plotting."""

import io

import numpy as np

from tokgate.tables import Row, read_parquet
from tokgate.tokenizer.base import Tokenizer

POINTS = 200


def convergence(name: str, tokenizer: Tokenizer) -> list[Row]:
    """Empty for a tokenizer without a trace. Points are spaced evenly on a log scale."""
    if "trace.parquet" not in tokenizer.stored.files:
        return []
    trace = read_parquet(io.BytesIO(tokenizer.stored.files["trace.parquet"]))
    if not trace.num_rows:
        return []
    rows = np.unique(np.geomspace(1, trace.num_rows, POINTS).round().astype(np.int64)) - 1
    return [
        {
            "tokenizer": name,
            "merge": row["merge"],
            "language": key.removeprefix("length_"),
            "length": n,
        }
        for row in trace.take(rows).to_pylist()
        for key, n in row.items()
        if key.startswith("length_")
    ]

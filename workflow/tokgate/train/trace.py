"""trace.parquet: which language won each merge, and every language's length after it."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokgate.kernels.choosing import COUNT, LANGUAGE
from tokgate.train.engine import Learnt


def trace_table(learnt: Learnt, merges: Sequence[tuple[str, str]], languages: list[str]) -> bytes:
    winners = [*languages, None]  # a global merge has language -1
    columns = {
        "merge": pa.array(range(1, len(merges) + 1), pa.int64()),
        "language": pa.array(
            [winners[i] for i in learnt.merges[:, LANGUAGE].tolist()], pa.string()
        ),
        "left": pa.array([left for left, _ in merges], pa.string()),
        "right": pa.array([right for _, right in merges], pa.string()),
        "count": learnt.merges[:, COUNT],
    }
    lengths = {f"length_{name}": learnt.lengths[:, i] for i, name in enumerate(languages)}
    file = io.BytesIO()
    pq.write_table(pa.table(columns | lengths), file)
    return file.getvalue()

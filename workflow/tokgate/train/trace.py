"""trace.parquet: which language won each merge, and every language's length after it."""

from collections.abc import Collection, Sequence

from tokgate.kernels.choosing import COUNT, LANGUAGE
from tokgate.schemas import trace_schema
from tokgate.tables import arrow_table, parquet_bytes
from tokgate.train.engine import Learnt


def trace_table(
    learnt: Learnt,
    merges: Sequence[tuple[str, str]],
    languages: list[str],
    unmeasured: Collection[str],
) -> bytes:
    """The `unmeasured` languages have a fixed share, and no length."""
    winners = [*languages, None]  # a global merge has language -1
    columns = {
        "merge": range(1, len(merges) + 1),
        "language": [winners[index] for index in learnt.merges[:, LANGUAGE].tolist()],
        "left": [left for left, _ in merges],
        "right": [right for _, right in merges],
        "count": learnt.merges[:, COUNT].tolist(),
    }
    measured = {name: i for i, name in enumerate(languages) if name not in unmeasured}
    lengths = {f"length_{name}": learnt.lengths[:, i] for name, i in measured.items()}
    return parquet_bytes(arrow_table(trace_schema(measured), columns | lengths))

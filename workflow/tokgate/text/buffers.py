"""Reading documents into buffers of UTF-8, without making a Python string for each.

pyarrow parses JSON Lines, Parquet and Arrow. Any block that has something unusual in it goes to the
ordinary readers, which decide what is an error and name its line.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokgate.settings.source import COLUMNAR
from tokgate.text import streams
from tokgate.text.batches import Records, batch_records
from tokgate.text.documents import documents_of, is_lines, warn_of_gaps
from tokgate.text.files import TextFile
from tokgate.text.records import json_rows, read_records
from tokgate.text.utf8 import SMALL_BATCH, Utf8Batch, regrouped

Counted = tuple[Utf8Batch, int]  # documents, and the number of records that were skipped

# The numbers that pyarrow's JSON parser accepts, and Python's does not.
_NOT_JSON = frozenset([b"-NaN", b"Inf,", b"Inf]", b"Inf}", b"Inf ", b"Inf\t", b"Inf\r"])


def read_utf8(files: Iterable[TextFile]) -> Iterator[Utf8Batch]:
    """Yield the same documents and warnings as `read_documents`, in batches of UTF-8 bytes."""

    def batches() -> Iterator[Utf8Batch]:
        for file in files:
            documents = skipped = 0
            for batch, more in counted_batches(file):
                documents, skipped = documents + len(batch), skipped + more
                yield batch
            warn_of_gaps(file, documents, skipped)

    return regrouped(batches(), SMALL_BATCH)


def counted_batches(file: TextFile) -> Iterator[Counted]:
    """Yield a file's documents in batches, some of which may be empty."""
    if is_lines(file):
        return ((Utf8Batch.of_lines(block), 0) for block in streams.utf8_line_blocks(file))
    if file.format == "jsonl":
        return _json_lines(file)
    if file.format in COLUMNAR:
        from tokgate.text.columnar import read_columnar

        return read_columnar(file, _text_column)
    return _of_records(file, read_records(file))


def _of_records(file: TextFile, batches: Iterable[Records]) -> Iterator[Counted]:
    return ((Utf8Batch.of(documents_of(file, records)), records.skipped) for records in batches)


def _text_column(file: TextFile, rows: Any, first: int) -> Iterator[Counted]:
    from tokgate.text.columnar import batch_rows

    column = rows.column(file.reading.field)
    step = streams.BLOCK_BYTES * len(column) // max(column.nbytes, 1) + 1
    for at in range(0, len(column), step):
        if (batch := _of_strings(column.slice(at, step))) is not None:
            yield batch, 0
        else:
            unusual = batch_rows(file, rows.slice(at, step), first + at)
            yield from _of_records(file, batch_records(file, unusual))


def _json_lines(file: TextFile) -> Iterator[Counted]:
    first = 1
    for data in streams.utf8_line_blocks(file):
        lines = Utf8Batch(data, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        if (batch := _parsed(lines, file.reading.field)) is not None:
            yield batch, 0
        else:
            rows = json_rows(file, enumerate(data.decode().split("\n"), first))
            yield from _of_records(file, batch_records(file, rows))
        first += len(lines)


def _parsed(lines: Utf8Batch, field: str) -> Utf8Batch | None:
    """Return the texts of a block, if each of its lines is empty or one object with a text.

    pyarrow ignores line ends. But if each line starts with `{` and ends with `}`, no object can
    span two lines, so as many objects as lines means one on each.
    """
    import pyarrow as pa
    import pyarrow.json

    data, filled = np.frombuffer(lines.data, np.uint8), lines.starts < lines.ends
    braced = (data[lines.starts] == ord("{")) & (data[lines.ends - 1] == ord("}"))
    if not np.array_equal(braced, filled) or not filled.any():
        return None
    if lines.containing(_NOT_JSON).any():
        return None
    schema = pa.schema([(field, pa.large_string())])
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(lines.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    texts = table.column(0)
    is_one_on_each = texts.num_chunks == 1 and len(texts) == filled.sum()
    is_valid = b"\\u" not in lines.data  # only an escape can make valid UTF-8 invalid
    return _of_strings(texts.chunk(0), is_valid=is_valid) if is_one_on_each else None


def _of_strings(array: Any, *, is_valid: bool = False) -> Utf8Batch | None:
    """Return the texts of an Arrow array that are not empty, if all are valid and within limits."""
    import pyarrow as pa

    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if not is_text or array.null_count or array.nbytes > streams.RECORD_LIMIT:
        return None
    try:
        array.validate(full=not is_valid)
    except pa.ArrowInvalid:
        return None
    batch = Utf8Batch.of_arrow(array)
    return batch.chosen(batch.starts < batch.ends)

"""Reading records into buffers of UTF-8, without making a Python string for each.

pyarrow parses JSON Lines, Parquet and Arrow. Any block that has something unusual in it goes to the
ordinary readers, which decide what is an error and name its line.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.settings.source import COLUMNAR
from tokgate.text import streams
from tokgate.text.batches import Records, batch_records
from tokgate.text.documents import is_lines, warn_of_gaps
from tokgate.text.files import TextFile
from tokgate.text.origins import Origins, TracedBatch, regrouped
from tokgate.text.records import json_rows, read_records
from tokgate.text.tracing import Tracer
from tokgate.text.utf8 import SMALL_BATCH, Utf8Batch

Counted = tuple[TracedBatch, int]  # records, and how many of them were null or malformed

# The numbers that pyarrow's JSON parser accepts, and Python's does not.
_NOT_JSON = frozenset([b"-NaN", b"Inf,", b"Inf]", b"Inf}", b"Inf ", b"Inf\t", b"Inf\r"])


def read_traced(files: Iterable[TextFile], tracer: Tracer) -> Iterator[TracedBatch]:
    """Yield the files' records, with the warnings of `read_documents`.

    The texts that are not empty are that function's documents.
    """

    def batches() -> Iterator[TracedBatch]:
        for file in files:
            size = skipped = 0
            for batch, more in counted_batches(file, tracer):
                size, skipped = size + batch.text_bytes, skipped + more
                yield batch
            warn_of_gaps(file, size, skipped)

    return regrouped(batches(), SMALL_BATCH)


def counted_batches(file: TextFile, tracer: Tracer) -> Iterator[Counted]:
    """Yield a file's records in batches, some of which may be empty."""
    name, before = tracer.name(file), tracer.lines_before(file)
    for batch, skipped in _batches(file):
        origins = replace(batch.origins, files=(name,), records=batch.origins.records + before)
        yield replace(batch, origins=origins), skipped


def traced(file: TextFile, records: Records, name: str) -> TracedBatch:
    """Convert a batch of records. In plain text, a blank one is only layout, and is left out."""
    texts, lines = records.texts, [*records.lines]
    if file.format == "text":
        filled = [*map(str.strip, texts)]
        texts, lines = [*compress(texts, filled)], [*compress(lines, filled)]
    ids = Utf8Batch.of(records.ids) if file.reading.id_field and records.ids else None
    return TracedBatch.with_origins(Utf8Batch.of(texts), Origins.of(name, lines, ids))


def _batches(file: TextFile) -> Iterator[Counted]:
    if is_lines(file):
        return _plain_lines(file)
    if file.format == "jsonl":
        return _json_lines(file)
    if file.format in COLUMNAR:
        from tokgate.text.columnar import read_columnar

        return read_columnar(file, _text_column)
    return _of_records(file, read_records(file))


def _of_records(file: TextFile, batches: Iterable[Records]) -> Iterator[Counted]:
    return ((traced(file, records, file.path), records.skipped) for records in batches)


def _plain_lines(file: TextFile) -> Iterator[Counted]:
    first = 1
    for block in streams.utf8_line_blocks(file):
        lines = Utf8Batch.of_lines(block)
        filled = ~lines.blank()
        origins = Origins.of(file.path, first + np.flatnonzero(filled))
        yield TracedBatch.with_origins(lines.chosen(filled), origins), 0
        first += len(lines)


def _text_column(file: TextFile, rows: Any, first: int) -> Iterator[Counted]:
    from tokgate.text.columnar import batch_rows

    step = streams.BLOCK_BYTES * len(rows) // max(rows.column(file.reading.field).nbytes, 1) + 1
    for at in range(0, len(rows), step):
        some = rows.slice(at, step)
        if (batch := _of_columns(file, some, first + at + np.arange(len(some)))) is not None:
            yield batch, 0
        else:
            yield from _of_records(file, batch_records(file, batch_rows(file, some, first + at)))


def _json_lines(file: TextFile) -> Iterator[Counted]:
    first = 1
    for data in streams.utf8_line_blocks(file):
        lines = Utf8Batch(data, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        if (batch := _parsed(file, lines, first)) is not None:
            yield batch, 0
        else:
            rows = json_rows(file, enumerate(data.decode().split("\n"), first))
            yield from _of_records(file, batch_records(file, rows))
        first += len(lines)


def _parsed(file: TextFile, lines: Utf8Batch, first: int) -> TracedBatch | None:
    """Return the records of a block, if each of its lines is empty or one object with a text.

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
    for id_type in pa.large_string(), pa.int64():
        types = dict.fromkeys(file.reading.columns, id_type)
        schema = pa.schema(types | {file.reading.field: pa.large_string()})
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(lines.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowException:
            continue
        batches = table.to_batches()
        if [*map(len, batches)] == [filled.sum()]:
            is_valid = b"\\u" not in lines.data  # only an escape can make valid UTF-8 invalid
            return _of_columns(file, batches[0], first + np.flatnonzero(filled), is_valid)
    return None


def _of_columns(
    file: TextFile, rows: Any, numbers: NDArray[np.int64], is_valid: bool = False
) -> TracedBatch | None:
    """Convert an Arrow batch, if every record has a valid text, and an id if it needs one."""
    import pyarrow as pa

    texts, ids = _of_strings(rows.column(file.reading.field), is_valid), None
    if name := file.reading.id_field:
        column = rows.column(name)
        if pa.types.is_integer(column.type) and not column.null_count:
            ids = Utf8Batch.of(map(str, column.to_pylist()))
        elif (ids := _of_strings(column, is_valid)) is None or ids.blank().any():
            return None
    if texts is None:
        return None
    return TracedBatch.with_origins(texts, Origins.of(file.path, numbers, ids))


def _of_strings(array: Any, is_valid: bool) -> Utf8Batch | None:
    """Return the texts of an Arrow array, if all are valid and within limits."""
    import pyarrow as pa

    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if not is_text or array.null_count or array.nbytes > streams.RECORD_LIMIT:
        return None
    try:
        array.validate(full=not is_valid)
    except pa.ArrowInvalid:
        return None
    return Utf8Batch.of_arrow(array)

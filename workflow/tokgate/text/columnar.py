"""Reading the text column of a Parquet file, or of an Arrow file or stream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from tokgate.errors import TokgateError
from tokgate.text import streams
from tokgate.text.batches import RawRow
from tokgate.text.files import TextFile

Item = TypeVar("Item")
Columns = Sequence[str] | None  # by default, those of the text and of the `id_field`
Convert = Callable[[TextFile, Any, int], Iterable[Item]]  # takes what `batch_rows` takes

_BESIDE_THE_TEXT = "id", "system", "functions", "tools", "chat_template_kwargs", "label"
FILE_MAGIC = b"ARROW1\0\0"
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def open_parquet(file: TextFile, metadata: Any = None, columns: Columns = None) -> Iterator[Any]:
    """Open a file as a `pyarrow.parquet.ParquetFile`, and check that it has the text column.

    Pass the `metadata` from an earlier call to avoid reading the footer again.
    """
    with streams.open_bytes(file) as stream:
        try:
            parquet = pq.ParquetFile(
                stream, metadata=metadata, pre_buffer=False, page_checksum_verification=True
            )
            _existing_columns(file, parquet.schema_arrow.names, columns)
            yield parquet
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            message = f"{file.path}: damaged, or not a complete Parquet file ({error})"
            raise TokgateError(message) from error


def _existing_columns(file: TextFile, names: list[str], columns: Columns) -> list[str]:
    """Return the wanted columns that exist. It is an error if the one with the text does not."""
    wanted, id_name = columns or file.reading.columns, file.reading.id_field
    if id_name and id_name not in names:
        raise TokgateError(f"{file.path}: `id_field` is {id_name!r}, but the columns are {names}")
    others = {*_BESIDE_THE_TEXT, id_name}
    if not {wanted[0], *(name for name in wanted if name not in others)} & set(names):
        raise TokgateError(
            f"{file.path}: no column {wanted[0]!r} among {names}; set `field` to the column with "
            "the text"
        )
    return [name for name in dict.fromkeys(wanted) if name in names]


def read_columnar(
    file: TextFile, convert: Convert[Item], columns: Columns = None
) -> Iterator[Item]:
    """Yield what `convert` makes of each batch of rows, or of those in `file.span`."""
    return (_parquet if file.format == "parquet" else _arrow)(file, convert, columns)


def _parquet(file: TextFile, convert: Convert[Item], columns: Columns) -> Iterator[Item]:
    with open_parquet(file, columns=columns) as parquet:
        groups = [*map(parquet.metadata.row_group, range(parquet.num_row_groups))]
        total = sum(layout.total_byte_size for layout in groups) + 1
        start, stop = file.span or (0, file.size + 1)
        first, before = 1, 0
        for group, layout in enumerate(groups):
            # Estimate the group's offset from the groups' sizes, since some writers omit it.
            if start <= file.size * before // total < stop:
                yield from read_group(file, parquet, group, first, convert, columns)
            first, before = first + layout.num_rows, before + layout.total_byte_size


def text_column_bytes(file: TextFile) -> int:
    """Return the uncompressed size of a Parquet file's text column, from its footer."""
    with open_parquet(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        return sum(_column_bytes(layout, file.reading.field) for layout in groups)


def _column_bytes(layout: Any, name: str) -> int:
    chunks = (layout.column(index) for index in range(layout.num_columns))
    return sum(
        c.total_uncompressed_size
        for c in chunks
        if c.path_in_schema == name or c.path_in_schema.startswith(f"{name}.")
    )


def read_group(
    file: TextFile, parquet: Any, group: int, first: int, convert: Convert[Item], columns: Columns
) -> Iterator[Item]:
    """Yield what `convert` makes of one row group, whose rows are numbered from `first`."""
    names = _existing_columns(file, parquet.schema_arrow.names, columns)
    layout = parquet.metadata.row_group(group)
    row_bytes = _column_bytes(layout, names[0]) // max(layout.num_rows, 1) + 1
    if row_bytes > streams.RECORD_LIMIT:
        raise streams.too_long(f"{file.path}, row {first}")
    batches = parquet.iter_batches(
        batch_size=min(streams.BLOCK_BYTES // row_bytes + 1, 8192),
        row_groups=[group],
        columns=names,
        use_threads=False,
    )
    for batch in batches:
        yield from convert(file, batch, first)
        first += batch.num_rows


def batch_rows(file: TextFile, batch: Any, first: int) -> Iterator[RawRow]:
    """Return `(row number, text, id)` for each row of an Arrow batch, numbered from `first`."""
    texts = batch.column(file.reading.field).to_pylist()
    if batch.nbytes > streams.RECORD_LIMIT:
        for row, text in enumerate(texts, first):
            if isinstance(text, str) and len(text) > streams.RECORD_LIMIT:
                raise streams.too_long(file.line(row))
    name = file.reading.id_field or "id"
    ids = batch.column(name).to_pylist() if name in batch.schema.names else [None] * len(texts)
    return zip(range(first, first + len(texts)), texts, ids, strict=True)


def _arrow(file: TextFile, convert: Convert[Item], columns: Columns) -> Iterator[Item]:
    with streams.open_bytes(file) as stream:
        try:
            is_file = stream.read(len(FILE_MAGIC)) == FILE_MAGIC
            stream.seek(0)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)
            names = _existing_columns(file, reader.schema.names, columns)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            first = 1
            for batch in batches:
                yield from convert(file, batch.select(names), first)
                first += batch.num_rows
            if not is_file:
                _check_end(file, stream)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise TokgateError(f"{file.path}: not a complete Arrow file ({error})") from error


def _check_end(file: TextFile, stream: BinaryIO) -> None:
    """Refuse a stream that has been read if it had no end marker, or if data follows the marker.

    pyarrow reports neither: it stops at the first end marker, and accepts a stream without one.
    """
    stream.seek(stream.tell() - len(END_MARKER))
    if stream.read(len(END_MARKER)) != END_MARKER:
        if file.reading.on_bad_record == "error":
            raise TokgateError(
                f"{file.path} has no Arrow end-of-stream marker, so it may be truncated; to read "
                "the rows that it has, set `on_bad_record` (--on-bad-record) to skip"
            )
    elif stream.read(1):
        raise TokgateError(
            f"{file.path} has data after its Arrow end-of-stream marker; put each stream in its "
            "own file"
        )

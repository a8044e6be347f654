"""Reading and writing Parquet tables as lists of dicts.

A table's `kind` is the name of its schema in `schemas.py`.
"""

import io
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.storage.atomic import atomic_file, write_atomic
from tokgate.storage.schemas import LATER_COLUMNS, SCHEMAS

Row = dict[str, Any]
Tables = dict[str, list[Row]]  # by kind

_NUMBER_CODES = {pa.int64(): "q", pa.float64(): "d"}


def grouped(rows: Iterable[Row], *keys: str) -> dict[Any, list[Row]]:
    """Group rows by the values of `keys`, in order of first appearance.

    A group's key is the value itself for one column, and a tuple for several.
    """
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        values = tuple(row[key] for key in keys)
        groups.setdefault(values if len(keys) > 1 else values[0], []).append(row)
    return groups


def arrow_table(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """Build an Arrow table from its columns' values, whose names must be exactly the schema's."""
    if wrong := sorted(columns.keys() ^ set(schema.names)):
        raise KeyError(f"the table and its schema differ in the column {wrong[0]!r}")
    return pa.Table.from_arrays([column(columns[f.name], f.type) for f in schema], schema=schema)


def parquet_bytes(table: pa.Table) -> bytes:
    """Return an Arrow table as the contents of a Parquet file."""
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def complete(kind: str, rows: Iterable[Row]) -> list[Row]:
    """Return the rows with None filled in for each missing column of their kind.

    A column that the kind's schema does not have raises `KeyError`.
    """
    if kind not in SCHEMAS:
        raise KeyError(f"schemas.py has no table of the kind {kind!r}")
    nulls = dict.fromkeys(SCHEMAS[kind].names)
    rows = [nulls | row for row in rows]
    for row in rows:
        if len(row) > len(nulls):
            raise KeyError(f"a {kind} table has no column {min(row.keys() - nulls.keys())!r}")
    return rows


def table_bytes(kind: str, rows: Iterable[Row]) -> bytes:
    """Return rows of the given kind as the contents of a Parquet file."""
    rows, schema = complete(kind, rows), SCHEMAS[kind]
    columns = {name: [row[name] for row in rows] for name in schema.names}
    return parquet_bytes(arrow_table(schema, columns))


def write_table(path: Path, kind: str, rows: Iterable[Row]) -> None:
    """Write rows of the given kind to a Parquet file, atomically."""
    write_atomic(path, table_bytes(kind, rows))


def concatenate(parts: Sequence[Path], path: Path) -> None:
    """Join tables of the kind that `path` is named after, holding only one of them at a time."""
    with atomic_file(path) as scratch, pq.ParquetWriter(scratch, SCHEMAS[path.stem]) as writer:
        for part in parts:
            with part.open("rb") as file:
                table = read_parquet(file)
            for field in writer.schema:  # a stored table may lack the later columns
                if field.name not in table.column_names:
                    table = table.append_column(field, pa.nulls(len(table), field.type))
            writer.write_table(table.select(writer.schema.names))


def read_parquet(file: BinaryIO) -> Any:
    """Read an open Parquet file into an Arrow table, on the calling thread.

    An Arrow thread that outlived the call could abort the process as it exits.
    """
    parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    return parquet.read(use_threads=False)


def read_batches(path: Path) -> Iterator[Any]:
    """Yield a large Parquet file as Arrow batches, or raise `TokgateError` if it is damaged."""
    with path.open("rb") as file:
        try:
            yield from pq.ParquetFile(file, pre_buffer=False).iter_batches(use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            raise TokgateError(f"{path} is not a Parquet file, or is damaged: {error}") from error


def read_table(path: Path, kind: str | None = None) -> list[Row]:
    """Return the rows of a Parquet file.

    If `kind` is given, a table that lacks any of that kind's columns raises `TokgateError`.
    """
    with path.open("rb") as file:
        try:
            table = read_parquet(file)
        except (pa.ArrowInvalid, OSError) as error:
            raise TokgateError(f"{path} is not a Parquet file, or is damaged: {error}") from error
    later = dict.fromkeys(LATER_COLUMNS.get(kind or "", ()))
    if kind and (
        missing := [n for n in SCHEMAS[kind].names if n not in {*table.column_names, *later}]
    ):
        raise TokgateError(f"{path} is not a {kind} table: it has no column {missing[0]!r}")
    rows: list[Row] = table.to_pylist()
    return [later | row for row in rows] if later else rows


def labels_of(folder: str) -> Row:
    """Return the columns `source` and `language` for a shard folder, `en` or `web/en`."""
    source, _, language = folder.rpartition("/")
    return {"source": source or None, "language": language}


def folder_of(row: Row) -> str:
    """Return the shard folder that a row is about. This is the inverse of `labels_of`."""
    return "/".join(filter(None, [row.get("source"), row["language"]]))


def written_columns(path: Path) -> list[str]:
    """Return a Parquet file's column names, or an empty list if tokgate cannot have written it.

    pandas and most other writers leave metadata in a table's schema, and tokgate leaves none.
    """
    try:
        with path.open("rb") as file:
            schema = pq.ParquetFile(file, pre_buffer=False).schema_arrow
    except (OSError, pa.ArrowException):
        return []
    return [] if schema.metadata else list(schema.names)


def column(values: Sequence[Any] | NDArray[Any], kind: pa.DataType) -> pa.Array:
    """Build an Arrow array from Python values. None is null, and text is str or UTF-8 bytes.

    `pyarrow.array` does the same, but it first imports pandas to check whether it was given a
    Series. That takes 0.6 s, which is longer than most jobs of a workflow.
    """
    children = None
    if isinstance(values, np.ndarray) and values.dtype == np.int64 and kind == pa.int64():
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.copy())])
    if kind in _NUMBER_CODES:
        data: list[Any] = [array(_NUMBER_CODES[kind], [0 if v is None else v for v in values])]
    elif pa.types.is_boolean(kind):
        if not all(value is None or isinstance(value, bool | np.bool_) for value in values):
            raise TypeError("a boolean column takes only True, False and None")
        data = [_bits(values)]
    elif pa.types.is_list(kind):
        lists = [() if value is None else value for value in values]
        data = [_offsets(lists, "i")]
        children = [column([*chain.from_iterable(lists)], kind.value_type)]
    elif kind in (pa.string(), pa.large_string(), pa.binary()):
        blobs = [b"" if v is None else v.encode() if isinstance(v, str) else v for v in values]
        data = [_offsets(blobs, "q" if pa.types.is_large_string(kind) else "i"), b"".join(blobs)]
    else:
        raise TypeError(f"tokgate writes no column of type {kind}")
    buffers = [*map(pa.py_buffer, [_bits([value is not None for value in values]), *data])]
    return pa.Array.from_buffers(kind, len(values), buffers, children=children)


def _bits(values: Sequence[Any] | NDArray[Any]) -> bytes:
    return np.packbits(np.array(values, bool), bitorder="little").tobytes()


def _offsets(values: Sequence[Sequence[Any]], code: str) -> "array[int]":
    return array(code, accumulate(map(len, values), initial=0))

"""Where each document came from: its file, its line or row, and its id."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokgate.text.utf8 import END, Utf8Batch

Rows = NDArray[Any] | slice  # indices, a mask or a slice


class Origin(TypedDict):
    """One document's origin. `record` counts from 1, and `id` is None without an `id_field`."""

    file: str
    record: int
    id: str | None


@dataclass(frozen=True)
class Origins:
    """The origins of many documents. Their `files` are empty if the origins are not known."""

    files: tuple[str, ...]
    file_numbers: NDArray[np.int32]  # indices into `files`
    records: NDArray[np.int64]
    ids: Utf8Batch | None = None  # an empty one stands for none

    @classmethod
    def of(cls, file: str, records: Any, ids: Utf8Batch | None = None) -> "Origins":
        """Return the origins of records of one file."""
        return cls((file,), np.zeros(len(records), np.int32), np.asarray(records, np.int64), ids)

    @classmethod
    def unknown(cls, count: int) -> "Origins":
        """Return a placeholder, for documents that were stored without their origins."""
        return cls((), np.zeros(count, np.int32), np.zeros(count, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Origins"]) -> "Origins":
        """Return the origins of all the parts, in order. If any are unknown, all are."""
        if len(parts) == 1:
            return parts[0]
        if not parts or not all(part.files for part in parts):
            return cls.unknown(sum(map(len, parts)))
        files: dict[str, int] = {}
        numbers = []
        for part in parts:
            own = [files.setdefault(name, len(files)) for name in part.files]
            numbers.append(np.array(own, np.int32).take(part.file_numbers))
        ids = None
        if any(part.ids for part in parts):
            ids = Utf8Batch.of_data(b"".join(part.id_data for part in parts))
        records = np.concatenate([part.records for part in parts])
        return cls((*files,), np.concatenate(numbers), records, ids)

    @classmethod
    def of_arrow(cls, table: Any) -> "Origins":
        """Read the columns that `to_arrow` makes. `file` must be dictionary-encoded."""
        parts = []
        for batch in table.to_batches():
            files, ids = batch.column("file"), batch.column("id")
            numbers = files.indices.to_numpy(), batch.column("record").to_numpy()
            known = Utf8Batch.of_arrow(ids) if ids.null_count < len(ids) else None
            parts.append(cls((*files.dictionary.to_pylist(),), *numbers, known))
        return cls.joined(parts)

    def to_arrow(self) -> dict[str, Any]:
        """Return the columns `file`, `record` and `id`. Equal origins give equal columns."""
        import pyarrow as pa

        def numbers(array: NDArray[Any]) -> Any:
            kind = pa.from_numpy_dtype(array.dtype)
            buffers = [None, pa.py_buffer(np.ascontiguousarray(array))]
            return pa.Array.from_buffers(kind, len(array), buffers)

        is_used = np.zeros(len(self.files), np.bool_)
        is_used[self.file_numbers] = True
        names = (self.files[at].encode(errors="backslashreplace") for at in np.flatnonzero(is_used))
        indices = (np.cumsum(is_used, dtype=np.int32) - 1).take(self.file_numbers)
        files = pa.DictionaryArray.from_arrays(
            numbers(indices), Utf8Batch.of_bytes(names).to_arrow(), safe=False
        )
        ids = pa.nulls(len(self), pa.large_string())
        if self.ids:
            ids = self.ids.to_arrow(empty_is_null=True)
        return {"file": files, "record": numbers(self.records), "id": ids}

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Origin:
        own = self.ids.at(index).decode() if self.ids else ""
        file = self.files[self.file_numbers[index]]
        return {"file": file, "record": int(self.records[index]), "id": own or None}

    def taken(self, rows: Rows) -> "Origins":
        """Return the origins of some of the documents."""
        ids = self.ids.taken(rows) if self.ids else None
        return Origins(self.files, self.file_numbers[rows], self.records[rows], ids)

    @property
    def id_data(self) -> bytes:
        """The ids as a `Utf8Batch` holds them, even if there are none."""
        return self.ids.data if self.ids else END * len(self)

    def checksum(self) -> int:
        """Return a number that is the same for equal origins."""
        if not self.files:
            return 0
        names = [zlib.crc32(name.encode(errors="backslashreplace")) for name in self.files]
        files = np.array(names, np.uint32).take(self.file_numbers)
        return zlib.crc32(self.id_data, zlib.crc32(files.data, zlib.crc32(self.records.tobytes())))


@dataclass(frozen=True)
class TracedBatch(Utf8Batch):
    """Records with their origins. One that is null, empty or malformed has an empty text."""

    origins: Origins

    @classmethod
    def with_origins(cls, texts: Utf8Batch, origins: Origins) -> "TracedBatch":
        """Build a batch from its two halves."""
        return cls(texts.data, texts.ends, origins)

    def chosen(self, wanted: NDArray[np.bool_]) -> "TracedBatch":
        if wanted.all():
            return self
        return TracedBatch.with_origins(super().chosen(wanted), self.origins.taken(wanted))

    def searchable(self) -> Utf8Batch:
        """Return all the text of each record, for decontamination."""
        return self

    def as_documents(self) -> "TracedBatch":
        """Return the documents that the records give, which is one each for text."""
        return self


def regrouped(batches: Iterable[TracedBatch], size: int) -> Iterator[TracedBatch]:
    """Join consecutive batches, so that each but the last has at least `size` bytes."""
    group: list[TracedBatch] = []
    room = size
    for batch in filter(len, batches):
        group.append(batch)
        if (room := room - len(batch.data)) <= 0:
            yield _joined(group)
            group, room = [], size
    if group:
        yield _joined(group)


def _joined(batches: list[TracedBatch]) -> TracedBatch:
    if len(batches) == 1:
        return batches[0]
    texts = Utf8Batch.of_data(b"".join(batch.data for batch in batches))
    return TracedBatch.with_origins(texts, Origins.joined([batch.origins for batch in batches]))

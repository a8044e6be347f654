"""`Utf8Batch`, which lets packing handle many documents without a Python object for each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from tokgate.numerics.ragged import LONG_RUN, gathered

END = b"\xff"  # ends each text in a batch; this byte never occurs in UTF-8
BETWEEN_MESSAGES = b"\0"  # in the text of a conversation
SPACES = [char.encode() for char in map(chr, range(0x3001)) if char.isspace()]  # none comes later
SMALL_BATCH = 2**18  # bytes; less text is not worth the second that numba takes to load


@dataclass(frozen=True)
class Utf8Batch:
    r"""Many texts in one buffer of UTF-8 bytes, each followed by the byte `END`.

    For example, the texts "ab" and "c" have the data `b"ab\xffc\xff"` and the ends `[2, 4]`.
    """

    data: bytes
    ends: NDArray[np.int64]  # the offset of each END in `data`

    @classmethod
    def of_data(cls, data: bytes) -> "Utf8Batch":
        """Build a batch from texts that are each followed by `END`."""
        return cls(data, np.flatnonzero(np.frombuffer(data, np.uint8) == END[0]))

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Utf8Batch":
        """Build a batch from strings."""
        return cls.of_bytes(map(str.encode, texts))

    @classmethod
    def of_bytes(cls, texts: Iterable[bytes]) -> "Utf8Batch":
        """Build a batch from texts in UTF-8."""
        return cls.of_data(END.join([*texts, b""]))

    @classmethod
    def of_lines(cls, block: bytes) -> "Utf8Batch":
        r"""Build a batch from a block of lines, which must all end in `\n`."""
        return cls.of_data(block.replace(b"\n", END))

    @classmethod
    def of_arrow(cls, array: Any) -> "Utf8Batch":
        """Build a batch from an Arrow `string` or `large_string` array. A null becomes empty."""
        _, offsets, values = array.buffers()
        width = np.int64 if str(array.type) == "large_string" else np.int32
        bounds = np.frombuffer(offsets, width)[array.offset :][: len(array) + 1]
        data = np.frombuffer(values, np.uint8)[bounds[0] : bounds[-1]]
        ends = (bounds[1:] - bounds[0]).astype(np.int64)
        if len(data) < LONG_RUN * len(array):
            marked = np.insert(data, ends, END[0]).tobytes()
        else:
            view = data.data
            marked = END.join([*(view[a:b] for a, b in pairwise([0, *ends.tolist()])), b""])
        return cls(marked, ends + np.arange(len(ends)))

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def starts(self) -> NDArray[np.int64]:
        """The offset in `data` at which each text starts."""
        return np.concatenate([[0], self.ends + 1])[:-1]

    @property
    def text_bytes(self) -> int:
        """The total size of the texts in bytes, without the `END` bytes."""
        return len(self.data) - len(self)

    def at(self, index: int) -> bytes:
        """Return one text."""
        return self.data[self.ends[index - 1] + 1 if index else 0 : self.ends[index]]

    def blank(self) -> NDArray[np.bool_]:
        """Return a mask of the texts that are empty or all whitespace."""
        data, starts = np.frombuffer(self.data, np.uint8), self.starts
        blank = _may_start_blank()[data[starts], data[np.minimum(starts + 1, self.ends)]]
        blank &= _may_end_blank()[data[self.ends - 1]]
        doubts = zip(starts[blank].tolist(), self.ends[blank].tolist(), strict=True)
        blank[blank.copy()] = [not self.data[start:end].decode().strip() for start, end in doubts]
        return blank

    def taken(self, rows: NDArray[Any] | slice) -> "Utf8Batch":
        """Return the texts at some indices, in their order."""
        if isinstance(rows, slice):
            ends = self.ends[rows]
            first = int(self.ends[rows.start - 1]) + 1 if rows.start and len(ends) else 0
            return Utf8Batch(self.data[first : ends[-1] + 1 if len(ends) else 0], ends - first)
        starts = self.starts[rows]
        sizes = self.ends[rows] + 1 - starts
        data = gathered(np.frombuffer(self.data, np.uint8), starts, sizes)
        return Utf8Batch(data.tobytes(), np.cumsum(sizes) - 1)

    def chosen(self, wanted: NDArray[np.bool_]) -> "Utf8Batch":
        """Return a batch of the texts for which the mask `wanted` is true."""
        if wanted.all():
            return self
        starts = self.starts
        changes = np.flatnonzero(np.diff(wanted, prepend=False, append=False))
        firsts, stops = changes[::2], changes[1::2]
        sizes = self.ends[stops - 1] + 1 - starts[firsts]  # of each run of wanted texts
        data = gathered(np.frombuffer(self.data, np.uint8), starts[firsts], sizes)
        return Utf8Batch(data.tobytes(), np.cumsum((self.ends + 1 - starts)[wanted]) - 1)

    def containing(self, strings: frozenset[bytes]) -> NDArray[np.bool_]:
        """Return a mask that is true for each text that contains one of the strings."""
        mask = np.zeros(len(self), np.bool_)
        if strings:
            found = _finder(strings).find_matches_as_indexes(self.data)
            mask[np.searchsorted(self.ends, [start for _, start, _ in found])] = True
        return mask

    def padded(self, spare: int) -> NDArray[np.uint8]:
        """Return a copy of `data` with `spare` zero bytes after it, for a kernel to read into."""
        data = np.empty(len(self.data) + spare, np.uint8)
        data[:-spare], data[-spare:] = np.frombuffer(self.data, np.uint8), 0
        return data

    def unmarked(self) -> tuple[bytes, NDArray[np.int64]]:
        """Return the texts without the `END` bytes, and their boundaries, as Arrow stores them."""
        return self.data.replace(END, b""), np.r_[0, self.ends - np.arange(len(self))]

    def to_arrow(self, empty_is_null: bool = False) -> Any:
        """Return the texts as an Arrow array of `large_string`."""
        import pyarrow as pa

        data, bounds = self.unmarked()
        buffers = [bounds, data]
        if empty_is_null:
            buffers.append(np.packbits(np.diff(bounds) > 0, bitorder="little"))
        return pa.LargeStringArray.from_buffers(len(self), *map(pa.py_buffer, buffers))

    def texts(self) -> list[str]:
        """Return the texts as strings."""
        return [*map(bytes.decode, self.data.split(END)[:-1])]

    def joined(self, separator: str) -> str:
        """Return the texts as one string, with `separator` between them."""
        return self.data[:-1].replace(END, separator.encode()).decode()


@lru_cache(maxsize=16)
def _finder(strings: frozenset[bytes]) -> BytesAhoCorasick:
    return BytesAhoCorasick(list(strings))


@cache
def _may_end_blank() -> NDArray[np.bool_]:
    """Return a table that says, from the byte before a line's `END`, whether it may be blank."""
    table = np.zeros(256, np.bool_)
    table[[END[0], *(space[-1] for space in SPACES)]] = True
    return table


@cache
def _may_start_blank() -> NDArray[np.bool_]:
    """Return a table that says, from a line's first two bytes, whether it may be blank."""
    table = np.zeros((256, 256), np.bool_)
    table[END[0]] = True
    for space in SPACES:
        table[tuple(space[:2])] = True
    return table

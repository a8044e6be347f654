"""Many documents as one run of UTF-8, so that packing spends no Python object on each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

END = b"\xff"  # which UTF-8 never holds


@dataclass(frozen=True)
class Utf8Batch:
    data: bytes  # END follows each text
    ends: NDArray[np.int64]  # where those are

    @classmethod
    def _of_data(cls, data: bytes) -> "Utf8Batch":
        return cls(data, np.flatnonzero(np.frombuffer(data, np.uint8) == END[0]))

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Utf8Batch":
        return cls._of_data(END.join([*map(str.encode, texts), b""]))

    @classmethod
    def of_lines(cls, block: str) -> "Utf8Batch":
        """The lines that are not blank. Each line of the block ends in a newline."""
        lines = cls._of_data(block.encode().replace(b"\n", END))
        data, starts = np.frombuffer(lines.data, np.uint8), lines.starts
        blank = _may_start_blank()[data[starts], data[np.minimum(starts + 1, lines.ends)]]
        doubts = zip(starts[blank].tolist(), lines.ends[blank].tolist(), strict=True)
        blank[blank.copy()] = [not lines.data[start:end].decode().strip() for start, end in doubts]
        return lines.chosen(~blank)

    @classmethod
    def of_arrow(cls, array: Any) -> "Utf8Batch":
        """From a `large_string` array without nulls."""
        _, offsets, values = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        data = np.frombuffer(values, np.uint8)[bounds[0] : bounds[-1]]
        ends = bounds[1:] - bounds[0]
        return cls(np.insert(data, ends, END[0]).tobytes(), ends + np.arange(len(ends)))

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.ends + 1])[:-1]

    @property
    def text_bytes(self) -> int:
        return len(self.data) - len(self)

    def chosen(self, wanted: NDArray[np.bool_]) -> "Utf8Batch":
        if wanted.all():
            return self
        sizes = np.diff(self.ends, prepend=-1)
        data = np.frombuffer(self.data, np.uint8)[np.repeat(wanted, sizes)]
        return Utf8Batch(data.tobytes(), np.cumsum(sizes[wanted]) - 1)

    def texts(self) -> list[str]:
        return [*map(bytes.decode, self.data.split(END)[:-1])]

    def joined(self, separator: str) -> str:
        return self.data[:-1].replace(END, separator.encode()).decode()


@cache
def _may_start_blank() -> NDArray[np.bool_]:
    """By a line's first two bytes. The last whitespace character is U+3000."""
    table = np.zeros((256, 256), np.bool_)
    table[END[0]] = True
    for char in filter(str.isspace, map(chr, range(0x3001))):
        table[tuple(char.encode()[:2])] = True
    return table

"""Lookup tables of each Unicode character's classes, such as letter, number or whitespace.

Regex engines follow different versions of Unicode. Training uses the classes of the `regex`
package, and encoding uses those of `tokenizers`, so each builds a table of its own.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from tokgate.kernels.jit import cache_folder
from tokgate.kernels.splits import Split
from tokgate.storage.caching import read_cached, write_cached

Table = NDArray[np.uint8]

CODE_POINTS = 0x110000
SPACE, LETTER, NUMBER, OTHER, UPPER, LOWER, WORD = (1 << bit for bit in range(7))
DIGIT = WORD  # what a separate step of the pre-tokenizer splits off; no pre-tokenizer needs both
CONTINUATION = 128  # marks every byte of a character but its first

CLASSES = {
    SPACE: r"\s",
    LETTER: r"\p{L}",
    NUMBER: r"\p{N}",
    UPPER: r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}",
    LOWER: r"\p{Ll}\p{Lm}\p{Lo}\p{M}",
}

# DeepSeek's patterns need other classes, which take the bits of those that they do without.
CJK, ASCII_LETTER = UPPER, LOWER
DEEPSEEK_CLASSES = {
    SPACE: r"\s",
    LETTER: r"\p{L}\p{M}",
    DIGIT: r"\p{N}",
    OTHER: r"\p{P}\p{S}",
    CJK: "\u4e00-\u9fa5\u3040-\u30ff",
    ASCII_LETTER: "A-Za-z",
}


def with_other(table: Table) -> Table:
    """Add OTHER to each character that is neither whitespace, a letter nor a number."""
    table[table & (SPACE | LETTER | NUMBER) == 0] |= OTHER
    return table


def stored_table(name: str, build: Callable[[], Table]) -> Table:
    """Return the table that `build` makes, which is cached on disk under `name`."""
    path = cache_folder() / f"classes-{name}.bin"
    if (data := read_cached(path)) is not None:
        return np.frombuffer(data, np.uint8).copy()  # numba would compile anew for a read-only one
    table = build()
    write_cached(path, table.tobytes())
    return table


def for_split(table: Table, split: Split) -> Table:
    """Return the table to scan with, in which combining marks are letters if `split` says so."""
    if not split.marks_are_letters:
        return table
    is_mark = table & (OTHER | LOWER) == OTHER | LOWER
    return np.where(is_mark, table ^ (OTHER | LETTER), table)


@cache
def class_table() -> Table:
    """Return the class flags of every code point according to `regex`."""

    def build() -> Table:
        characters = "".join(map(chr, range(CODE_POINTS)))
        table = np.zeros(CODE_POINTS, np.uint8)
        for flag, members in (CLASSES | {WORD: r"\w"}).items():
            for match in regex.finditer(f"[{members}]+", characters):
                table[match.start() : match.end()] |= flag
        return with_other(table)

    return stored_table(regex.__version__, build)

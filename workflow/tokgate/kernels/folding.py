"""Reducing text to its *letters*, so that it can be compared whatever its case and punctuation.

A character is decomposed (NFKD) and case-folded. Whitespace, punctuation, symbols and diacritics
are left out. Each letter that remains becomes one byte, or three if it is Chinese or Japanese, so
that a number of bytes says about as much in any script. Letters of different scripts may share a
byte, which no run of many letters notices.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from tokgate.kernels.classes import stored_table
from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.jit import kernel
from tokgate.kernels.machine import eights_of, unsigned
from tokgate.kernels.scanning import character_at

Places = NDArray[np.int32]

WORD = 12  # the weight of a word, in a script that has spaces
# The weight of a letter in the scripts that have none, which gives a sentence and its translation
# about the same weight.
_UNSPACED = {
    8: regex.compile(r"\p{Han}"),
    4: regex.compile(r"[\p{Hiragana}\p{Katakana}ー]"),
    3: regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"),
}
_IGNORED = regex.compile(  # U+02B9 to U+02BC are used as apostrophes
    r"[\p{P}\p{S}\p{Z}\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\P{ccc=0}\u02b9-\u02bc]+"
)
SPARE = 64  # bytes after the letters, which a kernel may read
BOUNDARY = 0  # the byte that ends the letters of a text, and of a message within it

# A character's entry in the table has up to six bytes of letters, and then these fields.
_CODES = 0x40000  # later characters are ignored
_SIZE, _FLAGS, _WEIGHT = 48, 51, 56
_HAS_LETTERS, _STARTS, _NEXT_STARTS, _NEXT_IS_WORD = 1, 2, 4, 8
_END_OF_TEXT = 1 << _SIZE | (_NEXT_STARTS | _NEXT_IS_WORD) << _FLAGS


class Folded(NamedTuple):
    """The letters of a batch of texts."""

    letters: Bytes
    ends: Ints  # the place of the BOUNDARY after each text
    # Where a match may start: after whitespace or punctuation, at a capital, and at any letter of a
    # script without spaces.
    starts: Places
    weights: Bytes  # of the word or letter at each start, or 0 if the start is within a word


def letters_of(text: str) -> str:
    """Return the letters of a text as characters."""
    folded = unicodedata.normalize("NFKD", text).upper().casefold()  # `upper` joins i and ı
    return _IGNORED.sub("", unicodedata.normalize("NFKD", folded))


def folded(utf8: bytes, texts: int) -> Folded:
    """Return the letters of this many texts, each of which is followed by the byte 0xFF."""
    size = len(utf8)
    letters, ends = np.empty(3 * size + SPARE, np.uint8), np.empty(texts, np.int64)
    starts, weights = np.empty(size + 1, np.int32), np.empty(size + 1, np.uint8)
    data = np.frombuffer(utf8, np.uint8)
    length, count = _fold(_table(), data, eights_of(letters), ends, starts, weights)
    letters[length : length + SPARE] = BOUNDARY
    return Folded(letters[: length + SPARE], ends, starts[:count], weights[:count])


@kernel
def _fold(
    table: Ints, data: Bytes, letters: Ints, ends: Ints, starts: Places, weights: Bytes
) -> tuple[int, int]:
    at = length = count = texts = 0
    pending = _NEXT_STARTS | _NEXT_IS_WORD  # the flags since the last letter
    while at < len(data):
        if data[unsigned(at)] == 0xFF:
            ends[unsigned(texts)], texts = length, texts + 1
            code, width = 0, 1
        else:
            code, width = character_at(data, at)
        entry = table[unsigned(min(code, _CODES - 1))]
        flags, weight = entry >> _FLAGS & 15, entry >> _WEIGHT
        letters[unsigned(length)], starts[unsigned(count)] = entry, length
        weights[unsigned(count)] = weight + (weight == 0) * (pending >> 3) * WORD
        count += flags & (flags >> 1 | pending >> 2) & _HAS_LETTERS
        pending = flags | pending & (flags & _HAS_LETTERS) - 1
        length += entry >> _SIZE & 7
        at += width
    return length, count


@cache
def _table() -> NDArray[np.int64]:
    def build() -> Bytes:
        entries = [_END_OF_TEXT, *(_entry(chr(code)) for code in range(1, _CODES - 1)), 0]
        return np.array(entries, np.int64).view(np.uint8)

    name = f"letters-{unicodedata.unidata_version}-{regex.__version__}"
    return stored_table(name, build).view(np.int64)


def _entry(char: str) -> int:
    if not (letters := letters_of(char)):
        breaks = _NEXT_STARTS * (unicodedata.category(char)[0] != "M")
        return (breaks | _NEXT_IS_WORD * char.isspace()) << _FLAGS
    weight = next((each for each, script in _UNSPACED.items() if script.match(letters)), 0)
    flags = _HAS_LETTERS | _STARTS * char.isupper()
    if weight:
        flags |= _STARTS | _NEXT_STARTS | _NEXT_IS_WORD
    digits = (0, 1, 2) if weight > 3 else (0,)
    data = b"".join(
        each.encode() if each.isascii() else bytes(128 + ord(each) // 127**n % 127 for n in digits)
        for each in letters
    )[:6]
    return int.from_bytes(data, "little") | len(data) << _SIZE | flags << _FLAGS | weight << _WEIGHT

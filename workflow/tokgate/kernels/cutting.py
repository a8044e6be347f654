"""Cut text for SentencePiece BPE, which has no pre-tokenizer, wherever no piece spans the cut.

No merge can cross such a cut, so the parts can be merged and cached like words. A table holds the
hash of each two characters that are neighbours in some piece. A collision only loses a cut.
"""

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.classes import CODE_POINTS, CONTINUATION, LETTER, Table
from tokgate.kernels.counting import Bytes
from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import leading_run, unsigned
from tokgate.kernels.pair_table import SCRAMBLER

BITS = 21  # of a hash; the table has a bit for each value


def cutting_classes() -> Table:
    """Return a table in which a LETTER is not worth trying to cut before. Only speed depends on it.

    Those are roughly the letters of the scripts whose words are short.
    """
    table = np.zeros(CODE_POINTS, np.uint8)
    for first, last in (
        (0x41, 0x5A),
        (0x61, 0x7A),
        (0xC0, 0xDFF),
        (0x1200, 0x177F),
        (0x1E00, 0x1FFF),
    ):
        table[first : last + 1] = LETTER
    table[0xAC00:0xD7A4] = LETTER  # Hangul
    return table


@inlined
def _hash_at(data: Bytes, at: int) -> int:
    """Hash the last two bytes of the character before `at`, and the first three of the next."""
    last, lead = unsigned(data[unsigned(at - 1)]), unsigned(data[unsigned(at)])
    before = unsigned(data[unsigned(at - 2)]) * (last >= 0x80)
    second = unsigned(data[unsigned(at + 1)]) * (lead >= 0x80)
    third = unsigned(data[unsigned(at + 2)]) * (lead >= 0xE0)
    key = unsigned(before << 32 | last << 24 | lead << 16 | second << 8 | third)
    return key * SCRAMBLER >> unsigned(64 - BITS)


@kernel
def note_neighbours(pieces: Bytes, neighbours: NDArray[np.uint8]) -> None:
    """Fill in the table. Two bytes 0xFF stand before and after each of the `pieces`."""
    for at in range(2, len(pieces) - 2):
        if pieces[at] & 0xC0 != 0x80 and pieces[at] != 0xFF and pieces[at - 1] != 0xFF:
            place = _hash_at(pieces, at)
            neighbours[place >> unsigned(3)] |= 1 << (place & unsigned(7))


@inlined
def cut_end(neighbours: NDArray[np.uint8], data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the next place after `at` where the text is worth cutting, and can be cut."""
    while True:
        at += 1 + leading_run(kinds, at + 1, LETTER | CONTINUATION)
        if at >= stop:
            return stop
        place = _hash_at(data, at)
        is_spanned = neighbours[place >> unsigned(3)] >> (place & unsigned(7)) & unsigned(1)
        if not is_spanned and not kinds[unsigned(at)] & CONTINUATION:
            return at

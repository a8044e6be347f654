"""Cutting text into the segments that no Unigram piece crosses, and spelling those as numbers."""

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.jit import kernel
from tokgate.kernels.scanning import BLANK, character_at

Int32s = NDArray[np.int32]

LONGEST_SEGMENT = 1024  # characters

# In a table of each character's script, these come before the scripts' own numbers.
OUTSIDE = 0  # never part of a piece
ALONE = 1  # never part of a longer piece
ANY_SCRIPT = 2
FIRST_SCRIPT = 3


@kernel
def find_segments(data: Bytes, scripts: Bytes, most_spaces: int, spans: Ints) -> int:
    """A segment is some spaces, then a run of one script. `data` ends in NUL."""
    found = at = 0
    while at < len(data):
        start = at
        while data[at] == BLANK and at - start < most_spaces:
            at += 1
        script, width = ANY_SCRIPT, 1
        for _ in range(at - start, LONGEST_SEGMENT):
            code, width = character_at(data, at)
            kind = scripts[code]
            if kind != script and kind != ANY_SCRIPT:
                if kind == ALONE and at == start:
                    at += width
                if kind < FIRST_SCRIPT or script != ANY_SCRIPT:
                    break
                script = kind
            at += width
        if at == start:
            at += width
        else:
            spans[found, 0], spans[found, 1] = start, at
            found += 1
    return found


@kernel
def spell(
    letters: Bytes, bounds: Ints, weights: Ints, codes: Int32s, ends: Ints, totals: Ints
) -> None:
    """Write each word's code points and then a 0, and add its weight to each one's total."""
    written = 0
    for word in range(len(weights)):
        at = bounds[word]
        while at < bounds[word + 1]:
            code, width = character_at(letters, at)
            codes[written] = code
            totals[code] += weights[word]
            written += 1
            at += width
        codes[written] = 0
        written += 1
        ends[word] = written


@kernel
def renumber(values: Int32s, new_value: Int32s) -> None:
    for at in range(len(values)):
        values[at] = new_value[values[at]]

"""Check that ids decode to their source text. This shares no code with the encoders."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import unsigned

Ints = NDArray[np.int64]

START, WIDTH = range(2)
SPARE = 24  # the bytes that are read beyond the tokens and the text
_MASKS = np.tril(np.full((9, 8), 0xFF, np.uint8), -1).view(np.int64).ravel()


class Spellings(NamedTuple):
    """The bytes of every token."""

    eights: Ints  # eights[i] is the eight bytes from offset i of all the tokens, concatenated
    spans: NDArray[np.int32]  # by id, its START and WIDTH; an id of WIDTH 0 matches nothing
    dummy_prefix: bool  # whether the first token begins with a space that is not in the text


@inlined
def _unlike(one: Ints, start: int, other: Ints, at: int, width: int) -> int:
    """Return a number that is 0 if up to eight of `width` bytes are the same in both."""
    unlike: int = one[unsigned(start)] ^ other[unsigned(at)]
    mask: int = _MASKS[unsigned(min(max(width, 0), 8))]
    return unlike & mask


@kernel
def match_spellings(
    spellings: Spellings,
    ids: NDArray[Any],
    firsts: Ints,
    stops: Ints,
    text: Ints,
    ends: Ints,
    exact: NDArray[np.bool_],
) -> None:
    """Set `exact[d]` to whether `ids[firsts[d]:stops[d]]` spell document d.

    `text[i]` is the eight bytes from offset i of a `Utf8Batch`, and `ends` are the batch's.
    """
    eights, spans, dummy_prefix = spellings
    for document in range(len(ends)):
        at, end = ends[document - 1] + 1 if document else 0, ends[document]
        difference, skip = 0, int(dummy_prefix)
        for place in range(firsts[document], stops[document]):
            token = unsigned(ids[unsigned(place)])
            if token >= len(spans) or not spans[token, WIDTH]:
                difference = 1
                break
            start, width = spans[token, START] + skip, spans[token, WIDTH] - skip
            if at + width > end or (skip and eights[start - 1] & 0xFF != ord(" ")):
                difference = 1
                break
            # Nearly every token has at most 16 bytes, and a loop's end would be mispredicted.
            difference |= _unlike(eights, start, text, at, width)
            difference |= _unlike(eights, start + 8, text, at + 8, width - 8)
            for done in range(16, width, 8):
                difference |= _unlike(eights, start + done, text, at + done, width - done)
            at, skip = at + width, 0
        exact[document] = not difference and at == end

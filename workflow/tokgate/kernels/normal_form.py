"""A quick check for Unicode's normal form NFC, which finds the few places that may not be in it.

A *cluster* is a character with all the following ones that could combine with it or be reordered.
NFC treats each cluster on its own, and leaves most of them as they are.
"""

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.added_tokens import BLANK, END, ORDINARY, START, TOKEN
from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import leading_below, unsigned
from tokgate.kernels.scanning import character_at

# The flags of a code point. Above them is the RANK of a combining mark in the canonical order.
CHANGES = 1  # NFC changes it even when it stands alone
DECOMPOSES = 2
FIRST = 4  # something can follow it in a composed character
SECOND = 8  # it can follow something in a composed character
RANK = 16
FIRST_MARK = 0xCC  # no character whose UTF-8 starts with a lower byte joins a cluster


@kernel
def find_doubtful(properties: NDArray[np.uint16], data: Bytes, spans: Ints, out: Ints) -> int:
    """Write the start and end of each cluster that NFC may change, and return their number.

    Only the ordinary `spans` are searched.
    """
    count = 0
    for row in range(len(spans)):
        start, stop = spans[row, START], spans[row, END]
        at = start if spans[row, TOKEN] == ORDINARY else stop
        at = _next_joining(properties, data, at, stop)
        while at < stop:
            first = max(at - 1, start)
            while data[unsigned(first)] & 0xC0 == 0x80:
                first -= 1
            at, is_doubtful = _cluster_end(properties, data, first, stop)
            out[unsigned(count), START], out[unsigned(count), END] = first, at
            count += is_doubtful
            at = _next_joining(properties, data, at, stop)
    return count


@inlined
def _joins(own: int) -> bool:
    return bool(own & ~(DECOMPOSES | FIRST))


@inlined
def _next_joining(properties: NDArray[np.uint16], data: Bytes, at: int, stop: int) -> int:
    """Return the place of the next character that joins a cluster, or one from `stop` on."""
    while at < stop:
        if data[unsigned(at)] < FIRST_MARK:
            at += leading_below(data, at, FIRST_MARK)
            continue
        code, width = character_at(data, at)
        if _joins(properties[unsigned(code)]):
            break
        at += width + (data[unsigned(at + width)] == BLANK)  # which spares a change of branch
    return at


@inlined
def _cluster_end(
    properties: NDArray[np.uint16], data: Bytes, at: int, stop: int
) -> tuple[int, bool]:
    """Return the end of the cluster that starts at `at`, and whether NFC may change it."""
    code, width = character_at(data, at)
    seen = last = properties[unsigned(code)]
    is_doubtful = bool(seen & CHANGES)
    at += width
    while at < stop:
        code, width = character_at(data, at)
        own = properties[unsigned(code)]
        if not _joins(own):
            break
        may_compose = bool(seen & DECOMPOSES or (seen & FIRST and own & SECOND))
        is_doubtful |= may_compose or bool(own & CHANGES) or 0 < own // RANK < last // RANK
        seen, last, at = seen | own, own, at + width
    return at, is_doubtful

"""Find added tokens in text as `tokenizers` does: the leftmost, and of those the longest.

A batch is described by rows of `spans`. Each is a stretch of ordinary text, or one added token.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import leading_others, unsigned
from tokgate.kernels.pair_table import ABSENT, PairTable, look_up, pair_table

START, END, TEXT, TOKEN = range(4)  # a span's bytes, the text that it is in, and its id
ORDINARY = -1  # the TOKEN of a span that is no added token
BLANK = ord(" ")


class Trie(NamedTuple):
    """The added tokens. The node of a token's first byte has that byte's value as its number."""

    firsts: int  # its eight bytes are those that the tokens begin with; 0 if there are more
    edges: PairTable  # from a node and the next byte to the next node
    ids: NDArray[np.int32]  # by node, the id of the token that ends there, or ORDINARY


def trie_of(tokens: Mapping[bytes, int]) -> Trie:
    """Build the trie of these tokens, which are given with their ids."""
    edges: dict[tuple[int, int], int] = {}
    ends = []
    for node, *rest in tokens:
        for byte in rest:
            node = edges.setdefault((node, byte), 256 + len(edges))
        ends.append(node)
    ids = np.full(256 + len(edges), ORDINARY, np.int32)
    ids[ends] = list(tokens.values())
    starts = bytes({token[0] for token in tokens})
    firsts = int.from_bytes((8 * starts)[:8], signed=True) if len(starts) <= 8 else 0
    nodes, following = np.array([*edges], np.int64).reshape(-1, 2).T
    return Trie(firsts, pair_table(nodes, following, np.arange(256, len(ids))), ids)


@kernel
def split_at_tokens(trie: Trie, data: Bytes, spans: Ints, out: Ints) -> int:
    """Copy `spans` to `out`, cutting the ordinary ones at each token, and return the new number.

    A token's bytes are replaced by spaces, so that its last one can serve as a prefix space.
    """
    count = 0
    for row in range(len(spans)):
        start, stop, text = spans[row, START], spans[row, END], spans[row, TEXT]
        at = start if spans[row, TOKEN] == ORDINARY else stop
        while at < stop:
            skipped = leading_others(data, at, trie.firsts) if trie.firsts else 0
            if skipped:
                at += skipped
                continue
            end, token = _longest_token(trie, data, at, stop)
            if token != ORDINARY:
                count = _append(out, count, start, at, text, ORDINARY)
                count = _append(out, count, at, end, text, token)
                for place in range(at, end):
                    data[unsigned(place)] = BLANK
                start = end
            at = end
        count = _append(out, count, start, stop, text, spans[row, TOKEN])
    return count


@inlined
def _longest_token(trie: Trie, data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return the end and the id of the longest token at `at`, or else `at + 1` and ORDINARY."""
    node, end, token = int(data[unsigned(at)]), at + 1, ORDINARY
    while node != ABSENT:
        at += 1
        if trie.ids[unsigned(node)] != ORDINARY:
            end, token = at, trie.ids[unsigned(node)]
        node = look_up(trie.edges, node, data[unsigned(at)]) if at < stop else ABSENT
    return end, token


@inlined
def _append(out: Ints, count: int, start: int, end: int, text: int, token: int) -> int:
    row = unsigned(count)
    out[row, START], out[row, END], out[row, TEXT], out[row, TOKEN] = start, end, text, token
    return count + (start < end)

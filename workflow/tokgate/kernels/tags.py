"""Encoding and decoding with a vocabulary of at most 256 tokens."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.jit import kernel

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]


class Trie(NamedTuple):
    children: Int32s  # [node, byte] -> node, or 0; node 0 is the root
    tokens: Int32s  # node -> id, or -1
    certain: Int32s  # byte -> id if it is a token and begins no longer one, else -1
    unknown: int  # -1 without an <unk>


@kernel
def encode(trie: Trie, data: Bytes, stop: int, ids: Bytes) -> tuple[int, int]:
    """Encode the tokens that begin before `stop`, leftmost-longest; return (ids, bytes) used.

    Without an <unk>, it ends early at an unknown character.
    """
    certain = trie.certain
    count = at = 0
    while at < stop:
        token, end = certain[data[at]], at + 1
        if token < 0:
            node = 0
            for ahead in range(at, len(data)):
                node = trie.children[node, data[ahead]]
                if node == 0:
                    break
                if trie.tokens[node] >= 0:
                    token, end = trie.tokens[node], ahead + 1
            if token < 0:
                if trie.unknown < 0:
                    break
                token = trie.unknown
                while end < len(data) and data[end] & 0xC0 == 0x80:
                    end += 1
        ids[count] = token
        count += 1
        at = end
    return count, at


@kernel
def decoded_size(ids: Bytes, widths: Int32s) -> int:
    size = 0
    for token in ids:
        size += widths[token]
    return size


@kernel
def decode(ids: Bytes, spellings: Bytes, widths: Int32s, data: Bytes) -> None:
    """`data` has one spare byte, so that the first of each token is copied without a test."""
    at = 0
    for token in ids:
        data[at] = spellings[token, 0]
        for offset in range(1, widths[token]):
            data[at + offset] = spellings[token, offset]
        at += widths[token]

"""Apply BPE merges to words: always the pair of lowest rank, and of those the leftmost.

Each word is laid out in a *lane*, a stretch of shared arrays with a place for each byte. One word's
merges depend on each other, so the processor would mostly wait for memory. Instead the words take
turns at one merge each, and their loads overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Bytes
from tokgate.kernels.jit import inlined, inner
from tokgate.kernels.machine import least_of_32, signed, unsigned
from tokgate.kernels.pair_table import ABSENT, PairTable, look_up
from tokgate.kernels.scanning import character_at
from tokgate.kernels.segments import Int32s

TokenIds = NDArray[Any]  # uint16 if the vocabulary allows it, and otherwise int32

BLOCK = 32  # lanes begin at multiples of this, and are searched in blocks of it
PLACE_BITS = 11
LONGEST_LANE = 2**PLACE_BITS - 1  # in bytes
NO_MERGE = ABSENT << PLACE_BITS
NO_TOKEN = ABSENT  # stands on both sides of a word, and merges with nothing
WINDOW = 112  # bytes; a longer word is merged this many at a time
TOO_LONG = TIED = -1

# A token, and the distances to the places of the tokens before and after it.
NODE = np.dtype([("token", np.int32), ("back", np.uint16), ("forward", np.uint16)])
# A word's first place, its size in bytes, and its best candidate in the current round.
LANE = np.dtype([("first", np.uint32), ("size", np.uint32), ("best", np.uint32)])


class Merges(NamedTuple):
    """A BPE model, as the arrays that the kernels read."""

    ranks: PairTable  # the rank of each pair that is merged
    results: Int32s  # by rank, the id that the merge makes, or TIED if several pieces have the rank
    tied_results: PairTable  # the id that each of those pairs makes
    byte_ids: Int32s
    byte_ranks: Int32s  # the rank for each two bytes, which saves hashing them
    # For SentencePiece BPE: by code point, its id, or ABSENT if it falls back to its bytes.
    character_ids: Int32s
    neighbours: Bytes  # the table of `cutting`
    widths: Int32s  # by id, the length in bytes
    # With `ignore_merges`, a word that is in the vocabulary is one token, even if the merges split
    # it. The splits of such words are paths in a trie, whose first nodes are the ids themselves.
    whole_trie: PairTable  # from a node and the next id to the next node
    whole_ids: Int32s  # by node, the id of the word that ends there, or ABSENT


class Lanes(NamedTuple):
    """The words that are being merged. A token is kept at the place of its first byte."""

    nodes: NDArray[Any]  # of NODE, by place
    candidates: Int32s  # by place: the rank of merging with the next token, then the offset
    active: NDArray[Any]  # of LANE


@inlined
def lay_out(
    model: Merges, lanes: Lanes, lane: int, first: int, data: Bytes, start: int, end: int
) -> int:
    """Put the word `data[start:end]` at the place `first`, and return where the next can go."""
    nodes, candidates, active = lanes
    size, byte, bits = end - start, data[unsigned(start)], 0
    active[lane]["first"], active[lane]["size"] = first, size
    for offset in range(size):
        node, following = nodes[unsigned(first + offset)], data[unsigned(start + offset + 1)]
        node["token"], node["back"], node["forward"] = model.byte_ids[byte], 1, 1
        rank, bits = model.byte_ranks[unsigned(byte * 256 + following)], bits | byte
        candidates[unsigned(first + offset)], byte = rank << PLACE_BITS | offset, following
    before, after = nodes[unsigned(first - 1)], nodes[unsigned(first + size)]
    before["token"] = after["token"] = NO_TOKEN
    for offset in range(BLOCK):
        candidates[unsigned(first + size - 1 + offset)] = NO_MERGE
    if len(model.character_ids) and bits >= 0x80:
        _join_characters(model, lanes, first, data, start, end)
    return first + (size + BLOCK) // BLOCK * BLOCK


@inlined
def _join_characters(
    model: Merges, lanes: Lanes, first: int, data: Bytes, start: int, end: int
) -> None:
    """In a word that is laid out as bytes, make each character that has a piece one token."""
    nodes, candidates, _ = lanes
    offset, back = 0, 1
    while offset < end - start:
        place, width = unsigned(first + offset), 1
        token = nodes[place]["token"]
        if data[unsigned(start + offset)] >= 0xC0:
            code, size = character_at(data, start + offset)
            if model.character_ids[unsigned(code)] != ABSENT:
                token, width = model.character_ids[unsigned(code)], size
        nodes[place]["token"], nodes[place]["back"], nodes[place]["forward"] = token, back, width
        if offset:
            rank = look_up(model.ranks, nodes[place - unsigned(back)]["token"], token)
            candidates[place - unsigned(back)] = rank << PLACE_BITS | offset - back
        offset, back = offset + width, width


@inlined
def merge(model: Merges, lanes: Lanes, count: int) -> None:
    """Merge the words of the first `count` lanes until none can be merged."""
    while count:
        count = _choose_merges(lanes, count)
        for lane in range(count):
            _merge_pair(model, lanes, lanes.active[lane]["first"], lanes.active[lane]["best"])


@inlined
def _choose_merges(lanes: Lanes, count: int) -> int:
    """Find each word's next merge, drop the words that have none, and return how many remain."""
    unfinished = 0
    for lane in range(count):
        first, size = lanes.active[lane]["first"], lanes.active[lane]["size"]
        best, searched = least_of_32(lanes.candidates, first), BLOCK
        while searched < size:
            best = min(best, least_of_32(lanes.candidates, first + searched))
            searched += BLOCK
        kept = lanes.active[unsigned(unfinished)]
        kept["first"], kept["size"], kept["best"] = first, size, best
        unfinished += best < NO_MERGE
    return unfinished


@inlined
def _merge_pair(model: Merges, lanes: Lanes, first: int, candidate: int) -> None:
    """Merge two tokens, and rank the pairs that the new token forms with its neighbours."""
    nodes, candidates, _ = lanes
    token, offset = model.results[candidate >> PLACE_BITS], candidate & LONGEST_LANE
    place = unsigned(first + offset)
    node = nodes[place]
    right, back = place + unsigned(node["forward"]), unsigned(node["back"])
    if token == TIED:
        token = look_up(model.tied_results, node["token"], nodes[right]["token"])
    width = unsigned(node["forward"] + nodes[right]["forward"])
    before, after = nodes[place - back], nodes[place + width]
    rank_before = look_up(model.ranks, before["token"], token)
    rank_after = look_up(model.ranks, token, after["token"])
    node["token"], node["forward"], after["back"] = token, width, width
    candidates[right] = NO_MERGE
    candidates[place - back] = rank_before << PLACE_BITS | (offset - signed(back)) & LONGEST_LANE
    candidates[place] = rank_after << PLACE_BITS | offset


@inlined
def read_out(lanes: Lanes, first: int, ids: TokenIds, count: int) -> int:
    """Append the tokens of the word at `first` to `ids[:count]`, and return the new count."""
    place = unsigned(first)
    while lanes.nodes[place]["token"] != NO_TOKEN:
        ids[unsigned(count)] = lanes.nodes[place]["token"]
        place, count = place + lanes.nodes[place]["forward"], count + 1
    return count


@inner
def merge_long_word(
    model: Merges,
    lanes: Lanes,
    first: int,
    data: Bytes,
    start: int,
    end: int,
    ids: TokenIds,
    count: int,
) -> int:
    """Append the tokens of a word of any length to `ids[:count]`, and return the new count.

    A sequence of tokens is the result of BPE exactly if each two neighbours are the result for
    their own bytes. So each window is merged together with the last token before it. If that token
    comes out unchanged, all earlier tokens stand. If not, twice as many are taken back.

    This uses the lane at `first`. The result is TOO_LONG if the tokens taken back overflow it.
    """
    earliest, stop = count, start
    while stop < end:
        at, kept, stop = stop, count, min(stop + WINDOW, end)
        while len(model.character_ids) and stop < end and data[stop] & 0xC0 == 0x80:
            stop += 1
        while True:
            for _ in range(min(max(count - kept, 1), kept - earliest)):
                kept -= 1
                at -= model.widths[ids[kept]]
            if stop - at > LONGEST_LANE:
                return TOO_LONG
            lay_out(model, lanes, 0, first, data, at, stop)
            merge(model, lanes, 1)
            if kept == earliest or lanes.nodes[first]["token"] == ids[kept]:
                break
        count = read_out(lanes, first, ids, kept)
    return count


@inner
def as_whole_word(model: Merges, ids: TokenIds, first: int, count: int) -> int:
    """Replace a word's `ids[first:count]` by one id if `whole_trie` has it. Return the count."""
    node = int(ids[first])
    for at in range(first + 1, count):
        node = look_up(model.whole_trie, node, ids[at])
        if node == ABSENT:
            return count
    if model.whole_ids[node] == ABSENT:
        return count
    ids[first] = model.whole_ids[node]
    return first + 1

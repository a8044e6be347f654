"""The data structure that holds the text during BPE training, and how a merge is applied to it.

A group is the distinct words of one text, such as a language's training or dev text. The words of
all groups lie in one array of cells, with one cell for each initial symbol. The first cell of each
token links to the pair that starts there, and a word's last token is paired with the sentinel
`end`. The last cell of a longer token holds minus the distance back to its first cell, and the
cells in between hold some negative number.

A pair record belongs to one group. It has a count, a list of positions (ascending, some of them
stale) and a `sibling`, which links it into a circular list of the same pair in the other groups.
Every pair that a merge creates contains the new token, so two arrays indexed by the other token
take the place of a hash table.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import MIXER
from tokgate.kernels.jit import inner, kernel
from tokgate.kernels.machine import prefetch

Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Int = int | np.int64  # callers cast to np.int64, or numba compiles a version for each integer type

AHEAD = 6
LINK, WEIGHT = 0, 1
PAIRS_USED, POSITIONS_USED, TOKENS = range(3)
PAIR = np.dtype(
    [
        ("count", np.int64),
        ("left", np.int32),
        ("right", np.int32),
        ("group", np.int32),
        ("sibling", np.int32),
        ("start", np.uint32),  # in `positions`
        ("size", np.int32),  # 0 once merged or banned, and for pairs with `end`
    ],
    align=True,
)


class Text(NamedTuple):
    """The words of all groups in their current segmentation, with the counts of their pairs."""

    cells: Int32s  # rows of (LINK, WEIGHT); cell 0 and pair 0 stand for the end of a word
    weights: Int64s  # the distinct values among the word counts; a cell's WEIGHT indexes this
    pairs: NDArray[Any]
    positions: Int32s
    lengths: Int64s  # each group's total length in tokens
    token_length: Int32s  # in cells
    token_start: Int32s  # a cell where the token begins
    with_left: Int32s  # for a token t, the latest pair (t, new token)
    with_right: Int32s  # for a token t, the latest pair (new token, t)
    touched: Int32s  # scratch rows of (position, pair)
    used: Int64s  # PAIRS_USED, POSITIONS_USED, TOKENS
    end: int


@inner
def _new_pair(text: Text, left: Int, right: Int, group: Int, sibling: Int) -> int:
    """Create a pair and return its index. `sibling` is the same pair in another group, or 0."""
    index = text.used[PAIRS_USED]
    text.used[PAIRS_USED] += 1
    pair = text.pairs[index]
    pair["count"], pair["size"] = 0, 0
    pair["left"], pair["right"], pair["group"] = left, right, group
    pair["sibling"] = index
    if sibling:
        pair["sibling"] = text.pairs[sibling]["sibling"]
        text.pairs[sibling]["sibling"] = index
    return int(index)


@inner
def _reserve_positions(text: Text, first: Int, free: Int, stop: Int) -> None:
    """Give the pairs from `first` on room for `size` positions, and empty them for filling.

    The room from `free` to `stop`, which a merged pair no longer needs, is used first.
    """
    for index in range(first, text.used[PAIRS_USED]):
        pair = text.pairs[index]
        if free + pair["size"] <= stop:
            pair["start"] = free
            free += pair["size"]
        else:
            pair["start"] = text.used[POSITIONS_USED]
            text.used[POSITIONS_USED] += pair["size"]
        pair["size"] = 0


@inner
def _list_position(text: Text, index: int, position: int) -> None:
    pair = text.pairs[index]
    if pair["right"] != text.end:
        text.positions[np.int64(pair["start"]) + pair["size"]] = position
        pair["size"] += 1


@kernel
def link_cells(
    text: Text, word_ends: Int64s, ranks: Int64s, group_ends: Int64s, slots: Int32s
) -> None:
    """Count the initial pairs, and replace the symbol in each cell's LINK with the pair there.

    `ranks` has each word's WEIGHT. `slots` is a zeroed array to use as a hash table.
    """
    cells, pairs = text.cells, text.pairs
    cells[0, LINK] = _new_pair(text, text.end, text.end, np.int64(0), np.int64(0))
    at, group = 1, 0
    for word in range(len(word_ends)):
        while word >= group_ends[group]:
            group += 1
        while at < word_ends[word]:
            left = np.int64(cells[at, LINK])
            right = np.int64(cells[at + 1, LINK]) if at + 1 < word_ends[word] else text.end
            slot = ((left << 32 | right) * MIXER >> 32) & (len(slots) - 1)
            while slots[slot] and (
                pairs[slots[slot]]["left"] != left or pairs[slots[slot]]["right"] != right
            ):
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot] or pairs[slots[slot]]["group"] != group:
                slots[slot] = _new_pair(text, left, right, group, np.int64(slots[slot]))
            cells[at, LINK], cells[at, WEIGHT] = slots[slot], ranks[word]
            text.token_start[left] = at
            weight = text.weights[cells[at, WEIGHT]]
            text.lengths[group] += weight
            pairs[slots[slot]]["count"] += weight
            pairs[slots[slot]]["size"] += right != text.end
            at += 1
    _reserve_positions(text, np.int64(1), np.int64(0), np.int64(0))
    for at in range(1, len(cells)):
        _list_position(text, cells[at, LINK], at)


@inner
def room_for(text: Text, index: int) -> bool:
    """Return whether `text.pairs` can hold all the pairs that merging this one might create."""
    needed, member = text.used[PAIRS_USED], index
    while True:
        needed += 2 * min(text.pairs[member]["size"], text.used[TOKENS] + 2)
        member = text.pairs[member]["sibling"]
        if member == index:
            return bool(needed <= len(text.pairs))


@inner
def ban(text: Text, index: int) -> None:
    """Exclude a pair from merging, by emptying its list of positions in every group."""
    member = index
    while True:
        text.pairs[member]["size"] = 0
        member = text.pairs[member]["sibling"]
        if member == index:
            return


@inner
def merge(text: Text, index: int) -> None:
    """Create a new token from a pair, and replace the pair with it in every group."""
    token = text.used[TOKENS]
    text.used[TOKENS] += 1
    pair = text.pairs[index]
    text.token_length[token] = text.token_length[pair["left"]] + text.token_length[pair["right"]]
    text.token_start[token] = text.positions[pair["start"]]
    first_new, member = text.used[PAIRS_USED], index
    while True:
        _merge_in_group(text, member, token, first_new)
        member = text.pairs[member]["sibling"]
        if member == index:
            return


@inner
def _merge_in_group(text: Text, index: int, token: int, first_new: int) -> None:
    """Replace each occurrence of a pair with `token`, and correct the pairs on both sides of it.

    Take the word `abab`, seen 3 times, and merge (a, b) into X. `$` stands for `end`.

                        cell 1   cell 2   cell 3   cell 4   counts that change
        at first        (a, b)   (b, a)   (a, b)   (b, $)
        after cell 1    (X, a)   -1       (a, b)   (b, $)   (b, a) 3 -> 0, (X, a) 0 -> 3
        after cell 3    (X, X)   -1       (X, $)   -1       (X, a) 3 -> 0, (X, X) 0 -> 3,
                                                            (b, $) 3 -> 0, (X, $) 0 -> 3

    At cell 3, the -1 in cell 2 says that the token on the left starts one cell further back.
    (X, a) lasts only from one occurrence to the next, so its row in `touched` is removed. The
    new pairs' positions are listed last, when it is known how much room each list needs.
    """
    cells, pairs, touched = text.cells, text.pairs, text.touched
    pair = pairs[index]
    group = np.int64(pair["group"])
    left_length, length = text.token_length[pair["left"]], text.token_length[token]
    first_here = text.used[PAIRS_USED]
    rows = 0
    stop = np.int64(pair["start"]) + pair["size"]
    for entry in range(pair["start"], stop):
        # Cells and pairs are far apart in memory, and waiting for them is most of the work.
        if entry + 2 * AHEAD < stop:
            prefetch(cells, text.positions[entry + 2 * AHEAD])
        if entry + AHEAD < stop:
            soon = text.positions[entry + AHEAD]
            prefetch(pairs, cells[soon + left_length, LINK])
            prefetch(pairs, cells[soon - 1 + min(cells[soon - 1, LINK], 0), LINK])
        at = text.positions[entry]
        if cells[at, LINK] != index:
            continue
        weight = text.weights[cells[at, WEIGHT]]
        text.lengths[group] -= weight

        before = at - 1 + min(cells[at - 1, LINK], 0)
        old = pairs[cells[before, LINK]]
        if old["right"] != text.end:
            old["count"] -= weight
            other = np.int64(old["left"])
            new = text.with_left[other]
            if new < first_here:
                new = _new_pair(text, other, token, group, new if new >= first_new else 0)
                text.with_left[other] = new
            pairs[new]["count"] += weight
            pairs[new]["size"] += 1
            if other == token:  # the previous occurrence ends here, and its row is outdated
                old["size"] -= 1
                rows -= 1
            cells[before, LINK] = new
            touched[rows, 0], touched[rows, 1] = before, new
            rows += 1

        old = pairs[cells[at + left_length, LINK]]
        old["count"] -= weight
        other = np.int64(old["right"])
        new = text.with_right[other]
        if new < first_here:
            new = _new_pair(text, token, other, group, new if new >= first_new else 0)
            text.with_right[other] = new
        pairs[new]["count"] += weight
        pairs[new]["size"] += other != text.end
        cells[at, LINK] = new
        cells[at + left_length, LINK] = -1
        cells[at + length - 1, LINK] = 1 - length
        touched[rows, 0], touched[rows, 1] = at, new
        rows += 1

    pair["size"] = 0
    _reserve_positions(text, first_here, np.int64(pair["start"]), stop)
    for row in range(rows):
        _list_position(text, touched[row, 1], touched[row, 0])

"""Deciding which tokens of one language's shards make up each window."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.pack.formats.shard_files import document_lengths
from tokgate.pack.reading.opened import OpenSplit

BLOCK = 2**16  # documents; windows are filled from consecutive shards that have this many
KEPT_BLOCKS = 64


class Stretch(NamedTuple):
    """Consecutive tokens of one shard."""

    shard: int
    start: int
    stop: int


class Stream:
    """The documents end to end, cut into windows. The last few tokens are left over."""

    left_out, kept_share = 0, 1.0

    def __init__(self, split: OpenSplit, length: int) -> None:
        self.split, self._length = split, length
        self._firsts = [0, *accumulate(shard.tokens for shard in split.manifest.shards)]

    def __len__(self) -> int:
        return self._firsts[-1] // self._length

    def stretches(self, index: int) -> Iterator[Stretch]:
        """Yield what a window is made of."""
        at, end = index * self._length, (index + 1) * self._length
        while at < end:
            shard = bisect_right(self._firsts, at) - 1
            first, stop = self._firsts[shard], min(end, self._firsts[shard + 1])
            yield Stretch(shard, at - first, stop - first)
            at = stop


class Whole:
    """Whole documents, as many to a window as fit, or one to each if they go `alone`.

    A text that is longer than a window is cut, and such a conversation is left out.
    """

    def __init__(self, split: OpenSplit, length: int, alone: bool) -> None:
        self.split, self._length, self._alone = split, length, alone
        self._blocks: list[list[int]] = [[]]  # the numbers of each block's shards
        held, manifest = 0, split.manifest
        for number, shard in enumerate(manifest.shards):
            if held >= BLOCK:
                self._blocks, held = [*self._blocks, []], 0
            self._blocks[-1].append(number)
            held += shard.documents
        self._plan = lru_cache(KEPT_BLOCKS)(self._make_plan)
        self._firsts, kept, tokens = [0], 0, 0
        for rows, bounds in map(self._plan, range(len(self._blocks))):
            self._firsts.append(self._firsts[-1] + len(bounds) - 1)
            kept, tokens = kept + len(rows), tokens + int((rows[:, 2] - rows[:, 1]).sum())
        self.left_out = manifest.documents - kept if manifest.chat else 0
        self.kept_share = tokens / max(manifest.tokens, 1)

    def _make_plan(self, block: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return a block's stretches as rows, window by window, and where each window's begin."""
        rows = np.concatenate([np.empty((0, 3), np.int64), *map(self._rows, self._blocks[block])])
        if self._alone:
            rows = rows[rows[:, 2] - rows[:, 1] > 1]  # one token has no label, and so no loss
            return rows, np.arange(len(rows) + 1)
        windows = first_fit_decreasing(rows[:, 2] - rows[:, 1], self._length)
        return rows[np.argsort(windows, kind="stable")], np.r_[0, np.cumsum(np.bincount(windows))]

    def _rows(self, shard: int) -> NDArray[np.int64]:
        with self.split.reading(shard) as place:
            lengths = document_lengths(*place)
        pieces = -(-lengths // self._length)
        if self.split.manifest.chat:
            pieces[pieces > 1] = 0
        ends = np.cumsum(lengths)
        starts = np.repeat(ends - lengths, pieces) + self._length * _counting_within(pieces)
        stops = np.minimum(starts + self._length, np.repeat(ends, pieces))
        return np.column_stack([np.full(len(starts), shard), starts, stops])

    def __len__(self) -> int:
        return self._firsts[-1]

    def stretches(self, index: int) -> Iterator[Stretch]:
        """Yield what a window is made of."""
        block = bisect_right(self._firsts, index) - 1
        rows, bounds = self._plan(block)
        [(first, stop)] = pairwise(bounds[index - self._firsts[block] :][:2])
        return (Stretch(*row) for row in rows[first:stop].tolist())


def first_fit_decreasing(lengths: NDArray[np.int64], room: int) -> NDArray[np.int64]:
    """Return each document's window. A window keeps taking the longest document that still fits.

    Documents of equal length are alike, so one filling is repeated for as long as they last.
    """
    distinct, counts = np.unique(lengths, return_counts=True)
    sizes, left = distinct.tolist(), dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    groups, window = [], 0  # a length, its documents in each window, the first window, how many
    while sizes:
        uses, free, above = {}, room, len(sizes)
        while above := bisect_right(sizes, free, 0, above):
            size = sizes[above := above - 1]
            uses[size] = min(left[size], free // size)
            free -= uses[size] * size
        repeats = min(left[size] // count for size, count in uses.items())
        for size, count in uses.items():
            groups.append((size, count, window, repeats))
            left[size] -= count * repeats
            if not left[size]:
                del sizes[bisect_right(sizes, size) - 1]
        window += repeats
    _, each, firsts, times = np.array(sorted(groups), np.int64).reshape(-1, 4).T
    taken, windows = each * times, np.empty(len(lengths), np.int64)
    offsets = _counting_within(taken) // np.repeat(each, taken)
    windows[np.argsort(lengths, kind="stable")] = np.repeat(firsts, taken) + offsets
    return windows


def _counting_within(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count from 0 within each group: the sizes 2 and 3 give 0, 1, 0, 1, 2."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)

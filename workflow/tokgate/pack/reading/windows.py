"""Reading shards as windows of one length, for any training loop."""

import operator
import os
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.seeding import Shuffle
from tokgate.pack.formats.shard_files import (
    document_lengths,
    document_starts,
    read_tokens,
)
from tokgate.pack.formats.snapshot import Snapshot, read_snapshot
from tokgate.pack.reading.opened import OpenSplit, take_snapshot
from tokgate.runtime.progress import log

Window = dict[str, NDArray[np.int64]]

NO_LOSS = -100
BLOCK = 2**16  # conversations; windows are filled from consecutive shards that have this many
KEPT_BLOCKS = 64


class _Text:
    """One language's documents, end to end, cut into windows. The last few tokens are left over."""

    left_out, kept_share = 0, 1.0

    def __init__(self, split: OpenSplit, length: int) -> None:
        self._split, self._length, manifest = split, length, split.manifest
        self._firsts = [0, *accumulate(shard.tokens for shard in manifest.shards)]

    def __len__(self) -> int:
        return self._firsts[-1] // self._length

    def __getitem__(self, index: int) -> Window:
        at, ids, is_first = index * self._length, [], np.zeros(self._length, np.bool_)
        while (done := at - index * self._length) < self._length:
            number = bisect_right(self._firsts, at) - 1
            start = at - self._firsts[number]
            with self._split.reading(number) as place:
                stop = min(start + self._length - done, place[2].tokens)
                ids.append(read_tokens(*place, start, stop)[0])
                is_first[document_starts(*place, start, stop) - start + done] = True
            at += stop - start
        joined = np.concatenate(ids, dtype=np.int64)
        return _window(joined, joined.copy(), is_first)


class _Chat:
    """One language's conversations, packed whole into windows."""

    def __init__(self, split: OpenSplit, length: int) -> None:
        self._split, self._length, manifest = split, length, split.manifest
        self._blocks: list[list[int]] = [[]]  # the numbers of each block's shards
        held = 0
        for number, shard in enumerate(manifest.shards):
            if held >= BLOCK:
                self._blocks, held = [*self._blocks, []], 0
            self._blocks[-1].append(number)
            held += shard.documents
        self._plan = lru_cache(KEPT_BLOCKS)(self._make_plan)
        self._firsts, self.left_out = [0], manifest.documents
        self.kept_share = 0.0  # of the tokens
        for conversations, cuts in map(self._plan, range(len(self._blocks))):
            self._firsts.append(self._firsts[-1] + len(cuts) - 1)
            self.left_out -= len(conversations)
            self.kept_share += int(conversations[:, 2].sum()) / max(manifest.tokens, 1)

    def _make_plan(self, block: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return a row of (shard, start, length) for each conversation, and the windows' cuts."""
        rows = [np.empty((0, 3), np.int64)]
        for number in self._blocks[block]:
            with self._split.reading(number) as place:
                lengths = document_lengths(*place)
            starts = np.cumsum(lengths) - lengths
            rows.append(np.column_stack([np.full(len(lengths), number), starts, lengths]))
        found = np.concatenate(rows)
        found = found[found[:, 2] <= self._length]
        found = found[np.argsort(found[:, 2], kind="stable")]
        return found, _fill_windows(found[:, 2], self._length)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> Window:
        block = bisect_right(self._firsts, index) - 1
        conversations, cuts = self._plan(block)
        (low, high), (next_low, next_high) = cuts[index - self._firsts[block] :][:2]
        ids, labels = np.zeros(self._length, np.int64), np.full(self._length, NO_LOSS)
        is_first, at = np.zeros(self._length + 1, np.bool_), 0
        for number, start, size in [*conversations[next_high:high], *conversations[low:next_low]]:
            with self._split.reading(number) as place:
                ids[at : at + size], mask = read_tokens(*place, start, start + size)
            # A conversation's first token would be predicted from the conversation before it.
            labels[at + 1 : at + size] = np.where(mask, ids[at : at + size], NO_LOSS)[1:]
            at += size
            is_first[at] = True
        return _window(ids, labels, is_first[:-1])


def _fill_windows(lengths: NDArray[np.int64], room: int) -> NDArray[np.int64]:
    """Fill each window with the longest conversations that are left, and then with the shortest.

    `lengths` is sorted. Row w of the result has the range of them that is left before window w.
    """
    totals, low, high = [0, *np.cumsum(lengths).tolist()], 0, len(lengths)
    cuts = [(low, high)]
    while low < high:
        longest = bisect_right(totals, totals[high] - room - 1, low, high)
        left = room - (totals[high] - totals[longest])
        low, high = bisect_right(totals, totals[low] + left, low, longest + 1) - 1, longest
        cuts.append((low, high))
    return np.array(cuts)


def _window(ids: NDArray[np.int64], labels: NDArray[np.int64], is_first: NDArray[Any]) -> Window:
    places = np.arange(len(ids))
    positions = places - np.maximum.accumulate(np.where(is_first, places, 0))
    return {"input_ids": ids, "labels": labels, "position_ids": positions}


class Windows(Sequence[Window]):
    """The windows of one language or of a blend, in a shuffled order. `read_windows` returns one.

    `left_out` is the number of conversations that are longer than a window.
    """

    def __init__(self, folder: Path, length: int, seed: int, snapshot: Snapshot) -> None:
        self._arguments, self._seed = (folder, length, seed, snapshot), seed
        self._languages: list[_Text | _Chat] = []
        self._firsts = [0]
        for name, manifest in snapshot.manifests:
            place, epochs = folder / name, snapshot.epochs.get(name)
            windows = (_Chat if manifest.chat else _Text)(OpenSplit(place, manifest), length)
            if not len(windows):
                cause = "every conversation is longer" if manifest.chat else "it has fewer tokens"
                raise TokgateError(f"{place} has no window of {length:,} tokens: {cause}")
            passes = 1 if epochs is None else epochs / windows.kept_share  # to keep its weight
            self._languages.append(windows)
            self._firsts.append(self._firsts[-1] + max(round(passes * len(windows)), 1))
        self.left_out = sum(windows.left_out for windows in self._languages)
        self._order = Shuffle([seed, "windows"], len(self))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"window {index} is out of range: there are {len(self)} windows")
        drawn = self._order[index % len(self)]
        number = bisect_right(self._firsts, drawn) - 1
        windows = self._languages[number]
        epoch, place = divmod(drawn - self._firsts[number], len(windows))
        return windows[Shuffle([self._seed, number, epoch], len(windows))[place]]

    def __reduce__(self) -> tuple[type["Windows"], tuple[Any, ...]]:
        return Windows, self._arguments


def read_windows(
    folder: str | os.PathLike[str],
    length: int,
    seed: int = 0,
    snapshot: str | os.PathLike[str] | None = None,
) -> Windows:
    """Open shards as a sequence of training examples of `length` tokens each.

    `folder` is one language's shards, or a dataset's folder, whose blend is then followed. Each
    example is a dict of `input_ids`, `labels` and `position_ids`. The labels are not shifted, and
    are -100 where there is no loss. The positions start from 0 in each document.

    Text is cut into windows. Conversations are packed whole and padded, and one that is longer than
    a window is left out with a warning. The same index always gives the same window.

    `snapshot` is a file that records the shards and the blend. It is written if it does not exist,
    and followed if it does, so a run that resumes reads the same data after the dataset has grown.
    """
    if operator.index(length) < 2:
        raise TokgateError(f"length: a window needs at least 2 tokens, not {length}")
    place, record = Path(folder).absolute(), Path(snapshot) if snapshot else None
    contents = read_snapshot(record) if record and record.exists() else take_snapshot(place)
    windows = Windows(place, operator.index(length), operator.index(seed), contents)
    if record and not record.exists():
        contents.write(record)
    if windows.left_out:
        log.warning(
            f"{folder}: {windows.left_out:,} conversations have more than {length:,} tokens, and "
            "are left out"
        )
    return windows

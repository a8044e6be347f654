"""Reading shards as windows of one length, for any training loop."""

import operator
import os
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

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
from tokgate.pack.reading.packing import Stream, Stretch, Whole
from tokgate.runtime.progress import log
from tokgate.text.origins import Origin

Window = dict[str, NDArray[np.int64]]

NO_LOSS = -100
WindowPacking = Literal["stream", "whole", "none"]


class Windows(Sequence[Window]):
    """The windows of one language or of a blend, in a shuffled order. `read_windows` returns one.

    `left_out` is the number of conversations that are longer than a window.
    """

    def __init__(
        self,
        folder: Path,
        length: int,
        seed: int,
        snapshot: Snapshot,
        packing: WindowPacking | None,
    ) -> None:
        self._arguments = folder, length, seed, snapshot, packing
        self._seed, self._length, self._is_padded = seed, length, packing != "none"
        self._languages: list[Stream | Whole] = []
        self._firsts = [0]
        for name, manifest in snapshot.manifests:
            split, epochs = OpenSplit(folder / name, manifest), snapshot.epochs.get(name)
            is_stream = packing == "stream" or not (packing or manifest.chat)
            windows = (
                Stream(split, length) if is_stream else Whole(split, length, packing == "none")
            )
            if not len(windows):
                cause = (
                    "every conversation is longer" if windows.left_out else "it has fewer tokens"
                )
                raise TokgateError(f"{split.folder} has no window of {length:,} tokens: {cause}")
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
        split, stretches = self._locate(index)
        size = self._length if self._is_padded else sum(stop - at for _, at, stop in stretches)
        ids, labels = np.zeros(size, np.int64), np.full(size, NO_LOSS)
        is_first, at = np.zeros(size + 1, np.bool_), 0
        for shard, start, stop in stretches:
            with split.reading(shard) as place:
                own, mask = read_tokens(*place, start, stop)
                if isinstance(self._languages[0], Stream):
                    is_first[document_starts(*place, start, stop) - start + at] = True
            end = at + len(own)
            ids[at:end] = own
            labels[at:end] = np.where(mask, ids[at:end], NO_LOSS)
            is_first[[at, end]], at = True, end
        labels[is_first[:-1]] = NO_LOSS  # it would be predicted from the document before
        places = np.arange(size)
        positions = places - np.maximum.accumulate(np.where(is_first[:-1], places, 0))
        return {"input_ids": ids, "labels": labels, "position_ids": positions}

    def origins(self, index: int) -> list[Origin | None]:
        """Return the origin of each document in a window, in order, as `Shards.origin` does."""
        split, stretches = self._locate(index)
        found = []
        for shard, start, stop in stretches:
            with split.reading(shard) as place:
                ends = np.cumsum(document_lengths(*place))
            documents = np.unique(np.searchsorted(ends, np.arange(start, stop), side="right"))
            found += [split.origin(shard, document) for document in documents.tolist()]
        return found

    @staticmethod
    def collate(examples: Sequence[Window]) -> dict[str, Any]:
        """Join a batch into one row of torch tensors, with the boundaries of its documents.

        The keys are those of transformers' `DataCollatorWithFlattening`, with all its options on.
        One document alone gets no boundaries, since some models refuse them without a GPU kernel.
        """
        import torch

        keys = "input_ids", "labels", "position_ids"
        row = {key: np.concatenate([each[key] for each in examples])[None] for key in keys}
        is_first = row["position_ids"] == 0
        bounds = np.append(np.flatnonzero(is_first), is_first.size).astype(np.int32)
        if len(bounds) == 2:
            return {key: torch.from_numpy(array) for key, array in row.items()}
        row["seq_idx"] = np.cumsum(is_first, axis=1, dtype=np.int32) - 1
        row |= dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], bounds)
        longest = dict.fromkeys(["max_length_q", "max_length_k"], int(np.diff(bounds).max()))
        return {key: torch.from_numpy(array) for key, array in row.items()} | longest

    def _locate(self, index: int) -> tuple[OpenSplit, list[Stretch]]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"window {index} is out of range: there are {len(self)} windows")
        drawn = self._order[index % len(self)]
        number = bisect_right(self._firsts, drawn) - 1
        windows = self._languages[number]
        epoch, place = divmod(drawn - self._firsts[number], len(windows))
        place = Shuffle([self._seed, number, epoch], len(windows))[place]
        return windows.split, [*windows.stretches(place)]

    def __reduce__(self) -> tuple[type["Windows"], tuple[Any, ...]]:
        return Windows, self._arguments


def read_windows(
    folder: str | os.PathLike[str],
    length: int,
    seed: int = 0,
    snapshot: str | os.PathLike[str] | None = None,
    packing: WindowPacking | None = None,
) -> Windows:
    """Open shards as a sequence of training examples of `length` tokens each.

    `folder` is one language's shards, or a dataset's folder, whose blend is then followed. Each
    example is a dict of `input_ids`, `labels` and `position_ids`. The labels are not shifted, and
    are -100 where there is no loss. The positions start from 0 in each document.

    `packing` is "stream" (the default for text), which cuts the documents wherever a window ends;
    "whole" (the default for conversations), which fills a window with whole documents and pads it;
    or "none", which gives one document in each example, without padding. With the last two, a text
    that is longer than a window is cut, and such a conversation is left out with a warning. The
    same index always gives the same window.

    `snapshot` is a file that records the shards and the blend. It is written if it does not exist,
    and followed if it does, so a run that resumes reads the same data after the dataset has grown.
    """
    if operator.index(length) < 2:
        raise TokgateError(f"length: a window needs at least 2 tokens, not {length}")
    if packing not in (None, *get_args(WindowPacking)):
        raise TokgateError(f"packing: {packing!r} is not 'stream', 'whole' or 'none'")
    place, record = Path(folder).absolute(), Path(snapshot) if snapshot else None
    contents = read_snapshot(record) if record and record.exists() else take_snapshot(place)
    windows = Windows(place, operator.index(length), operator.index(seed), contents, packing)
    if record and not record.exists():
        contents.write(record)
    if windows.left_out:
        log.warning(
            f"{folder}: {windows.left_out:,} conversations have more than {length:,} tokens, and "
            "are left out"
        )
    return windows

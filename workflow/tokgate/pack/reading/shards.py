"""Reading packed documents back from their shards, as arrays of token ids."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.pack.formats.manifest import Manifest, read_manifest
from tokgate.pack.formats.shard_files import map_shard, read_tokens
from tokgate.pack.reading.opened import OpenSplit
from tokgate.text.origins import Origin
from tokgate.tokenizer.base import Encoded

OPEN_SHARDS = 256  # each holds a file descriptor
IDS_AT_ONCE = 2**22


class Shards:
    """The documents of a shard folder, as a memory-mapped sequence. `read_shards` returns one.

    `shards[i]` is a NumPy array of one document's token ids, including any BOS and EOS tokens. The
    object can be pickled, for example to pass it to data loader workers. It gives the documents
    that were there when it was opened, or raises `TokgateError`.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._split = OpenSplit(folder, manifest)
        self._firsts = [0, *accumulate(shard.documents for shard in manifest.shards)]
        self._mapped = lru_cache(OPEN_SHARDS)(self._map)

    def _map(self, number: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        with self._split.reading(number) as shard:
            return map_shard(*shard)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> NDArray[np.integer[Any]]:
        number, start, stop = self._locate(index)
        return self._mapped(number)[0][start:stop]

    def mask(self, index: int) -> NDArray[np.bool_]:
        """Return whether each token of a document is trained on. In text, every token is."""
        number, start, stop = self._locate(index)
        with self._split.reading(number) as shard:
            return read_tokens(*shard, start, stop)[1]

    def origin(self, index: int) -> Origin | None:
        """Return a document's `file`, `record` and `id`, or None if its shard has no origins."""
        number = self._locate(index)[0]
        return self._split.origin(number, index % len(self) - self._firsts[number])

    def _locate(self, index: int) -> tuple[int, int, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"document {index} is out of range: there are {len(self)} documents")
        index %= len(self)
        number = bisect_right(self._firsts, index) - 1
        _, bounds = self._mapped(number)
        place = index - self._firsts[number]
        return number, bounds[place], bounds[place + 1]

    def __iter__(self) -> Iterator[NDArray[np.integer[Any]]]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[type["Shards"], tuple[Path, Manifest]]:
        return Shards, (self._split.folder, self._split.manifest)


def blocks_of_documents(folders: Iterable[Path]) -> Iterator[Encoded]:
    """Yield the folders' documents, without their holdouts, about a million ids at a time."""
    for folder in folders:
        manifest = read_manifest(folder)
        for shard in manifest.shards:
            ids, bounds = map_shard(folder, manifest, shard)
            firsts = np.searchsorted(bounds, np.arange(0, bounds[-1], IDS_AT_ONCE // 4))
            for first, last in pairwise(np.unique([*firsts, len(bounds) - 1]).tolist()):
                own = np.array(bounds[first : last + 1], np.int64)
                yield Encoded(np.asarray(ids[own[0] : own[-1]]), np.diff(own))


def count_ids(folders: Iterable[Path], size: int) -> NDArray[np.int64]:
    """Return how often each of the `size` token ids occurs in the folders, ignoring holdouts."""
    counts = np.zeros(size, np.int64)
    for folder in folders:
        manifest = read_manifest(folder)
        for shard in manifest.shards:
            ids, _ = map_shard(folder, manifest, shard)
            for first in range(0, len(ids), IDS_AT_ONCE):
                counts += np.bincount(ids[first : first + IDS_AT_ONCE], minlength=size)
    return counts


def read_shards(folder: str | os.PathLike[str]) -> Shards:
    """Open a folder of packed shards, which is the one that contains manifest.json.

    To read the held-out documents, open its `val` subfolder.
    """
    return Shards(Path(folder).absolute(), read_manifest(Path(folder)))

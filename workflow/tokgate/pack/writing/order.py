"""Choosing the held-out documents, and the order of the documents within a shard.

Both follow from the manifest's seed, so that verification can reproduce them.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.numerics.seeding import permutation, uniform, uniform_for
from tokgate.pack.formats.manifest import Manifest
from tokgate.text.origins import TracedBatch

Documents = Callable[[], Iterator[TracedBatch]]  # each call restarts from the first document


class SplitBatch(NamedTuple):
    """Consecutive documents of one split."""

    split: str  # "train" or "val"
    first: int  # how many of the split's documents come before these
    documents: TracedBatch


def split_documents(documents: Documents, manifest: Manifest) -> Iterator[SplitBatch]:
    """Divide the documents between the splits, in one pass over them."""
    counts = {"train": 0, "val": 0}
    for batch in documents():
        held = np.zeros(len(batch), np.bool_)
        if manifest.holdout:
            held = _draws(batch, sum(counts.values()), manifest) < manifest.holdout
        for split, wanted in ("train", ~held), ("val", held):
            if wanted.any():
                yield SplitBatch(split, counts[split], batch.chosen(wanted))
                counts[split] += int(wanted.sum())


def _draws(batch: TracedBatch, seen: int, manifest: Manifest) -> NDArray[np.float64]:
    """Return a number in [0, 1) for each document, which is held out if that is below `holdout`.

    It comes from a hash of the text, so that equal documents share a split. Stored shards may have
    drawn it by position instead, and still have to be verified.
    """
    if not manifest.holds_out_by_text:
        return uniform([manifest.seed, "holdout"], seen, len(batch))
    data, bounds = batch.data, zip(batch.starts.tolist(), batch.ends.tolist(), strict=True)
    sums = np.array([zlib.crc32(data[start:end]) for start, end in bounds], np.int64)
    return uniform_for(sums, [manifest.seed, "holdout"])


def source_order(manifest: Manifest) -> NDArray[np.int64]:
    """Return the index in the shards of each document, taking the documents in source order."""
    places, first = [np.empty(0, np.int64)], 0
    for shard in manifest.shards:
        places.append(first + np.argsort(shard_order(manifest, shard.number, shard.documents)))
        first += shard.documents
    return np.concatenate(places)


def shard_order(manifest: Manifest, number: int, documents: int) -> NDArray[np.int64]:
    """Return the permutation that shuffles the documents of shard `number`.

    Position `p` of the shard holds the document that was at index `order[p]` before shuffling.
    """
    return permutation([manifest.seed, manifest.split, number], documents)

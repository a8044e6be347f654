"""Which documents are held out, and their order in a shard. Verifying repeats both."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tokgate.pack.formats import Manifest
from tokgate.seeding import permutation, uniform
from tokgate.text.utf8 import Utf8Batch

Documents = Callable[[], Iterator[Utf8Batch]]  # each call starts anew, and yields batches


def split_documents(documents: Documents, manifest: Manifest) -> Iterator[Utf8Batch]:
    seen = 0
    for batch in documents():
        if manifest.holdout:
            held = uniform([manifest.seed, "holdout"], seen, len(batch)) < manifest.holdout
            seen += len(batch)
            batch = batch.chosen(held == (manifest.split == "val"))
        if batch:
            yield batch


def shard_order(manifest: Manifest, number: int, documents: int) -> NDArray[np.int64]:
    """Place p of shard `number` holds the shard's order[p]-th document in source order."""
    return permutation([manifest.seed, manifest.split, number], documents)

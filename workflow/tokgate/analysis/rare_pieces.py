"""The pieces that packed shards almost never hold, and that a model would leave untrained."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tokgate.pack.formats import map_shard, read_manifest
from tokgate.tables import Row
from tokgate.tokenizer.base import Tokenizer

ONE_IN = 10**7  # tokens; in less text than this, a rare piece is one that never occurs
IDS_AT_ONCE = 2**22


def rare_pieces(tokenizer: Tokenizer, folders: Iterable[Path]) -> list[Row]:
    """Special tokens and single bytes are there on purpose, so they do not count."""
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    for folder in folders:
        manifest = read_manifest(folder)
        for shard in manifest.shards:
            ids, _ = map_shard(folder, manifest, shard)
            for first in range(0, len(ids), IDS_AT_ONCE):
                counts += np.bincount(ids[first : first + IDS_AT_ONCE], minlength=len(counts))
    rare = np.flatnonzero(counts * ONE_IN < max(counts.sum(), 1)).tolist()
    return [
        {"id": index, "piece": piece.decode(errors="backslashreplace"), "count": int(counts[index])}
        for index in rare
        if len(piece := tokenizer.pieces[index] or b"") > 1 and index not in tokenizer.special_names
    ]

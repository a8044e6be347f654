"""The pieces that packed shards almost never hold, and that a model would leave untrained."""

import numpy as np
from numpy.typing import NDArray

from tokgate.tables import Row
from tokgate.tokenizer.base import Tokenizer

ONE_IN = 10**7  # tokens; in less text than this, a rare piece is one that never occurs


def rare_pieces(tokenizer: Tokenizer, counts: NDArray[np.int64]) -> list[Row]:
    """Special tokens and single bytes are there on purpose, so they do not count."""
    rare = np.flatnonzero(counts * ONE_IN < max(counts.sum(), 1)).tolist()
    return [
        {"id": index, "piece": piece.decode(errors="backslashreplace"), "count": int(counts[index])}
        for index in rare
        if len(piece := tokenizer.pieces[index] or b"") > 1 and index not in tokenizer.special_names
    ]

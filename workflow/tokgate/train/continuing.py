"""Learning further merges on top of a byte-level BPE model, for extensions and for superwords."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokgate.kernels.splits import NAMED_SPLITS
from tokgate.text.utf8 import END, SMALL_BATCH, Utf8Batch
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats.backend import SEPARATOR, JoiningBackend
from tokgate.tokenizer.formats.bpe_encoder import BpeEncoder, can_compile
from tokgate.tokenizer.formats.byte_level import alias
from tokgate.tokenizer.formats.components import merge_ids, minimal_tokenizer_json
from tokgate.train.words import Words


def tokenize_words(model: dict[str, Any], groups: Sequence[Words], origin: str) -> list[Words]:
    """Tokenize each group's words with a tokenizer.json's BPE `model`, and return them as ids."""
    document, encoder = minimal_tokenizer_json(model, {}), None
    if sum(len(words.symbols) for words in groups) >= SMALL_BATCH:
        merges = np.array(merge_ids(model), np.int64).reshape(-1, 3)
        if can_compile(document, merges):
            encoder = BpeEncoder(document, merges, NAMED_SPLITS["none"])

    def compiled(words: Words) -> Encoded | None:
        if not (encoder and encoder.is_within_limits):
            return None
        ends = words.bounds[1:]
        batch = Utf8Batch(
            np.insert(words.symbols, ends, END[0]).tobytes(), ends + np.arange(len(ends))
        )
        return None if batch.containing(encoder.left_to_library).any() else encoder.encode(batch)

    def with_library(words: Words) -> Encoded:
        backend = JoiningBackend(document, max(model["vocab"].values()) + 1, origin)
        spelt, bounds = alias(words.symbols.tobytes()), words.bounds.tolist()
        found = backend.encode(
            SEPARATOR.join([spelt[a:b] for a, b in pairwise(bounds)]), len(bounds) - 1
        )
        assert found is not None  # no alias is part of the separator
        return found

    tokenized = []
    for words in groups:
        found = (compiled(words) or with_library(words)) if len(words.counts) else Encoded.of([])
        whole = found.lengths > 0  # a model drops the bytes that it lacks
        bounds = np.cumsum(np.append(0, found.lengths[whole]))
        tokenized.append(Words(found.ids, bounds, words.counts[whole]))
    return tokenized


class NewMerges:
    """Decides which pairs may be merged, and records them. The merge engine calls `accept`."""

    def __init__(
        self,
        pieces: list[str | None],
        reserved: Iterable[str],
        off_limits: Collection[tuple[int, int]] = (),
        allows: Callable[[str], bool] = lambda piece: True,
    ) -> None:
        """`pieces` holds each id's piece in byte aliases, or None for one that never merges.

        No new piece spells an existing one or a `reserved` text, or joins an `off_limits` pair.
        """
        self.merges: list[tuple[str, str]] = []
        self._pieces, self._off_limits, self._allows = pieces, off_limits, allows
        self._taken = {
            *pieces,
            *(form for text in reserved for form in (text, alias(text.encode()))),
        }

    def accept(self, left: int, right: int) -> bool:
        """Return whether the pair may be merged, and if so give its piece the next id."""
        first, second = self._pieces[left], self._pieces[right]
        if not first or not second or (left, right) in self._off_limits:
            return False
        if (piece := first + second) in self._taken or not self._allows(piece):
            return False
        self._pieces.append(piece)
        self._taken.add(piece)
        self.merges.append((first, second))
        return True

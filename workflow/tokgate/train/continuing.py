"""Tokenizing counted words with a byte-level BPE model, so that merging can continue from it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from tokgate.text.utf8 import END, SMALL_BATCH, Utf8Batch
from tokgate.tokenizer.base import Encoded, NotCompiledError
from tokgate.tokenizer.formats.backend import SEPARATOR, JoiningBackend
from tokgate.tokenizer.formats.bpe_encoder import BpeEncoder
from tokgate.tokenizer.formats.bpe_pipeline import pipeline_of
from tokgate.tokenizer.formats.bpe_vocabulary import json_vocabulary
from tokgate.tokenizer.formats.byte_level import alias
from tokgate.tokenizer.formats.components import byte_level_step, minimal_tokenizer_json
from tokgate.train.words import Words


def tokenize_words(model: dict[str, Any], groups: Sequence[Words], origin: str) -> list[Words]:
    """Tokenize each group's words with a tokenizer.json's BPE `model`, and return them as ids."""
    document, encoder = minimal_tokenizer_json(model, {}), None
    if sum(len(words.symbols) for words in groups) >= SMALL_BATCH:
        with suppress(NotCompiledError):
            pipeline = pipeline_of(document | {"pre_tokenizer": byte_level_step()})
            encoder = BpeEncoder(json_vocabulary(model, byte_level=True), pipeline)

    def compiled(words: Words) -> Encoded | None:
        if not encoder:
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

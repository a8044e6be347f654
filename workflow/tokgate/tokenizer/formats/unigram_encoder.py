"""A numba-compiled Unigram encoder, used for packing datasets and for extending vocabularies."""

import threading
from collections.abc import Mapping

import numpy as np

from tokgate.kernels.machine import aligned_zeros, eights_of
from tokgate.kernels.segments import Int32s
from tokgate.kernels.viterbi import (
    ENTRY,
    KEY_BYTES,
    NODE,
    NOTHING,
    Model,
    Scratch,
    Text,
    build_trie,
    encode_texts,
)
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats.unigram_vocabulary import UNKNOWN_PENALTY, UnigramVocabulary

CACHED_WORDS = 2**17  # for each thread


class UnigramEncoder:
    """Encodes text with a Unigram vocabulary in which no piece spans two words.

    Each thread keeps a cache of the words that it has encoded. `dummy_prefix` puts a space before
    each text, like SentencePiece's `add_dummy_prefix`.
    """

    left_to_library = frozenset(["▁".encode()])

    def __init__(self, vocabulary: UnigramVocabulary, dummy_prefix: bool) -> None:
        pieces, scores, byte_ids = vocabulary
        unknown = scores[list(pieces.values())].min() - np.float32(UNKNOWN_PENALTY)
        scores = scores.copy()
        scores[byte_ids] = unknown
        scores[byte_ids[0x80:0xC0]] = 0  # UTF-8 continuation bytes: a character is penalised once
        self._model = Model(_trie(pieces), scores, byte_ids, unknown)
        self._dummy_prefix = dummy_prefix
        self._of_thread = threading.local()

    def encode(self, batch: Utf8Batch) -> Encoded:
        """Return the ids of a batch of texts. Releases the GIL."""
        data = np.zeros(1 + len(batch.data) + KEY_BYTES, np.uint8)
        data[1:-KEY_BYTES] = np.frombuffer(batch.data, np.uint8)
        starts, ends = batch.starts + 1, batch.ends + 1
        if self._dummy_prefix:  # the space overwrites the byte between two texts
            data[starts - 1] = ord(" ")
            starts -= starts < ends
        if not hasattr(self._of_thread, "cache"):
            self._of_thread.cache = aligned_zeros(CACHED_WORDS, ENTRY)
        room = (ends - starts).max(initial=0) + 1  # only the part that is written uses RAM
        scratch = Scratch(self._of_thread.cache, np.empty(room, np.int64), np.empty(room, NODE))
        ids, lengths = np.empty(len(data), np.int32), np.empty(len(batch), np.int64)
        text = Text(data, eights_of(data), starts, ends)
        count = encode_texts(self._model, text, scratch, ids, lengths)
        return Encoded(ids[:count], lengths)


def _trie(pieces: Mapping[bytes, int]) -> Int32s:
    keys = sorted(pieces)
    letters = np.frombuffer(b"".join(keys), np.uint8)
    bounds = np.cumsum([0, *map(len, keys)], dtype=np.int64)
    values = np.array([pieces[key] for key in keys], np.int32)
    stack, room = np.empty((len(keys) + 1, 4), np.int64), len(letters) + 1024
    while True:
        rows = np.full((room, 3), NOTHING, np.int32)
        if used := build_trie(letters, bounds, values, stack, rows):
            return rows[:used]
        room *= 2

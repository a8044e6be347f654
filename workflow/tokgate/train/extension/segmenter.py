"""Tokenize words as a Unigram base would, if some candidate pieces were appended to it."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import numpy as np

from tokgate.runtime.threads import ordered_map
from tokgate.text.utf8 import SMALL_BATCH, Utf8Batch
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats.spm import (
    BYTE,
    NORMAL,
    SPACE_MARK,
    UNKNOWN,
    appended,
    fragment_processor,
    unigram_vocabulary,
)
from tokgate.tokenizer.formats.unigram_vocabulary import (
    UNKNOWN_PENALTY,
    UnigramVocabulary,
)
from tokgate.train.extension.base import Base, Scored

WORDS_PER_TASK = 2**15


class Segmenter:
    """Tokenizes words with a Unigram base plus any given set of new pieces.

    The ids are those that SentencePiece gives for a reduced copy of the base, in which the new
    pieces start at id `first`.
    """

    def __init__(self, base: Base, alphabet: set[str], threads: int) -> None:
        """Copy the base, without the pieces that contain characters outside `alphabet`.

        Every call of the other methods builds a model, which is faster with fewer pieces.
        """
        self._model = model = deepcopy(base.model)
        model.ClearField("pieces")
        model.pieces.extend(
            p for p in base.model.pieces if p.type != NORMAL or alphabet.issuperset(p.piece)
        )
        self.first = len(model.pieces)
        self._threads = threads
        self._unknown = [piece.type for piece in model.pieces].index(UNKNOWN)
        self._scores = [piece.score for piece in model.pieces]
        for index, piece in enumerate(model.pieces):
            if piece.type == BYTE and int(piece.piece[1:-1], 16) & 0xC0 != 0x80:
                self._scores[index] = base.lowest_score - UNKNOWN_PENALTY  # once per character
        spec = model.trainer_spec
        stays_in_words = spec.split_by_whitespace and not spec.treat_whitespace_as_suffix
        is_usual = stays_in_words and model.normalizer_spec.escape_whitespaces
        self._vocabulary = unigram_vocabulary(model) if is_usual else None

    def cut(self, pieces: Scored, words: Collection[str]) -> Encoded:
        """Tokenize normalised `words` with the base and the new `pieces`."""
        if self._vocabulary and sum(map(len, words)) >= SMALL_BATCH:
            return self._cut_compiled(self._vocabulary, pieces, list(words))
        library = self._library(pieces)
        arrays = library.encode(list(words), return_type="numpy", num_threads=self._threads)
        return Encoded.of_arrays(arrays)

    def second_best_segmentations(self, pieces: Scored) -> dict[str, tuple[int, float]]:
        """Find the best way to tokenize each multi-character piece's text without that piece.

        Return the number of tokens and the score of that segmentation, by piece.
        """
        library, scores = self._library(pieces), self._scores + list(pieces.values())
        other_cuts = {}
        for index, piece in enumerate(pieces, self.first):
            if len(piece) > 1:
                cuts = library.nbest_encode(piece, nbest_size=2)
                cut = next(ids for ids in cuts if ids != [index])
                other_cuts[piece] = len(cut), sum(scores[i] for i in cut)
        return other_cuts

    def _library(self, pieces: Scored) -> Any:
        return fragment_processor(appended(self._model, pieces))

    def _cut_compiled(self, base: UnigramVocabulary, pieces: Scored, words: list[str]) -> Encoded:
        from tokgate.tokenizer.formats.unigram_encoder import UnigramEncoder

        first, end = self.first, self.first + len(pieces)
        new = {p.replace(SPACE_MARK, " ").encode(): i for i, p in enumerate(pieces, first)}
        vocabulary = UnigramVocabulary(
            base.ids | new,
            np.insert(base.scores, first, list(pieces.values())),
            base.byte_ids + np.where(base.byte_ids >= first, np.int32(len(pieces)), np.int32(0)),
        )
        encoder = UnigramEncoder(vocabulary, dummy_prefix=False)

        def encode(at: int) -> Encoded:
            part = words[at : at + WORDS_PER_TASK]
            return encoder.encode(Utf8Batch.of(word.replace(SPACE_MARK, " ") for word in part))

        parts = ordered_map(encode, range(0, len(words), WORDS_PER_TASK), self._threads)
        ids, lengths = map(np.concatenate, zip(*parts, strict=True))
        # Without byte fallback, a word's run of unknown characters is one <unk>.
        is_unknown, starts = ids >= end, np.cumsum(lengths) - lengths
        kept = ~(is_unknown & np.roll(is_unknown, 1))
        kept[starts] = True
        ids[is_unknown] = self._unknown
        return Encoded(ids[kept], np.add.reduceat(kept, starts, dtype=np.int64))

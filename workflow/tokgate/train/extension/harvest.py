"""Extend a SentencePiece model with the pieces of a second, new model (`method: harvest`)."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from sentencepiece import SentencePieceNormalizer

from tokgate.errors import TokgateError
from tokgate.settings.extension import Extension
from tokgate.text.documents import training_lines
from tokgate.text.files import TextFile
from tokgate.tokenizer.formats.spm import NORMAL, model_type, processor
from tokgate.train.extension.base import Base, Scored
from tokgate.train.spm import AlphabetTooLargeError, run_trainer

_INHERITED = (
    "max_sentencepiece_length",
    "split_by_unicode_script",
    "split_by_number",
    "split_by_whitespace",
    "split_digits",
    "treat_whitespace_as_suffix",
    "allow_whitespace_only_pieces",
)


def harvest(
    base: Base, settings: Extension, files: Sequence[TextFile], budget: int, seed: int
) -> Scored:
    """Train a second model on `files`, and return up to `budget` of its pieces that the base lacks.

    Any of a–z and 0–9 that the base lacks come first. Unless `candidate_size` is set, the second
    model is trained again at twice the size until it yields enough pieces, or the text has no more.
    """
    basics = [char for char in string.ascii_lowercase + string.digits if char not in base.known]
    size = settings.candidate_size or math.ceil(settings.extra_factor * budget)
    while True:
        try:
            candidate = _train_candidate(base, settings, files, size, seed)
        except AlphabetTooLargeError as error:
            if settings.candidate_size:
                raise TokgateError(
                    f"candidate_size {size} is too small for this text's alphabet, which needs "
                    f"{error.smallest} pieces"
                ) from None
            size += error.smallest
            continue
        offered = [piece.piece for piece in candidate.pieces if piece.type == NORMAL]
        new = (piece for piece in dict.fromkeys([*basics, *offered]) if piece not in base.known)
        pieces = [*filter(base.constraints.allows_text, new)][:budget]
        if len(pieces) == budget or settings.candidate_size or len(candidate.pieces) < size:
            break
        size *= 2
    if model_type(base.model) == "bpe":
        return base.ranked_last(pieces)
    scores = _log_probabilities(candidate, files)
    return {piece: scores.get(piece, base.lowest_score) for piece in pieces}


def _train_candidate(
    base: Base, settings: Extension, files: Sequence[TextFile], size: int, seed: int
) -> Any:
    spec = base.model.normalizer_spec
    normalizer = SentencePieceNormalizer(
        model_proto=base.model.SerializeToString(),
        add_dummy_prefix=spec.add_dummy_prefix,
        escape_whitespaces=spec.escape_whitespaces,
        remove_extra_whitespaces=spec.remove_extra_whitespaces,
    )
    options = {key: getattr(base.model.trainer_spec, key) for key in _INHERITED} | {
        "model_type": settings.model_type or model_type(base.model),
        "vocab_size": max(size, 4),
        "hard_vocab_limit": False,
        "character_coverage": settings.character_coverage,
        "num_threads": 16,  # fixed, because SentencePiece's result depends on it
        "normalizer": normalizer,
    }
    return run_trainer(files, seed, options)


def _log_probabilities(candidate: Any, files: Sequence[TextFile]) -> Scored:
    if model_type(candidate) == "unigram":
        return {piece.piece: piece.score for piece in candidate.pieces}
    # BPE scores are negative ranks, far too low for a Unigram model, so use token frequencies.
    encoder = processor(candidate)
    counts: Counter[int] = Counter()
    for lines in training_lines(files):
        counts.update(chain.from_iterable(encoder.encode(lines)))
    total = counts.total() + len(candidate.pieces)
    return {p.piece: math.log((counts[i] + 1) / total) for i, p in enumerate(candidate.pieces)}

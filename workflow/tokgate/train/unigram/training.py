"""Train a Unigram model of an exact vocabulary size, by finding seeds and then pruning them.

The blank SentencePiece model is made first, because its settings also tell the trainer how to split
the text.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokgate.kernels.lattice import Floats
from tokgate.runtime.progress import Progress
from tokgate.settings.specials import BASE_SPECIALS
from tokgate.settings.unigram import NativeOptions
from tokgate.text.documents import all_training_blocks, no_text
from tokgate.text.files import TextFile
from tokgate.tokenizer.formats.spm import BYTE, CONTROL, UNKNOWN, appended, fragment_processor
from tokgate.train.constraints import Constraints
from tokgate.train.spm import AlphabetTooLargeError, too_little_text
from tokgate.train.unigram.candidates import Candidates
from tokgate.train.unigram.counting import count_segments
from tokgate.train.unigram.seeds import seed
from tokgate.train.unigram.segments import lay_out

KEPT_PER_STEP = 0.7
# The last sizes, as multiples of the final one. Near the end, pieces of similar worth substitute
# for each other, so only a few may be pruned at once.
LAST_STEPS = (1.4, 1.3, 1.2, 1.14, 1.09, 1.05, 1.02, 1)
_OF_THE_NORMALIZER = {"add_dummy_prefix", "remove_extra_whitespaces"}
MARGIN = 0.01  # how far a piece's score is raised above the segmentation that beat it


def train_unigram(
    files: Sequence[TextFile], blank: Any, size: int, constraints: Constraints, threads: int
) -> Any:
    """Train on `files`, and return the `blank` model filled up to exactly `size` pieces."""
    candidates, room = prepare({"the text": files}, blank, size, constraints, threads)
    return prune_to_model(candidates, room, blank, np.ones(1))


def prepare(
    texts: Mapping[str, Sequence[TextFile]],
    blank: Any,
    size: int,
    constraints: Constraints,
    threads: int,
) -> tuple[Candidates, int]:
    """Return the seeds, with their initial counts, and how many multi-character pieces will fit.

    Raise an error if `size` is too small for the alphabet, or too large for the text to fill.
    """
    spec = blank.trainer_spec
    whole = any(file.whole for files in texts.values() for file in files)
    counted = count_segments([*map(all_training_blocks, texts.values())], blank, threads, whole)
    languages = dict(zip(texts, counted, strict=True))
    del counted
    for name, files in texts.items():
        if not len(languages[name].counts):
            raise no_text(files)
    segments = lay_out(languages, spec.character_coverage)
    del languages
    smallest = len(blank.pieces) + len(segments.alphabet) - 1
    if size < smallest:
        raise AlphabetTooLargeError(size, smallest)
    room = size - smallest
    candidates = seed(segments, size, room, spec.max_sentencepiece_length, constraints, threads)
    if len(candidates) < room:
        raise too_little_text(size, smallest + len(candidates), constraints.effect)
    candidates.estimate()
    candidates.estimate()
    return candidates, room


def prune_to_model(candidates: Candidates, room: int, blank: Any, emphasis: Floats) -> Any:
    """Prune the candidates in place to `room` multi-character pieces, and return the model.

    `emphasis` has a factor for each language, which multiplies what a piece is worth to that
    language.
    """
    weights = candidates.segments.weighted(emphasis)
    sizes = schedule(len(candidates), room)
    progress = Progress("pruning", "steps", len(sizes))
    for size in sizes:
        candidates.prune(size, weights)
        candidates.estimate()
        progress.advance(1)
    candidates.estimate()
    return filled_model(blank, candidates.scores())


def schedule(start: int, room: int) -> list[int]:
    """Return how many multi-character pieces to keep at each step, from `start` down to `room`."""
    near = max(LAST_STEPS[0] * room, 1)
    steps = round(math.log(near / max(start, near), KEPT_PER_STEP))
    sizes = [start * (near / start) ** (step / steps) for step in range(1, steps)]
    sizes += [factor * room for factor in LAST_STEPS]
    return [size for size in dict.fromkeys(map(int, sizes)) if size < start]


def blank_model(specials: Sequence[str], normalization: str, options: NativeOptions) -> Any:
    """Return a `ModelProto` with the settings, special tokens and byte pieces, but no learnt ones.

    The pieces are in the order that SentencePiece would give them.
    """
    model = ModelProto(
        trainer_spec={
            "model_type": "UNIGRAM",
            "allow_whitespace_only_pieces": normalization == "identity",
            "control_symbols": specials[len(BASE_SPECIALS) :],
            **options.model_dump(exclude=_OF_THE_NORMALIZER),
        },
        normalizer_spec={"name": normalization, **options.model_dump(include=_OF_THE_NORMALIZER)},
    )
    if normalization != "identity":
        rules = SentencePieceNormalizer(rule_name=normalization).serialized_model_proto()
        charsmap = ModelProto.FromString(rules).normalizer_spec.precompiled_charsmap
        model.normalizer_spec.precompiled_charsmap = charsmap
    for index, token in enumerate(BASE_SPECIALS):
        setattr(model.trainer_spec, f"{token.strip('<>')}_id", index)
        setattr(model.trainer_spec, f"{token.strip('<>')}_piece", token)
    for token in specials:
        model.pieces.add(piece=token, score=0, type=UNKNOWN if token == "<unk>" else CONTROL)
    for byte in range(256 * options.byte_fallback):
        model.pieces.add(piece=f"<0x{byte:02X}>", score=0, type=BYTE)
    return model


def filled_model(blank: Any, scores: Mapping[str, float]) -> Any:
    """Return the blank model with the learnt pieces appended, the most probable first.

    Every piece is made reachable: if another segmentation of its own text scores higher, its score
    is raised to just above that. Raising a score can make only longer pieces lose, so the loop
    terminates.
    """
    scores = dict(scores)
    while True:
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        model = appended(blank, {piece: scores[piece] for piece in ranked})
        cuts = fragment_processor(model).encode(ranked)
        lifts = {
            piece: sum(model.pieces[index].score for index in cut) + MARGIN
            for piece, cut in zip(ranked, cuts, strict=True)
            if len(cut) > 1
        }
        if not lifts:
            return model
        scores |= lifts

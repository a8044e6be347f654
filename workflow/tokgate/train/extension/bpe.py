"""Extend a SentencePiece BPE model by continuing its training (`method: continue`)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, pairwise

import numpy as np

from tokgate.tokenizer.formats.spm import NORMAL, appended, fragment_processor, unreachable_pieces
from tokgate.train.engine import continued_merges
from tokgate.train.extension.base import Base, Scored
from tokgate.train.words import Words


def continue_bpe(
    base: Base,
    groups: Sequence[Counter[str]],
    dev: Sequence[Counter[str]],
    protected: Mapping[str, int],
    budget: int,
    threads: int,
) -> Scored:
    """Return up to `budget` new pieces with their scores: the missing characters, then new merges.

    Merging starts from the base's own segmentation of the `groups` of words, which are languages
    if they have `dev` words. No new piece changes how a `protected` word is tokenized.
    """
    chosen = list(base.missing_characters(sum(groups[1:], groups[0]), protected))[:budget]
    start = appended(base.model, base.ranked_last(chosen))
    encoder = fragment_processor(start)
    # None marks <unk>, bytes and user-defined symbols, which never merge.
    texts = [piece.piece if piece.type == NORMAL else None for piece in start.pieces]
    # New pieces rank last, so a word changes only if one spells two of its final tokens.
    off_limits = {
        left + right
        for tokens in encoder.encode(list(protected), return_type=str, num_threads=threads)
        for left, right in pairwise(tokens)
    }

    def accept(left: int, right: int) -> bool:
        first, second = texts[left], texts[right]
        if first is None or second is None:
            return False
        piece = first + second
        if piece in off_limits or not base.admits(piece):
            return False
        texts.append(piece)
        off_limits.add(piece)
        return True

    def tokenized(words: Mapping[str, int]) -> Words:
        arrays = encoder.encode(list(words), return_type="numpy", num_threads=threads)
        bounds = np.cumsum([0, *map(len, arrays)], dtype=np.int64)
        return Words(np.concatenate(arrays), bounds, np.array(list(words.values()), np.int64))

    training, measured = [*map(tokenized, groups)], [*map(tokenized, dev)]
    merges = continued_merges(training, measured, len(texts), 2 * budget + 256, accept)
    pieces = (f"{texts[left]}{texts[right]}" for left, right in merges)

    # SentencePiece merges any two tokens that spell a piece, so a new piece can, rarely, lead to a
    # base piece that the engine did not form. New pieces that this makes unreachable are replaced.
    while more := list(islice(pieces, budget - len(chosen))):
        chosen += more
        model = appended(base.model, base.ranked_last(chosen))
        stranded = {
            model.pieces[i].piece for i in unreachable_pieces(model, len(base.model.pieces))
        }
        chosen = [piece for piece in chosen if piece not in stranded]
    return base.ranked_last(chosen)

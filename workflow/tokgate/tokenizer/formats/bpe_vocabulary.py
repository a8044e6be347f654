"""The pieces and merges of a BPE model, in the form that the compiled encoder takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.tokenizer.base import NotCompiledError
from tokgate.tokenizer.formats.bpe_pipeline import Tokens, with_spaces
from tokgate.tokenizer.formats.byte_level import unalias_all
from tokgate.tokenizer.formats.components import merge_ids


class BpeVocabulary(NamedTuple):
    """A BPE model. One with `fallback` starts from characters, and any other from bytes."""

    pieces: Tokens
    merges: NDArray[np.int64]  # rows of (left, right, result) ids
    ranks: NDArray[np.int64]  # of each merge; the lowest goes first, and a tie to the leftmost
    fallback: list[int] | None = None  # the id of each byte of a character without a piece
    ignore_merges: bool = False  # whether a word that is a piece is taken whole
    left_to_library: frozenset[bytes] = frozenset()


def json_vocabulary(model: dict[str, Any], *, byte_level: bool) -> BpeVocabulary:
    """Return the vocabulary of a tokenizer.json's `model`, or raise `NotCompiledError`."""
    vocab = model["vocab"]
    if len(set(vocab.values())) < len(vocab):
        raise NotCompiledError("two of its pieces share an id")
    merges = merge_ids(model)
    found = BpeVocabulary(
        {}, merges, np.arange(len(merges)), None, bool(model.get("ignore_merges"))
    )
    if byte_level:
        spelt = zip(unalias_all(list(vocab)), vocab.values(), strict=True)
        return found._replace(pieces={piece: index for piece, index in spelt if piece})
    names = {vocab[name]: name for name in (f"<0x{byte:02X}>" for byte in range(256))}
    is_byte = np.isin(merges, list(names))
    if is_byte[:, :2].any():
        raise NotCompiledError("it merges fallback bytes")
    # A text that spells a byte's name can get that byte's id, as a whole word or by merges.
    made = names if found.ignore_merges else merges[is_byte[:, 2], 2].tolist()
    return found._replace(
        pieces=with_spaces({text: i for text, i in vocab.items() if text and i not in names}),
        fallback=list(names),
        left_to_library=frozenset(names[index].encode() for index in made),
    )


def scored_vocabulary(
    ids: dict[str, int], scores: NDArray[Any], fallback: list[int]
) -> BpeVocabulary:
    """Return the vocabulary of a SentencePiece BPE model, from its normal pieces' ids.

    Such a model merges any two neighbours that spell a piece, and takes the highest score first.
    """
    found = [
        number
        for piece, index in ids.items()
        for cut in range(1, len(piece))
        if (left := piece[:cut]) in ids and (right := piece[cut:]) in ids
        for number in (ids[left], ids[right], index)
    ]
    merges = np.array(found, np.int64).reshape(-1, 3)
    ranks = np.unique(-scores[merges[:, 2]], return_inverse=True)[1]
    # Unlike in `tokenizers`, a character without a piece of its own can be merged.
    lacking = set("".join(ids)) - ids.keys() - {" "}
    left_over = frozenset(map(str.encode, lacking))
    return BpeVocabulary(with_spaces(ids), merges, ranks, fallback, left_to_library=left_over)

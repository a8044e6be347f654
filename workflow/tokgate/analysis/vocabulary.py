"""Classify the pieces of a vocabulary, and count how many belong to each Unicode script."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.storage.tables import Row
from tokgate.text.scripts import COUNTS_AS_HAN, script_of
from tokgate.tokenizer.base import Tokenizer

SPECIAL, BYTE, PARTIAL, SYMBOL, MIXED = "special", "byte", "partial", "symbol", "mixed"
JAPANESE = "Japanese"  # for a piece that combines kanji, hiragana or katakana
_NO_SCRIPT = {"Common", "Inherited", "Unknown"}


class PieceProperties(NamedTuple):
    """The properties of each piece, as arrays indexed by token id."""

    buckets: list[str | None]  # a script's name or one of the kinds above; None at unused ids
    characters: NDArray[np.int64]  # its length without a leading space; 0 if special or bytes
    is_bytes: NDArray[np.bool_]  # it is a byte token, or is not made of whole characters
    starts_inside: NDArray[np.bool_]  # it begins in the middle of a character
    all_inside: NDArray[np.bool_]  # no character begins in it


def classify(tokenizer: Tokenizer) -> PieceProperties:
    """Return the script or kind of each piece, and how it aligns with character boundaries."""
    pieces = [piece or b"" for piece in tokenizer.pieces]
    kinds = [_kind(tokenizer, index, piece) for index, piece in enumerate(tokenizer.pieces)]
    starts_inside = [bool(piece) and piece[0] & 0xC0 == 0x80 for piece in pieces]
    return PieceProperties(
        buckets=[bucket for bucket, _ in kinds],
        characters=np.array([characters for _, characters in kinds]),
        is_bytes=np.array([bucket in (BYTE, PARTIAL) for bucket, _ in kinds]),
        starts_inside=np.array(starts_inside),
        all_inside=np.array(
            [
                inside and all(byte & 0xC0 == 0x80 for byte in piece)
                for inside, piece in zip(starts_inside, pieces, strict=True)
            ]
        ),
    )


def _kind(tokenizer: Tokenizer, index: int, piece: bytes | None) -> tuple[str | None, int]:
    if piece is None:
        return None, 0
    if index in tokenizer.special_names:
        return SPECIAL, 0
    if len(piece) == 1 and (piece[0] >= 0x80 or tokenizer.is_fallback_byte(index)):
        return BYTE, 0
    try:
        text = piece.decode()
    except UnicodeDecodeError:
        return PARTIAL, 0
    scripts = set(map(script_of, text)) - _NO_SCRIPT
    if len(scripts) > 1 and scripts <= {"Han", *COUNTS_AS_HAN}:
        scripts = {JAPANESE}
    bucket = MIXED if len(scripts) > 1 else scripts.pop() if scripts else SYMBOL
    return bucket, len(text.removeprefix(" ") or text)


def allocation(vocabulary: PieceProperties) -> list[Row]:
    """Return the number of pieces and of multi-character pieces of each script, largest first."""
    pieces = Counter(bucket for bucket in vocabulary.buckets if bucket)
    longer = Counter(vocabulary.buckets[i] for i in np.flatnonzero(vocabulary.characters > 1))
    return [
        {"script": bucket, "pieces": pieces[bucket], "multi_char_pieces": longer[bucket]}
        for bucket in sorted(pieces, key=lambda bucket: (-pieces[bucket], bucket))
    ]

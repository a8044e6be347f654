"""Facts about a piece's text, and finding tokens in other text."""

import re
from functools import cache, lru_cache
from typing import Any

_INCOMPLETE = re.compile("[\udc80-\udcff][\udc80-\udcbf]*")
# Apostrophes, the underscore and the Tibetan tsek (in its two forms) belong inside words.
_PUNCTUATION_AND_LETTER = r"(?sV1)^(?=.*\p{L}).*[[\p{P}\p{S}]--['’_་༌]]"
PLACEHOLDER = "\udc80"  # it is neither a letter, nor punctuation, nor whitespace


@lru_cache(maxsize=16)
def any_of(tokens: frozenset[str]) -> re.Pattern[str]:
    """Return a pattern that matches the tokens, preferring the longest.

    In the result of its `split`, the tokens are at the odd indices.
    """
    longest_first = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({longest_first or '(?!)'})")


def text_of(piece: bytes) -> str:
    """Decode a piece, with one PLACEHOLDER for each character that it holds only a part of."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return _INCOMPLETE.sub(PLACEHOLDER, piece.decode(errors="surrogateescape"))


def is_aligned(piece: bytes) -> bool:
    """Return whether a piece is whole characters, one byte, or the first bytes of one character."""
    try:
        piece.decode()
    except UnicodeDecodeError as error:
        return len(piece) == 1 or (error.start, error.end) == (0, len(piece))
    return True


def joins_newline(text: str) -> bool:
    """Return whether a piece has a line break as well as something that is not whitespace."""
    return ("\n" in text or "\r" in text) and not text.isspace()


def joins_punctuation(text: str) -> bool:
    """Return whether a piece has a letter as well as punctuation or a symbol."""
    return bool(_punctuation_and_letter().search(text))


@cache
def _punctuation_and_letter() -> Any:
    import regex

    return regex.compile(_PUNCTUATION_AND_LETTER)

"""The one test of whether a trainer may learn a piece.

A constraint looks only at the piece, so the finished tokenizer needs no pre-tokenizer for it: a
piece that was never learnt is never produced. Single characters and bytes are always allowed.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.constraints import KeepApart, PieceLimits, compiled
from tokgate.text.pieces import is_aligned, joins_newline, joins_punctuation, text_of

MOST_WORDS = 4  # in a superword; longer ones are mostly boilerplate
PATTERN_SECONDS = 5


class Constraints:
    """Decides which pieces are allowed, and counts those that each setting has ruled out."""

    def __init__(
        self,
        limits: PieceLimits | None = None,
        *,
        whole_characters: bool = False,
        keep_apart: KeepApart | None = None,
    ) -> None:
        limits = limits or PieceLimits()
        self._whole_characters = whole_characters
        self._ruled_out: dict[str, set[int]] = defaultdict(set)  # hashes, as a piece may recur
        # For each setting, a function that says whether a piece's text violates it.
        self._tests: list[tuple[str, Callable[[str], object]]] = []
        if keep_apart:
            self._tests.append((f"keep_apart: {keep_apart}", joins_newline))
        if keep_apart == "punctuation":
            self._tests.append((f"keep_apart: {keep_apart}", joins_punctuation))
        if longest := limits.max_piece_length:
            self._tests.append((f"max_piece_length: {longest}", lambda text: len(text) > longest))
        for pattern in limits.forbid:
            self._tests.append((f"forbid: {pattern}", partial(_search, compiled(pattern))))

    def limit_superwords(self) -> None:
        """From now on, also rule out what would make a bad superword."""
        self._tests.append(("superwords", _is_bad_superword))

    def __bool__(self) -> bool:
        """Return whether any piece can be ruled out."""
        return self._whole_characters or bool(self._tests)

    def allows(self, piece: bytes) -> bool:
        """Return whether a piece of byte-level BPE may be learnt."""
        if self._whole_characters and not is_aligned(piece):
            self._ruled_out["whole_characters"].add(hash(piece))
            return False
        return not self._tests or self._passes(text_of(piece))

    def allows_text(self, piece: str) -> bool:
        """Return whether a SentencePiece piece, in which ▁ stands for a space, may be learnt."""
        return self._passes(piece.replace("▁", " "))

    def _passes(self, text: str) -> bool:
        for setting, is_violated in self._tests if len(text) > 1 else ():
            if is_violated(text):
                self._ruled_out[setting].add(hash(text))
                return False
        return True

    @property
    def effect(self) -> str:
        """The end of a message about too few pieces, which says what each setting ruled out."""
        counts = [f"`{name}` ruled out {len(found):,}" for name, found in self._ruled_out.items()]
        return f"; of the candidate pieces, {' and '.join(counts)}" if counts else ""


def _search(pattern: Any, text: str) -> object:
    try:
        return pattern.search(text, timeout=PATTERN_SECONDS)
    except TimeoutError:
        raise TokgateError(
            f"forbid: {pattern.pattern!r} takes over {PATTERN_SECONDS} s on the piece "
            f"{text[:40]!r}; rewrite it so that it does not backtrack"
        ) from None


def _is_bad_superword(text: str) -> bool:
    """A piece with ": " would break prompts that end in a colon."""
    return ": " in text or len(text.encode(errors="surrogateescape").split()) > MOST_WORDS

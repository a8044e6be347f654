"""Deciding which pairs of byte-level BPE may be merged, when training and when extending."""

from collections.abc import Collection, Iterable

from tokgate.tokenizer.formats.byte_level import unalias
from tokgate.train.constraints import Constraints


class NewMerges:
    """The pieces of a growing vocabulary. The merge engine calls `accept` for each pair."""

    def __init__(
        self,
        pieces: list[bytes | None],
        reserved: Iterable[str],
        constraints: Constraints,
        off_limits: Collection[tuple[int, int]] = (),
    ) -> None:
        """`pieces` holds each id's bytes, or None for one that never merges.

        No new piece spells an existing one or a `reserved` text, or joins an `off_limits` pair.
        """
        self.pieces, self._off_limits, self._allows = pieces, off_limits, constraints.allows
        # A special token can clash with a piece both as UTF-8 text and as a string of byte aliases.
        forms = (form for text in reserved for form in (text.encode(), unalias(text)))
        self._taken = {*pieces, *forms}

    def accept(self, left: int, right: int) -> bool:
        """Return whether the pair may be merged, and if so give its piece the next id."""
        first, second = self.pieces[left], self.pieces[right]
        if not first or not second or (left, right) in self._off_limits:
            return False
        if (piece := first + second) in self._taken or not self._allows(piece):
            return False
        self.pieces.append(piece)
        self._taken.add(piece)
        return True

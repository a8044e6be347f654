"""Turning laid-out conversations into token ids and loss masks."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Protocol

from tokgate.tokenizer.chat.layout import Layout

Ids = Sequence[int]


class ChatTokenizer(Protocol):
    """What encoding a conversation needs of a `Tokenizer`."""

    pieces: Sequence[bytes | None]
    special_tokens: dict[str, int]

    @property
    def added_tokens(self) -> Mapping[str, int]:
        """The tokens that are not special, but are matched in text as a whole."""

    def spelt_out(self, token: str) -> Ids:
        """Return other ids that have an added token's text."""

    def encode(self, text: str) -> Ids:
        """Return the ids of a plain text."""

    def encode_parts(self, layouts: Sequence[Layout], compiled: bool) -> list[list[Ids]]:
        """Return the ids of each plain text of each conversation."""


def encode_conversations(
    tokenizer: ChatTokenizer, layouts: Sequence[Layout], compiled: bool = False
) -> list[tuple["array[int]", bytearray]]:
    """Return each conversation's ids and mask. A token's mask is 1 if it overlaps a span.

    `compiled` allows the use of a compiled encoder.
    """
    encoded = tokenizer.encode_parts(layouts, compiled)
    return [_joined(tokenizer, *pair) for pair in zip(layouts, encoded, strict=True)]


def _joined(
    tokenizer: ChatTokenizer, layout: Layout, plain: list[Ids]
) -> tuple["array[int]", bytearray]:
    runs = [plain[0]]
    for special, ids in zip(layout.parts[1::2], plain[1:], strict=True):
        runs += [[tokenizer.special_tokens[special]], ids]
    starts, firsts = ([0, *accumulate(map(len, each))] for each in (layout.parts, runs))
    counters: dict[int, _TokenCounter] = {}

    def tokens_before(at: int, with_straddling: bool) -> int:
        part = bisect_right(starts, at) - 1
        if starts[part] == at:
            return firsts[part]
        if part not in counters:
            counters[part] = _TokenCounter(tokenizer, layout.parts[part], runs[part])
        return firsts[part] + counters[part].before(at - starts[part], with_straddling)

    mask = bytearray(firsts[-1])
    for start, end in layout.spans:
        if start < end:
            first, stop = tokens_before(start, False), tokens_before(end, True)
            mask[first:stop] = b"\1" * (stop - first)
    ids = array("i")
    for run in runs:
        ids.extend(run)
    for at, token in reversed(layout.literal):
        place = tokens_before(at, False)
        near = ids[place : place + 2]  # a dummy prefix may come first
        if (marker := tokenizer.added_tokens[token]) in near:
            place, spelt = place + near.index(marker), tokenizer.spelt_out(token)
            ids[place : place + 1], mask[place : place + 1] = (
                array("i", spelt),
                [mask[place]] * len(spelt),
            )
    return ids, mask


class _TokenCounter:
    """Counts the tokens of one plain text up to given characters."""

    def __init__(self, tokenizer: ChatTokenizer, text: str, ids: Ids) -> None:
        self._tokenizer, self._text, self._ids = tokenizer, text, ids
        self._spelt, self._ends = b"", list[int]()

    def before(self, cut: int, with_straddling: bool) -> int:
        """Count those before character `cut`, with or without one that lies across it."""
        head, pieces = self._text[:cut].encode(), self._tokenizer.pieces
        while len(self._spelt) <= len(head) + 1 and (done := len(self._ends)) < len(self._ids):
            more = [pieces[index] or b"" for index in self._ids[done : 2 * done + 4]]
            self._ends += [*accumulate(map(len, more), initial=len(self._spelt))][1:]
            self._spelt += b"".join(more)
        spelt, ends = self._spelt, self._ends
        for prefix in b"", b" ":  # SentencePiece's dummy prefix
            if spelt.startswith(prefix + head) and (prefix or not _adds_space(spelt, self._text)):
                size = len(prefix + head)
                return bisect_left(ends, size) + 1 if with_straddling else bisect_right(ends, size)
        # The tokenizer has normalised the text, so byte offsets cannot be used.
        alone = self._tokenizer.encode(self._text[:cut])
        pairs = zip(alone, self._ids, strict=False)
        same = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
        return min(same + (with_straddling and same < len(alone)), len(self._ids))


def _adds_space(spelt: bytes, text: str) -> bool:
    """Return whether tokens that begin with spaces have one more of them than their text."""
    return len(spelt) - len(spelt.lstrip(b" ")) > len(text) - len(text.lstrip(" "))

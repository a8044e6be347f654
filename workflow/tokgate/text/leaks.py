"""Finding held-out sentences inside other text, to detect contamination. Whitespace is ignored."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from tokgate.text.utf8 import SPACES

SHORTEST = 30  # characters; a shorter sentence can occur anywhere by chance
WIDE_WEIGHT = 3  # a Chinese, Japanese or Korean character says about as much as this many letters
KEY_BYTES = 23  # of each sentence, which hold 16 bytes at eight offsets

_ASCII_SPACES = b" \t\n\r\v\f\x1c\x1d\x1e\x1f"
_OTHER_SPACES = [space for space in SPACES if not space.isascii()]
_SPACE_FINDER = BytesAhoCorasick(_OTHER_SPACES)


def is_short(text: str) -> bool:
    """Return whether a text is so short that it could occur anywhere by chance."""
    text = text.strip()
    if len(text) >= SHORTEST:
        return False
    wide = sum(char.isalpha() and unicodedata.east_asian_width(char) == "W" for char in text)
    return len(text) + (WIDE_WEIGHT - 1) * wide < SHORTEST


def searchable_sentences(sentences: Iterable[str]) -> list[bytes]:
    """Return the sentences of at least `SHORTEST` characters, as UTF-8 without whitespace.

    This is the form that `LeakFinder` takes and returns.
    """
    return [
        without_whitespace(text.encode()) for text in sentences if len(text.strip()) >= SHORTEST
    ]


def without_whitespace(data: bytes) -> bytes:
    """Remove all whitespace, including non-ASCII whitespace, from UTF-8 bytes."""
    data = data.translate(None, _ASCII_SPACES)
    if not data.isascii():
        for index in {match[0] for match in _SPACE_FINDER.find_matches_as_indexes(data)}:
            data = data.replace(_OTHER_SPACES[index], b"")
    return data


def _key_start(sentence: bytes) -> int:
    return (len(sentence) - KEY_BYTES) // 2  # the middle, as many sentences begin alike


def _hashed(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return first * np.uint64(0x9E3779B97F4A7C15) + second * np.uint64(0xBF58476D1CE4E5B9)


class LeakFinder:
    """Searches text for many held-out sentences at once.

    The text is hashed at every eighth byte, 16 bytes at a time. Each sentence is indexed by the 16
    bytes at eight consecutive offsets, so wherever it occurs, one of them is looked up. A hit is
    then compared with the whole sentence. The few shorter sentences are searched for directly.
    """

    def __init__(self, sentences: Iterable[bytes]) -> None:
        """Index the sentences, which must have no whitespace."""
        distinct = set(sentences)
        self._long = [sentence for sentence in distinct if len(sentence) >= KEY_BYTES]
        self._short = [sentence for sentence in distinct if len(sentence) < KEY_BYTES]
        self._short_finder = BytesAhoCorasick(self._short) if self._short else None
        keys = b"".join(each[_key_start(each) :][:KEY_BYTES] for each in self._long)
        eights = np.ndarray((len(self._long), 16), np.uint64, keys, strides=(KEY_BYTES, 1))
        hashes = _hashed(eights[:, :8], eights[:, 8:]).ravel()
        self._entries = np.argsort(hashes)  # an entry is 8 × the sentence's index + the offset
        self._hashes = hashes[self._entries]
        self._shift = 64 - (16 * len(hashes) + 2).bit_length()
        self._may_be_indexed = np.zeros(2 ** (64 - self._shift), np.bool_)
        self._may_be_indexed[hashes >> self._shift] = True
        self._leaky: dict[int, list[int]] = {}  # cached by batch hash: sampling reads each twice

    def matches(self, text: bytes) -> Iterator[tuple[bytes, int]]:
        """Yield each sentence that occurs in a text without whitespace, and where it starts."""
        eights = np.frombuffer(text, np.uint64, len(text) // 8)
        hashes = _hashed(eights[:-1], eights[1:])
        places = np.flatnonzero(self._may_be_indexed[(hashes >> self._shift).view(np.int64)])
        firsts = np.searchsorted(self._hashes, hashes[places])
        is_hit = self._hashes.take(firsts, mode="clip") == hashes[places]
        places, firsts = places[is_hit], firsts[is_hit]
        stops = np.searchsorted(self._hashes, hashes[places], side="right")
        for place, first, stop in zip(places.tolist(), firsts, stops, strict=True):
            for entry in self._entries[first:stop].tolist():
                sentence = self._long[entry // 8]
                start = 8 * place - entry % 8 - _key_start(sentence)
                if start >= 0 and text.startswith(sentence, start):
                    yield sentence, start
        if self._short_finder:
            for index, start, _ in self._short_finder.find_matches_as_indexes(text, True):
                yield self._short[index], start

    def found_in(self, items: Sequence[bytes]) -> set[bytes]:
        """Return the sentences that occur in the items.

        A sentence may continue from one item into the next, as it does in text with wrapped lines.
        """
        return {sentence for sentence, _ in self.matches(without_whitespace(b"".join(items)))}

    def without_leaks(self, items: list[bytes]) -> list[bytes]:
        """Return the items that do not overlap any occurrence of a sentence."""
        if (key := hash(tuple(items))) not in self._leaky:
            self._leaky[key] = self.leaky_places(items)
        leaky = set(self._leaky[key])
        return [item for at, item in enumerate(items) if at not in leaky] if leaky else items

    def leaky_places(self, items: list[bytes]) -> list[int]:
        """Return the indices of the items that overlap an occurrence of a sentence."""
        matches = list(self.matches(without_whitespace(b"".join(items))))
        if not matches:
            return []
        parts = without_whitespace(b"\xff".join(items)).split(b"\xff")  # 0xFF never occurs in UTF-8
        ends = np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))
        places: list[int] = []
        for sentence, start in matches:
            first, last = np.searchsorted(ends, [start, start + len(sentence) - 1], side="right")
            places += range(first, last + 1)
        return places

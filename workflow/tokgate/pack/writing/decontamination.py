"""Dropping the documents of a dataset that contain held-out or benchmark text."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tokgate.pack.writing.order import Documents
from tokgate.text.leaks import SHORTEST, LeakFinder, without_whitespace
from tokgate.text.utf8 import BETWEEN_MESSAGES, END, Utf8Batch

WIDE_WEIGHT = 3  # a Chinese, Japanese or Korean character says about as much as this many letters


def is_short(text: str) -> bool:
    """Return whether a text is so short that it could occur anywhere by chance."""
    text = text.strip()
    if len(text) >= SHORTEST:
        return False
    wide = sum(char.isalpha() and unicodedata.east_asian_width(char) == "W" for char in text)
    return len(text) + (WIDE_WEIGHT - 1) * wide < SHORTEST


class Blocklist:
    """Texts that must not reach the shards, as they are given or in NFC or NFD.

    Whitespace is ignored, as it is for a corpus. A document is blocked if it contains one of the
    texts. A short text only blocks the documents, or the messages, that are equal to it.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._finder = LeakFinder(_spellings(text for text in texts if not is_short(text)))
        self._short = _spellings(filter(is_short, texts)) - {b""}

    def blocked(self, batch: Utf8Batch) -> NDArray[np.int64]:
        """Return the indices of the blocked documents in a batch, in order."""
        data = without_whitespace(batch.data)  # END stays, so no match spans two documents
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == END[0])
        found = np.searchsorted(ends, [start for _, start in self._finder.matches(data)]).tolist()
        if self._short:
            texts = data.split(END)
            found += [at for at, text in enumerate(texts) if text in self._short]
            if BETWEEN_MESSAGES in data:
                messages = (text.split(BETWEEN_MESSAGES) for text in texts)
                found += [at for at, own in enumerate(messages) if not self._short.isdisjoint(own)]
        return np.unique(np.array(found, np.int64))


def _spellings(texts: Iterable[str]) -> set[bytes]:
    """Return the UTF-8 of each text without whitespace, in each form that a crawl may have it."""
    forms = {
        form
        for text in texts
        for form in (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    }
    return set(without_whitespace(Utf8Batch.of(forms).data).split(END)[:-1])


class Decontaminated:
    """`Documents` without the blocked ones."""

    def __init__(self, documents: Documents, blocklist: Blocklist | None) -> None:
        self._documents, self._blocklist = documents, blocklist
        self.dropped = 0  # in the latest pass

    def __call__(self) -> Iterator[Utf8Batch]:
        self.dropped = 0
        for batch in self._documents():
            kept = np.ones(len(batch), np.bool_)
            if self._blocklist:
                kept[self._blocklist.blocked(batch)] = False
            self.dropped += len(batch) - int(kept.sum())
            if kept.any():
                yield batch.chosen(kept)

"""Finding the documents that contain held-out or benchmark text, by runs of 13 words."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels import runs
from tokgate.kernels.folding import BOUNDARY, Folded, folded, letters_of
from tokgate.kernels.runs import NO_MATCH, Patterns
from tokgate.runtime.progress import log
from tokgate.text.leaks import LeakFinder, is_short, without_whitespace
from tokgate.text.utf8 import BETWEEN_MESSAGES, END, Utf8Batch

# A run is a benchmark's instruction if this many of its records have it, or if the smaller number
# do and they are over a third of its records. Fewer may share a passage, which must be found.
MANY_RECORDS, FEW_RECORDS = 50, 5
NO_BENCHMARK = -1


class _Places(NamedTuple):
    """For each text: its benchmark, its record, and how many records that benchmark has."""

    benchmarks: NDArray[np.int32]
    records: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, benchmarks: Sequence[int], records: Sequence[int]) -> "_Places":
        own = np.array(benchmarks, np.int64) - NO_BENCHMARK
        distinct, numbers = np.unique(own << 40 | np.array(records, np.int64), return_inverse=True)
        return cls(np.array(benchmarks, np.int32), numbers, np.bincount(distinct >> 40)[own])


class Blocklist:
    """Texts that must not reach the shards. Only their letters count; see `kernels.folding`.

    A document is blocked if it has a run of 13 words from one of the texts, or the whole of one
    that has fewer. A short text only blocks the documents, or the messages, that are equal to it.
    To find the instructions, `benchmarks` numbers the benchmark that each text is from, and
    `records` its record there, if a record may have several texts.
    """

    def __init__(
        self, texts: Sequence[str], benchmarks: Sequence[int], records: Sequence[int] = ()
    ) -> None:
        text = folded(END.join([*map(str.encode, texts), b""]), len(texts))
        firsts = np.r_[0, text.ends + 1][:-1]
        whole = Patterns.of(firsts, text.ends - firsts, np.arange(len(texts)))
        short = np.array([*map(is_short, texts)], np.bool_)
        has_key = whole.lengths >= min(runs.KEY_WIDTHS)
        places = _Places.of(benchmarks, records or range(len(texts)))
        patterns = _patterns(text, whole.chosen(~short & has_key), places)
        self._indices = runs.indexed(text, patterns)

        self._short: dict[str, int] = {}
        for at in np.flatnonzero(short & (whole.lengths > 0)).tolist():
            self._short.setdefault(letters_of(texts[at]), at)
        self._may_be_short = np.zeros(2**20, np.bool_)
        self._may_be_short[_sketches(text, firsts[short], text.ends[short])] = True

        # A text that is nearly all punctuation, as code can be, is searched for as it is.
        self._literal: dict[bytes, int] = {}
        for at in np.flatnonzero(~short & ~has_key & (whole.lengths > 0)).tolist():
            for form in (unicodedata.normalize(name, texts[at]) for name in ("NFC", "NFD")):
                self._literal.setdefault(without_whitespace(form.encode()), at)
        self._finder = LeakFinder(self._literal)

    def matches(self, batch: Utf8Batch) -> NDArray[np.int64]:
        """Return the index of a text that blocks each document, or NO_MATCH."""
        text = folded(batch.data, len(batch))
        found = runs.first_matches(self._indices, text)
        if self._short:
            self._match_short(batch, text, found)
        if self._literal:
            data = without_whitespace(batch.data)  # END stays, so no match spans two documents
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == END[0])
            for literal, start in sorted(self._finder.matches(data)):
                if found[at := np.searchsorted(ends, start)] == NO_MATCH:
                    found[at] = self._literal[literal]
        return found

    def _match_short(self, batch: Utf8Batch, text: Folded, found: NDArray[np.int64]) -> None:
        ends = text.ends
        if BETWEEN_MESSAGES in batch.data:
            ends = np.flatnonzero(text.letters[: ends[-1] + 1] == BOUNDARY)
        likely = self._may_be_short[_sketches(text, np.r_[0, ends + 1][:-1], ends)]
        for at in np.unique(np.searchsorted(text.ends, ends[likely])).tolist():
            for message in batch.at(at).split(BETWEEN_MESSAGES):
                if found[at] == NO_MATCH:
                    found[at] = self._short.get(letters_of(message.decode()), NO_MATCH)


def _sketches(
    text: Folded, firsts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return 20 bits for each stretch of letters, which few unequal stretches share."""
    sketches: NDArray[Any] = ends - firsts
    for places in firsts, (firsts + ends) // 2, np.maximum(ends - 1, firsts):
        sketches = sketches * 131 + text.letters[places]
    return np.asarray(sketches * 40503 >> 7 & 2**20 - 1)


def _patterns(text: Folded, records: Patterns, places: _Places) -> Patterns:
    """Return the runs of the records, without their benchmarks' instructions.

    What is left around an instruction counts as a record of its own, if it is long enough. Where
    nothing is, the whole record is searched for.
    """
    found = runs.runs_within(text, records)
    if not (is_shared := _shared(text, found, places)).any():
        return found
    instructed = np.flatnonzero(np.bincount(found.owners[is_shared]))
    log.info(
        "decontaminate: %d texts share an instruction, which is not searched for", len(instructed)
    )
    found = runs.runs_within(text, _without(records, found.chosen(is_shared)))
    is_left = np.zeros(len(text.ends), np.bool_)
    is_left[found.owners] = True
    whole = records.chosen(~is_left[records.owners])
    return Patterns(*map(np.concatenate, zip(found, whole, strict=True)))


def _shared(text: Folded, found: Patterns, places: _Places) -> NDArray[np.bool_]:
    """Return a mask of the runs that are instructions."""
    own, total = places.benchmarks[found.owners], len(places.records)
    hashes = runs.hashes_of(text, found)
    hashes += own
    ordered, lag = hashes[own != NO_BENCHMARK], FEW_RECORDS - 1
    ordered.sort()
    frequent = np.unique(ordered[lag:][ordered[lag:] == ordered[:-lag]])
    is_shared = np.zeros(len(hashes), np.bool_)
    if len(frequent):
        may_be_frequent = np.zeros(2**22, np.bool_)
        may_be_frequent[frequent >> 42] = True
        rows = np.flatnonzero(may_be_frequent[hashes >> 42])
        groups = np.searchsorted(frequent[:-1], hashes[rows])
        rows, groups = (each[frequent[groups] == hashes[rows]] for each in (rows, groups))
        pairs = np.sort(groups * total + places.records[found.owners[rows]])
        counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // total)[groups]
        sizes = places.sizes[found.owners[rows]]
        is_shared[rows] = counts >= np.clip(sizes // 3 + 1, FEW_RECORDS, MANY_RECORDS)
    return is_shared


def _without(records: Patterns, cuts: Patterns) -> Patterns:
    """Return the stretches of the records that lie between the cuts, and are long enough."""
    ends = records.firsts + records.lengths
    # The gaps between the records are cut too.
    starts = np.r_[0, ends, cuts.firsts]
    stops = np.r_[records.firsts, ends[-1], cuts.firsts + cuts.lengths]
    order = np.argsort(starts, kind="stable")
    firsts, ends = np.maximum.accumulate(stops[order])[:-1], starts[order][1:]
    firsts, ends = (each[ends - firsts >= runs.FEWEST_LETTERS] for each in (firsts, ends))
    owners = records.owners[np.searchsorted(records.firsts, firsts, side="right") - 1]
    return Patterns.of(firsts, ends - firsts, owners)

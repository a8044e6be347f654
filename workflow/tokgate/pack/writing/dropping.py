"""Leaving records out of a dataset, and listing each one with the reason."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.pack.writing.order import Documents
from tokgate.text.origins import Origins, TracedBatch
from tokgate.text.utf8 import END, Utf8Batch

DROPPED = "dropped.parquet"
BAD_RECORD, BENCHMARK, PARALLEL, REMOVED = "bad record", "benchmark", "parallel", "removed"
# A record's fate is the index of the blocklist's text that it matches, or else one of these.
_KEPT, _BAD, _LISTED = -1, -2, -3  # the first is also what a blocklist gives for no match
_END = END.decode(errors="surrogateescape")


@dataclass(frozen=True)
class Rules:
    """What a dataset leaves out beside its bad records."""

    removed: frozenset[str] = frozenset()  # ids
    blocked: Sequence[Mapping[str, Any]] = ()  # the rows of a `blocklist` table
    matches: Callable[[Utf8Batch], NDArray[np.int64]] | None = None  # finds those rows' texts

    @classmethod
    def of(cls, removed: frozenset[str], blocklist: Path | None) -> "Rules":
        """Read the blocklist, if there is one, and index it."""
        if not blocklist:
            return cls(removed)
        # These are imported late: they load numba and pyarrow.
        from tokgate.pack.writing.decontamination import NO_BENCHMARK, Blocklist
        from tokgate.storage.tables import read_table

        rows, numbers = read_table(blocklist), {None: NO_BENCHMARK}
        benchmarks = [numbers.setdefault(row["file"], len(numbers)) for row in rows]
        texts, records = [row["text"] for row in rows], [row["record"] or 0 for row in rows]
        return cls(removed, rows, Blocklist(texts, benchmarks, records).matches)

    def fates(self, batch: TracedBatch) -> NDArray[np.int64]:
        """Decide about each record. Listing one that is dropped anyway changes nothing."""
        fates = self.matches(batch.searchable()) if self.matches else np.full(len(batch), _KEPT)
        if self.removed:
            fates[(fates == _KEPT) & are_listed(batch.origins, self.removed)] = _LISTED
        fates[batch.starts == batch.ends] = _BAD
        return fates

    def reason(self, fate: int) -> dict[str, Any]:
        """Return the columns of `dropped.parquet` that say why a record was left out."""
        if fate < 0:
            return {"reason": BAD_RECORD if fate == _BAD else REMOVED}
        file, record = self.blocked[fate]["file"], self.blocked[fate]["record"]
        reason = BENCHMARK if file else PARALLEL
        return {"reason": reason, "benchmark_file": file, "benchmark_record": record}


def ids_of(origins: Origins) -> list[str]:
    """Return the ids as a list has them: without whitespace around them, and empty for none."""
    texts = origins.id_data.decode(errors="surrogateescape").split(_END)[:-1]
    return [*map(str.strip, texts)]


def are_listed(origins: Origins, listed: frozenset[str]) -> NDArray[np.bool_]:
    """Return a mask of the documents that have one of these ids."""
    return np.fromiter(map(listed.__contains__, ids_of(origins)), np.bool_, len(origins))


class Kept:
    """The documents that stay, out of all the records. Its counts are of the latest pass."""

    def __init__(self, records: Documents, rules: Rules = Rules()) -> None:
        self._records, self._rules = records, rules
        self._dropped: list[tuple[Origins, NDArray[np.int64]]] = []
        self.records_read = 0
        self.further_sequences = 0  # a conversation may give several documents

    def __call__(self) -> Iterator[TracedBatch]:
        self._dropped, self.records_read, self.further_sequences = [], 0, 0
        for batch in self._records():
            self.records_read += len(batch)
            fates = self._rules.fates(batch)
            if not (kept := fates == _KEPT).all():
                self._dropped.append((batch.origins.taken(~kept), fates[~kept]))
            if kept.any():
                documents = batch.chosen(kept).as_documents()
                self.further_sequences += len(documents) - int(kept.sum())
                yield documents

    @property
    def dropped_documents(self) -> int:
        """How many records were left out although they had text."""
        return sum(int((fates != _BAD).sum()) for _, fates in self._dropped)

    def dropped_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the origin of each record that was left out, and the reason."""
        for origins, fates in self._dropped:
            for at, fate in enumerate(fates.tolist()):
                yield {**(origins[at] if origins.files else {}), **self._rules.reason(fate)}

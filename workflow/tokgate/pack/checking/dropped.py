"""Leaving out of a source the records that its dataset's dropped.parquet lists."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from tokgate.errors import TokgateError
from tokgate.pack.datasets.accounts import dropped_rows
from tokgate.pack.writing.dropping import BAD_RECORD, DROPPED
from tokgate.pack.writing.order import Documents
from tokgate.storage.tables import folder_of
from tokgate.text.origins import TracedBatch


def without_dropped(documents: Documents, shards: Path, files: Sequence[str]) -> Documents:
    """Return the documents that one language's `shards` should hold. `files` are their sources."""
    dropped: dict[str, list[int]] = {}
    for stored, records in _dropped_records(shards).items():
        dropped.setdefault(_same_file(stored, files), []).extend(records)

    def kept() -> Iterator[TracedBatch]:
        for batch in documents():
            wanted, origins = np.ones(len(batch), np.bool_), batch.origins
            for number, name in enumerate(origins.files):
                is_listed = np.isin(origins.records, dropped.get(name, []))
                wanted &= ~(is_listed & (origins.file_numbers == number))
            if wanted.any():
                yield batch.chosen(wanted)

    return kept


def _dropped_records(shards: Path) -> dict[str, list[int]]:
    place = shards.resolve()
    for dataset in place.parents[:2]:  # the shards are in `<lang>` or in `<source>/<lang>`
        found: dict[str, list[int]] = {}
        for row in dropped_rows(dataset):
            is_own = dataset / folder_of(row) == place
            if is_own and row["file"] and row["reason"] != BAD_RECORD:
                found.setdefault(row["file"], []).append(row["record"])
        if found:
            return found
    raise TokgateError(
        f"documents were dropped from {shards}, and no {DROPPED} above it lists them; copy that "
        "file along with the shards, or if there is none, run `tokgate run pack --forcerun part`"
    )


def _same_file(stored: str, files: Sequence[str]) -> str:
    """Return the file whose path ends most like a stored one, since it may have been moved."""

    def shared(file: str) -> int:
        ends = [PurePosixPath(each).parts[::-1] for each in (stored, Path(file).absolute())]
        return len(os.path.commonprefix(ends))  # noqa: RUF071

    if stored in files:
        return stored
    best = max(files, key=shared)
    if len(files) > 1 and [*map(shared, files)].count(shared(best)) > 1:
        raise TokgateError(f"{DROPPED} lists records of {stored}, which is not among the inputs")
    return best

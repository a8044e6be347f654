"""Which files each part of a dataset reads, as a plan or a part's params record them."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.pack.datasets.division import divide_by_size
from tokgate.settings.source import Reading, Source, without_revision
from tokgate.steps.sources import Listings, dataset_files
from tokgate.storage.serialization import parse_json
from tokgate.text.files import TextFile, changed_while_read, disk_listing, listed_files

Entry = dict[str, Any]  # a `TextFile` as JSON


def to_entry(file: TextFile) -> Entry:
    """Describe a file without a plain path's date, so that a plan has the same bytes anywhere."""
    reading = file.reading.model_dump(exclude_defaults=True, include=set(Reading.model_fields))
    entry = vars(file) | {"reading": reading, "version": file.version if file.remote else ""}
    del entry["watched"]
    return entry | {"span": file.span and list(file.span)}


def from_entries(entries: Iterable[Entry]) -> list[TextFile]:
    """Return the files that these entries describe."""
    parsed: Iterable[Entry] = (each | {"reading": Reading(**each["reading"])} for each in entries)
    return [TextFile(**entry, watched=True) for entry in parsed]


class Planner:
    """Finds the parts of the datasets that have `part_bytes`, while the graph is being built.

    These parts depend on the files that exist, and not on the config alone. Each job is told its
    own files as params, so it stays current when other files come or go.
    """

    def __init__(self, study: Study, listing_of: Callable[[Source], Path] | None) -> None:
        """`listing_of` locates a URL's stored listing. Without it, no dataset has any parts."""
        self._study, self._listing_of = study, listing_of
        self._listings = Listings()
        self.parts = cache(self._parts)
        self.errors: dict[str, str] = {}  # by dataset; only a run that packs it is refused

    def _parts(self, dataset: str) -> dict[str, list[Entry]]:
        """Return each part's files by its name, or no parts if the dataset cannot be divided."""
        settings = self._study.datasets[dataset]
        assert settings.part_bytes and settings.languages
        if not self._listing_of:
            return {}
        try:
            text, languages = settings.all_text, settings.languages
            files = dataset_files(self._files_of, text, languages, settings.selections)
            parts = divide_by_size(files, settings.part_bytes, settings.min_shard_tokens or 0)
        except TokgateError as error:
            self.errors[dataset] = str(error)
            return {}
        except (OSError, ValueError, KeyError, TypeError):  # a listing is missing or damaged
            return {}
        return {name: [*map(to_entry, own)] for name, own in parts.items()}

    def _files_of(self, source: Source) -> list[TextFile]:
        if source.local:
            return self._listings.files(source)
        if source.disk_path:
            return listed_files(source, disk_listing(source, self._listings.files(source)))
        assert self._listing_of
        files = listed_files(source, json.loads(self._listing_of(source).read_bytes()))
        # A new commit on the Hugging Face Hub must not repack the files that it left alone.
        return [replace(file, path=without_revision(file.path)) for file in files]


def with_revisions(files: list[TextFile], listings: Iterable[Path]) -> list[TextFile]:
    """Pin a part's files on the Hugging Face Hub to a commit at which they have their `version`."""
    if not any(file.path.startswith("hf://") for file in files):
        return files
    pinned = {
        (without_revision(entry["path"]), entry["version"]): entry["path"]
        for listing in sorted(listings, key=lambda path: path.stat().st_mtime)
        for entry in parse_json(listing.read_bytes(), str(listing))["files"]
    }
    found = []
    for file in files:
        path = pinned.get((file.path, file.version)) if file.path.startswith("hf://") else file.path
        if path is None:
            raise changed_while_read(file.path)
        found.append(replace(file, path=path))
    return found

"""Which files each part of a dataset reads, as a plan or a part's params record them."""

from collections.abc import Iterable
from typing import Any

from tokgate.pack.datasets.division import divide_by_size
from tokgate.settings.source import Reading
from tokgate.settings.stages import Dataset
from tokgate.steps.sources import dataset_files
from tokgate.text.files import TextFile
from tokgate.text.listing import Listings

Entry = dict[str, Any]  # a `TextFile` as JSON


def to_entry(file: TextFile) -> Entry:
    """Describe a file without a plain path's date, so that a plan has the same bytes anywhere."""
    reading = file.reading.model_dump(exclude_defaults=True, include=set(Reading.model_fields))
    entry = vars(file) | {"reading": reading, "version": file.version if file.is_url else ""}
    del entry["watched"]
    return entry | {"span": file.span and list(file.span)}


def from_entries(entries: Iterable[Entry]) -> list[TextFile]:
    """Return the files that these entries describe."""
    parsed: Iterable[Entry] = (each | {"reading": Reading(**each["reading"])} for each in entries)
    return [TextFile(**entry, watched=True) for entry in parsed]


def divide_dataset(listings: Listings, dataset: Dataset) -> dict[str, list[Entry]]:
    """Return the files of each part of a dataset that has `part_bytes`, by the part's name.

    Each job is told its own files as params, so it stays current when other files come or go.
    """
    assert dataset.part_bytes and dataset.languages
    text, languages, selections = dataset.all_text, dataset.languages, dataset.selections
    files = dataset_files(lambda s: listings(s).files_to_divide(), text, languages, selections)
    parts = divide_by_size(files, dataset.part_bytes, dataset.min_shard_tokens or 0)
    return {name: [*map(to_entry, own)] for name, own in parts.items()}

"""Accounting for a dataset's records: which were packed, and which were left out.

A part keeps its *accounts* in a folder beside its receipt: its shards' origins, and a table of what
it dropped. They are copied beside the shards when the parts are combined, because a shard that is
named by its contents may come from several parts.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tokgate.pack.formats.manifest import ORIGINS_SUFFIX, Manifest, Shard
from tokgate.pack.formats.origins_file import origins_bytes, read_origins, shard_origins
from tokgate.pack.writing.dropping import DROPPED, ids_of
from tokgate.storage.atomic import write_if_changed
from tokgate.storage.tables import Row, concatenate, folder_of, read_batches
from tokgate.text.origins import Origins

# For each origins file of a dataset, by its path within the dataset's folder: the parts' files, and
# the manifest's entries for the shard.
Copies = dict[Path, list[tuple[Path, Shard]]]


def accounts_of(receipt: Path) -> Path:
    """Return the folder with the accounts of the part that has this receipt."""
    return receipt.with_suffix(".accounts")


def note_origins(copies: Copies, accounts: Path, manifests: Mapping[Path, Manifest]) -> None:
    """Add a part's origins files to `copies`."""
    for place, manifest in manifests.items():
        for shard in (shard for shard in manifest.shards if shard.origins_sha256):
            name = place / shard.origins_name
            copies.setdefault(name, []).append((accounts / name, shard))


def publish_origins(copies: Copies, folder: Path) -> None:
    """Put the origins beside their shards, and give the shards' entries the files' hashes."""
    for name, own in copies.items():
        if len(own) == 1:
            data = own[0][0].read_bytes()
        else:
            data = origins_bytes(Origins.joined([read_origins(path) for path, _ in own]))
            for _, shard in own:
                shard.origins_sha256 = hashlib.sha256(data).hexdigest()
        write_if_changed(folder / name, data)


def publish_dropped(accounts: Sequence[Path], folder: Path) -> None:
    """Join the parts' tables of dropped records."""
    concatenate(
        [each / DROPPED for each in accounts if (each / DROPPED).exists()], folder / DROPPED
    )


def dropped_rows(folder: Path) -> Iterator[Row]:
    """Yield the rows of the table in a dataset's folder or a part's accounts, if there is one."""
    if (folder / DROPPED).exists():
        for batch in read_batches(folder / DROPPED):
            yield from batch.to_pylist()


def packed_ids(accounts: Path) -> Iterator[list[str]]:
    """Yield the ids of the documents in each of a part's shards."""
    for path in sorted(accounts.rglob(f"*{ORIGINS_SUFFIX}")):
        yield ids_of(read_origins(path))


@dataclass
class Audit:
    """What a dataset's published files say, by the folder of each language."""

    dropped: Counter[str] = field(default_factory=Counter)  # the rows of dropped.parquet
    still_packed: Counter[str] = field(default_factory=Counter)  # documents with a listed id
    unmatched: set[str] = field(default_factory=set)  # listed ids that no record has


def audit(
    folder: Path, manifests: Mapping[str, Iterable[Manifest]], listed: frozenset[str]
) -> Audit:
    """Count a dataset's dropped records, and look for the `listed` ids in its origins."""
    found = Audit(unmatched=set(listed))
    for row in dropped_rows(folder):
        found.dropped[folder_of(row)] += 1
        found.unmatched.discard((row["id"] or "").strip())
    for name, splits in manifests.items() if listed else ():
        for manifest in splits:
            for number in range(len(manifest.shards)):
                ids = ids_of(shard_origins(folder / name / manifest.subfolder, manifest, number))
                packed = [each for each in ids if each in listed]
                found.still_packed[name] += len(packed)
                found.unmatched.difference_update(packed)
    return found

"""A dataset's list of ids to `remove`, and which parts a change to that list affects."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tokgate.errors import TokgateError
from tokgate.pack.datasets.accounts import accounts_of, dropped_rows, packed_ids
from tokgate.pack.writing.dropping import DROPPED, REMOVED
from tokgate.settings.source import Reading
from tokgate.storage.caching import read_cached, write_cached
from tokgate.storage.serialization import digest, file_sha256
from tokgate.text.files import file_version, local_file
from tokgate.text.streams import decoded


class Listed(NamedTuple):
    """The ids in a list."""

    ids: frozenset[str] = frozenset()
    key: str = ""  # a hash of them


def read_list(path: str | None) -> Listed:
    """Return the ids in a file that has one on each line. Without a file, there are none."""
    if not path:
        return Listed()
    if not (file := Path(path).expanduser()).is_file():
        raise TokgateError(f"{path} is not a local file")
    return _read_list(file.absolute(), file_version(file.stat()))


@lru_cache(maxsize=4)
def _read_list(path: Path, version: str) -> Listed:
    text = "".join(decoded(local_file(path, Reading(format="text"))))
    if "\0" in text:
        raise TokgateError(f"{path} is not UTF-8 text; save it as UTF-8")
    # A byte order mark can be on any line of lists that were joined.
    ids = sorted({line.lstrip("\ufeff").strip() for line in re.split("[\r\n]", text)} - {""})
    return Listed(frozenset(ids), digest(ids))


def removed_ids(rows: Iterable[dict[str, str]]) -> set[str]:
    """Return the ids of the dropped records that a list caused to be dropped."""
    return {row["id"].strip() for row in rows if row["reason"] == REMOVED}


def reason_to_repack(receipt: Path, listed: Listed, cache: Path) -> str | None:
    """Say why a finished part does not agree with the list, if it does not."""
    accounts = accounts_of(receipt)
    if not (listed.ids or (accounts / DROPPED).exists()):
        return None
    note, state = cache / digest(str(receipt)), f"{listed.key} {file_sha256(receipt)}".encode()
    if read_cached(note) == state:
        return None
    if not removed_ids(dropped_rows(accounts)) <= listed.ids:
        return "`remove` no longer lists a document that this part left out"
    if listed.ids and not all(map(listed.ids.isdisjoint, packed_ids(accounts))):
        return "`remove` lists a document that this part holds"
    if cache.parent.is_dir() and os.access(cache.parent, os.W_OK):
        write_cached(note, state)
    return None


def other_copies(root: Path, packs: Iterable[Path]) -> list[Path]:
    """Return the places in the results that may still hold text that a dataset has removed.

    `packs` are the folders of the shards that are known to be without it.
    """
    patterns = "packed/*/*", "staged/*", "corpora/*", ".cache/fetched", ".cache/parts"
    found = {path for pattern in patterns for path in root.glob(pattern)} - {*packs}
    return sorted(path for path in found if any(map(Path.is_file, path.rglob("*"))))

"""Files' hashes, remembered so that an unchanged file is read only once."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from tokgate.runtime.progress import Progress
from tokgate.storage.caching import optional_lock, read_cached, write_cached
from tokgate.storage.serialization import canonical, digest, file_sha256

Remembered = dict[str, list[str]]  # file name -> [status, sha256]

LARGE_FILE, HUGE_FILE = 10**6, 10**9
LOCK_SECONDS = 60
SLOWEST_HASHING = 50e6  # bytes per second; this limits the wait for another job's hash


class Hashes:
    """A cache of files' SHA-256 hashes.

    A hash is trusted while its file's size, inode and both dates stay the same.
    One of the dates is the inode's change time, which no program can set back, so a file that is
    edited and then backdated is read again. With `deep`, nothing remembered earlier is trusted.
    """

    def __init__(self, cache: Path, *, deep: bool = False) -> None:
        self._cache = cache
        self._deep = deep
        self._known: dict[Path, Remembered] = {}  # both by folder
        self._new: dict[Path, Remembered] = {}
        self._progress = Progress("hashing", "MB")
        self._saved = time.monotonic()

    def sha256(self, path: Path) -> str:
        """Return a file's hash, and read the file only if it may have changed."""
        if path.parent not in self._known:
            self._known[path.parent] = {} if self._deep else self._read(path.parent)
        known, status = self._known[path.parent], path.stat()
        entry = known.get(path.name, [])
        if len(entry) == 2 and entry[0] == _summary(status):
            return entry[1]
        if status.st_size < HUGE_FILE or self._deep:
            return self._hash(path, status)
        # All the parts of one huge file start at once, and one of them reads it.
        seconds = LOCK_SECONDS + status.st_size / SLOWEST_HASHING
        with optional_lock(self._cache / f"{digest(str(path))}.lock", seconds):
            entry = self._read(path.parent).get(path.name, [])
            if len(entry) == 2 and entry[0] == _summary(status):
                known[path.name] = entry
                return entry[1]
            sha256 = self._hash(path, status)
            self.save()
            return sha256

    def _hash(self, path: Path, status: os.stat_result) -> str:
        known = self._known[path.parent]
        if status.st_size > LARGE_FILE and not _settled(status):
            time.sleep(_tick(status))  # or the next job would have to read it again
        settled = _settled(status)
        sha256 = file_sha256(path)
        if settled:
            known[path.name] = [_summary(status), sha256]
            self._new.setdefault(path.parent, {})[path.name] = known[path.name]
        if status.st_size > LARGE_FILE:
            self._progress.advance(status.st_size / 1e6)
        return sha256

    def save(self, at_most_every: float = 0) -> None:
        """Store the new hashes. This takes a lock, since a dataset's parts share its folders."""
        if not self._new or time.monotonic() - self._saved < at_most_every:
            return
        # Results can be checked without the right to write to them.
        with suppress(OSError), optional_lock(self._cache / "lock", LOCK_SECONDS):
            for folder, new in self._new.items():
                entries = canonical(self._read(folder) | new)
                write_cached(self._file(folder), entries.encode())
        self._new.clear()
        self._saved = time.monotonic()

    def _file(self, folder: Path) -> Path:
        return self._cache / f"{digest(str(folder))}.hashes"

    def _read(self, folder: Path) -> Remembered:
        return dict(json.loads(read_cached(self._file(folder)) or b"{}"))


def _summary(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _tick(status: os.stat_result) -> float:
    """Return the precision of a file's dates. Some file systems keep only whole seconds."""
    return 0.02 if status.st_ctime_ns % 10**9 else 2


def _settled(status: os.stat_result) -> bool:
    """Return whether another write would get a later date."""
    return time.time() - status.st_ctime > _tick(status)

"""Cache files that notice their own damage, and a lock that keeps jobs from repeating work."""

import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokgate.storage.atomic import write_atomic

CHECKSUM_BYTES = 4
POLL_SECONDS = 0.05


def write_cached(path: Path, data: bytes) -> None:
    """Write a cache file atomically, with a checksum after its data."""
    write_atomic(path, data + _checksum(path, data), contended=True)


def read_cached(path: Path) -> bytes | None:
    """Return what `write_cached` stored, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[:-CHECKSUM_BYTES]
    return data if stored[-CHECKSUM_BYTES:] == _checksum(path, data) else None


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)


@contextmanager
def optional_lock(path: Path, seconds: float) -> Iterator[None]:
    """Hold a lock that only saves work, or go on without it after waiting for `seconds`.

    A file system that is read-only or has no `flock` gets no lock. filelock would use a marker
    file there, which outlives a job that is killed.
    """
    import fcntl

    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("ab"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(POLL_SECONDS)
        yield

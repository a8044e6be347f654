"""Giving each trial a GPU of its own, when several run on one machine."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

SECONDS_BETWEEN_TRIES = 5


@contextmanager
def free_gpu(names: Sequence[str], locks: Path) -> Iterator[int]:
    """Wait until no other job holds one of these GPUs, then hold it, and yield its index."""
    while True:
        for index, name in enumerate(names):
            with suppress(Timeout), FileLock(locks / f"{name}.lock", timeout=0):
                yield index
                return
        time.sleep(SECONDS_BETWEEN_TRIES)

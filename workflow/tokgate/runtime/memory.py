"""Returning freed memory to the system between the stages of a job."""

import ctypes


def release_free_memory() -> None:
    """Make glibc give back what it has kept for reuse. Other C libraries keep little."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

"""Log warnings and progress as plain lines, which suit both a terminal and a job's log file."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("tokgate")

NEVER_CUT = {"never_cut": True}  # the `extra` of a warning that a long list of them must not hide
SECONDS_BETWEEN_LINES = 2.0
SECONDS_BETWEEN_HEARTBEATS = 15


class Progress:
    """A progress counter that logs at most one line every two seconds, so quick work logs none."""

    def __init__(self, label: str, unit: str, total: float | None = None) -> None:
        self._label = label
        self._suffix = f"of {total:,.0f} {unit}" if total else unit
        self._done = 0.0
        self._last_line = time.monotonic()

    def advance(self, amount: float) -> None:
        """Record that `amount` more units are done, and log the total if a line is due."""
        self._done += amount
        if (now := time.monotonic()) - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info("%s: %s %s", self._label, f"{self._done:,.0f}", self._suffix)


@contextmanager
def heartbeat(label: str) -> Iterator[None]:
    """Log the elapsed time every 15 seconds, around a call that reports no progress of its own."""
    finished = threading.Event()
    started = time.monotonic()

    def beat() -> None:
        while not finished.wait(SECONDS_BETWEEN_HEARTBEATS):
            log.info("%s: %.0f s so far", label, time.monotonic() - started)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def show_messages() -> None:
    """Send the package's messages to standard error. Only commands call this."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Prefixed())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False


class _Prefixed(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"tokgate: {level}{record.getMessage()}"

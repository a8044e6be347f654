"""A Snakemake logger that shows how far a run has come, in place of a page for each job."""

import logging
import threading
import time
from typing import Any, ClassVar

from rich.console import Console
from rich.live import Live
from rich.text import Text
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

MAX_RUNNING = 6
SLOW_TO_PREPARE = ("conda", "singularity")  # the modules that work before the first job starts
FIRST_LINE_SECONDS = 5
SLOWEST_LINE_SECONDS = 600


class LogHandler(LogHandlerBase):
    """Shows progress: redrawn in place on a terminal, or appended to a file at intervals."""

    # Snakemake's own errors, held back in case a job's log says it better.
    errors: ClassVar[list[str]] = []

    writes_to_stream = True
    writes_to_file = False
    has_filter = True
    has_formatter = False
    needs_rulegraph = False

    def __post_init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._has_failed = False
        self._last_remark: str | None = None
        self._started = time.monotonic()
        self._done = self._total = 0
        self._running: dict[int, tuple[str, float]] = {}
        self._over = threading.Event()
        self._painter = threading.Thread(
            target=self._redraw if self._console.is_interactive else self._add_lines, daemon=True
        )

    def emit(self, record: logging.LogRecord) -> None:
        """Take note of one of Snakemake's events, and print it if the user needs to see it."""
        facts: dict[str, Any] = vars(record)
        event = facts.get("event")
        if event == LogEvent.RUN_INFO and not self._total:
            self._total = facts["stats"]["total"]
            if not self.common_settings.quiet:
                self._painter.start()
        elif event == LogEvent.JOB_INFO:
            name = " ".join([facts["rule_name"], *facts["wildcards"].values()])
            self._running[facts["jobid"]] = name, time.monotonic()
        elif event == LogEvent.JOB_FINISHED:
            self._running.pop(facts["job_id"], None)
        elif event == LogEvent.PROGRESS:
            self._done, self._total = facts["done"], facts["total"]
        elif record.levelno >= logging.ERROR:
            self._running.pop(facts.get("jobid", -1), None)
            self.errors.append(self.format(record))
            self._has_failed = True
        elif event is None and not self._has_failed:  # after that, it only tells of its cleaning up
            if record.levelno > logging.INFO or record.module in SLOW_TO_PREPARE:
                self._print(self.format(record))
            else:
                self._last_remark = self.format(record)

    def close(self) -> None:
        """Stop the display, and print how many jobs were done, or else why there were none."""
        if not self._over.is_set():
            self._over.set()
            if self._painter.is_alive():
                self._painter.join()
                self._print(self._headline())
            elif self._last_remark and not (self._total or self._has_failed):
                self._print(self._last_remark)
        super().close()

    def _print(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def _headline(self) -> str:
        return f"{self._done} of {self._total} jobs done in {_since(self._started)}"

    def _jobs(self) -> list[str]:
        running = [f"{name} ({_since(start)})" for name, start in [*self._running.values()]]
        more = len(running) - MAX_RUNNING
        return [*running[:MAX_RUNNING], *([f"{more} more"] if more > 0 else [])]

    def _redraw(self) -> None:
        def picture() -> Text:
            return Text("\n  ".join([self._headline(), *self._jobs()]), no_wrap=True)

        with Live(console=self._console, get_renderable=picture, transient=True):
            self._over.wait()

    def _add_lines(self) -> None:
        self._print(f"{self._total} {'job' if self._total == 1 else 'jobs'} to run")
        while True:
            pause = max((time.monotonic() - self._started) / 2, FIRST_LINE_SECONDS)
            if self._over.wait(min(pause, SLOWEST_LINE_SECONDS)):
                return
            self._print(f"{self._headline()}; running: {', '.join(self._jobs()) or 'none'}")


def _since(moment: float) -> str:
    minutes, seconds = divmod(int(time.monotonic() - moment), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"

"""`python -m tokgate job`: run one job of the plan, with all its output in its log."""

import argparse
import faulthandler
import json
import logging
import os
import resource
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from tokgate.errors import EXPECTED, describe
from tokgate.proofs.plan import Plan
from tokgate.proofs.proof import Job
from tokgate.proofs.proving import run_and_prove
from tokgate.runtime.progress import log, show_messages
from tokgate.storage.serialization import digest

RUN_FOLDER = "TOKGATE_RUN"  # the environment variable that names it
PLAN = "plan.jsonl"
ERROR = "tokgate: error: "
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class _Events(logging.Handler):
    """Tells Snakemake's process of a job's start, warnings and end, in a file of JSON lines."""

    def __init__(self, path: Path) -> None:
        super().__init__(logging.WARNING)
        self._path = path
        path.unlink(missing_ok=True)  # that of an earlier attempt

    def add(self, **event: object) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(event) + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.add(warning=record.getMessage(), never_cut=hasattr(record, "never_cut"))


def run_job(arguments: list[str]) -> int:
    """Run the job that a rule's shell command names, and return its exit status."""
    parser = argparse.ArgumentParser(prog="tokgate job")
    parser.add_argument("name", nargs="+", help="the step, and the values of its wildcards")
    parser.add_argument("--output", type=Path, nargs="+", required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--memory", type=int)
    given = parser.parse_args(arguments)
    if RUN_FOLDER not in os.environ:
        parser.error("only Snakemake can start a job; name its output as a target of `tokgate run`")
    folder, terminal = Path(os.environ[RUN_FOLDER]), os.dup(2)
    events = _Events(folder / f"{digest(str(given.output[0]))}.events")
    try:
        facts = {"output": str(given.output[0]), "log": str(given.log), "memory": given.memory}
        events.add(name=" ".join(given.name), **facts)
        with given.log.open("wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        _run_logged(given, folder / PLAN, events)
    except (Exception, KeyboardInterrupt) as error:
        expected = isinstance(error, (*EXPECTED, KeyboardInterrupt))
        message = describe(error) if expected else f"unexpected {describe(error)}; see {given.log}"
        stack = "" if expected else "".join(traceback.format_tb(error.__traceback__))
        with suppress(OSError):  # the disk is full
            os.write(2, f"{stack}{ERROR}{message}\n".encode(errors="backslashreplace"))
        try:
            events.add(error=message)
        except OSError:
            os.write(terminal, f"{ERROR}{message}\n".encode(errors="backslashreplace"))
        return 1
    events.add(finished=True)
    return 0


def _run_logged(given: argparse.Namespace, plan: Path, events: _Events) -> None:
    os.environ["RAYON_NUM_THREADS"] = str(given.threads)  # Snakemake does not set this one
    started = time.monotonic()
    faulthandler.enable()
    show_messages()
    log.addHandler(events)
    line = Plan.line_of(plan, given.output[0])
    job = Job.model_validate(line["job"])
    events.add(name=job.name)
    if given.memory:
        log.info("started with %d MB of memory", given.memory)
    run_and_prove(Plan(plan, Path(line["root"])), line, given.threads)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 1e6
    log.info(
        "finished in %.1f s, with a peak of %.0f MB of memory", time.monotonic() - started, peak
    )

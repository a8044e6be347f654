"""`python -m tokgate job`: run one planned job, with all its output in its log."""

import argparse
import faulthandler
import json
import os
import resource
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from tokgate.errors import EXPECTED, describe
from tokgate.flow.logs import FINISHED, STARTED
from tokgate.progress import log, show_messages

RSS_UNIT = 1 if sys.platform == "darwin" else 1024

_HOMES = {
    "text_jobs": ("demo", "list_remote", "hash_local", "parallel", "premiums", "corpus"),
    "train_jobs": ("tokenizer",),
    "pack_jobs": ("stage", "pack", "roundtrip", "pack_gate"),
    "result_jobs": ("measure", "table", "gate", "provenance", "report"),
}


def run_job(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tokgate job")
    parser.add_argument("job", type=json.loads)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--memory", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    given = parser.parse_args(arguments)
    terminal = os.dup(2)
    try:
        with given.log.open("wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        _run(given)
    except (Exception, KeyboardInterrupt) as error:
        expected = isinstance(error, (*EXPECTED, KeyboardInterrupt))
        message = describe(error) if expected else f"unexpected {describe(error)}; see {given.log}"
        line = f"tokgate: error: {message}\n"
        try:
            stack = "" if expected else "".join(traceback.format_tb(error.__traceback__))
            os.write(2, (stack + line).encode(errors="backslashreplace"))
        except OSError:  # the disk is full, so the log cannot carry it
            os.write(terminal, line.encode(errors="backslashreplace"))
        return 1
    return 0


def _run(given: argparse.Namespace) -> None:
    os.environ["RAYON_NUM_THREADS"] = str(given.threads)  # Snakemake does not set this one
    started = time.monotonic()
    faulthandler.enable()
    show_messages()
    log.info(STARTED.format(memory=given.memory))
    step = given.job["step"]
    home = next(module for module, steps in _HOMES.items() if step in steps)
    handler = getattr(import_module(f"tokgate.flow.{home}"), step)
    settings = {key: value for key, value in given.job["settings"].items() if key != "stamp"}
    handler(threads=given.threads, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 1e6
    log.info("%s %.1f s, with a peak of %.0f MB", FINISHED, time.monotonic() - started, peak)

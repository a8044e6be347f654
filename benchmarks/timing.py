"""Timing whole processes side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[object]

TOKGATE = (sys.executable, "-m", "tokgate")
_HERE = Path(__file__).resolve().parent
PEER = (_HERE.parent / ".venv-bench/bin/python", _HERE / "peers.py")

# The main environment has tokenizers 1.x, and the other two have 0.23.
TOKGATE_ON_023 = (_HERE.parent / ".venv-peers/bin/python", "-m", "tokgate")
PEER_ON_1X = (sys.executable, _HERE / "peers.py")


def released(commit: str, scratch: Path) -> Command:
    """The tokgate of an earlier commit. `COMMIT@0.23` runs it with that version of tokenizers."""
    commit, _, on_023 = commit.partition("@")
    archive = subprocess.check_output(["git", "-C", _HERE.parent, "archive", commit])
    scratch.mkdir()
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return ("env", f"PYTHONPATH={scratch / 'workflow'}", *(TOKGATE_ON_023 if on_023 else TOKGATE))


class Usage(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def run(command: Command, cores: int, **environment: str) -> Usage:
    """The process is held to `cores`, whatever threads it starts."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=output,
            stderr=output,
            env=os.environ | environment,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode(errors='replace')[-2000:]}")
    return Usage(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def show(name: str, usage: Usage, megabytes: float) -> None:
    figures = f"{usage.wall:>8.2f}{usage.cpu:>8.2f}{usage.peak_mb:>9.0f}"
    print(f"{name:<44}{figures}{megabytes / usage.cpu:>10.1f}", flush=True)


def compare(
    commands: Mapping[str, Command], megabytes: float, cores: Sequence[int], repeats: int
) -> None:
    """Rounds take the commands in turn, so a slow spell hits them all. Prints medians."""
    title = f"{megabytes:.0f} MB, median of {repeats}"
    print(f"\n{title:<44}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'MB/CPU s':>10}", flush=True)
    cases = {f"{name}, {n} core(s)": (line, n) for name, line in commands.items() for n in cores}
    earlier = [{name: run(*case) for name, case in cases.items()} for _ in range(repeats - 1)]
    for name, case in cases.items():  # the last round prints as it goes, since peers take long
        columns = zip(*(results[name] for results in earlier), run(*case), strict=True)
        show(name, Usage(*map(statistics.median, columns)), megabytes)

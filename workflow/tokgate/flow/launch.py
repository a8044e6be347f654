"""The Snakefile's side of the package. `workflow` is Snakemake's, which is never imported here."""

import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tokgate.config.loading import load_study
from tokgate.config.source import Source
from tokgate.errors import EXPECTED, describe
from tokgate.flow import layout
from tokgate.flow.logs import messages_since
from tokgate.flow.plan import Plan
from tokgate.flow.resources import Resources
from tokgate.threads import usable_cores

QUIET = "TOKGATE_RUN"  # set by `tokgate run`, which prints the verdict itself
MOST_THREADS = 8
USABLE_MEMORY = 0.9


def one_of(names: Iterable[str]) -> str:
    """A wildcard constraint."""
    return "|".join(map(re.escape, names)) or "(?!)"


class Launch:
    def __init__(self, workflow: Any) -> None:
        self._started = time.time()
        settings = workflow.config_settings
        own = Path("config/config.yaml")
        files = settings.configfiles or [own if own.exists() else layout.bundled() / own]
        try:
            # Read again, since Snakemake's YAML takes the language code `no` for false.
            self.plan = Plan(load_study([Path(file) for file in files], settings.config))
            if workflow.is_main_process:
                self.plan.check_files()
        except EXPECTED as error:
            sys.exit(f"tokgate: error: {describe(error)}")
        self.conda = str(layout.bundled() / "envs" / "environment.yaml")
        threads = MOST_THREADS
        if workflow.is_main_process and workflow.local_exec:
            threads = min(MOST_THREADS, usable_cores())
            if "mem_mb" not in workflow.global_resources:
                workflow.register_resource("mem_mb", _memory_mb())
        self.resources = Resources(self.plan, threads)
        self.threads = self.resources.threads
        # Jobs use this Python, activated or not, unless conda supplies theirs. Snakemake drops
        # PYTHONPATH from conda jobs, so it travels under another name.
        python, path = sys.executable, os.environ.get("PYTHONPATH", "")
        if any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method):
            python, path = "python", str(_package_alone())
        os.environ.update(TOKGATE_PYTHON=python, TOKGATE_PYTHONPATH=path)

    def stays_on_login_node(self, *groups: Sequence[Source]) -> bool:
        remote = any(source.remote for sources in groups for source in sources)
        return remote and self.plan.study.offline_nodes

    def finish(self) -> None:
        self.explain()
        if QUIET in os.environ:
            return
        from tokgate.report.terminal import print_verdict

        for gate in layout.GATE, layout.PACK_GATE:
            if gate.exists() and gate.stat().st_mtime >= self._started:
                print_verdict(gate)

    def explain(self) -> None:
        """Bring this run's warnings and errors from the jobs' logs to the terminal."""
        for message in messages_since(self._started):
            print(message, file=sys.stderr)


def _memory_mb() -> int:
    """`-j32` makes Snakemake believe in 32 cores, and by itself it ignores memory."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, if there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(USABLE_MEMORY * free / 1e6)


def _package_alone() -> Path:
    """A folder with only this package, so that the conda environment's libraries are used."""
    link = Path(".snakemake/package/tokgate").absolute()
    package = Path(__file__).resolve().parents[1]
    if link.resolve() != package:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(package)
    return link.parent

"""Beginning and ending a run: its folder, its jobs' warnings and errors, and then the verdicts."""

import atexit
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any, ClassVar

from tokgate.flow import forking
from tokgate.flow.planner import STAMP, Planner
from tokgate.flow.runner import ERROR, RUN_FOLDER
from tokgate.proofs.gates import GATES
from tokgate.proofs.verdicts import verdict_on
from tokgate.report.terminal import print_verdict

MAX_MESSAGES = 8  # of each kind


class Outcome:
    """One run of Snakemake, with all the studies in it.

    Its `folder` has the plan, and a file of events for each job that has started.
    """

    latest: ClassVar["Outcome | None"] = None
    caller_concludes: ClassVar[bool] = False  # `tokgate run` ends a run itself

    @classmethod
    def of(cls, workflow: object, is_main_process: bool) -> "Outcome":
        """Return the outcome of this workflow's run."""
        if not cls.latest or cls.latest._workflow is not workflow:
            if is_main_process:
                os.environ[RUN_FOLDER] = str(STAMP.with_name(os.urandom(8).hex()))
                os.environ.pop(forking.ADDRESS, None)  # that of a run around this one
            cls.latest = cls(workflow)
        return cls.latest

    def __init__(self, workflow: object) -> None:
        self.folder = Path(os.environ[RUN_FOLDER]).absolute()
        self.planners: list[Planner] = []
        self.expected: list[Path] = []  # files that must exist after a run that succeeds
        self.is_concluded = False
        self._workflow, self._project, self._has_begun = workflow, Path.cwd(), False

    def begin(self) -> None:
        """Create the folder and renew the stamp, before the first job is planned."""
        if not self._has_begun:
            self._has_begun = True
            self.folder.mkdir(parents=True)
            STAMP.write_text(self.folder.name)  # Snakemake ignores a new date on the same bytes
            atexit.register(self._at_exit)

    def start_fork_server(self) -> None:
        """Start the server that small jobs are forked from, unless it is running."""
        if forking.ADDRESS not in os.environ:
            forking.start_server()

    def explain(self) -> None:
        """Say why results are rebuilt, once all jobs are planned."""
        for planner in self.planners if self._has_begun else ():
            planner.results.hashes.save()
            planner.explain()

    def finish(self, succeeded: bool) -> None:
        """End a plain Snakemake run, with status 1 if a gate has not passed."""
        if not self.caller_concludes and not self.conclude(succeeded) and succeeded:
            sys.exit(1)

    def _at_exit(self) -> None:
        """End a run that had no `onsuccess`: that of a module, or one with nothing to do."""
        is_well = self.is_concluded or self.conclude(None)
        if all(planner.host.runs_locally for planner in self.planners):  # or jobs may be queued
            shutil.rmtree(self.folder, ignore_errors=True)
        if not is_well:  # Python ignores `sys.exit` here
            logging.shutdown()
            sys.stdout.flush()
            os._exit(1)

    def conclude(self, succeeded: bool | None) -> bool:
        """Print the jobs' warnings and errors, then the verdicts. Return whether all is well.

        If it is not known whether the run `succeeded`, only a verdict that is no pass is printed.
        """
        self.is_concluded = True
        with chdir(self._project):
            if not any(planner.host.runs_jobs for planner in self.planners if self._has_begun):
                if any(planner.host.is_dry_run for planner in self.planners):
                    self.explain()
                return succeeded is not False
            for planner in self.planners:
                planner.results.hashes.save()
            for message in self.messages():
                print(message, file=sys.stderr)
            gates = [*self._requested_gates()]
        verdicts = [verdict_on(_from_here(gate)) for gate in gates if succeeded or gate.exists()]
        shown = [each for each in verdicts if succeeded or (each.rows and not each.passed)]
        for verdict in shown:
            print_verdict(verdict)
        if succeeded is not None and not shown:
            cause = (
                "none of the requested targets is a gate" if succeeded else "the run did not finish"
            )
            print(f"No verdict: {cause}.")
        missing = [path for path in self.expected if not path.exists() and succeeded is not False]
        for path in missing:
            print(f"{ERROR}{_from_here(path)} is not among the results", file=sys.stderr)
        return succeeded is not False and not missing and all(each.passed for each in verdicts)

    def _requested_gates(self) -> Iterator[Path]:
        """Yield the gates of this run. One that only `pack` needs is reported by `pack`."""
        started = {job["output"] for job in self._jobs()}
        for planner in self.planners:
            host, gates = planner.host, [name for name in GATES if name in planner.is_due]
            study_gate = [planner.root / name for name in GATES["gate.parquet"]]
            is_wanted = "report.html" in planner.is_due or host.is_target(study_gate)
            for name in gates if is_wanted else gates[-1:]:
                if str(planner.root / name) in started or not host.stops_early:
                    yield (planner.root / name).absolute()

    def _jobs(self) -> Iterator[dict[str, Any]]:
        """Yield what each job has reported, as `runner.py` writes it."""
        for path in sorted(self.folder.glob("*.events"), key=lambda path: path.stat().st_mtime):
            events = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
            if facts := {key: value for event in events for key, value in event.items()}:
                yield facts | {"warnings": [event for event in events if "warning" in event]}

    def has_job_errors(self) -> bool:
        """Return whether a job has started and not finished."""
        return any("finished" not in job for job in self._jobs())

    def messages(self) -> list[str]:
        """Return the warnings and then the errors of this run's jobs, each once."""
        jobs = [*self._jobs()]
        is_grave = {each["warning"]: each["never_cut"] for job in jobs for each in job["warnings"]}
        warnings = {f"tokgate: warning: {text}": grave for text, grave in is_grave.items()}
        errors = {job.get("error") or _killed(job): job for job in jobs if "finished" not in job}
        return [
            *_first([line for line, grave in warnings.items() if not grave], "warnings"),
            *(line for line, grave in warnings.items() if grave),
            *_first([f"{ERROR}{job['name']}: {text}" for text, job in errors.items()], "errors"),
        ]


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _first(messages: list[str], kind: str) -> list[str]:
    left = len(messages) - MAX_MESSAGES
    more = [f"tokgate: {left} more {kind} are in the jobs' logs"] if left > 0 else []
    return [*messages[:MAX_MESSAGES], *more]


def _killed(job: dict[str, Any]) -> str:
    asked = f" (it asked for {job['memory']} MB)" if job["memory"] else ""
    return (
        f"the job crashed or was killed. If its log, {job['log']}, shows no crash, it most likely "
        f"ran out of memory{asked} or time; give it more with --retries or --set-resources "
        "RULE:mem_mb=N"
    )

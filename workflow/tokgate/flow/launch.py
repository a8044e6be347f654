"""`Flow`, the Snakefile's side of the package: it loads the study, and serves the rules."""

import gc
import math
import mimetypes
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from snakemake.exceptions import IncompleteCheckpointException
from snakemake.io import ancient, local

from tokgate.config.project import bundled
from tokgate.errors import EXPECTED, describe
from tokgate.flow.host import Host
from tokgate.flow.jobs import RuleReader, VersionOf
from tokgate.flow.other_rules import OtherRules
from tokgate.flow.outcome import Outcome
from tokgate.flow.planner import STAMP, Planner
from tokgate.flow.resources import Estimates
from tokgate.flow.runner import ERROR, PLAN
from tokgate.proofs.origin import DEFAULT_CONFIG
from tokgate.runtime.libraries import library_version, pinned_versions
from tokgate.runtime.progress import log, show_messages
from tokgate.runtime.threads import usable_cores
from tokgate.settings.source import Source
from tokgate.steps.planning import Entry
from tokgate.text.listing import Listings

MAX_THREADS = 8
TOKGATE = 'PYTHONPATH="$TOKGATE_PYTHONPATH" "$TOKGATE_PYTHON" -P -m tokgate'

mimetypes.add_type("application/vnd.apache.parquet", ".parquet")  # for `snakemake --report`


class Flow:
    """One study within one run of Snakemake."""

    _made: ClassVar[dict[tuple[object, str], "Flow"]] = {}

    @classmethod
    def of(cls, workflow: Any, config: dict[str, Any], rules: Any, checkpoints: Any) -> "Flow":
        """Return the study's flow. A module's Snakefile is read again for each `use rule`."""
        host = Host(workflow, config)
        outcome = Outcome.of(workflow, host.is_main_process)
        with _refusing_bad_input(host, outcome):
            host.refuse_overrides()
            if (key := (outcome, repr(host.origin))) not in cls._made:
                cls._made[key] = cls(host, outcome, rules, checkpoints)
        return cls._made[key]

    def __init__(self, host: Host, outcome: Outcome, rules: Any, checkpoints: Any) -> None:
        if not log.handlers:
            show_messages()
        if not host.is_module:  # planning makes many objects and few cycles
            gc.set_threshold(100_000)
        if host.is_main_process and host.origin.falls_back_to_demo:
            log.warning(
                f"there is no {DEFAULT_CONFIG} here and no --configfile was given, so the demo "
                "config is used"
            )
        self.study, self.outcome = host.origin.load(), outcome
        self.results = host.origin.results
        self.listings = Listings()  # for the kinds of the sources, and never for their files
        self._host, self._checkpoints = host, checkpoints
        self._others = OtherRules(host, self.study)
        self._planner = Planner(host, self.study, self._others, outcome.folder / PLAN)
        self._estimates = Estimates(self.study, self.files_of_part)
        version_of = _choose_python(host.uses_conda)
        self._rules = RuleReader(rules, self.study, host.origin.results, version_of)
        outcome.planners.append(self._planner)

    def due(self, rule: str, step: str | None = None) -> Callable[[Any], Any]:
        """Return the input function that plans a rule's jobs, and starts those that are due.

        The rule runs the step of its own name, unless another is given.
        """
        self._rules.steps[rule] = step or rule

        def stamp(wildcards: Any) -> Any:
            is_due = False
            if self._host.is_main_process:  # a cluster's node reads the plan that was made for it
                with _refusing_bad_input(self._host, self.outcome):
                    self.outcome.begin()
                    is_due = self._planner.plan(self._rules.job(rule, wildcards))
                    if is_due and self._host.runs_jobs and not self._host.deploys_software:
                        self.outcome.start_fork_server()
            return _stamp(is_due)

        return stamp

    def due_unless_present(self, files: Iterable[str]) -> Any:
        """Return an input that starts a job if a file is missing, which Snakemake overlooks."""
        self.outcome.begin()
        return _stamp(not all(Path(file).exists() for file in files))

    def after(self, sources: Iterable[Source] | None, *files: str | Path | None) -> list[Any]:
        """Return the files of these sources, and of `files`, that the user's own rules make."""
        with _refusing_bad_input(self._host, self.outcome):
            found = self._others.before(sources or ()) + self._others.among(filter(None, files))
        return [*map(local, found)]  # a module's prefix does not apply to the config's paths

    def parts(self, dataset: str) -> dict[str, list[Entry]]:
        """Return a dataset's parts by their names, with their files if it has `part_bytes`."""
        settings = self.study.datasets[dataset]
        if not settings.part_bytes:
            return {f"{number:05d}": [] for number in range(settings.parts or 1)}
        if not self._host.is_main_process:
            return {}
        with _refusing_bad_input(self._host, self.outcome):
            wait = lambda: self._checkpoints.list_dataset.get(dataset=dataset)  # noqa: E731
            return self._planner.parts_of(dataset, wait)

    def files_of_part(self, wildcards: Any) -> list[Entry]:
        """Return the files of one part, if its dataset has `part_bytes`."""
        is_listed = self.study.datasets[wildcards.dataset].part_bytes
        return self.parts(wildcards.dataset).get(wildcards.part, []) if is_listed else []

    def urls_of_part(self, wildcards: Any) -> dict[str, str]:
        """Return the URLs, with their commits, of a part's files on the Hugging Face Hub."""
        files = [each for each in self.files_of_part(wildcards) if each["path"].startswith("hf://")]
        return self._planner.pinned_urls(wildcards.dataset, files) if files else {}

    def expect(self, path: str) -> None:
        """Note a file that no job promises, so that a run fails without it if it is a target."""
        file = self._host.origin.results / path
        if self._host.runs_jobs and self._host.is_target([file]):
            self.outcome.expected.append(file.absolute())

    def command(self, step: str) -> str:
        """Return the shell command that runs a step. The job finds its arguments in the plan."""
        words = f"{TOKGATE} job {step} {{wildcards:q}} --output {{output:q}} --log {{log:q}}"
        is_sized = hasattr(Estimates, step)
        return words + (" --threads {threads} --memory {resources.mem_mb}" if is_sized else "")

    def resources(self, step: str) -> dict[str, Callable[..., int]]:
        """Return a step's `mem_mb` and `runtime`, which each retry doubles."""
        estimate = getattr(self._estimates, step)

        def mem_mb(wildcards: Any, input: Any, attempt: int) -> int:
            return int(math.ceil(estimate(wildcards, input).memory_mb) << attempt - 1)

        def runtime(wildcards: Any, input: Any, attempt: int) -> int:
            return int(math.ceil(estimate(wildcards, input).minutes) << attempt - 1)

        return {"mem_mb": mem_mb, "runtime": runtime}

    def threads(self, step: str) -> Callable[..., int]:
        """Return a step's `threads`. Snakemake itself would believe `-j32` on two cores."""

        def threads(wildcards: Any, input: Any) -> int:
            cores = usable_cores() if self._host.runs_locally else MAX_THREADS
            return int(
                min(getattr(self._estimates, step)(wildcards, input).threads, cores, MAX_THREADS)
            )

        return threads


def _stamp(is_due: bool) -> Any:
    return local(str(STAMP) if is_due else ancient(str(STAMP)))


@contextmanager
def _refusing_bad_input(host: Host, outcome: Outcome) -> Iterator[None]:
    """End the run with a one-line error, where Snakemake would print a traceback.

    A config that is refused still becomes the one that `tokgate gate` holds the results to, or an
    earlier pass would seem to be its verdict.
    """
    try:
        yield
    except EXPECTED as error:
        if host.is_main_process and not host.is_dry_run and host.origin.results.is_dir():
            with suppress(OSError):  # the error may be that the results cannot be written
                host.origin.record()
        outcome.is_concluded = True
        print(ERROR + describe(error), file=sys.stderr)  # after a checkpoint, `exit` would lose it
        sys.exit(1)
    except IncompleteCheckpointException:
        raise
    except Exception:  # Snakemake would drop the job, and take its old outputs for sources
        outcome.is_concluded = True
        traceback.print_exc()
        sys.exit(1)


def _choose_python(uses_conda: bool) -> VersionOf:
    """Tell the jobs which Python to use, and return the versions of its libraries.

    They use this Python, whether or not it is activated, unless conda supplies theirs. Snakemake
    drops PYTHONPATH from conda jobs, so it travels under another name.
    """
    if uses_conda:
        os.environ.update(TOKGATE_PYTHON="python", TOKGATE_PYTHONPATH=str(_package_alone()))
        return pinned_versions(bundled() / "envs" / "requirements.txt")
    path = os.environ.get("PYTHONPATH", "")
    os.environ.update(TOKGATE_PYTHON=sys.executable, TOKGATE_PYTHONPATH=path)
    return library_version


def _package_alone() -> Path:
    """Return a folder with only this package, so that jobs use conda's libraries."""
    link = Path(".snakemake/package/tokgate").absolute()
    package = Path(__file__).resolve().parents[1]
    if link.resolve() != package:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(package)
    return link.parent

"""Deciding from the proofs which jobs are due, while Snakemake builds its job graph."""

import importlib.util
import os
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokgate.analysis.gate import failures
from tokgate.config.study import Study
from tokgate.errors import TokgateError, abbreviated
from tokgate.flow.host import Host
from tokgate.flow.other_rules import OtherRules
from tokgate.flow.preflight import Preflight
from tokgate.flow.resources import usable_memory_mb
from tokgate.freezing.replacing import REPLACED, has_shards, is_copy_of
from tokgate.pack.datasets.staging import has_origins
from tokgate.proofs.gates import GATES, leftovers
from tokgate.proofs.plan import Plan
from tokgate.proofs.proof import Job, flat
from tokgate.proofs.results import Results
from tokgate.proofs.staleness import reasons_to_rebuild
from tokgate.runtime.progress import log
from tokgate.settings.source import without_revision
from tokgate.steps.planning import Entry, divide_dataset
from tokgate.storage.serialization import digest
from tokgate.storage.tables import read_table

# Each run rewrites this file, so it is newer than any output. A job that is due has it as a plain
# input, and any other as an `ancient` one.
STAMP = Path(".snakemake/tokgate/proof_is_outdated")
MAX_CAUSES = 5
SECONDS_BETWEEN_SAVES = 2


class Planner:
    """The decisions about one study's jobs in one run."""

    def __init__(self, host: Host, study: Study, others: OtherRules, plan: Path) -> None:
        self.host, self.root, self.results = host, host.origin.results, Results(host.origin.results)
        self.is_due: dict[str, bool] = {}  # by the results of the jobs planned so far
        self._study, self._others, self._plan = study, others, Plan(plan, self.root, is_new=True)
        self._facts: dict[str, object] = {
            "config": digest(study.model_dump(mode="json")),
            "stated": study.stated,
        }
        self._facts["config_keys"] = study.config_keys
        self._preflight = Preflight(study, self.root, self.results.listings, others.is_generated)
        self._checked: set[str | None] = set()  # the datasets and packs, and None for the study
        self._divisions: dict[str, dict[str, list[Entry]]] = {}
        self._urls: dict[str, dict[str, str]] = {}

    def plan(self, job: Job) -> bool:
        """Add a job to the plan, and return whether it is due."""
        if job.result in self.is_due:
            return self.is_due[job.result]
        outputs = [self.root / name for name in flat(job.outputs)]
        reason = next(reasons_to_rebuild(self.results, job), None)
        if job.result == "gate.parquet":
            self._preflight.warn_of_abandoned_shards()
        if job.result in GATES:
            reason = reason or self._reason_to_judge_again(job.result)
        is_forced = self.host.is_forced(self.root / job.result, outputs)
        if job.step == "stage" and not reason and self._is_forced_to_get_origins(job):
            is_forced = True
        is_due = bool(reason) or is_forced
        if is_due or (self.host.only_touches and not self.host.is_module):
            self._refuse_early(job)
        if self.host.runs_jobs:
            if not self.is_due:
                self._begin()
            # Snakemake would take an output with a future date, or too coarse a one, for current.
            for path in (path for path in outputs if is_due and path.exists()):
                if path.stat().st_mtime >= STAMP.stat().st_mtime:
                    os.utime(path, (STAMP.stat().st_mtime - 2,) * 2)
        self._plan.add(job, reason=reason, is_forced=is_forced, **self._facts)
        self.results.hashes.save(at_most_every=SECONDS_BETWEEN_SAVES)
        self.is_due[job.result] = is_due
        return is_due

    def _is_forced_to_get_origins(self, stage: Job) -> bool:
        """Return whether a part is forced, and its text was staged without origins."""
        name = stage.wildcards["dataset"]
        receipts = (self.root / "parts" / name).glob("*/*.json")
        is_forced = any(self.host.is_forced(path, [path]) for path in receipts)
        return is_forced and not has_origins(self.root / stage.result)

    def _begin(self) -> None:
        self.host.origin.record()
        if not self.host.is_module:
            if self.host.runs_locally:
                self.host.limit_memory(usable_memory_mb())
            if unknown := self.host.unknown_rules_with_resources():
                log.warning(
                    f"no rule is named {abbreviated(unknown)}, so its --set-resources or "
                    "--set-threads has no effect; see --list-rules"
                )

    def _reason_to_judge_again(self, gate: str) -> str | None:
        """A failed gate is always due, because only a run that has a job can exit 1."""
        proof = self.results.proof(gate)
        for name, fingerprint in proof.plan if proof else ():
            if not (other := self.results.proof(name)) or other.job.fingerprint != fingerprint:
                return f"{self.root / name} is not what the gate was judged on"
        for path in (
            path for files in leftovers(self.results, self._study).values() for path in files
        ):
            return f"{path} is left over from an earlier config"
        return "the gate failed" if failures(read_table(self.root / gate, "gate")) else None

    def _refuse_early(self, job: Job) -> None:
        if self.host.only_touches:
            raise TokgateError(
                "--touch cannot bring tokgate's results up to date, because their contents are "
                "checked, and not their dates"
            )
        if not (self.host.runs_jobs or self.host.is_dry_run):
            return
        if None not in self._checked:
            self._checked |= {None, *self._study.gated}
            self._require_torch()
            path = self._study.parallel.articles
            if path and not (Path(path).expanduser().is_file() or self._others.among([path])):
                raise TokgateError(f"parallel.articles: {path} is not a local file")
            self._preflight.check_study(may_fetch=self.host.runs_jobs)
        if (dataset := job.wildcards.get("dataset")) and dataset not in self._checked:
            self._checked.add(dataset)
            self._preflight.check_dataset(dataset)
        if job.step == "part" and (pack := posixpath.dirname(job.result)) not in self._checked:
            self._checked.add(pack)
            names = job.wildcards["dataset"], job.wildcards["tokenizer"]
            self._preflight.check_packing(*names, may_fetch=self.host.runs_jobs)

    def _require_torch(self) -> None:
        if any(trial.model == "decoder" for trial in self._study.trials.values()):
            if self.host.uses_conda:
                raise TokgateError("trials: the environment of --sdm conda has no PyTorch")
            if not importlib.util.find_spec("torch"):
                raise TokgateError(
                    "trials: PyTorch is not installed; run pip install 'tokgate[trial]'"
                )

    def parts_of(self, name: str, wait: Callable[[], Any]) -> dict[str, list[Entry]]:
        """Divide a dataset that has `part_bytes`. If jobs must make or list its files, `wait`."""
        if name not in self._divisions:
            dataset = self._study.datasets[name]
            if not all(map(self._preflight.is_ready, dataset.all_text)):
                wait()
                self.results = Results(self.root)  # jobs have run since the last look
            try:
                self._divisions[name] = divide_dataset(self.results.listings, dataset)
            except TokgateError as error:
                raise TokgateError(f"datasets.{name}: {error}") from None
        return self._divisions[name]

    def pinned_urls(self, dataset: str, files: list[Entry]) -> dict[str, str]:
        """Return the URLs, with their commits, of a part's files on the Hugging Face Hub."""
        if dataset not in self._urls:
            listings = map(self.results.listings, self._study.datasets[dataset].all_text)
            paths = (file.path for each in listings for file in each.recorded_files())
            self._urls[dataset] = {without_revision(path): path for path in paths}
        return {file["path"]: self._urls[dataset][file["path"]] for file in files}

    def explain(self) -> None:
        """Say why results that exist are rebuilt. A dry run also warns of ids that may change."""
        plan, causes = self._plan, dict[str, str]()
        for result, line in plan.lines.items() if any(self.is_due.values()) else ():
            is_first = not any(map(self.is_due.get, line["job"]["needs"]))
            if line["reason"] and is_first and (self.root / result).exists():
                causes.setdefault(line["reason"], result)
        for reason, result in [*causes.items()][:MAX_CAUSES]:
            log.info("rerunning %s: %s", plan.job(result).name, reason)
        if self.host.is_dry_run:
            self._warn_of_ids()

    def _warn_of_ids(self) -> None:
        at_risk = dict[str, list[str]]()
        for name, settings in self._study.tokenizers.items():
            result = f"tokenizers/{name}"
            is_kept = settings.imported and is_copy_of(settings.named_files(), self.root / result)
            if (cause := self._plan.cause(result)) and not is_kept and has_shards(self.root, name):
                at_risk.setdefault(cause, []).append(name)
        for cause, names in at_risk.items():
            log.warning(
                f"token ids may change: {abbreviated(names, 8)} may be rebuilt and then no longer "
                f"match its shards, because {cause}. To keep the ids, undo that and use "
                f"`tokgate freeze`. A tokenizer that does change is kept in {self.root / REPLACED}"
            )

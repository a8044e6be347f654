"""What is particular to a gate's job: it vouches for every job before it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tokgate.errors import EXPECTED, TokgateError, abbreviated, describe
from tokgate.proofs.plan import Plan
from tokgate.proofs.proof import Job
from tokgate.proofs.results import Results
from tokgate.proofs.staleness import reasons_to_rebuild, unproven
from tokgate.steps import step_named
from tokgate.storage.serialization import canonical, digest

if TYPE_CHECKING:  # every job imports this module, and only the gates' jobs need the whole config
    from tokgate.config.study import Study

# Each gate's result, and the files that must go when it no longer holds.
GATES = {
    "gate.parquet": ("gate.passed", "gate.parquet", "choice.parquet", "report.html"),
    "pack_gate.parquet": ("pack_gate.passed", "pack_gate.parquet"),
}


def withdraw(results: Results, job: Job, config: str) -> None:
    """Delete the gates that a job is about to outdate, in case the run then fails.

    `config` is the hash of the run's config. A gate that was judged on another one goes too.
    """
    for gate, files in GATES.items():
        proof = results.proof(gate) if (results.root / gate).exists() else None
        is_outdated = proof and (
            job.result in dict(proof.plan) or digest(proof.job.params.get("study")) != config
        )
        for name in files if is_outdated or job.result == gate else ():
            (results.root / name).unlink(missing_ok=True)
        if not proof:
            (results.root / gate).with_suffix(".passed").unlink(missing_ok=True)
    if job.result in GATES:  # or another job would take its new table for the outdated one
        results.proof_path(job.result).unlink(missing_ok=True)


def checked_plan(results: Results, plan: Plan, gate: Job) -> list[tuple[str, str]]:
    """Return what a gate rests on, once all of it is current and nothing else is left over."""
    from tokgate.config.study import Study

    study = Study.model_validate(gate.params["study"])
    planned = [(name, plan.job(name).fingerprint) for name in plan.upstream(gate.result)]
    if reasons := [*dict.fromkeys(outdated_jobs(results, planned, study))]:
        raise TokgateError(f"the gate cannot be judged, because {abbreviated(reasons)}; run again")
    for result, files in leftovers(results, study).items():
        for path in *files, results.proof_path(result):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # an export has a folder of its own, which is empty in the end
                path.parent.rmdir()
    return planned


def outdated_jobs(
    results: Results, planned: Sequence[tuple[str, str]], study: "Study"
) -> Iterator[str]:
    """Yield each way in which the planned jobs' results are not current.

    Library versions are not compared, so that a verdict can be had in another environment.
    """
    stale, parts = set[str](), dict[str, dict[str, object]]()
    for name, fingerprint in planned:
        if not (proof := results.proof(name)):
            found = [unproven(results, name)]
        elif proof.job.fingerprint != fingerprint:
            found = [f"{results.root / name} was built with other settings or inputs"]
        else:
            step = step_named(proof.job.step)
            versions = step.component_versions(proof.job.params | proof.job.inputs)
            job = proof.job.model_copy(
                update={"version": step.version, "component_versions": versions}
            )
            found = [*reasons_to_rebuild(results, job, stale)]
            if job.step == "part" and job.params.get("files"):
                own = parts.setdefault(job.wildcards["dataset"], {})
                own[job.wildcards["part"]] = job.params["files"]
        if found or not stale.isdisjoint(proof.job.needs if proof else ()):
            stale.add(name)
        yield from found
    if not stale:
        yield from _changed_divisions(results, study, parts)


def _changed_divisions(
    results: Results, study: "Study", parts: dict[str, dict[str, object]]
) -> Iterator[str]:
    """A file may have come after a dataset was divided, and before its source was hashed."""
    from tokgate.steps.planning import divide_dataset

    for name, dataset in study.datasets.items():
        try:
            is_divided = name in parts and dataset.part_bytes
            if is_divided and canonical(divide_dataset(results.listings, dataset)) != canonical(
                parts[name]
            ):
                yield f"the files of datasets.{name} are no longer those that were packed"
        except EXPECTED as error:
            yield f"datasets.{name}: {describe(error)}"


def leftovers(results: Results, study: "Study") -> dict[str, list[Path]]:
    """Return the files of each blend, export and table that the config no longer asks for.

    They would pass for present results. A table that has no proof may be the user's own, and stays.
    """
    from tokgate.pack.formats.megatron import BLEND_FILES
    from tokgate.pack.formats.snapshot import BLEND_SNAPSHOT
    from tokgate.settings.stages import EXPORT_FOLDER

    tables = {
        f"{kind}.parquet" for kind, is_wanted in study.optional_tables.items() if not is_wanted
    }
    found = {name: [results.root / name] for name in sorted(tables) if results.proof(name)}
    for name, tokenizer in study.packs(study.datasets):
        dataset, pack = study.datasets[name], f"packed/{name}/{tokenizer}"
        folder = results.root / pack
        if not dataset.is_blend:
            found[f"{pack}/blend.parquet"] = [
                folder / f for f in ("blend.parquet", BLEND_SNAPSHOT, *BLEND_FILES)
            ]
        if not (dataset.export or EXPORT_FOLDER in (dataset.sources or dataset.languages or ())):
            found[f"{pack}/{EXPORT_FOLDER}"] = sorted((folder / EXPORT_FOLDER).glob("*"))
    return {result: [path for path in paths if path.is_file()] for result, paths in found.items()}

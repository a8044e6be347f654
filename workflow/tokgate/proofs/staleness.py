"""Deciding whether a stored result is current, and saying in words why it is not."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tokgate.errors import abbreviated
from tokgate.proofs.proof import Job, Proof, flat, without_absent
from tokgate.proofs.results import Results
from tokgate.steps import step_named
from tokgate.steps.step import call
from tokgate.storage.serialization import canonical


def reasons_to_rebuild(results: Results, job: Job, stale: Collection[str] = ()) -> Iterator[str]:
    """Yield the ways in which a result differs from what `job` would give now.

    The cheapest comparisons come first. Inputs that are known to be `stale` are not compared.
    """
    proof = results.proof(job.result)
    if proof is None:
        yield unproven(results, job.result)
    elif reason := _job_difference(results.root / job.result, proof, job):
        yield reason
    else:
        yield from _file_changes(results, proof, job)
        yield from _input_changes(results, proof, stale)


def unproven(results: Results, result: str) -> str:
    """Say why a result that has no proof is not current."""
    if (path := results.root / result).exists():
        return f"{path} has no proof (the record of what it was built from)"
    return f"{path} has not been built"


def _job_difference(path: Path, proof: Proof, new: Job) -> str | None:
    """Say how the job that made a result differs from the one that is asked for."""
    old = proof.job
    if old.step == new.step and old.version != new.version:
        return f"{path} was built by another version of tokgate"
    if keys := differences(without_absent(old.params), without_absent(new.params)):
        keys = [key.removeprefix("study.") for key in keys]
        return f"the settings of {path} have changed: {abbreviated(keys)}"
    if old.component_versions != new.component_versions:
        return f"{path} was built by another version of tokgate"
    for name, version in new.libraries.items():
        if old.libraries.get(name) != version:
            return f"the version of {name} changed from {old.libraries.get(name)} to {version}"
    has_outputs = proof.files.keys() >= set(flat(new.outputs))
    if (old.step, without_absent(old.inputs)) != (
        new.step,
        without_absent(new.inputs),
    ) or not has_outputs:
        return f"the config now gives {path} different inputs or outputs"
    return None


def _file_changes(results: Results, proof: Proof, job: Job) -> Iterator[str]:
    step = step_named(job.step)
    if step.sources_are_given:
        present = {name: Path(name) for name in proof.sources if Path(name).is_file()}
    else:
        present = results.sources_of(job)
    yield from (f"{name} {fate}" for name, fate in results.compare(proof.sources, present))
    is_intact = True
    for name, fate in results.alterations(proof):
        is_intact = False
        yield f"{results.root / name} {fate}"
    if (check := step.extra_staleness_check) and is_intact:
        yield from filter(None, [call(check, results.listings, job.arguments(results.root))])


def _input_changes(results: Results, proof: Proof, stale: Collection[str]) -> Iterator[str]:
    for name, recorded in proof.inputs.items():
        needed = results.proof(name)
        if name in stale or (needed and results.has_fingerprint(needed, proof.job, recorded)):
            continue
        altered = results.alterations(needed) if needed else ()
        changes = [f"{results.root / file} {fate}" for file, fate in altered]
        yield from changes or [f"{results.root / name} has changed"]


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Return the dotted keys at which two JSON values differ."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return [] if canonical(old) == canonical(new) else [key]
    found: list[str] = []
    for name in sorted(old.keys() | new.keys()):
        inner = f"{key}.{name}" if key else name
        in_both = name in old and name in new
        found += differences(old[name], new[name], inner) if in_both else [inner]
    return found

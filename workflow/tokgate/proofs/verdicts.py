"""The verdict: whether a stored gate holds for the present config, sources and results.

It compares the config with the one that the gate was judged on, and each job that the gate's proof
lists with that job's own proof. So it does not depend on Snakemake having run all that was due.
"""

from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from tokgate.analysis.gate import Verdict
from tokgate.errors import EXPECTED, abbreviated, describe
from tokgate.proofs.gates import GATES, leftovers, outdated_jobs
from tokgate.proofs.origin import RECORD, Origin
from tokgate.proofs.results import Results
from tokgate.proofs.staleness import differences, unproven
from tokgate.storage.tables import read_table


def verdict_on(gate: Path, deep: bool = False) -> Verdict:
    """Return the verdict on the gate table at this path."""
    if not _has_records(gate) and _has_records(gate.resolve()):  # it is a link from elsewhere
        gate = gate.resolve()
    if not _has_records(gate):
        return Verdict(gate, read_table(gate, "gate"))
    if changes := outdated(gate, deep):
        return Verdict(gate, changes=changes)
    config = str(Origin.recorded(gate.parent))
    return Verdict(gate, read_table(gate, "gate"), config=config, has_trials=has_trials(gate))


def has_trials(gate: Path) -> bool:
    """Return whether the trials.parquet beside a gate is one that the gate was judged with."""
    proof = Results(gate.parent).proof("gate.parquet")
    return proof is not None and "trials.parquet" in proof.inputs


def outdated(gate: Path, deep: bool = False) -> list[str]:
    """Return what has changed since a gate was judged. A gate without proofs gives none."""
    if not _has_records(gate):
        return []
    folder = gate.parent
    if (origin := Origin.recorded(folder)) is None:
        return [f"{folder / RECORD} is missing, so tokgate cannot tell which config was used"]
    project, root = _project_of(folder, origin.results)
    with chdir(project):  # where the config's paths start
        results = Results(root, deep=deep)
        found = [*dict.fromkeys(_outdated(results, gate.name, origin))]
        results.hashes.save()
    return found


def _has_records(gate: Path) -> bool:
    records = [gate.with_name("proofs"), gate.parent / RECORD] if gate.name in GATES else []
    return any(map(Path.exists, records))


def _project_of(folder: Path, results: Path) -> tuple[Path, Path]:
    """Return the working directory of the run that wrote `results`, and `folder` from there."""
    if results.resolve() == folder.resolve():
        return Path(), results
    if results.is_absolute() or ".." in results.parts:
        return Path(), folder
    folder = folder.resolve() if folder.name in ("", "..") else folder.absolute()
    project = folder.parents[min(len(results.parts), len(folder.parents)) - 1]
    return project, folder.relative_to(project)


def _outdated(results: Results, gate: str, origin: Origin) -> Iterator[str]:
    try:
        study = origin.load()
    except EXPECTED as error:
        yield f"the config is invalid: {describe(error)}"
        return
    if not (proof := results.proof(gate)):
        yield unproven(results, gate)
        return
    if not proof.plan:
        yield f"{results.root / gate} was built by another version of tokgate"
        return
    if keys := differences(proof.job.params["study"], study.model_dump(mode="json")):
        yield f"the config ({origin}) has changed: {abbreviated(keys)}"
    yield from outdated_jobs(results, [*proof.plan, (gate, proof.job.fingerprint)], study)
    for path in (path for files in leftovers(results, study).values() for path in files):
        yield f"{path} is left over from an earlier config"

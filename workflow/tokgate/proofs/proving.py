"""Running a job's step, and writing the proof of what it read and wrote."""

from pathlib import Path

from tokgate.config.defaults import former
from tokgate.errors import TokgateError
from tokgate.proofs import gates
from tokgate.proofs.plan import Line, Plan
from tokgate.proofs.proof import Job, Proof
from tokgate.proofs.results import Results
from tokgate.proofs.staleness import reasons_to_rebuild, unproven
from tokgate.proofs.upgrades import ancestry_of, objection
from tokgate.runtime.progress import log
from tokgate.steps import step_named
from tokgate.steps.step import Workspace, call
from tokgate.storage.atomic import write_if_changed
from tokgate.storage.serialization import readable_json
from tokgate.text.files import changed_while_read, file_version


def run_and_prove(plan: Plan, line: Line, threads: int) -> bool:
    """Run a job and write its proof. Return False, and leave its files alone, if it is current.

    What the job reads is hashed before it starts. If any of it changes before the job ends, even
    if it changes back, the hashes may not describe the bytes that were read, so the job fails.
    """
    job, is_forced = Job.model_validate(line["job"]), line["is_forced"]
    root, before = plan.root, Results(plan.root)
    needed = _needed_proofs(before, job)
    versions = _versions_read(before, job, needed)
    for each in needed:
        for file, fate in before.alterations(each):
            raise TokgateError(f"{root / file} {fate}; run again to rebuild it")
    earlier = before.proof(job.result)
    proof = Proof(
        job=job.model_copy(update={"hints": {}}),
        sources=before.describe(before.sources_of(job)),
        inputs={each.job.result: before.fingerprint(each, job) for each in needed},
        plan=gates.checked_plan(before, plan, job) if job.result in gates.GATES else [],
        former_key=earlier.former_key if earlier else None,
    )
    proof.ancestry = ancestry_of(before, proof)
    if earlier:
        proof.ancestry_in_format_1 = (
            earlier.ancestry_in_format_1
            if earlier.ancestry
            else ancestry_of(before, earlier, in_format_1=True)
        )
    proof.key = proof.computed_key()
    is_the_same = earlier and (earlier.plan, earlier.sources) == (proof.plan, proof.sources)
    is_due = is_forced or not is_the_same or any(reasons_to_rebuild(before, job))
    before.hashes.save()

    def cause() -> str:
        return plan.cause(job.result) or "a file that it is built from was made again"

    def require_consent(change: str, forcerun: str) -> None:
        if is_forced or not (found := objection(before, earlier, proof, line["stated"])):
            return
        if settings := _settings_to_keep(found.keys, line["config_keys"]):
            why = f"because a default has changed. To keep the old result, set {settings}"
        else:
            why = "although tokgate found no change to your config or sources to explain that"
        raise TokgateError(
            f"this job stopped before it replaced anything: {change}, {why}. To accept the new "
            f"result, add `--forcerun {forcerun}`"
        )

    if earlier and not is_due:
        log.info("its inputs and settings are the same as before, so its files stay")
        proof.files = earlier.files
    else:
        gates.withdraw(before, job, line["config"])
        workspace = Workspace(
            root=root,
            cache=before.cache,
            threads=threads,
            key=proof.key,
            listings=before.listings,
            sources=proof.sources,
            versions=versions,
            has_no_proof=not before.proof_path(job.result).exists(),
            earlier_files=earlier.files if earlier else None,
            cause=cause,
            require_consent=require_consent,
        )
        step = step_named(job.step)
        returned = call(step.function, workspace, job.arguments(root)) or []
        after = Results(root)
        still_read = _versions_read(after, job, needed)
        # A trainer of the user's own may turn out to write a file that its command names.
        written = {
            name
            for name in proof.sources.keys() - still_read.keys()
            if step.trains and Path(name).exists()
        }
        if changed := {name for name, _ in versions.items() ^ still_read.items()} - written:
            raise changed_while_read(min(changed))
        proof.sources = {name: each for name, each in proof.sources.items() if name not in written}
        others = [path.relative_to(root).as_posix() for path in returned]
        proof.files = after.describe(after.find_files(job, others))
        after.hashes.save()
    proof.ancestry = ancestry_of(before, proof)  # now that its sources and its files are known
    proof.key = proof.computed_key()
    write_if_changed(before.proof_path(job.result), readable_json(proof.model_dump()))
    return bool(is_due)


def _settings_to_keep(keys: list[str], config_keys: dict[str, str]) -> str:
    """Name the former default of each key, as the config would spell it."""
    settings = []
    for key in keys:
        owner, _, name = key.rpartition(".")
        settings.append(f"`{config_keys.get(owner, owner)}.{name}: {str(former(key)).lower()}`")
    return " and ".join(dict.fromkeys(settings))


def _needed_proofs(results: Results, job: Job) -> list[Proof]:
    for name in job.needs:
        if not results.proof(name):
            raise TokgateError(unproven(results, name))
    return [proof for name in job.needs if (proof := results.proof(name))]


def _versions_read(results: Results, job: Job, needed: list[Proof]) -> dict[str, str]:
    inputs = {str(path): path for proof in needed for path in results.files_of(proof).values()}
    files = inputs | results.sources_of(job)
    return {name: file_version(path.stat()) for name, path in files.items()}

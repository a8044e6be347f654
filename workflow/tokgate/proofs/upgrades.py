"""Telling the user's own changes from those of an upgrade, which must not replace ids or shards.

Each proof has an `Ancestry`. If a job gives other ids or shards from the same one, then only
tokgate, its defaults or a library can be the cause.
"""

import re
from collections.abc import Collection
from typing import Any

from tokgate.proofs.proof import Ancestry, Proof, without_absent
from tokgate.proofs.results import Results
from tokgate.storage.serialization import digest

_DERIVED_PARAMS = ("random_offsets", "tokenizer_name")  # tokgate's choices, and not the user's


def ancestry_of(results: Results, proof: Proof, *, as_released: bool = False) -> Ancestry:
    """Return all that the user chose for a job and for those before it.

    With `as_released`, the jobs before it count as their proofs of format 1 had them.
    """
    job = proof.job
    params = {k: v for k, v in without_absent(job.params).items() if k not in _DERIVED_PARAMS}
    needs, defaults = job.needs, dict[str, Any]()
    if job.step == "corpus":
        params["settings"] = dict(params["settings"])
        name = job.wildcards["corpus"]
        name = re.sub(r"\.r\d+$", "", name) if params.get("is_replicate") else name
        defaults[f"corpora.{name}.decontaminate"] = params["settings"].pop("decontaminate")
    elif job.result == "parallel/dev.parquet":
        defaults["parallel.decontaminate"] = bool(job.inputs.get("eval"))
        needs = [name for name in needs if name != "parallel/eval.parquet"]
    chosen: list[Any] = [params, proof.sources]
    for needed in filter(None, map(results.proof, needs)):
        if job.step == "part" and needed.job.result.startswith("tokenizers/"):
            continue  # it has been through the guard itself
        earlier = (as_released and needed.released) or needed.ancestry
        earlier = earlier or ancestry_of(results, needed, as_released=True)
        chosen.append(earlier.sha256)
        defaults |= earlier.defaults
        if needed.job.step == "list_remote" and not needed.sources:  # new files at a URL
            chosen.append(needed.files)
    return Ancestry(sha256=digest(chosen), defaults=defaults)


def guard(
    results: Results, earlier: Proof | None, proof: Proof, stated: Collection[str]
) -> list[str] | None:
    """Return None if the user's changes account for another result, and else what would keep it.

    Those are the settings, perhaps none, that the user has not `stated` and whose defaults have
    changed. Every such default was false in the releases whose proofs have no ancestry.
    """
    now = ancestry_of(results, proof)
    if earlier:
        before = earlier.ancestry or ancestry_of(results, earlier, as_released=True)
        if before.sha256 != now.sha256 or _has_another_tokenizer(results, earlier):
            return None
        changed = [key for key, value in now.defaults.items() if before.defaults.get(key) != value]
        if changed and (earlier.ancestry or set(changed) <= set(stated)):
            return None
    else:
        changed = [key for key, value in now.defaults.items() if value]
    return [f"{key}: false" for key in changed if key not in stated]


def _has_another_tokenizer(results: Results, proof: Proof) -> bool:
    name = f"tokenizers/{proof.job.wildcards['tokenizer']}"
    tokenizer = results.proof(name) if proof.job.step == "part" else None
    return bool(tokenizer and not results.has_fingerprint(tokenizer, proof.job, proof.inputs[name]))

"""Telling the user's own changes from those of an upgrade, which must not replace ids or shards.

Each proof has an `Ancestry`. If a job gives other ids or shards from the same one, then only
tokgate, its defaults or a library can be the cause.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from tokgate.config.defaults import affecting_ids, follows_the_default, former
from tokgate.proofs.proof import Ancestry, Proof, without_absent
from tokgate.proofs.results import Results
from tokgate.storage.serialization import digest

_DERIVED_PARAMS = ("random_offsets", "tokenizer_name")  # tokgate's choices, and not the user's
# Adding an unused source or language changes these params of a corpus, but not the corpus.
_LIST_PARAMS = ("text", "studied")


class Objection(NamedTuple):
    """Says that no edit accounts for a job's new result."""

    keys: list[str]  # their former defaults would give the old result; there may be none


def ancestry_of(results: Results, proof: Proof, *, in_format_1: bool = False) -> Ancestry:
    """Return all that the user chose for a job and for those before it.

    With `in_format_1`, the jobs before it count as their proofs of format 1 had them.
    """
    job = proof.job
    params = _chosen_params(proof)
    needs, defaults = job.needs, dict[str, Any]()
    if job.step == "corpus":
        params["settings"] = dict(params["settings"])
        name = job.wildcards["corpus"]
        defaults[f"corpora.{name}.decontaminate"] = params["settings"].pop("decontaminate")
    elif job.step == "train" and "whole_characters" in params["settings"]:
        params["settings"] = dict(params["settings"])
        for key in "split", "whole_characters":
            defaults[f"tokenizers.{job.wildcards['tokenizer']}.{key}"] = params["settings"].pop(key)
    elif job.result == "parallel/dev.parquet":
        defaults["parallel.decontaminate"] = bool(job.inputs.get("eval"))
        needs = [name for name in needs if name != "parallel/eval.parquet"]
    chosen: list[Any] = [params, proof.sources]
    if job.step == "list_remote" and not proof.sources:  # the files at a URL
        chosen.append(proof.files)
    direct = _direct_choices(proof, params)
    for needed in filter(None, map(results.proof, needs)):
        if job.step == "part" and needed.job.result.startswith("tokenizers/"):
            continue  # a change to the tokenizer was checked when it was trained
        earlier = (in_format_1 and needed.ancestry_in_format_1) or needed.ancestry
        earlier = earlier or ancestry_of(results, needed, in_format_1=True)
        chosen.append(earlier.sha256)
        defaults |= earlier.defaults
        if needed.job.result.startswith(("corpora/", "tokenizers/")):
            direct.append(earlier.direct_sha256)
    return Ancestry(sha256=digest(chosen), direct_sha256=digest(direct), defaults=defaults)


def _direct_choices(proof: Proof, params: dict[str, Any]) -> list[Any]:
    """Return a job's own settings and sources, without those that cannot change ids."""
    own, sources = {k: v for k, v in params.items() if k not in _LIST_PARAMS}, dict(proof.sources)
    if proof.job.step == "train":
        sources.pop(own["settings"].get("chat_template"), None)
        own["settings"] = affecting_ids(own["settings"])
    return [own, sorted(map(digest, sources.values()))]  # moving a file is no edit


def objection(
    results: Results, earlier: Proof | None, proof: Proof, stated: Collection[str]
) -> Objection | None:
    """Return None if the user's edits account for a job giving another result than `earlier` has.

    `stated` are the settings with changed defaults that the config gives a value. The releases
    whose proofs have no ancestry had the former defaults.
    """
    if earlier and not earlier.ancestry and proof.job.step == "train":
        # A trainer's files that were not watched before are no edit.
        watched = {k: v for k, v in proof.sources.items() if k in earlier.sources}
        proof = proof.model_copy(update={"sources": watched})
    now = ancestry_of(results, proof)
    if not earlier:
        followed = [k for k, v in now.defaults.items() if follows_the_default(k, former(k), v)]
        return Objection([key for key in followed if key not in stated])
    before = earlier.ancestry or ancestry_of(results, earlier, in_format_1=True)
    changed = [key for key, value in now.defaults.items() if before.defaults.get(key) != value]
    followed = [
        key
        for key in changed
        if follows_the_default(key, before.defaults.get(key), now.defaults[key])
    ]
    has_new_defaults = not earlier.ancestry and not set(followed) <= set(stated)
    if has_new_defaults:  # they are a likelier cause than an edit elsewhere
        is_edited = followed != changed or before.direct_sha256 != now.direct_sha256
    elif proof.job.step == "part" and _is_packed_as_before(results, earlier, proof):
        is_edited = False
    else:
        is_edited = bool(changed) or before.sha256 != now.sha256
    if is_edited or (proof.job.step == "part" and _has_another_tokenizer(results, earlier, proof)):
        return None
    return Objection(followed if has_new_defaults else [])


def _chosen_params(proof: Proof) -> dict[str, Any]:
    return {k: v for k, v in without_absent(proof.job.params).items() if k not in _DERIVED_PARAMS}


def _is_packed_as_before(results: Results, earlier: Proof, proof: Proof) -> bool:
    """Return whether a part has the same text, tokenizer and settings as before.

    If it is packed in a new way, then of the packing settings only the holdout counts. Its
    staged text is then not compared, because staging the same text again adds origins to it.
    """
    old, new = _chosen_params(earlier), _chosen_params(proof)
    inputs = [*earlier.inputs]
    if earlier.job.component_versions != proof.job.component_versions:
        inputs = [name for name in inputs if not name.startswith("staged/")]
        for params in old, new:
            params["packing"] = params["packing"].get("holdout")
    return (
        (old, earlier.sources) == (new, proof.sources)
        and earlier.inputs.keys() == proof.inputs.keys()
        and all(_is_as_it_was_read(results, earlier, name) for name in inputs)
    )


def _has_another_tokenizer(results: Results, earlier: Proof, proof: Proof) -> bool:
    """Return whether a part's tokenizer has changed, or the path that nanotron knows it by."""
    old, new = (each.job.params.get("tokenizer_name") for each in (earlier, proof))
    result = f"tokenizers/{proof.job.wildcards['tokenizer']}"
    return old not in (None, new) or not _is_as_it_was_read(results, earlier, result)


def _is_as_it_was_read(results: Results, reader: Proof, result: str) -> bool:
    proof = results.proof(result)
    return bool(proof and results.has_fingerprint(proof, reader.job, reader.inputs[result]))

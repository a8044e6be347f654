"""The steps that pack and verify a dataset, and write what goes beside its shards."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tokgate.analysis.diagnostics import rare_pieces
from tokgate.errors import TokgateError
from tokgate.pack.datasets import parts, removal
from tokgate.pack.datasets.accounts import accounts_of, audit, dropped_rows
from tokgate.pack.datasets.blend import write_blend
from tokgate.pack.datasets.replacing import earlier_manifests, settings_differ, would_replace
from tokgate.pack.datasets.staging import staged_counts, staged_records
from tokgate.pack.formats.manifest import read_manifest, warn_of_shard_sizes
from tokgate.pack.formats.megatron import BLEND_FILES
from tokgate.pack.formats.snapshot import BLEND_SNAPSHOT, Snapshot
from tokgate.pack.reading.chat_summary import chat_summary
from tokgate.pack.writing.conversations import read_to_pack
from tokgate.pack.writing.dropping import DROPPED, Rules
from tokgate.pack.writing.order import Documents
from tokgate.pack.writing.writer import check_settings
from tokgate.settings.stages import Packing
from tokgate.steps.planning import Entry, from_entries
from tokgate.steps.step import OptionalPath, Workspace, step
from tokgate.storage.atomic import atomic_folder, remove, write_atomic
from tokgate.storage.tables import Row, folder_of, labels_of, read_table, write_table
from tokgate.text.files import TextFile, by_language
from tokgate.text.listing import Listings
from tokgate.text.tracing import Tracer
from tokgate.tokenizer.loading import load


def _component_versions(job: Mapping[str, Any]) -> dict[str, int | str]:
    """These outdate only the datasets that a change concerns."""
    versions: dict[str, int | str] = {"chat": 2} if job["packing"].get("chat") else {}
    is_redrawn = job["packing"]["holdout"] and job.get("staged")  # it was chosen by position
    return versions | ({"holdout": "by text"} if is_redrawn else {})


def _planned(part: str, plan: Path | None, files: list[Entry]) -> list[TextFile]:
    return from_entries(json.loads(plan.read_bytes())["parts"][int(part)] if plan else files)


def _planned_sources(
    listings: Listings, part: str, plan: OptionalPath, files: list[Entry]
) -> dict[str, Path]:
    return {file.path: Path(file.path) for file in _planned(part, plan, files) if not file.is_url}


def _removal_fault(listings: Listings, receipt: Path, removal_list: str | None) -> str | None:
    """A proof has no hints, so a verdict goes by the gathered dataset, which hashes the list."""
    if removal_list is None:
        return None
    try:
        listed = removal.read_list(removal_list)
    except TokgateError as error:
        return str(error)
    return removal.reason_to_repack(receipt, listed, listings.root / ".cache" / "removals")


@step(
    version=1,
    component_versions=_component_versions,
    encodes=True,
    ignores_provenance=True,
    hints=("urls", "patterns", "removal_list"),
    extra_staleness_check=_removal_fault,
    sources=_planned_sources,
    sources_are_given=True,
)
def part(
    work: Workspace,
    dataset: str,
    tokenizer: str,
    part: str,
    packing: Packing,
    seed: int,
    meta: Path,
    receipt: Path,
    staged: OptionalPath,
    plan: OptionalPath,
    files: list[Entry],
    urls: dict[str, str],
    tokenizer_name: str | None,
    blocklist: OptionalPath,
    patterns: list[str],
    removal_list: str,
) -> list[Path]:
    """Write one part's shards, and its receipt.

    Its text is all that was `staged`, its share of a `plan`, or the `files` that it is given.
    `urls` pins those of the Hugging Face Hub to a commit, and `patterns` are the sources' paths as
    the config has them. `removal_list` is a hint too, so that a new list repacks only the parts
    that it affects.
    """
    loaded, folder = load(meta.parent), work.root / "packed" / dataset / tokenizer
    records: dict[str, Documents]
    counts = staged_counts(staged.parent) if staged else {}
    if staged:
        records = {name: partial(staged_records, staged.parent, name) for name in counts}
    else:
        own = [
            replace(f, path=urls.get(f.path, f.path), version=work.versions.get(f.path, f.version))
            for f in _planned(part, plan, files)
        ]
        tracer = Tracer(patterns, work.cache / "lines")
        read = partial(read_to_pack, loaded, settings=packing, tracer=tracer)
        records = {name: partial(read, each) for name, each in by_language(own).items()}
    check_settings(loaded, packing)
    listed, accounts = removal.read_list(removal_list), accounts_of(receipt)
    share = parts.Part(
        loaded,
        records,
        packing,
        seed,
        number=None if staged else int(part) if plan else 0,
        named_by_content=not (staged or plan),
        rules=Rules.of(listed.ids, blocklist),
        threads=work.threads,
        tokenizer_name=tokenizer_name,
    )
    scratch = work.cache / "parts" / dataset / tokenizer / part / (work.key + listed.key)
    done = share.pack(
        folder, scratch, accounts, partial(_approve, work, folder, receipt, bool(staged))
    )
    done.records_read |= counts  # as they were counted in the source itself
    write_atomic(receipt, done.model_dump_json().encode())
    return [*done.files(folder), *accounts.rglob("*.parquet")]


def _approve(
    work: Workspace,
    folder: Path,
    receipt: Path,
    is_undivided: bool,
    new: parts.Receipt,
    dropped: list[Row],
) -> None:
    """Stop if the part would replace existing shards, unless the user's edit is the cause."""
    with suppress(TokgateError):  # the earlier table is damaged
        if removal.removed_ids(dropped) != removal.removed_ids(dropped_rows(accounts_of(receipt))):
            return
    places = new.places()
    old = earlier_manifests(folder, receipt, places, is_undivided)
    stored: Mapping[Path, object]
    if work.earlier_files:
        files = work.earlier_files.items()
        stored = {work.root / name: f["sha256"] for name, f in files if name.startswith("packed/")}
    elif settings_differ(old, places):  # without a proof, nothing else shows the user's edit
        return
    else:
        stored = parts.shard_hashes(folder, old)
    if would_replace(stored, folder, places):
        is_redrawn = any(each.holdout and not each.holds_out_by_text for each in old.values())
        why = ", as a hash of the text now chooses the holdout" if is_redrawn else ""
        if any(each.chat for each in old.values()):
            why = ", as conversations now get other sequences or loss masks"
        if any(each.matches_whole_texts for each in old.values()):
            why = ", as `decontaminate` now matches by runs of 13 words"
        work.require_consent(f"{folder} would get other shards{why}", "part")


def _list_to_remove(listings: Listings, removal_list: str | None) -> dict[str, Path]:
    path = Path(removal_list or "").expanduser()
    return {removal_list: path} if removal_list and path.is_file() else {}


@step(
    version=3,
    sources=_list_to_remove,
    files=(DROPPED, "**/manifest.json", "**/shard_*"),  # so that a stray shard counts
)
def gather(
    work: Workspace,
    dataset: str,
    tokenizer: str,
    packing: Packing,
    is_blend: bool,
    removal_list: str | None,
    receipts: list[Path],
    meta: Path,
    table: Path,
    roundtrip: Path,
    rare: Path,
) -> None:
    """Write the manifests and the tables of a dataset whose parts have all been packed."""
    _remove_other_parts(work.root, Path(dataset, tokenizer), {path.stem for path in receipts})
    loaded, labels = load(meta.parent), {"dataset": dataset, "tokenizer": tokenizer}
    whole, counts = parts.gather(receipts, table.parent, loaded.vocab_size)
    listed = removal.read_list(removal_list).ids
    found = audit(table.parent, whole.manifests, listed)
    checks, sizes = [], []
    for name, splits in whole.manifests.items():
        row = labels | labels_of(name) | {"dropped": splits[0].dropped}
        checked = row | whole.roundtrips[name].row(loaded.lossless)
        checked |= {
            "records_read": whole.records_read[name],
            "records_dropped": found.dropped[name],
        }
        checked["records_packed"] = whole.roundtrips[name].documents - whole.further_sequences[name]
        if removal_list:
            checked |= {"listed_ids": len(listed), "unmatched_ids": len(found.unmatched)}
            checked |= {"listed_documents": found.still_packed[name]}
        checks.append(checked)
        row |= parts.totals(splits)
        sizes.append(row | (chat_summary(loaded, table.parent / name) if packing.chat else {}))
    write_table(roundtrip, "roundtrip", checks)
    write_table(rare, "rare_pieces", [labels | row for row in rare_pieces(loaded, counts)])
    warn_of_shard_sizes([table.parent / name for name in whole.manifests], packing)
    if is_blend and not any(table.with_name(n).exists() for n in (BLEND_SNAPSHOT, "blend.parquet")):
        Snapshot().write(table.with_name(BLEND_SNAPSHOT))  # so that no reader drops the weights
    write_table(table, "packed", sizes)


def _remove_other_parts(root: Path, pack: Path, names: set[str]) -> None:
    """Delete the records of the parts that a dataset no longer has."""
    for records in "parts", "proofs/parts", "logs/part", "logs/benchmarks/part", ".cache/parts":
        for path in (root / records / pack).glob("[!.]*"):
            if path.name.partition(".")[0] not in names:
                remove(path)


@step(version=4, libraries=("pyarrow",), beside=(*BLEND_FILES, BLEND_SNAPSHOT))
def blend(
    work: Workspace,
    dataset: str,
    tokenizer: str,
    weights: dict[str, float] | None,
    tokens: int | None,
    data_root: str | None,
    has_export: bool,
    packed: Path,
    table: Path,
) -> None:
    """Write Megatron's data paths and flags, and the table of each language's share."""
    languages = [*map(folder_of, read_table(packed))]
    root = f"{data_root.rstrip('/')}/{tokenizer}" if data_root else str(packed.parent)
    if any(map(str.isspace, local := str(packed.parent) if "://" in root else root)):
        raise TokgateError(
            f"Megatron cannot read the path {local}, because it contains whitespace; set "
            "`data_root` to a local path without any"
        )
    rows = write_blend(packed.parent, languages, weights, tokens, root, has_export)
    write_table(table, "blend", [{"dataset": dataset, "tokenizer": tokenizer} | r for r in rows])


@step(version=3, encodes=True, files=("*",))
def export(work: Workspace, packed: Path, meta: Path, config: Path) -> None:
    """Write the tokenizer for transformers, with the BOS and EOS tokens of its shards."""
    from tokgate.tokenizer.exporting.transformers import files_for_shards

    manifest = read_manifest(packed.parent / folder_of(read_table(packed)[0]))
    files = files_for_shards(load(meta.parent), manifest.frame)
    if files == {
        path.name: path.is_file() and path.read_bytes() for path in config.parent.glob("*")
    }:
        return  # the dataset has grown, and a training run may be reading this folder
    with atomic_folder(config.parent, config.name) as scratch:
        for name, data in files.items():
            (scratch / name).write_bytes(data)

"""The steps that pack and verify a dataset, and write what goes beside its shards."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tokgate.analysis.diagnostics import rare_pieces
from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.pack.datasets import parts
from tokgate.pack.datasets.blend import write_blend
from tokgate.pack.datasets.division import stored_bytes
from tokgate.pack.datasets.staging import staged_documents, staged_languages
from tokgate.pack.formats.manifest import read_manifest, warn_of_shard_sizes
from tokgate.pack.formats.megatron import BLEND_FILES
from tokgate.pack.reading.chat_summary import chat_summary
from tokgate.pack.writing.conversations import read_to_pack
from tokgate.pack.writing.decontamination import Blocklist
from tokgate.pack.writing.order import Documents
from tokgate.pack.writing.writer import check_settings
from tokgate.runtime.costs import ResourceModel, ResourceRequest
from tokgate.settings.stages import Dataset, Packing
from tokgate.steps.datasets import source_bytes
from tokgate.steps.planning import Entry, from_entries, with_revisions
from tokgate.steps.sources import Listings
from tokgate.steps.step import Job, fixed, folder_bytes, step
from tokgate.storage.atomic import atomic_folder, write_atomic
from tokgate.storage.tables import folder_of, labels_of, read_table, write_table
from tokgate.text.files import TextFile, by_language
from tokgate.tokenizer.loading import load

PER_DOCUMENT_MB = 150  # MB of memory: a document is encoded and decoded whole
WHOLE_COST = ResourceModel(1000, 10, 1.3)
PART_COST = ResourceModel(1000, 10, 4)  # for a stored MB, which may be four of text
BLOCKLIST_MB = 1000


def _part_request(study: Study, job: Any) -> ResourceRequest:
    """Estimate a part's resources. One of many gets one thread, as parts scale better."""
    dataset, size = study.datasets[job.dataset], 0
    if not dataset.divided_by:
        request = _whole_request(dataset, job.staged)
    else:
        with suppress(OSError, ValueError, KeyError):  # it is asked again once there is a plan
            if dataset.parts:
                size = _largest_part(job.plan, job.plan.stat().st_mtime)
            else:
                size = stored_bytes(from_entries(job.files))
        request = PART_COST.of(size, min(4 * size, dataset.shard_bytes))._replace(threads=1)
    if dataset.decontaminate is None:
        return request
    return request._replace(memory_mb=request.memory_mb + BLOCKLIST_MB)


def _whole_request(dataset: Dataset, staged: Path) -> ResourceRequest:
    size, longest = 2 * (folder_bytes(staged) or 0) or source_bytes(dataset), 0
    with suppress(OSError, TokgateError):  # it is missing or damaged, and about to be rebuilt
        longest = max(row.get("longest") or 0 for row in read_table(staged))
    request = WHOLE_COST.of(size, min(size, dataset.shard_bytes))
    return request._replace(memory_mb=request.memory_mb + PER_DOCUMENT_MB * longest / 1e6)


@cache
def _largest_part(plan: Path, changed: float) -> int:
    return int(json.loads(plan.read_bytes())["largest"])


def _planned(part: str, plan: Path | None, files: list[Entry] | None) -> list[TextFile]:
    return from_entries(json.loads(plan.read_bytes())["parts"][int(part)] if plan else files or [])


def _planned_sources(
    listings: Listings, part: str, plan: Path | None = None, files: list[Entry] | None = None
) -> dict[str, Path]:
    return {file.path: Path(file.path) for file in _planned(part, plan, files) if not file.remote}


@step(
    version=1,
    libraries=("pyarrow",),
    encodes=True,
    sources=_planned_sources,
    sources_are_given=True,
    returns_files=True,
    estimate=_part_request,
    threaded=True,
)
def part(
    job: Job,
    dataset: str,
    tokenizer: str,
    part: str,
    packing: Packing,
    seed: int,
    meta: Path,
    receipt: Path,
    staged: Path | None = None,
    plan: Path | None = None,
    files: list[Entry] | None = None,
    blocklist: Path | None = None,
) -> list[Path]:
    """Write one part's shards, and its receipt.

    Its text is all that was `staged`, its share of a `plan`, or the `files` that it is given.
    """
    loaded, folder = load(meta.parent), job.root / "packed" / dataset / tokenizer
    documents: dict[str, Documents]
    if staged:
        names = staged_languages(staged.parent)
        documents = {name: partial(staged_documents, staged.parent, name) for name in names}
    else:
        planned = _planned(part, plan, files)
        own = [replace(f, version=job.versions.get(f.path, f.version)) for f in planned]
        if not plan:
            own = with_revisions(own, job.root.glob("listings/*.json"))
        read = partial(read_to_pack, loaded, chat=packing.chat)
        documents = {name: partial(read, each) for name, each in by_language(own).items()}
    check_settings(loaded, packing)
    work = parts.Part(
        loaded,
        documents,
        packing,
        seed,
        number=None if staged else int(part) if plan else 0,
        named_by_content=files is not None,
        blocklist=Blocklist([row["text"] for row in read_table(blocklist)]) if blocklist else None,
        threads=job.threads,
    )
    if job.has_inherited:
        done = work.verify(folder, documents, checked={})
    else:
        done = work.pack(folder, job.cache / "parts" / dataset / tokenizer / part / job.key)
    write_atomic(receipt, done.model_dump_json().encode())
    return done.files(folder)


@step(
    version=3,
    libraries=("pyarrow",),
    files=("**/manifest.json", "**/shard_*"),  # so that a stray shard counts; the parts hashed them
    estimate=fixed(2000),
)
def gather(
    job: Job,
    dataset: str,
    tokenizer: str,
    packing: Packing,
    receipts: list[Path],
    meta: Path,
    table: Path,
    roundtrip: Path,
    rare: Path,
) -> None:
    """Write the manifests and the tables of a dataset whose parts have all been packed."""
    if not receipts:
        raise TokgateError("its files could not be listed when the run began; run tokgate again")
    loaded, labels = load(meta.parent), {"dataset": dataset, "tokenizer": tokenizer}
    each = (parts.Receipt.model_validate_json(path.read_bytes()) for path in receipts)
    whole, counts = parts.gather(each, table.parent, loaded.vocab_size)
    checks, sizes = [], []
    for name, splits in whole.manifests.items():
        row = labels | labels_of(name) | {"dropped": splits[0].dropped}
        checks.append(row | whole.roundtrips[name].row(loaded.lossless))
        row |= parts.totals(splits)
        sizes.append(row | (chat_summary(loaded, table.parent / name) if packing.chat else {}))
    write_table(roundtrip, "roundtrip", checks)
    write_table(rare, "rare_pieces", [labels | row for row in rare_pieces(loaded, counts)])
    warn_of_shard_sizes([table.parent / name for name in whole.manifests], packing)
    write_table(table, "packed", sizes)


@step(
    version=3,
    libraries=("pyarrow",),
    output_patterns=tuple(f"packed/{{dataset}}/{{tokenizer}}/{name}" for name in BLEND_FILES),
)
def blend(
    job: Job,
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
    if any(map(str.isspace, root)):
        raise TokgateError(
            f"Megatron cannot read the path {root}, because it contains whitespace; set "
            "`data_root` to a path without any"
        )
    rows = write_blend(packed.parent, languages, weights, tokens, root, has_export)
    write_table(table, "blend", [{"dataset": dataset, "tokenizer": tokenizer} | r for r in rows])


@step(version=2, encodes=True, files=("*",), estimate=fixed(2000))
def export(job: Job, packed: Path, meta: Path, config: Path) -> None:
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

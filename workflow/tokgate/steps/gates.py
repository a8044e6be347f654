"""The steps that record the study's provenance, and judge its results."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.choice import choose
from tokgate.analysis.evidence import Evidence, replicates_of
from tokgate.analysis.gate import (
    failures,
    frozen_gaps,
    gap,
    judge,
    leak_gaps,
    limit_gaps,
    packing_gaps,
)
from tokgate.config.project import bundled
from tokgate.config.study import Study
from tokgate.freezing.freeze import JudgedStudy
from tokgate.pack.datasets.removal import other_copies
from tokgate.runtime.libraries import library_version
from tokgate.steps.step import Workspace, step
from tokgate.storage.atomic import write_atomic
from tokgate.storage.serialization import digest, readable_json
from tokgate.storage.tables import Row, read_table, write_table
from tokgate.text.listing import Listings

SHARD_CHECKS = "roundtrip", "accounting", "removal"
RECORDED_LIBRARIES = (
    "tokgate",
    "snakemake",
    "pyarrow",
    "numpy",
    "pandas",
    "numba",
    "regex",
    "fonttools",
    "sentencepiece",
    "tokenizers",
    "piece-tokenizer",
    "jinja2",
    "matplotlib",
    "django",
    "plone.app.locales",
    "polib",
)


def _tokenizers_files(listings: Listings, study: Study) -> dict[str, Path]:
    each = (settings.named_files() for settings in study.tokenizers.values())
    return dict(sorted(item for files in each for item in files.items()))


@step(version=1, libraries=RECORDED_LIBRARIES, sources=_tokenizers_files)
def provenance(
    work: Workspace,
    study: Study,
    ungated_records: list[str],
    records: list[Path],
    imports: list[Path],
    record: Path,
) -> None:
    """Write provenance.json. It only names the records of sources that the gate doesn't need."""
    inputs = {
        "sources": [_source_record(path) for path in sorted(records, key=str)],
        "tokenizers": {path.parent.name: _import_record(path) for path in imports},
        "files": [{"path": path, **facts} for path, facts in work.sources.items()],
    }
    found = {
        "config": study.model_dump(),
        "versions": {name: library_version(name) for name in RECORDED_LIBRARIES},
        "inputs": inputs,
        "ungated_records": [str(work.root / path) for path in ungated_records],
    }
    write_atomic(record, readable_json(found))


def _source_record(path: Path) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(path.read_bytes())
    if found.get("revision"):  # which stands for tens of thousands of files
        found["files"] = len(found["files"])
    return found | {"record": str(path)}


def _import_record(path: Path) -> dict[str, Any]:
    meta = json.loads(path.read_bytes())
    return {"revision": meta["revision"], "sha256": meta["sha256"], **meta["settings"]}


def _imported(study: Study, summary: list[Row]) -> set[str]:
    """Return the imported tokenizers, without the frozen ones, which are judged as if trained."""
    return set(study.imported) - {row["tokenizer"] for row in summary if row["frozen"]}


def _unwatched(work: Workspace, study: Study, datasets: Iterable[str]) -> Iterator[Row]:
    """Yield a `not_checked` row for each thing that may change without ending the verdict."""
    for source in study.sources(datasets).values():
        if work.listings(source).is_pinned:
            yield gap(f"changes to {source.path}, which stays pinned to its first listing")
    for name in study.first_replicates:
        if what := study.tokenizers[name].unwatched():
            yield gap(what, tokenizer=name)


def _other_copies(work: Workspace, study: Study, judged: Collection[str]) -> Iterator[Row]:
    """Yield a `not_checked` row for each dataset whose removed text may be elsewhere as well."""
    for name in judged:
        if listed := study.datasets[name].remove:
            alike = [each for each in judged if study.datasets[each].remove == listed]
            packs = [work.root.joinpath("packed", *pair) for pair in study.packs(alike)]
            if places := other_copies(work.root, packs):
                listing = ", ".join(map(str, places))
                yield gap(f"copies of the removed text, which may be in {listing}", dataset=name)


def _versions_of_checks_and_rules(params: Mapping[str, Any]) -> dict[str, int | str]:
    """Other rules may give the same config other jobs, so they too outdate a gate."""
    rules = [path.read_text() for path in sorted(bundled().glob("rules/*.smk"))]
    return {name: check.version for name, check in CHECKS.items()} | {"rules": digest(rules)}


@step(version=7, component_versions=_versions_of_checks_and_rules, libraries=("pyarrow", "numpy"))
def gate(
    work: Workspace,
    study: Study,
    tables: list[Path],
    provenance: Path,
    extras: list[Path],
    table: Path,
    choice: Path,
) -> None:
    """Write the gate and the choice. A failed check is a row of the table, and not an error."""
    found = {path.stem: read_table(path) for path in tables if path.stem != "vocabulary"}
    stored = {row["tokenizer"]: row["vocab_size"] for row in found["summary"]}
    sizes = {  # an imported base's size is known only now
        name: study.size_of(name) or settings.size(stored.get(settings.requirements.base))
        for name, settings in study.tokenizers.items()
    }
    imported = _imported(study, found["summary"])
    evidence = Evidence(
        found, imported, sizes, study.gate.contrasts, study.seed, study.gate.runtimes
    )
    rows = judge(evidence, study.gate.limits)
    rows += [*limit_gaps(evidence, study.gate.limits, rows)]
    ungated = sorted(study.datasets.keys() - set(study.gated))
    rows += packing_gaps(study.unpacked(study.gated), ungated)
    rows += frozen_gaps(evidence)
    rows += _unwatched(work, study, study.gated)
    rows += _other_copies(work, study, study.gated)
    rows += leak_gaps({name: study.datasets[name] for name in study.gated})
    write_table(choice, "choice", choose(evidence, rows, study.model, evidence.references))
    write_table(table, "gate", rows)
    JudgedStudy(work.root).record_passes()


@step(version=5, component_versions=_versions_of_checks_and_rules, libraries=("pyarrow",))
def pack(
    work: Workspace,
    study: Study,
    gate: Path,
    summary: Path,
    packed: list[Path],
    rare: list[Path],
    roundtrips: list[Path],
    records: list[Path],
    extras: list[Path],
    table: Path,
) -> None:
    """Write the gate of the shards: their own checks, and those that their tokenizers failed.

    `packed` and `rare` are those of the datasets that the study's gate does not judge.
    """
    files = {"summary": [summary], "packed": packed, "rare_pieces": rare, "roundtrip": roundtrips}
    tables = {kind: [row for path in files[kind] for row in read_table(path)] for kind in files}
    imported = _imported(study, tables["summary"])
    rows = judge(Evidence({"roundtrip": tables["roundtrip"]}, imported), {}, SHARD_CHECKS)
    if "max_rare_pieces" in study.gate.limits:
        rows += judge(Evidence(tables, imported), study.gate.limits, ["rare_pieces"])
    unpacked = study.unpacked(study.datasets)
    # A tokenizer that no dataset uses may fail. In a study without datasets, none may.
    replicates = replicates_of(tables["summary"])
    may_fail = {each for name in unpacked for each in replicates[name] if study.datasets}
    failed = (row for row in failures(read_table(gate)) if row["check"] not in SHARD_CHECKS)
    rows += [row for row in failed if row["tokenizer"] not in may_fail]
    write_table(
        table,
        "gate",
        [
            *rows,
            *packing_gaps(unpacked, []),
            *leak_gaps(study.datasets),
            *_unwatched(work, study, study.datasets),
            *_other_copies(work, study, study.datasets),
        ],
    )
    JudgedStudy(work.root).record_passes()

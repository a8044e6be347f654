"""The steps that measure the tokenizers, judge the results and draw the report."""

import json
from pathlib import Path
from typing import Any

from tokgate.analysis import measuring
from tokgate.analysis.checks import CHECKS
from tokgate.analysis.choice import choose
from tokgate.analysis.evidence import Evidence, replicates_of
from tokgate.analysis.frozen_leaks import carried_leaks, held_out_hashes
from tokgate.analysis.gate import failures, frozen_gaps, judge, leak_gaps, limit_gaps, packing_gaps
from tokgate.analysis.measuring import corpus_leaks, dev_leaks
from tokgate.config.families import Member
from tokgate.config.study import Study
from tokgate.runtime.libraries import library_version
from tokgate.steps.sources import Listings
from tokgate.steps.step import Job, OptionalPath, fixed, step
from tokgate.storage.atomic import atomic_folder, write_atomic
from tokgate.storage.serialization import readable_json
from tokgate.storage.tables import Row, read_table, write_table
from tokgate.text.parallel import load_parallel
from tokgate.tokenizer.frozen import Frozen
from tokgate.tokenizer.loading import load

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


@step(
    version=6,
    libraries=("pyarrow", "fonttools", "pandas"),
    encodes=True,
    files=("*.parquet",),
    estimate=fixed(2000),
)
def measure(
    job: Job,
    tokenizer: str,
    member: Member,
    languages: list[str],
    all_languages: bool,
    meta: Path,
    base: OptionalPath,
    corpus: OptionalPath,
    eval: Path,
    dev: OptionalPath,
    domains: list[Path],
    tables: list[Path],
    held_out: list[Path] | None = None,
) -> None:
    """Write one tokenizer's measurements, a table of each kind."""
    sentences = load_parallel(eval, languages, and_the_rest=all_languages)
    manifest = read_table(corpus) if corpus else []
    leaks = corpus_leaks(manifest)
    if dev:
        leaks += dev_leaks({side["language"]: side["texts"] for side in read_table(dev)}, sentences)
    loaded, facts = load(meta.parent), member.model_dump(exclude={"size"})
    facts["frozen"] = "frozen" in loaded.stored.meta
    if facts["frozen"]:
        frozen = Frozen(**loaded.stored.meta["frozen"])
        splits = {path.stem: read_table(path) for path in held_out or ()}
        leaks, facts["leaks_unchecked"] = carried_leaks(frozen, held_out_hashes(splits, languages))
        manifest = frozen.corpus
    found = measuring.measure(
        tokenizer,
        loaded,
        sentences,
        languages,
        job.threads,
        base=(base.parent.name, load(base.parent)) if base else None,
        domains={path.stem: [row["text"] for row in read_table(path)] for path in domains},
        facts=facts | {"corpus_bytes": sum(row["bytes"] for row in manifest) or None},
        leaks=leaks,
    )
    with atomic_folder(tables[0].parent, tables[0].name) as scratch:
        for path in tables:
            write_table(scratch / path.name, path.stem, found[path.stem])


@step(version=2, libraries=("pyarrow",), estimate=fixed(2000))
def measures(job: Job, parts: list[Path], tables: list[Path]) -> None:
    """Concatenate the tokenizers' tables of each kind."""
    for path in tables:
        own = (part for part in parts if part.name == path.name)
        write_table(path, path.stem, [row for part in own for row in read_table(part)])


@step(version=2, libraries=("pyarrow",))
def table(job: Job, parts: list[Path], table: Path) -> None:
    """Concatenate tables of one kind. A corpus's rows get a column with its name."""
    kind = table.stem
    rows = [
        {"corpus": path.parent.name, **row} if kind == "mixtures" else row
        for path in parts
        for row in read_table(path)
    ]
    write_table(table, kind, rows)


def _tokenizers_files(listings: Listings, study: Study) -> dict[str, Path]:
    each = (settings.named_files() for settings in study.tokenizers.values())
    return dict(sorted(item for files in each for item in files.items()))


@step(version=1, libraries=RECORDED_LIBRARIES, sources=_tokenizers_files)
def provenance(
    job: Job,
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
        "files": [{"path": path, **facts} for path, facts in job.sources.items()],
    }
    found = {
        "config": study.model_dump(),
        "versions": {name: library_version(name) for name in RECORDED_LIBRARIES},
        "inputs": inputs,
        "ungated_records": [str(job.root / path) for path in ungated_records],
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


@step(
    version=5,
    part_versions={name: check.version for name, check in CHECKS.items()},
    libraries=("pyarrow", "numpy"),
)
def gate(
    job: Job,
    study: Study,
    tables: list[Path],
    table: Path,
    choice: Path,
) -> None:
    """Write the gate and the choice. A failed check is a row of the table, and not an error."""
    found = {path.stem: read_table(path) for path in tables}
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
    rows += leak_gaps({name: study.datasets[name] for name in study.gated})
    write_table(choice, "choice", choose(evidence, rows, study.model, evidence.references))
    write_table(table, "gate", rows)


@step(
    version=3,
    part_versions={name: CHECKS[name].version for name in ("roundtrip", "rare_pieces")},
    libraries=("pyarrow",),
)
def pack(
    job: Job,
    study: Study,
    gate: Path,
    summary: Path,
    packed: list[Path],
    rare: list[Path],
    roundtrips: list[Path],
    table: Path,
) -> None:
    """Write the gate of the shards: their own checks, and those that their tokenizers failed.

    `packed` and `rare` are those of the datasets that the study's gate does not judge. In a dataset
    that has a trained tokenizer too, an imported one is only a reference.
    """
    files = {"summary": [summary], "packed": packed, "rare_pieces": rare, "roundtrip": roundtrips}
    tables = {kind: [row for path in files[kind] for row in read_table(path)] for kind in files}
    rows, imported = [], _imported(study, tables["summary"])
    for name, dataset in study.datasets.items():
        own = {"roundtrip": [row for row in tables["roundtrip"] if row["dataset"] == name]}
        only_imports = imported.issuperset(dataset.tokenizers or ())
        rows += judge(Evidence(own, set() if only_imports else imported), {}, ["roundtrip"])
    if "max_rare_pieces" in study.gate.limits:
        rows += judge(Evidence(tables, imported), study.gate.limits, ["rare_pieces"])
    unpacked = study.unpacked(study.datasets)
    # A tokenizer that no dataset uses may fail. In a study without datasets, none may.
    replicates = replicates_of(tables["summary"])
    may_fail = {each for name in unpacked for each in replicates[name] if study.datasets}
    failed = (row for row in failures(read_table(gate)) if row["check"] != "roundtrip")
    rows += [row for row in failed if row["tokenizer"] not in may_fail]
    write_table(table, "gate", [*rows, *packing_gaps(unpacked, []), *leak_gaps(study.datasets)])


@step(version=5, libraries=("jinja2", "matplotlib", "pandas"), estimate=fixed(2000))
def report(job: Job, gate: Path, choice: Path, tables: list[Path], page: Path) -> None:
    """Write report.html."""
    from tokgate.report.page import write_page

    write_page([gate, choice, *tables], page)

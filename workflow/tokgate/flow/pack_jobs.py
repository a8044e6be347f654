"""The jobs of rules/pack.smk."""

import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tokgate.analysis.gate import roundtrip_rows
from tokgate.atomic import publish
from tokgate.config.stages import Packing
from tokgate.digests import digest
from tokgate.flow import layout
from tokgate.flow.sources import job_files
from tokgate.flow.stamps import library_version
from tokgate.flow.steps import ENCODING_LIBRARIES
from tokgate.pack import roundtrip as verifying
from tokgate.pack import staging, writer
from tokgate.pack.formats import MANIFEST, VALIDATION, read_manifest
from tokgate.tables import read_table, write_table
from tokgate.text.files import by_language
from tokgate.tokenizer.loading import load


def stage(
    dataset: str,
    text: dict[str, Any],
    languages: list[str],
    budget: int | None,
    seed: int,
    threads: int,
) -> None:
    found = by_language(job_files(text, languages))
    files = {language: found[language] for language in languages}
    staging.stage(files, budget, seed, layout.staged(dataset), layout.CACHE / "fetched")


def _staged_languages(dataset: str) -> list[str]:
    return [row["language"] for row in read_table(layout.staged(dataset) / staging.MARKER)]


def pack(dataset: str, tokenizer: str, packing: dict[str, Any], seed: int, threads: int) -> None:
    """Snakemake clears a job's outputs, so the work is done in a cache keyed by its inputs."""
    loaded, settings = load(layout.tokenizer(tokenizer)), Packing.model_validate(packing)
    writer.blank_manifest(loaded, settings, seed)  # refuses a narrow dtype before any work
    staged = layout.staged(dataset)
    key = [loaded.fingerprint, packing, seed, [*map(library_version, ENCODING_LIBRARIES["import"])]]
    key += read_table(staged / staging.MARKER)  # which holds each language's hash
    cache = layout.CACHE / "packing" / dataset / tokenizer
    work = cache / digest(key)
    if not work.exists():
        shutil.rmtree(cache, ignore_errors=True)
    rows = []
    for language in _staged_languages(dataset):
        folder = work / language
        if not (folder / MANIFEST).exists():
            documents = partial(staging.staged_documents, staged, language)
            writer.pack(loaded, documents, language, settings, seed, folder, threads)
        splits = [folder, folder / VALIDATION] if settings.holdout else [folder]
        manifests = [read_manifest(split) for split in splits]
        documents_count = sum(manifest.documents for manifest in manifests)
        tokens = sum(manifest.tokens for manifest in manifests)
        text_bytes = sum(manifest.text_bytes for manifest in manifests)
        text_tokens = tokens - documents_count * sum(map(len, loaded.frame))
        rows.append(
            {"dataset": dataset, "tokenizer": tokenizer, "language": language, "tokens": tokens}
            | {"documents": documents_count, "bytes_per_token": text_bytes / max(text_tokens, 1)}
        )
    # The table goes first: it uses up its own scratch file, so any leftovers are folders.
    write_table(work / "packed.parquet", "packed", rows)
    for leftover in work.glob(".*"):
        shutil.rmtree(leftover)
    publish(work, layout.packed(dataset, tokenizer), "packed.parquet", ["*"])


def roundtrip(dataset: str, tokenizer: str, threads: int) -> None:
    loaded = load(layout.tokenizer(tokenizer))
    rows = []
    for language in _staged_languages(dataset):
        documents = partial(staging.staged_documents, layout.staged(dataset), language)
        folder = layout.packed(dataset, tokenizer) / language
        result = verifying.roundtrip(loaded, documents, folder, threads)
        rows.append(
            {"dataset": dataset, "tokenizer": tokenizer, "language": language, **asdict(result)}
            | {"first_difference": result.first_difference, "lossless": loaded.lossless}
        )
    write_table(layout.roundtrip(dataset, tokenizer), "roundtrip", rows)


def pack_gate(parts: list[str], imported: list[str], threads: int) -> None:
    found = [row for part in parts for row in read_table(Path(part))]
    write_table(layout.PACK_GATE, "gate", roundtrip_rows(found, set(imported)))

"""The steps that prepare a dataset for all its tokenizers: its text, its plan and its blocklist."""

from collections.abc import Callable
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.datasets.division import divide, stored_bytes
from tokgate.pack.datasets.staging import stage_dataset
from tokgate.runtime.progress import log
from tokgate.settings.source import Source
from tokgate.settings.stages import Selection
from tokgate.steps.planning import to_entry
from tokgate.steps.sources import dataset_files, hashed_text, warn_of_repeats
from tokgate.steps.step import Workspace, step
from tokgate.storage.atomic import write_atomic
from tokgate.storage.serialization import canonical
from tokgate.storage.tables import Row, read_table, write_table
from tokgate.text.documents import warn_of_gaps
from tokgate.text.files import by_language
from tokgate.text.leaks import is_short
from tokgate.text.listing import Listings
from tokgate.text.records import read_records
from tokgate.text.tracing import Tracer

UNBALANCED = 2  # times the mean part
BLOCKLIST_LIMIT = 700 * 10**6  # characters, whose letters can then be counted in 32 bits


@step(
    version=2,  # a stored copy may lack origins; staging it again would repack its shards
    sources=hashed_text,
    files=("text/**/*.parquet",),
)
def stage(
    work: Workspace,
    text: list[Source],
    languages: list[str],
    bytes_per_language: int | None,
    seed: int,
    records: list[Path],
    table: Path,
    selections: list[Selection],
) -> None:
    """Write a sample of a dataset's documents, as a Parquet file for each language."""
    files = dataset_files(lambda each: work.listings(each).files(), text, languages, selections)
    warn_of_repeats(files)
    cache, tracer = work.cache / "fetched", Tracer([source.path or "" for source in text])
    stage_dataset(by_language(files), bytes_per_language, seed, table.parent, cache, tracer)


@step(version=1)
def plan(
    work: Workspace,
    text: list[Source],
    languages: list[str],
    parts: int,
    min_shard_tokens: int | None,
    records: list[Path],
    plan: Path,
    selections: list[Selection],
) -> None:
    """Write which files each part reads. They come from the sources' records, not from the disk."""
    files = dataset_files(
        lambda each: work.listings(each).recorded_files(), text, languages, selections
    )
    warn_of_repeats(files)
    divided = divide(files, parts, min_shard_tokens or 0)
    sizes = [*map(stored_bytes, divided)]
    if max(sizes) > UNBALANCED * sum(sizes) / parts:
        log.warning(
            f"dataset {plan.stem}: one of the {parts} parts has {max(sizes) / sum(sizes):.0%} of "
            "the bytes, because only Parquet and uncompressed line-based files can be divided "
            "between parts; split the large files into smaller ones"
        )
    entries = [[*map(to_entry, part)] for part in divided]
    write_atomic(plan, canonical({"largest": max(sizes), "parts": entries}).encode())


def _benchmark_files(listings: Listings, text: list[Source]) -> dict[str, Path]:
    return hashed_text(listings, text, None)


@step(version=2, sources=_benchmark_files)
def blocklist(
    work: Workspace, text: list[Source], records: list[Path], held_out: list[Path], table: Path
) -> None:
    """Write the texts that a dataset's documents must not contain: dev, eval and benchmarks."""
    rows: list[Row] = []
    size = 0
    for source in text:
        texts: list[str] = []
        for file in work.listings(source).files("eval"):
            lines: dict[str, int] = {}  # the first that has each text
            skipped = 0
            for batch in read_records(file, with_turns=True):
                skipped += batch.skipped
                if (size := size + sum(map(len, batch.texts))) > BLOCKLIST_LIMIT:
                    raise TokgateError(
                        f"decontaminate: with {file.path}, the benchmarks have over "
                        f"{BLOCKLIST_LIMIT:,} characters; give only their test splits"
                    )
                for each, line in zip(batch.texts, batch.lines, strict=True):
                    if each.strip():
                        lines.setdefault(each, line)
            if not lines:
                raise TokgateError(
                    f"decontaminate: {file.path} has no text to search for; check its `field`"
                )
            warn_of_gaps(file, len(lines), skipped)
            name = Tracer([source.path or ""]).name(file)
            rows += [{"text": each, "file": name, "record": at} for each, at in lines.items()]
            texts += lines
        _note_short_texts(str(source.path), texts, log.warning)
    texts = [text for path in held_out for side in read_table(path) for text in side["texts"]]
    _note_short_texts("dev and eval", texts, log.info)
    write_table(table, "blocklist", [*rows, *({"text": each} for each in sorted(set(texts)))])


def _note_short_texts(name: str, texts: list[str], tell: Callable[[str], None]) -> None:
    if short := sum(map(is_short, texts)):
        tell(
            f"{name}: {short:,} of {len(texts):,} texts are so short that `decontaminate` drops "
            "only the documents that are equal to them"
        )

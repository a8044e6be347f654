"""Staging a dataset that is not divided: sampling its documents once, for all its tokenizers.

The staged copy has one Parquet file for each language, with each record's text and origin. A bad
record is there too, with an empty text.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokgate.errors import TokgateError
from tokgate.runtime.progress import Progress, log
from tokgate.runtime.threads import ordered_map
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.serialization import file_sha256
from tokgate.storage.tables import Row, read_table, write_table, written_columns
from tokgate.text.buffers import Counted, counted_batches, traced
from tokgate.text.documents import no_text
from tokgate.text.files import TextFile
from tokgate.text.origins import Origins, TracedBatch, regrouped
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE, Sampler
from tokgate.text.tracing import Tracer
from tokgate.text.utf8 import Utf8Batch

MARKER = "staged.parquet"
ROW_GROUP_BYTES = 2**19  # at least, even in a sparse sample
_TEXT = pa.large_string()
_SCHEMA = pa.schema(
    {"text": _TEXT, "file": pa.dictionary(pa.int32(), _TEXT), "record": pa.int64(), "id": _TEXT}
)


def stage_dataset(
    files: Mapping[str, Sequence[TextFile]],
    budget: int | None,
    seed: int,
    folder: Path,
    cache: Path,
    tracer: Tracer,
) -> None:
    """Write a seeded sample of each language's documents to `folder`, with a table of totals.

    `budget` is the size limit in bytes for each language. If it is None, all documents are taken.
    """

    def write(language: str) -> Row:
        row: Row = {"language": language, "documents": 0, "bytes": 0, "skipped": 0, "longest": 0}
        records = 0

        def counting_skipped() -> Iterator[TracedBatch]:
            for batch, skipped in _sample(files[language], budget, seed, language, cache, tracer):
                row["skipped"] += skipped
                yield batch

        _path(scratch, language).parent.mkdir(parents=True, exist_ok=True)
        with (
            _path(scratch, language).open("wb") as file,
            pq.ParquetWriter(
                file, _SCHEMA, use_dictionary=["file"], write_statistics=False
            ) as writer,
        ):
            for batch in regrouped(counting_skipped(), ROW_GROUP_BYTES):
                columns = [batch.to_arrow(), *batch.origins.to_arrow().values()]
                writer.write_table(pa.Table.from_arrays(columns, schema=_SCHEMA))
                sizes, records = batch.ends - batch.starts, records + len(batch)
                row["documents"] += int(np.count_nonzero(sizes))
                row["bytes"] += batch.text_bytes
                row["longest"] = max(row["longest"], int(sizes.max()))
                progress.advance(batch.text_bytes / 1e6)
        if row["skipped"]:
            log.warning(f"{language}: skipped {row['skipped']} records that were null or malformed")
        if not row["documents"]:
            raise TokgateError(f"language {language!r} is empty: {no_text(files[language])}")
        row["records"] = records if budget is None else None
        return row | {"sha256": file_sha256(_path(scratch, language))}

    progress = Progress("sampling the dataset's text", "MB")
    with atomic_folder(folder, MARKER) as scratch:
        rows = list(ordered_map(write, files, LANGUAGES_FETCHED_AT_ONCE))
        write_table(scratch / MARKER, "staged", rows)


def staged_counts(folder: Path) -> dict[str, int | None]:
    """Return how many records each language's source has, or None where that is not known."""
    return {row["language"]: row.get("records") for row in read_table(folder / MARKER)}


def has_origins(folder: Path) -> bool:
    """Return whether a staged copy was written with its records' origins."""
    return "records" in written_columns(folder / MARKER)


def staged_records(folder: Path, language: str) -> Iterator[TracedBatch]:
    """Yield one language's staged records in batches."""
    with _path(folder, language).open("rb") as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        for group in range(parquet.num_row_groups):
            for batch in parquet.read_row_group(group, use_threads=False).to_batches():
                origins = Origins.unknown(len(batch))
                if "file" in batch.schema.names:
                    origins = Origins.of_arrow(pa.Table.from_batches([batch]))
                yield TracedBatch.with_origins(Utf8Batch.of_arrow(batch.column("text")), origins)


def _path(folder: Path, language: str) -> Path:
    return folder / "text" / f"{language}.parquet"


def _whole_documents(documents: list[str]) -> tuple[list[bytes], int]:
    return list(map(str.encode, documents)), 0


def _sample(
    files: Sequence[TextFile],
    budget: int | None,
    seed: int,
    language: str,
    cache: Path,
    tracer: Tracer,
) -> Iterator[Counted]:
    """Yield a sample, and the bad records. Local files that are taken whole are read only once."""
    if budget is None and not any(file.is_url for file in files):
        yield from chain.from_iterable(counted_batches(file, tracer) for file in files)
        return
    pool = Sampler(files, [seed, language], _whole_documents, cache)
    pool.fetch_up_to(budget or float("inf"))
    is_empty = True
    for file, records, _, taken in pool.choices(budget or pool.available):
        is_empty = is_empty and not taken.any()
        batch = traced(file, records, tracer.name(file))
        wanted = batch.starts == batch.ends
        wanted[~wanted] = taken
        yield batch.chosen(wanted), records.skipped
    if is_empty and pool.available:
        raise TokgateError(
            f"bytes_per_language: {budget} bytes is too little for one document of {language}; "
            "raise it"
        )

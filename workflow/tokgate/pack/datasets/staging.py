"""Staging a dataset that is not divided: sampling its documents once, for all its tokenizers.

The staged copy has one Parquet file for each language.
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
from tokgate.storage.schemas import SCHEMAS
from tokgate.storage.serialization import file_sha256
from tokgate.storage.tables import Row, read_table, write_table
from tokgate.text.buffers import Counted, counted_batches
from tokgate.text.documents import no_text
from tokgate.text.files import TextFile
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE, Sampler
from tokgate.text.utf8 import Utf8Batch, regrouped

MARKER = "staged.parquet"
ROW_GROUP_BYTES = 2**19  # at least, even in a sparse sample
_SCHEMA = SCHEMAS["documents"]


def stage_dataset(
    files: Mapping[str, Sequence[TextFile]],
    budget: int | None,
    seed: int,
    folder: Path,
    cache: Path,
) -> None:
    """Write a seeded sample of each language's documents to `folder`, with a table of totals.

    `budget` is the size limit in bytes for each language. If it is None, all documents are taken.
    """

    def write(language: str) -> Row:
        row: Row = {"language": language, "documents": 0, "bytes": 0, "skipped": 0, "longest": 0}

        def counting_skipped() -> Iterator[Utf8Batch]:
            for batch, skipped in _sample(files[language], budget, seed, language, cache):
                row["skipped"] += skipped
                yield batch

        _path(scratch, language).parent.mkdir(parents=True, exist_ok=True)
        with (
            _path(scratch, language).open("wb") as file,
            pq.ParquetWriter(file, _SCHEMA, use_dictionary=False, write_statistics=False) as writer,
        ):
            for batch in regrouped(counting_skipped(), ROW_GROUP_BYTES):
                data, bounds = batch.unmarked()
                buffers = pa.py_buffer(bounds), pa.py_buffer(data)
                texts = pa.LargeStringArray.from_buffers(len(batch), *buffers)
                writer.write_table(pa.Table.from_arrays([texts], schema=_SCHEMA))
                row["documents"] += len(batch)
                row["bytes"] += len(data)
                row["longest"] = max(row["longest"], int(np.diff(bounds).max()))
                progress.advance(len(data) / 1e6)
        if row["skipped"]:
            log.warning(f"{language}: skipped {row['skipped']} records that were null or malformed")
        if not row["documents"]:
            raise TokgateError(f"language {language!r} is empty: {no_text(files[language])}")
        return row | {"sha256": file_sha256(_path(scratch, language))}

    progress = Progress("sampling the dataset's text", "MB")
    with atomic_folder(folder, MARKER) as scratch:
        rows = list(ordered_map(write, files, LANGUAGES_FETCHED_AT_ONCE))
        write_table(scratch / MARKER, "staged", rows)


def staged_languages(folder: Path) -> list[str]:
    """Return the languages of a staged dataset."""
    return [row["language"] for row in read_table(folder / MARKER)]


def staged_documents(folder: Path, language: str) -> Iterator[Utf8Batch]:
    """Yield one language's staged documents in batches."""
    with _path(folder, language).open("rb") as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        for group in range(parquet.num_row_groups):
            column = parquet.read_row_group(group, use_threads=False).column(0)
            yield from map(Utf8Batch.of_arrow, column.chunks)


def _path(folder: Path, language: str) -> Path:
    return folder / "text" / f"{language}.parquet"


def _whole_documents(documents: list[str]) -> tuple[list[bytes], int]:
    return list(map(str.encode, documents)), 0


def _sample(
    files: Sequence[TextFile], budget: int | None, seed: int, language: str, cache: Path
) -> Iterator[Counted]:
    """Yield the documents of a sample. Local files that are taken whole are read only once."""
    if budget is None and not any(file.is_url for file in files):
        yield from chain.from_iterable(map(counted_batches, files))
        return
    pool = Sampler(files, [seed, language], _whole_documents, cache)
    pool.fetch_up_to(budget or float("inf"))
    yield Utf8Batch.of([]), pool.skipped
    is_empty = True
    for documents in pool.draw(budget or pool.available):
        is_empty = False
        yield Utf8Batch.of_bytes(documents), 0
    if is_empty and pool.available:
        raise TokgateError(
            f"bytes_per_language: {budget} bytes is too little for one document of {language}; "
            "raise it"
        )

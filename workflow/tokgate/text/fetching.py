"""Fetching only as much remote text as a sample needs, one chunk at a time, in a seeded order.

A chunk is a Parquet row group, or about a megabyte of another format. Chunks are cached by file,
revision and position, so a retry, a larger budget or another corpus fetches only what is new.
A chunk that fails gzip's checksum is fetched again.
"""

import gzip
import io
import json
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from tokgate.numerics.seeding import permutation
from tokgate.settings.source import Reading
from tokgate.storage.atomic import write_atomic
from tokgate.storage.caching import read_cached, write_cached
from tokgate.storage.serialization import digest
from tokgate.text.batches import Records, batch_records
from tokgate.text.files import TextFile, changed_while_read
from tokgate.text.records import read_records
from tokgate.text.streams import BLOCK_BYTES

MAX_GROUPS_PER_VISIT = 8
STRETCHES = 2**14  # about how many byte ranges a language has when read at random offsets

Chunk = Callable[[], tuple[TextFile, Records]]


def read_chunks(
    files: Sequence[TextFile], seed: object, cache: Path, random_offsets: bool
) -> Iterator[Chunk]:
    """Yield the chunks of a language's files, rotating through the files to spread the sample.

    A Parquet file's footer can be as large as a row group, so later turns take several chunks from
    a file at once. With `random_offsets`, the files that allow it are read at random positions.
    """
    seekable = [file for file in files if random_offsets and has_random_access(file)]
    turns = deque([_at_random_offsets(seekable, seed)] if seekable else [])
    for index in permutation(seed, len(files)).tolist():
        file = files[index]
        if not (random_offsets and has_random_access(file)):
            fetch = _row_groups if file.format == "parquet" else _streamed
            turns.append(fetch(file, [seed, index], _folder(file, cache)))
    for visit in count():
        if not turns:
            return
        chunks = turns.popleft()
        wanted = min(1 + visit // 4, MAX_GROUPS_PER_VISIT)
        taken = 0
        for chunk in islice(chunks, wanted):
            taken += 1
            yield chunk
        if taken == wanted:
            turns.append(chunks)


def has_random_access(file: TextFile) -> bool:
    """Return whether many small reads anywhere in a file are both possible and cheap."""
    return file.disk_path is not None and file.reading.is_plain_lines(file.path)


def _at_random_offsets(files: Sequence[TextFile], seed: object) -> Iterator[Chunk]:
    """Yield short byte ranges of the files in random order. They are on disk, so none is cached."""
    size = int(np.clip(sum(file.size for file in files) // STRETCHES, 2**12, BLOCK_BYTES))
    counts = np.array([-(-file.size // size) for file in files])
    ends = np.cumsum(counts)
    for number in permutation(seed, int(ends[-1])):
        index = np.searchsorted(ends, number, side="right")
        start = size * int(number - ends[index] + counts[index])
        stretch = replace(files[index], span=(start, start + size))
        yield partial(_read_on_disk, stretch)


def _read_on_disk(file: TextFile) -> tuple[TextFile, Records]:
    return file, _joined(read_records(file))


def _read_chunk(file: TextFile, path: Path, fetch: Callable[[], None]) -> tuple[TextFile, Records]:
    """Read a chunk from the cache, where `fetch` stores it if it is missing or damaged."""
    try:
        return file, Records(**json.loads(gzip.decompress(path.read_bytes())))
    except (OSError, EOFError, zlib.error, ValueError, TypeError):
        fetch()
        return file, Records(**json.loads(gzip.decompress(path.read_bytes())))


def _folder(file: TextFile, cache: Path) -> Path:
    reading = file.reading.model_dump(include=set(Reading.model_fields))
    return cache / digest([file.path, file.size, file.version, reading])


def _joined(batches: Iterable[Records]) -> Records:
    whole = Records()
    for records in batches:
        whole.texts += records.texts
        whole.lines = [*whole.lines, *records.lines]
        whole.ids += records.ids
        whole.skipped += records.skipped
    return whole


def _store(path: Path, file: TextFile, batches: Iterable[Records]) -> None:
    records = _joined(batches)
    records.ids = records.ids if file.reading.id_field else []
    data = json.dumps(vars(records), ensure_ascii=False)
    write_atomic(path, gzip.compress(data.encode(), compresslevel=1, mtime=0), contended=True)


def _row_groups(file: TextFile, seed: object, folder: Path) -> Iterator[Chunk]:
    """Yield the row groups of a Parquet file in random order."""
    import pyarrow.parquet as pq

    from tokgate.text.columnar import batch_rows, open_parquet, read_group

    def footer() -> Any:  # it is read each time, since thousands of files may be in rotation
        if (data := read_cached(folder / "footer")) is None:
            with open_parquet(file) as parquet:
                parquet.metadata.write_metadata_file(buffer := io.BytesIO())
            write_cached(folder / "footer", data := buffer.getvalue())
        return pq.read_metadata(io.BytesIO(data))

    def fetch(group: int, path: Path) -> None:
        metadata = footer()
        first = 1 + sum(metadata.row_group(earlier).num_rows for earlier in range(group))
        with open_parquet(file, metadata) as parquet:
            rows = read_group(file, parquet, group, first, batch_rows, columns=None)
            _store(path, file, batch_records(file, rows))

    for group in permutation(seed, footer().num_row_groups).tolist():
        path = folder / f"{group}.json.gz"
        yield partial(_read_chunk, file, path, partial(fetch, group, path))


def _streamed(file: TextFile, seed: object, folder: Path) -> Iterator[Chunk]:
    """Yield the batches of a file in order.

    A format without an index can only be read from the start. An empty `.end` file in the cache
    records where the batches end.
    """
    batches, position = read_records(file), 0  # the index of the batch that comes next

    def fetch(index: int, path: Path) -> bool:
        nonlocal batches, position
        if index < position:
            batches, position = read_records(file), 0
        records, position = next(islice(batches, index - position, None), None), index + 1
        if records is not None:
            _store(path, file, [records])
        return records is not None

    def fetch_again(index: int, path: Path) -> None:
        if not fetch(index, path):
            raise changed_while_read(file.path)

    for index in count():
        path, end = folder / f"{index}.json.gz", folder / f"{index}.end"
        if not (path.exists() or end.exists() or fetch(index, path)):
            write_atomic(end, b"", contended=True)
        if end.exists():
            return
        yield partial(_read_chunk, file, path, partial(fetch_again, index, path))

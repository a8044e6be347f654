"""The bytes of a shard's files in Megatron's, llm.c's and nanotron's formats."""

import hashlib
import struct
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import DTYPES, HEADER_BYTES, Manifest, Shard, shard_names
from tokgate.pack.formats.origins_file import origins_bytes
from tokgate.text.origins import Origins

_MEGATRON_CODES = {"uint8": 1, "uint16": 8, "int32": 4}
_INDEX_HEAD = struct.Struct("<9sQBQQ")
_LLMC_MAGIC = 20240520


def write_shard(
    folder: Path,
    manifest: Manifest,
    name: str,
    chunks: Iterable[NDArray[Any]],
    lengths: NDArray[np.int64],
    origins: Origins,
) -> Shard:
    """Write a shard's files from its ids, and return its entry for the manifest.

    The ids of conversations have their mask as a further, lowest bit.
    """
    names, tokens = shard_names(name, manifest.format), int(lengths.sum())
    head, mask = _header(manifest, tokens), bytearray()
    sha256 = hashlib.sha256(head)
    with (folder / names.ids).open("wb") as file:
        file.write(head)
        for chunk in chunks:
            if manifest.chat:
                mask += (chunk & 1).astype(np.uint8).data
                chunk = (chunk >> 1).astype(DTYPES[manifest.dtype])
            file.write(chunk.data)
            sha256.update(chunk.data)

    def written(name: str, data: bytes | bytearray) -> str:
        (folder / name).write_bytes(data)
        return hashlib.sha256(data).hexdigest()

    index_sha256 = written(names.boundaries, _index(manifest, lengths))
    shard = Shard(
        name=name,
        documents=len(lengths),
        tokens=tokens,
        sha256=sha256.hexdigest(),
        index_sha256=index_sha256,
    )
    if manifest.chat:
        shard.mask_sha256, shard.trained_tokens = written(names.mask, mask), mask.count(1)
    if manifest.format == "nanotron":
        shard.metadata_sha256 = written(names.metadata, _metadata(manifest, tokens))
    if origins.files:
        shard.origins_sha256 = written(shard.origins_name, origins_bytes(origins))
    return shard


def _header(manifest: Manifest, tokens: int) -> bytes:
    """Return the bytes that go before a shard's ids. Only llm.c's format has any."""
    if manifest.format != "llmc":
        return b""
    return struct.pack("<3i", _LLMC_MAGIC, 1, tokens).ljust(HEADER_BYTES["llmc"], b"\0")


def _index(manifest: Manifest, lengths: NDArray[np.int64]) -> bytes:
    """Return a shard's index: where each document ends for nanotron, and otherwise Megatron's."""
    offsets = np.cumsum(lengths, dtype="<i8")
    if manifest.format == "nanotron":
        return offsets.tobytes()
    count = len(lengths)
    head = _INDEX_HEAD.pack(b"MMIDIDX\0\0", 1, _MEGATRON_CODES[manifest.dtype], count, count + 1)
    offsets -= lengths
    offsets *= DTYPES[manifest.dtype].itemsize
    offsets += HEADER_BYTES[manifest.format]
    arrays = lengths.astype("<i4"), offsets, np.arange(count + 1, dtype="<i8")
    return b"".join([head, *(array.data for array in arrays)])


def _metadata(manifest: Manifest, tokens: int) -> bytes:
    """Return a shard's .ds.metadata: the tokenizer and the size of an id, and the tokens twice."""
    power = (len(str(tokens)) - 1) // 3
    for_people = f"{tokens / 1000**power:.3g} {['', 'k', 'M', 'G', 'T'][power]}T"
    name = manifest.tokenizer_name
    return f"{name}|{DTYPES[manifest.dtype].itemsize}\n{tokens}\n{for_people}".encode()


def check_sizes(folder: Path, manifest: Manifest, shard: Shard) -> None:
    """Raise `TokgateError` if a shard's file is missing, or its size contradicts the manifest."""
    names, documents = shard_names(shard.name, manifest.format), shard.documents
    is_nanotron = manifest.format == "nanotron"
    expected = {
        names.ids: HEADER_BYTES[manifest.format] + shard.tokens * DTYPES[manifest.dtype].itemsize,
        names.boundaries: 8 * documents if is_nanotron else _INDEX_HEAD.size + 20 * documents + 8,
    }
    for name, size in (expected | ({names.mask: shard.tokens} if manifest.chat else {})).items():
        path = folder / name
        if not path.is_file():
            raise TokgateError(f"{path} is missing")
        if (found := path.stat().st_size) != size:
            raise TokgateError(f"{path} has {found} bytes, but its manifest says {size}")


def document_lengths(folder: Path, manifest: Manifest, shard: Shard) -> NDArray[np.int64]:
    """Return the number of tokens in each of a shard's documents."""
    index = folder / shard_names(shard.name, manifest.format).boundaries
    if manifest.format == "nanotron":
        lengths = np.diff(np.fromfile(index, "<i8"), prepend=0)
    else:
        lengths = np.fromfile(index, "<i4", shard.documents, offset=_INDEX_HEAD.size)
    if lengths.sum(dtype=np.int64) != shard.tokens or (lengths < 0).any():
        raise TokgateError(f"{index} does not match its manifest")
    return lengths.astype(np.int64, copy=False)


def document_starts(
    folder: Path, manifest: Manifest, shard: Shard, start: int, stop: int
) -> NDArray[np.int64]:
    """Return where documents begin within some of a shard's tokens, reading little of its index."""
    index = folder / shard_names(shard.name, manifest.format).boundaries
    skip, size, head = 0, 1, 0
    if manifest.format != "nanotron":
        skip, size = _INDEX_HEAD.size + 4 * shard.documents, DTYPES[manifest.dtype].itemsize
        head = HEADER_BYTES[manifest.format]
    offsets = np.asarray(np.memmap(index, "<i8", "r", skip, (shard.documents,)))
    first, last = (bisect_left(offsets, head + size * token) for token in (start, stop))
    return np.append((offsets[first:last] - head) // size, np.zeros(int(not start), np.int64))


def read_tokens(
    folder: Path, manifest: Manifest, shard: Shard, start: int, stop: int
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return some of a shard's ids, and their mask, which is all true for text."""
    names, dtype = shard_names(shard.name, manifest.format), DTYPES[manifest.dtype]
    skip = HEADER_BYTES[manifest.format] + start * dtype.itemsize
    ids = np.fromfile(folder / names.ids, dtype, stop - start, offset=skip)
    if len(ids) < stop - start:
        raise TokgateError(f"{folder / names.ids} is shorter than its manifest says")
    if not manifest.chat:
        return ids, np.ones(len(ids), np.bool_)
    return ids, np.fromfile(folder / names.mask, np.bool_, stop - start, offset=start)


def map_shard(
    folder: Path, manifest: Manifest, shard: Shard
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Memory-map a shard, and return its ids and the documents' boundaries.

    Document `d` is `ids[bounds[d]:bounds[d + 1]]`.
    """
    check_sizes(folder, manifest, shard)
    bounds = np.concatenate([[0], np.cumsum(document_lengths(folder, manifest, shard))])
    dtype, skip = DTYPES[manifest.dtype], HEADER_BYTES[manifest.format]
    if not shard.tokens:
        return np.empty(0, dtype), bounds
    return np.memmap(
        folder / shard_names(shard.name, manifest.format).ids, dtype, "r", skip
    ), bounds

"""Packing, verifying and reading the ids of files that are named on the command line."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokgate.errors import TokgateError
from tokgate.pack.checking.differences import Roundtrip, difference
from tokgate.pack.checking.roundtrip import roundtrip
from tokgate.pack.formats.manifest import (
    DTYPES,
    HEADER_BYTES,
    IDS_SUFFIXES,
    MANIFEST,
    ORIGINS_SUFFIX,
    Manifest,
    read_manifest,
    warn_of_shard_sizes,
)
from tokgate.pack.formats.megatron import forget_indices, warn_of_cached_indices
from tokgate.pack.writing import writer
from tokgate.pack.writing.conversations import read_to_pack
from tokgate.pack.writing.dropping import Kept
from tokgate.pack.writing.order import Documents
from tokgate.runtime.threads import ordered_map
from tokgate.settings.stages import CHAT_SETTINGS, DEFAULT_SEED, Packing, choose_dtype
from tokgate.text.documents import is_lines, no_text
from tokgate.text.files import TextFile
from tokgate.text.origins import TracedBatch
from tokgate.text.streams import BLOCK_BYTES, decoded
from tokgate.text.tracing import Tracer
from tokgate.tokenizer.base import Allowed, Tokenizer
from tokgate.tokenizer.streaming import IdBlock, as_tags, encode_stream


def pack_files(
    tokenizer: Tokenizer,
    files: Sequence[TextFile],
    settings: Packing,
    seed: int,
    folder: Path,
    threads: int,
) -> None:
    """Pack the documents of the files into shards in `folder`."""
    writer.check_settings(tokenizer, settings)
    key = [(file.path, file.size, file.version, file.reading.model_dump()) for file in files]
    earlier = writer.packed_files(folder)
    documents = partial(_documents, tokenizer, files, settings)
    writer.pack(tokenizer, documents, key, settings, seed, folder, threads)
    present = writer.packed_files(folder)
    changed = {name for name, _ in earlier.items() - present.items()}
    changed = {name for name in changed if not name.endswith(ORIGINS_SUFFIX)}
    for name in changed:
        forget_indices(folder / name)
    if changed & present.keys() and settings.format == "megatron":
        warn_of_cached_indices(folder)
    warn_of_shard_sizes([folder], settings)


def check_files(
    tokenizer: Tokenizer,
    files: Sequence[TextFile],
    shards: Path | None,
    settings: Packing,
    threads: int,
    deep: bool = False,
) -> Roundtrip:
    """Run a round-trip check on the files, against the folder `shards` if it is given.

    Otherwise the files are first packed into a temporary folder. The exception is plain text with a
    tag vocabulary, where each file is streamed as one document.
    """
    if shards:
        manifest = read_manifest(shards)
        if settings.chat and not manifest.chat:
            raise TokgateError(f"--chat: {shards} holds text, and not conversations")
        for key in "template_arguments", "ignore_keys":
            if getattr(settings, key) and getattr(settings, key) != getattr(manifest, key):
                raise TokgateError(f"{shards} was packed with other `{key}`; leave the flag out")
        as_packed = Packing(**manifest.model_dump(include=CHAT_SETTINGS))
        documents: Documents = partial(_documents, tokenizer, files, as_packed)
        if manifest.dropped:
            from tokgate.pack.checking.dropped import without_dropped  # it loads pyarrow

            documents = without_dropped(documents, shards, [*map(Tracer().name, files)])
        return roundtrip(tokenizer, documents, shards, threads, deep)
    if as_tags(tokenizer) and not settings.chat and all(map(is_lines, files)):
        result = Roundtrip()
        for file in files:
            result.add(roundtrip_stream(tokenizer, file, settings.allowed_special, threads))
        return result
    documents = partial(_documents, tokenizer, files, settings)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "shards")
        writer.pack(tokenizer, documents, None, settings, DEFAULT_SEED, folder, threads)
        return roundtrip(tokenizer, documents, folder, threads, deep)


def _documents(
    tokenizer: Tokenizer, files: Sequence[TextFile], settings: Packing
) -> Iterator[TracedBatch]:
    batches = Kept(partial(read_to_pack, tokenizer, files, settings, Tracer()))()
    if (first := next(batches, None)) is None:
        raise no_text(files)
    yield first
    yield from batches


def ids_dtype(tokenizer: Tokenizer, dtype: str | None) -> str:
    """Return the dtype for a file of raw ids, and check that the vocabulary fits it.

    The default is uint8 for a tag vocabulary, and otherwise uint16.
    """
    try:
        default = "uint8" if as_tags(tokenizer) else "uint16"
        return choose_dtype(dtype or default, tokenizer.vocab_size)
    except ValueError as error:
        raise TokgateError(f"{tokenizer.stored.origin}: {error}") from None


def read_id_file(path: Path, tokenizer: Tokenizer, dtype: str | None) -> Iterator[IdBlock]:
    """Yield the ids of a file in blocks. A shard is read as its manifest describes it."""
    manifest = _manifest_of(path) or _manifest_of(path.resolve())
    if manifest and dtype not in (None, "auto", manifest.dtype):
        raise TokgateError(f"--dtype is {dtype}, but the manifest of {path} says {manifest.dtype}")
    dtype = manifest.dtype if manifest else ids_dtype(tokenizer, dtype)
    with path.open("rb") as file:
        file.read(HEADER_BYTES[manifest.format] if manifest else 0)
        yield from read_ids(file, str(path), dtype)


def _manifest_of(path: Path) -> Manifest | None:
    """Return the manifest that lists a file as a shard, if there is one beside it."""
    if not (path.name.startswith("shard_") and path.with_name(MANIFEST).is_file()):
        return None
    manifest = read_manifest(path.parent)
    if path.name not in manifest.file_names:
        return None
    if path.suffix not in IDS_SUFFIXES:
        raise TokgateError(f"{path} holds no ids; give the shard's .bin or .ds file")
    return manifest


def read_ids(stream: BinaryIO, name: str, dtype: str) -> Iterator[IdBlock]:
    """Yield a stream's raw binary ids in blocks. `name` identifies it in error messages."""
    while block := stream.read(BLOCK_BYTES):
        if len(block) % DTYPES[dtype].itemsize:
            raise TokgateError(f"the size of {name} is not a multiple of the size of a {dtype} id")
        yield np.frombuffer(block, DTYPES[dtype])


def parse_ids(text: bytes) -> IdBlock:
    """Parse decimal ids that are separated by whitespace, as read from standard input."""
    words = text.split()
    if wrong := [word for word in words if not word.isdigit() or len(word) > 18]:
        raise TokgateError(
            f"standard input: {wrong[0][:20]!r} is not a decimal id; binary ids need --dtype"
        )
    return np.array([int(word) for word in words], np.int64)


def roundtrip_stream(
    tokenizer: Tokenizer, file: TextFile, allowed_special: Allowed, threads: int
) -> Roundtrip:
    """Run a round-trip check on a file as a single document, streaming it in blocks.

    The tokenizer must be a tag vocabulary.
    """
    tags = as_tags(tokenizer)
    assert tags is not None
    allowed = tags.allowed(allowed_special)

    def restore(item: tuple[bytes, IdBlock]) -> tuple[bytes, IdBlock, bytes]:
        return *item, tags.decode_bytes(item[1], bool(allowed)).tobytes()

    result = Roundtrip(documents=1, exact=1, view_equal=1, ids_stable=1, reencoded=1)
    stretches = encode_stream(tags, map(str.encode, decoded(file)), allowed_special, threads)
    offset = 0
    for source, ids, restored in ordered_map(restore, stretches, threads):
        result.tokens += len(ids)
        if source != restored and result.view_equal:
            where = f"{file.path}, after byte {offset}"
            text, back = source.decode(), restored.decode()
            result.exact = 0
            result.declared_difference = result.declared_difference or difference(where, text, back)
            result.ids_stable &= np.array_equal(tags.encode_flat([back], allowed).ids, ids)
            expected, got = tags.views(text, back, allowed)
            if expected != got:
                result.view_equal = 0
                result.undeclared_difference = difference(where, expected, got)
        offset += len(source)
    return result

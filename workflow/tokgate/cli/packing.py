"""pack and roundtrip."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tokgate.cli.options import (
    DEFAULT_READING,
    AllowedSpecial,
    ReadingFlags,
    Threads,
    TokenizerPath,
    allowed,
    thread_count,
)
from tokgate.config.fields import from_flags
from tokgate.config.stages import DEFAULT_SEED, Dtype, Packing, ShardFormat
from tokgate.pack import writer
from tokgate.pack.formats import read_manifest
from tokgate.pack.roundtrip import Roundtrip
from tokgate.pack.roundtrip import roundtrip as verify
from tokgate.pack.whole_files import roundtrip_stream
from tokgate.text.documents import no_text, read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.streaming import as_tags


def _documents(files: Sequence[TextFile]) -> Iterator[list[str]]:
    batches = read_documents(files)
    if (first := next(batches, None)) is None:
        raise no_text(files)
    yield first
    yield from batches


def pack(
    *,
    tokenizer: TokenizerPath,
    input: list[Path],
    output: Path,
    dtype: Dtype | None = None,
    format: ShardFormat | None = None,
    shard_bytes: str | None = None,
    holdout: float | None = None,
    allowed_special: AllowedSpecial = None,
    seed: int = DEFAULT_SEED,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Pack documents into shards. After an interruption, the same command goes on.

    Args:
        input: Files of documents. In plain text, a line is a document.
        output: The folder for the shards and their manifest.
        dtype: Default: uint16. auto takes the narrowest that fits.
        format: Default: megatron.
        shard_bytes: The most that a shard holds. Default: 64MiB.
        holdout: The share of documents to pack apart, under val/.
        seed: For the holdout, and the order within a shard.
    """
    settings = from_flags(
        Packing,
        dtype=dtype,
        format=format,
        shard_bytes=shard_bytes,
        holdout=holdout,
        allowed_special=allowed(allowed_special),
    )
    files = reading.files(input)
    key = [(file.path, file.size, file.version, file.reading.model_dump()) for file in files]
    documents = partial(_documents, files)
    writer.pack(load(tokenizer), documents, key, settings, seed, output, thread_count(threads))
    done = read_manifest(output)
    print(
        f"{output}: {done.documents:,} documents, {done.tokens:,} {done.dtype} tokens, "
        f"{len(done.shards)} shard(s)"
    )


def roundtrip(
    *,
    tokenizer: TokenizerPath,
    input: list[Path],
    shards: Path | None = None,
    exact: bool = False,
    allowed_special: AllowedSpecial = None,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> int:
    """Check that ids decode back; exit 1 on a difference that the tokenizer does not declare.

    Args:
        input: The source, as it was given to pack.
        shards: The folder to read back. Default: pack into a temporary one.
        exact: Count a lossy tokenizer's declared loss as a difference too.
    """
    loaded, files, threads = load(tokenizer), reading.files(input), thread_count(threads)
    documents, choice = partial(_documents, files), allowed(allowed_special)
    result = Roundtrip()
    if shards:
        read_manifest(shards)
        result = verify(loaded, documents, shards, threads)
    elif as_tags(loaded) and not reading.separator and all(f.format == "text" for f in files):
        for file in files:
            result.add(roundtrip_stream(loaded, file, choice, threads))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            folder, settings = (
                Path(scratch, "shards"),
                Packing(dtype="auto", allowed_special=choice),
            )
            writer.pack(loaded, documents, None, settings, DEFAULT_SEED, folder, threads)
            result = verify(loaded, documents, folder, threads)
    print(
        f"{result.documents:,} documents, {result.tokens:,} tokens: {result.exact:,} exact, "
        f"{result.view_equal:,} view_equal, {result.ids_stable:,} ids_stable"
    )
    for label, text in ("fault", result.fault), ("first difference", result.first_difference):
        if text:
            print(f"{label}: {text}")
    passed = result.passed and (result.exact == result.documents or not exact)
    print("roundtrip passed" if passed else "roundtrip FAILED")
    return 0 if passed else 1

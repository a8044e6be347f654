"""The `encode` and `decode` commands, which work with a single tokenizer."""

import sys
from collections.abc import Iterable
from pathlib import Path

from tokgate.cli.options import (
    AllowedSpecial,
    ReadingFlags,
    Threads,
    TokenizerPath,
    allowed,
    input_paths,
    thread_count,
)
from tokgate.errors import TokgateError
from tokgate.pack.files import ids_dtype, parse_ids, read_id_file, read_ids
from tokgate.pack.formats.manifest import DTYPES
from tokgate.settings.stages import Dtype
from tokgate.storage.atomic import atomic_file
from tokgate.storage.outputs import claimed
from tokgate.text.streams import decoded, decoded_stream
from tokgate.tokenizer.loading import files_read, load
from tokgate.tokenizer.streaming import decode_stream, encode_stream


def _write(
    blocks: Iterable[bytes | memoryview],
    output: Path | None,
    tokenizer: str,
    input: Path | str | None,
) -> None:
    if output is None:
        sys.stdout.buffer.writelines(blocks)
        return
    inputs: list[Path | str] = [*files_read(tokenizer), input or "/dev/stdin"]
    with claimed([output], inputs), atomic_file(output) as scratch, scratch.open("wb") as file:
        file.writelines(blocks)


def encode(
    *,
    tokenizer: TokenizerPath,
    input: str | None = None,
    output: Path | None = None,
    dtype: Dtype | None = None,
    allowed_special: AllowedSpecial = None,
    encoding: str | None = None,
    threads: Threads = None,
) -> None:
    """Encode one text as token ids.

    The whole input is one text, including its line endings.

    Args:
        input: The text file or its URL. Default: standard input.
        output: The file to write raw binary ids to. Default: standard output, where the ids are
            decimal unless --dtype is given.
        dtype: The integer type of binary ids. Default: uint16, or uint8 for a tag vocabulary.
        encoding: The text encoding, as Python names it. Default: UTF-8.
    """
    loaded, flags = load(tokenizer), ReadingFlags(encoding=encoding)
    if output or dtype:
        narrow = DTYPES[ids_dtype(loaded, dtype)]
    if input:
        file, *others = flags.files(input_paths(input), read_once=True)
        if others:
            raise TokgateError(f"{input} matches {len(others) + 1:,} files, but encode takes one")
        input, text = file.path, decoded(file)
    else:
        text = decoded_stream(sys.stdin.buffer, "standard input", flags.reading().encoding)
    blocks, choice = map(str.encode, text), allowed(allowed_special)
    stretches = (ids for _, ids in encode_stream(loaded, blocks, choice, thread_count(threads)))
    if output or dtype:
        _write((ids.astype(narrow, copy=False).data for ids in stretches), output, tokenizer, input)
        return
    gap = ""
    for ids in filter(len, stretches):
        print(gap + " ".join(map(str, ids.tolist())), end="")
        gap = " "
    print()


def decode(
    *,
    tokenizer: TokenizerPath,
    input: Path | None = None,
    output: Path | None = None,
    dtype: Dtype | None = None,
    verbatim: bool = False,
    threads: Threads = None,
) -> None:
    """Decode token ids to text.

    Args:
        input: A shard, or a file of raw binary ids. Default: standard input, where the ids are
            decimal unless --dtype is given.
        output: The text file to write. Default: standard output.
        dtype: The integer type of binary ids. Default: that in a shard's manifest, and otherwise
            uint16, or uint8 for a tag vocabulary.
        verbatim: Keep special tokens, and a tag vocabulary's tags, in the text.
    """
    loaded = load(tokenizer)
    if input:
        blocks = read_id_file(input, loaded, dtype)
    elif dtype:
        blocks = read_ids(sys.stdin.buffer, "standard input", ids_dtype(loaded, dtype))
    else:
        blocks = iter([parse_ids(sys.stdin.buffer.read())])
    _write(decode_stream(loaded, blocks, verbatim, thread_count(threads)), output, tokenizer, input)

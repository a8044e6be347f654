"""Opening, decompressing and decoding files, to read their text in blocks of bounded size.

This module also recognises files that are not text, such as archives and Git LFS pointers.
"""

import bz2
import codecs
import gzip
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from tokgate.errors import TokgateError
from tokgate.settings.source import compression_of
from tokgate.text.files import TextFile, changed_while_read, file_version

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LONG_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` writes
_OPENERS: dict[str, Any] = {
    "gzip": gzip.open,
    "zstd": partial(zstd.open, options=_LONG_WINDOW),
    "xz": lzma.open,
    "bz2": bz2.open,
}

_JSON_OBJECT = re.compile(rb'\{[ \t]*"[^"\n]*"[ \t]*:')
_JSON_ARRAY = re.compile(rb'\[\s*[\[\]{"\n]')
_ARRAY_OF_OBJECTS = re.compile(rb'\[\s*\{\s*"[^"\n]*"\s*:')
_ARRAY_OF_MESSAGES = re.compile(rb'\[\s*\{\s*"(role|from)"')
_INDENTED_OBJECT = re.compile(rb'\{\s*\n\s*"')
START_BYTES = 4096  # how much of a file is searched for signs of another format
BLOCK_BYTES = 2**20
RECORD_LIMIT = 256 * 2**20
LFS_POINTER_BYTES = 400  # no Git LFS pointer file is larger than this
_UNPACK = "unpack it, and give the files in it instead"
_SIGNATURES = [
    (257, b"ustar\0", f"a tar archive; {_UNPACK}"),
    (257, b"ustar  \0", f"a tar archive; {_UNPACK}"),
    (0, b"PK\3\4", f"a zip archive; {_UNPACK}"),
    (0, b"PAR1\x15", "Parquet; set `format` (--input-format) to parquet"),
    (0, b"ARROW1\0", "Arrow; set `format` (--input-format) to arrow"),
    (0, b"\xff\xff\xff\xff", "Arrow; set `format` (--input-format) to arrow"),
    (0, b"\x1f\x8b", "gzip data; add .gz to its name"),
    (0, b"\x28\xb5\x2f\xfd", "zstd data; add .zst to its name"),
    (0, b"\xfd7zXZ\0", "xz data; add .xz to its name"),
]


class _Block(NamedTuple):
    text: str
    utf8: bytes | None  # the same text, if it was read as UTF-8 and so need not be encoded again


def too_long(where: str) -> TokgateError:
    """Return the error for a record that is longer than `RECORD_LIMIT` bytes."""
    return TokgateError(
        f"{where}: a record is longer than the limit of {RECORD_LIMIT // 2**20} MiB; "
        "split it, or check the source's `format` and `separator`"
    )


@contextmanager
def open_bytes(file: TextFile) -> Iterator[BinaryIO]:
    """Open a local or remote file as a binary stream, decompressed according to its extension."""
    with ExitStack() as stack:
        if file.disk_path:
            stream = stack.enter_context(_open_on_disk(file, Path(file.disk_path)))
        else:
            from tokgate.text.remote import RemoteFile

            stream = stack.enter_context(cast(BinaryIO, RemoteFile(file)))
        if 0 < file.size <= LFS_POINTER_BYTES and stream.seekable():
            require_no_pointer(file.path, stream.read())
            stream.seek(0)
        compression = compression_of(file.path)
        if compression is None:
            yield stream
            return
        try:
            yield stack.enter_context(_OPENERS[compression](stream))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            message = f"{file.path}: the {compression} data is truncated or damaged ({error})"
            raise TokgateError(message) from error


@contextmanager
def _open_on_disk(file: TextFile, path: Path) -> Iterator[BinaryIO]:
    """Open a file on disk.

    A `watched` file must have the size and version that it was listed with, both before and after
    it is read.
    """

    def require_unchanged() -> None:
        status = os.fstat(stream.fileno())
        if file.watched and (status.st_size, file_version(status)) != (file.size, file.version):
            raise changed_while_read(file.path)

    with path.open("rb") as stream:
        require_unchanged()
        yield stream
        require_unchanged()


def decoded(file: TextFile) -> Iterator[str]:
    """Yield a file's text in blocks, which may end in the middle of a line.

    The text is unchanged, including its line endings, except that a byte order mark is removed. If
    the file has a `span`, only the lines that begin within it are read.
    """
    return (block.text for block in _file_blocks(file))


def _file_blocks(file: TextFile) -> Iterator[_Block]:
    with open_bytes(file) as stream:
        blocks = _span_blocks(stream, *file.span) if file.span else _blocks(stream)
        from_the_start = not (file.span and file.span[0])
        yield from _decoded(blocks, file.path, file.line, file.reading.encoding, from_the_start)


def decoded_stream(stream: BinaryIO, name: str, encoding: str) -> Iterator[str]:
    """Decode an open binary stream as `decoded` does. `name` identifies it in error messages."""
    blocks = _decoded(_blocks(stream), name, lambda line: f"{name}, line {line}", encoding, True)
    return (block.text for block in blocks)


def _blocks(stream: BinaryIO, needed: int = sys.maxsize) -> Iterator[bytes]:
    return iter(lambda: stream.read(min(BLOCK_BYTES, needed)), b"")


def _span_blocks(stream: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    """Yield the bytes of the lines that begin at offset `start` or later, and before `stop`."""
    at = stream.seek(max(start - 1, 0))
    skipping = start > 0
    for block in _blocks(stream, stop - start + 4096):  # the last line may end after `stop`
        begin = block.find(b"\n") + 1 if skipping else 0
        end = block.find(b"\n", max(stop - 1 - at, 0)) + 1
        at += len(block)
        if skipping and not begin:
            continue
        skipping = False
        if data := block[begin : end or None]:
            yield data
        if end:
            return


def _decoded(
    blocks: Iterator[bytes], name: str, where: Callable[[int], str], encoding: str, at_start: bool
) -> Iterator[_Block]:
    decoder = codecs.getincrementaldecoder(encoding)()
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    line = 1
    while True:
        data = next(blocks, b"")
        if at_start:
            reject_binary(name, data)
        unfinished = decoder.getstate()[0]  # the start of a character that the last block cut
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise TokgateError(
                f"{where(line)}: this is not {encoding} text; save it as UTF-8, "
                "or set `encoding` (--encoding), for example to utf-16 or latin-1"
            ) from None
        if not data and not text:
            return
        if at_start:
            yield _Block(text.removeprefix("\ufeff"), None)
        else:
            whole = len(unfinished) + len(data) - len(decoder.getstate()[0])
            yield _Block(text, (unfinished + data)[:whole] if is_utf8 else None)
        at_start = at_start and not text
        line += _newlines(data)


def _newlines(data: bytes) -> int:
    """Count the newlines in a block.

    This is many times faster than `bytes.count`, which would be the bottleneck when encoding with a
    tag vocabulary.
    """
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def count_newlines(file: TextFile, start: int, stop: int) -> int:
    """Count the newlines within a range of an uncompressed file's bytes."""
    with open_bytes(file) as stream:
        stream.seek(start)
        sizes = (min(BLOCK_BYTES, stop - at) for at in range(start, stop, BLOCK_BYTES))
        return sum(_newlines(stream.read(size)) for size in sizes)


def line_blocks(file: TextFile) -> Iterator[str]:
    """Yield the blocks of `utf8_line_blocks` as strings."""
    return map(bytes.decode, utf8_line_blocks(file))


def utf8_line_blocks(file: TextFile) -> Iterator[bytes]:
    r"""Yield a file's text as UTF-8, in blocks of whole lines, each of which ends in `\n`.

    Only `\n` and `\r\n` end a line, and `\r\n` is converted to `\n`.
    """
    held: list[bytes] = []
    held_bytes, line = 0, 1
    first_returns = 0  # the number of carriage returns within the first line
    for data in _checked_blocks(file):
        end = data.rfind(b"\n") + 1
        if held_bytes + (data.find(b"\n") if end else len(data)) > RECORD_LIMIT:
            raise too_long(file.line(line))
        if end:
            block = b"".join([*held, memoryview(data)[:end]])
            held, held_bytes = [], 0
            block = block.replace(b"\r\n", b"\n") if b"\r" in block else block
            if line == 1 and file.reading.format is None:  # only check if the format was guessed
                first_returns = block.count(b"\r", 0, block.find(b"\n"))
            yield block
            line += _newlines(data)
        held.append(data[end:])
        held_bytes += len(held[-1])
    last = b"".join(held)
    is_one_line = line + bool(last) == 2 and not (file.span and file.span[0])
    if is_one_line and first_returns + last.count(b"\r") > 1:
        raise TokgateError(
            f"{file.path}: its lines end in a bare carriage return (CR); save it with LF or CRLF "
            "line endings"
        )
    if last:
        yield last + b"\n"


def _checked_blocks(file: TextFile) -> Iterator[bytes]:
    """Yield a file's text as UTF-8, after checking that it begins as its format should."""
    blocks = (utf8 or text.encode() for text, utf8 in _file_blocks(file))
    first: list[bytes] = []
    if not (file.span and file.span[0]):
        start = b""
        for block in blocks:
            first.append(block)
            start = (start + block).lstrip()
            if len(start) >= START_BYTES:
                break
        if problem := _wrong_format(file, start[:START_BYTES]):
            raise TokgateError(f"{file.path} {problem}")
    yield from chain(first, blocks)


def _wrong_format(file: TextFile, start: bytes) -> str | None:
    """Say why a file would be misread, given its first bytes that are not blank."""
    if file.format == "jsonl":
        convert = "not JSON Lines, which has one object on each line; convert it with `jq -c '{}'`"
        if _JSON_ARRAY.match(start):
            recipe = "{messages: .}" if _ARRAY_OF_MESSAGES.match(start) else ".[]"
            return f"is a JSON array, {convert.format(recipe)}"
        if _INDENTED_OBJECT.match(start):
            return f"is indented JSON, {convert.format('.')}"
    elif file.format == "text" and not (file.reading.format or file.reading.separator):
        as_text = "set `separator` to a newline to read it as plain text"
        if _JSON_OBJECT.match(start):
            return f"looks like JSON Lines; set `format` (--input-format) to jsonl, or {as_text}"
        if _ARRAY_OF_OBJECTS.match(start):
            return f"looks like a JSON array; convert it with `jq -c '.[]'`, or {as_text}"
        if start.partition(b"\n")[0].rstrip(b"\r").count(b"\r") > 1:
            return (
                "has a first line with carriage returns (CR) in it; if its lines end in a bare "
                f"carriage return, save it with LF or CRLF, and otherwise {as_text}"
            )
    return None


def require_no_pointer(name: str, data: bytes) -> None:
    """Raise `TokgateError` if `data` is a Git LFS pointer and not the file that it points to."""
    if data.startswith(b"version https://git-lfs.github.com/"):
        raise TokgateError(f"{name} is a Git LFS pointer; `git lfs pull` fetches the file itself")


def reject_binary(name: str, first_bytes: bytes) -> None:
    """Raise `TokgateError` if a file begins like an archive, compressed data, Parquet or Arrow."""
    for offset, signature, what in _SIGNATURES:
        if first_bytes.startswith(signature, offset):
            raise TokgateError(f"{name} is {what}")

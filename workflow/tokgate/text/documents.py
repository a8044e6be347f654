"""Reading files as documents, and as the lines or blocks of text that trainers take."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tokgate.errors import TokgateError, abbreviated
from tokgate.runtime.progress import log
from tokgate.text.batches import Records
from tokgate.text.files import TextFile
from tokgate.text.records import read_records
from tokgate.text.streams import BLOCK_BYTES, decoded, line_blocks

LINE_BYTES = 4000  # SentencePiece skips lines of more than 4,192 bytes without failing
END_OF_DOCUMENT = "\0"  # a NUL inside a document merely acts as a word boundary
MAX_CHARACTERS = 10**8  # per domain, since each tokenizer's job holds all of it in memory


def documents_of(file: TextFile, records: Records) -> list[str]:
    """Return the records of a batch that count as documents.

    Empty records never count. A record of only whitespace is dropped from plain text, where it is
    just layout, but kept in a structured format, where someone stored it on purpose.
    """
    if file.format == "text":
        return list(filter(str.strip, records.texts))
    return list(filter(None, records.texts))


def read_documents(files: Iterable[TextFile], *, warn: bool = True) -> Iterator[list[str]]:
    """Yield the documents of the files, in batches of about a megabyte.

    With `warn`, log a warning for each file that has no text or has skipped records.
    """
    for file in files:
        skipped = found = 0
        for records in read_records(file):
            skipped += records.skipped
            if documents := documents_of(file, records):
                found += len(documents)
                yield documents
        if warn:
            warn_of_gaps(file, found, skipped)


def is_lines(file: TextFile) -> bool:
    """Return whether a file is plain text with a document on each line."""
    return file.format == "text" and file.reading.separator is None


def warn_of_gaps(file: TextFile, documents: int, skipped: int) -> None:
    """Warn if a file that has been read had no documents, or had records that were skipped."""
    if not documents and not file.span:
        log.warning("%s contains no text", file.path)
    if skipped:
        log.warning("%s: skipped %d records that were null or malformed", file.path, skipped)


def require_nonempty(files: Iterable[TextFile]) -> None:
    """Read the files, and raise `TokgateError` if one is malformed or has no text."""
    for file in files:
        if not sum(map(len, read_documents([file]))):
            raise no_text([file])


def no_text(files: Iterable[TextFile]) -> TokgateError:
    """Return the error for files that contain no text."""
    return TokgateError(f"no text in {abbreviated([file.path for file in files], 3)}")


def require_documents(files: Iterable[TextFile], key: str) -> None:
    """Raise `TokgateError` if every file is plain text with a document on each line.

    `key` names a setting that has no effect unless a document can have several lines.
    """
    if all(map(is_lines, files)):
        raise TokgateError(
            f"{key}: in plain text each line is a document, so this setting would have no effect; "
            "set a `separator`, or use a format such as JSON Lines"
        )


def training_blocks(file: TextFile) -> Iterator[str]:
    r"""Yield a file's training text in blocks, each of which holds many texts.

    Normally a text is a line, and ends in `\n`. If `file.whole` is set, a text is a whole document,
    and ends in `END_OF_DOCUMENT`. Either way, a block's last character is its separator.
    """
    if is_lines(file) and not file.whole:
        yield from line_blocks(file)
        return
    for documents in read_documents([file]):
        if file.whole:
            yield END_OF_DOCUMENT.join(documents) + END_OF_DOCUMENT
        else:
            yield "".join(line + "\n" for text in documents for line in lines_of(text))


def texts_of(block: str) -> list[str]:
    """Split a block from `training_blocks` into its texts, without their separators."""
    return block.split(block[-1])[:-1] if block else []


def all_training_blocks(files: Iterable[TextFile]) -> Iterator[str]:
    """Yield the `training_blocks` of each file in turn."""
    for file in files:
        yield from training_blocks(file)


def training_lines(files: Iterable[TextFile]) -> Iterator[list[str]]:
    """Yield batches of training texts, none of them blank or longer than `LINE_BYTES` bytes.

    A text is a line, or a whole document if `file.whole` is set. Longer ones are split by
    `split_long_line`.
    """
    for file in files:
        for documents in read_documents([file]):
            texts = documents if file.whole else (line for t in documents for line in lines_of(t))
            yield [part for text in texts for part in split_long_line(text)]


def lines_of(document: str) -> list[str]:
    """Return the lines of a document that are not blank, without their line endings."""
    text = document.replace("\r\n", "\n") if "\r" in document else document  # `in` is far quicker
    return list(filter(str.strip, text.split("\n")))


def split_long_line(line: str) -> list[str]:
    """Split a line into parts of at most `LINE_BYTES` bytes of UTF-8.

    The line is split before a space where possible, and otherwise between two characters. Parts of
    a long line that contain only whitespace are dropped.
    """
    if len(line) <= LINE_BYTES // 4:
        return [line]
    data = line.encode()
    parts = []
    start = 0
    while len(data) - start > LINE_BYTES:
        end = data.rfind(b" ", start + 1, start + LINE_BYTES + 1)
        if end < 0:
            end = start + LINE_BYTES
            while data[end] & 0xC0 == 0x80:
                end -= 1
        parts.append(data[start:end].decode())
        start = end
    parts.append(data[start:].decode())
    return [part for part in parts if not part.isspace()]


def _documents(file: TextFile) -> Iterator[list[str]]:
    """Yield a file's documents in batches.

    Plain text without a separator is a single document with its line endings, as suits source code.
    """
    if not is_lines(file):
        yield from read_documents([file])
    elif (text := "".join(islice(decoded(file), 4 * MAX_CHARACTERS // BLOCK_BYTES + 2))).strip():
        yield [text]


def read_domain(files: Sequence[TextFile]) -> list[str]:
    """Return all the documents of a domain's files.

    Raise `TokgateError` if there are none, or if they have more than `MAX_CHARACTERS` characters.
    """
    documents: list[str] = []
    size = 0
    for batch in (batch for file in files for batch in _documents(file)):
        documents += batch
        if (size := size + sum(map(len, batch))) > MAX_CHARACTERS:
            raise TokgateError(
                f"{abbreviated([file.path for file in files])}: a domain may have at most "
                f"{MAX_CHARACTERS:,} characters; use a sample, since a few million are enough"
            )
    if not documents:
        raise no_text(files)
    return documents

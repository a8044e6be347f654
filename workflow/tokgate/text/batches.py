"""`Records`, the batch type that every file format is read into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from uuid import UUID

from tokgate.errors import TokgateError
from tokgate.text import streams
from tokgate.text.files import TextFile


@dataclass
class Records:
    """A batch of records, with each one's text, line or row number, and id.

    `skipped` counts the records that were null or malformed. Their texts are empty strings. With an
    `id_field`, the ids are text, and only such records can have an empty one.
    """

    texts: list[str] = field(default_factory=list)
    lines: list[int] | range = field(default_factory=list)
    ids: list[Any] = field(default_factory=list)  # empty for plain text, which has no ids
    skipped: int = 0


@dataclass
class BadRecord:
    """A placeholder for the text of a record that cannot be parsed."""

    reason: str
    lines: int = 1  # how many lines it spans; each counts as a skipped record


RawRow = tuple[int, Any, Any]  # (line or row number, text, id)


def bad_record(file: TextFile, line: int, reason: str) -> TokgateError:
    """Return the error for a record that `on_bad_record: skip` would have skipped."""
    return TokgateError(
        f"{file.line(line)}: {reason} (set `on_bad_record: skip` to skip such records)"
    )


def id_text(value: Any) -> str:
    """Return an id as a list of ids would spell it, or an empty string if it cannot be one."""
    if isinstance(value, float):  # pandas makes floats of a column of integers with a gap in it
        value = int(value) if value.is_integer() and abs(value) < 2**53 else None
    if type(value) in (int, Decimal, UUID):
        return str(value)
    if not isinstance(value, str) or value.isspace():
        return ""
    return value.encode(errors="backslashreplace").decode()


def lacks_id(file: TextFile) -> BadRecord:
    """Return what stands for a record without a usable id."""
    return BadRecord(
        f"its id, {file.reading.id_field!r}, is missing, empty, or neither text nor an integer; "
        "check `id_field`"
    )


def batch_records(file: TextFile, rows: Iterable[RawRow]) -> Iterator[Records]:
    """Group the rows of a structured format into batches of about a megabyte.

    A null text is counted as skipped and becomes an empty string. A malformed record is treated the
    same with `on_bad_record: skip`, and otherwise raises `TokgateError`.
    """
    texts: list[str] = []
    lines: list[int] = []
    ids: list[Any] = []
    size = skipped = 0
    for line, text, identifier in rows:
        if file.reading.id_field:
            identifier = id_text(identifier)
            if not identifier and text and isinstance(text, str):
                text = lacks_id(file)
        if not isinstance(text, str):
            if text is not None and file.reading.on_bad_record == "error":
                name, kind = file.reading.field, type(text).__name__
                reason = (
                    text.reason if isinstance(text, BadRecord) else f"{name!r} is {kind}, not text"
                )
                raise bad_record(file, line, reason)
            skipped += text.lines if isinstance(text, BadRecord) else 1
            text = ""
        texts.append(text)
        lines.append(line)
        ids.append(identifier)
        size += len(text) + 64
        if size >= streams.BLOCK_BYTES:
            yield Records(texts, lines, ids, skipped)
            texts, lines, ids, size, skipped = [], [], [], 0, 0
    yield Records(texts, lines, ids, skipped)

"""Reading a file of any supported format as batches of records.

A record is one line, row or separator-delimited document. Records with blank text are included,
because parallel text may be aligned by position. Plain text, JSON Lines, CSV and TSV are parsed
here; Parquet and Arrow are read in `columnar.py`.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.source import COLUMNAR
from tokgate.text import streams
from tokgate.text.batches import BadRecord, RawRow, Records, batch_records
from tokgate.text.files import TextFile

_SAID = "content", "value", "text"  # the keys under which a message has its text
_NO_QUOTING = "if quotes are part of the text, set `quoting` (--quoting) to none"


def read_records(
    file: TextFile, *, with_ids: bool = False, with_turns: bool = False
) -> Iterator[Records]:
    """Return an iterator over a file's records, in batches.

    Without an `id_field`, the `id` column of a Parquet or Arrow file is read only if `with_ids` is
    set. With `with_turns`, a field that is a list of texts or messages gives a record for each.
    """
    if file.format == "text":
        return _separated(file) if file.reading.separator else _lines(file)
    if file.format in COLUMNAR:
        from tokgate.text.columnar import batch_rows, read_columnar

        columns = [*file.reading.columns, "id"] if with_ids else None
        rows = read_columnar(file, batch_rows, columns)
    elif file.format == "jsonl":
        rows = json_rows(file, numbered_lines(file))
    else:
        rows = _csv_rows(file)
    if with_turns:
        rows = ((line, turn, name) for line, value, name in rows for turn in _turns(value))
    return batch_records(file, rows)


def _turns(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _turns(each)
    elif isinstance(value, dict) and (keys := [key for key in _SAID if value.get(key) is not None]):
        yield from _turns([value[key] for key in keys])
    else:
        yield value.encode(errors="replace").decode() if isinstance(value, str) else value


def _lines(file: TextFile) -> Iterator[Records]:
    line = 1
    for block in streams.line_blocks(file):
        texts = block.split("\n")
        texts.pop()
        yield Records(texts, range(line, line + len(texts)))
        line += len(texts)


def numbered_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield each line of a file, with its number."""
    for batch in _lines(file):
        yield from zip(batch.lines, batch.texts, strict=True)


def _separated(file: TextFile) -> Iterator[Records]:
    """Yield the documents of a plain text file that is split at its `separator`.

    A separator may straddle two blocks, so the end of each block is kept in `tail` and searched
    again with the next block.
    """
    separator = file.reading.separator
    assert separator is not None
    held: list[str] = []  # the unfinished document, except for its last characters in `tail`
    tail = ""
    held_bytes, line, found = 0, 1, False
    for block in streams.line_blocks(file):
        *texts, rest = (tail + block).split(separator)
        if texts:
            texts[0] = "".join([*held, texts[0]])
            held, held_bytes, found = [], 0, True
            lines = []
            for text in texts:
                lines.append(line)
                line += text.count("\n") + separator.count("\n")
            yield Records(texts, lines)
        held.append(rest[: -len(separator)])
        tail = rest[-len(separator) :]
        held_bytes += len(held[-1].encode())
        if held_bytes > streams.RECORD_LIMIT:
            raise streams.too_long(f"{file.path}, line {line}")
    if not found and re.search(r"\\[nrtf0]", separator):
        raise TokgateError(
            f"{file.path} does not contain the separator {separator}, whose backslash was read "
            "literally; in a shell write it as $'\\n\\n', and in YAML put it in double quotes"
        )
    last = "".join([*held, tail]).removesuffix("\n")
    if not found and "\n" in last:
        _warn_of_unmatched(separator)
    yield Records([last], [line])


@cache
def _warn_of_unmatched(separator: str) -> None:
    """Warn that a file does not contain the separator.

    This warns only once for each separator, since a folder may have thousands of files with one
    document each.
    """
    log.warning(
        "the separator %r is not in every file; a file without it is read as one document",
        separator,
    )


def json_rows(file: TextFile, lines: Iterable[tuple[int, str]]) -> Iterator[RawRow]:
    """Parse numbered lines of a JSON Lines file."""
    for line, raw in lines:
        if raw and not raw.isspace():
            yield line, *_json_record(raw, file.reading.field, file.reading.id_field or "id")


def json_object(raw: str) -> dict[str, Any] | BadRecord:
    """Parse one line of a JSON Lines file."""
    try:
        record = json.loads(raw)
    except (ValueError, RecursionError) as error:
        return BadRecord(f"not valid JSON Lines: {getattr(error, 'msg', error)}")
    if not isinstance(record, dict):
        return BadRecord("not a JSON object; JSON Lines has one object per line")
    return record


def _json_record(raw: str, name: str, id_name: str) -> tuple[Any, Any]:
    if isinstance(record := json_object(raw), BadRecord):
        return record, None
    if name not in record:
        return BadRecord(
            f"no {name!r} among the keys {list(record)[:8]}; set `field` to the key with the text"
        ), None
    text = record[name]
    if isinstance(text, str) and not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            text = BadRecord(f"{name!r} contains the lone surrogate {text[error.start]!a}")
    return text, record.get(id_name)


def _csv_lines(file: TextFile, delimiter: str) -> Iterator[str]:
    """Yield the lines for `csv.reader`, and refuse a TSV file whose quoting is ambiguous.

    Some programs write TSV with quoting and others without, and a file does not say which it uses.
    """
    in_doubt = delimiter == "\t" and file.reading.quoting is None
    for line, text in numbered_lines(file):
        if in_doubt and (text.startswith('"') or '\t"' in text):
            raise TokgateError(
                f"{file.line(line)}: a cell begins with a quote, which TSV files use in two ways; "
                f"{_NO_QUOTING}, and if they enclose cells, as from pandas or Excel, to standard"
            )
        yield text + "\n"


def _with_spacing(lines: Iterator[str], delimiter: str, name: str) -> tuple[Iterator[str], bool]:
    """Return the lines, and whether a space precedes the text column's `name`, as in `id, text`."""
    first = [""]
    for line in lines:
        first.append(line)
        if line.strip():
            break
    _, *later = first[-1].split(delimiter)
    is_later = name in (cell.strip().strip('"') for cell in later)
    return chain(first[1:], lines), is_later and all(cell.startswith(" ") for cell in later)


def _csv_rows(file: TextFile) -> Iterator[RawRow]:
    name, id_name = file.reading.field, file.reading.id_field or "id"
    delimiter = file.reading.delimiter or ("\t" if file.format == "tsv" else ",")
    csv.field_size_limit(streams.RECORD_LIMIT)
    quoting: Any = csv.QUOTE_NONE if file.reading.quoting == "none" else csv.QUOTE_MINIMAL
    lines, is_spaced = _with_spacing(_csv_lines(file, delimiter), delimiter, name)
    reader = csv.reader(
        lines, delimiter=delimiter, strict=True, quoting=quoting, skipinitialspace=is_spaced
    )
    header: list[str] = []
    while True:
        line = reader.line_num + 1
        try:
            row = next(reader, None)
        except csv.Error as error:
            hint = f"check the line endings and `delimiter`; {_NO_QUOTING}"
            reason = f"malformed {file.format.upper()} ({error}); {hint}"
            yield line, BadRecord(reason, reader.line_num + 1 - line), None
            continue
        if row is None:
            return
        if not any(cell.strip() for cell in row):
            continue
        if not header:
            header = [cell.strip() for cell in row]
            if header.count(name) != 1:
                raise TokgateError(
                    f"{file.path}, line {line}: expected one column {name!r} in the header "
                    f"{header[:8]}; set `field`, or `delimiter` if it is not {delimiter!r} "
                    "(a semicolon, say)"
                )
            if file.reading.id_field and id_name not in header:
                raise TokgateError(
                    f"{file.path}, line {line}: `id_field` is {id_name!r}, but the header has "
                    f"{header[:8]}"
                )
        elif len(row) != len(header):
            reason = f"the row has {len(row)} cells, but the header has {len(header)}"
            yield line, BadRecord(reason, reader.line_num + 1 - line), None
        else:
            identifier = row[header.index(id_name)] if id_name in header else None
            yield line, row[header.index(name)], identifier

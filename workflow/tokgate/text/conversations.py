"""Reading conversations from JSON Lines, Parquet and Arrow files."""

import json
from collections.abc import Iterator
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.source import COLUMNAR, Reading
from tokgate.text.batches import BadRecord, id_text, lacks_id
from tokgate.text.files import TextFile
from tokgate.text.records import json_object, numbered_lines

USUAL_FIELDS = "messages", "conversations"  # the second is ShareGPT's

Conversation = tuple[list[Any], Any]  # the messages and the tools, neither of them checked yet


def read_conversations(file: TextFile) -> Iterator[tuple[int, str, Conversation | BadRecord]]:
    """Yield each record of a file, after its line or row number and its id, which may be empty."""
    named, id_name = file.reading.field, file.reading.id_field
    fields = USUAL_FIELDS if named == Reading().field else (named,)
    records: Iterator[tuple[int, Any]]
    if file.format == "jsonl":
        records = ((line, json_object(raw)) for line, raw in numbered_lines(file) if raw.strip())
    elif file.format in COLUMNAR:
        from tokgate.text.columnar import read_columnar

        records = read_columnar(
            file, _rows, [*fields, *file.reading.columns[1:], "system", "functions", "tools"]
        )
    else:
        raise TokgateError(
            f"{file.path} is read as {file.format}, but conversations must be JSON Lines, Parquet "
            "or Arrow; if it is one of those, set `format` (--input-format)"
        )
    for line, record in records:
        if isinstance(record, BadRecord):
            yield line, "", record
        elif id_name and not id_text(record.get(id_name)):
            yield line, "", lacks_id(file)
        else:
            yield line, id_text(record[id_name]) if id_name else "", _conversation(record, fields)


def _rows(file: TextFile, batch: Any, first: int) -> Iterator[tuple[int, Any]]:
    return enumerate(map(_without_nulls, batch.to_pylist()), first)


def _without_nulls(value: Any) -> Any:
    """Drop the keys that a table gave a record only because another record has them."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _conversation(record: dict[str, Any], fields: tuple[str, ...]) -> Conversation | BadRecord:
    name = next((name for name in fields if name in record), None)
    if name is None:
        return BadRecord(
            f"no {fields[0]!r} among the keys {list(record)[:8]}; set `field` to the key with the "
            "messages"
        )
    values = []
    for key in name, "tools":
        value = record.get(key)
        try:  # tables often hold JSON as text, since each tool has a schema of its own
            values.append(json.loads(value) if value and isinstance(value, str) else value)
        except (ValueError, RecursionError):
            return BadRecord(f"{key!r} is text, and not a list or its JSON")
    messages, tools = values
    if not isinstance(messages, list):
        return BadRecord(f"{name!r} is {type(messages).__name__}, not a list of messages")
    if record.get("functions"):
        return BadRecord("`functions` is not read by templates; give them as `tools`")
    if system := record.get("system"):  # ShareGPT keeps it beside the messages
        first = messages[0] if messages and isinstance(messages[0], dict) else {}
        if system not in (first.get("content"), first.get("value")):
            messages = [{"role": "system", "content": system}, *messages]
    return messages, tools

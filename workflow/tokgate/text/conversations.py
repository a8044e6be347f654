"""Reading the records of conversations from JSON Lines, Parquet and Arrow files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.source import COLUMNAR, Reading
from tokgate.text.batches import BadRecord, id_text, lacks_id
from tokgate.text.files import TextFile
from tokgate.text.records import json_object, numbered_lines

USUAL_FIELDS = "messages", "conversations"  # the second is ShareGPT's
_OTHER_LAYOUTS = "prompt", "completion", "chosen", "rejected"
_BESIDE_THE_MESSAGES = "system", "functions", "tools", "chat_template_kwargs", "label"


def fields_of(file: TextFile) -> tuple[str, ...]:
    """Return the keys under which a file's records may have their messages."""
    return USUAL_FIELDS if file.reading.field == Reading().field else (file.reading.field,)


def read_conversations(file: TextFile) -> Iterator[tuple[int, str, dict[str, Any] | BadRecord]]:
    """Yield each record of a file, after its line or row number and its id, which may be empty."""
    records: Iterator[tuple[int, Any]]
    if file.format == "jsonl":
        records = ((line, json_object(raw)) for line, raw in numbered_lines(file) if raw.strip())
    elif file.format in COLUMNAR:
        from tokgate.text.columnar import read_columnar

        others = *_OTHER_LAYOUTS, *file.reading.columns[1:], *_BESIDE_THE_MESSAGES
        records = read_columnar(file, _rows, [*fields_of(file), *others])
    else:
        raise TokgateError(
            f"{file.path} is read as {file.format}, but conversations must be JSON Lines, Parquet "
            "or Arrow; if it is one of those, set `format` (--input-format)"
        )
    for line, record in records:
        if isinstance(record, BadRecord) or not (name := file.reading.id_field):
            yield line, "", record
        else:
            identifier = id_text(record.get(name))
            yield line, identifier, record if identifier else lacks_id(file)


def _rows(file: TextFile, batch: Any, first: int) -> Iterator[tuple[int, Any]]:
    import pyarrow as pa

    kind = pa.struct(batch.schema)
    return enumerate((_as_json(row, kind) for row in batch.to_pylist()), first)


def _as_json(value: Any, kind: Any) -> Any:
    """Return an Arrow value as JSON would have it.

    A table gives each record the keys of all the others, so those without a value are dropped.
    """
    if isinstance(value, dict):
        filled = ((key, each) for key, each in value.items() if each is not None)
        return {key: _as_json(each, kind[key].type) for key, each in filled}
    if isinstance(value, list) and hasattr(kind, "item_type"):  # a map
        return {key: _as_json(each, kind.item_type) for key, each in value}
    if isinstance(value, list):
        return [_as_json(each, kind.value_type) for each in value]
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value

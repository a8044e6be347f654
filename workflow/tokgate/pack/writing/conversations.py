"""Conversations as documents: reading them into batches, and encoding them with loss masks.

From the encoder to the disk, each id carries its mask in its lowest bit, so that grouping,
shuffling and reading back treat conversations as they treat text.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.stages import Packing
from tokgate.text import streams
from tokgate.text.batches import BadRecord, bad_record
from tokgate.text.buffers import read_traced
from tokgate.text.conversations import fields_of, read_conversations
from tokgate.text.documents import warn_of_gaps
from tokgate.text.files import TextFile
from tokgate.text.origins import Origins, TracedBatch
from tokgate.text.pieces import any_of
from tokgate.text.tracing import Tracer
from tokgate.text.utf8 import BETWEEN_MESSAGES, Utf8Batch
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.chat.encoding import encode_conversations
from tokgate.tokenizer.chat.layout import Layout, checked_arguments
from tokgate.tokenizer.chat.records import Conversation, conversation_of, texts_in
from tokgate.tokenizer.chat.sandbox import UnusableTemplate


@dataclass(frozen=True)
class Conversations(TracedBatch):
    """A batch of sequences to train on, whose texts are what their conversations' messages say.

    The holdout reads those texts, so it does not depend on the chat template, and all the sequences
    of one conversation share a split.
    """

    layouts: Sequence[Layout]

    def chosen(self, wanted: NDArray[np.bool_]) -> "Conversations":
        texts = super().chosen(wanted)
        return Conversations(
            texts.data, texts.ends, texts.origins, [*compress(self.layouts, wanted)]
        )


class _Record(NamedTuple):
    file: str
    line: int
    id: str
    text: bytes = b""  # empty for a bad record
    layouts: Sequence[Layout] = ()
    given: Any = None  # as the file has it


@dataclass(frozen=True)
class _Records(TracedBatch):
    """Conversations as they were read, each of which may give several sequences."""

    records: Sequence[_Record]

    @classmethod
    def of_records(cls, records: Sequence[_Record]) -> "_Records":
        files, lines, ids, texts, *_ = zip(*records, strict=True)
        numbers = {name: at for at, name in enumerate(dict.fromkeys(files))}
        origins = Origins(
            (*numbers,),
            np.array([numbers[name] for name in files], np.int32),
            np.array(lines, np.int64),
            Utf8Batch.of(ids) if any(ids) else None,
        )
        batch = Utf8Batch.of_bytes(texts)
        return cls(batch.data, batch.ends, origins, records)

    def chosen(self, wanted: NDArray[np.bool_]) -> "_Records":
        return self if wanted.all() else self.of_records([*compress(self.records, wanted)])

    def searchable(self) -> Utf8Batch:
        def all_of(record: _Record) -> bytes:
            others = (text.encode(errors="replace") for text in texts_in(record.given))
            return BETWEEN_MESSAGES.join([record.text, *others])

        return Utf8Batch.of_bytes(map(all_of, self.records))

    def as_documents(self) -> Conversations:
        layouts = [layout for record in self.records for layout in record.layouts]
        each = self
        if len(layouts) > len(self):
            each = self.of_records([record for record in self.records for _ in record.layouts])
        return Conversations(each.data, each.ends, each.origins, layouts)


def check_template(tokenizer: Tokenizer, arguments: Mapping[str, Any]) -> None:
    """Refuse an unusable template. Warn of unused arguments, or if a model would not stop."""
    chat = tokenizer.chat_format
    source = "".join(chat.sources.values())
    for name in checked_arguments(arguments).keys() - {"date", "strftime_now"}:
        if not re.search(rf"\b{re.escape(name)}\b", source):
            log.warning(f"template_arguments: {chat.origin} does not use `{name}`")
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
    try:
        [layout, *_] = chat.lay_out(Conversation(turns), {"date": "2000-01-01", **arguments})
    except UnusableTemplate:
        raise
    except TokgateError:  # it may need something that the records have, such as tools
        return
    answer = "".join("".join(layout.parts)[start:end] for start, end in layout.spans)
    if not any(marker in answer for marker in chat.markers.all - chat.markers.of_answers):
        log.warning(
            f"{chat.origin} puts no special token in the assistant's turn, so a model will not "
            "learn to stop; check the masks, and the tokenizer's special tokens"
        )


def read_to_pack(
    tokenizer: Tokenizer, files: Iterable[TextFile], settings: Packing, tracer: Tracer
) -> Iterator[TracedBatch]:
    """Yield the files' records in batches. With `chat`, their documents are `Conversations`."""
    if not settings.chat:
        yield from read_traced(files, tracer)
        return
    records: list[_Record] = []
    size = 0
    for record in (each for file in files for each in _laid_out(tokenizer, file, settings, tracer)):
        records.append(record)
        if (
            size := size + (len(record.text) + 256) * (len(record.layouts) or 1)
        ) >= streams.BLOCK_BYTES:
            yield _Records.of_records(records)
            records, size = [], 0
    if records:
        yield _Records.of_records(records)


def _laid_out(
    tokenizer: Tokenizer, file: TextFile, settings: Packing, tracer: Tracer
) -> Iterator[_Record]:
    name, before, fields = tracer.name(file), tracer.lines_before(file), fields_of(file)
    found = skipped = 0
    for line, identifier, given in read_conversations(file):
        try:
            if isinstance(given, BadRecord):
                raise TokgateError(given.reason)
            conversation = conversation_of(given, fields, settings.ignore_keys)
            text, layouts = _lay_out(tokenizer, conversation, settings.template_arguments)
        except UnusableTemplate as error:
            raise TokgateError(f"{file.line(line)}: {error}") from None
        except (TokgateError, RecursionError) as error:
            if file.reading.on_bad_record == "error":
                is_deep = isinstance(error, RecursionError)
                raise bad_record(
                    file, line, "it is nested too deeply" if is_deep else str(error)
                ) from None
            skipped += 1
            yield _Record(name, before + line, identifier)
        else:
            found += 1
            yield _Record(name, before + line, identifier, text, layouts, given)
    warn_of_gaps(file, found, skipped)


def _lay_out(
    tokenizer: Tokenizer, conversation: Conversation, arguments: Mapping[str, Any]
) -> tuple[bytes, list[Layout]]:
    messages = conversation.messages
    said = [message["content"] for message in messages]
    if conversation.is_plain:
        layouts = [_completion(tokenizer, *said)]
    else:
        layouts = tokenizer.chat_format.lay_out(conversation, arguments)
    calls = (each["tool_calls"] for each in messages if "tool_calls" in each)
    said += [json.dumps(each, ensure_ascii=False, default=str) for each in calls]
    try:
        for layout in layouts:
            "".join(layout.parts).encode()
        return BETWEEN_MESSAGES.join(map(str.encode, said)), layouts
    except UnicodeEncodeError as error:
        raise TokgateError(
            f"it contains the lone surrogate {error.object[error.start]!a}"
        ) from None


def _completion(tokenizer: Tokenizer, prompt: str, completion: str) -> Layout:
    """Lay out plain text as TRL does: after any BOS that transformers adds, and before EOS."""
    if tokenizer.eos_token_id is None:
        raise UnusableTemplate(f"{tokenizer.stored.origin} has no EOS token to end a `completion`")
    eos = tokenizer.special_names[tokenizer.eos_token_id]
    start = [
        each
        for index in _prompts_begin_with(tokenizer)
        for each in ("", tokenizer.special_names[index])
    ]
    parts, before = (
        [*start, prompt + completion.removesuffix(eos), eos, ""],
        "".join(start) + prompt,
    )
    markers = tokenizer.chat_format.markers
    found = any_of(markers.all - markers.specials - markers.of_answers).finditer("".join(parts))
    literal = tuple((marker.start(), marker[0]) for marker in found)
    return Layout(parts, [(len(before), sum(map(len, parts)))], literal=literal)


@lru_cache(maxsize=4)
def _prompts_begin_with(tokenizer: Tokenizer) -> list[int]:
    from tokgate.tokenizer.exporting.transformers import added_to_prompts  # it loads both libraries

    return (added_to_prompts(tokenizer) or tokenizer.frame).before


def encode_with_masks(tokenizer: Tokenizer, layouts: Sequence[Layout], compiled: bool) -> Encoded:
    """Return the conversations' ids, each with its mask as a further, lowest bit."""
    encoded = encode_conversations(tokenizer, layouts, compiled)
    ids = np.frombuffer(b"".join(ids for ids, _ in encoded), np.int32)
    lengths = np.array([len(mask) for _, mask in encoded], np.int64)
    masks = np.frombuffer(b"".join(mask for _, mask in encoded), np.uint8)
    return Encoded(ids << 1 | masks, lengths)

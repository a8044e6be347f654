"""Conversations as documents: reading them into batches, and encoding them with loss masks.

From the encoder to the disk, each id carries its mask in its lowest bit, so that grouping,
shuffling and reading back treat conversations as they treat text.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.text import streams
from tokgate.text.batches import BadRecord, bad_record
from tokgate.text.buffers import read_traced
from tokgate.text.conversations import Conversation, read_conversations
from tokgate.text.documents import warn_of_gaps
from tokgate.text.files import TextFile
from tokgate.text.origins import Origins, TracedBatch
from tokgate.text.tracing import Tracer
from tokgate.text.utf8 import BETWEEN_MESSAGES, Utf8Batch
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.chat.encoding import encode_conversations
from tokgate.tokenizer.chat.layout import Layout
from tokgate.tokenizer.chat.messages import checked_messages, checked_tools
from tokgate.tokenizer.chat.sandbox import UnusableTemplate


@dataclass(frozen=True)
class Conversations(TracedBatch):
    """A batch whose texts are what the messages say, with the layout of each conversation.

    The holdout and decontamination read the texts, so they do not depend on the chat template.
    """

    layouts: Sequence[Layout]

    def chosen(self, wanted: NDArray[np.bool_]) -> "Conversations":
        texts = super().chosen(wanted)
        return Conversations(
            texts.data, texts.ends, texts.origins, [*compress(self.layouts, wanted)]
        )


def check_template(tokenizer: Tokenizer) -> None:
    """Refuse a template that gives no masks, and warn if a model would not learn to stop."""
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
    layout = tokenizer.chat_format.lay_out(turns)
    answer = "".join("".join(layout.parts)[start:end] for start, end in layout.spans)
    if not any(special in answer for special in tokenizer.special_tokens):
        log.warning(
            f"{tokenizer.chat_format.origin} puts no special token in the assistant's turn, so a "
            "model will not learn to stop; check the masks, and the tokenizer's special tokens"
        )


def read_to_pack(
    tokenizer: Tokenizer, files: Iterable[TextFile], chat: bool, tracer: Tracer
) -> Iterator[TracedBatch]:
    """Yield the files' records in batches, which are `Conversations` if `chat` is set."""
    return _read_laid_out(tokenizer, files, tracer) if chat else read_traced(files, tracer)


class _Record(NamedTuple):
    file: str
    line: int
    id: str
    text: bytes  # empty for a bad record
    layout: Layout


def _read_laid_out(
    tokenizer: Tokenizer, files: Iterable[TextFile], tracer: Tracer
) -> Iterator[Conversations]:
    """Yield the files' conversations in batches, laid out by the tokenizer's chat template."""
    records: list[_Record] = []
    size = 0
    for record in (each for file in files for each in _laid_out(tokenizer, file, tracer)):
        records.append(record)
        if (size := size + len(record.text) + 256) >= streams.BLOCK_BYTES:
            yield _batch(records)
            records, size = [], 0
    if records:
        yield _batch(records)


def _batch(records: list[_Record]) -> Conversations:
    files, lines, ids, texts, layouts = zip(*records, strict=True)
    numbers = {name: at for at, name in enumerate(dict.fromkeys(files))}
    origins = Origins(
        (*numbers,),
        np.array([numbers[name] for name in files], np.int32),
        np.array(lines, np.int64),
        Utf8Batch.of(ids) if any(ids) else None,
    )
    batch = Utf8Batch.of_bytes(texts)
    return Conversations(batch.data, batch.ends, origins, layouts)


def _laid_out(tokenizer: Tokenizer, file: TextFile, tracer: Tracer) -> Iterator[_Record]:
    name, before = tracer.name(file), tracer.lines_before(file)
    found = skipped = 0
    for line, identifier, record in read_conversations(file):
        try:
            if isinstance(record, BadRecord):
                raise TokgateError(record.reason)
            text, layout = _lay_out(tokenizer, record)
            found += 1
        except UnusableTemplate as error:
            raise TokgateError(f"{file.line(line)}: {error}") from None
        except TokgateError as error:
            if file.reading.on_bad_record == "error":
                raise bad_record(file, line, str(error)) from None
            text, layout, skipped = b"", Layout([], []), skipped + 1
        yield _Record(name, before + line, identifier, text, layout)
    warn_of_gaps(file, found, skipped)


def _lay_out(tokenizer: Tokenizer, record: Conversation) -> tuple[bytes, Layout]:
    messages, tools = checked_messages(record[0]), checked_tools(record[1])
    answers = [message for message in messages if message["role"] == "assistant"]
    if not answers:
        raise TokgateError("the conversation has no assistant turn, so nothing would be learnt")
    if not all(answer["content"].strip() or "tool_calls" in answer for answer in answers):
        raise TokgateError("an assistant turn is empty, which would teach a model to say nothing")
    if any(answer.get("weight", 1) != 1 for answer in answers):
        raise TokgateError("an assistant turn has a `weight`, and tokgate does not weight turns")
    layout = tokenizer.chat_format.lay_out(messages, tools)
    if not any(start < end for start, end in layout.spans):
        raise TokgateError(f"{tokenizer.chat_format.origin} gives it a loss mask of all zeros")
    said = [message["content"] for message in messages]
    said += [json.dumps(a["tool_calls"], ensure_ascii=False) for a in answers if "tool_calls" in a]
    try:
        "".join(layout.parts).encode()
        return BETWEEN_MESSAGES.join(map(str.encode, said)), layout
    except UnicodeEncodeError as error:
        raise TokgateError(
            f"it contains the lone surrogate {error.object[error.start]!a}"
        ) from None


def encode_with_masks(tokenizer: Tokenizer, layouts: Sequence[Layout], compiled: bool) -> Encoded:
    """Return the conversations' ids, each with its mask as a further, lowest bit."""
    encoded = encode_conversations(tokenizer, layouts, compiled)
    ids, lengths = Encoded.of([ids for ids, _ in encoded])
    masks = np.frombuffer(b"".join(mask for _, mask in encoded), np.uint8)
    return Encoded(ids << 1 | masks, lengths)

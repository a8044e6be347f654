"""The layouts in which a dataset's record can hold a conversation."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.text.leaks import is_short
from tokgate.tokenizer.chat.messages import (
    UNTRAINED,
    Message,
    Tools,
    checked_messages,
    checked_tools,
    reasoning_key,
)

_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_LABELS = ("role", "from", "type")  # their values are not anybody's text


class Conversation(NamedTuple):
    """A record, checked."""

    messages: list[Message]
    tools: Tools = None
    arguments: Mapping[str, Any] = {}  # the record's own variables for the template
    is_plain: bool = False  # the two messages are a prompt and a completion, without a template


def conversation_of(
    record: Mapping[str, Any], fields: Sequence[str], ignored: Collection[str]
) -> Conversation:
    """Return a record's conversation, or raise `TokgateError`. `fields` may hold its messages."""
    name = next((name for name in fields if record.get(name) is not None), None)
    if name:
        messages = checked_messages(_decoded(record, name, list, "a list of messages"), ignored)
        _require_the_whole_example(record, name, messages)
    else:
        _refuse_a_pair(record)
        if record.get("prompt") is None or record.get("completion") is None:
            raise TokgateError(
                f"no {fields[0]!r} among the keys {list(record)[:8]}, and no `prompt` and "
                "`completion`; set `field` to the key with the messages"
            )
        messages = _completed(record, ignored)
    if record.get("label") is False or (not name and record.get("label") == 0):
        raise TokgateError("its `label` is false, so it is a preference record of a bad answer")
    if record.get("system"):  # ShareGPT keeps it beside the messages
        [system] = checked_messages([{"role": "system", "content": record["system"]}])
        if system["content"] not in [message["content"] for message in messages[:1]]:
            messages = [system, *messages]
    if record.get("functions"):
        raise TokgateError("`functions` is not read by templates; give them as `tools`")
    tools = checked_tools(_decoded(record, "tools", object, "a list"))
    given = _decoded(record, "chat_template_kwargs", dict, "an object") or {}
    arguments = {key: value for key, value in given.items() if value is not None}
    _require_something_to_learn(messages)
    is_plain = not name and all(_is_text(record[key]) for key in ("prompt", "completion"))
    if is_plain and (tools or record.get("system")):
        raise TokgateError("a plain `prompt` cannot have `tools` or `system`; give it as messages")
    return Conversation(messages, tools, arguments, is_plain)


def _decoded(record: Mapping[str, Any], key: str, kind: type, what: str) -> Any:
    """Tables often hold JSON as text, since each tool has a schema of its own."""
    value = record.get(key)
    try:
        value = json.loads(value) if value and isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise TokgateError(f"{key!r} is text, and not {what} or its JSON") from None
    if value and not isinstance(value, kind):
        raise TokgateError(f"{key!r} is not {what}")
    return value or []


def _require_the_whole_example(
    record: Mapping[str, Any], name: str, messages: list[Message]
) -> None:
    """Refuse messages whose question or answer is under another key of the record."""
    roles = [message["role"] for message in messages]
    lacks_prompt = record.get("prompt") and "user" not in roles
    lacks_answer = roles[-1:] != ["assistant"]
    if lacks_prompt or lacks_answer or name == "rejected":
        _refuse_a_pair(record)
    if lacks_prompt:
        raise TokgateError(f"{name!r} has no question, which is in `prompt`; do not set `field`")
    if lacks_answer and record.get("completion"):
        raise TokgateError(f"it has {name!r} and `completion`; rename {name!r} to `prompt`")


def _refuse_a_pair(record: Mapping[str, Any]) -> None:
    if record.get("chosen") is not None and record.get("rejected") is not None:
        raise TokgateError(
            "it is a preference pair, with `chosen` and `rejected`, which tokgate does not pack; "
            "to train on the better answers, rename `chosen` to `completion`, and remove `rejected`"
        )


def _is_text(value: Any) -> bool:
    """Return whether a prompt or a completion is plain text, and not messages or their JSON."""
    if not isinstance(value, str):
        return False
    try:
        turns = json.loads(value) if value.startswith("[") else None
    except (ValueError, RecursionError):
        return True
    return not (turns and all(isinstance(each, dict) and "role" in each for each in turns))


def _completed(record: Mapping[str, Any], ignored: Collection[str]) -> list[Message]:
    """Join `prompt` and `completion`. Only the answers in the second are trained on."""
    prompt, completion = (
        [{"role": role, "content": record[key]}]
        if _is_text(record[key])
        else _decoded(record, key, list, "text or a list of messages")
        for key, role in (("prompt", "user"), ("completion", "assistant"))
    )
    messages = checked_messages([*prompt, *completion], ignored)
    return [
        each | {UNTRAINED: True} if at < len(prompt) and each["role"] == "assistant" else each
        for at, each in enumerate(messages)
    ]


def _require_something_to_learn(messages: list[Message]) -> None:
    answers = [message for message in messages if message["role"] == "assistant"]
    if not answers:
        raise TokgateError("the conversation has no assistant turn, so nothing would be learnt")
    if not (answers := [answer for answer in answers if UNTRAINED not in answer]):
        raise TokgateError("no assistant turn is to be trained on, so nothing would be learnt")
    for answer in answers:
        if not (answer["content"].strip() or "tool_calls" in answer):
            alone = " apart from its reasoning" if reasoning_key(answer) else ""
            raise TokgateError(
                f"an assistant turn is empty{alone}, which would teach a model to say nothing"
            )


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))


def texts_in(value: Any) -> Iterator[str]:
    """Yield every text in a record, including those that are escaped within another."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            pending += (key for key in value if not is_short(str(key)))
            pending += (
                each
                for key, each in value.items()
                if not (key in _LABELS and isinstance(each, str) and is_short(each))
            )
        elif isinstance(value, str):
            yield value
            if (unescaped := _ESCAPE.sub(_unescaped, value)) != value:
                yield _ESCAPE.sub(_unescaped, unescaped)  # arguments may be JSON within JSON
                yield unescaped
            if value.lstrip()[:1] in ("{", "["):
                with suppress(ValueError, RecursionError):
                    pending.append(json.loads(value))

"""Checking a conversation's messages and tools, and bringing them into one form."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tokgate.errors import TokgateError

Message = dict[str, Any]
Tools = list[Message] | None

ROLES = ("system", "developer", "user", "assistant", "tool")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
UNTRAINED = "\0untrained"  # tokgate's key for an answer that gets no loss; no template sees it
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}
_PLAIN_KEYS = frozenset(["role", "content"])
# The keys that say whether an answer is trained on.
_FLAGS = "weight", "train", "training", "loss", "masked"


def checked_messages(messages: Iterable[Any], ignored: Collection[str] = ()) -> list[Message]:
    """Return messages that each have a known `role`, and text as their `content`.

    ShareGPT's `from` and `value` are converted, and a list of text parts is joined. Keys without a
    value are dropped, since a table gives every message the keys of all the others, and so are the
    `ignored` ones. An answer has its reasoning under one key, and its flags as `UNTRAINED`.
    """
    found = []
    for number, message in enumerate(messages):
        try:
            found.append(_checked(message, ignored))
        except TokgateError as error:
            raise TokgateError(f"message {number}{error}") from None
    return found


def _checked(given: Any, ignored: Collection[str]) -> Message:
    is_plain = type(given) is dict and given.keys() == _PLAIN_KEYS
    if is_plain and given["role"] in ROLES and type(given["content"]) is str:
        return dict(given)
    if not isinstance(given := _object(given), Mapping):
        raise TokgateError(f" is {_kind(given)}, not a mapping with role and content")
    message = {k: v for k, v in given.items() if v is not None and k not in ignored}
    if message.get("functions") == "[]":
        del message["functions"]
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message |= {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
        message |= {"content": message.pop("value", None)}
        if speaker == "function_call":
            made = _parsed(message["content"], "a `function_call`")
            made = made if isinstance(made, list) else [made]
            calls = [{"type": "function", "function": each} for each in made]
            message |= {"role": "assistant", "content": "", "tool_calls": calls}
    if (role := message.get("role")) not in ROLES:
        raise TokgateError(f": role {role!r} is not system, developer, user, assistant or tool")
    if message.get("function_call"):
        raise TokgateError(": `function_call` is not written by templates; use `tool_calls`")
    if calls := _object(message.pop("tool_calls", None)):
        calls = [*map(_object, calls)] if isinstance(calls, list) else []
        if role != "assistant" or not calls or not all(map(name_of, calls)):
            raise TokgateError(": `tool_calls` must be an assistant's list of named calls")
        for call in calls:
            _check_arguments(call.get("function", call))
        message = {"content": "", **message, "tool_calls": calls}
    if isinstance(message.get("content"), list):
        _join_parts(message, ignored)
    if not isinstance(message.get("content"), str):
        raise TokgateError(f": `content` is {_kind(message.get('content'))}, not text")
    if role == "assistant":
        message = {key: value for key, value in message.items() if key not in ignored}  # a part
        _settle_reasoning(message)
        _settle_flags(message)
    return message


def _kind(value: Any) -> str:
    """Name a value's type as JSON does."""
    kinds = {type(None): "missing", dict: "an object", list: "a list", str: "text", bool: "a flag"}
    return kinds.get(type(value), "a number" if isinstance(value, int | float) else "binary data")


def _object(value: Any) -> Any:
    """Parse text that is the JSON of an object or a list, as tables hold them."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _check_arguments(call: Mapping[str, Any]) -> None:
    if "arguments" not in call and (other := {"args", "parameters", "input"} & call.keys()):
        raise TokgateError(f": a tool call has `{min(other)}`, which must be named `arguments`")
    if isinstance(call.get("arguments"), str):
        _parsed(call["arguments"], "a tool call's `arguments`")


def _parsed(text: Any, what: str) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        raise TokgateError(f": {what} is not valid JSON") from None


def _join_parts(message: Message, ignored: Collection[str]) -> None:
    """Join the text parts into `content`, and an answer's parts of reasoning into their own key."""
    texts: dict[str, list[str]] = {"content": []}
    is_trained = message["role"] == "assistant" and not any(
        _is_flag(key) and value == _flag_value(key, is_trained=False)
        for key, value in message.items()
    )
    for part in message["content"]:
        if not isinstance(part, Mapping):
            raise TokgateError(f": its content has a part that is {_kind(part)}, not an object")
        for key in (key for key in part if _is_flag(key) and key not in ignored):
            if part[key] not in (None, expected := _flag_value(key, is_trained)):
                raise TokgateError(
                    f": a part has `{key}: {part[key]!r}`, but only a whole answer can be "
                    f"trained on or left out, so here it must be {json.dumps(expected)}"
                )
        kind = part.get("type", "text")
        is_reasoning = kind in REASONING_KEYS and message["role"] == "assistant"
        text = part.get(kind, part.get("text")) if kind == "text" or is_reasoning else None
        if not isinstance(text, str):
            raise TokgateError(f": its content has a part that is not text, of type {kind!r}")
        if is_reasoning and (texts["content"] or message.get(kind)):
            raise TokgateError(f": it has a part of type {kind!r} after other text")
        texts.setdefault(kind if is_reasoning else "content", []).append(text)
    message |= {key: "".join(parts) for key, parts in texts.items()}


def _settle_reasoning(answer: Message) -> None:
    keys = [key for key in REASONING_KEYS if answer.get(key)]
    for key in keys:
        if not isinstance(answer[key], str):
            raise TokgateError(f": `{key}` is {_kind(answer[key])}, not text")
        if answer[key] != answer[keys[0]]:
            raise TokgateError(f": it has different texts in `{keys[0]}` and `{key}`")
    for key in keys[1:]:
        del answer[key]


def _is_flag(key: Any) -> bool:
    return key in _FLAGS or str(key).endswith("loss_mask")


def _flag_value(key: str, is_trained: bool) -> bool:
    """Return the value that a flag has on text that is trained on, or on text that is not."""
    return not is_trained if key == "masked" else is_trained


def _settle_flags(answer: Message) -> None:
    for key in [key for key in answer if _is_flag(key)]:
        if isinstance(value := answer.pop(key), str) or value not in (0, 1):
            raise TokgateError(f": `{key}` is {value!r}, but it must be 0, 1, true or false")
        if value == _flag_value(key, is_trained=False):
            answer[UNTRAINED] = True


def is_simple(message: Message) -> bool:
    """Return whether a checked message has only a role, and text as its content."""
    return len(message) == 2 and type(message["content"]) is str


def reasoning_key(message: Message) -> str | None:
    """Return the key under which a checked message has reasoning, if it has any."""
    return next((key for key in REASONING_KEYS if message.get(key)), None)


def checked_tools(tools: Any) -> Tools:
    """Return the tools' JSON schemas, or None if there are none."""
    tools = [*map(_object, tools)] if isinstance(tools, list | tuple) else tools
    if tools and not (isinstance(tools, list) and all(map(name_of, tools))):
        raise TokgateError("`tools` must be a list of JSON schemas, each with a name")
    return tools or None


def name_of(tool: Any) -> str | None:
    """Return the name of a tool or a tool call, which may be wrapped in a `function` key."""
    inner = tool.get("function", tool) if isinstance(tool, Mapping) else None
    name = inner.get("name") if isinstance(inner, Mapping) else None
    return name if isinstance(name, str) else None


def strings_in(value: Any, *, with_keys: bool = True) -> Iterator[str]:
    """Yield every string in a JSON value, in order."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif isinstance(value, Mapping):
            pending += reversed([*value.items()] if with_keys else [*value.values()])

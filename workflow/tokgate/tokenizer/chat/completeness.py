"""Making sure that a template drops nothing in silence."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tokgate.errors import TokgateError
from tokgate.tokenizer.chat.conventions import LIKE_A_MARKER
from tokgate.tokenizer.chat.messages import REASONING_KEYS, Message, Tools, strings_in

_KNOWN_KEYS = frozenset(["role", "content", "tool_calls", "name", "id", *REASONING_KEYS])
_WORD = re.compile(r"\w+")


def is_verbatim_in(answers: Iterable[Message], trained: str) -> bool:
    """Return whether the text that is trained on has all of the answers, in order."""
    at = 0
    for answer in answers:
        places = [at]
        for _, text in _texts_of(answer):
            if text is None:
                return False
            for piece in map(str.strip, LIKE_A_MARKER.split(text)):
                if (place := trained.find(piece, at)) < 0:
                    return False
                places.append(place + len(piece))
        at = max(places)
    return True


def require_only_content(answer: Message, number: int, origin: str) -> None:
    """Raise `TokgateError` if an answer has more than its content."""
    for key, _ in _texts_of(answer):
        if key != "content":
            raise _dropped(key, number, origin)


def require_trained(answer: Message, number: int, trained: str, origin: str) -> None:
    """Raise `TokgateError` unless all of an answer's text is in the text that is trained on."""
    if (
        len(answer) == 2
        and isinstance(answer["content"], str)
        and answer["content"].strip() in trained
    ):
        return
    for key, text in _texts_of(answer):
        if text is None or not _reaches(text, trained):
            raise _dropped(key, number, origin)


def require_known_keys(answer: Message, number: int, text: str, origin: str) -> None:
    """Raise `TokgateError` if an answer that is only context has a key that nothing reads."""
    for key, own in _texts_of(answer):
        if key not in _KNOWN_KEYS and (own is None or not _reaches(own, text)):
            raise _dropped(key, number, origin)


def _dropped(key: str, number: int, origin: str) -> TokgateError:
    advice = f"to leave it out, list `{key}` in `ignore_keys` (--ignore-keys)"
    if key == "content":
        advice = "it may remove the reasoning between <think> and </think>"
    elif key in REASONING_KEYS:
        advice = f"it may need `template_arguments` that turn on reasoning, or else, {advice}"
    return TokgateError(f"{origin} drops text of the `{key}` of message {number}; {advice}")


def _texts_of(answer: Message) -> Iterator[tuple[str, str | None]]:
    """Yield each text of an answer with its key. An unknown key that has no text gives None."""
    for key, value in answer.items():
        if key == "tool_calls":
            for call in (each.get("function", each) for each in value):
                arguments = call.get("arguments")
                arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
                yield from ((key, text) for text in strings_in([call["name"], arguments]) if text)
        elif key == "content" and isinstance(value, list):
            yield from ((key, part[part["type"]]) for part in value if part[part["type"]])
        elif key in REASONING_KEYS:
            yield from [(key, value)] if value else []
        elif key not in ("role", "name", "id") and value not in ("", [], {}):
            texts: list[str | None] = [*strings_in(value, with_keys=False)]
            yield from ((key, text) for text in texts or [None])


def _reaches(text: str, written: str) -> bool:
    """Return whether a text is there, even if it was trimmed or escaped, or lost its tags."""
    if text.strip() in written:
        return True
    at = 0
    for word in _WORD.findall(LIKE_A_MARKER.sub(" ", text)):
        if (place := written.find(word, at)) < 0:
            place = written.find(json.dumps(word)[1:-1], at)
        if place < 0:
            return False
        at = place + len(word)
    return True


def require_written(
    messages: list[Message],
    tools: Tools,
    render: Callable[[list[Message], Tools], str],
    origin: str,
    with_answers: bool,
) -> None:
    """Raise `TokgateError` if the template leaves out a message, a tool or a call of one.

    The conversation is rendered with a unique word in each such place.
    """
    wanted: dict[str, str] = {}

    def word(what: str) -> str:
        wanted[f"probe{len(wanted)}x"] = what
        return f"probe{len(wanted) - 1}x"

    def renamed(tool: Message, what: str) -> Message:
        inner = dict(tool.get("function", tool), name=word(what))
        return {**tool, "function": inner} if "function" in tool else inner

    probes = [dict(message) for message in messages]
    for number, probe in enumerate(probes):
        is_checked = with_answers or probe["role"] != "assistant"
        if is_checked and isinstance(probe["content"], str) and probe["content"].strip():
            probe["content"] = word(f"the content of message {number} ({probe['role']})")
        if "tool_calls" in probe:
            what = f"the tool calls of message {number}"
            probe["tool_calls"] = [renamed(call, what) for call in probe["tool_calls"]]
    text = render(probes, tools and [renamed(tool, "`tools`") for tool in tools])
    if missing := [what for each, what in wanted.items() if each not in text]:
        raise TokgateError(f"{origin} does not write {missing[0]}")


def shape_of(message: Mapping[str, Any]) -> object:
    """Return what, of a message, can decide whether a template writes it."""
    content = message["content"]
    if len(message) == 2 and type(content) is str and content.strip():
        return message["role"]
    return (
        message["role"],
        bool(content) and not str(content).isspace(),
        *message,
        len(message.get("tool_calls", ())),
    )

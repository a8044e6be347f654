"""Making sure that a template drops nothing in silence."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from tokgate.errors import TokgateError
from tokgate.tokenizer.chat.conventions import LIKE_A_MARKER
from tokgate.tokenizer.chat.messages import REASONING_KEYS, Message, Tools, is_simple, strings_in

_KNOWN_KEYS = frozenset(["role", "content", "tool_calls", "name", "id", *REASONING_KEYS])
_ATTACHMENTS = "tools", "functions", "images", "videos", "audios", *REASONING_KEYS
_WORD = re.compile(r"\w+")


def is_verbatim_in(answers: Iterable[Message], trained: str) -> bool:
    """Return whether the text that is trained on has all of the answers, in order."""
    at = 0
    for answer in answers:
        end = at
        for key, text in _reasoning_first(answer):
            if text is None:
                return False
            for piece in map(str.strip, LIKE_A_MARKER.split(text)):
                if (place := trained.find(piece, at)) < 0:
                    return False
                end = max(end, place + len(piece))
            at = end if key in REASONING_KEYS else at
        at = end
    return True


def require_only_content(message: Message, number: int, origin: str) -> None:
    """Raise `TokgateError` if a message has more to write than its content."""
    keys = filter(message.get, _ATTACHMENTS)
    if message["role"] == "assistant":
        keys = filter("content".__ne__, (key for key, _ in _texts_of(message)))
    for key in keys:
        raise dropped(key, number, origin)


def missing_key(answer: Message, trained: str, prompt: str) -> str | None:
    """Return a key of an answer whose text is not all in the text that is trained on.

    The generation `prompt` may have the first words of the content, such as "<think>".
    """
    if is_simple(answer) and answer["content"].strip() in trained:
        return None
    after_reasoning = 0  # so that one text cannot pass for both the reasoning and the content
    for key, text in _reasoning_first(answer):
        if key != "content":
            if (end := _end_of(text, trained, 0)) < 0:
                return key
            after_reasoning = end if key in REASONING_KEYS else after_reasoning
        elif (
            _end_of(text, trained[after_reasoning:] if after_reasoning else prompt + trained, 0) < 0
        ):
            return REASONING_KEYS[0] if after_reasoning else key
    return None


def require_known_keys(answer: Message, number: int, text: str, origin: str) -> None:
    """Raise `TokgateError` if an answer that is only context has a key that nothing reads."""
    for key, own in _texts_of(answer):
        if key not in _KNOWN_KEYS and _end_of(own, text, 0) < 0:
            raise dropped(key, number, origin)


def dropped(key: str, number: int, origin: str) -> TokgateError:
    """Return the error for text of a message that the template does not write."""
    advice = f"To leave it out, list `{key}` in `ignore_keys` (--ignore-keys)"
    maybe = "Some templates write reasoning only with certain `template_arguments`"
    if key == "content":
        return TokgateError(
            f"{origin} drops part of the `content` of message {number}, such as all before "
            f"</think>. {maybe}"
        )
    if key in REASONING_KEYS:
        return TokgateError(
            f"{origin} drops the reasoning (`{key}`) of message {number}. {maybe}. {advice}"
        )
    return TokgateError(f"{origin} does not write the `{key}` of message {number}. {advice}")


def _reasoning_first(answer: Message) -> list[tuple[str, str | None]]:
    return sorted(_texts_of(answer), key=lambda each: each[0] not in REASONING_KEYS)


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


def _end_of(text: str | None, written: str, at: int) -> int:
    """Return where a text ends, or -1. It may have been trimmed or escaped, or lost its tags."""
    if text is None:
        return -1
    if (place := written.find(text.strip(), at)) >= 0:
        return place + len(text.strip())
    bare = LIKE_A_MARKER.sub(" ", text)
    for word in _WORD.findall(bare) or "".join(bare.split()):
        if (place := written.find(word, at)) < 0:
            place = written.find(word := json.dumps(word)[1:-1], at)
        if place < 0:
            return -1
        at = place + len(word)
    return at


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
        for key in filter(probe.get, _ATTACHMENTS) if probe["role"] != "assistant" else ():
            probe[key] = word(f"the `{key}` of message {number}; see `ignore_keys`")
        if "tool_calls" in probe:
            what = f"the tool calls of message {number}"
            probe["tool_calls"] = [renamed(call, what) for call in probe["tool_calls"]]
    text = render(probes, tools and [renamed(tool, "`tools`") for tool in tools])
    if missing := [what for each, what in wanted.items() if each not in text]:
        raise TokgateError(f"{origin} does not write {missing[0]}")


def shape_of(message: Message) -> object:
    """Return what, of a message, can decide whether a template writes it."""
    content = message["content"]
    if is_simple(message) and content.strip():
        return message["role"]
    return (
        message["role"],
        bool(content) and not str(content).isspace(),
        *filter(message.get, message),
        len(message.get("tool_calls", ())),
    )

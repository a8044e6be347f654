"""Finding out how a template wants its messages, and how it ends an answer, by trying it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.tokenizer.chat.messages import REASONING_KEYS, Message, Tools, reasoning_key

Render = Callable[[list[Message], Tools, bool], str]  # the flag asks for a generation prompt

LIKE_A_MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_THINKING = re.compile(r"\s*<think>(.*?)</think>(.*)", re.DOTALL)
IN_PARTS = "parts"  # stands for a key, where a template takes reasoning as a part of `content`

_QUESTION, _ANSWER, _NEXT, _THOUGHT, _VALUE = (f"probe{n}x" for n in range(5))
_USER = {"role": "user", "content": _QUESTION}
_SAID = {"role": "assistant", "content": _ANSWER}
_FOLLOW_UP = {"role": "user", "content": _NEXT}
_CALL_ID = "call00001"  # Mistral's templates require nine characters
_RESULT = {"role": "tool", "name": "look", "tool_call_id": _CALL_ID, "content": _NEXT}
_SCHEMA = {"type": "object", "properties": {"at": {"type": "string", "description": "Where."}}}
_FUNCTION = {"name": "look", "description": "Looks.", "parameters": _SCHEMA | {"required": ["at"]}}
_TOOLS: Tools = [{"type": "function", "function": _FUNCTION}]


class CallForm(NamedTuple):
    """How a tool call is given."""

    is_wrapped: bool  # in a `function` key
    is_text: bool  # whether its `arguments` are JSON text, and not an object


class Ending(NamedTuple):
    """What a template writes after an answer, other than the token at which a model stops."""

    trailer: str  # Command R ends every rendering with the start of another turn
    final_eos: str  # Phi adds it, but only after the last turn
    # GLM and others write no stop token. These markers follow in a longer conversation.
    stop_after_text: str
    stop_after_call: str


class Conventions:
    """The habits of one template, with one set of variables. Each is found when first needed."""

    def __init__(self, render: Render, tokens: re.Pattern[str], eos: str) -> None:
        self._render, self._tokens, self._eos = render, tokens, eos
        self._call_forms: dict[CallForm, CallForm] = {}

    def _tried(self, *messages: Message, prompt: bool = False) -> str:
        """Return a rendering, or nothing if the template refuses. Some work only with tools."""
        has_calls = any("tool_calls" in message for message in messages)
        for tools in (_TOOLS, None) if has_calls else (None, _TOOLS):
            with suppress(TokgateError):
                return self._render([*messages], tools, prompt)
        return ""

    def adapted(self, message: Message, is_for_training: bool) -> Message:
        """Return a checked message in the form that the template reads."""
        if message["role"] == "developer" and not self._writes_developer:
            return message | {"role": "system"}
        if "tool_calls" in message:
            message = message | {"tool_calls": [*map(self._adapted_call, message["tool_calls"])]}
        if message["role"] != "assistant":
            return message
        within = _THINKING.fullmatch(message["content"]) if is_for_training else None
        if within and not reasoning_key(message) and self._misplaces_thinking:
            message = message | {"content": within[2].lstrip("\n")}
            message[REASONING_KEYS[0]] = within[1].strip("\n")
        key = reasoning_key(message)
        if key and self._reasoning_keys and key not in self._reasoning_keys:
            return _with_reasoning(message, self._reasoning_keys[0], message[key])
        return message

    @cached_property
    def _writes_developer(self) -> bool:
        return _THOUGHT in self._tried(
            {"role": "developer", "content": _THOUGHT}, _USER, prompt=True
        )

    @cached_property
    def _reasoning_keys(self) -> list[str]:
        """The keys that the template reads. Gemma 4 writes reasoning only before a tool call."""
        return [
            key
            for key in (*REASONING_KEYS, IN_PARTS)
            if any(
                _THOUGHT in text and "'type'" not in text and '"thinking"' not in text
                for answer in (_SAID, self._call)
                for text in [self._tried(_USER, _with_reasoning(answer, key, _THOUGHT))]
            )
        ]

    @cached_property
    def _misplaces_thinking(self) -> bool:
        """Whether <think> at the start of `content` would not end up where reasoning belongs."""
        text = self._tried(_USER, _SAID | {"content": f"<think>{_THOUGHT}</think>{_ANSWER}"})
        if not self._reasoning_keys:
            return text.partition(_QUESTION)[2].count("</think>") > 1
        right = self._tried(_USER, _with_reasoning(_SAID, self._reasoning_keys[0], _THOUGHT))
        return "".join(text.split()) != "".join(right.split())

    def _adapted_call(self, call: Message) -> Message:
        given = CallForm("function" in call, isinstance(_inner(call).get("arguments"), str))
        form = self._call_form(given)
        return call if form == given else _in_form(call, form)

    def _call_form(self, given: CallForm) -> CallForm:
        """Return the nearest form in which the template writes the arguments once, and as data."""
        if given not in self._call_forms:
            forms = product(
                (given.is_wrapped, not given.is_wrapped), (given.is_text, not given.is_text)
            )
            for form in (*map(CallForm._make, forms), given):
                text = self._tried(_USER, _calling(form))
                if _VALUE in text and not re.search(rf"\\\"{_VALUE}|': '{_VALUE}", text):
                    break
            self._call_forms[given] = form
        return self._call_forms[given]

    @cached_property
    def _call(self) -> Message:
        return _calling(self._call_form(CallForm(is_wrapped=True, is_text=False)))

    def markers_in(self, text: str) -> Iterator[re.Match[str]]:
        """Yield the tokens in a template's own text, or if there are none, what looks like one."""
        return (self._tokens if self._tokens.search(text) else LIKE_A_MARKER).finditer(text)

    @cached_property
    def generation_prompt(self) -> str:
        """What follows a user's text in a prompt."""
        return self._tried(_USER, prompt=True).partition(_QUESTION)[2]

    @cached_property
    def answer_header(self) -> str:
        """The start of the generation prompt, as far as an answer has it too. It may be empty."""
        prompt, before = self.generation_prompt, self._tried(_USER).partition(_QUESTION)[2]
        added = prompt.removeprefix(before) if prompt.startswith(before) else ""
        written = self._tried(_USER, _SAID).partition(_QUESTION)[2].partition(_ANSWER)[0]
        _, *edges = [at for marker in self.markers_in(added) for at in marker.span()] or [0]
        ends = (len(added), *reversed(edges)) if edges else ()
        return next((added[:end] for end in ends if added[:end] in written), "")

    @cached_property
    def ending(self) -> Ending:
        """How the template ends an answer."""
        last, earlier = self._after(_SAID, _ANSWER, _FOLLOW_UP)
        last_call, earlier_call = self._after(self._call, _VALUE, _RESULT)
        trailer, after_user = "", self._tried(_USER).partition(_QUESTION)[2]
        markers = [*self.markers_in(after_user)]
        is_everywhere = last.endswith(after_user) and self.generation_prompt.startswith(after_user)
        if len(markers) > 1 and is_everywhere and not earlier.startswith(last.rstrip()):
            trailer = after_user[markers[0].end() :]
        last, last_call = last.removesuffix(trailer), last_call.removesuffix(trailer)
        turn = last.removesuffix(self._eos)
        is_final = turn.strip() and earlier.startswith(turn) and not earlier.startswith(last)
        if last.strip():
            stop, call_stops = "", any(self.markers_in(last_call))
        else:
            stop = self._stop(last, earlier)
            call_stops = bool(stop) and last_call.rstrip().endswith(stop.strip())
        after_call = "" if call_stops else self._stop(last_call, earlier_call)
        return Ending(trailer, self._eos if is_final else "", stop, after_call)

    def _after(self, answer: Message, word: str, following: Message) -> tuple[str, str]:
        """Return what follows an answer's last word when it is the last message, and when not."""
        texts = self._tried(_USER, answer), self._tried(_USER, answer, following, prompt=True)
        last, earlier = (text.partition(word)[2].partition(_NEXT)[0] for text in texts)
        return last, earlier

    def _stop(self, last: str, earlier: str) -> str:
        rest = earlier[len(last) :] if earlier.startswith(last) else ""
        return next((rest[: marker.end()] for marker in self.markers_in(rest)), "")

    @cached_property
    def plain_turns(self) -> str:
        """The renderings of conversations that have neither reasoning nor tools."""
        system = {"role": "system", "content": _THOUGHT}
        turns = _USER, _SAID, _FOLLOW_UP
        return "".join(
            [
                self._tried(system, *turns, prompt=True),
                self._tried(*turns, _SAID),
                self._tried(*turns),
            ]
        )

    @cached_property
    def full_answers(self) -> list[str]:
        """What the template writes after a question, for a reasoned answer and for a tool call."""
        answers = [_SAID, self._call]
        for key in self._reasoning_keys[:1]:
            answers = [_with_reasoning(answer, key, _THOUGHT) for answer in answers]
        return [self._tried(_USER, answer).partition(_QUESTION)[2] for answer in answers]

    @cached_property
    def tool_turns(self) -> str:
        """The rendering of a conversation with a tool's result."""
        return self._tried(_USER, self._call, _RESULT, prompt=True)


def _inner(call: Message) -> Message:
    inner: Message = call.get("function", call)
    return inner


def _calling(form: CallForm) -> Message:
    call = _in_form({"id": _CALL_ID, "name": "look", "arguments": {"at": _VALUE}}, form)
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _in_form(call: Message, form: CallForm) -> Message:
    arguments = _inner(call).get("arguments", {})
    if form.is_text != isinstance(arguments, str):
        arguments = (
            json.dumps(arguments, ensure_ascii=False) if form.is_text else json.loads(arguments)
        )
    inner = {"name": _inner(call)["name"], "arguments": arguments}
    outer = {key: value for key, value in call.items() if key not in ("function", *inner)}
    return {"type": "function", **outer, "function": inner} if form.is_wrapped else outer | inner


def _with_reasoning(answer: Message, key: str, text: str) -> Message:
    rest: dict[str, Any] = {k: v for k, v in answer.items() if k not in REASONING_KEYS}
    if key != IN_PARTS:
        return rest | {key: text}
    parts = [{"type": "thinking", "thinking": text}, {"type": "text", "text": answer["content"]}]
    return rest | {"content": parts}

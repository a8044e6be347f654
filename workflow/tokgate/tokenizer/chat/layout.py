"""Laying out a conversation: its text, its special tokens, and what the assistant produces."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.tokenizer.chat.builtin import default_layout, is_default_layout
from tokgate.tokenizer.chat.messages import Message
from tokgate.tokenizer.chat.sandbox import Span, Template, UnusableTemplate

Tools = list[Message] | None

REMEMBERED_SHAPES = 4096
# Keys that only some templates write. A prompt may do without them, but training text may not.
_OTHER_TEXTS = "reasoning_content", "reasoning", "thinking", "tools", "functions"
_NEEDS_GENERATION = "give it a template that marks the assistant's turns with {% generation %}"


class Layout(NamedTuple):
    """A conversation as a model sees it."""

    parts: list[str]  # plain texts, with a special token between each two: those at odd indices
    spans: list[Span]  # what the assistant produces, as characters of the joined parts
    from_template: bool = False  # so transformers would tokenize the joined parts as one text


class ChatFormat:
    """A tokenizer's way of writing conversations: its own template, or tokgate's default layout.

    `templates` has a source for each name, of which transformers uses `default` and `tool_use`.
    `tokens` has the variables that name special tokens, such as `bos_token`. `markers` has
    the token for each role in the default layout.
    """

    def __init__(
        self,
        templates: Mapping[str, str],
        tokens: Mapping[str, str],
        markers: Mapping[str, str],
        splitter: re.Pattern[str],
        origin: str,
    ) -> None:
        self.origin = f"the chat template of {origin}"
        self._templates = {
            name: Template(source, self.origin)
            for name, source in templates.items()
            if name in ("default", "tool_use") and not is_default_layout(source)
        }
        if self._templates and "default" not in self._templates:
            raise UnusableTemplate(f"{origin} has several chat templates, but no default one")
        self._tokens, self._markers = tokens, markers
        self._splitter = splitter
        self._written_shapes: set[object] = set()
        self._prefixes_give_masks = False

    def lay_out(
        self,
        messages: list[Message],
        tools: Tools = None,
        *,
        add_generation_prompt: bool = False,
        with_spans: bool = True,
        knows_the_date: bool = False,
    ) -> Layout:
        """Lay out checked messages, or raise `TokgateError` if some of them cannot be written.

        Without `knows_the_date` there is no `strftime_now`, so the result is always the same.
        """
        other_texts = _OTHER_TEXTS if with_spans else ()
        if not self._templates:
            if given := [key for key in other_texts if any(each.get(key) for each in messages)]:
                raise TokgateError(f"tokgate's default chat layout does not write `{given[0]}`")
            if tools or any("tool_calls" in message for message in messages):
                raise TokgateError(
                    "tokgate's default chat layout cannot write tools or tool calls; train or "
                    "extend the tokenizer with `chat_template: chatml`"
                )
            return Layout(*default_layout(messages, self._markers, add_generation_prompt))
        template = self._templates.get("tool_use" if tools else "", self._templates["default"])
        variables: dict[str, Any] = {**self._tokens, "documents": None}
        if knows_the_date:
            variables["strftime_now"] = datetime.now().strftime

        def render(some: list[Message], tools: Tools, prompt: bool) -> tuple[str, list[Span]]:
            given = {"messages": some, "tools": tools, "add_generation_prompt": prompt}
            return template.render(variables | given)

        text, spans = render(messages, tools, add_generation_prompt)
        self._require_written(
            messages, tools, other_texts, lambda some, tools: render(some, tools, False)[0]
        )
        parts = self._splitter.split(text)
        matches = map(self._splitter.search, _strings([messages, tools]))
        if special := next(filter(None, matches), None):
            disguised = render(
                self._disguised(messages), self._disguised(tools), add_generation_prompt
            )[0]
            if len(disguised) != len(text):
                raise TokgateError(
                    f"{self.origin} acts on {special[0]} within a message, where a special token "
                    "stays text; if it is meant to be used there, do not make it special"
                )
            cuts = [0, *accumulate(map(len, self._splitter.split(disguised)))]
            parts = [text[start:end] for start, end in pairwise(cuts)]
        if with_spans and not template.marks_generation:
            self._require_masks_from_prefixes(lambda some, prompt: render(some, None, prompt)[0])

            def render_start(some: list[Message], prompt: bool) -> str:
                is_whole = (len(some), prompt) == (len(messages), add_generation_prompt)
                return text if is_whole else render(some, tools, prompt)[0]

            spans = self._spans(messages, text, render_start)
        return Layout(parts, spans, from_template=True)

    def _disguised(self, value: Any) -> Any:
        """Return a copy in which one character of each special token's string is changed.

        The template writes it at the same length, so the special tokens that remain are its own.
        """
        if isinstance(value, str):
            while self._splitter.search(value):
                value = self._splitter.sub(lambda m: _another_character(m[0][0]) + m[0][1:], value)
            return value
        if isinstance(value, Mapping):
            return {self._disguised(key): self._disguised(each) for key, each in value.items()}
        return [*map(self._disguised, value)] if isinstance(value, list | tuple) else value

    def _require_written(
        self,
        messages: list[Message],
        tools: Tools,
        other_texts: tuple[str, ...],
        render: Callable[[list[Message], Tools], str],
    ) -> None:
        """Raise an error if the template leaves out a message, a tool or a call of one.

        The conversation is rendered with a unique word in each such place, once for each shape.
        """
        shape = bool(tools), bool(other_texts), *map(_shape, messages)
        if shape in self._written_shapes:
            return
        wanted: dict[str, str] = {}

        def word(what: str) -> str:
            wanted[f"probe{len(wanted)}x"] = what
            return f"probe{len(wanted) - 1}x"

        def renamed(tool: Message, what: str) -> Message:
            inner = dict(tool.get("function", tool), name=word(what))
            if isinstance(inner.get("arguments"), Mapping):
                inner["arguments"] = {"argument": word(f"the arguments of {what}")}
            elif isinstance(inner.get("arguments"), str):
                inner["arguments"] = json.dumps({"argument": word(f"the arguments of {what}")})
            return {**tool, "function": inner} if "function" in tool else inner

        probes = [dict(message) for message in messages]
        for number, probe in enumerate(probes):
            if probe["content"].strip():
                probe["content"] = word(f"the content of message {number} ({probe['role']})")
            for key in filter(probe.get, other_texts):
                probe[key] = word(f"the `{key}` of message {number}")
            if "tool_calls" in probe:
                what = f"the tool calls of message {number}"
                probe["tool_calls"] = [renamed(call, what) for call in probe["tool_calls"]]
        text = render(probes, tools and [renamed(tool, "`tools`") for tool in tools])
        if missing := [what for each, what in wanted.items() if each not in text]:
            raise TokgateError(f"{self.origin} does not write {missing[0]}")
        if re.search(r"': 'probe\d+x'", text):
            raise TokgateError(f"{self.origin} writes a tool or a call as Python, and not as JSON")
        if re.search(r'\\"probe\d+x\\"', text):
            raise TokgateError(
                f"{self.origin} would put quotes around a tool call's `arguments`, since they are "
                "JSON text; give them as an object"
            )
        if len(self._written_shapes) < REMEMBERED_SHAPES:
            self._written_shapes.add(shape)

    def _spans(
        self, messages: list[Message], text: str, render: Callable[[list[Message], bool], str]
    ) -> list[Span]:
        """Find each of the assistant's turns, by rendering the conversation up to its two ends."""
        spans = []
        for number in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            if not number:
                raise TokgateError(
                    "the first message is the assistant's; put a system or user message before it"
                )
            before, through = render(messages[:number], True), render(messages[: number + 1], False)
            if not text.startswith(through):  # Phi's template ends a whole conversation with EOS
                through = through.removesuffix(self._tokens.get("eos_token", ""))
            if not (through.startswith(before) and text.startswith(through)):
                raise TokgateError(
                    f"{self.origin} changes earlier text when the conversation goes on, so the "
                    f"mask of message {number} cannot be found; {_NEEDS_GENERATION}"
                )
            *earlier, last = self._splitter.split(through[len(before) :])
            is_separator = earlier and last.isspace()  # the model stops at the end-of-turn token
            spans.append((len(before), len(through) - len(last) * bool(is_separator)))
        return spans

    def _require_masks_from_prefixes(self, render: Callable[[list[Message], bool], str]) -> None:
        """Refuse a template whose prefixes give no mask, or one that covers the role header."""
        if self._prefixes_give_masks:
            return
        turns = ("user", "Why?"), ("assistant", "Because."), ("user", "Oh?"), ("assistant", "Yes.")
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            text = render(messages, False)
            start, end = self._spans(messages, text, render)[0]
        except TokgateError as error:
            raise UnusableTemplate(str(error)) from None
        has_prompt = render(messages[:1], True) != render(messages[:1], False)
        if not has_prompt and not text[start:end].lstrip().startswith("Because."):
            raise UnusableTemplate(
                f"{self.origin} ignores `add_generation_prompt`, so the assistant's header cannot "
                f"be told from its answer; {_NEEDS_GENERATION}"
            )
        self._prefixes_give_masks = True


def _shape(message: Message) -> object:
    calls = (
        ("function" in call, type(call.get("function", call).get("arguments")))
        for call in message.get("tool_calls", ())
    )
    return (
        message["role"],
        bool(message["content"].strip()),
        *filter(message.get, _OTHER_TEXTS),
        *calls,
    )


def _another_character(char: str) -> str:
    return ("y" if char == "x" else "x") if char.isascii() else chr(ord(char) ^ 1)


def _strings(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, Mapping):
            pending += [*value, *value.values()]

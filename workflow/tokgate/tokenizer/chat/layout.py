"""Laying out a conversation: its text, its special tokens, and what the assistant produces."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.text.pieces import any_of
from tokgate.tokenizer.chat import completeness
from tokgate.tokenizer.chat.answers import Answers
from tokgate.tokenizer.chat.builtin import default_layout, is_default_layout
from tokgate.tokenizer.chat.conventions import Conventions
from tokgate.tokenizer.chat.markers import Disguise, Markers, like_markers
from tokgate.tokenizer.chat.messages import UNTRAINED, Message, Tools, is_simple, strings_in
from tokgate.tokenizer.chat.records import Conversation
from tokgate.tokenizer.chat.sandbox import Rendered, Span, Template, UnusableTemplate

Variables = Mapping[str, Any]

REMEMBERED = 4096  # shapes of conversations, and sets of variables
LONG_VALUE = 20  # characters
_RESERVED = ("messages", "tools", "add_generation_prompt", "strftime_now")


class Layout(NamedTuple):
    """One sequence, as a model sees it."""

    parts: list[str]  # plain texts, with a special token between each two: those at odd indices
    spans: list[Span]  # what is trained on, as characters of the joined parts
    from_template: bool = False  # so transformers would tokenize the joined parts as one text
    # The places at which an added token that is not special has to stay text.
    literal: tuple[tuple[int, str], ...] = ()


class ChatFormat:
    """A tokenizer's way of writing conversations: its own template, or tokgate's default layout.

    `templates` has a source for each name, of which transformers uses `default` and `tool_use`.
    `tokens` has the variables that name special tokens, such as `bos_token`. `roles` has the token
    for each role in the default layout. `added` are the added tokens that are not `specials`.
    """

    def __init__(
        self,
        templates: Mapping[str, str],
        tokens: Mapping[str, str],
        roles: Mapping[str, str],
        specials: frozenset[str],
        added: frozenset[str],
        origin: str,
    ) -> None:
        self.origin = f"the chat template of {origin}"
        self.sources = {
            name: source
            for name, source in templates.items()
            if name in ("default", "tool_use") and not is_default_layout(source)
        }
        self._templates = {name: Template(each, self.origin) for name, each in self.sources.items()}
        if self._templates and "default" not in self._templates:
            raise UnusableTemplate(f"{origin} has several chat templates, but no default one")
        self._tokens, self._roles = tokens, roles
        candidates = specials | like_markers(added)
        self._specials, self._candidates = any_of(specials), any_of(candidates)
        self.markers = Markers(
            specials, candidates, self.sources.values(), lambda: self._default_conventions
        )
        self._written_shapes: set[object] = set()
        self._known: dict[object, Conventions] = {}

    def lay_out(self, conversation: Conversation, arguments: Variables) -> list[Layout]:
        """Return the sequences that train each answer once, or raise `TokgateError`.

        `arguments` are variables for the template, which the conversation's own override.
        """
        return self._laid_out(conversation, arguments, False, with_spans=True, is_packed=True)[1]

    def as_one(
        self, conversation: Conversation, arguments: Variables, is_prompt: bool, with_spans: bool
    ) -> Layout:
        """Lay out a conversation as transformers does. `is_prompt` adds the generation prompt."""
        whole, found = self._laid_out(conversation, arguments, is_prompt, with_spans)
        if not with_spans:
            return whole
        text, own = "".join(whole.parts), "".join(found[0].parts)
        size = min(len(text), max((end for _, end in found[0].spans), default=0))
        if len(found) > 1 or text[:size] != own[:size]:
            raise TokgateError(
                f"{self.origin} changes earlier text when the conversation goes on, so no one "
                "mask fits it; `tokgate pack --chat` makes several sequences of it"
            )
        return whole._replace(spans=[(start, min(end, size)) for start, end in found[0].spans])

    def _laid_out(
        self,
        conversation: Conversation,
        arguments: Variables,
        is_prompt: bool,
        with_spans: bool,
        is_packed: bool = False,
    ) -> tuple[Layout, list[Layout]]:
        """Return the whole conversation, and then, `with_spans`, its sequences for training."""
        messages, tools, own_arguments, _ = conversation
        answers = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
        trained = [at for at in answers if UNTRAINED not in messages[at]]
        if len(trained) < len(answers):
            messages = [{k: v for k, v in each.items() if k != UNTRAINED} for each in messages]
        if not self._templates:
            layout = self._by_default(messages, tools, trained, is_prompt, with_spans)
            return layout, [layout]
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        conventions = self._conventions(name, {**arguments, **own_arguments})
        given, messages = messages, [conventions.adapted(each, is_packed) for each in messages]
        texts, disguise = [each["content"] for each in messages], None
        if tools or own_arguments or not all(map(is_simple, messages)):
            texts = [*strings_in([messages, tools, own_arguments])]
        if self._candidates.search("\0".join(texts)):
            disguise, hidden = Disguise(texts), self.markers.in_instructions
            messages = [self.markers.disguised(each, disguise) for each in messages]
            tools, own_arguments = disguise.applied([tools, own_arguments], hidden)
        render = self._renderer(name, {**arguments, **own_arguments})
        whole = render(messages, tools, is_prompt)
        # What comes after the last answer is no context of any, unless this is a prompt.
        context = messages[: trained[-1]] if with_spans and trained and trained[-1] else messages
        shape = name, conventions, bool(tools), with_spans, *map(completeness.shape_of, context)
        if shape not in self._written_shapes:
            with_prompt = is_prompt or len(context) < len(messages)
            completeness.require_written(
                context,
                tools,
                lambda some, own: render(some, own, with_prompt).text,
                self.origin,
                with_answers=not with_spans,
            )
            if len(self._written_shapes) < REMEMBERED:
                self._written_shapes.add(shape)
        found = []
        if with_spans:
            for at in {*answers} - {*trained}:
                completeness.require_known_keys(messages[at], at, whole.text, self.origin)
            found = Answers(
                messages,
                lambda some, prompt: render(some, tools, prompt),
                conventions,
                self._candidates,
                self._templates[name].marks_generation,
                self.origin,
                given,
            ).sequences(trained, render(messages, tools, False) if is_prompt else whole)
        layouts = [self._layout(each, disguise) for each in found]
        is_the_last = found and found[-1].text is whole.text
        return layouts[-1] if is_the_last else self._layout(whole, disguise), layouts

    def _by_default(
        self,
        messages: list[Message],
        tools: Tools,
        trained: list[int],
        is_prompt: bool,
        checks: bool,
    ) -> Layout:
        if tools or any("tool_calls" in message for message in messages):
            raise TokgateError(
                "tokgate's default chat layout cannot write tools or tool calls; train or extend "
                "the tokenizer with `chat_template: chatml`"
            )
        for number, message in enumerate(messages) if checks else ():
            completeness.require_only_content(message, number, "the default chat layout")
        return Layout(*default_layout(messages, self._roles, trained, is_prompt))

    def _renderer(
        self, name: str, arguments: Variables
    ) -> Callable[[list[Message], Tools, bool], Rendered]:
        template, variables = self._templates[name], {**self._tokens, "documents": None}
        if arguments:
            variables |= checked_arguments(arguments)

        def render(messages: list[Message], tools: Tools, is_prompt: bool) -> Rendered:
            given = {"messages": messages, "tools": tools, "add_generation_prompt": is_prompt}
            return template.render(variables | given)

        return render

    def _conventions(self, name: str, arguments: Variables) -> Conventions:
        """A long text among the variables, such as a system prompt, changes no convention."""
        key = (
            name,
            *((k, text) for k, v in arguments.items() if len(text := repr(v)) < LONG_VALUE),
            *arguments,
        )
        if not (found := self._known.get(key)):
            render = self._renderer(name, arguments)
            eos = self._tokens.get("eos_token", "")
            found = Conventions(lambda *given: render(*given).text, self._candidates, eos)
            if len(self._known) < REMEMBERED:
                self._known[key] = found
        return found

    @cached_property
    def _default_conventions(self) -> list[Conventions]:
        return [self._conventions(name, {"date": "2000-01-01"}) for name in self._templates]

    def _layout(self, rendered: Rendered, disguise: Disguise | None) -> Layout:
        """Split a rendering at its special tokens, and take off the disguise."""
        text, spans = rendered
        if not disguise:
            return Layout(self._specials.split(text), spans, from_template=True)
        word = disguise.word
        places = [found.start() for found in re.finditer(word, text)]

        def moved(at: int) -> int:
            return at - len(word) * bisect_left(places, at)

        tokens = (m for m in self._specials.finditer(text) if not text.startswith(word, m.end()))
        cuts = [0, *(moved(at) for token in tokens for at in token.span()), moved(len(text))]
        text = text.replace(word, "")
        hidden = (self._candidates.match(text, moved(at) - 1) for at in places)
        return Layout(
            [text[start:end] for start, end in pairwise(cuts)],
            [(moved(start), moved(end)) for start, end in spans],
            from_template=True,
            literal=tuple(
                (m.start(), m[0]) for m in hidden if m and m[0] not in self.markers.specials
            ),
        )


def checked_arguments(arguments: Variables) -> dict[str, Any]:
    """Return a template's variables, with `strftime_now` if they have a `date`."""
    if reserved := [name for name in _RESERVED if name in arguments]:
        raise TokgateError(f"`{reserved[0]}` cannot be one of a template's arguments")
    if arguments.get("date") is None:
        return dict(arguments)
    try:
        return {
            **arguments,
            "strftime_now": datetime.fromisoformat(str(arguments["date"])).strftime,
        }
    except ValueError:
        raise TokgateError(
            f"`date` is {arguments['date']!r}, not a date such as 2026-01-31"
        ) from None

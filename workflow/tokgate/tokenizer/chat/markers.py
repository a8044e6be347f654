"""Keeping the text of a message from becoming one of the template's tokens.

Such text is *disguised* before the template sees it: a made-up word is put after its first
character. So the template cannot act on it either. The word is taken out of the result.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Any

from tokgate.text.pieces import any_of
from tokgate.tokenizer.chat.conventions import Conventions
from tokgate.tokenizer.chat.messages import REASONING_KEYS, Message

_OF_AN_ANSWER = re.compile("think|thought|reason|tool.?call", re.IGNORECASE)


def like_markers(added: Iterable[str]) -> frozenset[str]:
    """Return the added tokens that are not words, runs of whitespace or the like."""
    return frozenset(each for each in added if re.fullmatch(r"[^\w\s]\S*\w\S*[^\w\s]", each))


class Markers:
    """The special tokens, and the other added tokens that a tokenizer's templates use.

    `candidates` are all those that may be among them.
    """

    def __init__(
        self,
        specials: frozenset[str],
        candidates: frozenset[str],
        sources: Collection[str],
        conventions: Callable[[], list[Conventions]],
    ) -> None:
        self.specials, self._candidates = specials, candidates
        self._sources, self._conventions = sources, conventions

    @cached_property
    def all(self) -> frozenset[str]:
        """Every marker. A template may build one from pieces, so its output counts too."""
        texts = [*self._sources]
        for each in self._conventions():
            texts += [each.plain_turns, each.tool_turns, *each.full_answers]
        return self.specials | self._found(texts)

    @cached_property
    def of_answers(self) -> frozenset[str]:
        """The tokens for reasoning and tool calls: those that only such an answer has."""
        found = {token for token in self.all if _OF_AN_ANSWER.search(token)}
        for each in self._conventions():
            for answer in each.full_answers:
                *within, _stop = any_of(self._candidates).findall(answer) or [""]
                found |= {*within} - self._found([each.plain_turns])
        return frozenset(found)

    def _found(self, texts: Iterable[str]) -> set[str]:
        return {token for text in texts for token in any_of(self._candidates).findall(text)}

    def disguised(self, message: Message, disguise: "Disguise") -> Message:
        """Hide the markers in a message, apart from those that its role may use."""
        if message["role"] in ("user", "tool"):
            return dict(disguise.applied(message, self.all))
        found = dict(disguise.applied(message, self.in_instructions))
        for key in ("content", *REASONING_KEYS) if message["role"] == "assistant" else ():
            if key in message:
                found[key] = disguise.applied(message[key], self.all - self.of_answers)
        return found

    @cached_property
    def in_instructions(self) -> frozenset[str]:
        """The markers that stay text in a system prompt or a tool, which may explain the others."""
        return self.specials | (self.all - self.of_answers)


class Disguise:
    """A word that none of a conversation's texts contains."""

    def __init__(self, texts: Collection[str]) -> None:
        words = (f"zq{number}xj" for number in count())
        self.word = next(word for word in words if not any(word in text for text in texts))

    def applied(self, value: Any, tokens: frozenset[str]) -> Any:
        """Return a copy of a JSON value in which the tokens are disguised."""
        if isinstance(value, str):
            pieces, at = [], 0
            while found := any_of(tokens).search(value, at):
                pieces.append(value[at : found.start() + 1])
                at = found.start() + 1
            return self.word.join([*pieces, value[at:]])
        if isinstance(value, Mapping):
            return {self.applied(k, tokens): self.applied(v, tokens) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.applied(each, tokens) for each in value]
        return value

"""Finding each answer of a conversation, in the context that inference gives it.

An answer is what the rendering up to it has beyond the prompt for it. While each rendering begins
with the one before, they make one sequence. Where a template rewrites the history, as most do that
drop earlier reasoning, another sequence begins, in which the earlier answers are not trained on.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tokgate.errors import TokgateError
from tokgate.tokenizer.chat.completeness import dropped, is_verbatim_in, missing_key
from tokgate.tokenizer.chat.conventions import Conventions
from tokgate.tokenizer.chat.messages import REASONING_KEYS, Message, reasoning_key
from tokgate.tokenizer.chat.sandbox import Rendered

_LAST_RUN = re.compile(r"(\w+|\s+)\Z")


@dataclass(frozen=True)
class Answers:
    """One conversation and its template. The flag of `render` asks for a generation prompt."""

    messages: list[Message]
    render: Callable[[list[Message], bool], Rendered]
    conventions: Conventions
    tokens: re.Pattern[str]  # the tokenizer's markers
    has_blocks: bool  # whether the template has {% generation %}
    origin: str
    given: list[Message]  # the messages before they were adapted to the template

    def sequences(self, trained: Sequence[int], whole: Rendered) -> list[Rendered]:
        """Return sequences in which each of the `trained` messages is trained on exactly once.

        `whole` is the rendering of all the messages, which is the last sequence where it can be.
        """
        answers = [message for message in self.messages if message["role"] == "assistant"]
        is_marked = self.has_blocks and len(trained) == len(answers)
        if is_marked and is_verbatim_in(answers, _marked(whole)):
            return [whole]
        found: list[Rendered] = []
        for text, spans in self._each(trained, whole):
            if found and _continues(found[-1], text):
                spans = found.pop().spans + spans
            found.append(Rendered(text, spans))
        if found and _continues(found[-1], whole.text):
            found[-1] = Rendered(whole.text, found[-1].spans)
        return found or [Rendered(whole.text, [])]

    def _each(self, trained: Sequence[int], whole: Rendered) -> Iterator[Rendered]:
        """Yield the rendering up to each answer, with only that answer's spans."""
        for number in trained:
            is_last = number + 1 == len(self.messages)
            through = whole if is_last else self.render(self.messages[: number + 1], False)
            if self.has_blocks:
                earlier = self.render(self.messages[:number], True).spans if number else []
                answer = Rendered(through.text, through.spans[len(earlier) :])
                said = _marked(answer)
            else:
                answer = self._after_the_prompt(number, through.text)
                [(start, end)] = answer.spans
                said = answer.text[start:end]
            if not any(start < end for start, end in answer.spans):
                raise TokgateError(f"{self.origin} gives message {number} a loss mask of all zeros")
            given, prompt = reasoning_key(self.given[number]), self.conventions.generation_prompt
            if key := missing_key(self.messages[number], said, prompt):
                raise dropped(
                    given or "content" if key in REASONING_KEYS else key, number, self.origin
                )
            yield answer

    def _after_the_prompt(self, number: int, text: str) -> Rendered:
        if not number:
            raise TokgateError(
                "the first message is the assistant's; put a system or user message before it"
            )
        prompt, ending = self.render(self.messages[:number], True).text, self.conventions.ending
        start = len(prompt)
        if not text.startswith(prompt):
            text, start = self._spliced(number, prompt, text)
        text, has_calls = text.removesuffix(ending.trailer), "tool_calls" in self.messages[number]
        text += ending.stop_after_call if has_calls else ending.stop_after_text
        is_last = number + 1 == len(self.messages)
        answer = text[start:] if is_last else text[start:].removesuffix(ending.final_eos)
        # The model stops at the token that ends its turn, before any newline after it.
        if answer[-1:].isspace():
            *earlier, last = self.tokens.split(answer[-256:])
            answer = answer.removesuffix(last) if earlier and last.isspace() else answer
        return Rendered(text, [(start, start + len(answer))])

    def _spliced(self, number: int, prompt: str, text: str) -> tuple[str, int]:
        """Return a text with the answer, and where it starts, if the prompt is not its beginning.

        Usually the prompt merely ends with something that the answer lacks. But a template may also
        write earlier messages differently once an answer follows, and then the prompt's are right.
        """
        before, previous = self.messages[: number - 1], self.messages[number - 1]
        content = previous["content"]
        longer = (
            content + "§" if isinstance(content, str) else [*content, {"type": "text", "text": "§"}]
        )
        changed = [*before, previous | {"content": longer}]

        def after_the_previous(rendering: str, messages: list[Message], is_prompt: bool) -> int:
            if (other := self.render(messages, is_prompt).text) == rendering:
                raise TokgateError(
                    f"{self.origin} does not write the content of message {number - 1}"
                )
            return len(rendering) - _shared(rendering[::-1], other[::-1])

        splice = len(prompt) - len(usual := self.conventions.generation_prompt)
        if not (usual and prompt.endswith(usual) and text.startswith(prompt[:splice])):
            splice = after_the_previous(prompt, changed, True)
        if not text.startswith(prompt[:splice]):
            own = after_the_previous(text, [*changed, self.messages[number]], False)
            text = prompt[:splice] + text[own:]
        opening = self.conventions.answer_header
        if opening and opening in prompt[splice:] and opening in text[splice:]:
            own, splice = text.index(opening, splice), prompt.rindex(opening)
            text = prompt[:splice] + text[own:]
        shared = _shared(prompt[splice:], text[splice:])
        if splice + shared < len(prompt):  # they part at the start of a token
            markers = self.conventions.markers_in(prompt[splice:])
            if cut := next((each for each in markers if each.start() < shared < each.end()), None):
                shared = cut.start()
            elif word := _LAST_RUN.search(prompt[splice : splice + shared + 1]):
                shared = word.start()
        return text, splice + shared


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def _continues(sequence: Rendered, text: str) -> bool:
    return text.startswith(sequence.text[: sequence.spans[-1][1]])


def _marked(rendered: Rendered) -> str:
    return "".join(rendered.text[start:end] for start, end in rendered.spans)

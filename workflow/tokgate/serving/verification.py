"""Comparing a tokenizer's ids with those of another program, text by text.

Both sides recognise special tokens in the text, as a server does in a prompt.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tokgate.runtime.threads import ordered_map
from tokgate.serving.differences import KnownDifference
from tokgate.serving.hard_cases import HARD_CASES
from tokgate.tokenizer.base import Tokenizer

BATCH_TEXTS = 5000  # llama.cpp's time to find special tokens is quadratic in their number
BATCH_CHARACTERS = 2**21
PIECES_PER_TEXT = 50
SHOWN_TOKENS = 8


class Runtime(Protocol):
    """Another program, with the file or folder that it has loaded."""

    name: str

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, with its special tokens recognised and none added."""

    def prompt_frame(self) -> list[int] | None:
        """Return the ids that the program adds to a prompt, or None if its caller adds them."""

    def pieces_from(self, first: int) -> int:
        """Return the number of ordinary pieces with an id of `first` or more."""


class Difference(NamedTuple):
    """A text to which the tokenizer and the runtime give different ids."""

    number: int  # of the text in its source, from 1
    text: str
    ours: list[int]
    theirs: list[int]

    def lines(self, tokenizer: Tokenizer, runtime: str) -> list[str]:
        """Describe the text and both sides' ids, from the first token that differs."""
        pairs = enumerate(zip([*self.ours, -1], [*self.theirs, -2], strict=False))
        at = next(at for at, (ours, theirs) in pairs if ours != theirs)
        start = max(at - 2, 0)
        shown = tokenizer.decode(self.ours[start : at + SHOWN_TOKENS], skip_special_tokens=False)
        lines = [f"at token {at + 1}, in {shown or self.text[:40]!r}"]
        for name, ids in ("tokgate", self.ours), (runtime, self.theirs):
            lines.append(f"{name} gives {ids[at : at + SHOWN_TOKENS]} (token count: {len(ids):,})")
        return lines


@dataclass
class Agreement:
    """How many of one source's texts got the same ids."""

    source: str
    texts: int = 0
    equal: int = 0
    first_difference: Difference | None = None


def built_in_texts(tokenizer: Tokenizer, known: Sequence[KnownDifference]) -> dict[str, list[str]]:
    """Return the texts that are always compared, by source, without the `known` differences.

    Besides the hard cases, they spell every special token and every piece that is valid UTF-8. The
    pieces appear once on separate lines, and once run together, which tests the pre-tokenizer.
    """

    def without_known(texts: Iterable[str]) -> list[str]:
        return [text for text in texts if not any(each.applies(text) for each in known)]

    pieces = []
    for index, piece in enumerate(tokenizer.pieces):
        if piece and index not in tokenizer.special_names:
            with suppress(UnicodeDecodeError):
                pieces += [piece.decode()] if without_known([f".{piece.decode()}"]) else []
    groups = [pieces[at : at + PIECES_PER_TEXT] for at in range(0, len(pieces), PIECES_PER_TEXT)]
    layouts = "{0}", "a{0}b {0} c\n{0}\n{0}{0}"
    return {
        "(hard cases)": without_known(HARD_CASES),
        "(special tokens)": without_known(
            layout.format(name) for name in tokenizer.special_tokens for layout in layouts
        ),
        "(vocabulary)": without_known(
            gap.join([".", *group]) for group in groups for gap in ("\n", "")
        ),
    }


def compare(
    tokenizer: Tokenizer, runtime: Runtime, sources: Mapping[str, Iterable[str]], threads: int
) -> list[Agreement]:
    """Encode each source's texts with both, and return the agreement for each source with text."""

    def encode(batch: list[tuple[str, str]]) -> list[tuple[tuple[str, str], list[int], list[int]]]:
        texts = [text for _, text in batch]
        ours = tokenizer.encode_flat(texts, "all").lists()
        return list(zip(batch, ours, runtime.encode(texts), strict=True))

    found = {source: Agreement(source) for source in sources}
    for results in ordered_map(encode, _batches(sources), threads):
        for (source, text), ours, theirs in results:
            agreement = found[source]
            agreement.texts += 1
            agreement.equal += ours == theirs
            if ours != theirs and not agreement.first_difference:
                agreement.first_difference = Difference(agreement.texts, text, ours, theirs)
    return [agreement for agreement in found.values() if agreement.texts]


def _batches(sources: Mapping[str, Iterable[str]]) -> Iterator[list[tuple[str, str]]]:
    batch, characters = [], 0
    for source, texts in sources.items():
        for text in texts:
            batch.append((source, text))
            characters += len(text)
            if len(batch) == BATCH_TEXTS or characters >= BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
    if batch:
        yield batch

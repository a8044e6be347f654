"""Pre-tokenize text and count its distinct words, on several threads.

A word is whatever the pre-tokenizer splits off, so no token spans two words.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.kernels.classes import CONTINUATION, NUMBER, class_table, for_split
from tokgate.kernels.counting import Bytes, Ints, WordTable, add_words, rehash, word_keys
from tokgate.kernels.scanning import SPARE, classify, scan
from tokgate.kernels.splits import NAMED_SPLITS, Split
from tokgate.runtime.progress import Progress
from tokgate.runtime.threads import ordered_map
from tokgate.text.documents import texts_of

PATTERN_SECONDS = 5  # a custom pattern's time limit per line, and again per million characters

_ONCE_EACH = np.empty(0, np.int64)


class Words(NamedTuple):
    """Distinct words and their counts, with the symbols of all words concatenated in one array.

    Word w is `symbols[bounds[w]:bounds[w + 1]]`, and occurs `counts[w]` times. A symbol is a byte,
    or a token id once the words have been tokenized.
    """

    symbols: NDArray[Any]
    bounds: Ints
    counts: Ints

    @classmethod
    def of(cls, counts: Mapping[bytes, int]) -> "Words":
        """Build the arrays from a mapping of each word's bytes to its count."""
        bounds = np.cumsum([0, *map(len, counts)], dtype=np.int64)
        symbols = np.frombuffer(b"".join(counts), np.uint8)
        return cls(symbols, bounds, np.array(list(counts.values()), np.int64))

    @property
    def length(self) -> int:
        """The number of symbols in the text that the words were counted in."""
        return int(np.diff(self.bounds) @ self.counts)

    @property
    def spans(self) -> Ints:
        """The start and end of each word in `symbols`, as rows."""
        return np.column_stack([self.bounds[:-1], self.bounds[1:]])


class WordCounter:
    """A counter of byte strings, backed by a compiled `WordTable` that it grows as needed."""

    def __init__(self) -> None:
        slots, letters = np.zeros((2**13, 2), np.int64), np.empty(2**16, np.uint8)
        bounds, counts = np.zeros(2**12 + 1, np.int64), np.empty(2**12, np.int64)
        self._table = WordTable(slots, letters, bounds, counts, np.zeros(1, np.int64))

    def add_spans(self, data: Bytes, spans: Ints, counts: Ints = _ONCE_EACH) -> None:
        """Count the words of `data` at the (start, end) `spans`, once each or `counts` times."""
        data = data.view()
        data.flags.writeable = False  # one compiled signature, wherever the bytes came from
        keys = np.empty(len(spans), np.int64)
        word_keys(data, spans, keys)
        done = 0
        while (done := add_words(self._table, data, spans, keys, counts, done)) < len(spans):
            self._grow()

    def add(self, words: Words) -> None:
        """Add words that have already been counted."""
        self.add_spans(words.symbols, words.spans, words.counts)

    def words(self) -> Words:
        """Return the words counted so far, as views of the table, in the order first seen."""
        table = self._table
        bounds = table.bounds[: table.size[0] + 1]
        return Words(table.letters[: bounds[-1]], bounds, table.counts[: table.size[0]])

    def _grow(self) -> None:
        table = self._table
        if table.size[0] < len(table.counts):
            self._table = table._replace(letters=resized(table.letters, 2 * len(table.letters)))
            return
        slots = np.zeros((2 * len(table.slots), 2), np.int64)
        rehash(table.slots, slots)
        room = len(slots) // 2
        bounds, counts = resized(table.bounds, room + 1), resized(table.counts, room)
        self._table = table._replace(slots=slots, bounds=bounds, counts=counts)


def resized(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Return a copy of `array`, extended to `length` with uninitialised elements.

    Pages that are never written take no memory.
    """
    grown = np.empty(length, array.dtype)
    grown.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return grown


def count_words(
    texts: Sequence[Iterable[str]], split: str, keep_newlines: bool, threads: int
) -> list[Words]:
    """Return the counted words of each text, using the pre-tokenizer that `split` names.

    Each text is given as blocks, in the form that `training_blocks` yields.
    """
    table = for_split(class_table(), NAMED_SPLITS.get(split, NAMED_SPLITS["none"]))

    def add(block: bytes, counter: WordCounter) -> None:
        keep = keep_newlines and block.endswith(b"\n")
        if keep_newlines and not keep:  # whole documents, of which some lack a last newline
            block = block.replace(b"\n\0", b"\0").replace(b"\0", b"\n\0")
        if split not in NAMED_SPLITS:
            counter.add(_count_matches(block.decode(), split.removeprefix("regex:"), keep))
            return
        scan_block(block, table, NAMED_SPLITS[split], keep, counter)

    counted = count_blocks(texts, add, threads)
    return [*map(_with_space_before, counted)] if split == "whitespace" else counted


def scan_block(
    block: bytes, table: Bytes, split: Split, keep_newlines: bool, counter: WordCounter
) -> None:
    """Pre-tokenize a block with the compiled scanner, and add its words to `counter`."""
    data = np.frombuffer(block, np.uint8)
    kinds, spans = np.empty(len(data) + SPARE, np.uint8), np.empty((len(data), 2), np.int64)
    counter.add_spans(data, spans[: scan(data, table, split, keep_newlines, kinds, spans)])


def count_blocks(
    texts: Sequence[Iterable[str]], add: Callable[[bytes, WordCounter], None], threads: int
) -> list[Words]:
    """Call `add` on every block, on several threads, and return each text's total counts.

    `add` receives a block as UTF-8, and a counter that belongs to its thread and its text.
    """
    counters: list[dict[int, WordCounter]] = [defaultdict(WordCounter) for _ in texts]
    progress = Progress("counting words", "MB")

    def count(item: tuple[int, bytes]) -> int:
        index, block = item
        add(block, counters[index][threading.get_ident()])
        return index

    def blocks() -> Iterator[tuple[int, bytes]]:
        for index, text in enumerate(texts):
            for block in map(str.encode, text):
                progress.advance(len(block) / 1e6)
                yield index, block

    results = [Words.of({})] * len(texts)
    for index, finished in groupby(ordered_map(count, blocks(), threads)):
        for _ in finished:
            pass
        total, *others = counters[index].values()
        counters[index].clear()
        while others:
            total.add(others.pop().words())
        results[index] = total.words()
    return results


def sum_words(parts: Iterable[Words]) -> Words:
    """Combine several sets of counted words into one, adding up the counts of equal words."""
    total = WordCounter()
    for words in parts:
        total.add(words)
    return total.words()


def with_digits_apart(words: Words, most: int) -> Words:
    """Split each run of digits off its word, in groups of up to `most` digits from the left.

    With `most` = 3, `x12345` becomes `x`, `123` and `45`.
    """
    kinds = np.empty(len(words.symbols), np.uint8)
    data = words.symbols.view()
    data.flags.writeable = False
    classify(data, class_table(), kinds)
    starts = np.flatnonzero(kinds & CONTINUATION == 0)  # where each character starts
    is_digit = kinds[starts] & NUMBER != 0
    is_cut = np.diff(is_digit, prepend=False)
    is_cut[np.searchsorted(starts, words.bounds[:-1])] = True
    places = np.arange(len(starts))
    in_run = places - np.maximum.accumulate(np.where(is_cut, places, 0))
    bounds = np.append(starts[is_cut | (is_digit & (in_run % most == 0))], len(kinds))
    counts = words.counts[np.searchsorted(words.bounds, bounds[:-1], side="right") - 1]
    return sum_words([Words(words.symbols, bounds, counts)])


def _with_space_before(words: Words) -> Words:
    symbols = np.insert(words.symbols, words.bounds[:-1], ord(" "))
    return Words(symbols, words.bounds + np.arange(len(words.bounds)), words.counts)


def _count_matches(block: str, pattern: str, keep_newlines: bool) -> Words:
    """Count a block's words under a custom pattern: whole matches, and the text between them."""
    compiled = regex.compile(pattern)
    counts: Counter[str] = Counter()
    for line in texts_of(block):
        line += "\n" if keep_newlines else ""
        seconds = PATTERN_SECONDS * (1 + len(line) // 10**6)
        try:
            matches = compiled.finditer(line, timeout=seconds)
            cuts = [0, *(cut for match in matches for cut in match.span()), len(line)]
        except TimeoutError:
            raise TokgateError(
                f"split: the pattern takes over {seconds} s on the text {line[:40]!r}; "
                "rewrite it so that it does not backtrack"
            ) from None
        counts.update(line[start:end] for start, end in pairwise(cuts))
    return Words.of({word.encode(): count for word, count in counts.items() if word})

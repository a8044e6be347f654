"""The merge engine, which runs the compiled BPE kernels.

The kernels cannot allocate memory, so this module creates their arrays, and grows them whenever a
kernel reports that it needs more room.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tokgate.errors import TokgateError
from tokgate.kernels.heaps import (
    EMPTY,
    ENTRY,
    NEEDS_REFILL,
    Heaps,
    push_pairs,
    set_floors,
)
from tokgate.kernels.jit import without_dispatch
from tokgate.kernels.merge_loop import (
    ACCEPTED,
    ANSWER,
    DONE,
    LEFT,
    NEEDS_CONSENT,
    NEEDS_ROOM,
    REJECTED,
    RIGHT,
    UNANSWERED,
    MergeLoopState,
    learn_merges,
)
from tokgate.kernels.pairs import LINK, PAIR, TOKENS, Int64s, Text, link_cells
from tokgate.runtime.progress import Progress
from tokgate.train.words import Words, resized

MAX_CELLS = 2**32 // 3  # a cell is listed at most three times, and lists have 32-bit offsets
MERGES_BETWEEN_REPORTS = 1024
SPARE_HEAP_ENTRIES = 4096


@dataclass(frozen=True)
class Parity:
    """The settings that pick a language for each merge. The defaults give plain BPE.

    Language i trains on group i. `tokgate.kernels.merge_loop.MergeLoopState` describes the fields.
    """

    measured: Sequence[int] = ()
    ratios: Sequence[float] = ()
    shares: Sequence[float] = ()
    window_size: int = 0
    alpha: float = 0.0
    global_group: int = 0
    global_merges: int = 2**62
    first_lengths: Sequence[int] = ()  # by default, the lengths when the engine starts


class LearntMerges(NamedTuple):
    """The result of BPE training: the merges in order, and the token counts after each of them."""

    merges: Int64s  # rows of (LEFT, RIGHT, COUNT, LANGUAGE); token `alphabet + row` is the result
    lengths: Int64s  # each language's measured length after each merge


class Engine:
    """A BPE trainer over groups of counted words, whose symbols are integers below `alphabet`.

    Only the `training` groups choose merges. Every merge is applied to the `dev` groups as well, so
    that their lengths in tokens can be measured.
    """

    def __init__(
        self,
        training: Sequence[Words],
        dev: Sequence[Words] = (),
        *,
        alphabet: int,
        merges: int,
        min_frequency: int = 1,
        ties_by_spelling: bool = False,
    ) -> None:
        groups = [*training, *dev]
        cells = 1 + sum(len(words.symbols) for words in groups)
        if cells > MAX_CELLS:
            raise TokgateError(
                f"the corpus's distinct words take {cells:,} bytes, which is over the trainer's "
                f"limit of {MAX_CELLS:,}; use a smaller corpus, or a pre-tokenizer (`split`) that "
                "makes shorter words"
            )
        self._alphabet = alphabet
        self._merges = min(merges, cells)
        self._text = _lay_out(groups, cells, alphabet, alphabet + self._merges)
        spelt = [words.symbols for words in groups if ties_by_spelling and alphabet <= 256]
        spelling = np.concatenate([np.zeros(1, np.uint8), *spelt], dtype=np.uint8, casting="unsafe")
        starts, sizes, floors = (np.zeros(len(training) + n, np.int64) for n in (1, 0, 0))
        self._heaps = Heaps(
            np.empty(0, ENTRY), starts, sizes, floors, spelling, ties_by_spelling, min_frequency
        )
        self._make_room(NEEDS_REFILL)

    def learn(
        self, accept: Callable[[int, int], bool], parity: Parity
    ) -> Iterator[tuple[int, int]]:
        """Learn the requested number of merges, or fewer if the pairs run out, and yield each pair.

        A pair of token ids that `accept` rejects is never merged, and is not offered again.
        """
        self._choice = choice = self._state(parity)
        proposal = choice.proposal.data
        resume = without_dispatch(learn_merges, self._text, self._heaps, choice)
        while (status := resume(self._text, self._heaps, choice)) not in (DONE, EMPTY):
            if status != NEEDS_CONSENT:
                self._make_room(status)
            elif accept(left := proposal[LEFT], right := proposal[RIGHT]):
                proposal[ANSWER] = ACCEPTED
                yield left, right
            else:
                proposal[ANSWER] = REJECTED

    def learn_all(self, accept: Callable[[int, int], bool], parity: Parity) -> LearntMerges:
        """Run `learn` to its end, and show the progress."""
        progress, merges = Progress("merging", "merges", self._merges), self.learn(accept, parity)
        while made := sum(1 for _ in islice(merges, MERGES_BETWEEN_REPORTS)):
            progress.advance(made)
        return LearntMerges(self._choice.merges[: self._made], self._choice.trace[: self._made])

    def _state(self, parity: Parity) -> MergeLoopState:
        languages = len(parity.measured)
        measured = np.array(parity.measured, np.int64)
        shares = np.array(parity.shares or [0.0] * languages, np.float64)
        return MergeLoopState(
            global_group=parity.global_group,
            global_merges=parity.global_merges,
            measured=measured,
            ratios=np.array(parity.ratios, np.float64),
            shares=shares,
            won=np.zeros(languages, np.int64),
            first_lengths=np.array(parity.first_lengths or self._text.lengths[measured], np.int64),
            active=np.ones(languages, np.bool_),
            window=np.zeros(parity.window_size, np.int64),
            held=np.zeros(languages, np.int64),
            picks=np.zeros(1, np.int64),
            max_share=parity.alpha / max(int((shares == 0).sum()), 1),
            proposal=np.array([0, 0, UNANSWERED], np.int64),
            alphabet=self._alphabet,
            merges=np.empty((self._merges, 4), np.int64),
            trace=np.empty((self._merges, languages), np.int64),
        )

    @property
    def _made(self) -> int:
        return int(self._text.used[TOKENS]) - self._alphabet

    def _make_room(self, status: int) -> None:
        text, heaps = self._text, self._heaps
        if status == NEEDS_ROOM:
            self._text = text._replace(pairs=resized(text.pairs, 2 * len(text.pairs)))
        elif status == NEEDS_REFILL:
            set_floors(text, heaps)
            heaps.starts[1:] = np.cumsum(4 * heaps.sizes + SPARE_HEAP_ENTRIES)
            heaps.sizes[:] = 0
            self._heaps = heaps._replace(entries=np.empty(heaps.starts[-1], ENTRY))
            push_pairs(text, self._heaps, 0)


def continued_merges(
    training: Sequence[Words],
    dev: Sequence[Words],
    alphabet: int,
    merges: int,
    accept: Callable[[int, int], bool],
) -> Iterator[tuple[int, int]]:
    """Yield further merges for words that are already tokenized, as `Engine.learn` does.

    With `dev` text for each training group, the merges are parity-aware, with the defaults of `pa`.
    """
    measured = range(len(training), len(training) + len(dev))
    parity = Parity(measured, window_size=100, alpha=2.0, global_merges=0) if dev else Parity()
    engine = Engine(training, dev, alphabet=alphabet, merges=merges, min_frequency=2 if dev else 1)
    return engine.learn(accept, parity)


def _lay_out(groups: Sequence[Words], size: int, alphabet: int, tokens: int) -> Text:
    weights = np.unique(np.concatenate([words.counts for words in groups]))
    cells = np.zeros((size, 2), np.int32)
    word_ends, ranks = [], []
    start = 1
    for words in groups:
        end = start + len(words.symbols)
        cells[start:end, LINK] = words.symbols
        ranks.append(np.searchsorted(weights, words.counts))
        word_ends.append(start + words.bounds[1:])
        start = end
    kinds_of_pair = min(size, (alphabet + 1) ** 2)
    text = Text(
        cells=cells,
        weights=weights,
        pairs=np.empty(min(size, kinds_of_pair * len(groups)) + size // 2 + 1, PAIR),
        positions=np.empty(3 * size, np.int32),
        lengths=np.zeros(len(groups), np.int64),
        token_length=np.ones(tokens + 1, np.int32),
        token_start=np.zeros(tokens + 1, np.int32),
        with_left=np.zeros(tokens + 1, np.int32),
        with_right=np.zeros(tokens + 1, np.int32),
        touched=np.empty((size, 2), np.int32),
        used=np.array([0, 0, alphabet], np.int64),
        end=tokens,
    )
    group_ends = np.cumsum([len(words.counts) for words in groups], dtype=np.int64)
    slots = np.zeros(2 << kinds_of_pair.bit_length(), np.int32)
    link_cells(text, np.concatenate(word_ends), np.concatenate(ranks), group_ends, slots)
    return text

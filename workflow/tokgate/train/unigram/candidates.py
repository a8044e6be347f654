"""The candidate pieces of Unigram training, and the passes that estimate and prune them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Ints
from tokgate.kernels.lattice import (
    NO_PIECE,
    ONE,
    Floats,
    Lattice,
    Pieces,
    add_expected_counts,
    add_pruning_loss,
    new_scratch,
    reindex_after_pruning,
)
from tokgate.kernels.segments import Int32s, renumber
from tokgate.runtime.threads import ordered_map
from tokgate.train.unigram.segments import Segments

POSITIONS_PER_TASK = 2**16


@dataclass
class Candidates:
    """The pieces that have not been pruned yet, with their expected counts in the segments.

    The first pieces are the characters of the alphabet, which are never pruned. The multi-character
    pieces follow.
    """

    segments: Segments
    longest: Int32s  # for each position, the longest piece that starts there
    pieces: Pieces
    starts: Ints  # for each multi-character piece, one position where it occurs
    counts: Ints  # in fixed point, where ONE is one use
    threads: int

    @property
    def letters(self) -> int:
        """The size of the alphabet, which is also the index of the first multi-character piece."""
        return len(self.segments.alphabet)

    def __len__(self) -> int:
        """Return the number of multi-character pieces."""
        return len(self.pieces) - self.letters

    def copy(self) -> "Candidates":
        """Return a copy that can be pruned without changing this one."""
        return replace(self, longest=self.longest.copy(), pieces=self.pieces.copy())

    def probabilities(self) -> Floats:
        """Return each piece's probability, estimated from its expected count.

        Half a use is subtracted from each count, so that pieces which are hardly used fade away.
        """
        counts = self.counts / ONE
        shares = np.maximum(counts - 0.5, 0.01 * counts)
        shares[: self.letters] = np.maximum(shares[: self.letters], 0.5)
        probabilities: Floats = np.maximum(shares, 1e-9) / shares.sum()
        return probabilities

    def estimate(self) -> None:
        """Run one step of expectation maximisation, which updates the expected counts."""
        self.pieces["value"] = self.probabilities()
        self.counts = self.sums(add_expected_counts, self.segments.counts.astype(np.float64))

    def prune(self, size: int, weights: Floats) -> None:
        """Keep the `size` multi-character pieces whose removal would cost the most.

        `weights` says how much each segment counts towards that cost.
        """
        self.pieces["value"] = np.log(self.probabilities())
        self.keep(size, self.sums(add_pruning_loss, weights))

    def keep(self, size: int, values: Ints) -> None:
        """Drop all multi-character pieces except the `size` with the highest `values`."""
        kept = np.ones(len(self.pieces), np.bool_)
        kept[self.letters :] = _highest(size, values[self.letters :], self.counts[self.letters :])
        new_index = np.empty(len(kept), np.int32)
        reindex_after_pruning(self.pieces["prefix"].copy(), kept, new_index)
        parts = np.array_split(self.longest, self.threads)
        list(ordered_map(lambda part: renumber(part, new_index), parts, self.threads))
        self.pieces, self.starts, self.counts = (
            self.pieces[kept],
            self.starts[kept],
            self.counts[kept],
        )
        self.pieces["prefix"] = new_index[self.pieces["prefix"]]
        self.pieces["prefix"][: self.letters] = NO_PIECE

    def text(self, index: int) -> str:
        """Return the text of a multi-character piece."""
        symbols = self.segments.symbols[self.starts[index] :][: self.pieces["length"][index]]
        return "".join(map(self.segments.alphabet.__getitem__, symbols.tolist()))

    def scores(self) -> dict[str, float]:
        """Return each piece's log probability by its text, without the END symbol at index 0."""
        longer = map(self.text, range(self.letters, len(self.pieces)))
        scores = np.log(self.probabilities()).astype(np.float32).tolist()
        return dict(zip([*self.segments.alphabet[1:], *longer], scores[1:], strict=True))

    def sums(self, add: Callable[..., None], weights: Floats) -> Ints:
        """Run the lattice pass `add` over all segments, and return its sum for each piece."""
        bounds = self.segments.bounds
        lattice = Lattice(self.longest, bounds, self.pieces)
        cuts = np.searchsorted(bounds, range(0, bounds[-1], POSITIONS_PER_TASK)).tolist()
        tasks = iter(list(zip(cuts, [*cuts[1:], len(weights)], strict=True)))

        def work(_: int) -> Ints:
            scratch, sums = new_scratch(), np.zeros(len(self.pieces), np.int64)
            for first, last in tasks:  # the iterator is shared, so each task goes to one thread
                add(lattice, weights, first, last, scratch, sums)
            return sums

        threads = min(self.threads, len(cuts))
        sums: Ints = sum(ordered_map(work, range(threads), threads), np.zeros(1, np.int64))
        return sums


def _highest(size: int, values: Ints, counts: Ints) -> NDArray[np.bool_]:
    """Return a mask of the `size` highest values. Ties go to the higher count, then the first."""
    if not 0 < size < len(values):
        return np.full(len(values), size > 0)
    last = np.partition(values, -size)[-size]
    marked: NDArray[np.bool_] = values > last
    tied = np.flatnonzero(values == last)
    marked[tied[np.argsort(-counts[tied], kind="stable")[: size - marked.sum()]]] = True
    return marked

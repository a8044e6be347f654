"""Find the seed vocabulary that pruning starts from: the alphabet and the frequent substrings."""

from itertools import islice, pairwise

import numpy as np

from tokgate.kernels.counting import Ints
from tokgate.kernels.lattice import LONGEST_PIECE, NO_PIECE, PIECE
from tokgate.kernels.seeds import (
    END,
    LENGTH,
    NO_SEED,
    PARENT,
    START,
    WEIGHT,
    Scratch,
    count_symbols,
    find_seeds,
    sort_by_symbol,
)
from tokgate.kernels.segments import Int32s
from tokgate.runtime.progress import Progress
from tokgate.runtime.threads import ordered_map
from tokgate.train.constraints import Constraints
from tokgate.train.unigram.candidates import Candidates
from tokgate.train.unigram.segments import Segments

SEEDS_PER_PIECE = 20
FEWEST_OCCURRENCES = 4
CHARACTERS_PER_OCCURRENCE = 64  # a seed must occur once per (this × pieces per language) characters
ENOUGH = 2**24  # the weight of a substring that occurs just often enough
TASKS = 64


def seed(
    segments: Segments, size: int, room: int, longest: int, constraints: Constraints, threads: int
) -> Candidates:
    """Return the initial candidates for a vocabulary of `size` pieces.

    `room` is the number of multi-character pieces that the vocabulary will have. A substring has to
    occur more often to qualify in a language with more text. If that leaves fewer than twice `room`
    candidates, the thresholds are halved until there are enough, or until they reach one
    occurrence.
    """
    share = size / len(segments.text_sizes)
    by_size = segments.text_sizes / (CHARACTERS_PER_OCCURRENCE * share)
    fewest = np.maximum(by_size.astype(np.int64), FEWEST_OCCURRENCES)
    while True:
        found, by_position = _substrings(segments, -(-ENOUGH // fewest), longest, threads)
        candidates = _as_candidates(segments, found, by_position, threads)
        _keep_most_frequent(candidates, SEEDS_PER_PIECE * size, constraints)
        if len(candidates) >= 2 * room or fewest.max() == 1:
            return candidates
        fewest = np.maximum(fewest // 2, 1)


def _substrings(segments: Segments, units: Ints, longest: int, threads: int) -> tuple[Ints, Int32s]:
    """Return a row for each character and then each seed, and each position's longest match.

    The columns are START, LENGTH, PARENT and WEIGHT. `units` is the weight of one occurrence in
    each language.
    """
    symbols, letters, weights = segments.symbols, len(segments.alphabet), segments.weighted(units)
    sizes, totals = np.zeros((2, letters), np.int64)
    count_symbols(symbols, sizes)
    sizes[END] = 0
    cuts = np.concatenate([[0], np.cumsum(sizes)])
    places = np.empty((cuts[-1], 2), np.int32)
    sort_by_symbol(symbols, segments.bounds, weights, cuts[:-1].copy(), places, totals)

    def search(own: Ints) -> tuple[Ints, Int32s, Int32s]:
        seeds = np.empty((2 * (own[-1] - own[0]), 4), np.int64)  # only what is written takes memory
        scratch = _scratch(int(np.diff(own).max()), letters)
        count = find_seeds(symbols, weights, places, own, longest, ENOUGH, scratch, seeds)
        positions, found = places[own[0] : own[-1]].T
        return seeds[:count].copy(), positions[found != NO_SEED], found[found != NO_SEED]

    firsts = np.unique([*np.searchsorted(cuts, np.linspace(0, cuts[-1], TASKS)), letters])
    rows = [np.column_stack(np.broadcast_arrays(0, 1, NO_PIECE, totals))]
    by_position = symbols.copy()
    tasks = [cuts[first : last + 1] for first, last in pairwise(firsts)]
    progress = Progress("finding candidate pieces", "parts", len(tasks))
    for seeds, positions, found in ordered_map(search, tasks, threads):
        offset, parents = sum(map(len, rows)), seeds[:, PARENT]
        parents[:] = np.where(parents == NO_SEED, symbols[seeds[:, START]], parents + offset)
        rows.append(seeds)
        by_position[positions] = found + offset
        progress.advance(1)
    return np.concatenate(rows), by_position


def _scratch(places: int, letters: int) -> Scratch:
    return Scratch(
        groups=np.empty((LONGEST_PIECE * letters + 1, 4), np.int64),
        following=np.empty(places, np.int32),
        spare=np.empty((places, 2), np.int32),
        seen=np.empty(letters, np.int32),
        sizes=np.zeros(letters, np.int64),
        totals=np.zeros(letters, np.int64),
    )


def _as_candidates(segments: Segments, rows: Ints, by_position: Int32s, threads: int) -> Candidates:
    pieces = np.empty(len(rows), PIECE)
    pieces["prefix"], pieces["length"] = rows[:, PARENT], rows[:, LENGTH]
    return Candidates(segments, by_position, pieces, rows[:, START], rows[:, WEIGHT], threads)


def _keep_most_frequent(candidates: Candidates, most: int, constraints: Constraints) -> None:
    if not constraints:  # then no candidate has to be spelt, which is slow
        return candidates.keep(most, candidates.counts)
    first = candidates.letters
    ranked = first + np.argsort(-candidates.counts[first:], kind="stable")
    allowed = (index for index in ranked if constraints.allows_text(candidates.text(index)))
    is_kept = np.zeros(len(candidates.pieces), np.int64)
    is_kept[list(islice(allowed, most))] = 1
    candidates.keep(int(is_kept.sum()), is_kept)

"""Cutting folded text into runs of words, and finding any of millions of runs in other text.

A *pattern* is a start and a length within the letters. Its entry in the index has a hash of its
first letters (the key), its length, and a hash of all its letters, in that order. So a search costs
one step for each length that a key has, however many patterns begin alike. A Bloom filter of the
keys spares most searches, and a match is confirmed letter by letter.
"""

from typing import NamedTuple

import numpy as np

from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.folding import WORD, Folded
from tokgate.kernels.jit import inlined, inner, kernel
from tokgate.kernels.machine import aligned_zeros, eights_of, signed, unsigned

RUN_WORDS = 13
FEWEST_LETTERS = 24  # of a run; one of very short words goes on until it has them
KEY_WIDTHS = 32, 16  # a pattern is indexed by the first of these that it is long enough for
LENGTH_BITS, HASH_BITS = 14, 18
LONGEST = 2**LENGTH_BITS - 1
NO_MATCH = -1
_MULTIPLIER = 0x2545F4914F6CDD1D


class Patterns(NamedTuple):
    """Stretches of the letters, and the text that each is from."""

    firsts: Ints
    lengths: Ints
    owners: Ints

    def chosen(self, wanted: np.ndarray) -> "Patterns":
        """Return those for which a mask is true."""
        return self if wanted.all() else Patterns(*(array[wanted] for array in self))


def runs_within(text: Folded, stretches: Patterns) -> Patterns:
    """Return every run within each of the stretches. One that has no run is its own pattern."""
    found = Patterns(*np.empty((3, len(text.starts) + len(stretches.firsts)), np.int64))
    count = _cut(text.starts, text.weights, stretches, found)
    return Patterns(*(array[:count] for array in found))


@kernel
def _cut(starts: Ints, weights: Bytes, stretches: Patterns, out: Patterns) -> int:
    count = word = 0
    for row in range(len(stretches.firsts)):
        first, before = stretches.firsts[row], count
        stop = first + stretches.lengths[row]
        while word < len(starts) and starts[word] < first:
            word += 1
        after, weight = word, 0  # the run has the words up to `after`
        while word < len(starts) and starts[word] < stop:
            end = stop
            while after < len(starts) and starts[after] < stop:
                is_full = weight >= RUN_WORDS * WORD
                if is_full and weights[after] and starts[after] - starts[word] >= FEWEST_LETTERS:
                    end = starts[after]
                    break
                weight, after = weight + weights[after], after + 1
            if weights[word] and weight >= RUN_WORDS * WORD:
                out.firsts[count], out.lengths[count] = starts[word], end - starts[word]
                count += end - starts[word] >= FEWEST_LETTERS
            weight, word = weight - weights[word], word + 1
        if count == before:
            out.firsts[count], out.lengths[count], count = first, stop - first, count + 1
        out.owners[before:count] = stretches.owners[row]
    return count


def hashes_of(text: Folded, patterns: Patterns) -> Ints:
    """Return a hash of each pattern's letters. Each must have at least eight."""
    hashes = np.empty(len(patterns.firsts), np.int64)
    _hash_all(eights_of(text.letters), patterns, hashes)
    return hashes


@kernel
def _hash_all(eights: Ints, patterns: Patterns, out: Ints) -> None:
    for row in range(len(out)):
        out[row] = _hash(eights, patterns.firsts[row], patterns.lengths[row])


@inlined
def _mixed(state: int, eight: int) -> int:
    state = (state ^ eight) * _MULTIPLIER
    return state ^ signed(unsigned(state) >> unsigned(29))


@inlined
def _hash(eights: Ints, first: int, length: int) -> int:
    state = length
    for at in range(first, first + length - 8, 8):
        state = _mixed(state, eights[unsigned(at)])
    return _mixed(state, eights[unsigned(first + length - 8)]) * _MULTIPLIER


@inlined
def _key(eights: Ints, first: int, width: int) -> int:
    state = eights[unsigned(first)] * 0x1CE4E5B9BF58476D + eights[unsigned(first + 8)] * _MULTIPLIER
    if width > 16:
        state += eights[unsigned(first + 16)] * 0x133111EB94D049BB
        state += eights[unsigned(first + 24)] * 0x7F4A7C159E3779B9
    return signed(state ^ signed(unsigned(state) >> unsigned(32))) * _MULTIPLIER


@inlined
def _bloom(key: int, words: int) -> tuple[int, int]:
    """Return which of the filter's words has a key's bits, and those bits."""
    return key >> 34 & words - 1, 1 << (key >> 28 & 63) | 1 << (key >> 22 & 63)


@inlined
def _entry(key: int, length: int, whole: int) -> int:
    return key >> 33 << 32 | length << HASH_BITS | whole >> 32 & (1 << HASH_BITS) - 1


class Index(NamedTuple):
    """The patterns that have keys of one width."""

    width: int
    eights: Ints  # of their letters
    bloom: Ints
    entries: Ints  # sorted
    order: Ints  # the pattern of each entry
    firsts: Ints
    owners: Ints


def indexed(text: Folded, patterns: Patterns) -> list[Index]:
    """Index patterns, each of which must be as long as the narrowest key."""
    patterns = patterns._replace(lengths=np.minimum(patterns.lengths, LONGEST))
    found, eights = [], eights_of(text.letters)
    for width, wider in zip(KEY_WIDTHS, (LONGEST + 1, *KEY_WIDTHS), strict=False):
        own = patterns.chosen((width <= patterns.lengths) & (patterns.lengths < wider))
        if count := len(own.firsts):
            bloom = aligned_zeros(2 ** max((count // 4).bit_length(), 10), np.dtype(np.int64))
            entries = np.empty(count, np.int64)
            _fill(eights, own, width, bloom, entries)
            order = np.argsort(entries)
            entries.sort()
            found.append(Index(width, eights, bloom, entries, order, own.firsts, own.owners))
    return found


@kernel
def _fill(eights: Ints, patterns: Patterns, width: int, bloom: Ints, entries: Ints) -> None:
    for row in range(len(entries)):
        first, length = patterns.firsts[row], patterns.lengths[row]
        entries[row] = _entry(_key(eights, first, width), length, _hash(eights, first, length))
    for row in range(len(entries)):
        word, bits = _bloom(_key(eights, patterns.firsts[row], width), len(bloom))
        bloom[unsigned(word)] |= bits


def first_matches(indices: list[Index], text: Folded) -> Ints:
    """Return, for each text, the owner of a pattern that it contains, or NO_MATCH."""
    found, likely = np.full(len(text.ends), NO_MATCH), np.empty(len(text.starts) + 1, np.int64)
    for index in indices:
        _search(index, eights_of(text.letters), text.starts, text.ends, likely, found)
    return found


@kernel
def _search(index: Index, eights: Ints, starts: Ints, ends: Ints, likely: Ints, out: Ints) -> None:
    count = 0
    for start in starts:  # without a branch, so that many loads from the filter overlap
        word, bits = _bloom(_key(eights, start, index.width), len(index.bloom))
        likely[unsigned(count)] = start
        count += index.bloom[unsigned(word)] & bits == bits
    text = 0
    for start in likely[:count]:
        while ends[text] < start:
            text += 1
        if out[text] == NO_MATCH and ends[text] - start >= index.width:
            out[text] = _owner(index, eights, start, ends[text] - start)


@inner
def _owner(index: Index, eights: Ints, start: int, room: int) -> int:
    """Return the first owner of the shortest pattern that is at `start`, or NO_MATCH."""
    entries, key = index.entries, _key(eights, start, index.width)
    at = _at_least(entries, _entry(key, 0, 0), int(((key >> 33) / 2**31 + 0.5) * len(entries)))
    while at < len(entries) and entries[at] >> 32 == key >> 33:
        length, owner = entries[at] >> HASH_BITS & LONGEST, NO_MATCH
        if length > room:
            break
        wanted = _entry(key, length, _hash(eights, start, length))
        at = _at_least(entries, wanted, at)
        while at < len(entries) and entries[at] == wanted:
            row, at = index.order[at], at + 1
            is_earlier = owner == NO_MATCH or index.owners[row] < owner
            if is_earlier and _are_equal(eights, start, index.eights, index.firsts[row], length):
                owner = index.owners[row]
        if owner != NO_MATCH:
            return owner
        at = _at_least(entries, (wanted >> HASH_BITS) + 1 << HASH_BITS, at)
    return NO_MATCH


@inner
def _at_least(entries: Ints, wanted: int, guess: int) -> int:
    """Return the place of the first entry that is at least `wanted`, searching from a guess."""
    low, high, step = guess - 1, guess, 8
    while low >= 0 and entries[low] >= wanted:
        low, high, step = max(low - step, -1), low, 4 * step
    while high < len(entries) and entries[high] < wanted:
        low, high, step = high, min(high + step, len(entries)), 4 * step
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if entries[middle] < wanted else (low, middle)
    return high


@inner
def _are_equal(one: Ints, start: int, other: Ints, first: int, length: int) -> bool:
    for at in range(0, length - 8, 8):
        if one[start + at] != other[first + at]:
            return False
    return bool(one[start + length - 8] == other[first + length - 8])

"""Cutting folded text into runs of words, and finding any of millions of runs in other text.

A *pattern* is a start and a length within the letters. Its entry in the index has a hash of its
first letters (the key), its length, and a hash of all its letters, in that order. So a search costs
one step for each length that a key has, however many patterns begin alike. A Bloom filter of the
keys spares most searches, and a match is confirmed letter by letter.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Ints
from tokgate.kernels.folding import WORD, Folded, Places
from tokgate.kernels.jit import inlined, inner, kernel
from tokgate.kernels.machine import aligned_zeros, eights_of, prefetch, signed, unsigned

RUN_WORDS = 13
FEWEST_LETTERS = 24  # of a run; one of very short words goes on until it has them
KEY_WIDTHS = 32, 16  # a pattern is indexed by the first of these that it is long enough for
LENGTH_BITS, HASH_BITS = 14, 18
LONGEST = 2**LENGTH_BITS - 1
AHEAD = 32  # how many keys ahead the filter is fetched from memory
NO_MATCH = -1
_MULTIPLIER = 0x2545F4914F6CDD1D


class Patterns(NamedTuple):
    """Stretches of the letters, and the text that each is from."""

    firsts: Places
    lengths: Places
    owners: Places

    @classmethod
    def of(cls, firsts: NDArray[Any], lengths: NDArray[Any], owners: NDArray[Any]) -> "Patterns":
        """Build them from wider integers."""
        return cls(*(array.astype(np.int32) for array in (firsts, lengths, owners)))

    def chosen(self, wanted: NDArray[np.bool_]) -> "Patterns":
        """Return those for which a mask is true."""
        return self if wanted.all() else Patterns(*(array[wanted] for array in self))


def runs_within(text: Folded, stretches: Patterns) -> Patterns:
    """Return every run within each of the stretches. One that has no run is its own pattern."""
    is_word = text.weights > 0
    words = np.append(text.starts[is_word], np.int32(len(text.letters)))
    totals = np.cumsum(np.append(np.uint8(0), text.weights[is_word]), dtype=np.uint16)
    found = Patterns(*np.empty((3, len(words) + len(stretches.firsts)), np.int32))
    count = _cut(words, totals, stretches, found)
    return Patterns(*(array[:count] for array in found))


@kernel
def _cut(words: Places, totals: NDArray[np.uint16], stretches: Patterns, out: Patterns) -> int:
    """`words` are where the words start. `totals` has the weight before each, and wraps around."""
    count = word = 0
    for row in range(len(stretches.firsts)):
        first, before = stretches.firsts[row], count
        stop = first + stretches.lengths[row]
        while words[word] < first:
            word += 1
        last = after = word
        while words[last] < stop:
            last += 1
        for at in range(word, last):
            start = words[unsigned(at)]
            after = max(after, min(at + RUN_WORDS, last))
            while after < last and (
                _is_light(totals, at, after) or words[unsigned(after)] - start < FEWEST_LETTERS
            ):
                after += 1
            length = min(words[unsigned(after)], stop) - start
            if _is_light(totals, at, after) or length < FEWEST_LETTERS:
                break
            out.firsts[unsigned(count)], out.lengths[unsigned(count)] = start, length
            count += 1
        if count == before:
            out.firsts[count], out.lengths[count], count = first, stop - first, count + 1
        out.owners[before:count] = stretches.owners[row]
    return count


@inlined
def _is_light(totals: NDArray[np.uint16], first: int, stop: int) -> bool:
    weight = (signed(totals[unsigned(stop)]) - signed(totals[unsigned(first)])) & 0xFFFF
    return weight < RUN_WORDS * WORD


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
    return key >> 34 & words - 1, 1 << (key >> 28 & 63) | 1 << (key >> 22 & 63) | 1 << (
        key >> 16 & 63
    )


@inlined
def _entry(key: int, length: int, whole: int) -> int:
    return key >> 33 << 32 | length << HASH_BITS | whole >> 32 & (1 << HASH_BITS) - 1


class Index(NamedTuple):
    """The patterns that have keys of one width."""

    width: int
    eights: Ints  # of their letters
    bloom: Ints
    entries: Ints  # sorted
    order: Places  # the pattern of each entry
    firsts: Places
    owners: Places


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
            order = np.argsort(entries).astype(np.int32)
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
def _search(
    index: Index, eights: Ints, starts: Places, ends: Ints, likely: Ints, out: Ints
) -> None:
    bloom, count = index.bloom, 0
    for row in range(len(starts)):
        likely[row] = _key(eights, starts[row], index.width)
    for row in range(len(starts)):
        prefetch(bloom, _bloom(likely[min(row + AHEAD, len(starts) - 1)], len(bloom))[0])
        word, bits = _bloom(likely[row], len(bloom))
        if bloom[unsigned(word)] & bits == bits:
            prefetch(index.entries, _expected_place(likely[row], len(index.entries)))
            likely[unsigned(count)], count = starts[row], count + 1
    text = 0
    for start in likely[:count]:
        while ends[text] < start:
            text += 1
        if out[text] == NO_MATCH and ends[text] - start >= index.width:
            out[text] = _owner(index, eights, start, ends[text] - start)


@inlined
def _expected_place(key: int, entries: int) -> int:
    return ((key >> 33) + 2**30) * entries >> 31


@inner
def _owner(index: Index, eights: Ints, start: int, room: int) -> int:
    """Return the first owner of the shortest pattern that is at `start`, or NO_MATCH."""
    entries, key = index.entries, _key(eights, start, index.width)
    at = _at_least(entries, _entry(key, 0, 0), _expected_place(key, len(entries)))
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

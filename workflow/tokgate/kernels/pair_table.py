"""A perfect hash table from pairs of ids to numbers, in which a lookup takes no branch.

A pair's hash chooses a bucket, and each bucket has a salt that sends its pairs to slots of their
own ("hash and displace"). A slot holds the pair and its value in one integer. Most pairs that
are looked up are absent, so a bucket also has a bit that *marks* each of its pairs. A pair without
its mark reads the first slot, which stays in the processor's cache.
"""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.counting import Ints
from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import aligned, signed, unsigned

BITS: Final = 20  # for each id, and for the value
ABSENT = 2**BITS - 1  # the value of a pair that is not in the table; ids and values are below it
FREE = -1
SALT_BITS = 16
SALT_MASK = 2**SALT_BITS - 1
# Hashing is unsigned, because the compiler may assume that a signed product does not overflow.
SCRAMBLER = unsigned(0x9E3779B97F4A7C15)


class PairTable(NamedTuple):
    """The arrays of the table. The length of each is a power of two."""

    salts: NDArray[np.uint32]  # each with its bucket's marks above it
    slots: Ints


def pair_table(lefts: Ints, rights: Ints, values: Ints) -> PairTable:
    """Build the table for pairs that are all different."""
    pairs = lefts << BITS | rights
    size = 1 << (len(pairs) * 5 // 4 + 8).bit_length()
    table = PairTable(np.zeros(size // 4, np.uint32), aligned(np.full(size, FREE, np.int64)))
    buckets = (pairs.view(np.uint64) * SCRAMBLER >> 40).view(np.int64) & (len(table.salts) - 1)
    order = np.lexsort([buckets, -np.bincount(buckets)[buckets]])  # the fullest buckets go first
    bounds = np.flatnonzero(np.diff(buckets[order], prepend=-1, append=-1))
    _fill(table, (pairs << BITS | values)[order], bounds)
    return table


@inlined
def look_up(table: PairTable, left: int, right: int) -> int:
    """Return the value of a pair, or ABSENT."""
    pair = left * 2**BITS | right
    salt = unsigned(table.salts[_bucket(table, pair)])
    may_have = salt >> _mark(pair) & unsigned(1)
    entry: int = table.slots[_slot(table, pair, salt & unsigned(SALT_MASK)) * may_have]
    return entry & ABSENT if entry >> BITS == pair else ABSENT


@inlined
def _bucket(table: PairTable, pair: int) -> int:
    return unsigned(pair) * SCRAMBLER >> 40 & unsigned(len(table.salts) - 1)


@inlined
def _mark(pair: int) -> int:
    return unsigned(SALT_BITS) + (unsigned(pair) * SCRAMBLER >> unsigned(36) & unsigned(15))


@inlined
def _slot(table: PairTable, pair: int, salt: int) -> int:
    mixed = (unsigned(pair) * SCRAMBLER ^ unsigned(salt) * SCRAMBLER) * SCRAMBLER
    return mixed >> 40 & unsigned(len(table.slots) - 1)


@kernel
def _fill(table: PairTable, entries: Ints, bounds: Ints) -> None:
    """Find each bucket's salt. Bucket b has `entries[bounds[b]:bounds[b + 1]]`."""
    for bucket in range(len(bounds) - 1):
        first, placed, salt = bounds[bucket], bounds[bucket], 1
        while placed < bounds[bucket + 1]:
            slot = _slot(table, entries[placed] >> BITS, salt)
            if table.slots[slot] == FREE:
                table.slots[slot] = entries[placed]
                placed += 1
                continue
            for undone in range(first, placed):
                table.slots[_slot(table, entries[undone] >> BITS, salt)] = FREE
            placed, salt = first, salt + 1
        for entry in entries[first:placed]:
            salt |= 1 << signed(_mark(entry >> BITS))
        table.salts[_bucket(table, entries[first] >> BITS)] = salt

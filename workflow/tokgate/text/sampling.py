"""Drawing a seeded sample of one language's text, in memory that does not grow with the source.

Every item (a line or a document) gets a random key, and the sample is the items with the lowest
keys that fit the byte budget. A first pass builds a histogram of bytes by key, which gives the
cutoff for any budget. A second pass yields the items below the cutoff.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokgate.numerics.seeding import uniform
from tokgate.settings.stages import DEFAULT_SEED
from tokgate.text.batches import Records
from tokgate.text.documents import documents_of, read_documents
from tokgate.text.fetching import Chunk, read_chunks
from tokgate.text.files import TextFile
from tokgate.text.records import read_records

LANGUAGES_FETCHED_AT_ONCE = 8

# The histogram's bins are on a log scale: each adds about 0.3% to a sample, however small that is.
RANGES_PER_OCTAVE = 256
RANGES = 40 * RANGES_PER_OCTAVE

ItemsOf = Callable[[list[str]], tuple[list[bytes], int]]  # documents -> items, number dropped


class Sampler:
    """One language's text, from which a sample of any size can be drawn.

    Local files are read in full on construction. Files behind a URL are fetched only as far as
    `fetch_up_to` asks, and `exhausted` is true once nothing is left to fetch.

    `items_of` turns a batch of documents into the items to sample, and says how many it left out;
    these add up in `dropped`. `skipped` counts null or malformed records. `size` estimates the
    bytes of the whole source, using the stored size of remote files.
    """

    def __init__(
        self,
        files: Sequence[TextFile],
        seed: object,
        items_of: ItemsOf,
        cache: Path,
        random_offsets: bool = False,
    ) -> None:
        self.files = files
        self.dropped = 0
        self.skipped = 0
        self._seed = seed
        self._items_of = items_of
        self._items = 0
        self._bytes_by_range = np.zeros(RANGES, np.int64)
        remote = [file for file in files if file.is_url]
        self._unfetched = read_chunks(remote, seed, cache, random_offsets)
        self._fetched: list[Chunk] = []
        self._fetched_bytes = 0
        self.exhausted = not remote
        for file, records in self._local_batches():
            self._tally(file, records)
        self.size = self.available + sum(file.size for file in remote)

    @property
    def available(self) -> int:
        """The total size in bytes of the items that have been read so far."""
        return int(self._bytes_by_range.sum())

    def fetch_up_to(self, budget: float) -> None:
        """Fetch until the remote text alone could fill `budget` bytes, or none is left."""
        while not self.exhausted and self._fetched_bytes < budget:
            if chunk := next(self._unfetched, None):
                self._fetched.append(chunk)
                self._fetched_bytes += self._tally(*chunk())
            else:
                self.exhausted = True

    def draw(self, budget: int) -> Iterator[list[bytes]]:
        """Yield a sample of at most `budget` bytes, as batches of items in source order."""
        for *_, items, taken in self.choices(budget):
            if taken.any():
                yield [items[index] for index in np.flatnonzero(taken).tolist()]

    def choices(
        self, budget: int
    ) -> Iterator[tuple[TextFile, Records, list[bytes], NDArray[np.bool_]]]:
        """Yield each batch of records, its items, and a mask of those that are in the sample.

        Any room that the items below the cutoff leave is filled with the first other items that
        fit.
        """
        totals = np.cumsum(self._bytes_by_range)
        cutoff = int(np.searchsorted(totals, budget, side="right"))
        slack = budget - (int(totals[cutoff - 1]) if cutoff else 0)
        seen = 0
        for file, records in chain(self._local_batches(), (chunk() for chunk in self._fetched)):
            items, _ = self._items_of(documents_of(file, records))
            sizes, ranges = self._measure(items, seen)
            seen += len(items)
            taken = ranges < cutoff
            for index in np.flatnonzero(~taken & (sizes <= slack)).tolist():
                if len(items[index]) <= slack:
                    taken[index] = True
                    slack -= len(items[index])
            yield file, records, items, taken

    def _local_batches(self) -> Iterator[tuple[TextFile, Records]]:
        for file in self.files:
            if not file.is_url:
                yield from ((file, records) for records in read_records(file))

    def _tally(self, file: TextFile, records: Records) -> int:
        """Add a batch's items to the histogram, and return their total size in bytes."""
        items, dropped = self._items_of(documents_of(file, records))
        sizes, ranges = self._measure(items, self._items)
        np.add.at(self._bytes_by_range, ranges, sizes)
        self._items += len(items)
        self.dropped += dropped
        self.skipped += records.skipped
        return int(sizes.sum())

    def _measure(
        self, items: list[bytes], start: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each item's size and histogram bin. `start` is the first item's index."""
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        fraction, octave = np.frexp(uniform(self._seed, start, len(items)))  # exact, unlike np.log
        steps = ((2 * fraction - 1) * RANGES_PER_OCTAVE).astype(np.int64)
        return sizes, np.maximum(RANGES + (octave - 1) * RANGES_PER_OCTAVE + steps, 0)


def sampled_documents(
    file: TextFile, size: int, seed: int, longest: int = sys.maxsize
) -> list[str]:
    """Return a file's documents in a seeded order, up to the one that reaches `size` bytes.

    A document of more than `longest` characters counts as several.
    """
    kept: list[tuple[float, str]] = []
    seen = 0
    for batch in read_documents([file], warn=False):
        texts = [text[at : at + longest] for text in batch for at in range(0, len(text), longest)]
        keys, seen = uniform([seed, "sample"], seen, len(texts)).tolist(), seen + len(texts)
        kept = sorted([*kept, *zip(keys, texts, strict=True)])
        ends = np.cumsum([len(text.encode()) for _, text in kept])
        del kept[int(np.searchsorted(ends, size)) + 1 :]
    return [text for _, text in kept]


def sampled_blocks(blocks: Iterable[str], share: float, purpose: str) -> Iterator[str]:
    """Yield about that share of each training block's texts, from a seeded place in it."""
    for number, block in enumerate(blocks):
        if share >= 1 or not block:
            yield block
            continue
        [place] = uniform([DEFAULT_SEED, purpose], number, 1) * (1 - share) * len(block)
        start = block.rfind(block[-1], 0, int(place)) + 1
        end = block.index(block[-1], min(start + int(share * len(block)), len(block) - 1)) + 1
        yield block[start:end]

"""Finding documents in shards: by their number, by their id, or by a run of their token ids."""

import mmap
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import (
    DTYPES,
    HEADER_BYTES,
    VALIDATION,
    Manifest,
    read_manifest,
    shard_names,
)
from tokgate.pack.formats.origins_file import shard_origins
from tokgate.pack.formats.shard_files import map_shard
from tokgate.pack.reading.opened import take_snapshot
from tokgate.pack.writing.dropping import are_listed

FEWEST_IDS = 4  # of the piece of a document at the edge of a window; fewer could be anywhere
FEWEST_WITHIN = 8  # of a piece whose end has to be searched for
MOST_MISSES = 8  # ids in a row at which no match starts; the rest is then taken to be foreign
MOST_MATCHES = 10  # of one run of ids


class Found(NamedTuple):
    """A document, by its folder and its index within that."""

    folder: str
    document: int
    run: tuple[int, int] | None = None  # which of the ids that were searched for it has
    at: int = 0  # the place of the first of them in the document


class _Occurrence(NamedTuple):
    folder: str
    first: int  # the index of the shard's first document
    ids: NDArray[Any]  # all of the shard's
    bounds: NDArray[np.int64]
    at: int


class Splits:
    """The shards of one language or of a dataset. Any holdouts come after all the training text."""

    def __init__(self, folder: Path) -> None:
        snapshot = take_snapshot(folder)
        self.folder, self.epochs = folder, snapshot.epochs
        self.manifests = dict(snapshot.manifests)
        for name, manifest in snapshot.manifests:
            if manifest.holdout and manifest.split == "train":
                place = Path(name, VALIDATION)
                self.manifests[place.as_posix()] = read_manifest(folder / place)
        counts = (manifest.documents for manifest in self.manifests.values())
        *firsts, self.documents = accumulate(counts, initial=0)
        self.firsts = dict(zip(self.manifests, firsts, strict=True))

    def by_number(self, number: int) -> Found:
        """Return a document, counting from 0 through all the folders."""
        for name, manifest in self.manifests.items():
            if 0 <= number - self.firsts[name] < manifest.documents:
                return Found(name, number - self.firsts[name])
        raise TokgateError(
            f"--document: {self.folder} has the documents 0 to {self.documents - 1}, not {number}"
        )

    def by_id(self, wanted: str) -> Iterator[Found]:
        """Yield the documents that have an id. Raise `TokgateError` if none has any."""
        has_ids, key = False, wanted.strip()
        for name, manifest, number, first in self._shards():
            origins = shard_origins(self.folder / name, manifest, number)
            has_ids |= bool(origins.ids)
            if key and origins.ids and key.encode(errors="replace") in origins.ids.data:
                places = np.flatnonzero(are_listed(origins, frozenset([key])))
                yield from (Found(name, first + at) for at in places.tolist())
        if not has_ids:
            raise TokgateError(
                f"--id: {self.folder} was packed without ids; pack it again with `id_field` "
                "(--id-field)"
            )

    def by_ids(self, ids: Sequence[int]) -> list[Found]:
        """Return the documents that a trainer's run of ids came from, in the order of the run.

        A trainer may join documents that are not neighbours in the shards. So if the run is not
        there as it is, its whole documents are looked for, and then the pieces between them.
        """
        manifest = next(iter(self.manifests.values()))
        if max(ids) >= manifest.vocab_size:
            raise TokgateError(
                f"--find-ids: {max(ids)} is not an id of a tokenizer with "
                f"{manifest.vocab_size:,} pieces"
            )
        run = np.array(ids, DTYPES[manifest.dtype])
        if found := self._containing(run, 0, len(run)):
            return found
        found, is_found = [], np.zeros(len(run), np.bool_)
        for each in self._within(run):
            assert each.run
            found.append(each)
            is_found[slice(*each.run)] = True
        for start, stop in _pieces(run, is_found, manifest):
            found += self._in_turn(run, start, stop)
        return sorted(found, key=lambda each: each.run or (0, 0))

    def _shards(self) -> Iterator[tuple[str, Manifest, int, int]]:
        """Yield each shard's folder, manifest and number, and the index of its first document."""
        for name, manifest in self.manifests.items():
            firsts = accumulate((shard.documents for shard in manifest.shards), initial=0)
            for number, first in zip(range(len(manifest.shards)), firsts, strict=False):
                if manifest.shards[number].tokens:
                    yield name, manifest, number, first

    def _in_turn(self, run: NDArray[Any], start: int, stop: int) -> Iterator[Found]:
        """Trace a stretch in which the rows of a batch may meet, by its longest matches in turn."""
        misses = 0
        while stop - start >= FEWEST_IDS and misses < MOST_MISSES:
            if (run[start : start + FEWEST_IDS] == run[start]).all():  # padding
                start += int(np.argmax(np.append(run[start:stop] != run[start], True)))
                continue
            matched, wanted = 0, min(FEWEST_WITHIN, stop - start)
            while start + wanted <= stop and (
                first := next(self._occurrences(run[start : start + wanted]), None)
            ):
                ids = first.ids[first.at :][: stop - start]
                matched = int(np.argmin(np.append(ids == run[start:][: len(ids)], False)))
                wanted = matched + 1
            yield from self._containing(run, start, start + matched) if matched else ()
            start, misses = start + max(matched, 1), 0 if matched else misses + 1

    def _occurrences(self, wanted: NDArray[Any]) -> Iterator[_Occurrence]:
        for name, manifest, number, first in self._shards():
            place, shard = self.folder / name, manifest.shards[number]
            path = place / shard_names(shard.name, manifest.format).ids
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                mapped = None
                for at in _places(data, wanted, HEADER_BYTES[manifest.format]):
                    mapped = mapped or map_shard(place, manifest, shard)
                    yield _Occurrence(name, first, *mapped, at)

    def _containing(self, run: NDArray[Any], start: int, stop: int) -> list[Found]:
        """Return the documents that each of the first occurrences of `run[start:stop]` lies in."""
        found = []
        for name, first, _, bounds, at in islice(
            self._occurrences(run[start:stop]), MOST_MATCHES + 1
        ):
            low, high = np.searchsorted(bounds, [at, at + stop - start - 1], "right").tolist()
            cuts = [at, *bounds[low:high].tolist(), at + stop - start]
            for index, (begin, end) in enumerate(pairwise(cuts), low - 1):
                own = begin - at + start, end - at + start
                found.append(Found(name, first + index, own, begin - int(bounds[index])))
        return found

    def _within(self, run: NDArray[Any]) -> Iterator[Found]:
        """Yield the documents that the run holds whole."""
        if len(run) < FEWEST_IDS:
            return
        data, seen = run.tobytes(), dict[int, int]()
        keys = _keys(run, np.arange(len(run) - FEWEST_IDS + 1))
        for name, manifest, number, first in self._shards():
            ids, bounds = map_shard(self.folder / name, manifest, manifest.shards[number])
            ids, lengths = np.asarray(ids), np.diff(bounds)
            rows = np.flatnonzero((lengths >= FEWEST_IDS) & (lengths <= len(run)))
            for share in 0.5, 0.85, 0.15:  # a few ids from each place rule out nearly all
                offsets = (share * (lengths[rows] - FEWEST_IDS)).astype(np.int64)
                rows = rows[np.isin(_keys(ids, bounds[rows] + offsets), keys)]
            for row in rows.tolist():
                for at in _places(data, ids[bounds[row] : bounds[row + 1]], 0):
                    seen[at] = seen.get(at, 0) + 1
                    if seen[at] <= MOST_MATCHES + 1:
                        yield Found(name, first + row, (at, at + int(lengths[row])))


def _keys(ids: NDArray[Any], places: NDArray[np.int64]) -> NDArray[np.int64]:
    keys = np.zeros(len(places), np.int64)
    for offset in range(FEWEST_IDS):
        keys = keys * 1_000_003 + ids[places + offset]
    return keys


def _places(data: bytes | mmap.mmap, ids: NDArray[Any], header: int) -> Iterator[int]:
    """Yield each place, in ids, at which a file's bytes have these ids."""
    at, wanted = header - 1, ids.tobytes()
    while (at := data.find(wanted, at + 1)) >= 0:
        if not (at - header) % ids.itemsize:
            yield (at - header) // ids.itemsize


def _pieces(
    run: NDArray[Any], is_found: NDArray[np.bool_], manifest: Manifest
) -> Iterator[tuple[int, int]]:
    """Yield the stretches that are not found yet, cut between documents and without padding."""
    cuts = np.diff(is_found, prepend=True, append=True)
    if manifest.eos_id is not None:
        cuts[1:] |= run == manifest.eos_id
    elif manifest.bos_id is not None:
        cuts[:-1] |= run == manifest.bos_id
    for start, stop in pairwise(np.flatnonzero(cuts).tolist()):
        others = np.flatnonzero(run[start:stop] != run[stop - 1])
        if not is_found[start] and len(others) and others[-1] + 1 >= FEWEST_IDS:
            is_padded = stop - start - others[-1] > 2
            yield start, start + int(others[-1]) + 1 if is_padded else stop

"""The round-trip check: reading shards from disk, and comparing them with their source."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.ragged import gathered
from tokgate.pack.checking.comparison import compare
from tokgate.pack.checking.differences import Roundtrip
from tokgate.pack.checking.origins import OriginsCheck
from tokgate.pack.formats.manifest import DTYPES, Manifest, read_manifest, split_folders
from tokgate.pack.formats.origins_file import shard_origins
from tokgate.pack.formats.shard_files import map_shard, read_tokens
from tokgate.pack.writing.order import Documents, SplitBatch, shard_order, split_documents
from tokgate.runtime.progress import Progress, log
from tokgate.runtime.threads import ordered_map
from tokgate.storage.serialization import file_sha256
from tokgate.text.origins import Origins
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.loading import open_stored


def roundtrip(
    tokenizer: Tokenizer, documents: Documents, folder: Path, threads: int, deep: bool = False
) -> Roundtrip:
    """Decode the shards in `folder`, including any holdout, and compare them with the documents.

    Damaged or missing files are reported in the result's `fault`, and do not raise an error. With
    `deep`, the tokenizer's library encodes every document again, and not only a sample.
    """
    splits: dict[str, _StoredSplit] = {}
    unreadable = None
    try:
        for place in split_folders(folder):
            manifest = read_manifest(place)
            tokenizer = as_packed(tokenizer, manifest, place)
            splits[manifest.split] = _StoredSplit(tokenizer, place, manifest)
    except TokgateError as error:
        unreadable = str(error)
    if not splits:
        return Roundtrip(fault=unreadable)

    def with_stored(batch: SplitBatch) -> tuple[SplitBatch, Encoded]:
        stored, origins = splits[batch.split].take(len(batch.documents))
        origins_check.compare(origins, batch.documents.origins)
        return batch, stored

    def check(item: tuple[SplitBatch, Encoded]) -> tuple[str, Roundtrip]:
        batch, stored = item
        return batch.split, compare(tokenizer, splits[batch.split].manifest, batch, stored, deep)

    manifests = [split.manifest for split in splits.values()]
    batches = (each for each in split_documents(documents, manifests[0]) if each.split in splits)
    origins_check = OriginsCheck()
    results = {name: Roundtrip() for name in splits}
    progress = Progress("verifying", "documents", sum(each.documents for each in manifests))
    for name, part in ordered_map(check, map(with_stored, batches), threads):
        results[name].add(part)
        progress.advance(part.documents)
    total = Roundtrip()
    for name, result in results.items():
        total.add(replace(result, fault=splits[name].fault()))
    wrong_origin = origins_check.fault if total.passed else None  # else it says nothing new
    return replace(total, fault=total.fault or unreadable or wrong_origin)


class RunningCheck:
    """A round-trip check that runs while documents are packed, so that they are read only once.

    It compares each batch with its ids in memory, and keeps a checksum of the ids and origins. Then
    it reads the shards back, and requires the same checksums.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._batches: dict[str, dict[int, tuple[Roundtrip, int]]] = {"train": {}, "val": {}}

    def __call__(self, manifest: Manifest, batch: SplitBatch, encoded: Encoded) -> None:
        result = compare(self._tokenizer, manifest, batch, encoded)
        self._batches[batch.split][batch.first] = (
            result,
            _checksum(encoded, batch.documents.origins),
        )

    def result(self, folder: Path) -> Roundtrip | None:
        """Return the result, or None unless the shards hold exactly the ids that were compared.

        They hold more if the packing was resumed. `roundtrip` then has to read the source again.
        """
        total = Roundtrip()
        for place in split_folders(folder):
            stored = _StoredSplit(self._tokenizer, place, read_manifest(place))
            for _, (result, checksum) in sorted(self._batches[stored.manifest.split].items()):
                if _checksum(*stored.take(result.documents)) != checksum:
                    return None
                total.add(result)
            if stored.fault():
                return None
        return total


def _checksum(encoded: Encoded, origins: Origins) -> int:
    return zlib.crc32(encoded.ids.data, zlib.crc32(encoded.lengths.data, origins.checksum()))


class _StoredSplit:
    """Reads the documents of one split from its shards, in the order of their source."""

    def __init__(self, tokenizer: Tokenizer, folder: Path, manifest: Manifest) -> None:
        self.manifest, self._folder = manifest, folder
        self._faults = list(_faults(tokenizer, folder, manifest))
        self._shards = enumerate(manifest.shards)
        self._origins = Origins.unknown(0)
        self._ids: NDArray[Any] = np.empty(0, DTYPES[manifest.dtype])
        self._starts = self._lengths = np.empty(0, np.int64)  # of the shard's remaining documents
        self._taken = self._at = 0  # documents of the split, and of the shard

    def take(self, count: int) -> tuple[Encoded, Origins]:
        """Return the next documents. One that is missing or cannot be read has no ids."""
        self._taken += count
        parts, origins = [], []
        while count:
            if not len(self._lengths):
                self._open_next_shard(count)
            starts, self._starts = np.split(self._starts, [count])
            lengths, self._lengths = np.split(self._lengths, [count])
            parts.append(Encoded(gathered(self._ids, starts, lengths), lengths))
            origins.append(self._origins.taken(slice(self._at, self._at + len(lengths))))
            self._at, count = self._at + len(lengths), count - len(lengths)
        return Encoded.joined(parts), Origins.joined(origins)

    def _open_next_shard(self, wanted: int) -> None:
        number, shard = next(self._shards, (0, None))
        self._starts = self._lengths = np.zeros(shard.documents if shard else wanted, np.int64)
        self._origins, self._at = Origins.unknown(len(self._lengths)), 0
        if shard is None:
            return
        order = shard_order(self.manifest, shard.number, shard.documents)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        try:
            self._origins = shard_origins(self._folder, self.manifest, number).taken(places)
        except TokgateError as error:
            self._faults.append(str(error))
        try:
            ids, bounds = map_shard(self._folder, self.manifest, shard)
        except TokgateError as error:
            self._faults.append(str(error))
            return
        self._ids = np.asarray(ids)  # slicing a memmap is slow
        if self.manifest.chat:
            mask = read_tokens(self._folder, self.manifest, shard, 0, shard.tokens)[1]
            self._ids = self._ids.astype(np.int32) << 1 | mask
        self._starts, self._lengths = bounds[places], np.diff(bounds)[places]

    def fault(self) -> str | None:
        """Return the first fault of the files, once all the source's documents have been taken."""
        held = sum(shard.documents for shard in self.manifest.shards)
        if self._taken != held and not self._faults:
            return f"{self._folder} contains {held} documents, but the source has {self._taken}"
        return next(iter(self._faults), None)


def as_packed(tokenizer: Tokenizer, manifest: Manifest, folder: Path) -> Tokenizer:
    """Return the tokenizer as it was interpreted when the shards were packed.

    They may have been packed from the model file alone, without the config files beside it, and
    with BOS and EOS tokens guessed from their names.
    """
    if manifest.tokenizer_sha256 == tokenizer.fingerprint or tokenizer.stored.literal:
        return tokenizer
    literal = open_stored(replace(tokenizer.stored, literal=True))
    if manifest.tokenizer_sha256 != literal.fingerprint:
        return tokenizer
    log.warning(
        f"{folder} was packed without some of the settings in the files of "
        f"{tokenizer.stored.origin}, and is checked the same way; its ids or its BOS and EOS "
        "tokens may differ from the model's, so pack it again"
    )
    return literal


def _faults(tokenizer: Tokenizer, folder: Path, manifest: Manifest) -> Iterator[str]:
    if manifest.tokenizer_sha256 != tokenizer.fingerprint:
        yield f"{folder} was packed by another tokenizer"
    hashes = {name: sha256 for shard in manifest.shards for name, sha256 in shard.files.items()}
    for path in sorted(filter(Path.is_file, folder.glob("shard_*"))):  # Megatron may add folders
        if path.name not in hashes:
            yield f"{path} is not in the manifest"
        elif file_sha256(path) != hashes[path.name]:
            yield f"{path} was truncated, replaced or altered: its hash does not match the manifest"

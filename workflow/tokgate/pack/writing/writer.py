"""Tokenizing documents and writing them to shards, in memory proportional to `shard_bytes`.

The shards are built in a hidden folder beside the output. Each finished shard leaves a receipt
there with its hashes, so an interrupted run with the same inputs resumes after the last one.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.ragged import gathered
from tokgate.pack.formats.manifest import (
    DTYPES,
    HEADER_BYTES,
    MANIFEST,
    ORIGINS_SUFFIX,
    SHARDS_PER_PART,
    VALIDATION,
    Manifest,
    Shard,
    read_manifest,
    shard_names,
    split_folders,
)
from tokgate.pack.formats.shard_files import write_shard
from tokgate.pack.writing.conversations import Conversations, check_template, encode_with_masks
from tokgate.pack.writing.order import Documents, SplitBatch, shard_order, split_documents
from tokgate.pack.writing.turn_markers import TurnMarkers
from tokgate.runtime.progress import Progress, log
from tokgate.runtime.threads import ordered_map
from tokgate.settings.stages import CHAT_SETTINGS, Packing
from tokgate.storage.atomic import publish, scratch_path, write_atomic
from tokgate.storage.outputs import require_writable
from tokgate.storage.serialization import digest, file_sha256, readable_json
from tokgate.text.origins import Origins
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.bos_eos import choose_frame, frame_warnings
from tokgate.tokenizer.importing.side_files import SideFiles

TOKENS_PER_WRITE = 2**18
FIRST_TOKENS = 2**25  # the room that a shard starts with, which is all that a default one needs
Watcher = Callable[[Manifest, SplitBatch, Encoded], None]  # sees each batch, on any thread
_Full = tuple[Encoded, Origins]  # the documents of a shard
_Writing = Callable[[int], None]  # writes one shard, on this many threads


def blank_manifest(tokenizer: Tokenizer, settings: Packing, seed: int) -> Manifest:
    """Return the manifest for a tokenizer and settings, with no shards in it yet.

    Raise `TokgateError` if the ids would overflow the dtype, or if the settings ask for a BOS, EOS
    or other special token that the tokenizer does not have.
    """
    try:
        dtype = settings.dtype_for(tokenizer.vocab_size)
    except ValueError as error:
        raise TokgateError(f"{tokenizer.stored.origin}: {error}") from None
    tokenizer.allowed(settings.allowed_special)
    before, after = choose_frame(tokenizer, settings.markers, settings.bos, settings.eos)
    if settings.chat:
        before = after = []
    return Manifest.model_validate(
        settings.model_dump(include={"format", "allowed_special", "holdout", *CHAT_SETTINGS})
        | {"dtype": dtype, "seed": seed, "split": "train", "vocab_size": tokenizer.vocab_size}
        | {"bos_id": next(iter(before), None), "eos_id": next(iter(after), None)}
        | {"tokenizer_sha256": tokenizer.fingerprint, "holdout_by": "text"}
        | {"tokenizer_name": tokenizer.stored.origin if settings.format == "nanotron" else None}
    )


def check_settings(tokenizer: Tokenizer, settings: Packing) -> None:
    """Check the settings against the tokenizer before any work is done.

    Raise the errors that `blank_manifest` would, and warn if the BOS and EOS tokens look wrong.
    """
    frame = blank_manifest(tokenizer, settings, seed=0).frame
    if settings.chat:
        check_template(tokenizer, settings.template_arguments)
        return
    for warning in frame_warnings(tokenizer, frame):
        log.warning("%s", warning)


def pack(
    tokenizer: Tokenizer,
    documents: Documents,
    source_key: object,
    settings: Packing,
    seed: int,
    folder: Path,
    threads: int,
    part: int | None = None,
    watcher: Watcher | None = None,
    tokenizer_name: str | None = None,
) -> None:
    """Tokenize documents, and write their shards and manifest to `folder`. They are read once.

    `source_key` is a JSON value that must change whenever the documents do, since an interrupted
    run is resumed only if it had the same key. `part` is the part's number, for a dataset in parts.
    nanotron is told to load `tokenizer_name`, or else the tokenizer from where it was loaded here.
    """
    blank = blank_manifest(tokenizer, settings, seed)
    if tokenizer.why_not_compiled:
        log.warning("%s", tokenizer.why_not_compiled)
    if settings.format == "nanotron" and tokenizer_name:
        blank.tokenizer_name = tokenizer_name
    earlier = packed_files(folder)
    places = ["", f"{VALIDATION}/"] if settings.holdout else [""]
    names = MANIFEST, f"shard_*{ORIGINS_SUFFIX}", *shard_names("shard_*", settings.format)
    require_writable(folder, earlier, [place + name for place in places for name in names])
    template = [SideFiles(tokenizer.stored).chat_templates] if settings.chat else []
    key = digest([blank.model_dump(), settings.model_dump(), source_key, *template])
    scratch = scratch_path(folder)
    if not (scratch / key).is_dir():
        shutil.rmtree(scratch, ignore_errors=True)
    splits = {"train": scratch / "shards"}
    if settings.holdout:
        splits["val"] = scratch / "shards" / VALIDATION
    try:
        packers = {}
        for split, place in splits.items():
            manifest, receipts = blank.model_copy(update={"split": split}), scratch / key / split
            packers[split] = _Packer(manifest, settings, place, receipts, folder.name, part)
        _write_splits(tokenizer, split_documents(documents, blank), packers, threads, watcher)
        if part is None and settings.holdout and packers["val"].manifest.documents:
            require_training_text(packers["train"].manifest, folder.name)
    except TokgateError:  # bad input would fail again, so there is nothing to resume
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    except OSError as error:
        error.filename = error.filename or str(folder)
        raise
    shutil.rmtree(scratch / key)
    publish(scratch / "shards", folder, MANIFEST, earlier)
    shutil.rmtree(scratch)


def require_training_text(train: Manifest, name: str) -> None:
    """Raise `TokgateError` if the holdout has taken every document."""
    if not train.documents:
        raise TokgateError(
            f"every document of {name} falls into the holdout, so none is left to train on; lower "
            "`holdout`, or add text"
        )


def _write_splits(
    tokenizer: Tokenizer,
    batches: Iterable[SplitBatch],
    packers: Mapping[str, "_Packer"],
    threads: int,
    watcher: Watcher | None,
) -> None:
    """Tokenize the documents that are not in a finished shard yet, and write the splits' files."""

    def unpacked() -> Iterator[SplitBatch]:
        progress = Progress("packing", "MB")
        for split, first, batch in batches:
            packers[split].manifest.text_bytes += batch.text_bytes
            progress.advance(batch.text_bytes / 1e6)
            skip = max(packers[split].already_packed - first, 0)
            if skip < len(batch):
                yield SplitBatch(split, first + skip, batch.chosen(np.arange(len(batch)) >= skip))

    markers = TurnMarkers(tokenizer, packers["train"].manifest.chat)

    def encode(batch: SplitBatch) -> tuple[_Packer, Encoded, Origins]:
        manifest = packers[batch.split].manifest
        if isinstance(batch.documents, Conversations):
            encoded = encode_with_masks(tokenizer, batch.documents.layouts, compiled=True)
        else:
            encoded = _framed(
                tokenizer.encode_utf8(batch.documents, manifest.allowed_special), manifest
            )
        markers.count(encoded.ids)
        if watcher:
            watcher(manifest, batch, encoded)
        return packers[batch.split], encoded, batch.documents.origins

    def full_shards() -> Iterator[_Writing]:
        for packer, encoded, origins in ordered_map(encode, unpacked(), threads):
            yield from packer.add(encoded, origins)
        for packer in packers.values():
            yield from packer.finish()

    for _ in ordered_map(lambda write: write(threads), full_shards(), min(threads, 2)):
        pass
    for packer in packers.values():
        packer.write_manifest()
    markers.warn()


def _framed(encoded: Encoded, manifest: Manifest) -> Encoded:
    """Add the BOS and EOS ids around each document, and convert the ids to the shards' dtype."""
    before, after = manifest.frame
    lengths = encoded.lengths + len(before) + len(after)
    ends = np.cumsum(lengths)
    framed = np.empty(ends[-1], DTYPES[manifest.dtype])
    is_text = np.ones(len(framed), np.bool_)
    for marker, places in (before, ends - lengths), (after, ends - 1):
        if marker:
            framed[places], is_text[places] = marker[0], False
    framed[is_text] = encoded.ids
    return Encoded(framed, lengths)


def packed_files(folder: Path) -> dict[str, str | None]:
    """Return the files that were packed into `folder`, with the hashes that its manifests give.

    A manifest has no hash of itself. One that is missing or is not tokgate's contributes nothing.
    """
    found: dict[str, str | None] = {}
    with suppress(TokgateError):
        for place in split_folders(folder):
            hashes = (each for shard in read_manifest(place).shards for each in shard.files.items())
            for name, sha256 in (MANIFEST, None), *hashes:
                found[(place / name).relative_to(folder).as_posix()] = sha256
    return found


class _Filling:
    """The documents of the next shard. Their ids go straight into one array, to be held once."""

    def __init__(self, capacity: int) -> None:
        self._first_size = min(capacity, FIRST_TOKENS)
        self._ids: NDArray[Any] = np.empty(0)
        self._lengths: list[NDArray[np.int64]] = []
        self._origins: list[Origins] = []
        self._tokens = 0

    @property
    def has_documents(self) -> bool:
        """Whether anything has been appended since the last `take`."""
        return bool(self._lengths)

    def append(self, documents: Encoded, origins: Origins) -> None:
        """Add documents."""
        end = self._tokens + len(documents.ids)
        if not self._lengths or end > len(self._ids):  # only the part that is written uses RAM
            ids = np.empty(max(2 * end, self._first_size), documents.ids.dtype)
            ids[: self._tokens] = self._ids[: self._tokens]
            self._ids = ids
        self._ids[self._tokens : end], self._tokens = documents.ids, end
        self._lengths.append(documents.lengths)
        self._origins.append(origins)

    def take(self) -> _Full:
        """Return all the documents, and start again."""
        encoded = Encoded(self._ids[: self._tokens], np.concatenate(self._lengths))
        full = encoded, Origins.joined(self._origins)
        self._ids, self._lengths, self._origins, self._tokens = np.empty(0), [], [], 0
        return full


class _Packer:
    """Groups the documents of one split, `train` or `val`, into shards, and writes them."""

    def __init__(
        self,
        manifest: Manifest,
        settings: Packing,
        folder: Path,
        receipts: Path,
        name: str,
        part: int | None,
    ) -> None:
        self.manifest = manifest
        self._name, self._part = name, part
        self._folder, self._receipts = folder, receipts
        self._fewest = settings.min_shard_tokens or 0
        space = settings.shard_bytes - HEADER_BYTES[settings.format]
        self._capacity = self._room = space // DTYPES[manifest.dtype].itemsize
        self._filling = _Filling(self._capacity)
        self._held: list[_Full] = []  # a full shard, which a short one may yet be merged into
        receipts.mkdir(parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._shards = dict(enumerate(self._finished()))
        self._numbers = count(len(self._shards))
        self.already_packed = sum(shard.documents for shard in self._shards.values())
        if self._shards:
            log.info("resuming after %d finished shards", len(self._shards))

    def _finished(self) -> Iterator[Shard]:
        """Yield the shards that an interrupted run completed, up to the first that is not intact.

        The hashes are checked because a receipt can outlive its shard, if a later run was killed
        while rewriting that shard.
        """
        for number in count():
            receipt = self._receipts / f"{number}.json"
            if not receipt.exists():
                return
            shard = Shard.model_validate_json(receipt.read_bytes())
            files = {self._folder / name: sha256 for name, sha256 in shard.files.items()}
            if not all(path.exists() and file_sha256(path) == files[path] for path in files):
                return
            yield shard

    def add(self, documents: Encoded, origins: Origins) -> Iterator[_Writing]:
        """Take more documents, starting a new shard whenever the next one does not fit.

        A document that is larger than a whole shard gets a shard of its own.
        """
        ids, lengths = documents
        while len(lengths):
            fitting = int(np.searchsorted(np.cumsum(lengths), self._room, side="right"))
            fitting = max(fitting, 0 if self._filling.has_documents else 1)
            tokens = int(lengths[:fitting].sum())
            if fitting:
                taken = origins.taken(slice(fitting))
                self._filling.append(Encoded(ids[:tokens], lengths[:fitting]), taken)
                self._room -= tokens
            ids, lengths = ids[tokens:], lengths[fitting:]
            if len(lengths):
                origins = origins.taken(slice(fitting, None))
                yield from self._close_shard()

    def finish(self) -> Iterator[_Writing]:
        """Close the last shards, once all documents have been added."""
        if self._filling.has_documents:
            yield from self._close_shard()
        if self._held and _tokens(self._held) < self._fewest:
            unit = "held-out tokens" if self.manifest.split == "val" else "tokens"
            advice = "" if self._part is None else " in this part; make the parts larger"
            raise TokgateError(
                f"min_shard_tokens: {self._name} has only {_tokens(self._held):,} {unit}{advice}"
            )
        if self._held:
            yield self._release()

    def _close_shard(self) -> Iterator[_Writing]:
        """End the current shard. One with under `min_shard_tokens` tokens joins the one before it.

        If the first shard is too short, it is merged with the one after it.
        """
        full, self._room = self._filling.take(), self._capacity
        if self._held and min(_tokens(self._held), _tokens([full])) >= self._fewest:
            yield self._release()
        self._held.append(full)
        if not self._fewest:
            yield self._release()

    def _release(self) -> _Writing:
        parts, self._held = self._held, []
        return partial(self._write_shard, next(self._numbers), parts)

    def write_manifest(self) -> None:
        """Write the split's manifest, once all its shards have been written."""
        manifest = self.manifest
        manifest.shards = [self._shards[number] for number in sorted(self._shards)]
        manifest.documents = sum(shard.documents for shard in manifest.shards)
        manifest.tokens = sum(shard.tokens for shard in manifest.shards)
        write_atomic(self._folder / MANIFEST, readable_json(manifest.model_dump()))

    def _write_shard(self, number: int, parts: list[_Full], threads: int) -> None:
        """Shuffle one shard's documents, and write its files and its receipt."""
        ids, lengths = Encoded.joined([encoded for encoded, _ in parts])
        origins = Origins.joined([own for _, own in parts])
        parts.clear()
        name = f"shard_{number:05d}"
        if self._part is not None:
            if number >= SHARDS_PER_PART:
                raise TokgateError(
                    f"a part has over {SHARDS_PER_PART:,} shards; raise `shard_bytes`"
                )
            name = f"shard_{self._part:05d}{number:05d}"
        order = shard_order(self.manifest, int(name.removeprefix("shard_")), len(lengths))
        starts, lengths = (np.cumsum(lengths) - lengths)[order], lengths[order]
        chunks = _in_chunks(ids, starts, lengths, threads)
        shard = write_shard(
            self._folder, self.manifest, name, chunks, lengths, origins.taken(order)
        )
        write_atomic(self._receipts / f"{number}.json", shard.model_dump_json().encode())
        self._shards[number] = shard


def _tokens(shards: Iterable[_Full]) -> int:
    return sum(len(encoded.ids) for encoded, _ in shards)


def _in_chunks(
    ids: NDArray[Any], starts: NDArray[np.int64], lengths: NDArray[np.int64], threads: int
) -> Iterator[NDArray[Any]]:
    """Return the ids of the documents at `starts`, in order, in chunks that fit the CPU cache."""
    new_starts = np.cumsum(lengths) - lengths

    def gather(documents: slice) -> NDArray[Any]:
        return gathered(ids, starts[documents], lengths[documents])

    cuts = np.searchsorted(new_starts, range(0, len(ids), TOKENS_PER_WRITE)).tolist()
    chunks = [slice(first, last) for first, last in pairwise([*cuts, len(lengths)]) if first < last]
    return ordered_map(gather, chunks, threads)

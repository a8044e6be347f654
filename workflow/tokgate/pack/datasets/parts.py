"""Packing a dataset in independent parts, and combining their receipts into manifests.

A dataset that is not divided is a single part. Its shards, like those of any part, go directly into
a folder for each language, which is `<lang>` or `<source>/<lang>`. Combining the parts reads no
shard.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from tokgate.errors import TokgateError
from tokgate.pack.checking.differences import Roundtrip
from tokgate.pack.checking.roundtrip import RunningCheck, roundtrip
from tokgate.pack.datasets.accounts import (
    Copies,
    accounts_of,
    note_origins,
    publish_dropped,
    publish_origins,
)
from tokgate.pack.datasets.folder import add_shard, switch_manifests
from tokgate.pack.formats.manifest import (
    MANIFEST,
    Manifest,
    content_name,
    read_manifest,
    split_folders,
)
from tokgate.pack.formats.megatron import warn_of_cached_indices
from tokgate.pack.reading.shards import count_ids
from tokgate.pack.writing import writer
from tokgate.pack.writing.dropping import DROPPED, Kept, Rules
from tokgate.pack.writing.order import Documents
from tokgate.runtime.progress import log
from tokgate.settings.fields import Model
from tokgate.settings.stages import Packing
from tokgate.storage.atomic import atomic_file
from tokgate.storage.tables import Row, labels_of, write_table
from tokgate.tokenizer.base import Tokenizer


class Receipt(Model):
    """The record of one finished part: its manifests, round-trip results and token counts."""

    manifests: dict[str, list[Manifest]] = {}  # by folder: train, then val if there is one
    roundtrips: dict[str, Roundtrip] = {}
    counts: list[int] = []  # how often each token id occurs in the training split
    records_read: dict[str, int | None] = {}  # None if the part has only a sample of them
    further_sequences: dict[str, int] = {}  # documents beyond the first of each conversation

    @model_validator(mode="after")
    def _fill_in_older_counts(self) -> Self:
        """A stored receipt that lacks these two counts had every document encoded again."""
        for result in self.roundtrips.values():
            if result.exact and not result.reencoded:
                result.reencoded = result.documents
                result.wrong_ids = max(result.exact - result.ids_stable, 0)
                if result.wrong_ids:
                    result.first_wrong_ids = "some ids are not those that the tokenizer gives"
        return self

    def places(self) -> dict[Path, Manifest]:
        """Return the manifests by the folders that they belong in, within the dataset's."""
        return {
            Path(name, manifest.subfolder): manifest
            for name, splits in self.manifests.items()
            for manifest in splits
        }

    def files(self, folder: Path) -> list[Path]:
        """Return the files of the shards, for the dataset in `folder`."""
        return [*shard_hashes(folder, self.places())]


def shard_hashes(folder: Path, manifests: Mapping[Path, Manifest]) -> dict[Path, str]:
    """Return each shard file's hash, given the manifests by their places within `folder`."""
    return {
        folder / place / name: sha256
        for place, manifest in manifests.items()
        for shard in manifest.shards
        for name, sha256 in shard.hashes.items()
    }


@dataclass(frozen=True)
class Part:
    """The documents of one part, and how to pack them."""

    tokenizer: Tokenizer
    records: Mapping[str, Documents]  # by folder
    settings: Packing
    seed: int
    number: int | None  # None for a dataset that is not divided
    named_by_content: bool = False
    rules: Rules = field(default_factory=Rules)
    threads: int = 1
    tokenizer_name: str | None = None  # for nanotron

    def pack(
        self,
        folder: Path,
        work: Path,
        accounts: Path,
        approve: Callable[[Receipt, list[Row]], None],
    ) -> Receipt:
        """Pack and verify the documents, and move the shards into the dataset's `folder`.

        The shards are built in `work`, where an interrupted call resumes. The name of `work` must
        change whenever the shards would. Other folders beside it are from earlier settings, and are
        removed. The origins and the table of dropped records go into `accounts`. `approve` sees the
        receipt and that table before anything is moved, and may raise an error.
        """
        if not work.exists():
            shutil.rmtree(work.parent, ignore_errors=True)
        kept = {name: Kept(own, self.rules) for name, own in self.records.items()}
        checked = {}
        for name, documents in kept.items():
            if not (work / name / MANIFEST).exists():
                check = RunningCheck(self.tokenizer)
                arguments = self.settings, self.seed, work / name, self.threads, self.number
                writer.pack(self.tokenizer, documents, name, *arguments, check, self.tokenizer_name)
                checked[name] = check.result(work / name)
        try:
            receipt = self._verify(work, kept, checked)
        except TokgateError:
            shutil.rmtree(work)
            raise
        dropped = [labels_of(name) | row for name in kept for row in kept[name].dropped_rows()]
        approve(receipt, dropped)
        for name, (train, *_) in receipt.manifests.items():
            receipt.records_read[name] = kept[name].records_read
            receipt.further_sequences[name] = kept[name].further_sequences
            if self.rules.matches or kept[name].dropped_documents:
                train.dropped = kept[name].dropped_documents
        for name in kept:
            (work / name / MANIFEST).unlink()  # so that a killed job packs again what it had moved
        shutil.rmtree(accounts, ignore_errors=True)
        if dropped:
            write_table(accounts / DROPPED, "dropped", dropped)
        for place, manifest in receipt.places().items():
            self._publish(manifest, work / place, folder, place, accounts)
        shutil.rmtree(work.parent, ignore_errors=True)
        return receipt

    def _verify(
        self,
        folder: Path,
        documents: Mapping[str, Documents],
        checked: Mapping[str, Roundtrip | None],
    ) -> Receipt:
        """Return the receipt of the shards below `folder`, checking those not `checked` yet."""
        receipt = Receipt()
        for name, own in documents.items():
            place = folder / name
            result = checked.get(name) or roundtrip(self.tokenizer, own, place, self.threads)
            if result.fault:
                raise TokgateError(
                    f"{result.fault}; the source may have changed while it was being read"
                )
            receipt.manifests[name] = [*map(read_manifest, split_folders(place))]
            receipt.roundtrips[name] = result
        places = [folder / name for name in documents]
        receipt.counts = count_ids(places, self.tokenizer.vocab_size).tolist()
        return receipt

    def _publish(
        self, manifest: Manifest, built_in: Path, folder: Path, place: Path, accounts: Path
    ) -> None:
        """Move one split's shards into place, and give its manifest their final names."""
        replaced = False
        for shard in manifest.shards:
            prefix, origins = built_in / shard.name, built_in / shard.origins_name
            if self.named_by_content:
                shard.name = content_name(shard)
            replaced |= add_shard(prefix, shard, folder, place)
            if shard.origins_sha256:
                with atomic_file(accounts / place / shard.origins_name) as scratch:
                    shutil.move(origins, scratch)
        if replaced and manifest.format == "megatron" and not self.named_by_content:
            warn_of_cached_indices(folder)


def gather(receipts: Sequence[Path], folder: Path, size: int) -> tuple[Receipt, NDArray[np.int64]]:
    """Combine the parts' receipts, and make their shards the contents of the dataset's `folder`.

    Return the combined receipt, and how often each of the `size` token ids occurs.
    """
    whole, counts = Receipt(), np.zeros(size, np.int64)
    copies: Copies = {}
    for path in receipts:
        receipt = Receipt.model_validate_json(path.read_bytes())
        counts += receipt.counts
        note_origins(copies, accounts_of(path), receipt.places())
        for name, own in receipt.manifests.items():
            read, more_read = whole.records_read.get(name, 0), receipt.records_read.get(name)
            whole.records_read[name] = (
                None if read is None or more_read is None else read + more_read
            )
            more_sequences = receipt.further_sequences.get(name, 0)
            whole.further_sequences[name] = whole.further_sequences.get(name, 0) + more_sequences
            whole.roundtrips.setdefault(name, Roundtrip()).add(receipt.roundtrips[name])
            if name in whole.manifests:
                for manifest, more in zip(whole.manifests[name], own, strict=True):
                    manifest.add(more)
            whole.manifests.setdefault(name, own)
    for name, (train, *_) in whole.manifests.items():
        if not whole.roundtrips[name].documents:
            cause = (
                "`decontaminate` or `remove` drops all of it"
                if train.dropped
                else "its files contain no text"
            )
            raise TokgateError(f"language {name!r} is empty: {cause}")
        writer.require_training_text(train, name)
        uses = Counter(shard.name for shard in train.shards)
        if len(uses) < len(train.shards):
            log.warning(
                f"{folder / name}: several parts gave the same shard, {uses.most_common(1)[0][0]}, "
                "so the source contains the same text more than once"
            )
    publish_origins(copies, folder)
    switch_manifests(folder, whole.places())
    if copies:  # otherwise all were packed without origins, and kept no list
        publish_dropped([*map(accounts_of, receipts)], folder)
    return whole, counts


def totals(splits: list[Manifest]) -> Row:
    """Return the documents, tokens and bytes per token of a language, including its holdout.

    `tokens` counts the BOS and EOS tokens, and `bytes_per_token` does not.
    """
    documents = sum(manifest.documents for manifest in splits)
    tokens = sum(manifest.tokens for manifest in splits)
    text_bytes = sum(manifest.text_bytes for manifest in splits)
    text_tokens = max(tokens - documents * sum(map(len, splits[0].frame)), 1)
    return {"documents": documents, "tokens": tokens, "bytes_per_token": text_bytes / text_tokens}

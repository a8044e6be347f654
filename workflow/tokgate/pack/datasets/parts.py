"""Packing a dataset in independent parts, and combining their receipts into manifests.

A dataset that is not divided is a single part. Its shards, like those of any part, go directly into
a folder for each language, which is `<lang>` or `<source>/<lang>`. Combining the parts reads no
shard.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from tokgate.errors import TokgateError
from tokgate.pack.checking.differences import Roundtrip
from tokgate.pack.checking.roundtrip import RunningCheck, roundtrip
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
from tokgate.pack.writing.decontamination import Blocklist, Decontaminated
from tokgate.pack.writing.order import Documents
from tokgate.runtime.progress import log
from tokgate.settings.fields import Model
from tokgate.settings.stages import Packing
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import Tokenizer


class Receipt(Model):
    """The record of one finished part: its manifests, round-trip results and token counts."""

    manifests: dict[str, list[Manifest]] = {}  # by folder: train, then val if there is one
    roundtrips: dict[str, Roundtrip] = {}
    counts: list[int] = []  # how often each token id occurs in the training split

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
    documents: Mapping[str, Documents]  # by folder
    settings: Packing
    seed: int
    number: int | None  # None for a dataset that is not divided
    named_by_content: bool = False
    blocklist: Blocklist | None = None
    threads: int = 1
    tokenizer_name: str | None = None  # for nanotron

    def pack(
        self, folder: Path, work: Path, approve: Callable[[Receipt], None] | None = None
    ) -> Receipt:
        """Pack and verify the documents, and move the shards into the dataset's `folder`.

        The shards are built in `work`, where an interrupted call resumes. The name of `work` must
        change whenever the shards would. Other folders beside it are from earlier settings, and are
        removed. `approve` sees the receipt before anything is moved, and may raise an error.
        """
        if not work.exists():
            shutil.rmtree(work.parent, ignore_errors=True)
        kept = {name: Decontaminated(own, self.blocklist) for name, own in self.documents.items()}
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
        if approve:
            approve(receipt)
        if self.blocklist:
            for name, (train, *_) in receipt.manifests.items():
                train.dropped = kept[name].dropped
        for name in kept:
            (work / name / MANIFEST).unlink()  # so that a killed job packs again what it had moved
        for place, manifest in receipt.places().items():
            self._publish(manifest, work / place, folder, place)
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

    def _publish(self, manifest: Manifest, built_in: Path, folder: Path, place: Path) -> None:
        """Move one split's shards into place, and give its manifest their final names."""
        if self.named_by_content or self.blocklist:
            manifest.use_newest_format()
        replaced = False
        for shard in manifest.shards:
            prefix = built_in / shard.name
            if self.named_by_content:
                shard.name = content_name(shard)
            replaced |= add_shard(prefix, shard, folder, place)
        if replaced and manifest.format == "megatron" and not self.named_by_content:
            warn_of_cached_indices(folder)


def gather(
    receipts: Iterable[Receipt], folder: Path, size: int
) -> tuple[Receipt, NDArray[np.int64]]:
    """Combine the parts' receipts, and make their shards the contents of the dataset's `folder`.

    Return the combined receipt, and how often each of the `size` token ids occurs.
    """
    whole, counts = Receipt(), np.zeros(size, np.int64)
    for receipt in receipts:
        counts += receipt.counts
        for name, own in receipt.manifests.items():
            whole.roundtrips.setdefault(name, Roundtrip()).add(receipt.roundtrips[name])
            if name in whole.manifests:
                for manifest, more in zip(whole.manifests[name], own, strict=True):
                    manifest.add(more)
            whole.manifests.setdefault(name, own)
    for name, (train, *_) in whole.manifests.items():
        if not whole.roundtrips[name].documents:
            cause = (
                "`decontaminate` drops all of it" if train.dropped else "its files contain no text"
            )
            raise TokgateError(f"language {name!r} is empty: {cause}")
        writer.require_training_text(train, name)
        uses = Counter(shard.name for shard in train.shards)
        if len(uses) < len(train.shards):
            log.warning(
                f"{folder / name}: several parts gave the same shard, {uses.most_common(1)[0][0]}, "
                "so the source contains the same text more than once"
            )
    switch_manifests(folder, whole.places())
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

"""The manifest of a shard folder, and the limits that llm.c puts on a shard's size."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.fields import Model, omit_if_default, validate
from tokgate.settings.stages import Packing, ShardFormat
from tokgate.storage.serialization import digest, parse_json, require_version
from tokgate.tokenizer.base import BosEos

IN_PARTS_VERSION = 2  # packed in parts: shard numbers have gaps, and the holdout hashes the text
FORMAT_VERSION = RUNS_VERSION = 4  # shards have origins, and `decontaminate` matches runs of words
SHARDS_PER_PART = 10**5
ORIGINS_SUFFIX = ".origins.parquet"
MANIFEST = "manifest.json"
VALIDATION = "val"
DTYPES: dict[str, np.dtype[Any]] = {
    "uint8": np.dtype("u1"),
    "uint16": np.dtype("<u2"),
    "int32": np.dtype("<i4"),
}
HEADER_BYTES = {"megatron": 0, "llmc": 1024, "nanotron": 0}
IDS_SUFFIXES = ".bin", ".ds"
USUAL_BATCH = 2**19  # a typical llm.c batch in tokens, summed over all processes
LLMC_MAX_TOKENS = (2**31 - HEADER_BYTES["llmc"]) // 2  # llm.c seeks with a 32-bit int


class ShardNames(NamedTuple):
    """The names that a shard's files have, if it has them."""

    ids: str
    boundaries: str
    mask: str
    metadata: str


def shard_names(name: str, kind: ShardFormat) -> ShardNames:
    """Return the names of the files of the shard `name`, in one of the formats."""
    if kind == "nanotron":
        return ShardNames(*(f"{name}.ds{end}" for end in ("", ".index", ".loss", ".metadata")))
    return ShardNames(*(f"{name}.{end}" for end in ("bin", "idx", "mask", "metadata")))


class Shard(Model):
    """A manifest's entry for one shard, which is a file of ids and the files that go with it."""

    name: Annotated[str, Field(pattern=r"^shard_([0-9a-f]{16}_)?\d+$")]
    documents: int
    tokens: int
    sha256: str
    index_sha256: str
    mask_sha256: Annotated[str | None, omit_if_default(None)] = None  # for conversations
    metadata_sha256: Annotated[str | None, omit_if_default(None)] = None  # in nanotron's format
    trained_tokens: Annotated[int | None, omit_if_default(None)] = None  # where the loss mask is 1
    origins_sha256: Annotated[str | None, omit_if_default(None)] = None

    @property
    def number(self) -> int:
        """The number in the shard's name, which also seeds the order of its documents."""
        return int(self.name.rpartition("_")[2])

    @property
    def is_named_by_content(self) -> bool:
        """Whether a shard of this name always has the same contents."""
        return self.name.count("_") == 2

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each file that training reads, by name. These are the shard's contents."""
        hashes = self.sha256, self.index_sha256, self.mask_sha256, self.metadata_sha256
        names = shard_names(self.name, "nanotron" if self.metadata_sha256 else "megatron")
        return {name: sha256 for name, sha256 in zip(names, hashes, strict=True) if sha256}

    @property
    def origins_name(self) -> str:
        """The name of the file that says where the shard's documents came from."""
        return self.name + ORIGINS_SUFFIX

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each of the shard's files, with its origins if it has them."""
        origins = {self.origins_name: self.origins_sha256} if self.origins_sha256 else {}
        return self.hashes | origins


def content_name(shard: Shard) -> str:
    """Return a name for a shard that changes whenever its contents do, and keeps its number."""
    return f"shard_{digest([*shard.hashes.values()])}_{shard.number:05d}"


class Manifest(Model):
    """The contents of manifest.json: how one split was packed, and which shards it has."""

    format_version: int = FORMAT_VERSION
    format: ShardFormat
    dtype: Literal["uint8", "uint16", "int32"]
    tokenizer_sha256: str
    tokenizer_name: Annotated[str | None, omit_if_default(None)] = None  # in nanotron's format
    vocab_size: int
    bos_id: int | None  # None if the token is not written
    eos_id: int | None
    allowed_special: str | list[str]
    seed: int
    holdout: float
    holdout_by: Annotated[Literal["position", "text"] | None, omit_if_default(None)] = None
    chat: Annotated[bool, omit_if_default(False)] = False
    template_arguments: Annotated[dict[str, Any], omit_if_default({})] = {}
    ignore_keys: Annotated[list[str], omit_if_default([])] = []
    split: Literal["train", "val"]
    documents: int = 0
    tokens: int = 0
    text_bytes: int = 0
    dropped: Annotated[int | None, omit_if_default(None)] = None  # in the train split's manifest
    shards: list[Shard] = []

    @property
    def holds_out_by_text(self) -> bool:
        """Whether a hash of a document's text chooses its split, and not its position."""
        return self.holdout_by == "text" or self.format_version == IN_PARTS_VERSION

    @property
    def matches_whole_texts(self) -> bool:
        """Whether it was decontaminated by whole sentences, and not by runs of words."""
        return self.dropped is not None and self.format_version < RUNS_VERSION

    @property
    def trained_share(self) -> float:
        """The share of the conversations' tokens whose loss mask is 1. There must be some."""
        return sum(shard.trained_tokens or 0 for shard in self.shards) / self.tokens

    @property
    def subfolder(self) -> str:
        """Where this split's files are, within the shard folder."""
        return VALIDATION if self.split == "val" else ""

    @property
    def frame(self) -> BosEos:
        """The BOS and EOS ids that were written around each document."""
        return BosEos.of(self.bos_id, self.eos_id)

    @property
    def file_names(self) -> list[str]:
        """The names of the split's files: the manifest itself, and the files of every shard."""
        return [MANIFEST, *(name for shard in self.shards for name in shard.files)]

    def add(self, later: "Manifest") -> None:
        """Append the shards of a later part, and add its totals to this manifest's."""
        if later.format_version > self.format_version:
            self.format_version, self.holdout_by = later.format_version, later.holdout_by
        self.shards += later.shards
        self.documents += later.documents
        self.tokens += later.tokens
        self.text_bytes += later.text_bytes
        if later.dropped is not None:
            self.dropped = (self.dropped or 0) + later.dropped


def read_manifest(folder: Path) -> Manifest:
    """Read and validate a folder's manifest.json, or raise `TokgateError`."""
    path = folder / MANIFEST
    if not path.is_file():
        raise TokgateError(f"{folder} contains no packed shards: it has no {MANIFEST}")
    data = parse_json(path.read_bytes(), str(path))
    require_version(data.get("format_version", 0), FORMAT_VERSION, str(path))
    return validate(Manifest, data, str(path))


def split_folders(folder: Path) -> list[Path]:
    """Return a shard folder, followed by its `val` subfolder if it has a holdout."""
    manifest = read_manifest(folder)
    has_val = manifest.holdout and manifest.split == "train"
    return [folder, folder / VALIDATION] if has_val else [folder]


def warn_of_shard_sizes(folders: Iterable[Path], settings: Packing) -> None:
    """Warn if a shard in the llm.c format is too small or too large for llm.c's data loader."""
    if settings.format != "llmc":
        return
    sizes = [
        (shard.tokens, place / shard.name)
        for folder in folders
        for place in split_folders(folder)
        for shard in read_manifest(place).shards
    ]
    (fewest, smallest), (most, largest) = min(sizes), max(sizes)
    if fewest <= USUAL_BATCH and not settings.min_shard_tokens:
        log.warning(
            f"{smallest}.bin has {fewest:,} tokens, but llm.c aborts unless each shard has at "
            "least processes × batch size × sequence length + 1; set `min_shard_tokens` to merge "
            "a short shard into the previous one"
        )
    if most > LLMC_MAX_TOKENS:
        log.warning(f"{largest}.bin is over 2 GiB, which llm.c cannot read; lower `shard_bytes`")

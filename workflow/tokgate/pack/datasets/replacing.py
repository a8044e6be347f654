"""Finding out whether a newly packed part would replace shards that are on the disk."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.datasets.parts import Receipt, shard_hashes
from tokgate.pack.formats.manifest import Manifest, read_manifest

_SETTINGS = {"format", "dtype", "tokenizer_sha256", "bos_id", "eos_id", "seed", "holdout"}

Manifests = Mapping[Path, Manifest]  # by their folders within the dataset's


def earlier_manifests(folder: Path, receipt: Path, new: Manifests, is_undivided: bool) -> Manifests:
    """Return the manifests that a part had when it was last packed, if they can be found."""
    old = dict[Path, Manifest]()
    with suppress(FileNotFoundError, ValueError):
        old = Receipt.model_validate_json(receipt.read_bytes()).places()
    if is_undivided and not any(receipt.parent.glob("*.json")):  # the first release had no receipts
        for place in new:
            with suppress(TokgateError):
                old[place] = read_manifest(folder / place)
    return old


def settings_differ(old: Manifests, new: Manifests) -> bool:
    """Return whether the manifests show that a packing setting or the tokenizer has changed."""
    return any(
        old[place].model_dump(include=_SETTINGS) != new[place].model_dump(include=_SETTINGS)
        for place in old.keys() & new.keys()
    )


def would_replace(stored: Mapping[Path, object], folder: Path, new: Manifests) -> bool:
    """Return whether an existing file, given with its hash, is not among the new shards."""
    kept = {*shard_hashes(folder, new).values()}
    return any(sha256 not in kept and path.exists() for path, sha256 in stored.items())

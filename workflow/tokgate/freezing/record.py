"""frozen.json: the hashes that keep a tokenizer's folder fixed, and the evidence that it passed."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.fields import Model, validate
from tokgate.storage.outputs import FROZEN
from tokgate.storage.serialization import parse_json, require_version

FORMAT_VERSION = 1
MODEL_CARD = "README.md"  # it has no hash, so that its owner can add to it


class Frozen(Model):
    """The contents of frozen.json. The lists hold rows of the study's tables."""

    format_version: int = FORMAT_VERSION
    name: str  # in the study that it came from
    files: dict[str, str]  # the SHA-256 of each of the tokenizer's files
    corpus: list[dict[str, Any]]
    leaks: list[dict[str, Any]]
    # A hash of each held-out text that the leaks were counted in, by split and language.
    held_out: dict[str, dict[str, str]]
    gate: list[dict[str, Any]]


def file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the SHA-256 of each file, by its name."""
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def read_frozen(folder: Path, origin: str) -> Frozen | None:
    """Return a folder's frozen.json, or None if it has none. `origin` names it in messages."""
    if not (folder / FROZEN).is_file():
        return None
    where = f"{origin}/{FROZEN}"
    data = parse_json((folder / FROZEN).read_bytes(), where)
    require_version(data.get("format_version"), FORMAT_VERSION, where)
    return validate(Frozen, data, where)


def require_unchanged(recorded: Mapping[str, str], files: Mapping[str, bytes], origin: str) -> None:
    """Raise `TokgateError` unless `files` are exactly those whose hashes were recorded."""
    found = file_hashes(files)
    for name, _ in sorted(recorded.items() ^ found.items()):
        fate = "added" if name not in recorded else "changed" if name in found else "removed"
        raise TokgateError(
            f"{origin} is frozen, but {name} has been {fate}, so its ids may differ; restore the "
            "folder from a copy"
        )

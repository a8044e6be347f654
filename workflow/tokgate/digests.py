"""Canonical JSON, and hashes of it and of files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def canonical(value: Any) -> str:
    """JSON that does not depend on key order."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def readable_json(value: Any) -> bytes:
    return (json.dumps(value, sort_keys=True, indent=2) + "\n").encode()


def digest(value: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

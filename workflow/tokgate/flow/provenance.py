"""provenance.json: what a run was made from."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokgate.digests import file_sha256
from tokgate.flow import layout
from tokgate.flow.stamps import library_version
from tokgate.version import __version__


def hashed(paths: Iterable[str]) -> list[dict[str, Any]]:
    return [
        {"path": path, "size": Path(path).stat().st_size, "sha256": file_sha256(Path(path))}
        for path in paths
    ]


def provenance_document(
    config: dict[str, Any],
    versions: dict[str, str | None],
    records: list[str],
    ungated: list[str],
    imported: list[str],
    files: list[str],
) -> dict[str, Any]:
    """Sources that only ungated datasets use are not waited for; their records are named."""
    sources = []
    for record in records:
        found = json.loads(Path(record).read_bytes())
        if found.get("revision"):  # which stands for tens of thousands of files
            found["files"] = len(found["files"])
        sources.append(found | {"record": record})
    tokenizers = {}
    for name in imported:
        meta = json.loads((layout.tokenizer(name) / "meta.json").read_bytes())
        tokenizers[name] = {key: meta[key] for key in ("revision", "sha256")} | meta["settings"]
    # Asked again here, since under conda the jobs' libraries are not the planner's.
    versions = {name: library_version(name) for name in versions} | {"tokgate": __version__}
    inputs = {"sources": sources, "tokenizers": tokenizers, "files": hashed(files)}
    return {"config": config, "versions": versions, "inputs": inputs, "ungated_records": ungated}

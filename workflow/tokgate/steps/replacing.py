"""Keeping a tokenizer that has shards when a job replaces it, and saying that its ids changed.

Snakemake deletes a tokenizer's meta.json before the job starts. So the scheduler first sets a copy
aside, and the job keeps that copy if the new tokenizer turns out to be different.
"""

import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import MANIFEST, read_manifest
from tokgate.runtime.progress import log
from tokgate.storage.atomic import atomic_folder, write_atomic
from tokgate.storage.outputs import FROZEN
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.loading import open_stored, read_folder
from tokgate.tokenizer.stored import META

REPLACED = "replaced"
IDS_CHANGED = "has changed, and so will its shards"  # in each warning, none of which is cut
_CAUSE = "cause.txt"


def _aside(root: Path, name: str) -> Path:
    return root / REPLACED / f".{name}"


def _packed(root: Path, name: str, pattern: str) -> Iterator[Path]:
    return (path for folder in root.glob("packed/*") for path in (folder / name).rglob(pattern))


def has_shards(root: Path, name: str) -> bool:
    """Return whether any dataset has been packed with this tokenizer."""
    return any(_packed(root, name, "shard_*"))


def set_aside(root: Path, name: str, files: Mapping[str, bytes], cause: str) -> None:
    """Store a copy of a tokenizer that is due to be replaced. An interrupted run's copy stays."""
    folder = _aside(root, name)
    if files and not folder.exists():
        with atomic_folder(folder, META) as scratch:
            for file, data in files.items():
                (scratch / file).write_bytes(data)
    if folder.exists():
        write_atomic(folder / _CAUSE, cause.encode())


def report_replacement(root: Path, folder: Path) -> None:
    """Warn if the tokenizer just written to `folder` is not the one that packed its shards."""
    name, aside = folder.name, _aside(root, folder.name)
    if aside.exists():
        _keep_if_different(aside, _opened(folder), name)
        with suppress(OSError):  # it has other tokenizers
            aside.parent.rmdir()
    elif manifest := next(_packed(root, name, MANIFEST), None):
        with suppress(TokgateError):  # a damaged manifest says nothing
            if read_manifest(manifest.parent).tokenizer_sha256 != _opened(folder).fingerprint:
                log.warning(
                    f"tokenizer {name} {IDS_CHANGED}. The old one was missing or damaged, so it "
                    "could not be kept."
                )


def _opened(folder: Path) -> Tokenizer:
    return open_stored(read_folder(folder, str(folder)))


def _keep_if_different(aside: Path, new: Tokenizer, name: str) -> None:
    old = _opened(aside)
    if old.fingerprint == new.fingerprint:
        shutil.rmtree(aside)
        return
    pairs = zip_longest(old.pieces, new.pieces[: old.vocab_size])
    if changed := sum(before != after for before, after in pairs):
        effect = f"{changed:,} of its {old.vocab_size:,} ids now stand for other pieces"
    else:
        effect = "Its pieces keep their ids, but text may now be encoded differently"
    kept = aside.with_name(f"{name}-{old.fingerprint[:8]}")
    if (aside / FROZEN).exists() or (kept / FROZEN).exists():
        advice = (
            f"run `tokgate freeze {shlex.quote(str(kept))} --output FOLDER`, and set "
            f"`{name}: {{flavor: import, path: FOLDER}}`"
        )
    else:
        advice = f"copy it, and set `{name}: {{flavor: import, path: COPY}}`"
    cause = (aside / _CAUSE).read_text()
    log.warning(
        f"tokenizer {name} {IDS_CHANGED}, because {cause}. {effect}. The old tokenizer is kept in "
        f"{kept}; to go on using it, {advice}"
    )
    if (kept / FROZEN).exists():
        shutil.rmtree(aside)
    else:
        shutil.rmtree(kept, ignore_errors=True)
        aside.rename(kept)

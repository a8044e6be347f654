"""Keeping a tokenizer that has shards when a job replaces it, and saying that its ids changed."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from tokgate.errors import EXPECTED
from tokgate.freezing.record import MODEL_CARD, file_hashes, read_frozen
from tokgate.runtime.progress import NEVER_CUT, log
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import FROZEN
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.loading import open_stored, read_folder
from tokgate.tokenizer.stored import META, RECORD_FILES

Files = dict[str, bytes]

REPLACED = "replaced"
PASSES = "proofs/passes"  # frozen.json and the model card of each tokenizer that passed last time


def has_shards(root: Path, name: str) -> bool:
    """Return whether any dataset has been packed with this tokenizer."""
    return any(any((folder / name).rglob("shard_*")) for folder in root.glob("packed/*"))


def is_copy_of(files: Mapping[str, Path], folder: Path) -> bool:
    """Return whether these files are those of the tokenizer in `folder`, as after freezing it."""
    deciding = [path for path in files.values() if path.name not in (META, FROZEN, *RECORD_FILES)]
    with suppress(OSError):
        same = [path.read_bytes() == (folder / path.name).read_bytes() for path in deciding]
        return bool(same) and all(same)
    return False


def replace_tokenizer(root: Path, name: str, files: Files, approve: Callable[[], str]) -> None:
    """Write a study's tokenizer. If another one packed its shards, warn, and keep that one.

    `approve` is asked first in that case. It returns the cause of the change, or raises an error.
    """
    folder = root / "tokenizers" / name
    with atomic_folder(folder, META) as scratch:
        for file, data in files.items():
            (scratch / file).write_bytes(data)
        if has_shards(root, name):
            _keep_if_different(root, folder, _opened(scratch), approve)


def _opened(folder: Path) -> Tokenizer:
    return open_stored(read_folder(folder, str(folder)))


def _packed_by(root: Path, name: str) -> set[str]:
    """Return the fingerprints in the manifests of a tokenizer's datasets."""
    from tokgate.pack.formats.manifest import MANIFEST, read_manifest

    found = set()
    for dataset in root.glob("packed/*"):
        if manifest := next((dataset / name).rglob(MANIFEST), None):
            with suppress(*EXPECTED):  # a damaged manifest says nothing
                found.add(read_manifest(manifest.parent).tokenizer_sha256)
    return found


def _keep_if_different(
    root: Path, folder: Path, new: Tokenizer, approve: Callable[[], str]
) -> None:
    name, old = folder.name, None
    with suppress(*EXPECTED):
        old = _opened(folder)
    packed_by = _packed_by(root, name) or ({old.fingerprint} if old else set())
    others = packed_by - {new.fingerprint}
    if old and old.fingerprint in others:
        cause = approve()
        fate = f"{_effect(old, new)}. {_keep(root, name, old)}"
    elif lost := [each for each in others if not _kept_in(root, name, each).exists()]:
        cause = approve()
        fate = f"The old one ({lost[0][:8]}) was missing or damaged, so it could not be kept."
    else:
        return
    message = f"tokenizer {name} has changed, and so will its shards, because {cause}. {fate}"
    log.warning(message, extra=NEVER_CUT)


def _effect(old: Tokenizer, new: Tokenizer) -> str:
    pairs = zip_longest(old.pieces, new.pieces[: old.vocab_size])
    if changed := sum(before != after for before, after in pairs):
        return f"{changed:,} of its {old.vocab_size:,} ids now stand for other pieces"
    return "Its pieces keep their ids, but text may now be encoded differently"


def _kept_in(root: Path, name: str, fingerprint: str) -> Path:
    return root / REPLACED / f"{name}-{fingerprint[:8]}"


def _keep(root: Path, name: str, old: Tokenizer) -> str:
    """Copy a tokenizer, with the evidence if it passed its last gate. Say how to use the copy."""
    kept, passed = _kept_in(root, name, old.fingerprint), root / PASSES / name
    files = dict(old.stored.files)
    with suppress(*EXPECTED):
        if (evidence := read_frozen(passed, name)) and evidence.files == file_hashes(files):
            files |= {file: (passed / file).read_bytes() for file in (FROZEN, MODEL_CARD)}
    if not (kept / FROZEN).exists():
        with atomic_folder(kept, META) as scratch:
            for file, data in files.items():
                (scratch / file).write_bytes(data)
    if (kept / FROZEN).exists():
        advice = f"run `tokgate freeze {shlex.quote(str(kept))} --output FOLDER`"
    else:
        advice = "copy it to a FOLDER"
    return (
        f"The old tokenizer is kept in {kept}; to go on using it, {advice}, and set "
        f"`{name}: {{flavor: import, path: FOLDER}}`"
    )

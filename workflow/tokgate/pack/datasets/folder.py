"""Changing a dataset's folder, which a training run may be reading at the time.

A shard that has not changed is left untouched. Before a shard is replaced or deleted, the files
that refer to it are removed, so that none of them ever describes a mix of old and new shards.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tokgate.pack.formats.manifest import IDS_SUFFIXES, MANIFEST, VALIDATION, Manifest, Shard
from tokgate.pack.formats.megatron import BLEND_FILES, forget_indices
from tokgate.runtime.progress import log
from tokgate.settings.stages import EXPORT_FOLDER
from tokgate.storage.atomic import atomic_file, write_if_changed
from tokgate.storage.serialization import file_sha256, readable_json
from tokgate.tokenizer.stored import TOKENIZER_CONFIG


def add_shard(prefix: Path, shard: Shard, folder: Path, place: Path) -> bool:
    """Move the shard whose files start with the path `prefix` to `place` in a dataset's folder.

    Return whether it has replaced another shard of the same name.
    """
    replaced = False
    (folder / place).mkdir(parents=True, exist_ok=True)
    for name, sha256 in shard.hashes.items():
        target = folder / place / name
        if target.exists() and file_sha256(target) == sha256:
            continue
        if target.exists() or not shard.is_named_by_content:  # a reader may know that name
            language = place.parent if place.name == VALIDATION else place
            for split in language, place:
                (folder / split / MANIFEST).unlink(missing_ok=True)
        if target.exists():
            _remove_blend_and_export(folder)
            forget_indices(target)
            replaced = True
        # Another part may be moving the same shard, and the cache may be on another file system.
        with atomic_file(target, contended=True) as scratch:
            shutil.move(prefix.with_name(prefix.name + name.removeprefix(shard.name)), scratch)
    return replaced


def switch_manifests(folder: Path, manifests: Mapping[Path, Manifest]) -> None:
    """Write a dataset's manifests, and then delete the shards that none of them lists."""
    kept = {folder / place / name for place, own in manifests.items() for name in own.file_names}
    found = (*folder.rglob(MANIFEST), *folder.rglob("shard_*"), *folder.rglob(".shard_*"))
    obsolete = [path for path in found if path not in kept and not path.is_dir()]
    if obsolete:
        _remove_blend_and_export(folder)
    for place, manifest in manifests.items():
        write_if_changed(folder / place / MANIFEST, readable_json(manifest.model_dump()))
    for path in obsolete:
        path.unlink()
        forget_indices(path)
    for place in {path.parent for path in obsolete}:
        with suppress(OSError):  # it still has files
            os.removedirs(place)
    if deleted := sum(path.suffix in IDS_SUFFIXES for path in obsolete):
        log.warning(
            f"{folder}: deleted {deleted:,} of the earlier shards, which are no longer part of "
            "the dataset; a training run that uses them has to be restarted"
        )


def _remove_blend_and_export(folder: Path) -> None:
    """Remove the blend and the exported tokenizer, which later jobs write again."""
    for name in BLEND_FILES:
        (folder / name).unlink(missing_ok=True)
    if (folder / EXPORT_FOLDER / TOKENIZER_CONFIG).exists():  # a language may have that name too
        shutil.rmtree(folder / EXPORT_FOLDER, ignore_errors=True)

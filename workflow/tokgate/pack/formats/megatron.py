"""What Megatron needs beside the shards: blend files, flags, and indices that are not stale."""

import operator
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokgate.runtime.progress import log
from tokgate.settings.stages import EXPORT_FOLDER
from tokgate.storage.atomic import write_if_changed
from tokgate.storage.serialization import digest, readable_json

DATA_PATH, VALID_DATA_PATH = "data_path.txt", "valid_data_path.txt"
DATA_ARGS, FLAGS = "data_args.json", "megatron_args.txt"
BLEND_FILES = (FLAGS, DATA_ARGS, DATA_PATH, VALID_DATA_PATH)

MAX_PREFIXES = 32766  # Megatron indexes the shards of a blend with an int16
FILES_PER_SHARD = 6  # the ids, the index and the cached sample indices, all memory-mapped
USUAL_OPEN_FILES = 1024
USUAL_CONTEXT = 8192
# Megatron rounds each shard's samples up, draws that many more from the whole blend, and allows
# each shard a surplus of 0.5% for it. That is enough from this many samples per shard.
SAMPLES_PER_SHARD = 200


class Entry(NamedTuple):
    """One shard of a blend."""

    weight: float
    tokens: int
    hashes: tuple[str, ...] = ()


Blend = Mapping[str, Entry]  # by the shard's path without its extension


def write_blend_files(
    folder: Path, root: str, train: Blend, valid: Blend, has_export: bool, with_flags: bool
) -> None:
    """Write the blends, and the flags that pass them to Megatron, which sees `folder` as `root`."""
    files = {DATA_PATH: _lines(train)}
    is_remote = "://" in root
    root = str(folder) if is_remote else root  # only the shards can be read from an object store
    if valid:
        files[VALID_DATA_PATH] = _lines(valid)
        splits = {"train": _words(train), "valid": _words(valid), "test": None}
        files[DATA_ARGS] = readable_json(splits)
        flags = [f"--per-split-data-args-path {root}/{DATA_ARGS}"]
    else:  # the default split would take a sliver of each shard, and hangs if that is empty
        flags = [f"--data-args-path {root}/{DATA_PATH}", "--split 100,0,0", "--eval-iters 0"]
    if is_remote:
        # Megatron finds what it has cached by a shard's path, so other shards need other folders.
        hashes = [entry.hashes for entry in (*train.values(), *valid.values())]
        cache = f"megatron-cache/{digest(hashes)[:12]}"
        flags += [
            "--no-mmap-bin-files",
            f"--object-storage-cache-path {cache}/shard-indices",
            f"--data-cache-path {cache}/sample-indices",
        ]
    if has_export:
        flags += [
            "--tokenizer-type HuggingFaceTokenizer",
            f"--tokenizer-model {root}/{EXPORT_FOLDER}",
        ]
    files[FLAGS] = "".join(f"{flag}\n" for flag in flags).encode()
    if not with_flags:
        files = {name: data for name, data in files.items() if name not in (FLAGS, DATA_ARGS)}
    for name, data in files.items():
        write_if_changed(folder / name, data)
    for name in set(BLEND_FILES) - files.keys():
        (folder / name).unlink(missing_ok=True)


def _words(blend: Blend) -> list[str]:
    return [word for prefix, entry in blend.items() for word in (f"{entry.weight:.10g}", prefix)]


def _lines(blend: Blend) -> bytes:
    return "".join(f"{entry.weight:.10g} {prefix}\n" for prefix, entry in blend.items()).encode()


def blend_warnings(train: Blend, valid: Blend, tokens: int) -> Iterator[str]:
    """Yield the ways in which Megatron may fail on these blends, when training on `tokens`."""
    if (shards := max(len(train), len(valid))) > MAX_PREFIXES:
        yield (
            f"Megatron blends at most {MAX_PREFIXES:,} shards, and there are {shards:,}; raise "
            "`shard_bytes`"
        )
    elif (files := FILES_PER_SHARD * (len(train) + len(valid))) > USUAL_OPEN_FILES:
        yield (
            f"Megatron keeps up to {files:,} files open for these shards; raise `shard_bytes`, or "
            "raise `ulimit -n` for training"
        )
    is_short_run = tokens < SAMPLES_PER_SHARD * len(train) * USUAL_CONTEXT
    for name, blend in {"training": train if is_short_run else {}, "validation": valid}.items():
        safe = SAMPLES_PER_SHARD * len(blend)
        drawn = ((safe + len(blend)) * entry.weight + 1 for entry in blend.values())
        sizes = (entry.tokens / USUAL_CONTEXT for entry in blend.values())
        if len(blend) > 1 and any(map(operator.gt, drawn, sizes)):
            yield (
                f"the {name} shards are small, so Megatron may raise an IndexError if it takes "
                f"fewer than {safe:,} {name} samples in all; for N samples, set "
                f"--mid-level-dataset-surplus to {len(blend)} / N"
            )


def forget_indices(shard_file: Path) -> None:
    """Delete the sample indices that Megatron has cached beside a shard.

    Megatron finds them by the shard's path alone, so it would apply them to new contents.
    """
    prefix = shard_file.with_suffix("")
    shutil.rmtree(prefix / "cache", ignore_errors=True)
    with suppress(OSError):
        prefix.rmdir()


def warn_of_cached_indices(folder: Path) -> None:
    """Warn that shards have new contents under old names, while a cache elsewhere may remain."""
    log.warning(
        f"{folder}: shards were replaced under their old names; if Megatron has read them with "
        "--data-cache-path, empty that folder"
    )

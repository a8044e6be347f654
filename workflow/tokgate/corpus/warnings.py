"""Warnings about a corpus: held-out text that leaked into it, and replicates that overlap."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tokgate.errors import abbreviated
from tokgate.storage.tables import Row
from tokgate.text.columnar import text_column_bytes
from tokgate.text.fetching import has_random_access
from tokgate.text.files import TextFile

MOST_OF_THE_SOURCE = 0.5

Files = Mapping[str, Sequence[TextFile]]  # by language


def corpus_warnings(
    manifest: Sequence[Row], is_replicate: bool, files: Files | None = None
) -> Iterator[str]:
    """Yield the warnings about a corpus, given the rows of its manifest.

    `is_replicate` says that it is a second or later sample. `files` are the source files that it
    was sampled from.
    """
    for split in "eval", "dev":
        leaks = {row["language"]: row[f"{split}_leaked"] for row in manifest}
        if leaky := [language for language, count in leaks.items() if count]:
            yield (
                f"it contains {sum(leaks.values()):,} of the {split} sentences "
                f"({abbreviated(leaky)}); leave out `decontaminate: false` to drop the lines or "
                "documents that contain them"
            )
    if is_replicate:
        yield from replicate_warnings(manifest, files)


def replicate_warnings(manifest: Sequence[Row], files: Files | None = None) -> Iterator[str]:
    """Yield warnings about languages whose replicates would contain mostly the same text."""
    most, from_the_start = [], []
    for row in (row for row in manifest if row["bytes"]):
        own, size = (files or {}).get(row["language"], []), row.get("source_bytes")
        if size is None:  # the source was read only as far as the budget
            size = sum(map(_text_bytes, own))
            if any(f.is_url and f.format != "parquet" and not has_random_access(f) for f in own):
                from_the_start.append(row["language"])
        if size and row["bytes"] > MOST_OF_THE_SOURCE * size:
            most.append(row["language"])
    effect = (
        "so its replicates are nearly identical there and the confidence intervals are too narrow"
    )
    if most:
        yield f"it uses most of the available text in {abbreviated(most)}, {effect}"
    if from_the_start:
        yield (
            f"the files of {abbreviated(from_the_start)} can only be read from their start, "
            f"{effect}; use a plain local path, Parquet files, or uncompressed line-based files "
            "under file://"
        )


def _text_bytes(file: TextFile) -> float:
    """Estimate how much text a file holds, where that takes no download and no decompression."""
    if file.disk_path and file.format == "parquet":
        return text_column_bytes(file)
    return file.size if has_random_access(file) else math.inf

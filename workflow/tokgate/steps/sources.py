"""Turning a config's sources into files: to read them, and to hash them."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tokgate.errors import abbreviated
from tokgate.runtime.progress import log
from tokgate.settings.source import Source
from tokgate.settings.stages import Selection
from tokgate.storage.serialization import file_sha256
from tokgate.text.files import TextFile, require_languages
from tokgate.text.listing import Listings

FilesOf = Callable[[Source], list[TextFile]]

FIRST_BYTES = 4096  # two files are read in full only if their sizes and this many bytes agree


def hashed_text(
    listings: Listings, text: list[Source], languages: list[str] | None
) -> dict[str, Path]:
    """Find the files that a step hashes, in these languages or in all. A record covers the rest."""
    found = (listing for listing in map(listings, text) if not listing.needs_record)
    files = [file for listing in found for file in listing.on_disk_if_any()]
    return {f.path: Path(f.path) for f in files if languages is None or f.language in languages}


def text_files(
    listings: Listings, sources: Sequence[Source], needed: Sequence[str], split: str = "train"
) -> list[TextFile]:
    """Return the files that a job reads, and require that the `needed` languages are among them."""
    files = [file for source in sources for file in listings(source).files(split)]
    warn_of_repeats(files)
    require_languages(needed, (file.language for file in files), sources)
    return files


def dataset_files(
    files_of: FilesOf,
    text: Sequence[Source],
    languages: Sequence[str],
    selections: Sequence[Selection] | None,
) -> list[TextFile]:
    """Return the files of a dataset, sorted by the folder that their shards go to.

    That folder takes the place of each file's `language`. It is `<source>/<lang>` if the dataset
    has `selections`, and then `text` is all their text.
    """
    chosen: list[TextFile] = []
    found: set[str] = set()
    groups = [(f"{each.name}/", each.text, each.languages) for each in selections or ()]
    for prefix, sources, stated in groups or [("", list(text), list(languages))]:
        files = [file for source in sources for file in files_of(source)]
        own = {file.language for file in files}
        wanted = stated or [language for language in languages if language in own] or languages
        require_languages(wanted, own, sources)
        chosen += [replace(f, language=prefix + f.language) for f in files if f.language in wanted]
        found |= own
    require_languages(languages, found, text)
    return sorted(chosen, key=lambda file: file.language)


def warn_of_repeats(files: Sequence[TextFile]) -> None:
    """Warn if the same text is among the files more than once."""
    places = (os.path.realpath(file.disk_path) if file.disk_path else file.path for file in files)
    counts = Counter(zip(places, (file.reading.field for file in files), strict=True))
    if twice := [path for (path, _), count in counts.items() if count > 1]:
        log.warning(
            "several sources or links point to %s, so that text is used more than once",
            abbreviated(twice),
        )
    if copies := _copies(files):
        log.warning(
            "the source contains the same text more than once: %s",
            abbreviated(
                [f"{copy} is a copy of {first}" for first, *rest in copies for copy in rest]
            ),
        )


def _copies(files: Sequence[TextFile]) -> list[list[Path]]:
    """Return the groups of different files on disk that have the same language and bytes."""
    alike: dict[Hashable, list[Path]] = {}
    for file in files:
        if file.size and file.disk_path:
            key = file.language, file.size, file.reading.field
            alike.setdefault(key, []).append(Path(file.disk_path))
    groups = [[*{p.resolve(): p for p in same}.values()] for same in alike.values() if same[1:]]
    return _agreeing(_agreeing(groups, _first_bytes), file_sha256)


def _agreeing(groups: Iterable[list[Path]], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    """Divide each group by `key`, and leave out the files that are then alone."""
    found: dict[Hashable, list[Path]] = {}
    for number, group in enumerate(groups):
        for path in group if len(group) > 1 else ():
            found.setdefault((number, key(path)), []).append(path)
    return [group for group in found.values() if len(group) > 1]


def _first_bytes(path: Path) -> int:
    with path.open("rb") as file:
        return hash(file.read(FIRST_BYTES))

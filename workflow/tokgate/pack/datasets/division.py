"""Dividing a dataset's files into parts, by a number of parts or by a size for each."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from tokgate.errors import TokgateError
from tokgate.storage.serialization import digest
from tokgate.text.files import TextFile

SLIVER = 0.02  # a file is not split within this share of a part from its ends: no tiny shards
BYTES_PER_TOKEN = 10  # an upper bound for ordinary text
MAX_CUTS = 100_000


def divide(files: Sequence[TextFile], parts: int, fewest_tokens: int = 0) -> list[list[TextFile]]:
    """Return the files, or byte ranges of files, that each part should pack.

    A file that cannot be split goes to the part that contains its midpoint, so a part may be empty.
    No file is split so near either end that the remainder might have under `fewest_tokens` tokens.

    The files are treated as one long sequence of bytes, language by language, and each part takes
    an equal range. So the parts, in order, hold each language's documents in its source's order.
    """
    total = max(sum(file.size for file in files), 1)
    sliver = max(SLIVER * total / parts, BYTES_PER_TOKEN * fewest_tokens)
    found: list[list[TextFile]] = [[] for _ in range(parts)]
    before = 0
    for file in files:
        crossed = range(before * parts // total + 1, (before + file.size) * parts // total + 1)
        cuts = (
            [number * total // parts - before for number in crossed] if file.is_splittable else []
        )
        edges = [0, *(cut for cut in cuts if sliver < cut < file.size - sliver), file.size]
        for start, stop in pairwise(edges):
            part = min((2 * before + start + stop) * parts // (2 * total), parts - 1)
            found[part].append(replace(file, span=(start, stop)) if len(edges) > 2 else file)
        before += file.size
    return found


def divide_by_size(
    files: Sequence[TextFile], size: int, fewest_tokens: int = 0
) -> dict[str, list[TextFile]]:
    """Return parts of about `size` bytes, by names that stay the same when other files change.

    Each folder is divided on its own, so a new folder adds parts and changes none.
    """
    if sum(file.size // size for file in files if file.is_splittable) > MAX_CUTS:
        raise TokgateError(
            f"`part_bytes: {size}` would cut the files into over {MAX_CUTS:,} parts; raise it"
        )
    folders: dict[tuple[str, str, str], list[TextFile]] = {}
    for file in files:
        key = file.language, posixpath.dirname(file.path), file.reading.model_dump_json()
        folders.setdefault(key, []).append(file)
    parts: dict[str, list[TextFile]] = {}
    for own in folders.values():
        for part in _with_tiny_joined(_groups(own, size), BYTES_PER_TOKEN * fewest_tokens):
            first = part[0]
            name = digest([first.language, first.path, first.span[0] if first.span else 0])
            while name in parts:  # the config lists this file twice, perhaps for another field
                name = digest(name)
            parts[name] = part
    return parts


def _groups(files: Sequence[TextFile], size: int) -> Iterator[list[TextFile]]:
    """Cut the large files of one folder, and group the small ones between them.

    A group ends after a file with a probability of that file's share of `size`. A hash of its name
    decides, so no boundary depends on any other file, and the groups have `size` bytes on average.
    """
    group: list[TextFile] = []
    for file in files:
        if file.size < size:
            group.append(file)
            if int(digest(posixpath.basename(file.path)), 16) * size >= file.size * 16**16:
                continue
        if group:
            yield group
            group = []
        if file.size >= size:
            last = file.size - int(SLIVER * size) if file.is_splittable else 0
            edges = [0, *range(size, last, size), file.size]
            for span in pairwise(edges):
                yield [replace(file, span=span) if len(edges) > 2 else file]
    if group:
        yield group


def _with_tiny_joined(parts: Iterable[list[TextFile]], fewest_bytes: int) -> list[list[TextFile]]:
    """Join each part that may have too few tokens for a shard to the one before it, or after it."""
    joined: list[list[TextFile]] = []
    for part in parts:
        if joined and min(stored_bytes(joined[-1]), stored_bytes(part)) < fewest_bytes:
            joined[-1] += part
        else:
            joined.append(part)
    return joined


def stored_bytes(part: Sequence[TextFile]) -> int:
    """Return the total size in bytes of a part's files and byte ranges, as stored."""
    return sum(file.span[1] - file.span[0] if file.span else file.size for file in part)

"""Dividing a dataset's files among its parts, by their stored sizes alone.

The files lie end to end, language by language, and each part takes an equal stretch. So the parts,
in order, hold each language's documents in the order of its source.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tokgate.text.files import TextFile

SLIVER = 0.02  # of a part; a cut this near a file's end moves there, and leaves no tiny shard
BYTES_PER_TOKEN = 10  # more than any usual text has


def divide(files: Sequence[TextFile], parts: int, fewest_tokens: int = 0) -> list[list[TextFile]]:
    """A file that cannot be cut goes to the part that holds its middle. A part may be empty."""
    total = max(sum(file.size for file in files), 1)
    sliver = max(SLIVER * total / parts, BYTES_PER_TOKEN * fewest_tokens)
    found: list[list[TextFile]] = [[] for _ in range(parts)]
    before = 0
    for file in files:
        crossed = range(before * parts // total + 1, (before + file.size) * parts // total + 1)
        cuts = [number * total // parts - before for number in crossed] if file.can_be_cut else []
        edges = [0, *(cut for cut in cuts if sliver < cut < file.size - sliver), file.size]
        for start, stop in pairwise(edges):
            part = min((2 * before + start + stop) * parts // (2 * total), parts - 1)
            found[part].append(replace(file, span=(start, stop)) if len(edges) > 2 else file)
        before += file.size
    return found


def stored_bytes(part: Sequence[TextFile]) -> int:
    return sum(file.span[1] - file.span[0] if file.span else file.size for file in part)

"""The frequent substrings of a set of words, found a length at a time."""

from collections.abc import Iterator, Mapping

import numpy as np


def frequent_substrings(
    words: Mapping[str, int], longest: int, fewest: int
) -> Iterator[tuple[str, int]]:
    """Substrings of two or more characters seen `fewest` times, by characters covered.

    A substring is only as frequent as its prefix, so each length extends the last one's survivors.
    """
    text = "\0".join(words) + "\0"
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    weights = np.repeat(np.fromiter(words.values(), np.float64), [len(word) + 1 for word in words])
    starts = np.flatnonzero(codes)
    kinds = codes[starts].astype(np.int64)
    found = []
    for length in range(2, longest + 1):
        following = codes[starts + length - 1]
        starts, kinds, following = (array[following != 0] for array in (starts, kinds, following))
        distinct, kinds = np.unique(kinds << 21 | following, return_inverse=True)
        counts = np.bincount(kinds, weights[starts], len(distinct)).astype(np.int64)
        example = np.empty(len(distinct), np.int64)
        example[kinds] = starts
        kept = counts >= fewest
        found.append(np.column_stack([example, np.full(len(kept), length), counts])[kept])
        starts, kinds = starts[kept[kinds]], kinds[kept[kinds]]
    rows = np.concatenate(found) if found else np.empty((0, 3), np.int64)
    for row in np.argsort(-rows[:, 1] * rows[:, 2], kind="stable"):
        start, length, count = rows[row].tolist()
        yield text[start : start + length], count

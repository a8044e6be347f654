"""Building blocks of byte-level BPE: byte aliases, pre-tokenizer patterns and merging by rank.

An *alias* is the printable character that stands for a byte in a GPT-2-style vocabulary. Visible
ASCII characters stand for themselves, while a space is `Ġ` and a newline is `Ċ`.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_ORDER = _PRINTABLE + sorted(set(range(256)) - set(_PRINTABLE))  # id order, as in GPT-2
ALIASES = [chr(byte) for byte in _PRINTABLE] + [
    chr(0x100 + n) for n in range(256 - len(_PRINTABLE))
]
_TO_LATIN1 = dict.fromkeys(range(256), 0xFFFF) | dict(
    zip(map(ord, ALIASES), BYTE_ORDER, strict=True)
)
_FROM_LATIN1 = dict(zip(BYTE_ORDER, ALIASES, strict=True))

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_BETWEEN_SUPERWORDS = r"| ?[^\s\p{L}\p{M}\p{N}]{2,}[\r\n/]*| +(?!\S)"
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "o200k": (
        f"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "qwen35": (
        rf"{_CONTRACTION[:-1]}|{_PREFIX}[\p{{L}}\p{{M}}]+|\p{{N}}"
        r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "superwords": r"\p{N}{1,3}" + _BETWEEN_SUPERWORDS,
    "superwords, single digits": r"\p{N}" + _BETWEEN_SUPERWORDS,
    "whitespace": r"\w+|[^\w\s]+",
}
LLAMA3_PATTERN = (
    rf"{_CONTRACTION[:-1]}|{_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_PATTERNS = (  # applied one after another
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace(r"\p{N}{1,3}", r"\p{N}")
NAMED_PATTERNS = {
    "gpt2": PATTERNS["gpt2"],
    "o200k": PATTERNS["o200k"],
    "llama3": LLAMA3_PATTERN,
    "qwen2": QWEN2_PATTERN,
    "qwen35": PATTERNS["qwen35"],
}
# `split: marks` puts this in place of `\p{L}+`. A mark that follows no letter, such as an emoji's
# variation selector, is split as before.
LETTERS_WITH_MARKS = r"\p{L}[\p{L}\p{M}]*"
DIGITS = {"single": 1, "three": 3}  # the maximum number of digits in a word


def with_escapes(pattern: str) -> str:
    """Write a pattern's line breaks as escapes, as the patterns here have them."""
    return pattern.replace("\r", r"\r").replace("\n", r"\n")


def digit_pattern(digits: str) -> str:
    """Return the regex that splits numbers into single digits, or into groups of up to three."""
    return r"\p{N}" if digits == "single" else r"\p{N}{1,3}"


# Each pre-tokenizer pattern combined with `digit_pattern`, since tiktoken takes only one regex.
DIGIT_PATTERNS = {
    (split, digits): PATTERNS[split].replace(numbers, before + digit_pattern(digits))
    for split, numbers, before in [
        ("gpt2", r" ?\p{N}+", r" (?=\p{N})|"),
        ("o200k", r"\p{N}{1,3}", ""),
    ]
    for digits in DIGITS
} | {("qwen35", "single"): PATTERNS["qwen35"]}
# These patterns are known to match every character, so they drop no text.
COVERING_PATTERNS = PATTERNS["gpt2"], PATTERNS["o200k"], *DIGIT_PATTERNS.values()

Ranks = Mapping[tuple[int, int], tuple[int, int]]  # pair -> (rank, id)


def alias(data: bytes) -> str:
    """Write bytes as their aliases: `b" hi"` becomes `"Ġhi"`."""
    return data.decode("latin-1").translate(_FROM_LATIN1)


def unalias(text: str) -> bytes | None:
    """Return the bytes that a string of aliases stands for, or None if it has other characters."""
    try:
        return text.translate(_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def unalias_all(texts: Sequence[str]) -> list[bytes | None]:
    """Return `unalias` of each text, several times faster than a call for each."""
    table = np.full(0x200, 0xFFFF, np.uint16)
    table[[*map(ord, ALIASES)]] = BYTE_ORDER
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    values = table.take(codes, mode="clip")
    data, bounds = values.astype(np.uint8).tobytes(), [0, *accumulate(map(len, texts))]
    found: list[bytes | None] = [data[start:end] for start, end in pairwise(bounds)]
    for index in np.searchsorted(bounds, np.flatnonzero(values > 0xFF), side="right").tolist():
        found[index - 1] = None
    return found


def merge_by_rank(ids: Sequence[int], ranks: Ranks, stop_at: int | None = None) -> list[int]:
    """Apply BPE merges to the ids of one word, in O(n log n) time.

    The pair with the lowest rank is merged first, with ties going to the leftmost, until no pair is
    left in `ranks`. Merging stops early, just before it would produce the id `stop_at`.

    For example, with `ranks = {(2, 3): (0, 7), (1, 2): (1, 8)}`, `[1, 2, 3]` becomes `[1, 7]`.
    """
    tokens = [*ids, -1]  # -1 ends the word, serves as index -1, and marks merged-away places
    after = list(range(1, len(tokens) + 1))
    before = list(range(-1, len(tokens)))
    heap = [(ranks[pair], at) for at, pair in enumerate(pairwise(tokens)) if pair in ranks]
    heapq.heapify(heap)
    while heap:
        merge, at = heapq.heappop(heap)
        if ranks.get((tokens[at], tokens[after[at]])) != merge:
            continue
        if merge[1] == stop_at:
            break
        gone = after[at]
        tokens[at], tokens[gone] = merge[1], -1
        after[at] = after[gone]
        before[after[at]] = at
        for left, right in (before[at], at), (at, after[at]):
            if new := ranks.get((tokens[left], tokens[right])):
                heapq.heappush(heap, (new, left))
    return [token for token in tokens if token >= 0]


def last_merge(piece: str, ranks: Mapping[str, float]) -> tuple[str, str] | None:
    """Return the pair that is merged to make `piece`, or None if no merge makes it.

    This recovers the merges of tiktoken and SentencePiece, which rank tokens and merge any pair
    that spells one. The merges inside a token happen in the same order in every text, so only one
    pair ever makes it. For example, if "bc" ranks before "ab", "abc" is made from ("a", "bc").
    """
    parts = list(piece)
    while len(parts) > 2:
        found = [ranks.get(left + right, math.inf) for left, right in pairwise(parts)]
        if (best := min(found)) == math.inf:
            return None
        at = found.index(best)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return (parts[0], parts[1]) if len(parts) == 2 else None

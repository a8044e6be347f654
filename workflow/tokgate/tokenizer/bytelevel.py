"""Byte-level BPE: byte aliases, split patterns, merging by rank, and its tokenizer.json."""

import heapq
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_ORDER = _PRINTABLE + sorted(set(range(256)) - set(_PRINTABLE))  # GPT-2's, and our ids'
ALIASES = [chr(byte) for byte in _PRINTABLE] + [
    chr(0x100 + n) for n in range(256 - len(_PRINTABLE))
]
_TO_LATIN1 = dict.fromkeys(range(256), 0xFFFF) | dict(
    zip(map(ord, ALIASES), BYTE_ORDER, strict=True)
)

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "o200k": (
        f"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "whitespace": r"\w+|[^\w\s]+",
}
COVERING_PATTERNS = PATTERNS["gpt2"], PATTERNS["o200k"]  # known to match every character
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}"  # what `regex` means by \w

Ranks = Mapping[tuple[int, int], tuple[int, int]]  # pair -> (rank, id)


def unalias(text: str) -> bytes | None:
    """None if `text` is not written in aliases."""
    try:
        return text.translate(_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def merge_by_rank(ids: Sequence[int], ranks: Ranks) -> list[int]:
    """Merge the best-ranked pair, leftmost first, until none is left; in n log n time."""
    tokens = [*ids, -1]  # -1 ends the word, serves as index -1, and marks merged-away places
    after = list(range(1, len(tokens) + 1))
    before = list(range(-1, len(tokens)))
    heap = [(ranks[pair], at) for at, pair in enumerate(pairwise(tokens)) if pair in ranks]
    heapq.heapify(heap)
    while heap:
        merge, at = heapq.heappop(heap)
        if ranks.get((tokens[at], tokens[after[at]])) != merge:
            continue
        gone = after[at]
        tokens[at], tokens[gone] = merge[1], -1
        after[at] = after[gone]
        before[after[at]] = at
        for left, right in (before[at], at), (at, after[at]):
            if new := ranks.get((tokens[left], tokens[right])):
                heapq.heappush(heap, (new, left))
    return [token for token in tokens if token >= 0]


def byte_level_step(*, use_regex: bool = False) -> dict[str, Any]:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": use_regex,
    }


def added_token(content: str, index: int, *, special: bool = True) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": content, **flags, "special": special}


def classic_document(model: dict[str, Any], specials: Mapping[str, int]) -> dict[str, Any]:
    """A tokenizer.json of version 1.0, which tokenizers 0.23 and 1.x both read."""
    steps = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")
    added = [added_token(name, index) for name, index in specials.items()]
    return {"version": "1.0", **dict.fromkeys(steps), "added_tokens": added, "model": model}


def bpe_model(vocab: Mapping[str, int], merges: Sequence[Any], **options: Any) -> dict[str, Any]:
    unset = dict.fromkeys(
        ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")
    )
    off = dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
    return {"type": "BPE", **unset, **off, **options, "vocab": vocab, "merges": merges}


def replace_step(pattern: str, content: str, kind: str = "Regex") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def bpe_document(
    specials: Sequence[str], merges: Sequence[tuple[str, str]], split: str
) -> dict[str, Any]:
    """The tokenizer.json of a trained `bpe` or `pa`; `merges` are in aliases."""
    pieces = [*specials, *ALIASES, *(left + right for left, right in merges)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    document = classic_document(bpe_model(vocab, merges), {name: vocab[name] for name in specials})
    document["decoder"] = byte_level_step()
    if split in ("gpt2", "none"):
        document["pre_tokenizer"] = byte_level_step(use_regex=split == "gpt2")
        return document
    pattern = PATTERNS.get(split) or split.removeprefix("regex:")
    if split == "whitespace":
        # tokenizers 1.x refuses Whitespace followed by ByteLevel with a prefix space, so
        # normalisers put one space before each word, and the split is at those spaces.
        pattern = " [^ ]+"
        steps = [
            replace_step(rf"(?<=[{_WORD}])(?=[^{_WORD}])|(?<=[^{_WORD}])(?=[{_WORD}])", " "),
            replace_step(r"\s+", " "),
            {"type": "Strip", "strip_left": True, "strip_right": True},
            {"type": "Prepend", "prepend": " "},
        ]
        document["normalizer"] = {"type": "Sequence", "normalizers": steps}
        unprefix = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        document["decoder"] = {"type": "Sequence", "decoders": [byte_level_step(), unprefix]}
    cut = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [cut, byte_level_step()]}
    return document

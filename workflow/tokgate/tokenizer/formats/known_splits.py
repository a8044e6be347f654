"""Recognising the pre-tokenizers of a tokenizer.json that the compiled BPE encoder can run.

To add a pattern, name it in `NAMED_PATTERNS` and in `NAMED_SPLITS`, and give `kernels/scanning.py`
a function that finds the end of its words.
"""

from typing import Any

from tokgate.kernels.splits import DEEPSEEK, NAMED_SPLITS, Split
from tokgate.tokenizer.formats.byte_level import (
    DEEPSEEK_PATTERNS,
    DIGIT_PATTERNS,
    DIGITS,
    LETTERS_WITH_MARKS,
    NAMED_PATTERNS,
    PATTERNS,
    digit_pattern,
    with_escapes,
)
from tokgate.tokenizer.formats.components import split_step, steps

_NAMED = NAMED_PATTERNS | {name: PATTERNS[name] for name in PATTERNS if name != "whitespace"}
_WITHOUT_MARKS = {pattern: NAMED_SPLITS[name] for name, pattern in _NAMED.items()} | {
    pattern: NAMED_SPLITS[name]._replace(digits=DIGITS[digits])
    for (name, digits), pattern in DIGIT_PATTERNS.items()
}
KNOWN_PATTERNS = {
    pattern.replace(r"\p{L}+", LETTERS_WITH_MARKS): split._replace(marks=True)
    for pattern, split in _WITHOUT_MARKS.items()
} | _WITHOUT_MARKS
SINGLE_DIGITS = {"type": "Digits", "individual_digits": True}


def _with_escapes(step: dict[str, Any]) -> dict[str, Any]:
    pattern = step.get("pattern", {}).get("Regex")
    return step | {"pattern": {"Regex": with_escapes(pattern)}} if pattern else step


def known_split(document: dict[str, Any]) -> Split | None:
    """Return how a byte-level tokenizer.json splits text, or None if no kernel does the same."""
    found = list(steps(document.get("pre_tokenizer")))
    if not found or found[-1]["type"] != "ByteLevel":
        return None
    if found[-1].get("add_prefix_space"):
        return None
    if found.pop().get("use_regex", True):
        found.append(split_step(NAMED_PATTERNS["gpt2"]))
    if [_with_escapes(step) for step in found] == [*map(split_step, DEEPSEEK_PATTERNS)]:
        return Split(DEEPSEEK, isolated_digits=3)
    firsts = [(SINGLE_DIGITS, 1), *((split_step(digit_pattern(d)), n) for d, n in DIGITS.items())]
    isolated_digits = next((most for step, most in firsts if [step] == found[:1]), 0)
    patterns = [([split_step(pattern)], split) for pattern, split in KNOWN_PATTERNS.items()]
    for rest, split in ([], NAMED_SPLITS["none"]), *patterns:
        if rest == found[bool(isolated_digits) :]:
            return split._replace(isolated_digits=isolated_digits)
    return None

"""Change a base tokenizer's pre-tokenizer so that combining marks stay with their letters.

Patterns such as GPT-2's split a word at every combining mark, which breaks up words in the Indic
scripts and in Thai. `split: marks` edits the pattern, and `split: qwen35` replaces it.
"""

import re
from typing import Any

from tokgate.errors import TokgateError
from tokgate.tokenizer.formats.byte_level import LETTERS_WITH_MARKS, PATTERNS
from tokgate.tokenizer.formats.components import byte_level_step, split_step, steps

# Finds `\p{L}+` in a pattern. Character classes and other escapes are matched only to skip them.
_LETTERS = re.compile(r"(\\p\{L\}\+)|\\.|\[\^?\]?(?:\\.|[^\]])*\]", re.DOTALL)


def resplit(document: dict[str, Any], split: str, origin: str) -> dict[str, Any]:
    """Return a byte-level tokenizer.json with the pre-tokenizer that `split` asks for."""
    if split == "keep":
        return document
    return (with_marks if split == "marks" else _with_qwen35)(document, origin)


def _with_qwen35(document: dict[str, Any], origin: str) -> dict[str, Any]:
    """Return a tokenizer.json that pre-tokenizes and merges as llama.cpp does for `qwen35`.

    That includes turning off `ignore_merges`, with which Llama 3 looks up whole words first.
    """
    if any(step.get("add_prefix_space") for step in steps(document["pre_tokenizer"])):
        raise TokgateError(f"`split: qwen35` cannot be applied: {origin} sets add_prefix_space")
    splits = [split_step(PATTERNS["qwen35"]), byte_level_step()]
    return document | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "model": document["model"] | {"ignore_merges": False},
    }


def with_marks(document: dict[str, Any], origin: str) -> dict[str, Any]:
    r"""Return a tokenizer.json in whose patterns each `\p{L}+` also takes combining marks.

    The same `document` is returned if its patterns keep marks already. `origin` names it in errors.
    """
    before = []
    for step in steps(document["pre_tokenizer"]):
        if step["type"] == "ByteLevel" and step.get("use_regex", True):
            before += [split_step(PATTERNS["gpt2"]), step | {"use_regex": False}]
        else:
            before.append(step)
    after = [_joining_marks(step) for step in before]
    patterns = [step["pattern"].get("Regex", "") for step in before if step["type"] == "Split"]
    if after == before and not any(r"\p{L}" in p and r"\p{M}" not in p for p in patterns):
        return document
    if after == before:
        raise TokgateError(
            f"`split: marks` cannot be applied: the pre-tokenizer pattern of {origin} has no "
            f"`\\p{{L}}+` to add combining marks to"
        )
    if any(step.get("add_prefix_space") for step in after):
        raise TokgateError(
            f"`split: marks` cannot be applied: {origin} sets add_prefix_space, which with the "
            "new pattern would put a space before every word"
        )
    return document | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": after}}


def _joining_marks(step: dict[str, Any]) -> dict[str, Any]:
    if step["type"] != "Split" or "Regex" not in step["pattern"]:
        return step
    pattern = _LETTERS.sub(lambda m: LETTERS_WITH_MARKS if m[1] else m[0], step["pattern"]["Regex"])
    return step | {"pattern": {"Regex": pattern}}

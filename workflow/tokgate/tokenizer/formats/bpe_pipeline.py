"""Recognising the BPE tokenizers that the compiled encoder can run, and what it has to do for each.

Importing this module does not load numba.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tokgate.kernels.splits import CUTS, Split
from tokgate.tokenizer.base import NotCompiledError
from tokgate.tokenizer.formats.byte_level import alias
from tokgate.tokenizer.formats.components import adds_a_space, replace_step, steps
from tokgate.tokenizer.formats.inspection import IN_UTF8, is_byte_level
from tokgate.tokenizer.formats.known_splits import SINGLE_DIGITS, known_split

Document = dict[str, Any]
Tokens = dict[bytes, int]  # ids by their text

SPACE_MARK = "▁"
_FLAGS = ("lstrip", "rstrip", "single_word")
_LITERAL = r"(?:[^\\.^$|?*+()\[\]{}]|\\[\\.^$|?*+()\[\]{}])+"


class Prefix(NamedTuple):
    """Where a space is put before text."""

    where: Literal["text", "part"]  # only at the start of a text, or also after each added token
    if_spaced: bool  # whether text that already begins with a space gets one


class Pipeline(NamedTuple):
    """What happens to a text before its words are merged. The first five fields are in order.

    In SentencePiece BPE, a space stands for ▁ throughout.
    """

    added: Tokens
    nfc: bool
    prefix: Prefix | None
    added_later: Tokens  # those that are matched in the normalised text
    split: Split
    digits_step: bool = False  # whether `tokenizers`' Digits step decides what a digit is
    left_to_library: frozenset[bytes] = frozenset()  # no text with one of these may be given to it


def pipeline_of(document: Document, specials: Iterable[str] = ()) -> Pipeline:
    """Return the pipeline of a tokenizer.json, or raise `NotCompiledError`.

    Text must not encode to one of the `specials`, even if it is an ordinary piece of the model.
    """
    model = document["model"]
    if "merges" not in model:
        raise NotCompiledError("it is a tokenizer.json whose model is not BPE")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise NotCompiledError("its pieces mark the inside or the end of a word")
    if is_byte_level(document):
        return _byte_level(document)
    return _sentencepiece_style(document, specials)


def _byte_level(document: Document) -> Pipeline:
    normalizers = {step["type"] for step in steps(document.get("normalizer"))}
    if others := sorted(normalizers - {"NFC"}):
        raise NotCompiledError(f"its normaliser has a {others[0]} step")
    if not (split := known_split(document)):
        raise NotCompiledError("its pre-tokenizer is not one that tokgate knows")
    missing = {bytes([b]) for b in IN_UTF8 if alias(bytes([b])) not in document["model"]["vocab"]}
    simple, others_left = _added_tokens(document)
    later = [token for token in simple if token.get("normalized")]
    matched_later = (
        t for t in document["added_tokens"] if t.get("normalized") and not t["special"]
    )
    if normalizers and (
        missing or any(t not in later or not t["content"].isascii() for t in matched_later)
    ):
        raise NotCompiledError("NFC could give it a byte or an added token that needs the library")
    return Pipeline(
        added=_ids(token for token in simple if not token.get("normalized")),
        nfc=bool(normalizers),
        prefix=None,
        added_later=_ids(later),
        split=split,
        digits_step=SINGLE_DIGITS in steps(document["pre_tokenizer"]),
        left_to_library=frozenset([*missing, *map(str.encode, others_left)]),
    )


def _added_tokens(document: Document) -> tuple[list[Document], list[str]]:
    """Return the added tokens that match just their own text, and those left to the library.

    A special token is not matched, but the library finds it first, and it can hide another.
    """
    tokens = [token for token in document["added_tokens"] if token["content"]]
    simple = [t for t in tokens if not (t["special"] or any(map(t.get, _FLAGS)))]
    matched = {token["content"] for token in simple}
    others = (t["content"] for t in tokens if matched or not t["special"])
    return simple, [text for text in others if text not in matched]


def _ids(tokens: Iterable[Document]) -> Tokens:
    return {token["content"].encode(): token["id"] for token in tokens}


def _sentencepiece_style(document: Document, specials: Iterable[str]) -> Pipeline:
    model = document["model"]
    needed = {SPACE_MARK, *(f"<0x{byte:02X}>" for byte in range(256))}
    if not (model.get("byte_fallback") and model["vocab"].keys() >= needed):
        raise NotCompiledError("it is neither byte-level nor has byte fallback")
    prefix, splits = _spacing(document)
    user_defined, spelt_apart = _literal_splits(splits, model)
    simple, left = _added_tokens(document)
    left += [t["content"] for t in document["added_tokens"] if t["special"] or t.get("normalized")]
    # Normalising could put a space before such a token's text, or turn its spaces into ▁.
    spaced = {
        text.replace(SPACE_MARK, " ").strip(" ") or " " for text in [*left, *specials, *spelt_apart]
    }
    return Pipeline(
        added=_ids(t for t in simple if not t.get("normalized") and SPACE_MARK not in t["content"]),
        nfc=False,
        prefix=prefix,
        added_later=with_spaces(user_defined),
        split=Split(CUTS),
        left_to_library=frozenset(map(str.encode, [SPACE_MARK, *spaced])),
    )


def with_spaces(pieces: Mapping[str, int]) -> Tokens:
    """Spell pieces with spaces. One that has a real space never matches, and is left out."""
    usable = (item for item in pieces.items() if " " not in item[0])
    return {piece.replace(SPACE_MARK, " ").encode(): index for piece, index in usable}


def _spacing(document: Document) -> tuple[Prefix | None, list[Document]]:
    """Return the prefix space, and the steps that follow the marking of spaces."""
    normalizers, splits = (list(steps(document.get(k))) for k in ("normalizer", "pre_tokenizer"))
    prepend = {"type": "Prepend", "prepend": SPACE_MARK}
    marking = replace_step(" ", SPACE_MARK, "String")
    if normalizers not in ([], [marking], [prepend, marking], [marking, prepend]):
        raise NotCompiledError("its normaliser does more than mark spaces")
    prefix = Prefix("part", if_spaced=True) if prepend in normalizers else None
    first = splits[0] if splits else {}
    if first.get("replacement") == SPACE_MARK and first.get("split") is False and not prefix:
        where: Literal["text", "part"] = (
            "text" if first.get("prepend_scheme") == "first" else "part"
        )
        return Prefix(where, if_spaced=False) if adds_a_space(first) else None, splits[1:]
    if not normalizers:
        raise NotCompiledError("its pre-tokenizer is not one that tokgate knows")
    return prefix, splits


def _literal_splits(splits: list[Document], model: Document) -> tuple[dict[str, int], list[str]]:
    """Read the Split steps that `importing.sentencepiece` writes.

    Return the user-defined pieces, and the texts that are cut in two when they stand alone.
    """
    splits = [step for step in splits if step.get("pattern") != {"String": " "}]  # none is left
    user_defined, spelt_apart = [], []
    if splits and (found := _alternatives(splits[0], "Isolated", f"({_LITERAL})")):
        is_longest_first = found == sorted(found, key=len, reverse=True)
        if is_longest_first and model.get("ignore_merges") and model["vocab"].keys() >= set(found):
            user_defined, splits = found, splits[1:]
    alone = rf"\\A({_LITERAL})\(\?=({_LITERAL})\\z\)"
    if splits and (found := _alternatives(splits[0], "MergedWithPrevious", alone)):
        spelt_apart, splits = found, splits[1:]
    if splits:
        raise NotCompiledError("its pre-tokenizer is not one that tokgate knows")
    return {piece: model["vocab"][piece] for piece in user_defined}, spelt_apart


def _alternatives(step: Document, behavior: str, shape: str) -> list[str]:
    """Return the literal text of each alternative of a Split's pattern, if all have this shape."""
    if (step["type"], step.get("behavior"), step.get("invert")) != ("Split", behavior, False):
        return []
    pattern = step["pattern"].get("Regex", "")
    found = list(re.finditer(shape, pattern))
    if "|".join(match[0] for match in found) != pattern:
        return []
    return [re.sub(r"\\(.)", r"\1", "".join(match.groups())) for match in found]

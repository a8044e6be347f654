"""The rare kinds of text that a runtime tokenizes differently, even if an export is correct."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tokgate.errors import abbreviated
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.transformers import in_transformers_5, transformers_files
from tokgate.tokenizer.formats.byte_level import alias
from tokgate.tokenizer.formats.components import adds_a_space, steps
from tokgate.tokenizer.formats.spm import SPACE_MARK, SentencePieceTokenizer, model_type
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import TokenizerFiles

# llama.cpp makes a piece with a name like these special, whatever its type in the file.
_ALWAYS_SPECIAL = re.compile(r"<\|\w+\|>|</s>|<eos>|▁?<(PRE|SUF|MID|PAD|EOT)>|\[(EOS|EOT|PAD)\]")
# The spacing of float32 numbers near 100,000, the largest score that SentencePiece accumulates.
_ROUNDING = 2**-7


class KnownDifference(NamedTuple):
    """A kind of text whose ids may differ, and a test for whether a text is of that kind."""

    description: str  # completes "The ids may differ for ..."
    applies: Callable[[str], object]


def _any_of(strings: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, strings))})"


def _text_with(strings: Iterable[str], cause: str) -> Iterator[KnownDifference]:
    if found := list(strings):
        description = f"text with {abbreviated(found, 2)}, {cause}"
        yield KnownDifference(description, re.compile(_any_of(found)).search)


def of_any_runtime(tokenizer: Tokenizer) -> Iterator[KnownDifference]:
    """Yield the differences that come from tokgate itself."""
    if isinstance(tokenizer, SentencePieceTokenizer) and tokenizer.lossless:
        yield KnownDifference(
            "text with U+2581, which only tokgate tells from a space", re.compile(SPACE_MARK).search
        )


def of_transformers(tokenizer: Tokenizer) -> Iterator[KnownDifference]:
    """Yield the differences between a tokenizer and its export to transformers."""
    yield from of_any_runtime(tokenizer)
    if isinstance(tokenizer, JsonTokenizer) and (rebuilt := in_transformers_5(tokenizer)):
        yield KnownDifference(
            "text that the model's class in transformers 5 preprocesses in its own way",
            lambda text: rebuilt.encode(text) != tokenizer.encode(text),
        )
    elif isinstance(tokenizer, JsonTokenizer) and tokenizer.warnings and not tokenizer.byte_level:
        yield KnownDifference(
            "text with extra spaces, which the model's class in transformers 5 treats differently",
            re.compile(r"\A\s|\s\s|\s\Z").search,
        )
    if not isinstance(tokenizer, SentencePieceTokenizer):
        return
    if model_type(tokenizer.model) == "unigram":
        yield KnownDifference(
            "text with two segmentations of nearly equal score, between which SentencePiece and "
            "`tokenizers` choose differently",
            _tie_test(tokenizer),
        )
    if tokenizer.model.normalizer_spec.precompiled_charsmap:
        yield KnownDifference(
            "text that is not in Unicode's NFC form, which `tokenizers` normalises differently",
            lambda text: not unicodedata.is_normalized("NFC", text),
        )


def _tie_test(tokenizer: SentencePieceTokenizer) -> Callable[[str], bool]:
    """Return a test of whether the export gives a text other ids, for rounding alone.

    SentencePiece sums Unigram scores in float32, and `tokenizers` in float64, so no export can
    make them agree.
    """
    files = transformers_files(tokenizer, "none")
    exported = JsonTokenizer(TokenizerFiles(files, "tokenizer.json", tokenizer.stored.origin))
    pieces = tokenizer.model.pieces

    def is_tie(text: str) -> bool:
        ours, theirs = tokenizer.encode(text), exported.encode(text)
        if ours == theirs:
            return False
        surplus = Counter(ours)
        surplus.subtract(theirs)
        if any(count and not pieces[index].score for index, count in surplus.items()):
            return False  # bytes and <unk> have no score to round
        gap: float = sum(pieces[index].score * count for index, count in surplus.items())
        return abs(gap) <= _ROUNDING * sum(map(abs, surplus.values()))

    return is_tie


def of_llama_cpp(
    tokenizer: Tokenizer, ordinary: Iterable[str], user_defined: Iterable[str]
) -> Iterator[KnownDifference]:
    """Yield the differences between a tokenizer and its GGUF file.

    `ordinary` holds the ordinary pieces, and `user_defined` the user-defined pieces of a
    tokenizer that puts a space before each text.
    """
    yield from of_any_runtime(tokenizer)
    taken_as_special = filter(_ALWAYS_SPECIAL.fullmatch, ordinary)
    yield from _text_with(taken_as_special, "which llama.cpp takes for a special token")
    yield from _text_with(user_defined, "after which llama.cpp adds a space")
    if isinstance(tokenizer, JsonTokenizer):
        yield from _of_tokenizer_json(tokenizer)


def _of_tokenizer_json(tokenizer: JsonTokenizer) -> Iterator[KnownDifference]:
    document = tokenizer.document
    added, normalizers = document["added_tokens"], [*steps(document.get("normalizer"))]
    if {"type": "NFC"} in normalizers:
        yield KnownDifference(
            "text that is not in Unicode's NFC form, since llama.cpp does not normalise it",
            lambda text: not unicodedata.is_normalized("NFC", text),
        )
    flags = ["lstrip", "rstrip", "single_word"]
    if any(step["type"] == "Prepend" for step in normalizers):
        flags.append("normalized")
    with_rules = (token["content"] for token in added if any(map(token.get, flags)))
    yield from _text_with(with_rules, "whose rules for nearby spaces a GGUF file cannot store")
    vocab = document["model"]["vocab"]
    missing = {byte for byte in range(256) if alias(bytes([byte])) not in vocab}
    if tokenizer.byte_level and missing - {0xC0, 0xC1, *range(0xF5, 256)}:  # these are never UTF-8
        yield KnownDifference(
            "text with a byte that has no piece, which `tokenizers` drops before merging and "
            "llama.cpp after",
            lambda text: not missing.isdisjoint(text.encode()),
        )
    for step in filter(adds_a_space, steps(document.get("pre_tokenizer"))):
        after = "." if step.get("prepend_scheme") == "first" else "[ ▁]"
        yield KnownDifference(
            "text that starts with a space or follows a special token, as in a chat prompt, since "
            "llama.cpp always adds a space there",
            re.compile(rf"(?s)\A[ ▁]|{_any_of(t['content'] for t in added)}{after}").search,
        )

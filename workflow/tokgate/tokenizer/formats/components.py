"""Reading and building the components of a tokenizer.json.

Here and elsewhere in this package, a `document` is a parsed tokenizer.json.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.tokenizer.formats.byte_level import ALIASES, DIGIT_PATTERNS, PATTERNS, digit_pattern

_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}"  # what `regex` means by \w


def steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yield the steps of a component, such as a normaliser or decoder, flattening any Sequence."""
    if component is not None and component.get("type") == "Sequence":
        for inner in next((v for v in component.values() if isinstance(v, list)), []):
            yield from steps(inner)
    elif component is not None:
        yield component


def preprocessing_steps(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the normaliser and pre-tokenizer steps, in the order in which they are applied."""
    return [*steps(document.get("normalizer")), *steps(document.get("pre_tokenizer"))]


def adds_a_space(step: dict[str, Any]) -> bool:
    """Return whether a step of a SentencePiece-style tokenizer.json puts a space before a text."""
    is_off = step.get("prepend_scheme") == "never" or step.get("add_prefix_space") is False
    return step["type"] in ("Prepend", "Metaspace") and not is_off


def split_patterns(document: dict[str, Any]) -> list[str]:
    """Return the regular expressions that a byte-level pre-tokenizer splits by, one after another.

    Raise `TokgateError` for a step that no regular expression stands for.
    """
    found: list[str] = []
    for step in steps(document["pre_tokenizer"]):
        if step["type"] == "ByteLevel":
            found += [PATTERNS["gpt2"]] if step.get("use_regex", True) else []
        elif step["type"] == "Digits" and step.get("individual_digits"):
            found.append(digit_pattern("single"))
        elif step.get("behavior") == "Isolated" and "Regex" in step.get("pattern", {}):
            found.append(step["pattern"]["Regex"])
        else:
            raise TokgateError(
                f"the pre-tokenizer's {step['type']} step cannot be exported as a regular "
                "expression"
            )
    return found


def vocab_ids(model: dict[str, Any]) -> dict[str, int]:
    """Return a map from token to id. Unigram stores its vocabulary as a list, not as a map."""
    vocab = model["vocab"]
    return vocab if isinstance(vocab, dict) else {row[0]: i for i, row in enumerate(vocab)}


def merge_pairs(model: dict[str, Any]) -> Iterator[Sequence[str]]:
    """Iterate over a BPE model's merges as pairs. Older files store each as one string, "a b"."""
    return (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])


def merge_ids(model: dict[str, Any]) -> NDArray[np.int64]:
    """Return a BPE model's merges as rows of (left, right, result) ids, highest priority first."""
    parts = list(chain.from_iterable(merge_pairs(model)))
    columns = parts[::2], parts[1::2], map(str.__add__, parts[::2], parts[1::2])
    look_up = model["vocab"].__getitem__
    return np.column_stack([np.fromiter(map(look_up, each), np.int64) for each in columns])


def listed_tokens(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the added tokens in the form of `added_tokens_decoder` in tokenizer_config.json."""
    return {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in document["added_tokens"]
    }


def byte_level_step(*, use_regex: bool = False) -> dict[str, Any]:
    """Return a ByteLevel step. With `use_regex`, it also splits text by GPT-2's pattern."""
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": use_regex,
    }


def added_token(content: str, index: int, *, special: bool = True) -> dict[str, Any]:
    """Return an entry for `added_tokens` that matches exactly its own text."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": content, **flags, "special": special}


def minimal_tokenizer_json(model: dict[str, Any], specials: Mapping[str, int]) -> dict[str, Any]:
    """Return a minimal tokenizer.json that has only a model and special tokens.

    It uses format version 1.0, which `tokenizers` 0.23 and 1.x both read.
    """
    keys = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")
    added = [added_token(name, index) for name, index in specials.items()]
    return {"version": "1.0", **dict.fromkeys(keys), "added_tokens": added, "model": model}


def bpe_model(vocab: Mapping[str, int], merges: Sequence[Any], **options: Any) -> dict[str, Any]:
    """Return the `model` section for BPE, with every option off unless `options` sets it."""
    unset = dict.fromkeys(
        ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")
    )
    off = dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
    return {"type": "BPE", **unset, **off, **options, "vocab": vocab, "merges": merges}


def replace_step(pattern: str, content: str, kind: str = "Regex") -> dict[str, Any]:
    """Return a Replace step for a normaliser or decoder. `kind` is "Regex" or "String"."""
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def sentencepiece_decoder(strips_prefix: bool) -> dict[str, Any]:
    """Return the decoder of a SentencePiece-style model with byte fallback."""
    joining = [replace_step("▁", " ", "String"), {"type": "ByteFallback"}, {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {"type": "Sequence", "decoders": [*joining, strip] if strips_prefix else joining}


def split_step(pattern: str, behavior: str = "Isolated") -> dict[str, Any]:
    """Return a pre-tokenizer step that splits text by a regex."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def template_processor(
    single: str, pair: str, tokens: Mapping[str, tuple[str, int]]
) -> dict[str, Any]:
    """Return a TemplateProcessing post-processor for layouts such as "bos A eos".

    `single` is the layout for one text and `pair` for two. `tokens` maps a role to its token and
    id, and a role that it lacks is left out of the layout.
    """

    def parts(layout: str) -> list[dict[str, Any]]:
        return [
            {"SpecialToken": {"id": tokens[word][0], "type_id": 0}}
            if word in tokens
            else {"Sequence": {"id": word, "type_id": 0}}
            for word in layout.split()
            if word in ("A", "B", *tokens)
        ]

    used = [tokens[word] for word in pair.split() if word in tokens]
    return {
        "type": "TemplateProcessing",
        "single": parts(single),
        "pair": parts(pair),
        "special_tokens": {text: {"id": text, "ids": [i], "tokens": [text]} for text, i in used},
    }


def byte_level_document(model: dict[str, Any], pattern: str | None) -> dict[str, Any]:
    """Return a byte-level tokenizer.json that splits by `pattern`, or by GPT-2's if it is None."""
    document = minimal_tokenizer_json(model, {}) | {"decoder": byte_level_step()}
    if pattern is None:
        return document | {"pre_tokenizer": byte_level_step(use_regex=True)}
    splits = [split_step(pattern), byte_level_step()]
    return document | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splits}}


def bpe_document(
    specials: Sequence[str],
    merges: Sequence[tuple[str, str]],
    split: str,
    digits: str | None = None,
) -> dict[str, Any]:
    """Return the tokenizer.json of a trained `bpe` or `pa` tokenizer.

    `merges` are written in byte aliases. The special tokens get the first ids, followed by the 256
    bytes and then the merged tokens.
    """
    pieces = [*specials, *ALIASES, *(left + right for left, right in merges)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    document = minimal_tokenizer_json(
        bpe_model(vocab, merges), {name: vocab[name] for name in specials}
    )
    document["decoder"] = byte_level_step()
    if digits and (split == "none" or (split, digits) in DIGIT_PATTERNS):
        split, digits = f"regex:{DIGIT_PATTERNS.get((split, digits), digit_pattern(digits))}", None
    if split in ("gpt2", "none"):
        document["pre_tokenizer"] = byte_level_step(use_regex=split == "gpt2")
        return document
    pattern = PATTERNS.get(split) or split.removeprefix("regex:")
    if split == "whitespace":
        # tokenizers 1.x refuses Whitespace followed by ByteLevel with a prefix space, so
        # normalisers put one space before each word, and the split is at those spaces.
        pattern = " [^ ]+"
        spacing = [
            replace_step(rf"(?<=[{_WORD}])(?=[^{_WORD}])|(?<=[^{_WORD}])(?=[{_WORD}])", " "),
            replace_step(r"\s+", " "),
            {"type": "Strip", "strip_left": True, "strip_right": True},
            {"type": "Prepend", "prepend": " "},
        ]
        document["normalizer"] = {"type": "Sequence", "normalizers": spacing}
        unprefix = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        document["decoder"] = {"type": "Sequence", "decoders": [byte_level_step(), unprefix]}
    patterns = [pattern, digit_pattern(digits)] if digits else [pattern]
    splits = [*map(split_step, patterns), byte_level_step()]
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splits}
    return document

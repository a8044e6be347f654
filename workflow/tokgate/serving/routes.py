"""Finding the tokenizer built into llama.cpp that gives the same ids as one of ours: its *route*.

llama.cpp does not read a pre-tokenizer's pattern from a GGUF file. The file names an algorithm
(`tokenizer.ggml.model`) and one of the patterns in llama.cpp's `src/llama-vocab.cpp`
(`tokenizer.ggml.pre`). To add a route, add its patterns to `BYTE_LEVEL_ROUTES`.
"""

from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.formats.byte_level import (
    DEEPSEEK_PATTERNS,
    NAMED_PATTERNS,
    PATTERNS,
    digit_pattern,
    with_escapes,
)
from tokgate.tokenizer.formats.components import (
    adds_a_space,
    preprocessing_steps,
    replace_step,
    split_patterns,
    steps,
)
from tokgate.tokenizer.formats.inspection import decodes_as_bytes
from tokgate.tokenizer.formats.spm import SPACE_MARK, SentencePieceTokenizer, model_type
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer


class Route(NamedTuple):
    """How a GGUF file declares a tokenizer."""

    model: str  # "gpt2" for byte-level BPE, and "llama" for SentencePiece BPE
    pre: str
    ignore_merges: bool = False  # whether llama.cpp looks up a whole word before it merges
    adds_a_space: bool = False
    # Why only a real llama-tokenize can tell whether the ids are equal.
    why_unproven: str | None = None

    @property
    def name(self) -> str:
        """The name to show: that of the pre-tokenizer, or of the algorithm if it has none."""
        return self.pre if self.model == "gpt2" else self.model


_APPROXIMATE = "llama.cpp only approximates its pre-tokenizer, in a way that depends on the version"
_GPT2, _O200K, _LLAMA3 = (NAMED_PATTERNS[name] for name in ("gpt2", "o200k", "llama3"))
_TEKKEN = _O200K.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace(r"\p{N}{1,3}", r"\p{N}")

# The patterns that a tokenizer splits by, in order, and the routes that split in the same way.
BYTE_LEVEL_ROUTES: dict[tuple[str, ...], list[Route]] = {
    (NAMED_PATTERNS["qwen35"],): [Route("gpt2", "qwen35")],
    (NAMED_PATTERNS["qwen2"],): [Route("gpt2", "qwen2")],
    (_GPT2,): [Route("gpt2", "gpt-2")],
    (digit_pattern("single"), _GPT2): [Route("gpt2", "smollm")],
    (_LLAMA3,): [Route("gpt2", "llama-bpe", ignore_merges=True), Route("gpt2", "dbrx")],
    (_O200K,): [Route("gpt2", "gpt-4o", why_unproven=_APPROXIMATE)],
    (_TEKKEN,): [Route("gpt2", "tekken", ignore_merges=True, why_unproven=_APPROXIMATE)],
    DEEPSEEK_PATTERNS: [Route("gpt2", "deepseek-v3", why_unproven=_APPROXIMATE)],
}

USE_QWEN35 = "`split: qwen35` (--split qwen35) has an exact route"
_USE_BPE = "`flavor: sp_bpe` has an exact route, and so have `bpe` and `pa` with `split: qwen35`"
_USE_PLAIN_SP_BPE = "`flavor: sp_bpe` with its default settings has an exact route"


def route_of(tokenizer: Tokenizer) -> Route:
    """Return the tokenizer's route, or raise `TokgateError` that names a setting with one."""
    if isinstance(tokenizer, SentencePieceTokenizer) and model_type(tokenizer.model) == "bpe":
        if not tokenizer.lossless:
            raise _no_route(str(tokenizer.lossy_reason), _USE_PLAIN_SP_BPE)
        return Route("llama", "default", adds_a_space=tokenizer.dummy_prefix)
    if isinstance(tokenizer, JsonTokenizer) and "merges" in tokenizer.document["model"]:
        find = _byte_level_route if tokenizer.byte_level else _sentencepiece_style_route
        return find(tokenizer.document)
    raise _no_route("it is not BPE, the only kind that llama.cpp runs exactly", _USE_BPE)


def _no_route(reason: str, remedy: str) -> TokgateError:
    return TokgateError(f"llama.cpp cannot give this tokenizer's ids, because {reason}; {remedy}")


def _byte_level_route(document: dict[str, Any]) -> Route:
    if any(step["type"] != "NFC" for step in steps(document.get("normalizer"))):
        raise _no_route("it normalises text", USE_QWEN35)
    if any(step.get("add_prefix_space") for step in steps(document["pre_tokenizer"])):
        raise _no_route("it puts a space before the text", USE_QWEN35)
    if not decodes_as_bytes(document) or document["model"].get("unk_token"):
        raise _no_route("it is not plain byte-level BPE", USE_QWEN35)
    try:
        patterns = split_patterns(document)
    except TokgateError as error:
        raise _no_route(str(error), USE_QWEN35) from None
    escaped = tuple(map(with_escapes, patterns))
    if any(name.startswith("superwords") and escaped == (PATTERNS[name],) for name in PATTERNS):
        raise _no_route(
            "llama.cpp lacks the pattern of `superwords`",
            "without `superwords`, `split: qwen35` has an exact route",
        )
    if not (routes := BYTE_LEVEL_ROUTES.get(escaped)):
        raise _no_route("llama.cpp does not have its pre-tokenizer", USE_QWEN35)
    ignore_merges = bool(document["model"].get("ignore_merges"))
    why_unproven = (
        "llama.cpp's `ignore_merges` setting for its pre-tokenizer is not the tokenizer's"
    )
    matching = (route for route in routes if route.ignore_merges == ignore_merges)
    return next(matching, routes[0]._replace(why_unproven=why_unproven))


def _sentencepiece_style_route(document: dict[str, Any]) -> Route:
    model, found = document["model"], preprocessing_steps(document)
    if not model.get("byte_fallback") or SPACE_MARK not in model["vocab"]:
        raise _no_route("it is neither byte-level nor has byte fallback", _USE_PLAIN_SP_BPE)
    why_unproven = None
    for step in found:
        if step["type"] == "Split" or (step["type"] == "Metaspace" and step.get("split", True)):
            why_unproven = (
                "it splits text before merging, which llama.cpp does not do for such a model"
            )
        elif step["type"] != "Metaspace" and step not in (
            {"type": "Prepend", "prepend": SPACE_MARK},
            replace_step(" ", SPACE_MARK, "String"),
        ):
            raise _no_route(f"it has a {step['type']} step", _USE_PLAIN_SP_BPE)
    return Route(
        "llama", "default", adds_a_space=any(map(adds_a_space, found)), why_unproven=why_unproven
    )

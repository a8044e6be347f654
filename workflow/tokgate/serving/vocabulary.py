"""Describing a tokenizer by the `tokenizer.*` keys of a GGUF file."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.serving.differences import of_llama_cpp
from tokgate.serving.routes import Route, route_of
from tokgate.settings.stages import Markers
from tokgate.tokenizer.base import BosEos, Tokenizer
from tokgate.tokenizer.bos_eos import choose_frame
from tokgate.tokenizer.exporting.stop_tokens import GENERATION_CONFIG, end_of_turn
from tokgate.tokenizer.exporting.transformers import added_to_prompts, transformers_files
from tokgate.tokenizer.formats.components import merge_pairs
from tokgate.tokenizer.formats.spm import (
    BYTE,
    CONTROL,
    NORMAL,
    SPACE_MARK,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    SentencePieceTokenizer,
)
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import TOKENIZER_CONFIG

# llama.cpp reads no list of stop tokens, but it stops at EOS and at the token in each of these
# roles. The last two come last because it also writes them into prompts for infilling.
_STOPPING_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")


class Token(NamedTuple):
    """One entry of a GGUF vocabulary. GGUF numbers the types of token as SentencePiece does."""

    text: str
    type: int
    score: float = 0.0


class GgufVocabulary:
    """A tokenizer as llama.cpp needs it. Building one raises `TokgateError` if it has no route."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.route: Route = route_of(tokenizer)
        self.tokens = list(_tokens(tokenizer))
        ordinary = (token.text for token in self.tokens if token.type == NORMAL)
        user_defined = (token.text for token in self.tokens if token.type == USER_DEFINED)
        self.differences = [
            *of_llama_cpp(tokenizer, ordinary, user_defined if self.route.adds_a_space else ())
        ]

    def frame(self, markers: Markers | None) -> BosEos:
        """Return the BOS and EOS ids that llama.cpp should add to a prompt.

        By default, a pretrained tokenizer adds what it adds in transformers, and one that tokgate
        trained adds only BOS, since a causal model would treat a prompt with EOS as finished.
        """
        if markers:
            return choose_frame(self.tokenizer, markers)
        return added_to_prompts(self.tokenizer) or BosEos(self.tokenizer.frame.before, [])

    def metadata(self, frame: BosEos, stops: Sequence[int] = ()) -> dict[str, Any]:
        """Return the value of each key, without the `tokenizer.` that the keys start with.

        Generation stops at EOS, at the end of a turn, and at the model's own `stops`.
        """
        tokenizer, route = self.tokenizer, self.route
        keys: dict[str, Any] = {
            "model": route.model,
            "pre": route.pre,
            "tokens": [token.text for token in self.tokens],
            "token_type": [token.type for token in self.tokens],
            "add_bos_token": bool(frame.before),
            "add_eos_token": bool(frame.after),
            "add_space_prefix": route.adds_a_space,
        }
        if isinstance(tokenizer, JsonTokenizer) and tokenizer.byte_level:
            keys["merges"] = [" ".join(pair) for pair in merge_pairs(tokenizer.document["model"])]
        else:
            keys["scores"] = [token.score for token in self.tokens]
        keys |= {f"{role}_token_id": index for role, index in self._special_ids(frame, stops)}
        found = {f"ggml.{key}": value for key, value in keys.items()}
        config = json.loads(transformers_files(tokenizer, "none")[TOKENIZER_CONFIG])
        templates = config.get("chat_template") or []
        if isinstance(templates, str):
            return found | {"chat_template": templates}
        for each in templates:
            suffix = "" if each["name"] == "default" else f".{each['name']}"
            found[f"chat_template{suffix}"] = each["template"]
        return found

    def _special_ids(self, frame: BosEos, stops: Sequence[int]) -> Iterator[tuple[str, int]]:
        """Yield each role's id. Without BOS and EOS, llama.cpp would use ordinary pieces."""
        roles = self.tokenizer.roles
        eos = next(iter(frame.after), roles["eos"])
        if eos is None:
            raise TokgateError(
                f"{self.tokenizer.stored.origin} has no EOS token, which llama.cpp needs to stop "
                'generating; name one in token_mapping.json, as in {"eos_id": 2}'
            )
        yield "eos", eos
        yield "bos", next(i for i in (*frame.before, roles["bos"], eos) if i is not None)
        for name, role in ("unknown", "unk"), ("padding", "pad"):
            if (index := roles[role]) is not None:
                yield name, index
        ends = dict.fromkeys([end_of_turn(self.tokenizer), *stops])
        others = [i for i in ends if i is not None and i != eos and 0 <= i < len(self.tokens)]
        if len(others) > len(_STOPPING_ROLES):
            raise TokgateError(
                f"{self.tokenizer.stored.origin} has {len(others) + 1} stop tokens, but llama.cpp "
                f"can be given only {len(_STOPPING_ROLES) + 1}; shorten `eos_token_id` in "
                f"{GENERATION_CONFIG}"
            )
        yield from zip(_STOPPING_ROLES, others, strict=False)


def _tokens(tokenizer: Tokenizer) -> Iterator[Token]:
    if isinstance(tokenizer, SentencePieceTokenizer):
        for piece in tokenizer.model.pieces:
            # llama.cpp looks for user-defined pieces before it replaces the spaces in a text.
            is_user_defined = piece.type == USER_DEFINED
            text = piece.piece.replace(SPACE_MARK, " ") if is_user_defined else piece.piece
            yield Token(text, piece.type, piece.score)
        return
    assert isinstance(tokenizer, JsonTokenizer)
    model, is_byte_level = tokenizer.document["model"], tokenizer.byte_level
    added = {token["id"]: token["content"] for token in tokenizer.document["added_tokens"]}
    texts = {index: text for text, index in model["vocab"].items()} | added
    scores: dict[str, float] = {}  # llama.cpp makes the piece with the highest score first
    for pair in () if is_byte_level else merge_pairs(model):
        scores.setdefault("".join(pair), -float(len(scores)))
    for index in range(tokenizer.vocab_size):
        if (text := texts.get(index)) is None:
            text, kind = f"[PAD{index}]", UNUSED
        elif index in tokenizer.special_names:
            kind = UNKNOWN if text == model.get("unk_token") else CONTROL
        elif tokenizer.is_fallback_byte(index):
            kind = BYTE
        elif index in added:
            kind = USER_DEFINED
        else:  # with `ignore_merges`, a SentencePiece model's user-defined pieces have no merge
            is_user_defined = model.get("ignore_merges") and len(text) > 1 and text not in scores
            kind = USER_DEFINED if is_user_defined and not is_byte_level else NORMAL
        yield Token(text, kind, scores.get(text, -float(len(scores))))

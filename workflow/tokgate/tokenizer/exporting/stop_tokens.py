"""The tokens at which a model stops generating: those of its configs, and the end of a turn."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.storage.serialization import parse_json, readable_json
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import MODEL_CONFIG

GENERATION_CONFIG = "generation_config.json"

_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
_THOUGHT, _ANSWER, _FOLLOW_UP = "Let me see.", "Because.", "Is that so?"
_REASONING = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], _THOUGHT)
_TURNS = (
    {"role": "user", "content": "Why?"},
    {"role": "assistant", "content": _ANSWER, **_REASONING},
    {"role": "user", "content": _FOLLOW_UP},
)


def end_of_turn(tokenizer: Tokenizer) -> int | None:
    """Return the id that ends the assistant's turn in the chat template, if there is one.

    It is found from the markers that follow an answer, and not from the loss mask, which many
    templates do not give.
    """
    try:
        ended = tokenizer.apply_chat_template(_TURNS[:2], tokenize=False)
        continued = tokenizer.apply_chat_template(_TURNS, tokenize=False)
    except TokgateError:  # there is no template, or it refuses this conversation
        return None
    ids = _markers(tokenizer)
    pattern = re.compile("|".join(map(re.escape, sorted(ids, key=len, reverse=True))) or "(?!)")

    def markers_in(text: str) -> list[int]:
        return [ids[marker] for marker in pattern.findall(text)]

    before, _, after = ended.rpartition(_ANSWER)
    at_the_end = markers_in(after)
    between = markers_in(continued.rpartition(_ANSWER)[2].partition(_FOLLOW_UP)[0])
    # Phi adds EOS only after the last turn, so prefer what follows every answer. gpt-oss ends the
    # last answer with another token than earlier ones, and GLM stops at the next turn's header.
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(at_the_end, between, strict=False))
    if not (found := [index for index, _ in pairs] or at_the_end or between[:1]):
        return None
    # Command A opens another turn even after the last one.
    opener = next((i for i in markers_in(ended) if i != tokenizer.bos_token_id), None)
    end = [found[0], *takewhile(lambda index: index != opener, found[1:])][-1]
    # Solar ends its reasoning with the same token, and must not stop there.
    return None if end in markers_in(before.partition(_THOUGHT)[2]) else end


def _markers(tokenizer: Tokenizer) -> dict[str, int]:
    """Return the tokens that may mark a turn. Some models add them without making them special."""
    added = tokenizer.document["added_tokens"] if isinstance(tokenizer, JsonTokenizer) else []
    visible = {token["content"]: token["id"] for token in added if token["content"].strip()}
    return visible | tokenizer.special_tokens


def generation_settings(folder: Path) -> dict[str, Any]:
    """Return a model's generation_config.json, or else the token ids in its config.json."""
    if (path := folder / GENERATION_CONFIG).is_file():
        return parse_json(path.read_bytes(), str(path))
    if not (path := folder / MODEL_CONFIG).is_file():
        return {}
    config = parse_json(path.read_bytes(), str(path))
    sections = [each for each in (config.get("text_config"), config) if isinstance(each, dict)]
    return {key: each[key] for each in sections for key in _TOKEN_IDS if each.get(key) is not None}


def stop_ids(settings: Mapping[str, Any]) -> list[int]:
    """Return `eos_token_id` as a list. A config may give one id, several or none."""
    given = settings.get("eos_token_id")
    return [each for each in (given if isinstance(given, list) else [given]) if type(each) is int]


def generation_files(tokenizer: Tokenizer, folder: Path) -> dict[str, bytes]:
    """Return the generation_config.json that makes the model in `folder` stop after its turn.

    The result is empty if the model stops there already, or if the folder has no model.
    """
    if not (folder / MODEL_CONFIG).is_file() or (end := end_of_turn(tokenizer)) is None:
        return {}
    settings = generation_settings(folder)
    if end in (stated := stop_ids(settings)):
        return {}
    settings.pop("_from_model_config", None)  # transformers may rebuild a config that has this key
    settings["eos_token_id"] = list(dict.fromkeys([*stated, *tokenizer.frame.after, end]))
    return {GENERATION_CONFIG: readable_json(settings)}

"""The token ids in config.json and generation_config.json."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from tokgate.errors import TokgateError

_HOLDS_IDS = re.compile(
    r"\w*(token_ids?|token_index|suppress_tokens|words_ids)|(bos|eos|pad)_index"
)
_MIXED = ("forced_decoder_ids", "sequence_bias")  # ids among other numbers


def ids_in(configs: Mapping[str, dict[str, Any]], origin: str) -> set[int]:
    found: set[int] = set()

    def note(index: int) -> int:
        found.add(index)
        return index

    for name, config in configs.items():
        if mixed := [key for key in _MIXED if config.get(key)]:
            raise TokgateError(f"{origin}/{name}: pruning cannot renumber {mixed[0]}; remove it")
        with_ids(config, note)
    return found


def with_ids(value: Any, new_id: Callable[[int], int], holds_ids: bool = False) -> Any:
    """A copy, with `new_id` applied to each token id at any depth."""
    if isinstance(value, dict):
        return {k: with_ids(v, new_id, bool(_HOLDS_IDS.fullmatch(k))) for k, v in value.items()}
    if isinstance(value, list):
        return [with_ids(item, new_id, holds_ids) for item in value]
    return new_id(value) if holds_ids and type(value) is int and value >= 0 else value

"""A pretrained model's config files: where they state the vocabulary's size, and token ids."""

import copy
import re
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.storage.serialization import parse_json
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import MODEL_CONFIG, TOKENIZER_CONFIG

Config = dict[str, Any]
Configs = Mapping[str, Config]  # by file name

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config", "thinker_config")
_SIZES = ("vocab_size", "vocab_size_per_layer_input")  # the keys that follow the vocabulary
_HOLDS_IDS = re.compile(
    r"\w*(token_ids?|token_index|suppress_tokens|words_ids)|(bos|eos|pad|unk|mask)_index"
)
_MAY_HOLD_IDS = re.compile(r"\w+_(ids?|index|idx|tokens?)")  # such as `image_start_id`
_MIXED = ("forced_decoder_ids", "sequence_bias")  # settings that mix token ids with other numbers

# Model types that give ids a meaning that their config does not show, with the reason.
_REFUSED_TYPES = {"whisper": "treats every id after its special tokens as a timestamp"}


def read_configs(folder: Path, origin: str) -> dict[str, Config]:
    """Read config.json and the files like it, and refuse a model that cannot be adapted."""
    if not (folder / MODEL_CONFIG).is_file():
        raise TokgateError(
            f"{origin} is not a model folder with a {MODEL_CONFIG}; to extend a tokenizer without "
            "a model, use `tokgate extend`"
        )
    paths = (path for path in sorted(folder.glob("*config.json")) if path.name != TOKENIZER_CONFIG)
    configs = {p.name: parse_json(p.read_bytes(), f"{origin}/{p.name}") for p in paths}
    config, where = configs[MODEL_CONFIG], f"{origin}/{MODEL_CONFIG}"
    if any(section.get("quantization_config") for section in text_sections(config)):
        raise TokgateError(f"{where}: the model is quantised; adapt the unquantised model instead")
    if why := _REFUSED_TYPES.get(str(config.get("model_type"))):
        raise TokgateError(f"{origin} cannot be adapted: a {config['model_type']} model {why}")
    size = stated_size(config)
    if size is None and len(text_sections(config)) == 1:
        raise TokgateError(f"{where} has no vocab_size, so this model layout is not supported")
    for section in text_sections(config):
        for key, value in section.items():
            if key.endswith(("token_offset", "vocab_offset")) and value:
                raise TokgateError(f"{where}: models with a range of ids ({key}) are not supported")
            is_size = "vocab_size" in key and not re.fullmatch(r"(\w*type)?_vocab_size", key)
            if is_size and value and not (key in _SIZES and value == size):
                raise TokgateError(
                    f"{where}: models with a second vocabulary size ({key}) are not supported"
                )
    return configs


def text_sections(config: Config) -> list[Config]:
    """Return the config, followed by the nested sections that describe its language model."""
    inner = (config[key] for key in _TEXT_SECTIONS if isinstance(config.get(key), dict))
    return [config, *(each for section in inner for each in text_sections(section))]


def stated_size(config: Config) -> int | None:
    """Return the number of embeddings. A nested section may leave it to its class's default."""
    sizes = (section.get("vocab_size") for section in reversed(text_sections(config)))
    return next((size for size in sizes if type(size) is int and size > 0), None)


def other_sizes(config: Config) -> Iterator[int]:
    """Yield the config's integers at any depth, apart from the vocabulary's size and token ids."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from other_sizes(value)
        elif type(value) is int and key not in _SIZES and not _HOLDS_IDS.fullmatch(key):
            yield value


def ids_in(configs: Configs, rows: int) -> set[int]:
    """Return the token ids that the configs of a model with `rows` embeddings mention."""
    found: set[int] = set()

    def note(index: int) -> int:
        found.add(index)
        return index

    _with_ids(dict(configs), note, rows, ())
    return found


def require_separate_ids(configs: Configs, origin: str) -> None:
    """Raise `TokgateError` if a setting mixes ids with other numbers, and cannot be renumbered."""
    for name, config in configs.items():
        if mixed := [key for key in _MIXED if config.get(key)]:
            raise TokgateError(
                f"{origin}/{name}: pruning cannot renumber the token ids in {mixed[0]}; remove "
                "that key"
            )


def changed_configs(
    configs: Configs,
    old_rows: int,
    rows: int,
    new_id: Mapping[int, int],
    tokenizer: JsonTokenizer,
) -> dict[str, Config]:
    """Return the configs with `rows` embeddings and renumbered ids. `tokenizer` is the old one."""
    added = {token["id"] for token in tokenizer.document["added_tokens"]}
    changed: dict[str, Config] = _with_ids(
        dict(configs), lambda i: new_id.get(i, i), old_rows, added
    )
    sections = text_sections(changed[MODEL_CONFIG])
    sections[-1]["vocab_size"] = rows
    for section in sections:
        section |= {key: rows for key in _SIZES if section.get(key)}
    for role in "bos", "eos", "pad":  # the config class's default would be the old id
        if (old_id := tokenizer.roles[role]) is not None and new_id[old_id] != old_id:
            sections[-1].setdefault(f"{role}_token_id", new_id[old_id])
    changed[MODEL_CONFIG].pop("tokenizer_class", None)  # tokenizer_config.json names it
    return changed


def _with_ids(
    value: Any, new_id: Callable[[int], int], rows: int, added: Container[int], key: str = ""
) -> Any:
    """Return a copy with `new_id` applied to each token id that is of this vocabulary.

    Under a key that only may hold an id, a number counts if it is that of an `added` token.
    """
    if isinstance(value, dict):
        if (value.get("vocab_size") or rows) != rows:
            return copy.deepcopy(value)
        return {name: _with_ids(item, new_id, rows, added, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_ids(item, new_id, rows, added, key) for item in value]
    if type(value) is not int or value < 0:
        return value
    is_id = _HOLDS_IDS.fullmatch(key) or (_MAY_HOLD_IDS.fullmatch(key) and value in added)
    return new_id(value) if is_id else value

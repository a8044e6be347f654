"""Exporting a tokenizer so that `AutoTokenizer.from_pretrained` loads it without custom code."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.specials import BASE_SPECIALS
from tokgate.settings.stages import Markers
from tokgate.storage.serialization import readable_json
from tokgate.tokenizer.base import BosEos, Tokenizer
from tokgate.tokenizer.bos_eos import choose_frame
from tokgate.tokenizer.chat.builtin import jinja_template
from tokgate.tokenizer.formats.byte_level import alias, unalias
from tokgate.tokenizer.formats.components import (
    listed_tokens,
    preprocessing_steps,
    replace_step,
    split_patterns,
    steps,
    template_processor,
)
from tokgate.tokenizer.formats.inspection import is_byte_level, own_markers
from tokgate.tokenizer.formats.spm import SentencePieceTokenizer, declared_markers
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.model_folder import declared_template, read_document
from tokgate.tokenizer.importing.ranks import with_class_steps
from tokgate.tokenizer.importing.sentencepiece import from_sentencepiece
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.importing.tokenizer_classes import CLASSES, FORCED, GENERIC
from tokgate.tokenizer.stored import (
    HUB_SENTENCEPIECE,
    MAPPING,
    TOKENIZER_CONFIG,
    TokenizerFiles,
    is_rank_file,
)

# Settings that are not copied: paths on the original machine, and values that the export replaces.
_NOT_CARRIED = ("name_or_path", "auto_map", "backend", "is_local", "vocab_size")
_FILES = ("tokenizer.json", TOKENIZER_CONFIG, MAPPING)
_ADDING_BOS = ("LlamaTokenizer", "GemmaTokenizer")  # their `add_bos_token` defaults to true


def transformers_files(tokenizer: Tokenizer, markers: Markers | None = None) -> dict[str, bytes]:
    """Return the files of a transformers tokenizer folder, by name.

    `markers` selects whether transformers adds BOS and EOS tokens to a text. Without it, an
    imported tokenizer keeps its original behaviour, and one that tokgate trained adds both, as it
    does around a packed document.
    """
    side = SideFiles(tokenizer.stored)
    document = _document(tokenizer, side)
    if markers:
        document["post_processor"] = _template(tokenizer, choose_frame(tokenizer, markers))
    elif not _says_how_to_mark(tokenizer, side):
        document["post_processor"] = _template(tokenizer, tokenizer.frame)
    # A model-specific class would add its own BOS and EOS tokens, and replace converted steps.
    generic = bool(markers) or not isinstance(tokenizer, JsonTokenizer) or _read_apart(tokenizer)
    if tokenizer.stored.model_file in HUB_SENTENCEPIECE and side.class_name == "GemmaTokenizer":
        generic = True  # that class would drop the steps that keep user-defined pieces whole
    config = _config(tokenizer, side, document, generic)
    document |= {"truncation": None, "padding": None}  # transformers sets these in each call
    return {
        "tokenizer.json": json.dumps(document, ensure_ascii=False).encode(),
        MAPPING: tokenizer.mapping_file(),
        TOKENIZER_CONFIG: readable_json(config),
    }


def default_markers(tokenizer: Tokenizer) -> Markers | None:
    """Return the markers of an export for which the user chose none.

    Unless the tokenizer's files decide, it adds only BOS, since a causal model treats a prompt that
    ends in EOS as finished. One without a BOS token, such as T5's, keeps its EOS.
    """
    is_decided = _says_how_to_mark(tokenizer, SideFiles(tokenizer.stored))
    return "bos" if tokenizer.frame.before and not is_decided else None


def with_marker_flags(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return the files with `add_bos_token` and `add_eos_token` set as the post-processor acts.

    Ollama reads only these keys, and takes a missing one for false. In transformers 4, a model's
    own class rebuilds the post-processor from them, so such a class only has its default stated.
    """
    document, config = (json.loads(files[name]) for name in ("tokenizer.json", TOKENIZER_CONFIG))
    ids = {token["content"]: token["id"] for token in document["added_tokens"]}
    names = {index: text for text, index in ids.items()}
    added = {role: names[index] for role, index in own_markers(document, ids).items()}
    name, flags = config["tokenizer_class"].removesuffix("Fast"), {}
    for role in "bos", "eos":
        key, token = f"add_{role}_token", config.get(f"{role}_token")
        adds = role in added and added[role] == token
        is_class_default = role == "bos" and name in _ADDING_BOS and key not in config
        if adds != bool(config.get(key)) and (name == GENERIC or is_class_default):
            flags[key] = adds
    return files | {TOKENIZER_CONFIG: readable_json(config | flags)} if flags else files


def added_to_prompts(tokenizer: Tokenizer) -> BosEos | None:
    """Return the BOS and EOS ids that the tokenizer's own files add to a text in transformers.

    The result is None if the files leave that to the export, as those that tokgate trains do.
    """
    side = SideFiles(tokenizer.stored)
    if not _says_how_to_mark(tokenizer, side):
        return None
    specials = tokenizer.special_tokens
    found = own_markers(_document(tokenizer, side), specials)
    return BosEos.of(found.get("bos"), found.get("eos"))


def in_transformers_5(tokenizer: JsonTokenizer) -> JsonTokenizer | None:
    """Return a byte-level tokenizer as its class in transformers 5 rebuilds it, if that differs.

    SmolLM2's class, for example, drops the step that splits off digits.
    """
    own = SideFiles(tokenizer.stored).model_class
    if not (tokenizer.byte_level and own and "ByteLevel" in own.steps):
        return None
    if [step["type"] for step in preprocessing_steps(tokenizer.document)] == own.steps.split():
        return None
    document = json.dumps(with_class_steps(tokenizer.document, own)).encode()
    files = {"tokenizer.json": document, MAPPING: tokenizer.mapping_file()}
    origin = tokenizer.stored.origin
    return JsonTokenizer(TokenizerFiles(files, "tokenizer.json", origin, literal=True))


def require_class_keeps(document: dict[str, Any], model_type: str | None, subject: str) -> None:
    """Raise `TokgateError` if transformers would replace this pre-tokenizer for such a model."""
    if (name := FORCED.get(model_type or "")) not in CLASSES:
        return
    with suppress(TokgateError):  # its pre-tokenizer is not a list of patterns
        built = with_class_steps(document, CLASSES[name])
        if is_byte_level(document) and split_patterns(document) == split_patterns(built):
            return
    raise TokgateError(
        f"{subject} cannot be used: transformers loads every {model_type} model with {name}, "
        "which would restore the original pre-tokenizer"
    )


def files_for_shards(tokenizer: Tokenizer, frame: BosEos) -> dict[str, bytes]:
    """Return the transformers files for a model that trains on documents packed with `frame`.

    A prompt then starts as those documents do, with the same BOS token or with none.
    """
    if frame == tokenizer.frame and _says_how_to_mark(tokenizer, SideFiles(tokenizer.stored)):
        return with_marker_flags(transformers_files(tokenizer))
    files = transformers_files(tokenizer, "none")
    document, config, mapping = (json.loads(files[name]) for name in _FILES)
    document["post_processor"] = _template(tokenizer, BosEos(frame.before, []))
    for role, ids in zip(("bos", "eos"), frame, strict=True):
        for index in ids:
            config[f"{role}_token"], mapping[f"{role}_id"] = tokenizer.special_names[index], index
    text = json.dumps(document, ensure_ascii=False).encode()
    contents = text, readable_json(config), readable_json(mapping)
    return with_marker_flags(dict(zip(_FILES, contents, strict=True)))


def _document(tokenizer: Tokenizer, side: SideFiles) -> dict[str, Any]:
    if isinstance(tokenizer, SentencePieceTokenizer):
        document = from_sentencepiece(tokenizer.model, tokenizer.stored.origin)
        template = declared_template(
            side, declared_markers(tokenizer.model), tokenizer.special_tokens
        )
        return document | {"post_processor": template}
    if not isinstance(tokenizer, JsonTokenizer):
        raise TokgateError(
            "only SentencePiece and tokenizer.json tokenizers can be exported to transformers"
        )
    return with_whole_specials(tokenizer.document)


def with_whole_specials(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a tokenizer.json whose decoder leaves non-ASCII special tokens intact.

    The byte-level decoder would otherwise read the `ç` of `<français>` as the alias of one byte.
    """
    decoders = list(steps(document.get("decoder")))
    names = [token["content"] for token in document["added_tokens"] if token["special"]]
    respelt = [
        replace_step(name, alias(name.encode()), "String")
        for name in sorted(names, key=len, reverse=True)
        if unalias(name) not in (None, name.encode())
    ]
    missing = [step for step in respelt if step not in decoders]
    if not (missing and decoders and is_byte_level(document)):
        return dict(document)
    return document | {"decoder": {"type": "Sequence", "decoders": missing + decoders}}


def _read_apart(tokenizer: Tokenizer) -> bool:
    """Return whether tokgate ignores side files in this folder that would change the ids."""
    stored = tokenizer.stored
    has_say = stored.literal and TOKENIZER_CONFIG in stored.files
    return has_say and bool(read_document(replace(stored, literal=False)).changes)


def _says_how_to_mark(tokenizer: Tokenizer, side: SideFiles) -> bool:
    """Return whether the tokenizer's files already determine if BOS and EOS tokens are added.

    A model folder does, and so does a tokenizer.json that tokgate did not train.
    """
    if side.present or not isinstance(tokenizer, JsonTokenizer):
        return side.present
    first = tuple(tokenizer.special_names.get(index) for index in range(len(BASE_SPECIALS)))
    has_template = tokenizer.stored.model_file == "tokenizer.json" and bool(
        tokenizer.document.get("post_processor")
    )
    return has_template or first != BASE_SPECIALS


def _template(tokenizer: Tokenizer, frame: BosEos) -> dict[str, Any]:
    sides = zip(("bos", "eos"), frame, strict=True)
    tokens = {role: (tokenizer.special_names[i], i) for role, ids in sides for i in ids}
    return template_processor("bos A eos", "bos A eos bos B eos", tokens)


def _config(
    tokenizer: Tokenizer, side: SideFiles, document: dict[str, Any], generic: bool
) -> dict[str, Any]:
    """Build tokenizer_config.json, including the settings from all the other side files.

    transformers ignores the older side files once this one has `added_tokens_decoder`.
    """
    config = {
        key: value
        for key, value in side.settings.items()
        if key not in _NOT_CARRIED and not key.endswith("_file")
    }
    names = tokenizer.special_names
    markers = {role: names[index] for role, index in tokenizer.roles.items() if index is not None}
    name = GENERIC if generic else side.class_name or GENERIC
    if name == "LlamaTokenizer" and isinstance(tokenizer, JsonTokenizer) and tokenizer.byte_level:
        name = GENERIC
    config["tokenizer_class"] = f"{GENERIC}Fast" if name == GENERIC else name
    config |= {f"{role}_token": text for role, text in _named_tokens(tokenizer, side).items()}
    if name == GENERIC:
        if generic or not side.present:
            config.pop("add_bos_token", None)
            config.pop("add_eos_token", None)
        like_bert = "[SEP]" in markers.values() and not (side.present and side.class_name)
        typed = side.model_class.type_ids if side.model_class else like_bert
        inputs = ["input_ids", *(["token_type_ids"] if typed else []), "attention_mask"]
        config.setdefault("model_input_names", inputs)
    if not side.present:
        config["clean_up_tokenization_spaces"] = False
    if not (_lists_its_specials(tokenizer, side) or config.get("extra_special_tokens")):
        named = [text for key, text in config.items() if key.endswith("_token")]
        others = [text for text in tokenizer.special_tokens if text not in named]
        config.setdefault("additional_special_tokens", others)
    if own := tokenizer.stored.meta.get("chat_template"):
        config.setdefault("chat_template", own)
    if {"user", "assistant"} <= markers.keys():
        config.setdefault("chat_template", jinja_template(markers, tokenizer.special_tokens))
    for key in "truncation", "padding":
        if (document.get(key) or {}).get("direction") == "Left":
            config.setdefault(f"{key}_side", "left")
    config["added_tokens_decoder"] = listed_tokens(document)
    return _without_strangers(config, {token["content"] for token in document["added_tokens"]})


def _without_strangers(config: dict[str, Any], known: set[str]) -> dict[str, Any]:
    """Remove tokens that are not `known` from the config, since transformers would add them."""

    def is_known(token: Any) -> bool:
        text = token.get("content") if isinstance(token, dict) else token
        return not isinstance(text, str) or text in known

    for key, value in config.items():
        if key.endswith("_special_tokens") and isinstance(value, list):
            config[key] = list(filter(is_known, value))
        elif key.endswith("_token") and not is_known(value):
            config[key] = None
    return config


def _lists_its_specials(tokenizer: Tokenizer, side: SideFiles) -> bool:
    """Return whether the side files give the whole list of special tokens.

    A model folder's do, unless the model file is a SentencePiece model, whose special tokens
    transformers adds to that list.
    """
    stored = tokenizer.stored
    from_model = stored.model_file.endswith(".model") and not is_rank_file(stored.model)
    return side.present and not from_model


def _named_tokens(tokenizer: Tokenizer, side: SideFiles) -> dict[str, str | None]:
    """Return the special token for each role, as tokenizer_config.json should name it.

    A model folder does not gain roles that tokgate only guessed from the tokens' names.
    """
    specials = tokenizer.special_tokens
    tokens = {role: text for role, text in side.tokens.items() if text is None or text in specials}
    ours = {
        role: tokenizer.special_names[index]
        for role in ("unk", "bos", "eos", "pad")
        if (index := tokenizer.roles[role]) is not None
    }
    if side.model_class or (side.class_name and _lists_its_specials(tokenizer, side)):
        return tokens | {role: text for role, text in ours.items() if role in tokens}
    usual = {"mask": "<mask>" if "<mask>" in specials else "[MASK]", "cls": "[CLS]", "sep": "[SEP]"}
    return {role: text for role, text in usual.items() if text in specials} | tokens | ours

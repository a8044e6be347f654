"""Combining a model file and its side files into the equivalent tokenizer.json."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.storage.serialization import digest
from tokgate.tokenizer.formats.components import (
    preprocessing_steps,
    steps,
    template_processor,
    vocab_ids,
)
from tokgate.tokenizer.importing.ranks import from_merges, from_ranks, from_tekken
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.importing.tokenizer_classes import GENERIC
from tokgate.tokenizer.stored import MAX_IDS, TEKKEN, TokenizerFiles, is_rank_file

STEP_KEYS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")


class ConvertedTokenizer(NamedTuple):
    """The tokenizer.json that a tokenizer's files amount to, and what was found on the way."""

    document: dict[str, Any]
    warnings: list[str]
    markers: dict[str, str]  # the special tokens that a converted model file declares, by role
    changes: str  # a hash of what affects the ids besides the model file; empty if nothing


def read_document(stored: TokenizerFiles) -> ConvertedTokenizer:
    """Read or convert the model file, then apply the side files' settings and added tokens."""
    side = SideFiles(stored.declaring)
    is_json = stored.model_file == "tokenizer.json"
    markers = {}
    if is_json:
        document = _checked(stored.json(stored.model_file), stored.origin)
        warnings = list(_rebuilt_steps(document, side, stored.origin))
    elif stored.model_file == "vocab.json":
        document, warnings = from_merges(stored, side)
    elif stored.model_file == TEKKEN:
        document, warnings = from_tekken(stored, side)
    elif is_rank_file(stored.model):
        document, warnings = from_ranks(stored, side)
    else:
        from tokgate.tokenizer.formats.spm import declared_markers, parse_model
        from tokgate.tokenizer.importing.sentencepiece import from_model_folder

        model = parse_model(stored.model, stored.origin)
        document, warnings = from_model_folder(model, side, stored.origin)
        markers = declared_markers(model)
    before = _shape(document) if is_json else None
    _apply_settings(document, side)
    document["added_tokens"] = side.added_tokens(document.get("added_tokens") or [])
    if not stored.literal:
        warnings += _number_added_tokens(document, stored.origin)
    after = _shape(document)
    if not is_json:
        ids = {token["content"]: token["id"] for token in document["added_tokens"]}
        document["post_processor"] = document["post_processor"] or declared_template(
            side, markers, ids
        )
        after += digest(document["model"].get("merges"))
    return ConvertedTokenizer(document, warnings, markers, "" if after == before else after)


def needs_conversion(stored: TokenizerFiles) -> bool:
    """Return whether a SentencePiece model has to be converted to a tokenizer.json.

    It does if its side files choose a transformers class that tokgate knows, or add tokens that are
    not control or unknown pieces of the model.
    """
    side = SideFiles(stored.declaring)
    if stored.model_file in ("sp.model", "piece.model", "piece_mt.model") or not side.present:
        return False
    from tokgate.tokenizer.formats.spm import CONTROL, UNKNOWN, parse_model

    pieces = parse_model(stored.model, stored.origin).pieces
    controls = {piece.piece for piece in pieces if piece.type in (CONTROL, UNKNOWN)}
    added = side.added_tokens([])
    has_class = side.model_class or (side.class_name == GENERIC and side.chooses_a_class)
    return bool(has_class) or any(t["content"] not in controls for t in added)


def _checked(document: dict[str, Any], origin: str) -> dict[str, Any]:
    """Validate the parts of a tokenizer.json that tokgate reads. `tokenizers` checks the rest."""
    try:
        ids = list(vocab_ids(document["model"]).values())
    except (KeyError, TypeError, IndexError):
        raise TokgateError(
            f"{origin} is not a valid tokenizer.json: it has no vocabulary"
        ) from None
    for key in STEP_KEYS:
        try:
            typed = all(isinstance(step["type"], str) for step in steps(document.get(key)))
        except (KeyError, TypeError, AttributeError):
            typed = False
        if not typed:
            raise TokgateError(f"{origin}: {key} must be null or an object with a `type`")
    added = document.get("added_tokens") or []
    if not isinstance(added, list) or not all(
        isinstance(token, dict) and isinstance(token.get("content"), str) for token in added
    ):
        raise TokgateError(
            f"{origin}: added_tokens must be a list of objects that each have a `content`"
        )
    ids += [token.get("id", -1) for token in added]
    if not ids or not all(type(index) is int and 0 <= index < MAX_IDS for index in ids):
        raise TokgateError(
            f"{origin}: the ids of its pieces must be integers from 0 to {MAX_IDS - 1:,}"
        )
    return document


def _shape(document: dict[str, Any]) -> str:
    """Return a hash of the added tokens, the normaliser and the pre-tokenizer.

    It ignores whether a token is marked as special, since a token with a role always is.
    """
    added = {t["content"]: {**t, "special": None} for t in document.get("added_tokens") or []}
    return digest([added, document.get("normalizer"), document.get("pre_tokenizer")])


def _rebuilt_steps(document: dict[str, Any], side: SideFiles, origin: str) -> Iterator[str]:
    """Yield a warning if transformers 5 would replace the file's normaliser or pre-tokenizer."""
    found = [step["type"] for step in preprocessing_steps(document)]
    if side.class_name == "LlamaTokenizer" and "ByteLevel" in found:
        return  # transformers uses the generic class for these
    if side.model_class and found != (built := side.model_class.steps.split()):
        yield (
            f"{origin}: tokgate and transformers 4 preprocess text as tokenizer.json says "
            f"({', '.join(found) or 'no step'}), but transformers 5 uses the steps of "
            f"{side.class_name} ({', '.join(built)}), so it tokenizes some texts differently"
        )


def _apply_settings(document: dict[str, Any], side: SideFiles) -> None:
    """Apply the settings that override tokenizer.json in both transformers 4 and 5."""
    if not side.model_class or side.class_name == "LlamaTokenizer":
        return
    settings = side.settings
    for step in preprocessing_steps(document):
        if step["type"] == "ByteLevel":
            step["add_prefix_space"] = bool(settings.get("add_prefix_space"))
        elif step["type"] == "BertNormalizer":
            step["lowercase"] = settings.get("do_lower_case", True)
            step["strip_accents"] = settings.get("strip_accents")
            step["handle_chinese_chars"] = settings.get("tokenize_chinese_chars", True)


def _number_added_tokens(document: dict[str, Any], origin: str) -> list[str]:
    """Give the added tokens the ids that `tokenizers` would, and return at most one warning.

    `tokenizers` ignores the ids in the file: each token that is not in the vocabulary takes the
    next id after it.
    """
    vocab = vocab_ids(document["model"])
    following = len(document["model"]["vocab"])
    taken = set(vocab.values())
    moved = []
    for token in document["added_tokens"]:
        index = vocab.get(token["content"])
        if index is None:
            index, following = following, following + 1
            if index in taken:
                raise TokgateError(
                    f"{origin}: the added token {token['content']!r} would share id {index} with "
                    "another piece, since the vocabulary's ids have gaps"
                )
        if token["id"] not in (None, index):
            moved.append(
                f"{origin}: the added token {token['content']!r} is listed as id {token['id']}, "
                f"but `tokenizers` gives it id {index}, and so does tokgate"
            )
        token["id"] = index
    return moved[:1]


def declared_template(
    side: SideFiles, markers: dict[str, str], ids: dict[str, int]
) -> dict[str, Any]:
    """Return the post-processor that transformers builds when there is no tokenizer.json.

    It adds the BOS and EOS tokens that the class fixes, or else those that `add_bos_token` and
    `add_eos_token` ask for.
    """
    if side.model_class and side.model_class.template:
        single, pair = side.model_class.template
    else:
        before, after = (
            (f"{r} " if side.settings.get(f"add_{r}_token") else "") for r in ("bos", "eos")
        )
        single = f"{before}A {after}"
        pair = f"{single}{before}B {after}"
    named = {**markers, **side.tokens}
    tokens = {role: (text, ids[text]) for role, text in named.items() if text in ids}
    return template_processor(single, pair, tokens)


def folder_warnings(stored: TokenizerFiles) -> Iterator[str]:
    """Yield a warning if transformers would use custom code or a class unknown to tokgate."""
    side = SideFiles(stored.declaring)
    plainly = (
        "so it reads the files as they are, and the token ids or the BOS and EOS tokens may "
        "differ from the model's"
    )
    if "auto_map" in side.settings:
        yield f"{stored.origin}: tokgate does not run the code that `auto_map` names, {plainly}"
    elif side.class_name != GENERIC and not side.model_class:
        name = side.class_name or f"the tokenizer class of {side.model_type} models"
        yield f"{stored.origin}: tokgate does not know {name}, {plainly}"

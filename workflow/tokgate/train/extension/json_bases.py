"""Extend a byte-level tokenizer.json, and write the files of any extended tokenizer.json.

Every existing id stays the same, and the new pieces take the ids after them. Here a `document` is a
parsed tokenizer.json.

The size checks at the end serve every kind of extension.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.extension import Extension
from tokgate.storage.serialization import readable_json
from tokgate.storage.tables import Row
from tokgate.text.files import TextFile
from tokgate.tokenizer.exporting.transformers import (
    in_transformers_5,
    require_class_keeps,
    transformers_files,
    with_whole_specials,
)
from tokgate.tokenizer.formats.byte_level import alias
from tokgate.tokenizer.formats.components import added_token, listed_tokens, vocab_ids
from tokgate.tokenizer.formats.inspection import decodes_as_bytes
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.importing.tokenizer_classes import GENERIC
from tokgate.tokenizer.stored import MAPPING, TOKENIZER_CONFIG, TokenizerFiles
from tokgate.train.constraints import Constraints
from tokgate.train.extension.new_text import NewText
from tokgate.train.extension.protection import require_same_ids
from tokgate.train.extension.resplitting import resplit


def extend_byte_level(
    base: JsonTokenizer,
    settings: Extension,
    text: NewText,
    protect: Sequence[TextFile],
    threads: int,
) -> dict[str, Any]:
    """Return the tokenizer.json of a byte-level BPE base, with new special tokens and merges."""
    from tokgate.train.extension.byte_level import continue_merging, report_floor  # loads numba

    origin = base.stored.origin
    if settings.method == "harvest" or settings.keep_spaces or settings.characters == "compete":
        raise TokgateError(
            "`harvest`, `keep_spaces` and `characters` are only for SentencePiece bases, but "
            f"{origin} is byte-level BPE"
        )
    if not decodes_as_bytes(base.document):
        raise TokgateError(f"the base, {origin}, cannot be extended: {base.lossy_reason}")
    specials = [name for name in settings.added_specials if name not in base.special_tokens]
    if ordinary := [t for t in specials if t in base.document["model"]["vocab"]]:
        raise TokgateError(
            f"special_tokens: {ordinary[0]!r} is already an ordinary piece of the base tokenizer"
        )
    wanted = pieces_to_add(settings, base.vocab_size, len(specials))
    document = resplit(base.document, settings.split, origin)
    if document is not base.document:
        try:
            model_type = base.stored.model_config.get("model_type")
            require_class_keeps(document, model_type, f"with its model, `split: {settings.split}`")
        except TokgateError as error:
            log.warning("%s", error)
    if document is not base.document and settings.split == "marks":
        cause = "cannot be protected with `split: marks`, because the new pre-tokenizer alone"
        try:
            require_same_ids(base, with_document(base, document, origin), protect, cause)
        except TokgateError as error:
            raise TokgateError(f"{error}; remove such text, or use another `split`") from None
        log.warning(
            "llama.cpp cannot serve a tokenizer with `split: marks`; `split: qwen35` (--split "
            "qwen35) also keeps combining marks inside words, and can be served"
        )
    budget = wanted - len(specials)
    views = [document]
    if settings.split == "keep" and (other := in_transformers_5(base)):
        views.append(other.document)
    constraints = Constraints(settings, whole_characters="whole_characters" in base.stored.meta)
    merges = continue_merging(base, views, text, protect, budget, specials, constraints, threads)
    if len(merges) < budget:
        found = len(merges) + len(specials)
        raise too_few_pieces(settings, base.vocab_size, found, wanted, bool(protect), constraints)
    if settings.split == "keep":
        report_floor(base, text.files)
    return with_merges(document, base.vocab_size, specials, ["".join(p) for p in merges], merges)


def with_merges(
    document: dict[str, Any],
    size: int,
    specials: Sequence[str],
    pieces: Sequence[str],
    merges: Sequence[tuple[str, str]],
) -> dict[str, Any]:
    """Return a BPE `document` with `merges` added, and `specials` and `pieces` from id `size` on.

    Added tokens are put into the model's vocabulary as well, because `tokenizers` would otherwise
    number them after the new pieces.
    """
    model = document["model"]
    added = document["added_tokens"] + [added_token(t, i) for i, t in enumerate(specials, size)]
    vocab = model["vocab"] | {token["content"]: token["id"] for token in added}
    vocab |= {piece: index for index, piece in enumerate(pieces, size + len(specials))}
    spaced = bool(model["merges"]) and isinstance(model["merges"][0], str)
    merged = model["merges"] + [" ".join(pair) if spaced else list(pair) for pair in merges]
    return document | {"added_tokens": added, "model": model | {"vocab": vocab, "merges": merged}}


def with_document(base: JsonTokenizer, document: dict[str, Any], origin: str) -> JsonTokenizer:
    """Return the tokenizer that has this tokenizer.json and the base's other settings."""
    specials = [t["content"] for t in document["added_tokens"] if t["special"]]
    new = [text for text in specials if text not in base.special_tokens]
    mapping = {key: i for key, i in json.loads(base.mapping_file()).items() if i is not None}
    files = {MAPPING: readable_json(mapping)}
    document = with_whole_specials(document) | {"truncation": None, "padding": None}
    if SideFiles(base.stored).present:
        exported = transformers_files(base)
        config = json.loads(exported[TOKENIZER_CONFIG])
        if any(
            document.get(key) != base.document.get(key) for key in ("normalizer", "pre_tokenizer")
        ):
            config["tokenizer_class"] = f"{GENERIC}Fast"  # others restore their pre-tokenizer
        if "<pad>" in new and not config.get("pad_token"):
            config["pad_token"] = "<pad>"
        config["added_tokens_decoder"] = listed_tokens(document)
        files[TOKENIZER_CONFIG] = readable_json(config)
    files["tokenizer.json"] = json.dumps(document, ensure_ascii=False).encode()
    return JsonTokenizer(TokenizerFiles(files, "tokenizer.json", origin))


def _spellings(base: JsonTokenizer, new: JsonTokenizer, first: int) -> Mapping[int, list[int]]:
    """Map each id of `new`, from `first` on, to the ids that the base's model gives its text."""
    backend = base.model_alone()
    texts = {i: text for text, i in vocab_ids(new.document["model"]).items() if i >= first}
    if base.byte_level:
        texts |= {i: alias(new.piece_bytes(i)) for i in new.special_names if i >= first}
    return {index: backend.encode(texts[index]).tolist() for index in sorted(texts)}


def new_piece_rows(base: JsonTokenizer, new: JsonTokenizer, first: int, name: str) -> list[Row]:
    """Return the rows of new_pieces.parquet for the ids from `first` on.

    Only Unigram pieces have a score.
    """
    vocab = new.document["model"]["vocab"]
    texts = {index: text for text, index in vocab_ids(new.document["model"]).items()}
    return [
        {"tokenizer": name, "id": index, "piece": texts[index], "base_ids": ids}
        | {"score": vocab[index][1] if isinstance(vocab, list) else None}
        for index, ids in _spellings(base, new, first).items()
    ]


def pieces_to_add(settings: Extension, size: int, specials: int) -> int:
    """Return the number of pieces to add to a base of `size` pieces.

    The new special tokens, of which there are `specials`, count towards that number.
    """
    target = settings.vocab_size or size + (settings.add or 0)
    if target <= size:
        raise TokgateError(
            f"the target size {target} is not above the base's {size} pieces; give a larger size, "
            "or the number of pieces to add"
        )
    if target - size < specials:
        raise TokgateError(
            f"{specials} new special tokens do not fit in {target - size} new pieces; add more "
            "pieces"
        )
    return target - size


def too_few_pieces(
    settings: Extension,
    size: int,
    found: int,
    wanted: int,
    protects: bool,
    constraints: Constraints,
) -> TokgateError:
    """Return the error for a text that yields only `found` of the `wanted` new pieces."""
    more = "a larger candidate size" if settings.candidate_size else "more text"
    more += ", or protect less text" if protects else ""
    return TokgateError(
        f"only {found} new pieces were found, of the {wanted} requested; add {found} (size "
        f"{size + found}), or give {more}{constraints.effect}"
    )

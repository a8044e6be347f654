"""Convert a SentencePiece-style tokenizer.json to a SentencePiece model, and copy new pieces back.

The extension methods work on a SentencePiece model. So a stand-in model is built that gives each
piece the id that it has in the tokenizer.json, including sentinels and other added tokens. After
the stand-in is extended, its new pieces are copied back.
"""

import base64
import re
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokgate.errors import TokgateError
from tokgate.tokenizer.formats.components import (
    added_token,
    adds_a_space,
    merge_pairs,
    preprocessing_steps,
    vocab_ids,
)
from tokgate.tokenizer.formats.spm import (
    BYTE,
    CONTROL,
    NORMAL,
    SPACE_MARK,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    parse_model,
)
from tokgate.tokenizer.formats.tokenizer_json import BYTE_PIECES, JsonTokenizer
from tokgate.tokenizer.importing.sentencepiece import losing_score, merges_of
from tokgate.tokenizer.stored import HUB_SENTENCEPIECE
from tokgate.train.extension.json_bases import with_merges

_KNOWN_STEPS = {
    "Precompiled",
    "Prepend",
    "Replace",
    "Strip",
    "WhitespaceSplit",
    "Metaspace",
    "Split",
}


def as_sentencepiece(tokenizer: JsonTokenizer) -> Any:
    """Return a SentencePiece `ModelProto` with the same pieces and ids as a tokenizer.json.

    If the tokenizer's folder also has the .model file, that file's settings, piece types and scores
    are kept. Otherwise they are inferred from the tokenizer.json.
    """
    document, stored = tokenizer.document, tokenizer.stored
    vocab = vocab_ids(document["model"])
    own_file = next((name for name in ("sp.model", *HUB_SENTENCEPIECE) if name in stored.files), "")
    scores = _scores(tokenizer)
    model = parse_model(stored.files[own_file], stored.origin) if own_file else _settings(tokenizer)
    known = {piece.piece: (piece.type, piece.score) for piece in model.pieces}
    added = {token["id"]: token["content"] for token in document["added_tokens"]}
    texts = {index: text for text, index in vocab.items()} | added
    del model.pieces[:]
    for index in range(tokenizer.vocab_size):
        text = texts.get(index, f"<unused id {index}>")
        kind, score = known.get(text, (NORMAL, scores.get(text, 0.0)))
        if index == tokenizer.unk_token_id:
            kind = UNKNOWN
        elif index in tokenizer.special_names:
            kind = CONTROL
        elif index in added and kind == NORMAL:
            kind = USER_DEFINED
        elif index not in texts or kind == UNKNOWN:
            kind = UNUSED
        elif model.trainer_spec.byte_fallback and text in BYTE_PIECES:
            kind = BYTE
        model.pieces.add(
            piece=text, type=kind, score=score if text in known or kind == NORMAL else 0
        )
    for role in "unk", "bos", "eos", "pad":
        marker = tokenizer.roles[role]
        setattr(model.trainer_spec, f"{role}_id", -1 if marker is None else marker)
        if marker is not None and getattr(model.trainer_spec, f"{role}_piece") != texts[marker]:
            setattr(model.trainer_spec, f"{role}_piece", texts[marker])
    return model


def _scores(tokenizer: JsonTokenizer) -> dict[str, float]:
    """Return each piece's score, or raise an error if SentencePiece cannot mimic the tokenizer."""
    model, origin = tokenizer.document["model"], tokenizer.stored.origin
    is_unigram = isinstance(model["vocab"], list)
    marks_spaces = SPACE_MARK in vocab_ids(model) and tokenizer.unk_token_id is not None
    if not (is_unigram or "merges" in model) or not marks_spaces:
        raise TokgateError(
            f"the base, {origin}, is neither byte-level BPE nor a SentencePiece-style model"
        )
    if others := [
        s["type"] for s in preprocessing_steps(tokenizer.document) if s["type"] not in _KNOWN_STEPS
    ]:
        raise TokgateError(
            f"the base, {origin}, cannot be extended, because its {others[0]} step is not supported"
        )
    if is_unigram:
        return dict(model["vocab"])
    scores: dict[str, float] = {}
    for pair in merge_pairs(model):
        scores.setdefault("".join(pair), -len(scores))
    return dict.fromkeys(model["vocab"], -len(scores)) | scores


def _settings(tokenizer: JsonTokenizer) -> Any:
    """Return a model without pieces, with settings inferred from the tokenizer.json."""
    own, model = tokenizer.document["model"], ModelProto()
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    trainer.model_type = trainer.UNIGRAM if isinstance(own["vocab"], list) else trainer.BPE
    trainer.byte_fallback = bool(own.get("byte_fallback"))
    pieces = vocab_ids(own)
    trainer.split_digits = not any(re.fullmatch(f"{SPACE_MARK}?[0-9]{{2,}}", p) for p in pieces)
    trainer.allow_whitespace_only_pieces = SPACE_MARK * 2 in pieces
    normalizer.add_dummy_prefix = normalizer.remove_extra_whitespaces = False
    for step in preprocessing_steps(tokenizer.document):
        if step["type"] == "Precompiled":
            normalizer.precompiled_charsmap = base64.b64decode(step["precompiled_charsmap"] or "")
        if step["type"] == "WhitespaceSplit" or step.get("pattern") == {"Regex": " {2,}"}:
            normalizer.remove_extra_whitespaces = True
        normalizer.add_dummy_prefix |= adds_a_space(step)
    return model


def with_new_pieces(document: dict[str, Any], extended: Any, first: int) -> dict[str, Any]:
    """Return the base's tokenizer.json, with the pieces of `extended` from id `first` on added."""
    specials = [piece.piece for piece in extended.pieces[first:] if piece.type == CONTROL]
    pieces = [piece.piece for piece in extended.pieces[first + len(specials) :]]
    model = document["model"]
    if isinstance(model["vocab"], dict):
        return with_merges(document, first, specials, pieces, merges_of(extended, first))
    lowest = min(piece.score for piece in extended.pieces)
    vocab = (
        model["vocab"]
        + [  # added tokens go into the vocabulary too, as in `with_merges`
            [p.piece, p.score if p.type == NORMAL else losing_score(lowest, p.piece)]
            for p in extended.pieces[len(model["vocab"]) :]
        ]
    )
    added = document["added_tokens"] + [added_token(t, i) for i, t in enumerate(specials, first)]
    return document | {"added_tokens": added, "model": model | {"vocab": vocab}}

"""A folder that `AutoTokenizer.from_pretrained` loads without custom code."""

import base64
import json
from typing import Any

from tokgate.digests import readable_json
from tokgate.errors import TokgateError
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.bytelevel import bpe_model, classic_document, replace_step
from tokgate.tokenizer.chat import jinja_template
from tokgate.tokenizer.spm import (
    NORMAL,
    SPACE_MARK,
    USER_DEFINED,
    SentencePieceTokenizer,
    model_type,
)
from tokgate.tokenizer.stored import HUB_CONFIG, MAPPING, mapping_file
from tokgate.tokenizer.tokenizer_json import JsonTokenizer


def transformers_files(tokenizer: Tokenizer) -> dict[str, bytes]:
    if isinstance(tokenizer, JsonTokenizer):
        document = dict(tokenizer.document)
    elif isinstance(tokenizer, SentencePieceTokenizer):
        document = _from_sentencepiece(tokenizer)
    else:
        raise TokgateError(
            "only SentencePiece and tokenizer.json tokenizers export to transformers"
        )
    document["post_processor"] = _framing(tokenizer)
    names = tokenizer.special_names
    markers = {role: names[index] for role, index in tokenizer.roles.items() if index is not None}
    usual = {f"{r}_token": markers[r] for r in ("unk", "bos", "eos", "pad") if r in markers}
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "additional_special_tokens": [
            n for n in tokenizer.special_tokens if n not in usual.values()
        ],
        **usual,
    }
    if {"user", "assistant"} <= markers.keys():
        config["chat_template"] = jinja_template(markers, tokenizer.special_tokens)
    return {
        "tokenizer.json": json.dumps(document, ensure_ascii=False).encode(),
        MAPPING: mapping_file(tokenizer.roles),
        HUB_CONFIG: readable_json(config),
    }


def _framing(tokenizer: Tokenizer) -> dict[str, Any]:
    """`add_special_tokens` means <bos> before and <eos> after, as it does here."""
    before, after = ([tokenizer.special_names[i] for i in ids] for ids in tokenizer.frame)

    def framed(sequence: str) -> list[dict[str, Any]]:
        parts = [("SpecialToken", name) for name in before]
        parts += [("Sequence", sequence), *(("SpecialToken", name) for name in after)]
        return [{kind: {"id": name, "type_id": 0}} for kind, name in parts]

    return {
        "type": "TemplateProcessing",
        "single": framed("A"),
        "pair": framed("A") + framed("B"),
        "special_tokens": {
            name: {"id": name, "ids": [tokenizer.special_tokens[name]], "tokens": [name]}
            for name in before + after
        },
    }


def _from_sentencepiece(tokenizer: SentencePieceTokenizer) -> dict[str, Any]:
    model = tokenizer.model
    spec, trainer = model.normalizer_spec, model.trainer_spec
    convert = {"unigram": _unigram, "bpe": _bpe}.get(model_type(model))
    if convert is None or trainer.treat_whitespace_as_suffix:
        raise TokgateError(
            "word, char and whitespace-as-suffix models do not export to transformers"
        )
    document = classic_document(convert(tokenizer), tokenizer.special_tokens)

    normalizers: list[dict[str, Any]] = []
    if spec.precompiled_charsmap:
        charsmap = base64.b64encode(spec.precompiled_charsmap).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": charsmap})
    if spec.remove_extra_whitespaces:
        normalizers += [replace_step(r"\A +| +\z", ""), replace_step(" {2,}", " ")]
    decoders = [replace_step(SPACE_MARK, " ", "String"), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if spec.add_dummy_prefix:
        normalizers.append({"type": "Prepend", "prepend": SPACE_MARK})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    normalizers.append(replace_step(" ", SPACE_MARK, "String"))
    document["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    document["decoder"] = {"type": "Sequence", "decoders": decoders}
    return document


def _unigram(tokenizer: SentencePieceTokenizer) -> dict[str, Any]:
    pieces = tokenizer.model.pieces
    # The library would match `<0x41>` or `<eos>` in text like any piece, unless any cut beats them.
    never = 16 * min(piece.score for piece in pieces)
    vocab = [[p.piece, p.score if p.type in (NORMAL, USER_DEFINED) else never] for p in pieces]
    fallback = tokenizer.model.trainer_spec.byte_fallback
    return {
        "type": "Unigram",
        "unk_id": tokenizer.unk_token_id,
        "vocab": vocab,
        "byte_fallback": fallback,
    }


def _bpe(tokenizer: SentencePieceTokenizer) -> dict[str, Any]:
    """SentencePiece merges any two tokens that spell a piece, so every such cut is a merge."""
    pieces = tokenizer.model.pieces
    scores = {piece.piece: piece.score for piece in pieces if piece.type == NORMAL}
    merges = [
        (text[:cut], text[cut:])
        for text in sorted(scores, key=lambda text: -scores[text])
        for cut in range(1, len(text))
        if text[:cut] in scores and text[cut:] in scores
    ]
    return bpe_model(
        {piece.piece: index for index, piece in enumerate(pieces)},
        merges,
        unk_token=tokenizer.model.trainer_spec.unk_piece,
        fuse_unk=True,
        byte_fallback=tokenizer.model.trainer_spec.byte_fallback,
    )

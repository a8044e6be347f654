"""Converting a SentencePiece model to a tokenizer.json."""

import base64
import re
from copy import deepcopy
from typing import Any

from tokgate.errors import TokgateError
from tokgate.tokenizer.formats.byte_level import last_merge
from tokgate.tokenizer.formats.components import (
    added_token,
    bpe_model,
    minimal_tokenizer_json,
    replace_step,
    sentencepiece_decoder,
    split_step,
    steps,
)
from tokgate.tokenizer.formats.spm import (
    BYTE,
    CONTROL,
    NORMAL,
    SPACE_MARK,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    appended,
    fragment_processor,
    model_type,
)
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.importing.tokenizer_classes import GENERIC


def from_sentencepiece(model: Any, origin: str) -> dict[str, Any]:
    """Convert a model to a tokenizer.json with the same ids.

    The result behaves as much like `sentencepiece` as `tokenizers` allows.
    """
    spec = model.normalizer_spec
    convert = {"unigram": _unigram, "bpe": _bpe}.get(model_type(model))
    if convert is None or model.trainer_spec.treat_whitespace_as_suffix:
        raise TokgateError(
            f"{origin}: SentencePiece's word, char and whitespace-as-suffix models cannot be "
            "converted to a tokenizer.json"
        )
    document = minimal_tokenizer_json(convert(model), _ids_of(model, UNKNOWN, CONTROL))
    normalizers = _charsmap(model)
    if spec.remove_extra_whitespaces:
        normalizers += [replace_step(r"\A +| +\z", ""), replace_step(" {2,}", " ")]
    if spec.add_dummy_prefix:
        normalizers.append({"type": "Prepend", "prepend": SPACE_MARK})
    normalizers.append(replace_step(" ", SPACE_MARK, "String"))
    document["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    document["decoder"] = sentencepiece_decoder(spec.add_dummy_prefix)
    splits = []
    if user_defined := sorted(_ids_of(model, USER_DEFINED), key=len, reverse=True):
        splits.append(split_step("|".join(map(_escaped, user_defined))))
    if breaks := _breaks(model, whole_words=bool(document["model"].get("ignore_merges"))):
        splits.append(split_step("|".join(breaks), "MergedWithPrevious"))
    if splits:
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splits}
    return document


def from_model_folder(model: Any, side: SideFiles, origin: str) -> tuple[dict[str, Any], list[str]]:
    """Convert a model as the folder's transformers class would, and return it with any warnings."""
    document = from_sentencepiece(_numbered_by_class(model, side), origin)
    if side.model_class and "Metaspace" in side.model_class.steps:
        _use_class_steps(document, model, side, side.model_class.steps)
    elif side.class_name == GENERIC and side.settings.get("legacy") is False:
        _prefix_only_the_first_part(document)
    scores = [piece.score for piece in model.pieces if piece.type == NORMAL]
    if side.model_class and model_type(model) == "bpe" and scores != sorted(scores, reverse=True):
        return document, [
            f"{origin}: tokgate applies merges in order of score, as `sentencepiece` does, but "
            f"{side.class_name} in transformers 5 applies them in order of id, so it tokenizes "
            "some texts differently"
        ]
    return document, []


def _prefix_only_the_first_part(document: dict[str, Any]) -> None:
    """Add the prefix space only at the start of a text, and only if there is none already.

    Text that follows an added token then gets no prefix space.
    """
    normalizers = document["normalizer"]["normalizers"]
    if (prefix := {"type": "Prepend", "prepend": SPACE_MARK}) in normalizers:
        normalizers.remove(prefix)
        first = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "first"}
        splits = [first | {"split": False}, *steps(document["pre_tokenizer"])]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splits}


def _use_class_steps(document: dict[str, Any], model: Any, side: SideFiles, own: str) -> None:
    """Replace the normaliser, pre-tokenizer and decoder with those of the transformers class."""
    prefix = side.settings.get("add_prefix_space") is not False
    metaspace = {"type": "Metaspace", "replacement": SPACE_MARK, "split": True}
    metaspace["prepend_scheme"] = "always" if prefix else "never"
    if "WhitespaceSplit" in own:
        document["normalizer"] = next(iter(_charsmap(model)), None)
        splits = [{"type": "WhitespaceSplit"}, metaspace]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splits}
        document["decoder"] = metaspace
        return
    if prefix and not side.settings.get("legacy"):
        metaspace["prepend_scheme"] = "first"
    document |= {"normalizer": None, "pre_tokenizer": metaspace | {"split": False}}
    document["decoder"] = sentencepiece_decoder(prefix)
    if "ignore_merges" in document["model"]:
        document["model"]["ignore_merges"] = False
    user_defined = _ids_of(model, USER_DEFINED).items()
    document["added_tokens"] += [added_token(text, i, special=False) for text, i in user_defined]


def _numbered_by_class(model: Any, side: SideFiles) -> Any:
    """Return the model with the pieces and ids that the folder's transformers class gives it."""
    numbering = side.model_class.numbering if side.model_class else None
    known = {piece.piece for piece in model.pieces}
    if side.class_name == GENERIC:  # an added token renames the placeholder piece at its id
        for token in side.added_tokens([]):
            if token["content"] not in known and 0 < (token["id"] or 0) < len(model.pieces):
                model.pieces[token["id"]].piece = token["content"]
    if numbering == "sentinels":
        return appended(model, {text: 0.0 for text in side.sentinels if text not in known}, CONTROL)
    if numbering != "fairseq":
        return model
    tokens = side.tokens
    moved = deepcopy(model)
    del moved.pieces[:]
    for role in "bos", "pad", "eos", "unk":
        moved.pieces.add(piece=tokens[role], type=UNKNOWN if role == "unk" else CONTROL)
    moved.pieces.extend(model.pieces[3:])
    return appended(moved, {text: 0.0 for text in [tokens["mask"]] if text}, CONTROL)


def merges_of(model: Any, first: int = 0) -> list[tuple[str, str]]:
    """Return the merges that make a BPE model's pieces from id `first` on, in priority order.

    Among pieces with equal scores, the longer comes first. SentencePiece makes the leftmost of
    them, which in a run of spaces is the longer one.
    """
    ranks = {piece.piece: -piece.score for piece in model.pieces if piece.type == NORMAL}
    pieces = [piece.piece for piece in model.pieces[first:] if piece.type == NORMAL]
    pairs = [last_merge(text, ranks) for text in sorted(pieces, key=lambda t: (ranks[t], -len(t)))]
    return [pair for pair in pairs if pair and pair[0] in ranks and pair[1] in ranks]


def losing_score(lowest: float, text: str) -> float:
    """Return a Unigram score so low that another segmentation of `text` always wins.

    `tokenizers` matches any piece in plain text, even `<eos>`, unless another segmentation scores
    higher. `lowest` is the lowest score in the vocabulary.
    """
    return max(16, len(text) + 1) * min(lowest, -1)


def _ids_of(model: Any, *kinds: int) -> dict[str, int]:
    return {piece.piece: index for index, piece in enumerate(model.pieces) if piece.type in kinds}


def _charsmap(model: Any) -> list[dict[str, Any]]:
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    return [{"type": "Precompiled", "precompiled_charsmap": charsmap}] if charsmap else []


def _unigram(model: Any) -> dict[str, Any]:
    lowest = min(piece.score for piece in model.pieces)
    vocab = [
        [p.piece, p.score if p.type in (NORMAL, USER_DEFINED) else losing_score(lowest, p.piece)]
        for p in model.pieces
    ]
    [unk] = _ids_of(model, UNKNOWN).values()
    fallback = model.trainer_spec.byte_fallback
    return {"type": "Unigram", "unk_id": unk, "vocab": vocab, "byte_fallback": fallback}


def _bpe(model: Any) -> dict[str, Any]:
    """Return the `model` section for a BPE model.

    No merge makes a user-defined piece, so the pre-tokenizer splits it off and the model looks it
    up as a whole word.
    """
    [unk] = _ids_of(model, UNKNOWN)
    return bpe_model(
        {piece.piece: index for index, piece in enumerate(model.pieces)},
        merges_of(model),
        unk_token=unk,
        fuse_unk=True,
        byte_fallback=model.trainer_spec.byte_fallback,
        ignore_merges=bool(_ids_of(model, USER_DEFINED)),
    )


def _breaks(model: Any, whole_words: bool) -> list[str]:
    """Return patterns that split any text which spells a control piece or a byte piece.

    Each splits where the text would have a token boundary anyway. Without them, BPE would encode
    the text as that piece if it looks up whole words. Unigram would do so if one of the characters
    is unknown, since an unknown character scores below every piece.
    """
    spellings = [text for text in _ids_of(model, UNKNOWN, CONTROL, BYTE, UNUSED) if len(text) > 1]
    ordinary = _ids_of(model, NORMAL, USER_DEFINED)
    patterns = []
    if whole_words:
        for text, tokens in zip(
            spellings, fragment_processor(model).encode(spellings, return_type=str), strict=True
        ):
            cut = len(tokens[0]) if tokens[0] in ordinary else 1
            patterns.append(rf"\A{_escaped(text[:cut])}(?={_escaped(text[cut:])}\z)")
    elif model_type(model) == "unigram":
        for text in spellings:
            known = [char in ordinary for char in text]
            if not all(known):
                cut = known.index(not known[0]) if any(known) else 1
                patterns.append(f"{_escaped(text[:cut])}(?={_escaped(text[cut:])})")
    return patterns


def _escaped(text: str) -> str:
    r"""Escape only the regex metacharacters, since `\<` may itself be special to `tokenizers`."""
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)

"""Inspecting a tokenizer.json for its kind, its special tokens and the ways it can lose text."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokgate.tokenizer.formats.byte_level import alias, unalias
from tokgate.tokenizer.formats.components import sentencepiece_decoder, steps, vocab_ids

Document = dict[str, Any]

MAX_REASONS = 4
IN_UTF8 = bytes([*range(0xC0), *range(0xC2, 0xF5)])


def is_byte_level(document: Document) -> bool:
    """Return whether the tokenizer is a byte-level BPE."""
    model = document["model"]
    splits = [step["type"] for step in steps(document.get("pre_tokenizer"))]
    return "merges" in model and (bool(model.get("byte_level")) or "ByteLevel" in splits)


def decodes_as_bytes(document: Document) -> bool:
    """Return whether a byte-level BPE decodes by simply concatenating its tokens' bytes.

    A decoder that also strips one leading space still counts.
    """
    if _affix(document["model"]):
        return False
    specials = [token["content"] for token in document["added_tokens"] if token.get("special")]
    return all(
        step["type"] in ("ByteLevel", "Fuse")
        or (
            step["type"] == "Strip"
            and (step["content"], step["start"], step["stop"]) == (" ", 1, 0)
        )
        or (step["type"] == "Replace" and step["pattern"].get("String") in specials)
        for step in steps(document.get("decoder"))
    )


def decodes_as_sentencepiece(document: Document) -> bool:
    """Return whether the decoder joins the pieces, with ▁ as a space and fallback bytes as bytes.

    It may then strip one leading space.
    """
    model, found = document["model"], list(steps(document.get("decoder")))
    is_plain = model.get("byte_fallback") and not _affix(model)
    return bool(is_plain) and any(
        found == sentencepiece_decoder(s)["decoders"] for s in (False, True)
    )


def _affix(model: Document) -> str | None:
    return model.get("end_of_word_suffix") or model.get("continuing_subword_prefix")


def own_markers(document: Document, ids: Mapping[str, int]) -> dict[str, int]:
    """Return the ids that the file itself gives to the unknown, padding, BOS and EOS roles.

    BOS and EOS are the first tokens that the post-processor puts before and after a text.
    """
    model, padding = document["model"], document.get("padding")
    found = {"unk": model.get("unk_id", _id_of(model.get("unk_token"), ids))}
    if isinstance(padding, dict):
        found["pad"] = _id_of(padding.get("pad_token"), ids)
    for step in steps(document.get("post_processor")):
        try:
            found |= _around_a_text(step)
        except (KeyError, TypeError, IndexError, ValueError):
            break  # `tokenizers` will report what is wrong when it loads the file
    known = set(ids.values())
    return {role: index for role, index in found.items() if type(index) is int and index in known}


def _id_of(piece: object, ids: Mapping[str, int]) -> int | None:
    return ids.get(piece) if isinstance(piece, str) else None


def _around_a_text(step: Document) -> dict[str, int]:
    if step["type"] in ("BertProcessing", "RobertaProcessing"):
        return {"bos": step["cls"][1], "eos": step["sep"][1]}
    found: dict[str, int] = {}
    role = "bos"
    for part in step["single"] if step["type"] == "TemplateProcessing" else []:
        if "Sequence" in part:
            role = "eos"
        else:
            found.setdefault(role, step["special_tokens"][part["SpecialToken"]["id"]]["ids"][0])
    return found


def lossy_reason(document: Document) -> str | None:
    """Return up to `MAX_REASONS` reasons why the tokenizer is lossy, or None if it is lossless.

    Only byte-level BPE can be shown to be lossless, so any other model always gets a reason.
    """
    reasons = list(dict.fromkeys(_losses(document)))[:MAX_REASONS]
    unproven = (
        None if is_byte_level(document) else "tokgate cannot show that its decoder loses nothing"
    )
    return "; ".join(reasons) or unproven


def _losses(document: Document) -> Iterator[str]:
    model, vocab = document["model"], vocab_ids(document["model"])
    normalizers = list(steps(document.get("normalizer")))
    splits = list(steps(document.get("pre_tokenizer")))
    spells_all = model.get("byte_fallback") and all(f"<0x{b:02X}>" in vocab for b in range(256))
    if not (spells_all or is_byte_level(document)):
        yield "it has no pieces for some characters"
    marks_spaces = [s for s in normalizers if "▁" in (s.get("prepend"), s.get("content"))]
    if changing := [step["type"] for step in normalizers if step not in marks_spaces]:
        yield f"it normalises text ({', '.join(dict.fromkeys(changing))})"
    if marks_spaces or any(step["type"] == "Metaspace" for step in splits):
        yield "it reads U+2581 as a space"
    yield from filter(None, map(_splitting_loss, splits))
    if not is_byte_level(document):
        return
    if affix := _affix(model):
        yield f"its pieces carry {affix!r}, which decoding does not undo"
    elif not vocab.keys() >= set(alias(IN_UTF8)):
        yield "it has no pieces for some bytes"
    elif not decodes_as_bytes(document) or "Strip" in _types(document.get("decoder")):
        yield "its decoder changes text"
    if _types(document.get("pre_tokenizer")).count("ByteLevel") > 1:
        yield "it turns text into bytes twice"
    if len(set(vocab.values())) < len(vocab):
        yield "two of its pieces share an id"
    for token in document["added_tokens"]:
        yield from filter(None, [_added_token_loss(token, vocab)])


def _types(component: Document | None) -> list[str]:
    return [step["type"] for step in steps(component)]


def _splitting_loss(step: Document) -> str | None:
    kind = step["type"]
    if kind == "ByteLevel":
        return "it puts a space before the text" if step.get("add_prefix_space") else None
    if kind == "Metaspace":
        return None if step.get("prepend_scheme") == "never" else "it drops a leading space"
    if (
        kind in ("Split", "Digits", "Punctuation", "FixedLength")
        and step.get("behavior") != "Removed"
    ):
        return None
    return f"its {kind} step drops whitespace or other text"


def _added_token_loss(token: Document, vocab: Mapping[str, int]) -> str | None:
    text = token["content"]
    if token["special"]:
        return (
            f"its special token {text!r} is also a byte"
            if text in vocab and len(text) == 1
            else None
        )
    if token.get("lstrip") or token.get("rstrip"):
        return "some of its added tokens take the spaces beside them"
    if text in vocab and unalias(text) not in (None, text.encode()):
        return f"its added token {text!r} has the id of other bytes"
    return None

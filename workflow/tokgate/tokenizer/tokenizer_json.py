"""tokenizer.json files: our byte-level BPE, and whatever the tokenizers library reads."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.adapter import Backend
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.bytelevel import (
    ALIASES,
    BYTE_ORDER,
    bpe_document,
    merge_by_rank,
    unalias,
)
from tokgate.tokenizer.joining import SEPARATOR, JoiningBackend, can_join
from tokgate.tokenizer.stored import Stored

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The steps of a normaliser, pre-tokenizer or decoder, with sequences flattened."""
    if component and component.get("type") == "Sequence":
        for inner in next(value for value in component.values() if isinstance(value, list)):
            yield from steps(inner)
    elif component:
        yield component


class JsonTokenizer(Tokenizer):
    def __init__(self, stored: Stored) -> None:
        self.document = document = stored.json(stored.model_file)
        try:
            model = document["model"]
            vocab = model["vocab"]
            self._vocab: dict[str, int] = (
                vocab if isinstance(vocab, dict) else {row[0]: i for i, row in enumerate(vocab)}
            )
            added = {token["content"]: token for token in document.get("added_tokens") or []}
            named = {content: token["id"] for content, token in added.items()}
            pieces: list[bytes | None] = [None] * (
                max([*self._vocab.values(), *named.values()]) + 1
            )
        except (KeyError, TypeError, ValueError):
            raise TokgateError(f"{stored.origin} is not a tokenizer.json: no vocabulary") from None
        splits = list(steps(document.get("pre_tokenizer")))
        self.byte_level = "merges" in model and (
            bool(model.get("byte_level")) or any(step["type"] == "ByteLevel" for step in splits)
        )
        for text, index in self._vocab.items():
            pieces[index] = self._spelling(text)
        for text, index in named.items():
            pieces[index] = text.encode()
        specials = {text: named[text] for text, token in added.items() if token.get("special")}
        super().__init__(stored, pieces, specials, named)
        for text, token in added.items():
            token["special"] = text in self.special_tokens
        if "dropout" in model:
            model["dropout"] = None
        self.lossless = (
            self.byte_level
            and not list(steps(document.get("normalizer")))
            and all(map(_keeps_text, splits))
            and not any(
                t.get("lstrip") or t.get("rstrip") for t in added.values() if not t["special"]
            )
            and all(alias in self._vocab for alias in ALIASES)
        )
        self._strips_prefix = any(
            step["type"] == "Strip" for step in steps(document.get("decoder"))
        )
        self._joining = None
        if self.byte_level and not self._unused and can_join(added, splits):
            self._joining = JoiningBackend(document, self.vocab_size, stored.origin)
        else:
            _ = self._backend  # a file that the library refuses must fail here, not in use
        self._is_marker = np.zeros(self.vocab_size, np.bool_)
        self._is_marker[[i for i in self.special_names if i != self.unk_token_id]] = True

    def _spelling(self, text: str) -> bytes:
        model = self.document["model"]
        if self.byte_level:
            return unalias(text) or text.encode()
        if model.get("byte_fallback") and (byte := _BYTE_PIECE.fullmatch(text)):
            return bytes.fromhex(byte[1])
        if prefix := model.get("continuing_subword_prefix"):
            return (text.removeprefix(prefix) if text.startswith(prefix) else " " + text).encode()
        return text.replace("▁", " ").encode()

    @cached_property
    def _backend(self) -> Backend:
        return Backend(self.document, self.stored.origin)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        if self._joining and (encoded := self._joining.encode(SEPARATOR.join(texts), len(texts))):
            return encoded
        return Encoded.of_arrays([self._without_markers(self._backend.encode(t)) for t in texts])

    def _encode_quickly(self, batch: Utf8Batch) -> Encoded | None:
        return self._joining.encode(batch.joined(SEPARATOR), len(batch)) if self._joining else None

    def _without_markers(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """A Unigram model matches the specials in its own vocabulary; spell those out."""
        if self.byte_level or not self._is_marker[ids].any():
            return ids
        spelt = []
        for index in ids.tolist():
            if not self._is_marker[index]:
                spelt.append(index)
                continue
            for char in self.special_names[index]:
                names = [char] if char in self._vocab else [f"<0x{b:02X}>" for b in char.encode()]
                spelt += [self._vocab.get(name, self.unk_token_id) for name in names]
        return np.array([index for index in spelt if index is not None], np.int32)

    def _decode_plain(self, ids: list[int]) -> str:
        if not self.byte_level:
            return self._backend.decode(ids)
        text = super()._decode_plain(ids)
        return text.removeprefix(" ") if self._strips_prefix else text

    @cached_property
    def _normalizer(self) -> Backend:
        """This tokenizer's normaliser over bare bytes: 1.x has no other way to run one."""
        document = {**bpe_document([], [], "none"), "normalizer": self.document.get("normalizer")}
        return Backend(document, self.stored.origin)

    def _normalized(self, text: str) -> str:
        return bytes(BYTE_ORDER[i] for i in self._normalizer.encode(text).tolist()).decode()

    def views(self, source: str, decoded: str, allowed: frozenset[str]) -> tuple[str, str]:
        source, decoded = super().views(source, decoded, allowed)
        if self.lossless:
            return source, decoded
        # Pre-tokenizers add and drop whitespace; the declared loss is all of it.
        return re.sub(r"[\s▁]+", "", source), re.sub(r"[\s▁]+", "", decoded)

    def is_fallback_byte(self, index: int) -> bool:
        piece = self.pieces[index] or b""
        return len(piece) == 1 and self._vocab.get(f"<0x{piece[0]:02X}>") == index

    def merges(self) -> list[tuple[int, int, int]]:
        """(left, right, result) ids of a byte-level BPE, best first."""
        vocab = self._vocab
        pairs = (
            m.split(" ") if isinstance(m, str) else m for m in self.document["model"]["merges"]
        )
        return [(vocab[left], vocab[right], vocab[left + right]) for left, right in pairs]

    def unreachable_ids(self) -> list[int] | None:
        if not self.byte_level or self.document["model"].get("ignore_merges"):
            return None
        ranks = {
            (left, right): (rank, new) for rank, (left, right, new) in enumerate(self.merges())
        }
        added = {token["id"] for token in self.document.get("added_tokens") or []}
        return [
            index
            for text, index in self._vocab.items()
            if index not in added
            and merge_by_rank([self._vocab.get(char, -1) for char in text], ranks) != [index]
        ]


def _keeps_text(step: dict[str, Any]) -> bool:
    if step["type"] == "ByteLevel":
        return not step.get("add_prefix_space")
    return step["type"] in ("Split", "Digits", "Punctuation") and step.get("behavior") != "Removed"

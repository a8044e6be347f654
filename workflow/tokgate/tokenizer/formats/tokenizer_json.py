"""Tokenizers that run on `tokenizers`: tokgate's byte-level BPE, and any other tokenizer.json."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokgate.text.pieces import any_of
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import Allowed, CompiledEncoder, Encoded, NotCompiledError, Tokenizer
from tokgate.tokenizer.formats.backend import SEPARATOR, Backend, JoiningBackend, can_join
from tokgate.tokenizer.formats.bpe_pipeline import Pipeline, pipeline_of
from tokgate.tokenizer.formats.bpe_vocabulary import json_vocabulary
from tokgate.tokenizer.formats.byte_level import BYTE_ORDER, merge_by_rank, unalias_all
from tokgate.tokenizer.formats.components import (
    bpe_document,
    merge_ids,
    minimal_tokenizer_json,
    steps,
    vocab_ids,
)
from tokgate.tokenizer.formats.inspection import (
    decodes_as_bytes,
    decodes_as_sentencepiece,
    is_byte_level,
    lossy_reason,
    own_markers,
)
from tokgate.tokenizer.importing.model_folder import read_document
from tokgate.tokenizer.stored import TokenizerFiles

if TYPE_CHECKING:
    from tokgate.tokenizer.chat.layout import Layout

BYTE_PIECES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
KEPT_BACKENDS = 4  # each choice of allowed special tokens needs its own


class JsonTokenizer(Tokenizer):
    """A tokenizer defined by a tokenizer.json, or by other files that were converted to one.

    `document` is the parsed tokenizer.json, with the side files' settings and added tokens applied.
    """

    def __init__(self, stored: TokenizerFiles) -> None:
        document, self.warnings, markers, self._changes = read_document(stored)
        self.document = document
        model = document["model"]
        self._vocab = vocab_ids(model)
        self._added = added = {token["content"]: token for token in document["added_tokens"]}
        named = {text: token["id"] for text, token in added.items()}
        self.byte_level = is_byte_level(document)
        pieces: list[bytes | None] = [None] * (max([*self._vocab.values(), *named.values()]) + 1)
        for index, piece in zip(self._vocab.values(), self._spellings([*self._vocab]), strict=True):
            pieces[index] = piece
        for text, token in added.items():
            if token.get("special") or not (self.byte_level and text in self._vocab):
                is_literal = self.byte_level or token.get("special")
                pieces[token["id"]] = (text if is_literal else text.replace("▁", " ")).encode()
        specials = {text: named[text] for text, token in added.items() if token.get("special")}
        own = own_markers(document, self._vocab | named)
        own |= {role: named[text] for role, text in markers.items() if text in named}
        super().__init__(stored, pieces, specials, named, own)
        for text, token in added.items():
            token["special"] = text in self.special_tokens
        if "dropout" in model:
            model["dropout"] = None
        self._joins = self.byte_level and not self._unused and can_join(document)
        self._backend = lru_cache(KEPT_BACKENDS)(self._new_backend)
        self._joining = lru_cache(KEPT_BACKENDS)(self._new_joining)
        # Encode once, so that a file which `tokenizers` refuses fails on loading, not in use.
        as_pieces = [
            piece.decode(errors="ignore") for piece in self._spellings([*self.special_tokens])
        ]
        spelt = self._encode(["", *self.special_tokens, *as_pieces], frozenset(), spell_out=False)
        self._spells_markers = not self.byte_level or any(self._markers(frozenset())[spelt.ids])
        self._as_bytes = self.byte_level and decodes_as_bytes(document)
        self._strips_prefix = any(s["type"] == "Strip" for s in steps(document.get("decoder")))
        if self.byte_level:
            self._joins_bytes = self._as_bytes and not self._strips_prefix
        else:
            self._joins_bytes = decodes_as_sentencepiece(document)
            self.dummy_prefix = self._joins_bytes and self._strips_prefix
        self.lossy_reason = lossy_reason(document)

    def _spellings(self, texts: list[str]) -> list[bytes]:
        """Return the bytes that vocabulary entries stand for, with word boundaries as spaces."""
        model = self.document["model"]
        prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        bare = texts
        if prefix or suffix:
            bare = [text.removeprefix(prefix or "").removesuffix(suffix or "") for text in texts]
        if self.byte_level:
            found = [p or text.encode() for p, text in zip(unalias_all(bare), bare, strict=True)]
        else:
            found = [text.replace("▁", " ").encode() for text in bare]
        for at, text in enumerate(texts) if prefix or suffix else ():
            before = b" " if prefix and not text.startswith(prefix) else b""
            after = b" " if suffix and text.removeprefix(prefix or "").endswith(suffix) else b""
            found[at] = before + found[at] + after
        if model.get("byte_fallback"):
            found = [*map(BYTE_PIECES.get, texts, found)]
        return found

    def _matching(self, allowed: frozenset[str]) -> dict[str, Any]:
        """Return the tokenizer.json with the `allowed` special tokens marked as not special.

        `tokenizers` then matches them in text, together with any spaces that they strip.
        """
        added = [
            t | {"special": False} if text in allowed else t for text, t in self._added.items()
        ]
        return self.document | {"added_tokens": added}

    def _new_backend(self, allowed: frozenset[str]) -> Backend:
        return Backend(self._matching(allowed), self.stored.origin)

    def _new_joining(self, allowed: frozenset[str]) -> JoiningBackend:
        return JoiningBackend(self._matching(allowed), self.vocab_size, self.stored.origin)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        return self._encode(texts, frozenset(), self._spells_markers)

    def _encode_marked(self, texts: list[str], allowed: frozenset[str]) -> Encoded:
        # A special token may not be an added token, or may have another id in a stored folder.
        matcher = (self._joining if self._joins else self._backend)(allowed)
        if any(
            t not in self._added or matcher.token_id(t) != self.special_tokens[t] for t in allowed
        ):
            return super()._encode_marked(texts, allowed)
        return self._encode(texts, allowed, self._spells_markers)

    def _encode(self, texts: list[str], allowed: frozenset[str], spell_out: bool) -> Encoded:
        if self._joins and not spell_out:
            encoded = self._joining(allowed).encode(SEPARATOR.join(texts), len(texts))
            if encoded:
                return encoded
        found = map(self._backend(allowed).encode, texts)
        if not spell_out:
            return Encoded.of_arrays(list(found))
        markers = self._markers(allowed)
        return Encoded.of_arrays([self._spelt_out(ids, markers) for ids in found])

    def _encode_with_library(self, batch: Utf8Batch, allowed_special: Allowed) -> Encoded:
        if allowed_special == "none" and self._joins and not self._spells_markers:
            encoded = self._joining(frozenset()).encode(batch.joined(SEPARATOR), len(batch))
            if encoded:
                return encoded
        return super()._encode_with_library(batch, allowed_special)

    def _compiler(self) -> Callable[[], CompiledEncoder]:
        pipeline = self._pipeline
        if self.byte_level and (self._spells_markers or not self.decodes_by_joining):
            raise NotCompiledError("it is not plain byte-level BPE")

        def build() -> CompiledEncoder:
            from tokgate.tokenizer.formats.bpe_encoder import BpeEncoder

            model = self.document["model"]
            return BpeEncoder(json_vocabulary(model, byte_level=self.byte_level), pipeline)

        return build

    @cached_property
    def _pipeline(self) -> Pipeline:
        return pipeline_of(self.document, self.special_tokens)

    @cached_property
    def added_tokens(self) -> Mapping[str, int]:
        found = {text: token["id"] for text, token in self._added.items()}
        with suppress(NotCompiledError):  # SentencePiece's user-defined pieces are in a pattern
            whole = self._pipeline.added | self._pipeline.added_later
            found |= {text.decode(): index for text, index in whole.items() if b" " not in text}
        return {text: index for text, index in found.items() if text not in self.special_tokens}

    def encode_parts(
        self, layouts: Sequence["Layout"], compiled: bool
    ) -> list[list[Sequence[int]]]:
        flags = ("lstrip", "rstrip", "single_word")
        if self._joins and not any(t.get(flag) for t in self._added.values() for flag in flags):
            return super().encode_parts(layouts, compiled)
        alone = partial(super().encode_parts, compiled=False)
        return [
            self._in_context(each) if each.from_template else alone([each])[0] for each in layouts
        ]

    def _in_context(self, layout: "Layout") -> list[Sequence[int]]:
        """Encode each plain text between its special tokens, which may take or prevent a space."""
        encoded: list[Sequence[int]] = []
        specials = ["", *layout.parts[1::2], ""]
        for text, (before, after) in zip(layout.parts[::2], pairwise(specials), strict=True):
            around: Allowed = "all"
            if any(special in text for special in self.special_tokens):
                absent = [special for special in self.special_tokens if special not in text]
                before = next(iter(absent), "") if before and before not in absent else before
                after = after if after in absent else ""
                around = {before, after} - {""}
            [ids] = self.encode_flat([before + text + after], around).lists()
            first, last = ([self.special_tokens[t]] if t else [] for t in (before, after))
            body = ids[len(first) : len(ids) - len(last)]
            encoded.append(body if [*first, *body, *last] == ids else self.encode(text))
        return encoded

    def _markers(self, allowed: frozenset[str]) -> NDArray[np.bool_]:
        """Return a mask over the ids that is true for special tokens that text must not produce."""
        is_marker = np.zeros(self.vocab_size, np.bool_)
        is_marker[[i for text, i in self.special_tokens.items() if text not in allowed]] = True
        if self.unk_token_id is not None and not self.byte_level:
            is_marker[self.unk_token_id] = False
        return is_marker

    def _spelt_out(self, ids: NDArray[np.int32], markers: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Replace each masked special token by the tokens of its characters or bytes.

        This is needed because a model such as Unigram matches special tokens in plain text if they
        are in its vocabulary.
        """
        if not markers[ids].any():
            return ids
        spelt = []
        for index in ids.tolist():
            if not markers[index]:
                spelt.append(index)
                continue
            for char in self.special_names[index]:
                names = [char] if char in self._vocab else [f"<0x{b:02X}>" for b in char.encode()]
                spelt += [self._vocab.get(name, self.unk_token_id) for name in names]
        return np.array([index for index in spelt if index is not None], np.int32)

    def _decode_plain(self, ids: list[int]) -> str:
        if not self._as_bytes:
            return self._backend(frozenset()).decode(ids)
        text = super()._decode_plain(ids)
        return text.removeprefix(" ") if self._strips_prefix else text

    def _decode_marked(self, numbers: list[int], skip_special_tokens: bool) -> str:
        if self._as_bytes or skip_special_tokens:
            return super()._decode_marked(numbers, skip_special_tokens)
        return self._decode_plain(numbers)

    @property
    def decodes_by_joining(self) -> bool:
        return self._joins_bytes

    def _identity(self) -> bytes:
        return super()._identity() + self._changes.encode()

    @cached_property
    def _normalizer(self) -> Backend:
        """A byte-level tokenizer with no merges and with this tokenizer's normaliser.

        `tokenizers` 1.x has no other way to run a normaliser.
        """
        document = {**bpe_document([], [], "none"), "normalizer": self.document.get("normalizer")}
        return Backend(document, self.stored.origin)

    def _normalized(self, text: str) -> str:
        parts = self._unnormalized_tokens.split(text)
        for at in range(0, len(parts), 2):
            ids = self._normalizer.encode(parts[at]).tolist()
            parts[at] = bytes(BYTE_ORDER[i] for i in ids).decode()
        return "".join(parts)

    @cached_property
    def _unnormalized_tokens(self) -> re.Pattern[str]:
        """Matches the added tokens that are cut out of a text before it is normalised."""
        kept = (t for t in self._added.values() if not (t["special"] or t.get("normalized")))
        return any_of(frozenset(token["content"] for token in kept))

    def views(self, source: str, decoded: str, allowed: frozenset[str]) -> tuple[str, str]:
        source, decoded = super().views(source, decoded, allowed)
        if self.lossless:
            return self._stripped(source, allowed), self._stripped(decoded, allowed)
        # Pre-tokenizers add and drop whitespace, so the comparison ignores all whitespace.
        return re.sub(r"[\s▁]+", "", source), re.sub(r"[\s▁]+", "", decoded)

    def _stripped(self, text: str, allowed: frozenset[str]) -> str:
        """Remove the spaces that `allowed` tokens strip beside them, as RoBERTa's <mask> does."""
        for name in sorted(allowed & self._added.keys()):
            token, parts = self._added[name], text.split(name)
            if token.get("lstrip"):
                parts[:-1] = map(str.rstrip, parts[:-1])
            if token.get("rstrip"):
                parts[1:] = map(str.lstrip, parts[1:])
            text = name.join(parts)
        return text

    def is_fallback_byte(self, index: int) -> bool:
        piece = self.pieces[index] or b""
        return len(piece) == 1 and self._vocab.get(f"<0x{piece[0]:02X}>") == index

    def merges(self) -> list[tuple[int, int, int]]:
        """Return a BPE model's merges as (left, right, result) ids, highest priority first."""
        return [*map(tuple, merge_ids(self.document["model"]).tolist())]

    def unreachable_ids(self) -> list[int] | None:
        """Return the ids that the merges never produce, or None unless this is byte-level BPE.

        The result is also None with `ignore_merges`, or if the decoder does more than join bytes.
        """
        return self._unreachable_ids

    @cached_property
    def _unreachable_ids(self) -> list[int] | None:
        if not self._as_bytes or self.document["model"].get("ignore_merges"):
            return None
        ranks = {
            (left, right): (rank, new) for rank, (left, right, new) in enumerate(self.merges())
        }
        added = {token["id"] for token in self._added.values()}
        return [
            index
            for text, index in self._vocab.items()
            if index not in added
            and merge_by_rank([self._vocab.get(char, -1) for char in text], ranks) != [index]
        ]

    def unreachable_from(self, first: int) -> list[int]:
        """Return the ids from `first` on that the model does not produce for their own text."""
        vocab = self._vocab.items()
        new = {text: i for text, i in vocab if i >= first and text not in self._added}
        model = self.model_alone()
        return [index for text, index in new.items() if model.encode(text).tolist() != [index]]

    def model_alone(self) -> Backend:
        """Return a backend that runs only the model, with no normaliser or pre-tokenizer.

        Its input is one word, spelt as the vocabulary spells its tokens, such as "Ġhello".
        """
        return Backend(minimal_tokenizer_json(self.document["model"], {}), self.stored.origin)

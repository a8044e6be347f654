"""Tag vocabularies: character-level tokenizers with at most 256 tokens.

A *tag* is a token written like `<bos>`. The tags `<nwl>`, `<spc>` and `<tab>` stand for whitespace,
and all other tags are special tokens.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.kernels import tags as kernels
from tokgate.kernels.tags import WIDE, Bytes, Trie
from tokgate.tokenizer.base import Allowed, Encoded, Ids, Tokenizer
from tokgate.tokenizer.formats.tag_vocab import HIDDEN_TAGS, WHITESPACE_TAGS, is_tag, read_tokens
from tokgate.tokenizer.stored import TokenizerFiles

_HUMAN = {**WHITESPACE_TAGS, **dict.fromkeys(HIDDEN_TAGS, "")}
_HUMAN_TAG = re.compile("|".join(_HUMAN))
_NO_WIDE = np.ndarray((2,), "<u8", bytes(WIDE + 1), strides=(1,))[:0]


class TagTokenizer(Tokenizer):
    """A tokenizer that takes the longest matching token at each position, from left to right."""

    lossy_reason = "it has no pieces for some characters"

    def __init__(self, stored: TokenizerFiles) -> None:
        self.tokens = tokens = read_tokens(stored)
        self._tags = {token: index for index, token in enumerate(tokens) if is_tag(token)}
        pieces = [WHITESPACE_TAGS.get(token, token).encode() for token in tokens]
        specials = {tag: index for tag, index in self._tags.items() if tag not in WHITESPACE_TAGS}
        super().__init__(stored, pieces, specials)
        self.trie = cache(self._new_trie)
        self._spellings = {
            True: _table(tokens),
            False: _table([_HUMAN.get(token, token) for token in tokens]),
        }

    def allowed(self, choice: Allowed, texts: Iterable[str] = ()) -> frozenset[str]:
        """Return the tags to recognise in text, which may include the whitespace tags."""
        if isinstance(choice, str):
            return frozenset(self._tags) if choice == "all" else super().allowed(choice, texts)
        spaces = self._tags.keys() & WHITESPACE_TAGS.keys() & set(choice)
        return super().allowed(set(choice) - spaces) | spaces

    def _new_trie(self, allowed: frozenset[str]) -> Trie:
        """Return the trie that matches ordinary tokens, whitespace and `allowed` tags."""
        spellings = {token: i for i, token in enumerate(self.tokens) if token not in self._tags}
        spellings |= {WHITESPACE_TAGS[t]: i for t, i in self._tags.items() if t in WHITESPACE_TAGS}
        spellings |= {tag: self._tags[tag] for tag in allowed}
        return _build_trie(spellings, self.unk_token_id)

    def encode_bytes(self, data: bytes, stop: int, trie: Trie) -> tuple[Bytes, int]:
        """Return the ids of the tokens that start before byte `stop`, and where the last ends."""
        ids, narrow = np.empty(stop, np.uint8), np.frombuffer(data, np.uint8)
        count, end = map(int, kernels.encode(trie, narrow, _wide(narrow), stop, ids))
        if end < stop:
            char = data[end : end + 4].decode(errors="ignore")[:1]
            raise TokgateError(
                f"{self.stored.origin} cannot encode {char!r}: it has no piece for it and no "
                "<unk> token"
            )
        return ids[:count], end

    def decode_bytes(self, ids: NDArray[np.integer[Any]], verbatim: bool) -> Bytes:
        """Decode ids to an array of UTF-8 bytes. With `verbatim`, every tag is written as it is."""
        if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < self.vocab_size:
            self._checked(ids)
        spellings, widths = self._spellings[verbatim]
        data = np.empty(len(ids) * int(widths.max()) + 2 * WIDE, np.uint8)
        narrow = ids.astype(np.uint8, copy=False)
        return data[: kernels.decode(narrow, spellings, widths, _wide(data))]

    def encode_flat(self, texts: list[str], allowed_special: Allowed = "none") -> Encoded:
        trie = self.trie(self.allowed(allowed_special, texts))
        arrays = [self.encode_bytes(data, len(data), trie)[0] for data in map(str.encode, texts)]
        return Encoded.of_arrays(arrays)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        return self.encode_flat(texts)

    def decode(self, ids: Ids, skip_special_tokens: bool = True) -> str:
        """Return readable text, with whitespace restored and the `HIDDEN_TAGS` dropped.

        With `skip_special_tokens=False`, every tag is written as it is.
        """
        checked = np.array(self._checked(ids), np.uint8)
        return self.decode_bytes(checked, not skip_special_tokens).tobytes().decode()

    def restore(self, ids: Ids, allowed: frozenset[str]) -> str:
        """Decode for a round-trip check, keeping the tags as written if any were `allowed`."""
        return self.decode(ids, skip_special_tokens=not allowed)

    def views(self, source: str, decoded: str, allowed: frozenset[str]) -> tuple[str, str]:
        """Return the two texts, with tags in their readable form if any were `allowed`."""
        if not allowed:
            return source, decoded
        source, decoded = (_HUMAN_TAG.sub(lambda tag: _HUMAN[tag[0]], t) for t in (source, decoded))
        return source, decoded

    @property
    def why_not_compiled(self) -> None:
        """None, since this class always encodes in compiled code."""

    @property
    def compiled_encoder(self) -> None:
        """None, since there is no slower encoder to replace."""

    def _identity(self) -> bytes:
        return repr([token.encode() for token in self.tokens]).encode()

    def unreachable_ids(self) -> list[int]:
        plain = [(i, piece) for i, piece in enumerate(self.pieces) if i not in self.special_names]
        return [i for i, piece in plain if piece and self.encode(piece.decode()) != [i]]


def _wide(data: Bytes) -> kernels.Uint64s:
    """Return an overlapping view of `data`, whose item i is the 8 bytes that start at byte i."""
    if len(data) <= WIDE:
        return _NO_WIDE
    return np.ndarray((len(data) - WIDE + 1,), "<u8", data, strides=(1,))


def _table(texts: list[str]) -> tuple[kernels.Uint64s, Bytes]:
    """Return each text's bytes, padded to a common number of 64-bit words, and its length."""
    encoded = [text.encode() for text in texts]
    widths = np.array([len(data) for data in encoded], np.uint8)
    padded = np.array(encoded, f"S{WIDE * max(ceil(widths.max() / WIDE), 1)}")
    return padded.view(np.uint64).reshape(len(texts), -1), widths


def _build_trie(spellings: dict[str, int], unknown: int | None) -> Trie:
    most = 1 + sum(len(text.encode()) for text in spellings)
    children = np.zeros((most, 256), np.uint16)
    tokens = np.full(most, -1, np.int32)
    used = 1
    for text, index in spellings.items():
        node = 0
        for byte in text.encode():
            if not children[node, byte]:
                children[node, byte] = used
                used += 1
            node = children[node, byte]
        tokens[node] = index
    certain = np.where(children[children[0]].any(axis=1), -1, tokens[children[0]]).astype(np.int32)
    sole = np.zeros((2**16, 4), np.uint64)
    starts = Counter(text.encode()[:2] for text in spellings)
    for text, index in spellings.items():
        if 2 <= len(data := text.encode()) <= WIDE and starts[data[:2]] == 1:
            value = int.from_bytes(data, "little")
            sole[value & 0xFFFF] = 256 ** len(data) - 1, value, len(data), index
    return Trie(children, tokens, certain, sole, -1 if unknown is None else unknown)

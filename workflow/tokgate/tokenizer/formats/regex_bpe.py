"""Byte-level BPE tokenizers stored in the JSON format that minbpe-style scripts write."""

from functools import lru_cache
from typing import Annotated

import regex
from pydantic import Field

from tokgate.errors import TokgateError
from tokgate.settings.fields import validate
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.formats.byte_level import COVERING_PATTERNS, merge_by_rank
from tokgate.tokenizer.importing.side_files import Lenient
from tokgate.tokenizer.stored import TokenId, TokenizerFiles

CACHED_WORDS = 2**16


class _File(Lenient):
    vocab: dict[TokenId, list[Annotated[int, Field(ge=0, le=255)]]]
    inv_merges: dict[TokenId, tuple[TokenId, TokenId]]
    special_tokens: dict[str, TokenId] = {}
    split_pattern: str | None = None


class RegexBpeTokenizer(Tokenizer):
    """A minbpe-style tokenizer, which splits text with a regex and merges in pure Python.

    Text that the pattern does not match is dropped, as it is by the scripts that write such files.
    """

    def __init__(self, stored: TokenizerFiles) -> None:
        file = validate(_File, stored.json(stored.model_file), stored.origin)
        try:
            pieces = _pieces(file)
            self._pattern = regex.compile(file.split_pattern) if file.split_pattern else None
        except regex.error as error:
            raise TokgateError(f"{stored.origin}: split_pattern: {error}") from None
        except ValueError as error:
            raise TokgateError(f"{stored.origin}: {error}") from None
        super().__init__(stored, [*map(pieces.get, range(max(pieces) + 1))], file.special_tokens)
        self.split_pattern = file.split_pattern or None
        self._ranks = {pair: (new, new) for new, pair in sorted(file.inv_merges.items())[::-1]}
        self._merged = sorted((new, pair) for new, pair in file.inv_merges.items())
        self._encode_word = lru_cache(CACHED_WORDS)(self._merge)
        # `views` makes no allowance for dropped text, so the round-trip check reports it.
        covers = self.split_pattern in (None, *COVERING_PATTERNS)
        self.lossy_reason = None if covers else "it drops any text that its pattern does not match"

    def _merge(self, word: str) -> list[int]:
        return merge_by_rank(word.encode(), self._ranks)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        if self._pattern is None:
            return Encoded.of([self._merge(text) for text in texts])
        words = self._pattern.finditer
        return Encoded.of(
            [[i for word in words(text) for i in self._encode_word(word[0])] for text in texts]
        )

    def merges(self) -> list[tuple[int, int, int]]:
        """Return the merges as (left, right, result) ids, highest priority first."""
        return [(left, right, new) for new, (left, right) in self._merged]

    def unreachable_ids(self) -> list[int]:
        return [
            index
            for index, piece in enumerate(self.pieces)
            if piece
            and index not in self.special_names
            and merge_by_rank(piece, self._ranks) != [index]
        ]


def _pieces(file: _File) -> dict[int, bytes]:
    pieces = {index: bytes(values) for index, values in file.vocab.items()}
    for byte in range(256):
        if pieces.get(byte) != bytes([byte]):
            raise ValueError(f"vocab.{byte}: ids 0 to 255 must be the bytes")
    for new, (left, right) in file.inv_merges.items():
        if unknown := [index for index in (left, right, new) if index not in pieces]:
            raise ValueError(f"inv_merges.{new}: id {unknown[0]} is not in vocab")
        if pieces[new] != pieces[left] + pieces[right]:
            raise ValueError(f"inv_merges.{new}: joining its two pieces does not give vocab.{new}")
    taken = {*range(256), *file.inv_merges}
    for name, index in file.special_tokens.items():
        if not name:
            raise ValueError("special_tokens: a special token is empty")
        if index in taken or pieces.setdefault(index, name.encode()) != name.encode():
            raise ValueError(
                f"special_tokens: {name!r} has id {index}, which another piece already uses"
            )
        taken.add(index)
    return pieces

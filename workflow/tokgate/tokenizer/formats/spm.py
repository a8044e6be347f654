"""Unigram and BPE SentencePiece models: their tokenizer class, and helpers for the protobuf."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokgate.errors import TokgateError
from tokgate.kernels.splits import CUTS, Split
from tokgate.tokenizer.base import CompiledEncoder, Encoded, NotCompiledError, Tokenizer
from tokgate.tokenizer.formats.bpe_pipeline import Pipeline, Prefix, with_spaces
from tokgate.tokenizer.formats.bpe_vocabulary import scored_vocabulary
from tokgate.tokenizer.formats.unigram_vocabulary import UnigramVocabulary
from tokgate.tokenizer.stored import TokenizerFiles

SPACE_MARK = "▁"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
MODEL_TYPES = {1: "unigram", 2: "bpe", 3: "word", 4: "char"}
SHORT_TEXT = 120  # characters; up to this length, returning lists holds the GIL less than arrays

_WITHIN_A_WORD = re.compile("▁*[^▁ \0]*")


def parse_model(data: bytes, origin: str) -> Any:
    """Parse a SentencePiece model file into a `ModelProto`, or raise `TokgateError`."""
    try:
        model = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        model = None
    if model is None or not any(piece.type == UNKNOWN for piece in model.pieces):
        raise TokgateError(f"{origin} is not a SentencePiece model")
    return model


def model_type(model: Any) -> str:
    """Return the model's algorithm: "unigram", "bpe", "word" or "char".

    The file name is no guide to it: XLM-R's sentencepiece.bpe.model is a Unigram model.
    """
    return MODEL_TYPES[model.trainer_spec.model_type]


def declared_markers(model: Any) -> dict[str, str]:
    """Return the model's BOS, EOS and padding pieces, by role.

    As in SentencePiece, a piece that the trainer settings name counts only if it is a control
    piece.
    """
    named = {role: getattr(model.trainer_spec, f"{role}_piece") for role in ("bos", "eos", "pad")}
    controls = {piece.piece for piece in model.pieces if piece.type == CONTROL}
    return {role: text for role, text in named.items() if text in controls}


def appended(model: Any, pieces: Mapping[str, float], kind: int = NORMAL) -> Any:
    """Return a copy of the model with `pieces`, a map from text to score, added at the end."""
    extended = deepcopy(model)
    for piece, score in pieces.items():
        extended.pieces.add(piece=piece, score=score, type=kind)
    extended.trainer_spec.vocab_size = len(extended.pieces)
    extended.DiscardUnknownFields()  # such as an old model's self-test, which new pieces would fail
    return extended


def processor(model: Any, **normalizer: Any) -> Any:
    """Return a single-threaded `SentencePieceProcessor`, overriding any `normalizer` settings."""
    overrides = ModelProto(normalizer_spec=normalizer).SerializeToString()  # protobuf merges these
    return SentencePieceProcessor(model_proto=model.SerializeToString() + overrides, num_threads=1)


def fragment_processor(model: Any) -> Any:
    """Return a processor for fragments of text, which neither normalises nor prepends a space."""
    return processor(
        model, add_dummy_prefix=False, remove_extra_whitespaces=False, precompiled_charsmap=b""
    )


def vocab_listing(model: Any) -> bytes:
    r"""Return the contents of a .vocab file, which has a line with each piece and its score.

    A newline inside a piece is written as `\n`.
    """
    rows = ((piece.piece.replace("\n", r"\n"), piece.score) for piece in model.pieces)
    return "".join(f"{text}\t{score:g}\n" for text, score in rows).encode()


def unreachable_pieces(model: Any, first: int = 0) -> list[int]:
    """Return the ids of the normal pieces, from `first` on, that no text encodes to.

    It is enough to encode each piece's own text: a piece that loses to another segmentation there
    also loses in any context.
    """
    indices = [i for i in range(first, len(model.pieces)) if model.pieces[i].type == NORMAL]
    texts = [model.pieces[i].piece for i in indices]
    bare = processor(model, add_dummy_prefix=False, remove_extra_whitespaces=False)
    return [i for i, ids in zip(indices, bare.encode(texts), strict=True) if ids != [i]]


def unigram_vocabulary(model: Any) -> UnigramVocabulary | None:
    """Return the model's vocabulary for the compiled encoder, or None if it is not supported.

    The model must be Unigram and have a piece for a space, and no piece may be user-defined or span
    two words. If the model has no byte fallback, the bytes get 256 ids after its own.
    """
    size = len(model.pieces)
    ids, byte_ids = {}, np.arange(size, size + 256, dtype=np.int32)
    for index, piece in enumerate(model.pieces):
        text, kind = piece.piece, piece.type
        if kind == BYTE:
            byte_ids[int(text[1:-1], 16)] = index
        elif kind == NORMAL and _WITHIN_A_WORD.fullmatch(text):
            ids[text.replace(SPACE_MARK, " ").encode()] = index
        elif kind in (NORMAL, USER_DEFINED):
            return None
    if model_type(model) != "unigram" or b" " not in ids:
        return None
    scores = np.zeros(max(size, byte_ids.max() + 1), np.float32)
    scores[:size] = [piece.score for piece in model.pieces]
    return UnigramVocabulary(dict(sorted(ids.items())), scores, byte_ids)


class SentencePieceTokenizer(Tokenizer):
    """A SentencePiece model, run by `sentencepiece` or by one of tokgate's compiled encoders."""

    def __init__(self, stored: TokenizerFiles) -> None:
        self.model = model = parse_model(stored.model, stored.origin)
        pieces, specials, named = [], {}, {}
        self._byte_ids = {}
        for index, piece in enumerate(model.pieces):
            text, kind = piece.piece, piece.type
            if kind == BYTE:
                self._byte_ids[int(text[1:-1], 16)] = index
                pieces.append(bytes.fromhex(text[3:-1]))
                continue
            pieces.append(text.replace(SPACE_MARK, " ").encode())
            if kind in (UNKNOWN, CONTROL):
                specials[text] = index
            elif text.startswith("<") or text == SPACE_MARK:
                named[text] = index
        own = {role: specials[text] for role, text in declared_markers(model).items()}
        super().__init__(stored, pieces, specials, named, own)
        for index in self.special_names:
            if model.pieces[index].type == UNKNOWN:
                self.unk_token_id = self.roles["unk"] = index
                model.trainer_spec.unk_surface = model.pieces[index].piece
            else:
                model.pieces[index].type = CONTROL  # so that plain text never encodes to it
        try:
            self._processor = processor(model)
        except RuntimeError as error:
            raise TokgateError(f"{stored.origin} is not a SentencePiece model: {error}") from None
        self.lossy_reason = "; ".join(self._losses(SPACE_MARK in named)) or None
        self.dummy_prefix = model.normalizer_spec.add_dummy_prefix

    def _losses(self, has_space: bool) -> Iterator[str]:
        model, spec = self.model, self.model.normalizer_spec
        if spec.precompiled_charsmap or model.denormalizer_spec.precompiled_charsmap:
            yield f"it normalises text ({spec.name or 'by its own rules'})"
        if spec.remove_extra_whitespaces:
            yield "it collapses whitespace"
        elif model.trainer_spec.treat_whitespace_as_suffix:
            yield "it puts a space after the text"
        elif not (has_space and spec.escape_whitespaces):
            yield "it has no piece for a space"
        if len(self._byte_ids) < 256:
            yield "it has no pieces for some characters"

    @cached_property
    def added_tokens(self) -> Mapping[str, int]:
        pieces = enumerate(self.model.pieces)
        return {piece.piece: index for index, piece in pieces if piece.type == USER_DEFINED}

    @cached_property
    def _fragments(self) -> Any:
        return fragment_processor(self.model)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        short = sum(map(len, texts)) <= SHORT_TEXT * len(texts)
        found = self._processor.encode(texts, return_type=int if short else "numpy")
        if self.lossless:
            for index in [i for i, text in enumerate(texts) if SPACE_MARK in text]:
                found[index] = self._encode_with_marks(texts[index])
        return Encoded.of(found) if short else Encoded.of_arrays(found)

    def _compiler(self) -> Callable[[], CompiledEncoder]:
        if not self.lossless:
            raise NotCompiledError(str(self.lossy_reason))
        if model_type(self.model) == "bpe":
            if UNUSED in self._kinds:
                raise NotCompiledError("it has unused pieces, which SentencePiece splits again")
            return self._bpe_encoder
        if not (vocabulary := self._unigram_vocabulary):
            raise NotCompiledError("it has user-defined pieces, or pieces that span two words")

        def build() -> CompiledEncoder:
            from tokgate.tokenizer.formats.unigram_encoder import UnigramEncoder

            return UnigramEncoder(vocabulary, self.dummy_prefix)

        return build

    @cached_property
    def _unigram_vocabulary(self) -> UnigramVocabulary | None:
        return unigram_vocabulary(self.model)

    @cached_property
    def _kinds(self) -> dict[int, dict[str, int]]:
        """The ids of the pieces of each type."""
        found: dict[int, dict[str, int]] = {}
        for index, piece in enumerate(self.model.pieces):
            found.setdefault(piece.type, {})[piece.piece] = index
        return found

    def _bpe_encoder(self) -> CompiledEncoder:
        from tokgate.tokenizer.formats.bpe_encoder import BpeEncoder

        scores = np.array([piece.score for piece in self.model.pieces])
        fallback = [self._byte_ids[byte] for byte in range(256)]
        # SentencePiece gives a special token's id to a lone character that spells it.
        left = [SPACE_MARK, *(name for name in self.special_tokens if len(name) == 1)]
        pipeline = Pipeline(
            added={},
            nfc=False,
            prefix=Prefix("text", if_spaced=True) if self.dummy_prefix else None,
            added_later=with_spaces(self._kinds.get(USER_DEFINED, {})),
            split=Split(CUTS),
            left_to_library=frozenset(map(str.encode, left)),
        )
        return BpeEncoder(
            scored_vocabulary(self._kinds.get(NORMAL, {}), scores, fallback), pipeline
        )

    def _encode_with_marks(self, text: str) -> list[int]:
        """Encode a text that contains U+2581, writing that character as its three byte pieces.

        SentencePiece would otherwise read it as a space.
        """
        first, *rest = text.split(SPACE_MARK)
        mark = [self._byte_ids[byte] for byte in SPACE_MARK.encode()]
        ids: list[int] = self._processor.encode(first)
        for part in rest:
            ids += mark + self._fragments.encode(part)
        return ids

    def _decode_plain(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    def _normalized(self, text: str) -> str:
        normal: str = self._processor.normalize(text).replace(SPACE_MARK, " ")
        spec = self.model.normalizer_spec
        if spec.remove_extra_whitespaces:
            return normal.lstrip(" ")
        return normal.removeprefix(" ") if spec.add_dummy_prefix else normal

    def is_fallback_byte(self, index: int) -> bool:
        return bool(self.model.pieces[index].type == BYTE)

    def unreachable_ids(self) -> list[int]:
        return unreachable_pieces(self.model)

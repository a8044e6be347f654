"""The `Tokenizer` base class, which gives every file format the same interface.

Subclasses encode and decode plain text. The base class adds special tokens and chat templates.
"""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.ragged import gathered
from tokgate.runtime.progress import log
from tokgate.runtime.threads import ordered_map, usable_cores
from tokgate.storage.serialization import digest
from tokgate.text.pieces import any_of
from tokgate.text.utf8 import SMALL_BATCH, Utf8Batch
from tokgate.tokenizer.folders import write_folder
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.roles import only_ends_documents, resolve_roles
from tokgate.tokenizer.stored import (
    MAPPING,
    TOKENIZER_CONFIG,
    TokenizerFiles,
    mapping_file,
    metadata_files,
)

if TYPE_CHECKING:
    from tokgate.tokenizer.chat.layout import ChatFormat, Layout

Allowed = Literal["none", "none_raise", "all"] | Collection[str]
Ids = Iterable[int] | NDArray[np.integer[Any]]
Messages = Iterable[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None

TEXTS_PER_THREAD = 2048
LARGE_CALL = 2**22  # characters; `encode_batch` loads a compiled encoder only for this much text

KEPT_IN_COPIES = ("chat_template", "whole_characters")  # keys of meta.json

_ONE_BUILDER = threading.Lock()


class Encoded(NamedTuple):
    """The token ids of several texts, concatenated, with the number of ids in each text."""

    ids: NDArray[np.integer[Any]]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> "Encoded":
        """Build one from a list of ids for each text."""
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls(np.fromiter(chain.from_iterable(lists), np.int32, int(lengths.sum())), lengths)

    @classmethod
    def of_arrays(cls, arrays: Sequence[NDArray[np.integer[Any]]]) -> "Encoded":
        """Build one from an array of ids for each text."""
        ids = np.concatenate([np.empty(0, np.int32), *arrays], dtype=np.int32)
        return cls(ids, np.fromiter(map(len, arrays), np.int64, len(arrays)))

    @classmethod
    def joined(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """Build one from the texts of several others."""
        ids, lengths = zip(*parts, strict=True)
        return parts[0] if len(parts) == 1 else cls(np.concatenate(ids), np.concatenate(lengths))

    def taken(self, indices: NDArray[np.int64]) -> "Encoded":
        """Return the ids of the texts at these indices, in that order."""
        starts, lengths = (np.cumsum(self.lengths) - self.lengths)[indices], self.lengths[indices]
        return Encoded(gathered(self.ids, starts, lengths), lengths)

    def lists(self) -> list[list[int]]:
        """Return a separate list of ids for each text."""
        ids, ends = self.ids.tolist(), np.cumsum(self.lengths).tolist()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class CompiledEncoder(Protocol):
    """A faster way to get the ids that a tokenizer's library gives."""

    left_to_library: frozenset[bytes]  # it must not be given a text that contains one of these

    def encode(self, batch: Utf8Batch) -> Encoded | None:
        """Return the ids of plain texts, or None if the library has to encode this batch."""


class NotCompiledError(Exception):
    """There is no compiled encoder for a tokenizer. The message says why, as a clause."""


class BosEos(NamedTuple):
    """The BOS and EOS ids that go before and after a document. Each list has at most one id."""

    before: list[int]
    after: list[int]

    @classmethod
    def of(cls, bos: int | None, eos: int | None) -> "BosEos":
        """Build one from a BOS id and an EOS id, either of which may be None."""
        return cls([] if bos is None else [bos], [] if eos is None else [eos])


class Tokenizer(ABC):
    """Encodes text to token ids and decodes them back. `tokgate.load` returns one.

    A tokenizer can be pickled, and is safe to share between threads.
    """

    lossy_reason: str | None  # why some text does not survive a round trip; None if all text does
    warnings: Sequence[str] = ()  # `load` logs these
    dummy_prefix = False  # whether a space is encoded before each text, and dropped by decoding

    def __init__(
        self,
        stored: TokenizerFiles,
        pieces: Sequence[bytes | None],
        specials: Mapping[str, int],
        named: Mapping[str, int] | None = None,
        own_markers: Mapping[str, int] | None = None,
    ) -> None:
        """Set up the vocabulary, and decide which tokens serve as BOS, EOS and the other roles.

        `pieces` holds the bytes of each id, or None where an id is unused. `named` holds tokens
        that are not special but may be given a role, which makes them special. `own_markers` holds
        the ids that the model file itself declares, by role.
        """
        self.stored = stored
        self.pieces = pieces
        self.vocab_size = len(pieces)
        self.roles = resolve_roles(
            stored, {**(named or {}), **specials}, own_markers or {}, len(pieces)
        )
        self._only_ends_documents = only_ends_documents(stored, self.roles)
        self.unk_token_id = self.roles["unk"]
        self.bos_token_id = self.roles["bos"]
        self.eos_token_id = self.roles["eos"]
        self.pad_token_id = self.roles["pad"]
        self.user_token_id = self.roles["user"]
        self.assistant_token_id = self.roles["assistant"]
        self.system_token_id = self.roles["system"]
        self.special_tokens = dict(specials)
        for marker in self.roles.values():
            if marker is not None and marker not in specials.values():
                self.special_tokens[self.piece_bytes(marker).decode(errors="replace")] = marker
        self.special_names = {index: name for name, index in self.special_tokens.items()}
        self._unused = frozenset(i for i, piece in enumerate(pieces) if piece is None)

    @property
    def lossless(self) -> bool:
        """Whether every text decodes back to itself. If not, `lossy_reason` says why."""
        return self.lossy_reason is None

    @abstractmethod
    def _encode_plain(self, texts: list[str]) -> Encoded:
        """Encode texts on the calling thread, producing no special token other than <unk>."""

    def _decode_plain(self, ids: list[int]) -> str:
        """Decode a run of ids that lies between special tokens."""
        return b"".join([self.pieces[i] or b"" for i in ids]).decode(errors="replace")

    def encode(
        self, text: str, add_special_tokens: bool = False, allowed_special: Allowed = "none"
    ) -> list[int]:
        """Return the token ids of a text.

        `add_special_tokens` adds the BOS and EOS tokens, if the tokenizer has them.

        Unlike in transformers, a special token's string in the text is encoded as plain text,
        unless `allowed_special` is "all" or a collection that contains it. With "none_raise", such
        a string raises `TokgateError`.
        """
        return self.encode_batch([text], add_special_tokens, allowed_special)[0]

    def encode_batch(
        self,
        texts: Iterable[str],
        add_special_tokens: bool = False,
        allowed_special: Allowed = "none",
    ) -> list[list[int]]:
        """Return the token ids of each text, as `encode` does. A large batch uses all cores."""
        if isinstance(texts, str):
            raise TypeError("encode_batch takes a list of strings; use encode for one")
        if isinstance(texts, Mapping):
            raise TypeError("encode_batch takes a list of strings, not a mapping; pass its column")
        texts = list(texts)
        for text in texts:
            _require_unicode(text)
        chunks = [
            texts[at : at + TEXTS_PER_THREAD] for at in range(0, len(texts), TEXTS_PER_THREAD)
        ]
        threads = min(len(chunks), usable_cores()) if len(chunks) > 1 else 1
        is_compiled = sum(map(len, texts)) >= LARGE_CALL and self.compiled_encoder is not None

        def encode(chunk: list[str]) -> Encoded:
            if is_compiled:
                return self.encode_utf8(Utf8Batch.of(chunk), allowed_special)
            return self.encode_flat(chunk, allowed_special)

        lists = [ids for batch in ordered_map(encode, chunks, threads) for ids in batch.lists()]
        if not add_special_tokens:
            return lists
        before, after = self.frame
        return [[*before, *ids, *after] for ids in lists]

    @property
    def frame(self) -> BosEos:
        """The BOS and EOS ids that go around a document by default."""
        bos = None if self._only_ends_documents else self.bos_token_id
        return BosEos.of(bos, self.eos_token_id)

    def encode_flat(self, texts: list[str], allowed_special: Allowed = "none") -> Encoded:
        """Encode texts into one array of ids, on the calling thread and without BOS or EOS.

        This never uses a compiled encoder, so it is the reference for them.
        """
        allowed = self.allowed(allowed_special, texts)
        return self._encode_marked(texts, allowed) if allowed else self._encode_plain(texts)

    def _encode_marked(self, texts: list[str], allowed: frozenset[str]) -> Encoded:
        """Encode texts in which the `allowed` special tokens are recognised."""
        splits = [any_of(allowed).split(text) for text in texts]
        plain = iter(self._encode_plain([part for parts in splits for part in parts[::2]]).lists())
        lists = []
        for parts in splits:
            ids = next(plain)
            for special in parts[1::2]:
                ids += [self.special_tokens[special], *next(plain)]
            lists.append(ids)
        return Encoded.of(lists)

    def encode_utf8(self, batch: Utf8Batch, allowed_special: Allowed = "none") -> Encoded:
        """Encode a batch like `encode_flat`, using the compiled encoder if that saves time."""
        is_worth_it = len(batch.data) >= SMALL_BATCH or "_compiled_encoder" in vars(self)
        if is_worth_it and (encoder := self.compiled_encoder):
            watched = self.allowed("all" if allowed_special == "none_raise" else allowed_special)
            unusual = batch.containing(encoder.left_to_library.union(map(str.encode, watched)))
            if usual := encoder.encode(batch.chosen(~unusual)):
                if not unusual.any():
                    return usual
                rest = self._encode_with_library(batch.chosen(unusual), allowed_special)
                places = np.argsort(np.argsort(unusual, kind="stable"))
                return Encoded.joined([usual, rest]).taken(places)
        return self._encode_with_library(batch, allowed_special)

    def _encode_with_library(self, batch: Utf8Batch, allowed_special: Allowed) -> Encoded:
        return self.encode_flat(batch.texts(), allowed_special)

    @property
    def compiled_encoder(self) -> CompiledEncoder | None:
        """The compiled encoder, which is built on first use, or None if there is none."""
        with _ONE_BUILDER:
            return self._compiled_encoder

    @cached_property
    def _compiled_encoder(self) -> CompiledEncoder | None:
        if self.why_not_compiled:
            return None
        try:
            return self._compiler()()
        except NotCompiledError as error:
            log.warning("%s", self._slowness(error))
            return None

    def _compiler(self) -> Callable[[], CompiledEncoder]:
        """Return the function that builds the compiled encoder, without loading numba yet.

        Either of them may raise `NotCompiledError`.
        """
        raise NotCompiledError("it is neither BPE nor Unigram in a standard format")

    @cached_property
    def why_not_compiled(self) -> str | None:
        """A sentence that says why packing with this tokenizer is slow, or None if it is not."""
        try:
            self._compiler()
        except NotCompiledError as error:
            return self._slowness(error)
        return None

    def _slowness(self, reason: NotCompiledError) -> str:
        return f"{self.stored.origin} has no compiled encoder, and packs more slowly: {reason}"

    def allowed(self, choice: Allowed, texts: Iterable[str] = ()) -> frozenset[str]:
        """Return the special tokens to recognise in text, given a value of `allowed_special`.

        With "none_raise", raise `TokgateError` if one of the `texts` contains a special token.
        """
        every = frozenset(self.special_tokens)
        if choice == "none_raise" and every:
            for text in texts:
                if found := any_of(every).search(text):
                    raise TokgateError(f"the text contains the special token {found[0]!r}")
        if isinstance(choice, str):
            if choice not in ("none", "none_raise", "all"):
                raise TokgateError(f"allowed_special: {choice!r} is not none, none_raise or all")
            return every if choice == "all" else frozenset()
        if unknown := sorted(set(choice) - every):
            raise TokgateError(f"allowed_special: {unknown[0]!r} is not a special token")
        return frozenset(choice)

    def decode(self, ids: Ids, skip_special_tokens: bool = True) -> str:
        """Return the text that the ids stand for.

        Bytes are replaced by U+FFFD only where they are not valid UTF-8. An id outside the
        vocabulary raises `TokgateError`.
        """
        numbers = self._checked(ids)
        if self.special_names.keys().isdisjoint(numbers):
            return self._decode_plain(numbers)
        return self._decode_marked(numbers, skip_special_tokens)

    def _decode_marked(self, numbers: list[int], skip_special_tokens: bool) -> str:
        specials = self.special_names
        if skip_special_tokens and not self.lossless:
            return self._decode_plain([i for i in numbers if i not in specials])
        # A lossy tokenizer's <unk> is part of the surrounding text, so it does not end a run.
        within = None if self.lossless else self.unk_token_id
        parts = []
        for is_marker, run in groupby(numbers, lambda i: i in specials and i != within):
            if not is_marker:
                parts.append(self._decode_plain(list(run)))
            elif not skip_special_tokens:
                parts.extend(specials[i] for i in run)
        return "".join(parts)

    def _checked(self, ids: Ids) -> list[int]:
        numbers: list[int] = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        if numbers and not 0 <= min(numbers) <= max(numbers) < self.vocab_size:
            wrong = next(i for i in numbers if not 0 <= i < self.vocab_size)
            raise TokgateError(
                f"id {wrong} is out of range: ids run from 0 to {self.vocab_size - 1}"
            )
        if self._unused and (unused := self._unused.intersection(numbers)):
            raise TokgateError(f"id {min(unused)} is not in the vocabulary")
        return numbers

    def piece_bytes(self, index: int) -> bytes:
        """Return the bytes that an id stands for.

        A word-start mark such as `▁` is returned as a space, and a special token as its string.
        """
        piece = self.pieces[index] if 0 <= index < self.vocab_size else None
        if piece is None:
            raise TokgateError(
                f"id {index} is out of range or unused: the vocabulary has {self.vocab_size} ids"
            )
        return piece

    @overload
    def apply_chat_template(
        self,
        messages: Messages,
        tokenize: Literal[True] = True,
        add_generation_prompt: bool = False,
        *,
        tools: Tools = None,
        return_assistant_mask: Literal[False] = False,
        **template_arguments: Any,
    ) -> list[int]: ...

    @overload
    def apply_chat_template(
        self,
        messages: Messages,
        tokenize: Literal[False],
        add_generation_prompt: bool = False,
        *,
        tools: Tools = None,
        **template_arguments: Any,
    ) -> str: ...

    @overload
    def apply_chat_template(
        self,
        messages: Messages,
        tokenize: Literal[True] = True,
        add_generation_prompt: bool = False,
        *,
        tools: Tools = None,
        return_assistant_mask: Literal[True],
        **template_arguments: Any,
    ) -> tuple[list[int], list[int]]: ...

    def apply_chat_template(
        self,
        messages: Messages,
        tokenize: bool = True,
        add_generation_prompt: bool = False,
        *,
        tools: Tools = None,
        return_assistant_mask: bool = False,
        **template_arguments: Any,
    ) -> list[int] | str | tuple[list[int], list[int]]:
        """Format a conversation with the tokenizer's chat template, and return its ids.

        The ids are those that transformers gives, except that a turn marker's string within a
        message stays text. Further keywords, such as `enable_thinking`, go to the template.

        With `tokenize=False`, the result is a string. With
        `return_assistant_mask`, it is `(ids, mask)`, where the mask is 1 on what the assistant
        produces, including the token that ends its turn.

        Raise `TokgateError` if the template cannot write one of the messages or the `tools`.
        """
        from tokgate.tokenizer.chat.encoding import encode_conversations
        from tokgate.tokenizer.chat.messages import checked_messages, checked_tools
        from tokgate.tokenizer.chat.records import Conversation

        if return_assistant_mask and not tokenize:
            raise TokgateError("return_assistant_mask needs tokenize=True")
        layout = self.chat_format.as_one(
            Conversation(checked_messages(messages), checked_tools(tools)),
            {"date": datetime.now(), **template_arguments},
            add_generation_prompt,
            with_spans=return_assistant_mask,
        )
        if not tokenize:
            return "".join(layout.parts)
        _require_unicode("".join(layout.parts))
        [(ids, mask)] = encode_conversations(self, [layout])
        return (list(ids), list(mask)) if return_assistant_mask else list(ids)

    @cached_property
    def chat_format(self) -> "ChatFormat":
        """How this tokenizer writes conversations."""
        from tokgate.tokenizer.chat.layout import ChatFormat  # imported late: it loads Jinja

        side = SideFiles(self.stored)
        markers = {role: self.special_names[i] for role, i in self.roles.items() if i is not None}
        is_transformers_folder = TOKENIZER_CONFIG in self.stored.files or side.model_class
        # transformers defines only the tokens that the folder declares, and guesses none.
        declared = side.tokens if is_transformers_folder else markers
        variables = {f"{role}_token": text for role, text in declared.items() if text}
        tokens = frozenset(self.special_tokens), frozenset(self.added_tokens)
        return ChatFormat(side.chat_templates, variables, markers, *tokens, self.stored.origin)

    @cached_property
    def added_tokens(self) -> Mapping[str, int]:
        """The tokens that are not special, but are matched in text as a whole."""
        return {}

    def spelt_out(self, token: str) -> list[int]:
        """Return ids that have an added token's text: the longest ordinary pieces, in turn."""
        data, ids, ordinary = token.encode(), [], self._ordinary_ids
        while data:
            size = next((n for n in range(len(data), 0, -1) if data[:n] in ordinary), 1)
            ids.append(ordinary.get(data[:size], self.unk_token_id))
            data = data[size:]
        return [index for index in ids if index is not None]

    @cached_property
    def _ordinary_ids(self) -> dict[bytes, int]:
        taken = {*self.special_names, *self.added_tokens.values()}
        indices = sorted({*range(self.vocab_size)} - taken, key=self.is_fallback_byte, reverse=True)
        return {piece: index for index in indices if (piece := self.pieces[index])}

    def encode_parts(
        self, layouts: Sequence["Layout"], compiled: bool
    ) -> list[list[Sequence[int]]]:
        """Return the ids of each conversation's plain texts, which lie between special tokens."""
        texts = [text for layout in layouts for text in layout.parts[::2]]
        encoded = self.encode_utf8(Utf8Batch.of(texts)) if compiled else self.encode_flat(texts)
        ids = array("i", encoded.ids.astype(np.int32, copy=False).tobytes())  # lists are slower
        bounds = pairwise([0, *np.cumsum(encoded.lengths).tolist()])
        runs = (ids[start:end] for start, end in bounds)
        return [list(islice(runs, len(layout.parts) // 2 + 1)) for layout in layouts]

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the tokenizer's files to a folder, as they were loaded.

        meta.json and token_mapping.json are generated if the tokenizer came without them.
        """
        write_folder(Path(folder), {**self.import_metadata_files(), **self.stored.files})

    def metadata_files(self, **meta: Any) -> dict[str, bytes]:
        """Return meta.json, with `meta` added to it, and token_mapping.json, by file name."""
        size = {"vocab_size": self.vocab_size, "lossless": self.lossless}
        kept = {key: value for key, value in self.stored.meta.items() if key in KEPT_IN_COPIES}
        files = metadata_files(
            self.stored.model_file, self.roles, self.special_tokens, **size, **kept, **meta
        )
        return files | {MAPPING: self.mapping_file()}

    def import_metadata_files(self, **meta: Any) -> dict[str, bytes]:
        """Return meta.json and token_mapping.json for a copy of the files that were loaded.

        meta.json records how the files were interpreted, so that the copy loads the same way.
        """
        reading = {} if self.stored.literal else {"model_config": dict(self.stored.model_config)}
        return self.metadata_files(**{"flavor": "import", **meta, **reading})

    def mapping_file(self) -> bytes:
        """Return the contents of token_mapping.json, which gives the id of each role."""
        return mapping_file(self.roles, self._only_ends_documents)

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[TokenizerFiles]]:
        return type(self), (self.stored,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.vocab_size} pieces from {self.stored.origin}>"

    # The workflow's checks and metrics use the methods below.

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what determines the ids of a packed document, including BOS and EOS.

        It does not depend on where the files are stored, or under which names.
        """
        return hashlib.sha256(self._identity() + digest(self.frame).encode()).hexdigest()

    def _identity(self) -> bytes:
        """Return the bytes that `fingerprint` hashes, apart from the BOS and EOS ids."""
        return self.stored.model + self.stored.files.get("dict.txt", b"")

    @property
    def decodes_by_joining(self) -> bool:
        """Whether decoding only joins the tokens' bytes, and drops any `dummy_prefix`."""
        return self.lossless

    def restore(self, ids: Ids, allowed: frozenset[str]) -> str:
        """Decode ids for a round-trip check of a text that was encoded with `allowed`."""
        return self.decode(ids, skip_special_tokens=False)

    def views(self, source: str, decoded: str, allowed: frozenset[str]) -> tuple[str, str]:
        """Return a source text and its decoding in a form in which they should be equal.

        A lossy tokenizer's known losses, such as normalisation, are applied first, so that a
        round-trip check finds only unexpected differences.
        """
        if self.lossless:
            return source, decoded
        parts = any_of(allowed).split(source) if allowed else [source]
        parts[::2] = map(self._normalized, parts[::2])
        return "".join(parts), decoded

    def _normalized(self, text: str) -> str:
        return text

    def is_fallback_byte(self, index: int) -> bool:
        """Return whether the id is a byte-fallback token, which spells unknown characters."""
        return False

    def unreachable_ids(self) -> list[int] | None:
        """Return the ids that no text encodes to, or None if that cannot be determined.

        Special tokens and single bytes are not counted.
        """
        return None

    def unreachable_from(self, first: int) -> list[int]:
        """Return the unreachable ids from `first` on, where an extension's new tokens start."""
        return [index for index in self.unreachable_ids() or () if index >= first]


def _require_unicode(text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"expected a string to encode, not {type(text).__name__}")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = (
                f"the text contains a lone surrogate, {text[error.start]!a}, at index {error.start}"
            )
            raise TokgateError(message) from None

"""A numba-compiled encoder for byte-level BPE, which gives exactly the ids of `tokenizers`."""

from collections.abc import Mapping, Sequence
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokgate.kernels import bpe, merging
from tokgate.kernels.classes import (
    CLASSES,
    CODE_POINTS,
    DIGIT,
    NUMBER,
    Table,
    for_split,
    stored_table,
)
from tokgate.kernels.machine import aligned_zeros
from tokgate.kernels.pair_table import ABSENT, pair_table
from tokgate.kernels.scanning import classify
from tokgate.kernels.splits import NAMED_SPLITS, Split
from tokgate.text.utf8 import END, Utf8Batch, eights_of
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats.backend import Backend
from tokgate.tokenizer.formats.byte_level import ALIASES, BYTE_ORDER, unalias
from tokgate.tokenizer.formats.components import bpe_document, byte_level_step, split_step, steps
from tokgate.tokenizer.formats.known_splits import SINGLE_DIGITS

CACHED_WORDS = 2**16  # for each thread, at 64 bytes each
MOST_IDS = 2**19  # half of what a `PairTable` can number, which leaves room for the trie's nodes


def can_compile(document: dict[str, Any], merges: NDArray[np.int64]) -> bool:
    """Return whether a model is within the kernels' limits, and has no id or pair twice."""
    vocab = document["model"]["vocab"]
    return (
        max(len(merges), *vocab.values()) < MOST_IDS
        and max(map(len, vocab)) <= merging.LONGEST_LANE
        and len(set(vocab.values())) == len(vocab)
        and bool(np.diff(np.sort(merges[:, 0] * MOST_IDS + merges[:, 1])).all())
    )


class BpeEncoder:
    """Encodes text with a byte-level tokenizer.json whose pre-tokenizer is `split`.

    `merges` has a row of (left, right, result) ids for each rank. The library keeps the texts that
    contain an added token which is not special, or a byte which has no token.
    """

    def __init__(self, document: dict[str, Any], merges: NDArray[np.int64], split: Split) -> None:
        vocab = document["model"]["vocab"]
        pieces = {piece: index for text, index in vocab.items() if (piece := unalias(text))}
        size = max(vocab.values()) + 1
        added = [t["content"].encode() for t in document["added_tokens"] if not t["special"]]
        missing = {bytes([byte]) for byte in range(END[0])} - pieces.keys()
        self.left_to_library = frozenset([*added, *missing])
        self._dtype = np.dtype(np.uint16 if size <= 2**16 else np.int32)
        self._split = split
        classes = library_classes(SINGLE_DIGITS in steps(document["pre_tokenizer"]))
        self._classes = for_split(classes, split)
        self._idle_scratches: SimpleQueue[bpe.Scratch] = SimpleQueue()
        self._model = _model(pieces, merges, size)
        self.is_within_limits = True
        if document["model"].get("ignore_merges"):
            spellable = {p: i for p, i in pieces.items() if not any(byte in p for byte in missing)}
            self._keep_whole_words(spellable, size)

    def encode(self, batch: Utf8Batch) -> Encoded | None:
        """Return the ids of a batch of texts, or None to leave it to the library. Releases the GIL.

        That happens only for a long word whose tokens are each hundreds of bytes long.
        """
        data = batch.padded(bpe.HALF_BYTES)
        kinds = np.empty(len(data), np.uint8)
        data[batch.ends] = 0  # so that the whole buffer is valid UTF-8
        data.flags.writeable = False
        classify(data, self._classes, kinds)
        return self._encode(self._split, bpe.Texts(data, eights_of(data), kinds, batch.ends))

    def _encode(self, split: Split, texts: bpe.Texts) -> Encoded | None:
        ids = np.empty(len(texts.data), self._dtype)  # only the part that is written uses RAM
        out = bpe.Output(ids, eights_of(ids), np.zeros(len(texts.ends), np.int64))
        try:
            scratch = self._idle_scratches.get_nowait()
        except Empty:
            scratch = _scratch()
        count = bpe.encode_texts(self._model, split, texts, scratch, out)
        self._idle_scratches.put(scratch)
        return None if count == merging.TOO_LONG else Encoded(ids[:count], out.lengths)

    def _keep_whole_words(self, pieces: Mapping[bytes, int], size: int) -> None:
        """Find the tokens that the merges do not make, and add their splits to the model's trie."""
        data = np.frombuffer(b"\0".join(pieces) + bytes(1 + bpe.HALF_BYTES), np.uint8)
        ends = np.cumsum([len(piece) + 1 for piece in pieces]) - 1
        texts = bpe.Texts(data, eights_of(data), np.zeros(len(data), np.uint8), ends)
        merged = self._encode(NAMED_SPLITS["none"], texts)
        assert merged is not None  # `can_compile` refuses tokens that could overflow a lane
        edges: dict[tuple[int, int], int] = {}
        whole = {}
        for (node, *rest), index in zip(merged.lists(), pieces.values(), strict=True):
            for token in rest:
                node = edges.setdefault((node, token), size + len(edges))
            whole[node] = index
        self.is_within_limits = size + len(edges) < ABSENT
        if not self.is_within_limits:
            return
        ids = np.full(size + len(edges), ABSENT, np.int32)
        ids[list(whole)] = list(whole.values())
        lefts, rights = np.array([*edges], np.int64).reshape(-1, 2).T
        trie = pair_table(lefts, rights, np.arange(size, len(ids)))
        self._model = self._model._replace(whole_trie=trie, whole_ids=ids)
        self._idle_scratches = SimpleQueue()  # the cached words are out of date


def _model(pieces: Mapping[bytes, int], merges: NDArray[np.int64], size: int) -> merging.Merges:
    lefts, rights, results = merges.T
    widths = np.zeros(size, np.int32)
    widths[list(pieces.values())] = list(map(len, pieces))
    byte_ids = np.array([pieces.get(bytes([byte]), 0) for byte in range(256)], np.int32)
    byte_of = np.zeros(size, np.int64)
    singles = {index: piece[0] for piece, index in pieces.items() if len(piece) == 1}
    byte_of[list(singles)] = list(singles.values())
    byte_ranks = np.full((256, 256), ABSENT, np.int32)
    of_bytes = np.flatnonzero((widths[lefts] == 1) & (widths[rights] == 1))
    byte_ranks[byte_of[lefts[of_bytes]], byte_of[rights[of_bytes]]] = of_bytes
    ranks, nothing = pair_table(lefts, rights, np.arange(len(merges))), np.empty(0, np.int32)
    return merging.Merges(
        ranks, results.astype(np.int32), byte_ids, byte_ranks.ravel(), widths, ranks, nothing
    )


def _scratch() -> bpe.Scratch:
    longest = merging.LONGEST_LANE + 4 * merging.BLOCK
    places = bpe.GROUP * (merging.WINDOW + merging.BLOCK) + longest
    lanes = merging.Lanes(
        np.zeros(places, merging.NODE),
        aligned_zeros(places, np.dtype(np.int32)),
        np.zeros(bpe.GROUP, merging.LANE),
    )
    words, missed = np.zeros(bpe.GROUP + 1, bpe.WORD), np.zeros(bpe.GROUP, np.uint32)
    return bpe.Scratch(aligned_zeros(CACHED_WORDS, bpe.ROW), words, missed, lanes)


@cache
def library_classes(digits_step: bool) -> Table:
    """Return the class flags of every code point according to the installed `tokenizers`.

    The library has no function that gives them, so they are read from how it tokenizes all the
    characters. That takes a few seconds, once for each version.
    """

    def build() -> Table:
        codes = np.r_[:0xD800, 0xE000:CODE_POINTS].astype("<u4")
        table = np.zeros(CODE_POINTS, np.uint8)
        for flag, members in CLASSES.items():
            only_members = _probe(split_step(f"[^{members}]+", "Removed"), [])
            for part in np.array_split(codes, 64):
                ids = only_members.encode(part.tobytes().decode("utf-32-le"))
                kept = np.array(BYTE_ORDER, np.uint8)[ids].tobytes().decode()
                table[np.frombuffer(kept.encode("utf-32-le"), "<u4")] |= flag
        digits = _split_off_as_digits(codes[1:0x20000]) if digits_step else table & NUMBER != 0
        table[digits] |= DIGIT
        return table

    return stored_table(f"tokenizers-{tokenizers.__version__}-{int(digits_step)}", build)


def _split_off_as_digits(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the characters that the Digits step isolates, so that no NUL after one merges."""
    nul = BYTE_ORDER.index(0)
    merges = [(alias, ALIASES[nul]) for alias in ALIASES if alias != ALIASES[nul]]
    probe = _probe(SINGLE_DIGITS, merges)
    ids = probe.encode("".join(f"{chr(code)}\0" for code in codes.tolist()))
    return codes.compress(ids[(ids == nul) | (ids >= len(ALIASES))] == nul)


def _probe(step: dict[str, Any], merges: Sequence[tuple[str, str]]) -> Backend:
    both = {"type": "Sequence", "pretokenizers": [step, byte_level_step()]}
    return Backend(bpe_document([], merges, "none") | {"pre_tokenizer": both}, "tokenizers")

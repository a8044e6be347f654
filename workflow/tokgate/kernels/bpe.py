"""Tokenize text with BPE exactly as the tokenizer's library does, using a cache of words.

The cache is direct-mapped, so its size is fixed and a new word evicts an old one. Words are handled
in groups: a group's cache rows are prefetched while it is scanned, and the words that are not in
the cache are then merged together.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.added_tokens import END, ORDINARY, START, TEXT, TOKEN
from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.cutting import cut_end
from tokgate.kernels.jit import inlined, inner, kernel
from tokgate.kernels.machine import prefetch, unsigned
from tokgate.kernels.merging import (
    BLOCK,
    TOO_LONG,
    WINDOW,
    Lanes,
    Merges,
    TokenIds,
    as_whole_word,
    lay_out,
    merge,
    merge_long_word,
    read_out,
)
from tokgate.kernels.pair_table import SCRAMBLER
from tokgate.kernels.scanning import stretch_end, word_end
from tokgate.kernels.splits import CUTS, Split

GROUP = 512  # words

# A cache row is 64 bytes, and is copied as integers. Its first half has up to 31 bytes of a word,
# and its second half has the word's ids. The top byte of each half says how many it has.
HALF, HALF_BYTES = 4, 32
ROW = np.dtype([("key", np.int64, HALF), ("ids", np.int64, HALF)])
_KEY_MASKS = np.tril(np.full((HALF_BYTES + 1, HALF_BYTES), 0xFF, np.uint8), -1).view(np.int64)
_KEY_MASKS[HALF_BYTES] = 0  # a word that is too long gets a key that no row has

# A word of the current group: its key, its bytes, its `row` of the cache, the `text` that it is in,
# and where its ids go in the `output`. `place` is 0 if the cache has it, or else in the lanes.
# `token` is the id of an added token, and otherwise ORDINARY.
_FIELDS = "start", "end", "row", "text", "output", "place", "token"
WORD = np.dtype([("key", np.int64, HALF), *((name, np.int64) for name in _FIELDS)])


class Texts(NamedTuple):
    """A batch of UTF-8 texts in one buffer."""

    data: Bytes  # with HALF_BYTES to spare after the last text
    eights: Ints  # eights[i] is the eight bytes that start at data[i]
    kinds: Bytes  # for each byte, the class flags of its character
    spans: Ints  # see `added_tokens`


class Scratch(NamedTuple):
    """The cache, and the working arrays of one thread."""

    cache: NDArray[Any]  # of ROW; the length is a power of two, up to 2**20
    words: NDArray[Any]  # of WORD, with one to spare after a whole group
    missed: NDArray[np.uint32]  # the indices of the `words` that are being merged
    lanes: Lanes


class Output(NamedTuple):
    """The ids of all texts, and how many each text has."""

    ids: TokenIds  # with room for an id for each byte, and HALF_BYTES more
    eights: Ints  # eights[i] is the eight bytes that start at ids[i]
    lengths: Ints  # all zero at first


@kernel
def encode_texts(model: Merges, split: Split, texts: Texts, scratch: Scratch, out: Output) -> int:
    """Write the texts' ids into `out`, and return their number, or TOO_LONG."""
    count = found = 0
    data, _, kinds, spans = texts
    for row in range(len(spans)):
        at, last, token = spans[row, START], spans[row, END], spans[row, TOKEN]
        while at < last:
            stop = stretch_end(split, kinds, at, last) if token == ORDINARY else last
            while at < stop:
                if token != ORDINARY:
                    end = stop
                elif split.pattern == CUTS:
                    end = cut_end(model.neighbours, data, kinds, at, stop)
                else:
                    end = word_end(split, data, kinds, at, stop)
                word = scratch.words[unsigned(found)]
                word["text"], word["token"] = spans[row, TEXT], token
                _note_word(texts, scratch, word, at, end)
                at, found = end, found + 1
                if found == GROUP:
                    count, found = _encode_group(model, texts, scratch, found, out, count), 0
                    if count == TOO_LONG:
                        return count
    return _encode_group(model, texts, scratch, found, out, count)


@inlined
def _note_word(texts: Texts, scratch: Scratch, word: Any, start: int, end: int) -> None:
    """Fill in a word's record, and prefetch its row of the cache."""
    size, mixed = min(end - start, HALF_BYTES), unsigned(0)
    for part in range(HALF):
        key = texts.eights[unsigned(start + 8 * part)] & _KEY_MASKS[unsigned(size), part]
        word["key"][part] = key | size << 56 if part == HALF - 1 else key
        mixed += unsigned(key) * (SCRAMBLER >> 4 * part)
    row = mixed >> 44 & unsigned(len(scratch.cache) - 1)
    prefetch(scratch.cache, row)
    word["start"], word["end"], word["row"] = start, end, row


@inner
def _encode_group(
    model: Merges, texts: Texts, scratch: Scratch, found: int, out: Output, count: int
) -> int:
    """Append the ids of the `found` words of a group to the output, and return the new count."""
    cache, words, missed, lanes = scratch
    misses = 0
    for index in range(found):
        word, difference = words[index], 0
        for part in range(HALF):
            difference |= cache[unsigned(word["row"])]["key"][part] ^ word["key"][part]
        word["place"], missed[unsigned(misses)] = difference != 0, index
        is_mergeable = (word["token"] == ORDINARY) & (word["end"] - word["start"] <= WINDOW)
        misses += (difference != 0) & is_mergeable

    free = BLOCK
    for lane in range(misses):
        word = words[missed[lane]]
        word["place"] = free
        free = lay_out(model, lanes, lane, free, texts.data, word["start"], word["end"])
    merge(model, lanes, misses)

    per_eight = 8 // out.ids.itemsize
    for word in words[:found]:
        first = word["output"] = count
        if word["token"] != ORDINARY:
            out.ids[unsigned(count)] = word["token"]
            count += 1
        elif not word["place"]:
            row = cache[unsigned(word["row"])]
            for part in range(HALF):
                out.eights[unsigned(count + part * per_eight)] = row["ids"][part]
            count += row["ids"][HALF - 1] >> 56
        else:
            start, end = word["start"], word["end"]
            if end - start <= WINDOW:
                count = read_out(lanes, word["place"], out.ids, count)
            else:
                count = merge_long_word(model, lanes, free, texts.data, start, end, out.ids, count)
                if count == TOO_LONG:
                    return count
            if len(model.whole_ids):
                count = as_whole_word(model, out.ids, first, count)
        out.lengths[unsigned(word["text"])] += count - first
    words[found]["output"] = count

    for index in missed[:misses]:  # not earlier, which could evict a word that was to be copied
        word = words[index]
        first, row = word["output"], cache[unsigned(word["row"])]
        tokens = words[index + 1]["output"] - first
        if word["end"] - word["start"] < HALF_BYTES and tokens < HALF * per_eight:
            for part in range(HALF):
                row["key"][part] = word["key"][part]
                row["ids"][part] = out.eights[unsigned(first + part * per_eight)]
            row["ids"][HALF - 1] = row["ids"][HALF - 1] & (2**56 - 1) | tokens << 56
    return count

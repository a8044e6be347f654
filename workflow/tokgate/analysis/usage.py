"""Count how often each piece is used on a corpus, and in how many distinct lines."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.runtime.threads import ordered_map
from tokgate.text.documents import all_training_blocks, texts_of
from tokgate.text.files import TextFile
from tokgate.text.sampling import sampled_blocks
from tokgate.tokenizer.base import Tokenizer

Ints = NDArray[np.int64]

BYTES_PER_PIECE = 1024  # in a sample of this size, even the rarest useful pieces occur a few times
FEW_LINES = 3


class Usage(NamedTuple):
    """Arrays by token id."""

    counts: Ints
    lines: Ints  # the distinct lines with the piece; counting stops once it is above FEW_LINES


def count_usage(tokenizer: Tokenizer, files: Sequence[TextFile], threads: int) -> Usage:
    """Tokenize a corpus as training saw it, or a seeded sample of a large one."""
    size = tokenizer.vocab_size
    newlines = np.array([(piece or b"").count(b"\n") for piece in tokenizer.pieces])

    def tokenized(texts: list[str]) -> tuple[Ints, Ints]:
        ids, lengths = tokenizer.encode_flat(texts)
        return ids.astype(np.int64), _line_hashes(texts, newlines[ids], lengths)

    counts, lines = np.zeros((2, size), np.int64)
    seen = np.empty(0, np.int64)  # each is a piece's id above the hash of a line that has it
    for ids, hashes in ordered_map(tokenized, _batches(tokenizer, files), threads):
        counts += np.bincount(ids, minlength=size)
        is_open = lines[ids] <= FEW_LINES
        seen = np.union1d(seen, ids[is_open] << 32 | hashes[is_open])
        lines = np.maximum(lines, np.bincount(seen >> 32, minlength=size))
        seen = seen[lines[seen >> 32] <= FEW_LINES]
    return Usage(counts, lines)


def _batches(tokenizer: Tokenizer, files: Sequence[TextFile]) -> Iterator[list[str]]:
    share = BYTES_PER_PIECE * tokenizer.vocab_size / max(sum(file.size for file in files), 1)
    keeps_newlines = tokenizer.stored.meta.get("settings", {}).get("newlines") == "keep"
    for block in sampled_blocks(all_training_blocks(files), share, "usage"):
        texts = texts_of(block)
        yield [text.removesuffix("\n") + "\n" for text in texts] if keeps_newlines else texts


def _line_hashes(texts: list[str], newlines: Ints, lengths: Ints) -> Ints:
    """Return a hash of the line in which each token begins, given the `newlines` in each token.

    Lines that differ only in their digits, as those of a log do, count as one.
    """
    lines = "\n".join(texts).encode().translate(None, b"0123456789").split(b"\n")
    hashes = np.fromiter(map(zlib.crc32, lines), np.int64, len(lines))
    own = np.array([text.count("\n") for text in texts], np.int64)
    before = np.append(0, np.cumsum(newlines))
    within = before[:-1] - np.repeat(before[np.cumsum(lengths) - lengths], lengths)
    firsts = np.cumsum(own + 1) - own - 1
    found: Ints = hashes[np.repeat(firsts, lengths) + np.minimum(within, np.repeat(own, lengths))]
    return found

"""Turning documents into sequences of inputs and targets for next-token prediction.

Each token of a document, including its EOS token, is a target exactly once. A BOS token is only
ever an input.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.tokenizer.base import BosEos, Encoded

Ids = NDArray[np.int64]

IGNORE_INDEX = -100  # the default `ignore_index` of torch's cross-entropy


class Example(NamedTuple):
    """The input ids of a sequence or a batch, and the target id at each position."""

    inputs: Ids
    targets: Ids


def shifted(documents: Encoded, frame: BosEos) -> Example:
    """Pair each token of the documents with the next one as its target.

    The documents already include the BOS and EOS ids of `frame`. If it has no BOS token, an EOS
    token is put first, so that the first token is predicted too.
    """
    stream = np.concatenate(
        [*([] if frame.before else [frame.after]), documents.ids], dtype=np.int64
    )
    targets = stream.copy()
    if frame.before:
        targets[np.cumsum(documents.lengths) - documents.lengths] = IGNORE_INDEX
    return Example(stream[:-1], targets[1:])


def training_examples(documents: Sequence[Ids], frame: BosEos, context: int) -> list[Example]:
    """Concatenate the documents, and split them into sequences of at most `context` tokens."""
    inputs, targets = shifted(Encoded.of_arrays(documents), frame)
    starts = range(0, len(inputs), context)
    return [Example(inputs[at : at + context], targets[at : at + context]) for at in starts]


def scoring_windows(document: Ids, frame: BosEos, context: int) -> Iterator[Example]:
    """Yield the sequences on which to score one document by itself.

    A document longer than `context` is scored with a sliding window. Each window after the first
    starts with half a context of tokens that were already scored, and are not scored again.
    """
    inputs, targets = shifted(Encoded.of_arrays([document]), frame)
    scored = 0
    while scored < len(inputs):
        start = max(scored - context // 2, 0)
        own = targets[start : start + context].copy()
        own[: scored - start] = IGNORE_INDEX
        yield Example(inputs[start : start + context], own)
        scored = start + len(own)


def stacked(rows: Sequence[Example]) -> Example:
    """Stack sequences into a batch, padding the shorter ones with targets that are not scored."""
    shape = len(rows), max(len(row.inputs) for row in rows)
    inputs, targets = np.zeros(shape, np.int64), np.full(shape, IGNORE_INDEX, np.int64)
    for at, row in enumerate(rows):
        inputs[at, : len(row.inputs)], targets[at, : len(row.inputs)] = row
    return Example(inputs, targets)

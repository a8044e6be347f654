"""Building the embedding matrix, output layer and output bias for a changed vocabulary.

Each of these tensors has one row per token id, and all are rebuilt in the same way.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.adapt.safetensors import Floats, Tensor, as_floats, as_stored
from tokgate.numerics.seeding import normal

ROWS_PER_BLOCK = 2048
DRAW_SPREAD = 0.1  # a fraction of the old embeddings' standard deviation in each dimension
NUDGE_SPREAD = 0.02  # the same, for the noise that sets equal means apart
MAX_ALIGNMENT = 128


@dataclass(frozen=True)
class EmbeddingPlan:
    """Where each row of a resized embedding matrix comes from.

    The kept tokens come first, then the new tokens, then any padding. Each new token has a
    *spelling*: the ids that the old tokenizer gives to its text. The spelling is empty if those ids
    include <unk>.
    """

    old_size: int  # the size of the old vocabulary
    old_rows: int  # the rows of the old embedding matrix, including padding
    kept: Sequence[int]  # the old id of each kept token, indexed by its new id
    spellings: Sequence[Sequence[int]]  # one for each new token
    seed: int
    named_ids: Collection[int] = ()  # the ids that the model's configs mention

    @cached_property
    def named_padding(self) -> list[int]:
        """The old ids of the padding rows that a config mentions, which have to stay padding."""
        return sorted(index for index in self.named_ids if self.old_size <= index < self.old_rows)

    @cached_property
    def new_ids(self) -> dict[int, int]:
        """A map from old id to new id, for the kept tokens and the other `named_ids`.

        An id past the vocabulary moves only if a new token or the end of the matrix is in its way.
        """
        found = {old: new for new, old in enumerate(self.kept)}
        if all(self.size <= index < self.rows for index in self.named_padding):
            found |= {index: index for index in self.named_padding}
        else:
            found |= {old: new for new, old in enumerate(self.named_padding, self.size)}
        outside = [index for index in self.named_ids if index >= max(self.old_rows, self.old_size)]
        if any(index < self.rows for index in outside):
            found |= {index: index - self.old_rows + self.rows for index in outside}
        return found

    @cached_property
    def repeated(self) -> set[int]:
        """The new ids whose mean equals another embedding: "ba" after "ab", or "aa" beside "a"."""
        seen, found = set(), set()
        for index, spelling in enumerate(self.spellings, len(self.kept)):
            shares = frozenset((part, spelling.count(part) / len(spelling)) for part in spelling)
            if shares in seen or len(shares) == 1:
                found.add(index)
            seen.add(shares)
        return found

    @property
    def size(self) -> int:
        """The size of the new vocabulary."""
        return len(self.kept) + len(self.spellings)

    @property
    def rows(self) -> int:
        """The number of rows in the new embedding matrix, including padding.

        A padded matrix stays a multiple of the same power of two, up to `MAX_ALIGNMENT`. The matrix
        shrinks only if the vocabulary does.
        """
        step = math.gcd(self.old_rows, MAX_ALIGNMENT) if self.old_rows > self.old_size else 1
        needed = step * math.ceil((self.size + len(self.named_padding)) / step)
        return max(needed, self.old_rows) if self.size >= self.old_size else needed

    @property
    def copied(self) -> Mapping[int, int]:
        """A map from new row to old row, for the rows that are copied unchanged.

        New padding rows are copies of the old ones, which were trained to get low logits.
        """
        spare = self.old_rows - self.old_size
        padding = {
            new: self.old_size + (new - self.old_size) % spare
            for new in range(self.size, self.rows)
        }
        return padding | {new: old for old, new in self.new_ids.items() if old < self.old_rows}


class FittedRows(NamedTuple):
    """The new tokens' embeddings, in place of the means."""

    inputs: Floats
    outputs: Floats
    tied_head: str | None  # the name that the output layer's tensor needs, if it was tied


def resized(tensor: Tensor, plan: EmbeddingPlan) -> Tensor:
    """Return the tensor's header entry, with the shape and byte size that it has after resizing."""
    axis = int(tensor.shape[0] == 1)
    shape = (*tensor.shape[:axis], plan.rows, *tensor.shape[axis + 1 :])
    return tensor._replace(shape=shape, size=tensor.size // plan.old_rows * plan.rows)


def resized_embeddings(
    tensor: Tensor, plan: EmbeddingPlan, fitted: Floats | None = None
) -> Iterator[bytes]:
    """Yield the bytes of the resized tensor, a block of rows at a time.

    Kept tokens keep their embeddings. A new token gets the mean of the embeddings in its spelling
    or, if it has no spelling, a random vector near the mean of all the old embeddings. A mean that
    another token already has gets a little noise. The draws depend only on the seed and the id, so
    tied weights that are stored twice stay equal. Any `fitted` rows take the place of all that.
    """
    old = tensor.rows(plan.old_rows)
    copied, spelt = plan.copied, dict(enumerate(plan.spellings, len(plan.kept)))
    moments = None

    def new_row(index: int) -> NDArray[Any]:
        nonlocal moments
        if fitted is not None and index in spelt:
            return as_stored(fitted[index - len(plan.kept)], tensor.dtype)
        spelling = spelt.get(index)
        own = as_floats(old[list(spelling)], tensor.dtype).mean(0) if spelling else None
        if own is not None and index not in plan.repeated:
            return as_stored(own, tensor.dtype)
        mean, spread = moments = moments or _moments(old[: plan.old_size], tensor.dtype)
        noise = spread * normal([plan.seed, "row", index], len(mean))
        row = mean + DRAW_SPREAD * noise if own is None else own + NUDGE_SPREAD * noise
        return as_stored(row, tensor.dtype)

    for first in range(0, plan.rows, ROWS_PER_BLOCK):
        indices = range(first, min(first + ROWS_PER_BLOCK, plan.rows))
        block = np.asarray(old[[copied.get(index, 0) for index in indices]])
        for index in indices:
            if index not in copied:
                block[index - first] = new_row(index)
        yield block.tobytes()


def _moments(rows: NDArray[Any], dtype: str) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each column."""
    total, squares = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for first in range(0, len(rows), ROWS_PER_BLOCK):
        block = as_floats(rows[first : first + ROWS_PER_BLOCK], dtype)
        total += block.sum(0)
        squares += (block**2).sum(0)
    mean = total / len(rows)
    return mean, np.sqrt(np.maximum(squares / len(rows) - mean**2, 0))

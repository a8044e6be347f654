"""A trial with a bigram model, which needs no torch and takes seconds.

The model is interpolated Kneser-Ney. It is counted from the shards a block at a time, so memory
depends only on the number of distinct pairs of tokens.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.ragged import gathered
from tokgate.numerics.statistics import Floats
from tokgate.pack.reading.shards import blocks_of_documents
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import BosEos, Encoded, Tokenizer
from tokgate.trial.batches import IGNORE_INDEX, Ids, shifted
from tokgate.trial.documents import EvalSet, HeldOutText, Texts, TrialData

USUAL_DISCOUNT = 0.75  # for text that is too short to estimate it from


class Bigram:
    """A bigram language model with interpolated Kneser-Ney smoothing.

    A pair of tokens is stored as the key `previous * size + next`.
    """

    def __init__(self, pairs: Iterable[Ids], size: int) -> None:
        self._size = size
        self._keys, self._counts = _counted(pairs)
        previous, following = np.divmod(self._keys, size)
        self._totals = np.bincount(previous, self._counts, size)
        self._followers = np.bincount(previous, minlength=size)
        self._discount = _discount(self._counts)
        # The lower order counts the distinct tokens that precede each token.
        contexts = np.bincount(following, minlength=size)
        discount = _discount(contexts)
        backoff = discount * np.count_nonzero(contexts) / size
        self._unigram = (np.maximum(contexts - discount, 0) + backoff) / len(self._keys)

    @property
    def tokens(self) -> int:
        """The number of tokens that the model was counted on."""
        return int(self._counts.sum())

    @property
    def pairs(self) -> int:
        """The number of distinct pairs, which are the model's parameters."""
        return len(self._keys)

    def probabilities(self, previous: Ids, following: Ids) -> Floats:
        """Return the probability of each `following` token after its `previous` one."""
        keys = previous * self._size + following
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        counts = np.where(self._keys[places] == keys, self._counts[places], 0)
        totals, lower = self._totals[previous], self._unigram[following]
        backoff = self._discount * self._followers[previous] * lower
        seen = (np.maximum(counts - self._discount, 0) + backoff) / np.maximum(totals, 1)
        return np.asarray(np.where(totals > 0, seen, lower))

    def bits(self, documents: Sequence[Ids], frame: BosEos) -> Floats:
        """Return each document's negative log-likelihood in bits, including its EOS token."""
        own = Encoded.of_arrays(documents)
        inputs, targets = shifted(own, frame)
        is_scored = targets != IGNORE_INDEX
        bits = -np.log2(self.probabilities(inputs[is_scored], targets[is_scored]))
        owners = np.repeat(np.arange(len(documents)), own.lengths - len(frame.before))
        return np.asarray(np.bincount(owners, bits, len(documents)), np.float64)


def _discount(counts: NDArray[np.int64]) -> float:
    """Return Ney's estimate of the discount, from the numbers of counts that are 1 and 2."""
    once, twice = (int((counts == times).sum()) for times in (1, 2))
    return once / (once + 2 * twice) if once and twice else USUAL_DISCOUNT


def _counted(blocks: Iterable[Ids]) -> tuple[Ids, Ids]:
    """Return the distinct keys of the blocks in ascending order, and their counts."""
    parts = [(np.empty(0, np.int64), np.empty(0, np.int64))]

    def joined() -> tuple[Ids, Ids]:
        keys, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(places, counts).astype(np.int64)

    for block in blocks:
        parts.append(np.unique(block, return_counts=True))
        if sum(len(keys) for keys, _ in parts) > 2 * len(parts[0][0]):
            parts = [joined()]
    keys, counts = joined()
    if not len(keys):
        raise TokgateError("the trial has no text: every document contains held-out text")
    return keys, counts


def run_bigram(
    tokenizer: Tokenizer, folders: Sequence[Path], sentences: Texts, domains: Texts
) -> list[Row]:
    """Count a bigram model on a tokenizer's shards, and return its rows as `run_trial` does."""
    data, spell = TrialData(tokenizer, folders, sentences, domains), _Speller(tokenizer)
    frame, skipped = data.documents.frame, 0

    def spelt(sets: Sequence[EvalSet]) -> list[str]:
        return [t for each in sets for t in spell(Encoded.of_arrays(each.documents), frame)]

    held_out, holdout = (
        HeldOutText(spelt(data.eval_sets)),
        {text.strip() for text in spelt(data.holdouts)},
    )

    def pairs() -> Iterator[Ids]:
        nonlocal skipped
        for block in blocks_of_documents(folders):
            texts = spell(block, frame)
            leaky = held_out.places_in(texts)
            skipped += len(leaky)
            kept = [
                at for at, t in enumerate(texts) if at not in leaky and t.strip() not in holdout
            ]
            if kept:
                inputs, targets = shifted(block.taken(np.array(kept)), frame)
                yield (inputs * tokenizer.vocab_size + targets)[targets != IGNORE_INDEX]

    model = Bigram(pairs(), tokenizer.vocab_size)
    facts = {"model": "bigram", "tokens_seen": model.tokens, "parameters": model.pairs}
    facts |= {"flops": 0.0, "embedding_parameters": 0, "device": "cpu"}
    rows = []
    for each in *data.eval_sets, *data.holdouts:
        bits = model.bits(each.documents, frame)
        rows.append(data.row(each, float(bits.sum()), skipped) | facts)
        if each.text == "eval":
            sizes = [len(text.encode()) for text in each.texts]
            rows[-1] |= {"sentence_bits": bits.tolist(), "sentence_bytes": sizes}
    return rows


class _Speller:
    """Joins the pieces of many documents at once, which is all that finding held-out text needs."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = [piece or b"" for piece in tokenizer.pieces]
        self._data = np.frombuffer(b"".join(pieces), np.uint8)
        self._lengths = np.fromiter(map(len, pieces), np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def __call__(self, documents: Encoded, frame: BosEos) -> list[str]:
        lengths = self._lengths[documents.ids]
        lengths[np.isin(documents.ids, [*frame.before, *frame.after])] = 0
        data = gathered(self._data, self._starts[documents.ids], lengths).tobytes()
        ends = np.cumsum(lengths)[np.cumsum(documents.lengths) - 1].tolist()
        return [data[start:end].decode(errors="replace") for start, end in pairwise([0, *ends])]

"""Parity-aware Unigram training, which evens out the languages' token counts.

Each language has a weight that scales how much its loss counts in pruning. Pruning cannot be
undone, so changing the weights between its steps would come too late. Instead, each round prunes
the same seeds from the start, with more weight on the languages that needed more tokens in the
round before.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tokgate.errors import TokgateError
from tokgate.numerics.statistics import gini
from tokgate.runtime.progress import log
from tokgate.text.documents import lines_of
from tokgate.text.files import TextFile
from tokgate.tokenizer.formats.spm import SentencePieceTokenizer
from tokgate.tokenizer.stored import TokenizerFiles
from tokgate.train.constraints import Constraints
from tokgate.train.unigram.training import prepare, prune_to_model

ROUNDS = 6
FIRST_RATE = 3.0
LIGHTEST, HEAVIEST = 0.05, 20.0


@dataclass(frozen=True)
class Round:
    """The language weights of one round of pruning, and the token counts that resulted."""

    weights: dict[str, float]
    lengths: dict[str, int]  # of the dev texts, in tokens

    @cached_property
    def gini(self) -> float:
        """The Gini coefficient of the dev texts' token counts."""
        return float(gini(list(self.lengths.values())))


def fairest(rounds: Sequence[Round]) -> int:
    """Return the index of the round with the lowest Gini coefficient."""
    return min(range(len(rounds)), key=lambda index: rounds[index].gini)


def train_with_parity(
    texts: Mapping[str, Sequence[TextFile]],
    dev: Mapping[str, Iterable[str]],
    shares: Mapping[str, float],
    blank: Any,
    size: int,
    constraints: Constraints,
    threads: int,
) -> tuple[Any, list[Round]]:
    """Train for ROUNDS rounds, and return the model of the fairest one and a record of them all.

    A language in `shares` has no dev text. It gets that fixed share of the sum of all weights.
    """
    sentences = {name: lines_of("".join(dev[name])) for name in texts if name not in shares}
    for language, lines in sentences.items():
        if not lines:
            raise TokgateError(f"the dev text of {language} is empty")
    seeds, room = prepare(texts, blank, size, constraints, threads)
    sizes = seeds.segments.text_sizes
    weights, rates = np.ones(len(sentences)), np.full(len(sentences), FIRST_RATE)
    last_gaps = np.zeros(len(sentences))
    models, rounds = [], []
    for number in range(1, ROUNDS + 1):
        by_name = dict(zip(sentences, weights.tolist(), strict=True))
        total = weights.sum() / (1 - sum(shares.values()))
        every = np.array([by_name.get(name) or shares[name] * total for name in texts])
        models.append(prune_to_model(seeds.copy(), room, blank, every * sizes.mean() / sizes))
        lengths = _lengths(models[-1], sentences)
        rounds.append(Round(by_name, lengths))
        log.info("round %d of %d: Gini %.4f on the dev text", number, ROUNDS, rounds[-1].gini)

        costs = np.array(list(lengths.values()))
        gaps = np.log(costs / costs.mean())
        if number > 1:
            rates *= np.where(gaps * last_gaps < 0, 0.5, 1.2)  # slower after an overshoot
        weights *= np.exp(np.clip(rates * gaps, -1, 1))
        weights = np.clip(weights / np.exp(np.log(weights).mean()), LIGHTEST, HEAVIEST)
        last_gaps = gaps
    return models[fairest(rounds)], rounds


def _lengths(model: Any, sentences: Mapping[str, list[str]]) -> dict[str, int]:
    stored = TokenizerFiles({"sp.model": model.SerializeToString()}, "sp.model", "the new model")
    tokenizer = SentencePieceTokenizer(stored)
    return {name: len(tokenizer.encode_flat(lines).ids) for name, lines in sentences.items()}


def rounds_table(name: str, rounds: Sequence[Round]) -> bytes:
    """Return rounds.parquet, which has a row for each round and each language with dev text.

    pyarrow is imported only here, after training, so that it adds nothing to peak memory.
    """
    from tokgate.storage.tables import table_bytes

    kept = fairest(rounds)
    rows = [
        {"tokenizer": name, "round": index + 1, "language": language}
        | {
            "weight": each.weights[language],
            "length": length,
            "gini": each.gini,
            "kept": index == kept,
        }
        for index, each in enumerate(rounds)
        for language, length in each.lengths.items()
    ]
    return table_bytes("rounds", rows)

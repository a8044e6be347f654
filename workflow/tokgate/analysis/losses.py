"""Comparing tokenizers by the loss of the models that a trial trained on them."""

from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np

from tokgate.analysis.evidence import Evidence
from tokgate.numerics.statistics import Estimate, Floats, mean_with_t_interval
from tokgate.storage.tables import Row


class TrialLosses:
    """One trial's bits per byte for each tokenizer, averaged over languages and domains.

    A decoder's intervals come from its seeds, and a bigram's from resampling the eval sentences.
    """

    def __init__(
        self, evidence: Evidence, rows: list[Row], weights: Mapping[str, float] | None = None
    ) -> None:
        """`weights` gives the languages and domains to average. By default, all languages count."""
        self.name: str = rows[0]["trial"]
        self.is_bigram = rows[0].get("model") == "bigram"
        self.parameters = 0 if self.is_bigram else rows[0]["parameters"]
        self._evidence = evidence
        self._rows: dict[str, dict[int, dict[str, Row]]] = {}  # by tokenizer, seed and language
        for row in sorted(rows, key=lambda row: row["seed"]):
            is_domain = row["text"] == "domain" and row["language"] not in evidence.study
            is_scored = row["text"] == "eval" or (is_domain and weights)
            if is_scored and (not weights or row["language"] in weights):
                by_seed = self._rows.setdefault(row["tokenizer"], {})
                by_seed.setdefault(row["seed"], {})[row["language"]] = row
        self._weights = weights or {}
        self.languages = {name for by_seed in self._rows.values() for name in by_seed[min(by_seed)]}

    @property
    def tokenizers(self) -> list[str]:
        """The tokenizers that the trial has scores for."""
        return list(self._rows)

    @property
    def description(self) -> str:
        """The kind of model, for a sentence."""
        return (
            "a bigram model" if self.is_bigram else f"a model with {self.parameters:,} parameters"
        )

    def is_comparable(self, tokenizer: str) -> bool:
        """Return whether the tokenizer is in the trial, lossless and free of leaked eval text."""
        return (
            tokenizer in self._rows
            and self._evidence.summary[tokenizer]["lossless"]
            and not self._evidence.leak_notes(tokenizer, [tokenizer], self.languages)
        )

    def loss(self, tokenizer: str) -> Estimate:
        """Estimate a tokenizer's bits per byte."""
        return self._estimate(self._samples(tokenizer))

    def ratio(self, above: str, below: str) -> Estimate:
        """Estimate the ratio of two tokenizers' losses.

        Decoders are paired by seed, which gives both the same documents and initial layers.
        """
        return self._estimate(self._samples(above) / self._samples(below))

    def _estimate(self, samples: Floats) -> Estimate:
        if self.is_bigram:
            return self._evidence.bootstrap.estimate(samples[None])
        return mean_with_t_interval(samples)

    def _samples(self, tokenizer: str) -> Floats:
        """Return the loss for each seed, or for a bigram in the layout of `Bootstrap.totals`."""
        by_seed = list(self._rows[tokenizer].values())
        weights = [self._weights.get(name, 1.0) for name in by_seed[0]]
        if not self.is_bigram:
            each = ([row["bits_per_byte"] for row in rows.values()] for rows in by_seed)
            return np.array([fmean(losses, weights) for losses in each])
        totals, whole = self._evidence.bootstrap.totals, self._evidence.sentence_totals
        rates = [
            totals(row["sentence_bits"]) / totals(row["sentence_bytes"])
            if row["text"] == "eval"
            else np.full_like(whole, row["bits_per_byte"])
            for row in by_seed[0].values()
        ]
        return np.asarray(np.average(rates, 0, weights))


def trials_by_rank(
    evidence: Evidence, weights: Mapping[str, float] | None = None
) -> list[TrialLosses]:
    """Return the study's trials, the most trustworthy first: decoders by size, then bigrams."""
    found = (
        TrialLosses(evidence, rows, weights)
        for rows in rows_by_trial(evidence.tables.get("trials", []))
    )
    return sorted(found, key=lambda trial: (-trial.parameters, trial.name))


def rows_by_trial(rows: Iterable[Row]) -> list[list[Row]]:
    """Return the rows of trials.parquet in a list for each trial."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["trial"], []).append(row)
    return list(groups.values())

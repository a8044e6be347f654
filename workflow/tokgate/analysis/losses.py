"""Comparing tokenizers by the loss of the models that a trial trained on them."""

import numpy as np

from tokgate.analysis.evidence import Evidence
from tokgate.numerics.statistics import Estimate, Floats, mean_with_t_interval
from tokgate.storage.tables import Row, grouped


class TrialLosses:
    """One trial's bits per byte for each tokenizer, on a mix of languages and domains.

    That is the bits of an average sentence of the mix, divided by its bytes. A decoder's intervals
    come from its seeds, and a bigram's from resampling the eval sentences.
    """

    def __init__(self, evidence: Evidence, rows: list[Row]) -> None:
        self.name: str = rows[0]["trial"]
        self.is_bigram = rows[0].get("model") == "bigram"
        self.parameters = 0 if self.is_bigram else rows[0]["parameters"]
        self._evidence = evidence
        self._rows: dict[str, dict[int, list[Row]]] = {}  # by tokenizer and seed
        self.languages: set[str] = set()  # those of the mix that it scores, with any domains
        for row in sorted(rows, key=lambda row: row["seed"]):
            kind = "eval" if row["language"] in evidence.study else "domain"
            if row["text"] == kind and row["language"] in evidence.mix:
                self._rows.setdefault(row["tokenizer"], {}).setdefault(row["seed"], []).append(row)
                self.languages.add(row["language"])
        self.unscored = [name for name in evidence.mix if name not in self.languages]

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
        if not self.is_bigram:
            return mean_with_t_interval(samples)
        if self.languages.isdisjoint(self._evidence.study):
            return Estimate(float(samples[0]), None, None)
        return self._evidence.bootstrap.estimate(samples[None])

    def _samples(self, tokenizer: str) -> Floats:
        """Return the loss for each seed, or for a bigram in the layout of `Bootstrap.totals`."""
        losses = []
        for rows in self._rows[tokenizer].values():
            weights = [self._evidence.mix[row["language"]] for row in rows]
            bits, size = np.average([self._per_sentence(row) for row in rows], 0, weights)
            losses.append(bits / size)
        return np.concatenate(losses)

    def _per_sentence(self, row: Row) -> Floats:
        """Return the bits and the bytes of a row's average sentence, each as in `_samples`."""
        evidence, loss = self._evidence, row["bits_per_byte"]
        if row.get("sentence_bits"):
            totals = [evidence.bootstrap.totals(row[f"sentence_{n}"]) for n in ("bits", "bytes")]
            return np.array(totals) / evidence.sentence_totals
        size = evidence.domain_unit if row["text"] == "domain" else row["bits_per_sentence"] / loss
        samples = len(evidence.sentence_totals) if self.is_bigram else 1
        return np.repeat([[loss * size], [size]], samples, axis=1)


def trials_by_rank(evidence: Evidence) -> list[TrialLosses]:
    """Return the trials that score the whole mix: decoders from the largest, and then bigrams."""
    by_trial = grouped(evidence.tables.get("trials", []), "trial")
    found = [TrialLosses(evidence, rows) for rows in by_trial.values()]
    whole = (trial for trial in found if not trial.unscored)
    return sorted(whole, key=lambda trial: (-trial.parameters, trial.name))

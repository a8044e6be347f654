"""The measurements that the gate judges, with the lookups and comparisons that its checks share.

A replicate is the same tokenizer trained on another sample of the corpus. A set of replicates goes
by the name of the first.
"""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tokgate.analysis.vocabulary import BYTE, PARTIAL, SPECIAL
from tokgate.errors import abbreviated
from tokgate.numerics.statistics import (
    FEWEST_SENTENCES,
    Bootstrap,
    Estimate,
    Floats,
    gini,
    mean_with_t_interval,
)
from tokgate.settings.stages import DEFAULT_SEED, Contrast, replicate_name
from tokgate.storage.tables import Row, Tables, grouped

INTERVAL_NOTE = "the interval covers the choice of eval sentences, not the corpus sample"
REPLICATED_NOTE = "the interval covers both the choice of eval sentences and the corpus sample"
FEW_NOTE = f"a confidence interval needs at least {FEWEST_SENTENCES} sentences"
UNEQUAL = 1.05  # corpus or vocabulary sizes within this ratio of each other count as equal
WITH_ALPHABETS = ("unigram", "pa_unigram", "sp_bpe")  # these need a piece for each character
CROWDED = 0.4  # from this share of a vocabulary, single characters can confound a comparison
LEAKY = 0.01  # from this share of a language's eval sentences, a leak confounds a comparison


def replicates_of(summary: Iterable[Row]) -> dict[str, list[str]]:
    """Return the names of the replicates of each family and size, keyed by the first one's name."""
    groups: dict[str, list[str]] = {}
    for row in sorted(summary, key=lambda row: row.get("replicate") or 1):
        suffix = replicate_name("", row.get("replicate") or 1)
        groups.setdefault(row["tokenizer"].removesuffix(suffix), []).append(row["tokenizer"])
    return groups


@dataclass
class Evidence:
    """The result tables of a study, with the sizes and contrasts that its config asked for."""

    tables: Tables
    imported: AbstractSet[str]
    sizes: Mapping[str, int | None] = field(default_factory=dict)  # requested vocabulary sizes
    contrasts: Sequence[Contrast] = ()
    seed: int = DEFAULT_SEED
    runtimes: Sequence[str] = ()  # the programs that have to give each tokenizer's ids
    weights: Mapping[str, float] | None = None  # those of the `mix`, if they are not equal
    _totals: dict[tuple[str, str], Floats] = field(default_factory=dict, init=False)

    @cached_property
    def counts(self) -> dict[tuple[str, str], Row]:
        """The rows of `sentences`, which hold per-sentence counts, by tokenizer and language."""
        return {(row["tokenizer"], row["language"]): row for row in self.tables["sentences"]}

    @cached_property
    def summary(self) -> dict[str, Row]:
        """The rows of `summary`, by tokenizer."""
        return {row["tokenizer"]: row for row in self.tables["summary"]}

    @property
    def anchor(self) -> str:
        """The study's first language, with which the others are compared."""
        return str(self.tables["sentences"][0]["language"])

    @property
    def references(self) -> AbstractSet[str]:
        """The imported tokenizers, which serve only as references if any tokenizer was trained.

        The set is empty if all the tokenizers are imported.
        """
        return self.imported if self.summary.keys() - self.imported else set()

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples of the eval sentences, which all intervals share."""
        articles = [row["article"] for row in self.tables.get("articles", [])]
        return Bootstrap(self.sentences, self.seed, articles)

    @cached_property
    def sentence_totals(self) -> Floats:
        """The number of sentences, and of those in each resample, which varies with articles."""
        return self.bootstrap.totals(np.ones(self.sentences))

    @property
    def sentences(self) -> int:
        """The number of eval sentences in each language."""
        return len(self.tables["sentences"][0]["tokens"])

    @cached_property
    def replicates(self) -> dict[str, list[str]]:
        """The names of the replicates of each family and size, keyed by the first one's name."""
        return replicates_of(self.tables["summary"])

    @cached_property
    def languages(self) -> dict[str, bool]:
        """Every language that was measured, and whether it is one of the study's."""
        return {row["language"]: row["study"] for row in self.tables["sentences"]}

    @property
    def study(self) -> list[str]:
        """The study's own languages, without any others that were measured."""
        return [language for language, studied in self.languages.items() if studied]

    def totals(self, name: str, language: str) -> Floats:
        """Return a language's `Bootstrap.totals` of tokens, in a row for each replicate."""
        if (name, language) not in self._totals:
            rows = (self.counts[each, language] for each in self.replicates[name])
            self._totals[name, language] = np.array(
                [self.bootstrap.totals(r["tokens"]) for r in rows]
            )
        return self._totals[name, language]

    def weighted(self, weights: Mapping[str, float] | None) -> "Evidence":
        """Return the same evidence for another `mix`."""
        other = copy.copy(self)
        other.weights = weights
        return other

    @property
    def mix(self) -> Mapping[str, float]:
        """Each language's and domain's share of the content that the model will be trained on."""
        return self.weights or dict.fromkeys(self.study, 1.0)

    @property
    def is_weighted(self) -> bool:
        """Whether the `mix` is other than the study's languages in equal parts."""
        return len(set(self.mix.values())) > 1 or self.mix.keys() != set(self.study)

    @property
    def domain_unit(self) -> float:
        """The bytes of a domain that count as one sentence: those of the anchor's average one."""
        anchor = next(row for row in self.tables["fertility"] if row["language"] == self.anchor)
        return float(anchor["bytes_per_token"] * anchor["tokens_per_sentence"])

    def mix_totals(self, name: str) -> Floats:
        """Return a tokenizer's tokens like `totals`, averaged over the `mix`."""

        def of_domain(domain: str) -> Floats:
            rows = (row for row in self.tables["domains"] if row["domain"] == domain)
            rates = {row["tokenizer"]: row["bytes_per_token"] for row in rows}
            size = self.sentence_totals * self.domain_unit
            return np.array([size / rates[each] for each in self.replicates[name]])

        parts = [self.totals(name, n) if n in self.study else of_domain(n) for n in self.mix]
        return np.asarray(np.average(parts, 0, list(self.mix.values())))

    def mix_estimate(self, figures: Floats) -> Estimate:
        """Estimate a figure of the `mix`. Domains alone have no interval, unless replicated."""
        if self.mix.keys().isdisjoint(self.study):
            return mean_with_t_interval(figures[:, 0])
        return self.bootstrap.estimate(figures)

    def ginis(self, name: str) -> Floats:
        """Return the Gini coefficient of the study's languages, laid out like `totals`."""
        return np.asarray(gini(np.array([self.totals(name, language) for language in self.study])))

    def gini(self, name: str) -> Estimate:
        """Estimate the Gini coefficient of a tokenizer's token counts in the study's languages."""
        return self.bootstrap.estimate(self.ginis(name))

    def interval_note(self, *names: str) -> str:
        """Return the note that says which sources of noise these tokenizers' interval covers."""
        if self.bootstrap.units < FEWEST_SENTENCES:
            return FEW_NOTE
        return REPLICATED_NOTE if any(len(self.replicates[n]) > 1 for n in names) else INTERVAL_NOTE

    def leaks(self, tokenizer: str) -> list[Row]:
        """Return a tokenizer's rows of `leaks`, and those of the tokenizers that it extends."""
        own = self._leaks.get(tokenizer, [])
        return own + self.leaks(self._bases[tokenizer]) if tokenizer in self._bases else own

    def leaks_unchecked(self, tokenizer: str) -> list[str]:
        """Return the languages whose leaks are unknown, for a frozen tokenizer or its extension."""
        own = self.summary[tokenizer].get("leaks_unchecked") or []
        return self.leaks_unchecked(self._bases[tokenizer]) if tokenizer in self._bases else own

    @cached_property
    def _leaks(self) -> dict[str, list[Row]]:
        return grouped(self.tables.get("leaks", []), "tokenizer")

    @cached_property
    def _bases(self) -> dict[str, str]:
        return {row["tokenizer"]: row["base"] for row in self.tables.get("extension", [])}

    def confounds(
        self, one: str, other: str, languages: Collection[str], any_size: bool = False
    ) -> list[str]:
        """Return a note for each thing that makes a comparison of two tokenizers unfair.

        These are unequal vocabulary sizes (unless `any_size`), unequal corpus sizes, a lossy
        tokenizer against a lossless one, a vocabulary that is mostly single characters, and eval
        sentences of these `languages` that were seen in training.
        """
        rows = self.summary[one], self.summary[other]
        notes = []
        pieces = [row["vocab_size"] for row in rows]
        if not any_size and max(pieces) > UNEQUAL * min(pieces):
            notes.append(f"unequal vocabulary sizes ({pieces[0]:,} and {pieces[1]:,})")
        sizes = [row.get("corpus_bytes") or 0 for row in rows]
        if all(sizes) and max(sizes) > UNEQUAL * min(sizes):
            notes.append(f"unequal corpus sizes ({sizes[0]:,} and {sizes[1]:,} bytes)")
        if rows[0]["lossless"] != rows[1]["lossless"]:
            notes.append("one tokenizer is lossy and the other is lossless")
        notes += self._alphabet_notes(one, other) + self._alphabet_notes(other, one)
        for name in one, other:
            notes += self.leak_notes(name, self.replicates[name], languages)
        return [f"confounded: {note}" for note in notes]

    def _alphabet_notes(self, name: str, other: str) -> list[str]:
        """Return a note if a tokenizer's required characters crowd out its longer pieces."""
        own, size = self._single_characters[name], self.summary[name]["vocab_size"]
        others = self._single_characters[other] / self.summary[other]["vocab_size"]
        ours, theirs = (self.summary[n].get("flavor") in WITH_ALPHABETS for n in (name, other))
        if not ours or theirs or own / size < max(CROWDED, others + CROWDED / 2):
            return []
        return [
            f"{name} spends {own:,} of its {size:,} pieces on single characters, which a lower "
            "`character_coverage`, such as 0.995, would reduce"
        ]

    @cached_property
    def _single_characters(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for row in self.tables.get("allocation", []):
            if row["script"] not in (SPECIAL, BYTE, PARTIAL):
                found[row["tokenizer"]] += row["pieces"] - row["multi_char_pieces"]
        return found

    def leak_notes(
        self, name: str, replicates: Iterable[str], languages: Collection[str]
    ) -> list[str]:
        """Return a list of one note if eval sentences leaked into training, or else an empty list.

        A leak counts if one of the `replicates` has seen at least 1% of the eval sentences of one
        of the `languages`.
        """
        leaky = {
            row["language"]: None
            for each in replicates
            for row in self.leaks(each)
            if row["split"] == "eval" and row["leaked"] >= LEAKY * row["sentences"]
            if row["language"] in languages
        }
        if not leaky:
            return []
        return [
            f"{name} was trained on text that contains eval sentences in {abbreviated(list(leaky))}"
        ]


def stored_evidence(tables: Tables, seed: int = DEFAULT_SEED) -> Evidence:
    """Return the evidence in stored results, which gives the same intervals as the gate's did.

    `seed` is for results whose choice.parquet does not record the study's seed.
    """
    first = next(iter(tables.get("choice", [])), {})
    weights = dict(zip(first.get("mix") or (), first.get("mix_weights") or (), strict=True))
    recorded = seed if first.get("seed") is None else first["seed"]
    return Evidence(tables, set(), seed=recorded, weights=weights or None)

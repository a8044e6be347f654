"""`Study`, the model of a whole config, which checks its cross-references and fills in defaults."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator
from pydantic.json_schema import SkipJsonSchema

from tokgate.analysis.gate import Gate
from tokgate.config.defaults import CHANGED_DEFAULTS
from tokgate.config.families import (
    Member,
    expand,
    family_of,
    first_replicates,
    name_domains,
    paired,
    replicate_seed,
    take_sizes,
)
from tokgate.flavors.flavor import Context, Trained
from tokgate.flavors.registry import AnyFlavor
from tokgate.settings.fields import (
    Model,
    Name,
    Names,
    Pieces,
    Scientific,
    Seed,
    omit_if_default,
    require_known,
)
from tokgate.settings.source import Source, Sources
from tokgate.settings.stages import (
    DEFAULT_SEED,
    EXPORT_FOLDER,
    Content,
    Contrast,
    CorpusSettings,
    Dataset,
    ModelShape,
    Temperature,
    Trial,
    Weights,
    replicate_name,
)

MAX_REPLICATES = 100


class Parallel(Model):
    """Parallel text: the same sentences in each language.

    `eval` is used only to measure tokenizers. `dev` guides the `content` mixture and parity-aware
    training. With `all_languages`, every language in `eval` is measured, not only the study's.
    `decontaminate` drops the `dev` sentences that contain an `eval` sentence, in every language.
    `articles` is a file with the article of each `eval` sentence, for the confidence intervals.
    """

    dev: Sources | None = None
    eval: Sources
    all_languages: bool = False
    articles: Annotated[str | None, omit_if_default(None)] = None
    decontaminate: bool = True

    @model_validator(mode="after")
    def _has_dev_to_decontaminate(self) -> Self:
        if self.dev is None:
            if self.decontaminate and "decontaminate" in self.model_fields_set:
                raise ValueError("`decontaminate` applies to the `dev` text, and there is none")
            self.decontaminate = False
        return self


class Study(Model):
    """A tokenizer study: the languages and text, the tokenizers to compare, and the checks to pass.

    Validation expands families and fills in every inherited default, so equivalent configs
    serialise identically.
    """

    seed: Seed = DEFAULT_SEED
    vocab_size: Pieces = 65536
    replicates: Annotated[int, Field(ge=1, le=MAX_REPLICATES), Scientific] = 1
    model: ModelShape | None = None
    languages: Names
    text: Sources | None = None
    parallel: Parallel
    domains: dict[Name, Sources] = {}
    corpora: dict[Name, CorpusSettings] = {}
    tokenizers: Annotated[dict[Name, AnyFlavor], Field(min_length=1)]
    datasets: dict[Name, Dataset] = Field(
        default_factory=lambda: {
            "sample": Dataset.model_validate({"bytes_per_language": "10MB", "dtype": "auto"})
        }
    )
    trials: Annotated[dict[Name, Trial], omit_if_default({})] = {}
    gate: Gate = Field(default_factory=Gate)
    offline_nodes: bool = Field(default=False, exclude=True)  # not dumped: it affects no result

    # Filled in by validation. A config that has this key has already been expanded.
    members: SkipJsonSchema[dict[Name, Member]] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _resolved(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return build(data)
        data, sizes = take_sizes(name_domains(data))
        study = build(data)
        study._resolve(sizes)
        return study

    def _resolve(self, sizes: dict[str | None, list[int]]) -> None:
        has_default_dataset = "datasets" not in self.model_fields_set
        if has_default_dataset and self.text is None:
            self.datasets = {}
        self._resolve_corpora()
        self._check_references()
        if not self.members:
            self._expand(sizes)
        elif sizes or self.members.keys() != self.tokenizers.keys():
            raise ValueError("members: tokgate writes this key itself; leave it out")
        for key in "tokenizers", "members", "datasets", "corpora", "domains", "trials":
            setattr(self, key, dict(sorted(getattr(self, key).items())))
        for name in sorted(self.tokenizers, key=self._count_bases):  # each after its base
            self.tokenizers[name].resolve(self.context_of(name))
        if has_default_dataset and self.text:
            self._resolve_default_dataset()
        self._resolve_datasets()
        self._resolve_trials()
        self._resolve_gate()
        if self.model and self.model.weights:
            require_known(
                self.model.weights,
                [*self.languages, *self.domains],
                "model.weights",
                "languages and domains",
            )

    def _expand(self, sizes: dict[str | None, list[int]]) -> None:
        """Add the replicates of each corpus, and expand the tokenizer families into members.

        In `sizes`, the key None holds the top-level `vocab_size` list.
        """
        for name, corpus in list(self.corpora.items()):
            for replicate in range(2, self.replicates + 1):
                if (copy := replicate_name(name, replicate)) in self.corpora:
                    raise ValueError(f"corpora.{copy}: a replicate of {name} has that name")
                seed = replicate_seed(corpus.seed or 0, replicate)
                self.corpora[copy] = corpus.model_copy(update={"seed": seed})
        if self.replicates > 1 and not self.corpora:
            raise ValueError(
                "replicates: a replicate is a new sample of each corpus, and there are no corpora"
            )
        families = {n: self.tokenizers[n] for n in sorted(self.tokenizers, key=self._count_bases)}
        inheriting = [n for n, s in families.items() if isinstance(s, Trained) and not s.vocab_size]
        several = dict.fromkeys(inheriting, sizes[None]) if None in sizes else {}
        several |= {name: own for name, own in sizes.items() if name}
        self.tokenizers, self.members = expand(families, several, self.replicates)

    @property
    def imported(self) -> list[str]:
        """The names of the tokenizers that are imported unchanged."""
        return [name for name, settings in self.tokenizers.items() if settings.imported]

    @property
    def trained(self) -> list[str]:
        """The names of the tokenizers that the study builds itself, including extensions."""
        return sorted(self.tokenizers.keys() - set(self.imported))

    @property
    def gated(self) -> list[str]:
        """The names of the datasets that must be packed and verified before the gate is judged."""
        return [name for name, dataset in self.datasets.items() if dataset.gate]

    @property
    def splits(self) -> dict[str, list[Source]]:
        """The sources of parallel text by split: `eval`, and `dev` if it is configured."""
        splits = {"dev": self.parallel.dev, "eval": self.parallel.eval}
        return {split: sources for split, sources in splits.items() if sources}

    @property
    def stated(self) -> list[str]:
        """The keys that the config gives a value, among those whose defaults have changed."""
        parts: dict[str, Model] = {"parallel": self.parallel}
        parts |= {f"corpora.{name}": corpus for name, corpus in self.corpora.items()}
        parts |= {f"tokenizers.{name}": settings for name, settings in self.tokenizers.items()}
        return [
            f"{name}.{key}"
            for name, part in parts.items()
            for key in CHANGED_DEFAULTS
            if key in part.model_fields_set
        ]

    @property
    def config_keys(self) -> dict[str, str]:
        """For each size or replicate, such as `tokenizers.bpe@4096`, the key that defines it."""
        copies = filter(self.is_replicate, self.corpora)
        keys = {f"corpora.{name}": f"corpora.{name.rpartition('.r')[0]}" for name in copies}
        members = ((name, m.family) for name, m in self.members.items() if name != m.family)
        return keys | {f"tokenizers.{name}": f"tokenizers.{family}" for name, family in members}

    @property
    def optional_tables(self) -> dict[str, bool]:
        """The tables that only some studies have, and whether this one has each."""
        return {
            "articles": bool(self.parallel.articles),
            "blend": any(self.datasets[name].is_blend for name in self.gated),
            "premiums": "dev" in self.splits,
            "trials": bool(self.trials),
        }

    @property
    def first_replicates(self) -> list[str]:
        """The names of the first replicate of every family and size."""
        return [name for name, member in self.members.items() if member.replicate == 1]

    def is_replicate(self, corpus: str) -> bool:
        """Return whether a corpus is the second or a later sample of another corpus."""
        first = corpus.rpartition(".r")[0]
        copies = (replicate_name(first, number) for number in range(2, self.replicates + 1))
        return first in self.corpora and corpus in copies

    def packs(self, datasets: Iterable[str]) -> list[tuple[str, str]]:
        """Return a `(dataset, tokenizer)` pair for each tokenizer of each of these datasets."""
        return [(name, each) for name in datasets for each in self.datasets[name].tokenizers or []]

    def unpacked(self, datasets: Iterable[str]) -> list[str]:
        """Return the first replicates that none of these datasets is packed with."""
        return sorted(set(self.first_replicates) - {each for _, each in self.packs(datasets)})

    def sources(self, datasets: Iterable[str]) -> dict[str, Source]:
        """Return the locations of all the text that the study reads, by `Source.key`."""
        found = {source.key: source.location for source, _ in self.text_read(datasets)}
        return dict(sorted(found.items()))

    def text_read(self, datasets: Iterable[str]) -> list[tuple[Source, list[str]]]:
        """Return each use of a source, with the languages that the config names for it.

        These are the corpora, the parallel text, the domains and the given datasets.
        """
        groups = [(self.text, languages) for languages in self.languages_needed().values()]
        groups += [(text, self.languages) for text in self.splits.values()]
        groups += [(text, []) for text in self.domains.values()]
        for dataset in map(self.datasets.__getitem__, datasets):
            named = dataset.languages or []
            groups += [(each.text, each.languages or named) for each in dataset.selections]
            groups += [(dataset.text, named), (dataset.decontaminate, [])]
        return [(source, languages) for text, languages in groups for source in text or []]

    def model_kind(self, tokenizer: str) -> str | None:
        """Return a tokenizer's `model_kind`. The extension of a SentencePiece model is one too."""
        settings = self.tokenizers[tokenizer]
        base = settings.requirements.base
        is_inherited = base and self.model_kind(base) == "sentencepiece"
        return "sentencepiece" if is_inherited else settings.model_kind

    def context_of(self, tokenizer: str) -> Context:
        """Return what a tokenizer's settings need to know about the study to resolve themselves."""
        requirements = self.tokenizers[tokenizer].requirements
        corpus = self.corpora.get(requirements.corpus or "")
        return Context(
            key=f"tokenizers.{tokenizer}",
            vocab_size=self.vocab_size,
            languages=self.languages,
            has_dev=self.parallel.dev is not None,
            corpus_languages=self.corpus_languages(requirements.corpus)
            if requirements.corpus
            else None,
            max_corpus_languages=corpus.max_languages if isinstance(corpus, Temperature) else None,
            base=self.tokenizers[requirements.base] if requirements.base else None,
            base_size=self.size_of(requirements.base) if requirements.base else None,
            documents=bool(corpus and corpus.documents),
        )

    def corpus_languages(self, name: str) -> list[str] | None:
        """Return a corpus's languages, or None if they depend on what the source contains."""
        corpus = self.corpora[name]
        if isinstance(corpus, Temperature):
            return None
        return self.languages if isinstance(corpus, Content) else sorted(corpus.weights)

    def size_of(self, tokenizer: str) -> int | None:
        """Return a tokenizer's vocabulary size, or None if the config does not determine it."""
        settings = self.tokenizers[tokenizer]
        base = settings.requirements.base
        return settings.size(self.size_of(base) if base else None)

    def _resolve_corpora(self) -> None:
        for name, corpus in self.corpora.items():
            if self.text is None:
                raise ValueError(f"text: this key is required to build corpora.{name}")
            if corpus.seed is None:
                corpus.seed = self.seed
            if isinstance(corpus, Content) and self.parallel.dev is None:
                raise ValueError(f"parallel.dev: this key is required for corpora.{name}")
            if isinstance(corpus, Temperature) and 0 < (corpus.max_languages or 0) < len(
                self.languages
            ):
                raise ValueError(f"corpora.{name}.max_languages: fewer than the study's languages")

    def _check_references(self) -> None:
        for name, settings in self.tokenizers.items():
            key, requirements = f"tokenizers.{name}", settings.requirements
            if requirements.corpus:
                require_known([requirements.corpus], self.corpora, f"{key}.corpus", "corpora")
            if requirements.base:
                family = family_of(requirements.base, self.tokenizers)
                require_known([family], self.tokenizers, f"{key}.base", "tokenizers")

    def _nameable(self) -> list[str]:
        """Return the names that a dataset or a contrast may use: a family, or one of its sizes."""
        families = (member.family for member in self.members.values())
        return list(dict.fromkeys([*families, *self.first_replicates]))

    def _count_bases(self, tokenizer: str) -> int:
        """Return the length of a tokenizer's chain of bases, which must not be a cycle."""
        chain = [tokenizer]
        while base := self.tokenizers[chain[-1]].requirements.base:
            chain.append(family_of(base, self.tokenizers))
            if chain[-1] in chain[:-1]:
                raise ValueError(f"tokenizers.{tokenizer}.base: a cycle, {' -> '.join(chain)}")
        return len(chain) - 1

    def _resolve_default_dataset(self) -> None:
        """Give it every weighted language, and no reference, which would fail if it loses text."""
        sample = self.datasets["sample"]
        sample.languages = sorted({*self.languages}.union(*self.languages_needed().values()))
        tried = {name for trial in self.trials.values() for name in trial.tokenizers or ()}
        sample.tokenizers = [
            name
            for name in self.first_replicates
            if name in tried or not self.tokenizers[name].is_reference()
        ] or None

    def _resolve_datasets(self) -> None:
        for name, dataset in self.datasets.items():
            key = f"datasets.{name}"
            if dataset.chat and not dataset.all_text:
                raise ValueError(f"{key}.text: a dataset with `chat` needs its own conversations")
            if not dataset.sources:
                dataset.text = dataset.text or self.text
            if not dataset.all_text:
                raise ValueError(f"{key}.text: this key is required, since there is no `text`")
            if dataset.remove and not all(source.id_field for source in dataset.all_text):
                raise ValueError(
                    f"{key}.remove: each source of the dataset's text needs an `id_field`, the key "
                    "or column that the listed ids are in"
                )
            dataset.languages = dataset.languages or sorted(self.languages)
            is_remote = any(source.is_url for source in dataset.all_text)
            if dataset.divided_by and self.offline_nodes and is_remote:
                raise ValueError(
                    f"{key}.{dataset.divided_by}: each part fetches its own text, which "
                    "`offline_nodes` rules out"
                )
            if dataset.part_bytes and any(source.builtin for source in dataset.all_text):
                raise ValueError(f"{key}.part_bytes: the demo's text cannot be divided by size")
            if dataset.export and EXPORT_FOLDER in (dataset.sources or dataset.languages):
                kind = "source" if dataset.sources else "language"
                raise ValueError(
                    f"{key}.export: its folder and a {kind} are both named {EXPORT_FOLDER}"
                )
            named = dataset.tokenizers or self.first_replicates
            require_known(named, self._nameable(), f"{key}.tokenizers", "tokenizers")
            dataset.tokenizers = sorted(
                {m for n in named for m in first_replicates(n, self.members)}
            )
            for tokenizer in dataset.tokenizers:
                try:
                    dataset.dtype_for(self.size_of(tokenizer) or 1)
                except ValueError as error:
                    raise ValueError(f"{key}.dtype: for {tokenizer}, {error}") from None
                specials = self.tokenizers[tokenizer].known_specials()
                for role, token in ("bos", dataset.bos), ("eos", dataset.eos):
                    if specials and token is not None:
                        what = f"special tokens of {tokenizer}"
                        require_known([token], specials, f"{key}.{role}", what)

    def _resolve_trials(self) -> None:
        for name, trial in self.trials.items():
            key = f"trials.{name}"
            require_known([trial.dataset], self.datasets, f"{key}.dataset", "datasets")
            dataset = self.datasets[trial.dataset]
            if dataset.markers in ("bos", "none"):
                raise ValueError(
                    f"{key}.dataset: a trial needs an EOS token at the end of each document"
                )
            if dataset.is_blend:
                raise ValueError(
                    f"{key}.dataset: a trial cannot use a blend; remove its `weights` and `tokens`"
                )
            if odd := [name for name in ("sources", "chat") if getattr(dataset, name)]:
                raise ValueError(f"{key}.dataset: a trial cannot use a dataset with `{odd[0]}`")
            if not dataset.gate:
                raise ValueError(f"{key}.dataset: a trial cannot use a dataset with `gate: false`")
            if not self.scored_in(trial):
                raise ValueError(f"{key}.dataset: it has none of the study's languages")
            packed = dataset.tokenizers or []
            named = trial.tokenizers or packed
            trial.tokenizers = sorted({m for n in named for m in first_replicates(n, self.members)})
            require_known(trial.tokenizers, packed, f"{key}.tokenizers", "dataset's tokenizers")

    def scored_in(self, trial: Trial) -> list[str]:
        """Return the languages that a trial is scored in: the study's that its dataset has."""
        packed = self.datasets[trial.dataset].languages or ()
        return [language for language in self.languages if language in packed]

    def _require_trial(self, contrast: Contrast, key: str) -> None:
        both = {contrast.baseline, contrast.candidate}
        decoders = (each for each in self.trials.values() if each.model == "decoder")
        trials = [each for each in decoders if both <= set(each.tokenizers or ())]
        if not trials:
            raise ValueError(
                f"{key}: no trial with `model: decoder` has both {contrast.baseline} and "
                f"{contrast.candidate}"
            )
        scored = sorted({language for each in trials for language in self.scored_in(each)})
        require_known(contrast.languages or (), scored, key, "languages that its trials train on")

    def _resolve_gate(self) -> None:
        contrasts: list[Contrast] = []
        for index, contrast in enumerate(self.gate.contrasts):
            key = f"gate.contrasts.{index}"
            require_known([contrast.baseline], self._nameable(), f"{key}.baseline", "tokenizers")
            require_known([contrast.candidate], self._nameable(), f"{key}.candidate", "tokenizers")
            contrast.languages = contrast.languages or sorted(self.languages)
            if not self.parallel.all_languages:
                require_known(contrast.languages, self.languages, f"{key}.languages", "languages")
            contrasts += paired(contrast, self.members, self.size_of)
        self.gate.contrasts = contrasts
        for contrast in (each for each in contrasts if each.max_loss_ratio):
            self._require_trial(contrast, "gate.contrasts: max_loss_ratio")

    def languages_needed(self) -> dict[str, list[str]]:
        """Return the languages that `text` must contain, by the config key that needs them."""
        return {
            f"corpora.{name}": sorted(corpus.weights)
            if isinstance(corpus, Weights)
            else self.languages
            for name, corpus in self.corpora.items()
        }

"""From a study to each rule's inputs and param. Methods take Snakemake's wildcards."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokgate.config.source import Source
from tokgate.config.stages import Content, Packing
from tokgate.config.study import Study
from tokgate.config.tokenizers import Extend, Import, ParityBpe, SentencePiece, Tags
from tokgate.errors import TokgateError
from tokgate.flow import layout
from tokgate.flow.sources import SourceIndex, prerequisites
from tokgate.flow.stamps import edits_since, files_at, library_version, stamp
from tokgate.flow.steps import ENCODING_LIBRARIES, STEPS, TRAINING_LIBRARIES, job
from tokgate.text.files import local_paths
from tokgate.version import __version__

MEASURED = (
    *("fertility", "summary", "allocation", "samples", "sentences"),
    *("convergence", "extension", "new_pieces"),
)
TABLES = (*MEASURED, "mixtures", "packed", "roundtrip")


class Plan:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.index = SourceIndex()
        self.text = study.text or []
        parallel = {"dev": study.parallel.dev, "eval": study.parallel.eval}
        self.splits = {split: sources for split, sources in parallel.items() if sources}
        self.imported = [n for n, s in study.tokenizers.items() if isinstance(s, Import)]
        self.trained = [name for name in study.tokenizers if name not in self.imported]
        self.gated = [name for name, dataset in study.datasets.items() if dataset.gate]

    def check_files(self) -> None:
        """Refuse missing local files before any job starts."""
        for key, languages in self.study.languages_needed().items():
            self.index.check(f"text (for {key})", self.text, languages)
        for split, sources in self.splits.items():
            self.index.check(f"parallel.{split}", sources, self.study.languages)
        for name in self.gated:
            languages = self.study.datasets[name].languages or []
            self.index.check(f"datasets.{name}", self.dataset_text(name), languages)
        for name in self.study.tokenizers:
            for key, path in self._named_paths(name):
                if "://" not in path and not (
                    Path(path).expanduser().exists() or local_paths(path)
                ):
                    raise TokgateError(f"tokenizers.{name}.{key}: no file matches {path}")

    # Sources

    def dataset_text(self, name: str) -> list[Source]:
        return self.study.datasets[name].text or []

    def sources(self, datasets: Iterable[str]) -> dict[str, Source]:
        """By key: the sources of the corpora, the parallel text and these datasets."""
        groups = [self.text if self.study.corpora else [], *self.splits.values()]
        groups += map(self.dataset_text, datasets)
        return {layout.source_key(s): layout.location(s) for group in groups for s in group}

    def demo(self, _: Any) -> str:
        return job("demo")

    def source(self, wildcards: Any) -> str:
        source = self.sources(self.study.datasets)[wildcards.source]
        step = "list_remote" if source.remote else "hash_local"
        return job(step, text=self.index.setting([source]))

    def parallel_inputs(self, wildcards: Any) -> list[Path]:
        return prerequisites(self.splits[wildcards.split])

    def parallel(self, wildcards: Any) -> str:
        text = self.index.setting(self.splits[wildcards.split])
        return job("parallel", split=wildcards.split, text=text, languages=self.study.languages)

    # Corpora

    def premiums(self, _: Any) -> str:
        return job("premiums", languages=self.study.languages)

    def corpus_inputs(self, wildcards: Any) -> list[Path]:
        inputs = [*prerequisites(self.text), *map(layout.parallel, self.splits)]
        if isinstance(self.study.corpora[wildcards.corpus], Content):
            inputs.append(layout.table("premiums"))
        return inputs

    def corpus(self, wildcards: Any) -> str:
        name = wildcards.corpus
        only = self.study.corpus_languages(name)
        return job(
            "corpus",
            name=name,
            corpus=self.study.corpora[name].model_dump(),
            text=self.index.setting(self.text, only),
            languages=only or self.study.languages,
            splits=list(self.splits),
        )

    # Tokenizers

    def _named_paths(self, name: str) -> list[tuple[str, str]]:
        settings = self.study.tokenizers[name]
        if isinstance(settings, Import):
            return [("path", settings.path)]
        if isinstance(settings, Tags) and settings.vocab:
            return [("vocab", settings.vocab)]
        if isinstance(settings, Extend):
            return [("protect", path) for path in settings.protect or []]
        return []

    def _own_files(self, name: str) -> list[Path]:
        """Local files that a tokenizer's settings name, an external trainer's script included."""
        paths = [
            found for _, path in self._named_paths(name) for found in local_paths(path) or [path]
        ]
        settings = self.study.tokenizers[name]
        if isinstance(settings, ParityBpe):
            paths += [word for word in settings.trainer or [] if not Path(word).is_dir()]
        return files_at(paths)

    def _needs_dev(self, name: str) -> bool:
        settings = self.study.tokenizers[name]
        if isinstance(settings, Extend):  # the anchor's text may have to be protected
            return "dev" in self.splits
        return isinstance(settings, ParityBpe) and settings.ratio is None

    def tokenizer_inputs(self, wildcards: Any) -> list[Path]:
        name = wildcards.tokenizer
        inputs = [layout.parallel("dev")] if self._needs_dev(name) else []
        if corpus := self.study.corpus_of(name):
            inputs.append(layout.corpus(corpus) / "manifest.parquet")
        if isinstance(settings := self.study.tokenizers[name], Extend):
            inputs.append(layout.tokenizer(settings.base) / "meta.json")
        return inputs

    def tokenizer(self, wildcards: Any) -> str:
        name = wildcards.tokenizer
        settings = self.study.tokenizers[name]
        more: dict[str, Any] = {}
        if isinstance(settings, SentencePiece | Extend):
            more["seed"] = self.study.seed
        if isinstance(settings, ParityBpe | Extend):
            more |= {"languages": self.study.languages, "has_dev": self._needs_dev(name)}
        return job(
            "tokenizer",
            TRAINING_LIBRARIES.get(settings.flavor, ()),
            name=name,
            tokenizer=settings.model_dump(),
            stamp=stamp(self._own_files(name)),
            **more,
        )

    def _encoding(self, step: str, name: str, /, **settings: Any) -> str:
        libraries = ENCODING_LIBRARIES.get(self.study.tokenizers[name].flavor, ())
        return job(step, libraries, tokenizer=name, **settings)

    # Shards

    def stage_inputs(self, wildcards: Any) -> list[Path]:
        return prerequisites(self.dataset_text(wildcards.dataset))

    def stage(self, wildcards: Any) -> str:
        dataset = self.study.datasets[wildcards.dataset]
        return job(
            "stage",
            dataset=wildcards.dataset,
            text=self.index.setting(self.dataset_text(wildcards.dataset), dataset.languages),
            languages=dataset.languages,
            budget=dataset.bytes_per_language,
            seed=self.study.seed,
        )

    def pack(self, wildcards: Any) -> str:
        packing = self.study.datasets[wildcards.dataset].model_dump(
            include=set(Packing.model_fields)
        )
        name, dataset = wildcards.tokenizer, wildcards.dataset
        return self._encoding("pack", name, dataset=dataset, packing=packing, seed=self.study.seed)

    def roundtrip(self, wildcards: Any) -> str:
        name, dataset = wildcards.tokenizer, wildcards.dataset
        markers = (
            layout.packed(dataset, name) / "packed.parquet",
            layout.tokenizer(name) / "meta.json",
        )
        return self._encoding(
            "roundtrip", name, dataset=dataset, stamp=[*map(edits_since, markers)]
        )

    def _packs(self, datasets: Iterable[str]) -> list[tuple[str, str]]:
        return [(d, name) for d in datasets for name in self.study.datasets[d].tokenizers or []]

    def pack_gate_inputs(self, _: Any) -> list[Path]:
        records = {layout.record(source) for source in self.sources(self.study.datasets).values()}
        return [*self._all_roundtrips(), *sorted(records)]

    def _all_roundtrips(self) -> list[Path]:
        return [layout.roundtrip(*pack) for pack in self._packs(self.study.datasets)]

    def pack_gate(self, _: Any) -> str:
        return job("pack_gate", parts=[*map(str, self._all_roundtrips())], imported=self.imported)

    # Results

    def measure(self, wildcards: Any) -> str:
        name = wildcards.tokenizer
        settings = self.study.tokenizers[name]
        return self._encoding(
            "measure",
            name,
            base=settings.base if isinstance(settings, Extend) else None,
            corpus=self.study.corpus_of(name),
            languages=self.study.languages,
            all_languages=self.study.parallel.all_languages,
            stamp=edits_since(layout.tokenizer(name) / "meta.json"),
        )

    def table_inputs(self, wildcards: Any) -> list[Path]:
        kind = wildcards.table
        if kind == "mixtures":
            return [layout.corpus(name) / "manifest.parquet" for name in self.study.corpora]
        if kind == "packed":
            return [layout.packed(*pack) / "packed.parquet" for pack in self._packs(self.gated)]
        if kind == "roundtrip":
            return [layout.roundtrip(*pack) for pack in self._packs(self.gated)]
        return [layout.measures(name) / f"{kind}.parquet" for name in self.study.tokenizers]

    def table(self, wildcards: Any) -> str:
        return job("table", kind=wildcards.table, parts=[*map(str, self.table_inputs(wildcards))])

    def gate_inputs(self, _: Any) -> list[Path]:
        kinds = (*TABLES, "premiums") if "dev" in self.splits else TABLES
        return [layout.table(kind) for kind in kinds]

    def gate(self, _: Any) -> str:
        tokenizers = self.study.tokenizers
        return job(
            "gate",
            gate=self.study.gate.model_dump(),
            sizes={name: self.study.size_of(name) for name in tokenizers},
            added={
                n: [s.base, s.add] for n, s in tokenizers.items() if isinstance(s, Extend) and s.add
            },
            imported=self.imported,
            seed=self.study.seed,
        )

    def report(self, _: Any) -> str:
        return job("report")

    def provenance_inputs(self, _: Any) -> list[Path]:
        records = {layout.record(source) for source in self.sources(self.gated).values()}
        return [*sorted(records), *(layout.tokenizer(name) / "meta.json" for name in self.imported)]

    def provenance(self, _: Any) -> str:
        groups = [*(step.libraries for step in STEPS.values()), *ENCODING_LIBRARIES.values()]
        names = {"snakemake", "numba", *(name for group in groups for name in group)}
        gated = self.sources(self.gated)
        every = self.sources(self.study.datasets)
        files = sorted({path for name in self.study.tokenizers for path in self._own_files(name)})
        return job(
            "provenance",
            config=self.study.model_dump(),
            versions={"tokgate": __version__, **{name: library_version(name) for name in names}},
            records=sorted({str(layout.record(source)) for source in gated.values()}),
            ungated=sorted({str(layout.record(every[key])) for key in every.keys() - gated.keys()}),
            imported=self.imported,
            files=[*map(str, files)],
            stamp=stamp(files),
        )

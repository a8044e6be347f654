"""The workflow's graph: each rule's outputs, its inputs, and the settings that it depends on.

Snakemake schedules the jobs by this graph, and the verdict checks the results against it. Each
function below takes the study, the rule's wildcards and, if it needs one, the `Planner`. The inputs
and params that it returns, together with the outputs, are the arguments of the step of the same
name. The params are all that a job sees of the config.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tokgate.analysis.measuring import MEASURED
from tokgate.config.study import Study
from tokgate.settings.source import Source
from tokgate.settings.stages import EXPORT_FOLDER, Dataset
from tokgate.steps.planning import Planner

TOKENIZER = "tokenizers/{tokenizer}/meta.json"
PACKED = "packed/{dataset}/{tokenizer}/packed.parquet"
ROUNDTRIP = "roundtrips/{dataset}/{tokenizer}.parquet"
RARE = "rare_pieces/{dataset}/{tokenizer}.parquet"


class Node(NamedTuple):
    """One job of the graph: a rule, and the values of its wildcards."""

    rule: str
    wildcards: tuple[tuple[str, str], ...] = ()  # in the order in which its outputs name them


class File(NamedTuple):
    """A path within the results folder, and the job that writes it."""

    path: str
    maker: Node


class Inputs(dict[str, File | list[File]]):
    """The results that a job reads. An empty list stands for an input that it goes without."""


class Params(dict[str, Any]):
    """The settings that a job depends on."""


Wiring = tuple[Inputs, Params]


@dataclass(frozen=True)
class Rule:
    """A kind of job: the patterns of its outputs, and the function that finds what it reads."""

    name: str
    outputs: dict[str, str | list[str]]
    wiring: Callable[..., Wiring]

    @cached_property
    def wildcards(self) -> list[str]:
        """The names of its wildcards, in the order in which its outputs name them."""
        return list(dict.fromkeys(re.findall(r"{(\w+)}", str(self.outputs))))

    @cached_property
    def needs_planner(self) -> bool:
        """Whether its wiring takes the `Planner`."""
        return "planner" in inspect.signature(self.wiring).parameters

    def node(self, **wildcards: str) -> Node:
        """Return the job that has these wildcards."""
        return Node(self.name, tuple((name, wildcards[name]) for name in self.wildcards))

    def file(self, pattern: str | None = None, /, **wildcards: str) -> File:
        """Return one output of that job, by default its first."""
        pattern = pattern or str(next(iter(self.outputs.values())))
        return File(pattern.format_map(wildcards), self.node(**wildcards))


RULES: dict[str, Rule] = {}


def _writes(**outputs: str | list[str]) -> Callable[[Callable[..., Wiring]], Rule]:
    def register(wiring: Callable[..., Wiring]) -> Rule:
        RULES[wiring.__name__] = Rule(wiring.__name__, outputs, wiring)
        return RULES[wiring.__name__]

    return register


# Text


@_writes(credits="demo/credits.json")
def demo(study: Study) -> Wiring:
    """Extract the demo data from the gettext catalogues."""
    return Inputs(), Params()


@_writes(listing="listings/{source}.json")
def list_remote(study: Study, source: str) -> Wiring:
    """List the files at a URL once, pinned to the revision that it has now."""
    return Inputs(), Params(location=study.sources(study.datasets)[source])


@_writes(hashes="hashes/{source}.json")
def hash_local(study: Study, source: str) -> Wiring:
    """List and hash the files of a plain path."""
    return Inputs(), Params(location=study.sources(study.datasets)[source])


@_writes(table="parallel/{split}.parquet")
def parallel(study: Study, split: str) -> Wiring:
    """Copy the dev or eval text, and check that its languages align."""
    text = study.splits[split]
    inputs = Inputs(records=_records_to_read(text))
    if split == "dev" and study.parallel.decontaminate:
        inputs["eval"] = parallel.file(split="eval")
    return inputs, Params(text=text, languages=study.languages)


@_writes(table="articles.parquet")
def articles(study: Study) -> Wiring:
    """Copy the article of each eval sentence."""
    params = Params(path=study.parallel.articles, anchor=study.languages[0])
    return Inputs(eval=parallel.file(split="eval")), params


@_writes(table="domains/{domain}.parquet")
def domain(study: Study, domain: str) -> Wiring:
    """Copy held-out text that is not parallel."""
    text = study.domains[domain]
    return Inputs(records=_records_to_read(text)), Params(text=text)


def _record(source: Source) -> File:
    """Return the result that says what a source holds."""
    if source.builtin:
        return demo.file()
    return (list_remote if source.remote else hash_local).file(source=source.key)


def _records_to_read(sources: Sequence[Source] | None) -> list[File]:
    """A plain path can be read at once. Other sources have to be listed or extracted first."""
    return [_record(source) for source in sources or [] if not source.local]


def _records_of(study: Study, datasets: Iterable[str]) -> list[File]:
    """Return the records of the corpora's text, the held-out text and these datasets' text."""
    return list(dict.fromkeys(map(_record, study.sources(datasets).values())))


def _domains(study: Study) -> list[File]:
    return [domain.file(domain=name) for name in study.domains]


# Corpora and tokenizers


@_writes(table="premiums.parquet")
def premiums(study: Study) -> Wiring:
    """Measure each language's bytes against the anchor's."""
    return Inputs(dev=parallel.file(split="dev")), Params(languages=study.languages)


@_writes(manifest="corpora/{corpus}/manifest.parquet")
def corpus(study: Study, corpus: str) -> Wiring:
    """Sample each language's share of a corpus, without the held-out text."""
    settings = study.corpora[corpus]
    inputs = Inputs(
        records=_records_to_read(study.text),
        held_out=[parallel.file(split=split) for split in study.splits],
        domains=_domains(study),
        premiums=premiums.file() if settings.mixture == "content" else [],
    )
    params = Params(
        settings=settings,
        text=study.text,
        languages=study.corpus_languages(corpus) or study.languages,
        studied=study.languages,
        is_replicate=study.is_replicate(corpus),
    )
    on_disk = (s for s in study.text or [] if s.remote and s.disk_path)
    if study.is_replicate(corpus) and any(s.is_plain_lines(s.path or "") for s in on_disk):
        params["random_offsets"] = True
    return inputs, params


@_writes(meta=TOKENIZER)
def train(study: Study, tokenizer: str) -> Wiring:
    """Train or extend a tokenizer."""
    settings = study.tokenizers[tokenizer]
    return _training_inputs(study, tokenizer), Params(
        settings=settings,
        seed=study.seed if settings.requirements.seed else None,
        languages=study.languages if settings.requirements.language_order else None,
    )


@_writes(meta=TOKENIZER)
def import_tokenizer(study: Study, tokenizer: str) -> Wiring:
    """Copy somebody else's tokenizer, from a folder or the Hugging Face Hub."""
    return Inputs(), Params(settings=study.tokenizers[tokenizer])


def meta_of(study: Study, tokenizer: str) -> File:
    """Return a tokenizer's meta.json, from whichever rule writes it."""
    maker = import_tokenizer if study.tokenizers[tokenizer].imported else train
    return maker.file(tokenizer=tokenizer)


def _training_inputs(study: Study, tokenizer: str) -> Inputs:
    required = study.tokenizers[tokenizer].requirements
    return Inputs(
        corpus=corpus.file(corpus=required.corpus) if required.corpus else [],
        dev=parallel.file(split="dev") if required.dev and "dev" in study.splits else [],
        base=meta_of(study, required.base) if required.base else [],
    )


# Datasets. Each is packed by `part` jobs, which `gather` joins. They differ in where a part gets
# its text: from `stage` if the dataset is not divided, from `plan` if it has `parts`, and from the
# planner if it has `part_bytes`.


def _dataset_text(settings: Dataset) -> Params:
    params = Params(text=settings.all_text, languages=settings.languages)
    return Params(params, selections=settings.selections) if settings.sources else params


@_writes(table="staged/{dataset}/staged.parquet")
def stage(study: Study, dataset: str) -> Wiring:
    """Sample a dataset's documents once, for all its tokenizers."""
    settings = study.datasets[dataset]
    return Inputs(records=_records_to_read(settings.all_text)), Params(
        _dataset_text(settings), bytes_per_language=settings.bytes_per_language, seed=study.seed
    )


@_writes(plan="plans/{dataset}.json")
def plan(study: Study, dataset: str) -> Wiring:
    """Divide a dataset's files among a given number of parts."""
    settings = study.datasets[dataset]
    return Inputs(records=[*map(_record, settings.all_text)]), Params(
        _dataset_text(settings), parts=settings.parts, min_shard_tokens=settings.min_shard_tokens
    )


@_writes(table="blocklists/{dataset}.parquet")
def blocklist(study: Study, dataset: str) -> Wiring:
    """Collect the held-out and benchmark text that a dataset must not contain."""
    text = study.datasets[dataset].decontaminate or []
    held_out = [parallel.file(split=split) for split in study.splits]
    return Inputs(records=_records_to_read(text), held_out=held_out), Params(text=text)


@_writes(receipt="parts/{dataset}/{tokenizer}/{part}.json")
def part(study: Study, planner: Planner, dataset: str, tokenizer: str, part: str) -> Wiring:
    """Pack one part of a dataset, and read it back."""
    settings = study.datasets[dataset]
    inputs = Inputs(meta=meta_of(study, tokenizer))
    params = Params(packing=settings.packing, seed=study.seed)
    if settings.part_bytes:
        params["files"] = planner.parts(dataset).get(part, [])
    elif settings.parts:
        inputs["plan"] = plan.file(dataset=dataset)
    else:
        inputs["staged"] = stage.file(dataset=dataset)
    if settings.decontaminate is not None:
        inputs["blocklist"] = blocklist.file(dataset=dataset)
    return inputs, params


@_writes(table=PACKED, roundtrip=ROUNDTRIP, rare=RARE)
def gather(study: Study, planner: Planner, dataset: str, tokenizer: str) -> Wiring:
    """Join the parts' receipts into a manifest for each language."""
    settings = study.datasets[dataset]
    numbered = [f"{number:05d}" for number in range(settings.parts or 1)]
    names = planner.parts(dataset) if settings.part_bytes else numbered
    receipts = [part.file(dataset=dataset, tokenizer=tokenizer, part=name) for name in names]
    inputs = Inputs(receipts=receipts, meta=meta_of(study, tokenizer))
    return inputs, Params(packing=settings.packing)


@_writes(table="packed/{dataset}/{tokenizer}/blend.parquet")
def blend(study: Study, dataset: str, tokenizer: str) -> Wiring:
    """Weigh the languages' shards for Megatron, and count each language's epochs."""
    settings = study.datasets[dataset]
    return Inputs(packed=gather.file(dataset=dataset, tokenizer=tokenizer)), Params(
        weights=settings.weights_by_folder,
        tokens=settings.tokens,
        data_root=settings.data_root,
        has_export=settings.export,
    )


@_writes(config=f"packed/{{dataset}}/{{tokenizer}}/{EXPORT_FOLDER}/tokenizer_config.json")
def export(study: Study, dataset: str, tokenizer: str) -> Wiring:
    """Put the tokenizer beside its shards, in the format of transformers."""
    packed = gather.file(dataset=dataset, tokenizer=tokenizer)
    return Inputs(packed=packed, meta=meta_of(study, tokenizer)), Params()


def _each_pack(study: Study, output: str, datasets: Iterable[str]) -> list[File]:
    return [gather.file(output, dataset=d, tokenizer=t) for d, t in study.packs(datasets)]


def _blends_and_exports(study: Study, datasets: Iterable[str]) -> list[File]:
    """Return the blends and the exports that these datasets ask for beside their shards."""
    packs = study.packs(datasets)
    blends = [blend.file(dataset=d, tokenizer=t) for d, t in packs if study.datasets[d].is_blend]
    exports = [export.file(dataset=d, tokenizer=t) for d, t in packs if study.datasets[d].export]
    return blends + exports


# Measurements and verdicts


def _trial_wiring(study: Study, trial: str, tokenizer: str) -> Wiring:
    settings = study.trials[trial]
    inputs = Inputs(
        packed=gather.file(dataset=settings.dataset, tokenizer=tokenizer),
        meta=meta_of(study, tokenizer),
        eval=parallel.file(split="eval"),
        domains=_domains(study),
    )
    return inputs, Params(languages=study.languages, scored=study.scored_in(settings))


@_writes(table="trials/{trial}/{tokenizer}/{seed}.parquet")
def trial(study: Study, trial: str, tokenizer: str, seed: str) -> Wiring:
    """Train a small model on one tokenizer's shards, and score it on held-out text."""
    inputs, params = _trial_wiring(study, trial, tokenizer)
    return inputs, Params(params, training=study.trials[trial].training, study_seed=study.seed)


@_writes(table="trials/{trial}/{tokenizer}/bigram.parquet")
def bigram(study: Study, trial: str, tokenizer: str) -> Wiring:
    """Count a bigram model on one tokenizer's shards, and score it on held-out text."""
    return _trial_wiring(study, trial, tokenizer)


def _runs_of(study: Study, name: str) -> Iterator[File]:
    settings = study.trials[name]
    for tokenizer in settings.tokenizers or []:
        if settings.model == "bigram":
            yield bigram.file(trial=name, tokenizer=tokenizer)
            continue
        for seed in range(1, settings.seeds + 1):
            yield trial.file(trial=name, tokenizer=tokenizer, seed=str(seed))


@_writes(tables=[f"measures/{{tokenizer}}/{kind}.parquet" for kind in MEASURED])
def measure(study: Study, tokenizer: str) -> Wiring:
    """Measure one tokenizer on the eval text."""
    inputs = Inputs(
        _training_inputs(study, tokenizer),
        meta=meta_of(study, tokenizer),
        eval=parallel.file(split="eval"),
        domains=_domains(study),
    )
    if study.tokenizers[tokenizer].requirements.dev != "all":  # so the dev text did not steer it
        inputs["dev"] = []
    if study.tokenizers[tokenizer].imported:  # if it is frozen, its leak figures may carry over
        inputs["held_out"] = [parallel.file(split=split) for split in study.splits]
    return inputs, Params(
        member=study.members[tokenizer],
        languages=study.languages,
        all_languages=study.parallel.all_languages,
    )


@_writes(tables=[f"{kind}.parquet" for kind in MEASURED])
def measures(study: Study) -> Wiring:
    """Join the tokenizers' measurements, into a table of each kind."""
    kinds = measure.outputs["tables"]
    parts = [measure.file(kind, tokenizer=name) for kind in kinds for name in study.tokenizers]
    return Inputs(parts=parts), Params()


@_writes(table="{table}.parquet")
def table(study: Study, table: str) -> Wiring:
    """Join one kind of table over all corpora, datasets or trials."""
    if table == "mixtures":
        parts = [corpus.file(corpus=name) for name in study.corpora]
    elif table == "blend":
        parts = [
            file
            for file in _blends_and_exports(study, study.gated)
            if file.maker.rule == blend.name
        ]
    elif table == "trials":
        parts = [file for name in study.trials for file in _runs_of(study, name)]
    else:
        output = {"packed": PACKED, "roundtrip": ROUNDTRIP, "rare_pieces": RARE}[table]
        parts = _each_pack(study, output, study.gated)
    return Inputs(parts=parts), Params()


@_writes(record="provenance.json")
def provenance(study: Study) -> Wiring:
    """Record the resolved config, the libraries' versions and the inputs."""
    records = _records_of(study, study.gated)
    ungated = sorted(file.path for file in {*_records_of(study, study.datasets)} - {*records})
    inputs = Inputs(records=records, imports=[meta_of(study, name) for name in study.imported])
    return inputs, Params(study=study, ungated_records=ungated)


@_writes(table="gate.parquet", choice="choice.parquet")
def gate(study: Study) -> Wiring:
    """Judge the results, and choose among the tokenizers that pass."""
    tables, extras = _all_tables(study), _blends_and_exports(study, study.gated)
    return Inputs(tables=tables, provenance=provenance.file(), extras=extras), Params(study=study)


@_writes(table="pack_gate.parquet")
def pack(study: Study) -> Wiring:
    """Judge the shards of every dataset, gated or not, and the tokenizers that packed them."""
    ungated = [name for name in study.datasets if name not in study.gated]
    inputs = Inputs(
        gate=gate.file(),
        summary=measures.file("summary.parquet"),
        packed=_each_pack(study, PACKED, ungated),
        rare=_each_pack(study, RARE, ungated),
        roundtrips=_each_pack(study, ROUNDTRIP, study.datasets),
        records=_records_of(study, study.datasets),
        extras=_blends_and_exports(study, study.datasets),
    )
    return inputs, Params(study=study)


@_writes(page="report.html")
def report(study: Study) -> Wiring:
    """Draw the report from the Parquet results."""
    choice = gate.file("choice.parquet")
    return Inputs(gate=gate.file(), choice=choice, tables=_all_tables(study)), Params()


def joined_tables(study: Study) -> list[str]:
    """Return the kinds of table that the rule `table` writes for this study."""
    kinds = ["mixtures", "packed", "roundtrip", "rare_pieces"]
    if any(study.datasets[name].is_blend for name in study.gated):
        kinds.append("blend")
    return [*kinds, "trials"] if study.trials else kinds


def _all_tables(study: Study) -> list[File]:
    tables = [*map(measures.file, measures.outputs["tables"])]
    tables += [table.file(table=kind) for kind in joined_tables(study)]
    tables += [articles.file()] if study.parallel.articles else []
    return [*tables, premiums.file()] if "dev" in study.splits else tables


def dropped_jobs(study: Study) -> Iterator[Node]:
    """Yield the optional jobs that this study does not ask for.

    What they wrote under an earlier config would lie among the present results, and pass for them.
    """
    optional = [premiums.file(), table.file(table="blend"), table.file(table="trials")]
    optional.append(articles.file())
    for dataset, tokenizer in study.packs(study.datasets):
        settings = study.datasets[dataset]
        has_shards_there = EXPORT_FOLDER in (settings.sources or settings.languages or ())
        for rule in [blend] if has_shards_there else [blend, export]:
            optional.append(rule.file(dataset=dataset, tokenizer=tokenizer))
    wanted = {*_all_tables(study), *_blends_and_exports(study, study.datasets)}
    return (file.maker for file in optional if file not in wanted)

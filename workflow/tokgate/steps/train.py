"""The steps that train or import a tokenizer, and those that make a trial's models."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokgate.config.study import Study
from tokgate.corpus.building import corpus_file
from tokgate.errors import TokgateError, abbreviated
from tokgate.flavors.flavor import Requirements, TrainingInputs
from tokgate.flavors.registry import AnyFlavor
from tokgate.runtime.costs import DISTINCT_WORDS, ResourceModel, ResourceRequest
from tokgate.settings.stages import Training
from tokgate.steps.replacing import report_replacement
from tokgate.steps.sources import Listings
from tokgate.steps.step import Job, OptionalPath, folder_bytes, step
from tokgate.storage.serialization import parse_json
from tokgate.storage.tables import read_table, write_table
from tokgate.text.files import TextFile
from tokgate.text.parallel import Sentences, align, load_parallel
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.folders import write_folder
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import FOLDER_FILES

BIGRAM_COST = ResourceModel(1000, 20, 0.3, memory_power=DISTINCT_WORDS)
CPU_FLOPS = 1e10  # a second, on a slow core
BYTES_PER_PARAMETER = 32  # with its gradient, AdamW's moments and a checkpoint of them


def _named_files(listings: Listings, settings: AnyFlavor) -> dict[str, Path]:
    return settings.named_files() | settings.template_files()


def _training_request(study: Study, job: Any) -> ResourceRequest:
    settings, read = study.tokenizers[job.tokenizer], 0
    if corpus := settings.requirements.corpus:  # which may be far smaller than its budget
        read = folder_bytes(job.corpus) or study.corpora[corpus].bytes
    return settings.training_cost().of(read, held=read)


@step(
    version=1,
    trains=True,
    sources=_named_files,
    files=FOLDER_FILES,
    estimate=_training_request,
    threaded=True,
)
def train(
    job: Job,
    tokenizer: str,
    settings: AnyFlavor,
    seed: int | None,
    languages: list[str] | None,
    corpus: OptionalPath,
    dev: OptionalPath,
    base: OptionalPath,
    meta: Path,
) -> None:
    """Write a tokenizer's folder, from what its flavor requires."""
    anchor = languages[0] if languages else None
    texts = _corpus_texts(corpus, languages or []) if corpus else {}
    inputs = TrainingInputs(
        name=tokenizer,
        texts=texts,
        dev=_dev_texts(dev, settings.requirements, list(texts), anchor) if dev else {},
        anchor=anchor,
        base=load(base.parent) if base else None,
        given_seed=seed,
    )
    write_folder(meta.parent, settings.build(inputs, job.threads), clear=True)
    report_replacement(job.root, meta.parent)


def _corpus_texts(manifest: Path, first: list[str]) -> dict[str, list[TextFile]]:
    found = [row["language"] for row in read_table(manifest) if row["lines"]]
    order = sorted(found, key=[*first, *sorted(found)].index)
    return {language: [corpus_file(manifest.parent, language)] for language in order}


def _dev_texts(
    table: Path, requirements: Requirements, languages: list[str], anchor: str | None
) -> dict[str, list[str]]:
    sides = read_table(table)
    languages = [language for language in languages if language not in requirements.without_dev]
    if requirements.dev == "anchor":
        assert anchor, "a flavor that needs the anchor's dev text also needs `language_order`"
        languages = [anchor]
    elif requirements.dev_languages:
        languages = list(dict.fromkeys(filter(None, [anchor, *requirements.dev_languages])))
    if missing := sorted(set(languages) - {side["language"] for side in sides}):
        raise TokgateError(
            f"corpus {requirements.corpus!r} has languages without dev text "
            f"({abbreviated(missing, 8)}); use another corpus, give those languages fixed "
            "`shares`, or with flavor `pa` set a `ratio`"
        )
    aligned = align(sides, languages)
    return {name: ["".join(text + "\n" for text in texts)] for name, texts in aligned.items()}


@step(version=1, trains=True, sources=_named_files, files=FOLDER_FILES, estimate=_training_request)
def import_tokenizer(job: Job, tokenizer: str, settings: AnyFlavor, meta: Path) -> None:
    """Copy a tokenizer. One from before there were proofs keeps the Hub revision that it had."""
    revision = None
    with suppress(FileNotFoundError, TokgateError):
        earlier = parse_json(meta.read_bytes(), str(meta))
        if job.has_no_proof and earlier.get("settings") == settings.model_dump():
            revision = earlier.get("revision")
    files = settings.train(TrainingInputs(tokenizer, revision=revision), job.threads)
    write_folder(meta.parent, files, clear=True)
    report_replacement(job.root, meta.parent)


def _trial_request(study: Study, job: Any) -> ResourceRequest:
    """Estimate a trial's resources. The run time is a CPU's, which is plenty for a GPU."""
    trial = study.trials[job.trial]
    parameters = trial.parameters + trial.width * (study.size_of(job.tokenizer) or 2**17)
    tokens = (folder_bytes(job.packed) or 0) / 2
    if trial.documents_per_step:
        tokens = min(tokens, trial.steps * trial.documents_per_step * 2000)
    minutes = 10 + 6 * parameters * tokens / CPU_FLOPS / trial.threads / 60
    memory_mb = 2000 + BYTES_PER_PARAMETER * parameters / 1e6
    return ResourceRequest(memory_mb, min(minutes, 1440), trial.threads)


@step(
    version=2, libraries=("pyarrow", "torch"), encodes=True, estimate=_trial_request, threaded=True
)
def trial(
    job: Job,
    trial: str,
    tokenizer: str,
    seed: int,
    training: Training,
    study_seed: int,
    languages: list[str],
    scored: list[str],
    packed: Path,
    meta: Path,
    eval: Path,
    domains: list[Path],
    table: Path,
) -> None:
    """Train and score one model."""
    from tokgate.trial.running import run_trial

    work = job.cache / "trials" / trial / tokenizer / str(seed)
    given = _trial_inputs(meta, packed, eval, domains, languages, scored)
    rows = run_trial(*given, training, [study_seed, "trial", seed], work / f"{job.key}.pt")
    labels = {"trial": trial, "tokenizer": tokenizer, "seed": seed}
    write_table(table, "trials", [labels | row for row in rows])
    shutil.rmtree(work, ignore_errors=True)


def _bigram_request(study: Study, job: Any) -> ResourceRequest:
    return BIGRAM_COST.of(size := folder_bytes(job.packed) or 0, held=size)


@step(version=1, libraries=("pyarrow", "numpy"), encodes=True, estimate=_bigram_request)
def bigram(
    job: Job,
    trial: str,
    tokenizer: str,
    languages: list[str],
    scored: list[str],
    packed: Path,
    meta: Path,
    eval: Path,
    domains: list[Path],
    table: Path,
) -> None:
    """Count and score one bigram model."""
    from tokgate.trial.bigram import run_bigram

    rows = run_bigram(*_trial_inputs(meta, packed, eval, domains, languages, scored))
    labels = {"trial": trial, "tokenizer": tokenizer, "seed": 1}
    write_table(table, "trials", [labels | row for row in rows])


def _trial_inputs(
    meta: Path,
    packed: Path,
    eval: Path,
    domains: list[Path],
    languages: list[str],
    scored: list[str],
) -> tuple[Tokenizer, list[Path], Sentences, Sentences]:
    """Return a trial's tokenizer, its folders of shards, its eval sentences and its domains."""
    sentences = load_parallel(eval, languages)
    return (
        load(meta.parent),
        [packed.parent / row["language"] for row in read_table(packed)],
        {language: sentences[language] for language in scored},
        {path.stem: [row["text"] for row in read_table(path)] for path in domains},
    )

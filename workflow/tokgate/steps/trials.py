"""The steps that make a trial's models, and score them."""

import shutil
from pathlib import Path

from tokgate.settings.stages import Training
from tokgate.steps.step import Workspace, step
from tokgate.storage.tables import read_table, write_table
from tokgate.text.parallel import Sentences, load_parallel
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.loading import load


@step(version=2, libraries=("torch",), encodes=True, ignores_provenance=True)
def trial(
    work: Workspace,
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
    from tokgate.trial.running import own_device, run_trial

    saved = work.cache / "trials" / trial / tokenizer / str(seed)
    given = _trial_inputs(meta, packed, eval, domains, languages, scored)
    with own_device(training.gpu, work.cache / "gpus"):
        rows = run_trial(*given, training, [study_seed, "trial", seed], saved / f"{work.key}.pt")
    labels = {"trial": trial, "tokenizer": tokenizer, "seed": seed}
    write_table(table, "trials", [labels | row for row in rows])
    shutil.rmtree(saved, ignore_errors=True)


@step(version=1, libraries=("pyarrow", "numpy"), encodes=True)
def bigram(
    work: Workspace,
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

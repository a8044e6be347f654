"""Running a trial for one tokenizer and one seed, from packed shards to rows of trials.parquet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from tokgate.analysis.choice import FLOPS_PER_PARAMETER
from tokgate.runtime.progress import Progress, log
from tokgate.settings.stages import Training
from tokgate.storage.serialization import digest
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import Tokenizer
from tokgate.trial import loop
from tokgate.trial.documents import Texts, TrialData, schedule
from tokgate.trial.gpus import free_gpu
from tokgate.trial.loop import initial_weights


@contextmanager
def own_device(wants_gpu: bool, locks: Path) -> Iterator[None]:
    """Make a GPU that no other trial uses the current one, if one is wanted and there are any."""
    if wants_gpu and (count := torch.cuda.device_count()):
        names = [str(torch.cuda.get_device_properties(index).uuid) for index in range(count)]
        with free_gpu(names, locks) as index, torch.cuda.device(index):
            yield
        return
    if wants_gpu:
        log.warning(
            "torch found no GPU, so the trial runs on the CPU; set `gpu: false` to silence this"
        )
    yield


def run_trial(
    tokenizer: Tokenizer,
    folders: Sequence[Path],
    sentences: Texts,
    domains: Texts,
    settings: Training,
    seed: object,
    checkpoint: Path,
) -> list[Row]:
    """Train a small model on a tokenizer's shards, and return its scores on held-out text.

    Each of `folders` holds one language's shards. The result has a row for each language's eval
    `sentences`, for each of the `domains`, and for each language's holdout set.
    """
    data = TrialData(tokenizer, folders, sentences, domains)
    documents, frame = data.documents, data.documents.frame
    given, held = data.eval_sets, data.holdouts
    steps, dropped = schedule(
        documents,
        [text for each in given for text in each.texts],
        {text.strip() for each in held for text in each.texts},
        settings,
        seed,
    )
    if dropped:
        log.warning(
            "some of the dataset's documents contain eval or domain text, so trials skip them"
        )

    torch.set_num_threads(settings.threads)
    device = "cuda" if settings.gpu and torch.cuda.is_available() else "cpu"
    drawn = initial_weights(settings, tokenizer.vocab_size, int(digest(seed), 16) % 2**63)
    weights = {name: tensor.to(device) for name, tensor in drawn.items()}
    seen = loop.train(
        weights, lambda step: [*map(documents.ids, steps[step])], frame, settings, checkpoint
    )

    embeddings = settings.width * tokenizer.vocab_size
    facts = {
        "tokens_seen": seen,
        "flops": float(FLOPS_PER_PARAMETER * (settings.parameters + embeddings) * seen),
        "parameters": settings.parameters,
        "embedding_parameters": embeddings,
        "model": "decoder",
        "device": device,
    }
    rows = []
    progress = Progress("scoring", "texts", len(given) + len(held))
    for each in *given, *held:
        total = loop.bits(weights, each.documents, frame, settings.context)
        rows.append(data.row(each, total, dropped) | facts)
        progress.advance(1)
    return rows

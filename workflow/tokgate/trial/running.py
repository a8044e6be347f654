"""One run of a trial: from a tokenizer's shards to its rows of trials.parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from tokgate.analysis.choice import FLOPS_PER_PARAMETER
from tokgate.digests import digest
from tokgate.errors import TokgateError
from tokgate.progress import log
from tokgate.settings.trial import Training
from tokgate.tables import Row
from tokgate.tokenizer.base import Tokenizer
from tokgate.trial import loop
from tokgate.trial.decoder import initial_weights
from tokgate.trial.documents import Documents, encoded, first_texts, holdout_texts, schedule

Texts = Mapping[str, Sequence[str]]


def run_trial(
    tokenizer: Tokenizer,
    folders: Sequence[Path],
    sentences: Texts,
    domains: Texts,
    settings: Training,
    seed: object,
    checkpoint: Path,
) -> list[Row]:
    """`folders` hold each language's shards."""
    documents = Documents(folders, tokenizer)
    if not (frame := documents.frame).after:
        raise TokgateError(f"{folders[0]}: a trial needs a marker at the end of each document")
    held_out = {"eval": sentences, "domain": {n: first_texts(own) for n, own in domains.items()}}
    texts = [text for kind in held_out.values() for own in kind.values() for text in own]
    held_out["holdout"] = holdout_texts(folders, tokenizer)
    steps, dropped = schedule(documents, texts, settings, seed)
    if dropped:
        log.warning(
            f"the dataset has {dropped:,} documents with eval or domain text; trials skip them"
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
        "lossless": tokenizer.lossless,
        "skipped_documents": dropped,
        "device": device,
    }
    rows = []
    for kind, named in held_out.items():
        for each in encoded(kind, named, tokenizer, frame):
            total = loop.bits(weights, each.documents, frame, settings.context)
            rates = {"bits_per_byte": total / each.bytes}
            rates["bits_per_sentence"] = total / len(each.documents)
            rows.append({"text": kind, "language": each.name} | rates | facts)
    return rows

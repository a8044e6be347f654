"""The small decoder of a trial: its architecture, training it, and scoring text with it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from tokgate.errors import TokgateError
from tokgate.runtime.progress import Progress, log
from tokgate.settings.stages import HEAD_WIDTH, Training
from tokgate.storage.atomic import atomic_file
from tokgate.tokenizer.base import BosEos
from tokgate.trial.batches import (
    IGNORE_INDEX,
    Example,
    Ids,
    scoring_windows,
    stacked,
    training_examples,
)

ACTIVATIONS_PER_WIDTH = 20  # about how many values a layer keeps for each token and dimension
VALUES_AT_ONCE = {"cpu": 2**21, "cuda": 2**28}  # on a CPU, few enough to stay in its cache
WARMUP, LAST_RATE = 0.05, 0.1  # fractions of the steps, and of the peak learning rate
CHECKPOINT_SECONDS = 60

Weights = dict[str, Tensor]

INIT_STD = 0.02
ROTARY_BASE = 10_000


def train(
    weights: Weights,
    documents_at: Callable[[int], list[Ids]],
    frame: BosEos,
    settings: Training,
    checkpoint: Path,
) -> int:
    """Train `weights` in place, and return the number of tokens trained on.

    Training resumes from `checkpoint` if that file exists, and saves to it every
    `CHECKPOINT_SECONDS`. Raises `TokgateError` if the loss is not finite, or ends above that of
    uniform guessing.
    """
    tensors = [tensor.requires_grad_() for tensor in weights.values()]
    optimizer = torch.optim.AdamW(tensors, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    history: list[tuple[int, float]] = []  # each step's tokens and mean loss
    if checkpoint.exists():
        values, state, history = torch.load(checkpoint, map_location="cpu")
        for tensor, value in zip(tensors, values, strict=True):
            tensor.detach().copy_(value)
        optimizer.load_state_dict(state)
        log.info("resuming after step %d", len(history))
    progress, saved = Progress("training", "steps", settings.steps), time.monotonic()
    progress.advance(len(history))
    for step in range(len(history), settings.steps):
        rows = training_examples(documents_at(step), frame, settings.context)
        tokens, loss = sum(int((row.targets != IGNORE_INDEX).sum()) for row in rows), 0.0
        for nats in _losses(weights, rows, settings.context):
            (nats / tokens).backward()
            loss += nats.item() / tokens
        if not math.isfinite(loss):
            raise TokgateError(
                f"the loss diverged: it is {loss} at step {step + 1}; lower `learning_rate`"
            )
        torch.nn.utils.clip_grad_norm_(tensors, 1.0)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * _rate(step, settings.steps)
        optimizer.step()
        optimizer.zero_grad()
        history.append((tokens, loss))
        progress.advance(1)
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            with atomic_file(checkpoint) as scratch:
                torch.save((tensors, optimizer.state_dict(), history), scratch)
            saved = time.monotonic()
    last = fmean(loss for _, loss in history[-1 - settings.steps // 10 :])
    if last > math.log(len(weights["embeddings"])):
        raise TokgateError(
            f"the loss diverged or never fell: it ended at {last:.3g} nats per token, which is "
            "worse than uniform guessing; try another `learning_rate`, or more `steps`"
        )
    return sum(tokens for tokens, _ in history)


def _rate(step: int, steps: int) -> float:
    """Return the learning rate's multiplier at a step: a linear warmup times a cosine decay."""
    falling = LAST_RATE + (1 - LAST_RATE) * (1 + math.cos(math.pi * step / steps)) / 2
    return min((step + 1) / (WARMUP * steps), 1) * falling


def _losses(weights: Weights, rows: Sequence[Example], context: int) -> Iterator[torch.Tensor]:
    """Yield the summed cross-entropy of each micro-batch, in nats."""
    device = weights["embeddings"].device
    at_once = rows_at_once(weights, context, device.type)
    for first in range(0, len(rows), at_once):
        batch = stacked(rows[first : first + at_once])
        inputs, targets = (torch.from_numpy(array).to(device) for array in batch)
        is_mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
            found = logits(weights, inputs).flatten(0, 1)
        yield functional.cross_entropy(found.float(), targets.flatten(), reduction="sum")


def rows_at_once(weights: Weights, context: int, device: str) -> int:
    """Return the number of sequences in a micro-batch, whose gradients are accumulated.

    On a GPU, the layers' activations count as well as the logits.
    """
    size, width = weights["embeddings"].shape
    activations = ACTIVATIONS_PER_WIDTH * width * (len(weights) // 4) if device == "cuda" else 0
    return int(max(VALUES_AT_ONCE[device] // (context * (size + activations)), 1))


def bits(weights: Weights, documents: Sequence[Ids], frame: BosEos, context: int) -> float:
    """Return the documents' total negative log-likelihood in bits, including their EOS tokens."""
    rows = [row for document in documents for row in scoring_windows(document, frame, context)]
    rows.sort(key=lambda row: len(row.inputs))  # for less padding
    with torch.no_grad():
        return math.fsum(nats.item() for nats in _losses(weights, rows, context)) / math.log(2)


def initial_weights(settings: Training, vocab_size: int, seed: int) -> Weights:
    """Return randomly initialised weights, by name.

    The embedding matrix is drawn last, so that the layers start the same for every vocabulary size.
    """
    generator, width = torch.Generator().manual_seed(seed), settings.width
    into_stream = INIT_STD / math.sqrt(2 * settings.layers)
    shapes = {
        "attention_in": (3 * width, width, INIT_STD),
        "attention_out": (width, width, into_stream),
        "mlp_in": (4 * width, width, INIT_STD),
        "mlp_out": (width, 4 * width, into_stream),
    }
    every = {f"{n}.{name}": shape for n in range(settings.layers) for name, shape in shapes.items()}
    every["embeddings"] = vocab_size, width, INIT_STD
    return {
        name: spread * torch.randn(rows, columns, generator=generator)
        for name, (rows, columns, spread) in every.items()
    }


def logits(weights: Weights, ids: Tensor) -> Tensor:
    """Run the model on a batch of ids, and return the next-token logits at every position."""
    stream = functional.embedding(ids, weights["embeddings"])
    for layer in range(len(weights) // 4):
        mixed = functional.linear(_normed(stream), weights[f"{layer}.attention_in"])
        query, key, value = mixed.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(
            _rotated(query), _rotated(key), value, is_causal=True
        )
        joined = heads.transpose(1, 2).flatten(2)
        stream = stream + functional.linear(joined, weights[f"{layer}.attention_out"])
        hidden = functional.gelu(functional.linear(_normed(stream), weights[f"{layer}.mlp_in"]))
        stream = stream + functional.linear(hidden, weights[f"{layer}.mlp_out"])
    return functional.linear(_normed(stream), weights["embeddings"])


def _normed(stream: Tensor) -> Tensor:
    return functional.layer_norm(stream, stream.shape[-1:])


def _rotated(heads: Tensor) -> Tensor:
    """Apply rotary position embeddings (RoPE) to queries or keys."""
    half = HEAD_WIDTH // 2
    rates = ROTARY_BASE ** -(torch.arange(half, device=heads.device) / half)
    angles = torch.outer(torch.arange(heads.shape[-2], device=heads.device), rates)
    cos, sin, (one, other) = angles.cos(), angles.sin(), heads.split(half, -1)
    return torch.cat([one * cos - other * sin, one * sin + other * cos], -1)

"""Bits per byte of a causal model before and after `tokgate adapt`, and after a little training.

It needs torch and transformers, which .venv-peers has. TEXT holds train/ and eval/ <lang>.txt.
"""

import argparse
import math
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

import tokgate
from timing import TOKGATE

CONTEXT, BATCH, WARMUP_STEPS, LEARNING_RATE = 128, 4, 20, 3e-4


def command(*words: object) -> None:
    subprocess.run([*TOKGATE, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


@torch.no_grad()
def bits_per_byte(model: PreTrainedModel, tokenizer: tokgate.Tokenizer, path: Path) -> float:
    """Each sentence follows an end marker, and its own end marker counts."""
    lines, end = path.read_text().splitlines(), tokenizer.eos_token_id
    nats = 0.0
    for ids in tokenizer.encode_batch(lines):
        row = torch.tensor([[end, *ids, end]])
        nats += model.eval()(row, labels=row).loss.item() * (len(ids) + 1)
    return nats / math.log(2) / sum(len(line.encode()) for line in lines)


def train(model: PreTrainedModel, shards: Path, steps: int) -> None:
    stream = torch.from_numpy(np.concatenate(list(tokgate.read_shards(shards))).astype(np.int64))
    rows = stream[: len(stream) // CONTEXT * CONTEXT].reshape(-1, CONTEXT)
    order = random.Random(0).sample(range(len(rows)), len(rows))
    optimizer = torch.optim.AdamW(model.train().parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP_STEPS, 1 - step / steps)
    )
    for step in range(steps):
        batch = rows[[order[(step * BATCH + n) % len(order)] for n in range(BATCH)]]
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--old", default="eng")
    parser.add_argument("--new", default="hin")
    parser.add_argument("--add", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=200)
    given = parser.parse_args()
    old, new = (given.text / "train" / f"{name}.txt" for name in (given.old, given.new))
    held_out = [given.text / "eval" / path.name for path in (old, new)]
    with tempfile.TemporaryDirectory() as scratch:
        adapted, shards = f"{scratch}/adapted", Path(scratch, "shards")
        adding = ["--add", given.add, "--split", "marks", "--protect", old]
        command("adapt", "--model", given.model, "--input", new, *adding, "--output", adapted)
        for name in "adapted", "random rows", "original":
            source = given.model if name == "original" else adapted
            torch.manual_seed(0)
            model, tokenizer = AutoModelForCausalLM.from_pretrained(source), tokgate.load(source)
            if name == "random rows":
                table = model.get_input_embeddings().weight.data
                table[-given.add :].normal_(0, model.config.initializer_range)
            before = [bits_per_byte(model, tokenizer, path) for path in held_out]
            command("pack", "--tokenizer", source, "--input", old, new, "--output", shards)
            train(model, shards, given.steps)
            after = [bits_per_byte(model, tokenizer, path) for path in held_out]
            figures = "".join(f"{value:8.3f}" for value in (*before, *after))
            print(f"{name:<12}{figures}  ({given.old}, {given.new}; then trained)", flush=True)


if __name__ == "__main__":
    main()

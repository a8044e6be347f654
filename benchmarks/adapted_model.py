"""Bits per byte of an original, an averaged and a fitted model, before and after training.

This runs the script of docs/continued-training.md, so it needs torch and transformers, which
.venv-peers has. TEXT holds train/ and eval/ <lang>.txt. The models and scores.parquet are written
to OUTPUT, and a run that was interrupted goes on from what is there.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

import tokgate

RECIPE = Path(__file__).parents[1] / "docs/continued-training.md"
TOKENS_PER_STEP = 512
PSEUDOCOUNTS = 0.5, 0.1, 0.02, 0.005  # the baseline gets whichever suits it best


def python(*words: object, **variables: str) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, env=os.environ | variables)


def lines_of(path: Path) -> list[str]:
    return path.read_text("utf-8").splitlines()


def written(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def steps_for_one_pass(model: str | Path, files: list[Path]) -> int:
    documents = tokgate.load(model).encode_batch([*chain(*map(lines_of, files))])
    return sum(len(ids) + 2 for ids in documents) // TOKENS_PER_STEP


def piece_counts_alone(model: Path, train: Path, held_out: Path) -> float:
    """The bits per byte of a unigram model over the model's pieces."""
    tokenizer = tokgate.load(model)
    seen, ids = ([*chain(*tokenizer.encode_batch(lines_of(path)))] for path in (train, held_out))
    counts = np.bincount(seen, minlength=tokenizer.vocab_size)
    bits = min(-np.log2((counts + n)[ids] / (counts + n).sum()).sum() for n in PSEUDOCOUNTS)
    return float(bits / len("".join(lines_of(held_out)).encode()))


def train(source: str | Path, files: list[Path], steps: int, seed: int, output: Path) -> Path:
    """Train on one core. The seed decides the order of the documents."""
    if not (output / "tokenizer.json").exists():
        shards = output.with_name(f"{output.name}-shards")
        flags = "--input", *files, "--seed", seed, "--output", shards
        python("-m", "tokgate", "pack", "--tokenizer", source, *flags)
        python(output.with_name("train.py"), source, shards, output, steps, OMP_NUM_THREADS="1")
        flags = "--format", "transformers", "--output", output
        python("-m", "tokgate", "export", "--tokenizer", source, *flags)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--old", default="eng")
    parser.add_argument("--new", default="tam")
    parser.add_argument("--split", default="qwen35")
    parser.add_argument("--add", type=int, default=2000)
    parser.add_argument("--sentences", type=int, default=700)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--fit-steps", type=int, default=100, help="the fit's time, in steps")
    parser.add_argument("--every", type=int, default=3, help="score every nth line of eval")
    given = parser.parse_args()
    folder, names = given.output, (f"{given.new}.txt", f"{given.old}.txt")
    folder.mkdir(parents=True, exist_ok=True)
    arguments = folder / "arguments.txt"
    if arguments.exists() and lines_of(arguments) != [str(given)]:
        parser.error(f"{folder} holds a run with other arguments")
    written(arguments, [str(given)])
    [script] = re.findall(r"(?s)```python train.py\n(.*?)```", RECIPE.read_text("utf-8"))
    (folder / "train.py").write_text(script, "utf-8")
    new, old = (
        written(folder / name, lines_of(given.text / "train" / name)[: given.sentences])
        for name in names
    )
    held_out = [
        written(folder / f"eval-{name}", lines_of(given.text / "eval" / name)[:: given.every])
        for name in names
    ]
    files = [new, written(folder / "mixed-in.txt", lines_of(old)[::3])]

    averaged, fitted = folder / "averaged", folder / "fitted"
    flags = "--input", new, "--protect", old, "--add", given.add, "--split", given.split
    for output, fit in (averaged, []), (fitted, ["--fit"]):
        if not output.exists():
            python(
                "-m", "tokgate", "adapt", "--model", given.model, *flags, *fit, "--output", output
            )

    old_steps, new_steps = (steps_for_one_pass(model, files) for model in (given.model, averaged))
    runs = [
        (source, files, steps, seed, folder / f"{name}-{steps}-steps-seed-{seed}")
        for name, source, steps in [
            ("original", given.model, old_steps),  # on as much text as the adapted models
            ("original", given.model, new_steps),  # for as many steps
            ("original", given.model, new_steps + given.fit_steps),  # and for the fit's time too
            ("averaged", averaged, new_steps),
            ("fitted", fitted, new_steps),
        ]
        for seed in range(given.seeds)
        if steps <= old_steps  # no text is seen twice
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        trained = [*pool.map(lambda run: train(*run), runs)]
    flags = "--eval", *held_out, "--output", folder / "scores.parquet"
    python("-m", "tokgate", "score", "--model", given.model, averaged, fitted, *trained, *flags)
    print(f"Piece counts alone: {piece_counts_alone(averaged, new, held_out[0]):.3f} bits per byte")


if __name__ == "__main__":
    main()

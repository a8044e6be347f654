"""Bits per byte of a model with and without `tokgate adapt`, before and after the same training.

This runs the script of docs/continued-training.md, so it needs torch and transformers, which
.venv-peers has. TEXT holds train/ and eval/ <lang>.txt.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RECIPE = Path(__file__).parents[1] / "docs/continued-training.md"


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--old", default="eng")
    parser.add_argument("--new", default="tam")
    parser.add_argument("--add", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=150)
    given = parser.parse_args()
    old, new = (given.text / "train" / f"{name}.txt" for name in (given.old, given.new))
    with tempfile.TemporaryDirectory() as folder:
        script, adapted, mixed_in = (Path(folder, n) for n in ("train.py", "adapted", "old.txt"))
        script.write_text(re.findall(r"(?s)```python train.py\n(.*?)```", RECIPE.read_text())[0])
        mixed_in.write_text("".join(old.read_text().splitlines(keepends=True)[::3]))
        flags = ["--add", given.add, "--split", "qwen35", "--protect", old, "--output", adapted]
        python("-m", "tokgate", "adapt", "--model", given.model, "--input", new, *flags)
        models = [given.model, adapted]
        for name, source in ("original", given.model), ("adapted", adapted):
            shards, trained = Path(folder, f"{name}-shards"), Path(folder, f"{name}-trained")
            flags = ["--input", new, mixed_in, "--output", shards]
            python("-m", "tokgate", "pack", "--tokenizer", source, *flags)
            python(script, source, shards, trained, given.steps)
            flags = ["--format", "transformers", "--output", trained]
            python("-m", "tokgate", "export", "--tokenizer", source, *flags)
            models.append(trained)
        held_out = [given.text / "eval" / path.name for path in (new, old)]
        python("-m", "tokgate", "score", "--model", *models, "--eval", *held_out)


if __name__ == "__main__":
    main()

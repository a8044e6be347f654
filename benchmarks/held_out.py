"""How well SentencePiece models do on text that they were not trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tokgate

ONE_IN = 20


def hold_out(files: Sequence[Path], folder: Path) -> tuple[list[Path], list[Path]]:
    """Training files, and files of every twentieth line."""
    for part, is_held in ("train", False), ("held", True):
        (folder / part).mkdir()
        for path in files:
            with path.open("rb") as lines, (folder / part / path.name).open("wb") as file:
                numbered = enumerate(lines, 1)
                file.writelines(line for n, line in numbered if (n % ONE_IN == 0) == is_held)
    return [folder / "train" / p.name for p in files], [folder / "held" / p.name for p in files]


def _uses(tokenizer: tokgate.Tokenizer, path: Path) -> NDArray[np.int64]:
    lines = path.read_bytes().decode().split("\n")
    return np.bincount(tokenizer.encode_flat(lines).ids, minlength=tokenizer.vocab_size)


def show_costs(models: Mapping[str, Path], train: Sequence[Path], held: Sequence[Path]) -> None:
    """Tokens, and bits per byte under each piece's frequency in the training text, plus one."""
    columns = [*(path.stem for path in held), "all", "bits/byte"]
    print(f"\n{'held out':<16}" + "".join(f"{column:>10}" for column in columns))
    for name, folder in models.items():
        tokenizer = tokgate.load(folder)
        seen = 1 + np.sum([_uses(tokenizer, path) for path in train], axis=0)
        uses = np.array([_uses(tokenizer, path) for path in held])
        bits = -uses.sum(axis=0) @ np.log2(seen / seen.sum())
        tokens = "".join(f"{count:>10,}" for count in [*uses.sum(axis=1), uses.sum()])
        print(f"{name:<16}{tokens}{bits / sum(path.stat().st_size for path in held):>10.4f}")

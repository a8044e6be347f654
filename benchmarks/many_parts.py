"""What a dataset of many parts costs apart from its packing, and what growing it costs.

CORPUS holds <lang>.txt, whose lines are dealt out into one file for each part. TOKENIZER is a
tokenizer's folder.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import yaml

from timing import TOKGATE, Command, released, run

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from projects import run_here

FILES_IN_A_FOLDER = 100


def write_study(tokenizer: Path, division: dict[str, int]) -> None:
    config = {
        "languages": ["any"],
        "parallel": {"eval": {"path": "{lang}.eval"}},
        "tokenizers": {"t": {"flavor": "import", "path": str(tokenizer)}},
        "datasets": {"d": {"text": {"path": "pool/{lang}/*/*.txt"}, "tokens": 1000} | division},
    }
    Path("config").mkdir()
    Path("config/config.yaml").write_text(yaml.safe_dump(config))
    Path("any.eval").write_text("a\n")


def write_files(lines: Iterator[bytes], numbers: range, size: int) -> None:
    """Each file is just over `size`, so that it is a part of its own."""
    for number in numbers:
        data = bytearray()
        while len(data) < size:
            data += next(lines)[: size // 100].decode(errors="ignore").encode() + b"\n"
        path = Path(f"pool/any/{number // FILES_IN_A_FOLDER:03d}/{number:05d}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def show(name: str, *arguments: str, command: Command = TOKGATE) -> None:
    usage = run([*command, *arguments], 2)
    print(f"{name:<48}{usage.wall:8.1f}{usage.cpu:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["overhead", "growth"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--parts", type=int, nargs="+", required=True)
    parser.add_argument("--part-bytes", type=int, default=200_000)
    parser.add_argument("--numbered", action="store_true", help="use `parts`, not `part_bytes`")
    parser.add_argument("--beside", metavar="COMMIT", help="plan with this commit too")
    given = parser.parse_args()
    files, tokenizer = sorted(given.corpus.glob("*.txt")), given.tokenizer.resolve()
    lines = cycle([line for path in files for line in path.read_bytes().splitlines()])
    print(f"{'':<48}{'wall s':>8}{'CPU s':>8}")
    for parts in given.parts:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            size, gate = given.part_bytes, "results/gate.parquet"
            write_study(tokenizer, {"parts": parts} if given.numbered else {"part_bytes": size})
            write_files(lines, range(parts), size)
            if given.what == "overhead":
                planning = ["run", gate, "--dry-run", "--quiet"]
                old = given.beside and released(given.beside, Path(scratch, "old"))
                for _ in range(3):
                    show(f"{parts} parts: planning the first run", *planning)
                    if old:
                        show(f"  the same with {given.beside}", *planning, command=old)
                run_here(Path.cwd(), gate)  # which saves starting a Python for each job
                show(f"{parts} parts: a run with nothing to do", "run", gate)
                show(f"{parts} parts: tokgate gate", "gate")
            else:
                show(f"{parts} parts: the first run", "run", gate)
                write_files(lines, range(parts, parts + parts // 100), size)
                show(f"{parts} parts: a run after adding 1%", "run", gate)


if __name__ == "__main__":
    main()

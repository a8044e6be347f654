"""The compiled encoders and `pack`, side by side with their peers and with earlier releases.

CORPUS holds <lang>.txt, which is measured with a document on each line, and as JSON Lines documents
of about 4 kB. Each TOKENIZER is a folder. `encode` needs a tokenizer.json in it.
"""

import argparse
import contextlib
import filecmp
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import yaml

from timing import PEER, PEER_ON_1X, TOKGATE, TOKGATE_ON_023, Command, compare, released, run


def as_documents(files: list[Path], folder: Path) -> list[Path]:
    folder.mkdir()
    for path in files:
        with path.open("rb") as lines, (folder / f"{path.stem}.jsonl").open("wb") as documents:
            while text := b"".join(lines.readlines(4000)).decode():
                documents.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
    return sorted(folder.iterdir())


def in_turn(*commands: Command) -> Command:
    return ["sh", "-c", " && ".join(shlex.join(map(str, command)) for command in commands)]


def encode_in_memory(tokenizer: Path, files: list[Path], repeats: int) -> None:
    """Reading and loading are not timed. A peer that cannot load the tokenizer is left out."""
    programs = {"tokgate": PEER_ON_1X, "gigatoken": PEER, "fastokens": PEER}
    figures: dict[str, list[list[str]]] = {name: [] for name in programs}
    for name, python in [*programs.items()] * repeats:
        words = ["taskset", "-c", 0, *python, f"{name}_timed", tokenizer / "tokenizer.json", *files]
        done = subprocess.run([*map(str, words)], capture_output=True, text=True)
        figures[name] += [] if done.returncode else [done.stdout.split()[-2:]]
    for name, runs in figures.items():
        seconds = runs and statistics.median(float(each) for each, _ in runs)
        result = f"{seconds:.2f} CPU s, {int(runs[0][1]):,} tokens" if runs else "fails"
        print(f"encoding alone, {name}: {result}", flush=True)


def require_same_shards(one: str, other: str) -> None:
    names = [path.name for path in Path(one).iterdir() if path.suffix in (".bin", ".idx")]
    if filecmp.cmpfiles(one, other, names, shallow=False)[0] != names:
        sys.exit(f"the shards of {one} and {other} differ")


def workflow(program: Command, tokenizer: Path, files: list[Path], parts: int | None) -> Command:
    Path("any.eval").write_text("a\n")
    config = {
        "languages": ["any"],
        "text": {"path": f"{files[0].suffix[1:]}/{{lang}}/*"},
        "parallel": {"eval": {"path": "{lang}.eval"}},
        "tokenizers": {"t": {"flavor": "import", "path": str(tokenizer)}},
        "datasets": {"d": {"parts": parts}},
    }
    link = Path(files[0].suffix[1:], "any")
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(files[0].parent)
    name = f"study-{files[0].suffix[1:]}-{parts}.yaml"
    Path(name).write_text(yaml.safe_dump(config))
    return in_turn(["rm", "-rf", "results"], [*program, "run", "pack", "--configfile", name])


def measure(
    given: argparse.Namespace, programs: dict[str, Command], tokenizer: Path, files: list[Path]
) -> None:
    print(f"\n== {tokenizer.name}, {files[0].suffix}", flush=True)
    size, flags = sum(p.stat().st_size for p in files) / 1e6, ["--tokenizer", tokenizer, "--input"]
    pack = {
        name: [*program, "pack", *flags, *files, "--dtype", "auto", "--output", name]
        for name, program in programs.items()
    }
    for program in (TOKGATE, TOKGATE_ON_023) if given.only != ["encode"] else ():  # compiles
        run([*program, "roundtrip", *flags, max(files[:9], key=lambda p: p.stat().st_size)], 2)
    if "encode" in given.only:
        encode_in_memory(tokenizer, files, given.repeats)
    if "pack" in given.only:
        compare({f"pack, {n}": line for n, line in pack.items()}, size, given.cores, given.repeats)
        for name in programs:
            require_same_shards(name, "now")
    if "roundtrip" in given.only:
        both = {
            f"and roundtrip, {n}": in_turn(
                pack[n], [*p, "roundtrip", *flags, *files, "--shards", n]
            )
            for n, p in programs.items()
        }
        compare(both, size, given.cores, given.repeats)
    if "workflow" in given.only:
        runs = {f"workflow, {n}": workflow(p, tokenizer, files, 2) for n, p in programs.items()}
        compare(runs, size, [2], given.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tokenizers", type=Path, nargs="+")
    steps = ["encode", "pack", "roundtrip", "workflow"]
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    parser.add_argument("--forms", nargs="+", choices=["lines", "documents"])
    parser.add_argument("--languages", nargs="+", default=["*"])
    parser.add_argument("--earlier", nargs="+", default=[], help="COMMIT or COMMIT@0.23")
    parser.add_argument("--cores", type=int, nargs="+", default=[1])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    lines = sorted(
        p.resolve() for name in given.languages for p in given.corpus.glob(f"{name}.txt")
    )
    tokenizers = [path.resolve() for path in given.tokenizers]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        programs = {
            commit: released(commit, Path(scratch, f"code-{commit}")) for commit in given.earlier
        }
        programs |= {"now": TOKGATE, "now, tokenizers 0.23": TOKGATE_ON_023}
        forms = {"lines": lines, "documents": as_documents(lines, Path(scratch, "documents"))}
        for tokenizer, form in product(tokenizers, given.forms or forms):
            measure(given, programs, tokenizer, forms[form])


if __name__ == "__main__":
    main()

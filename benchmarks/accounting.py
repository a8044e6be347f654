"""What `decontaminate` adds to packing, and how long `inspect` takes.

CORPUS holds <lang>.txt, which is packed as documents of about 4 kB with ids. A benchmark record is
twelve phrases of four words from it, so the search meets many near misses.
"""

import argparse
import contextlib
import json
import random
import re
import tempfile
import uuid
from pathlib import Path

import numpy as np
import yaml

import tokgate
from encoder import as_documents
from timing import TOKGATE, compare, run

INSTRUCTION = (
    "Read the following problem with care, think about it step by step, and then write down your "
    "final answer on a line of its own. "
)
FOLDER = Path("results/packed/d/t")


def write_text(files: list[Path], copies: int) -> float:
    """Every tenth document begins with the instruction. Returns the size in MB."""
    draw, path = random.Random(1), Path(f"text-{copies}/any.jsonl")
    path.parent.mkdir()
    with path.open("w") as output:
        lines = (line for file in files * copies for line in file.read_bytes().splitlines())
        for number, line in enumerate(lines):
            text = INSTRUCTION * (number % 10 == 0) + f"{number} " + json.loads(line)["text"]
            record = {"id": f"<urn:uuid:{uuid.UUID(int=draw.getrandbits(128))}>", "text": text}
            print(json.dumps(record, ensure_ascii=False), file=output)
    return path.stat().st_size / 1e6


def write_records(lines: list[list[str]], count: int, instruction: str) -> str:
    draw, path = random.Random(2), Path(f"quiz-{count}-{len(instruction)}.jsonl")
    with path.open("w") as output:
        for _ in range(count):
            places = (
                (words, draw.randrange(len(words) - 3)) for words in draw.choices(lines, k=12)
            )
            text = " ".join(word for words, at in places for word in words[at : at + 4])
            print(json.dumps({"text": instruction + text}, ensure_ascii=False), file=output)
    return path.name


def pack(tokenizer: Path, copies: int, quiz: str | None) -> str:
    """Run the study, and return what the logs say of the jobs that depend on the benchmark."""
    dataset = {"parts": 1, "dtype": "auto", "decontaminate": {"path": quiz} if quiz else False}
    config = {
        "languages": ["any"],
        "text": {"path": f"text-{copies}/{{lang}}.jsonl", "id_field": "id"},
        "parallel": {"eval": {"path": "{lang}.eval"}},
        "tokenizers": {"t": {"flavor": "import", "path": str(tokenizer)}},
        "datasets": {"d": dataset},
    }
    Path("any.eval").write_text("a short line\n")
    Path("study.yaml").write_text(yaml.safe_dump(config))
    forced = ["--forcerun", "part", *["blocklist"] * bool(quiz)]
    run([*TOKGATE, "run", "pack", "--configfile", "study.yaml", "-j1", *forced], 1)
    logs = {"part": "part/d/t/00000"} | ({"blocklist": "blocklist/d"} if quiz else {})
    facts = []
    for name, log in logs.items():
        said = Path(f"results/logs/{log}.log").read_text()
        seconds, memory = re.findall(r"finished in (\S+) s, with a peak of (\d+)", said)[0]
        facts.append(f"{name} {seconds} s, {memory} MB")
    manifest = json.loads((FOLDER / "any/manifest.json").read_bytes())
    return "; ".join([*facts, f"{manifest.get('dropped', 0):,} dropped"])


def time_inspect() -> None:
    sizes = [sum(p.stat().st_size for p in FOLDER.glob(f"*/*.{e}")) for e in ("bin", "parquet")]
    print(f"\n{sizes[0] / 1e9:.2f} GB of ids; the origins add {sizes[1] / sizes[0]:.2%}")
    shards = tokgate.read_shards(FOLDER / "any")
    shuffled = np.concatenate([shards[-at] for at in (5, 9000, 77, 20000, 300)])[100:-100]
    queries = {
        "--id": ["--id", shards.origin(-1)["id"]],
        "--find-ids, 32 ids": ["--find-ids", shards[-1][:32].tolist()],
        "--find-ids, five shuffled documents": ["--find-ids", shuffled.tolist()],
        "the summary": [],
    }
    commands = {name: [*TOKGATE, "inspect", FOLDER, *flags] for name, flags in queries.items()}
    compare(commands, sizes[0] / 1e6, [1], 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--grow", type=int, default=10, help="0 leaves out the large cases")
    given = parser.parse_args()
    corpus, tokenizer = sorted(given.corpus.resolve().glob("*.txt")), given.tokenizer.resolve()
    split = (line.split() for path in corpus for line in path.read_text().split("\n")[::10])
    lines = [words for words in split if len(words) >= 8]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        files = as_documents(corpus, Path("once"))
        print(f"{write_text(files, 1):.0f} MB")
        quizzes = [write_records(lines, 10**5, each) for each in ("", INSTRUCTION)]
        for quiz in [None, *quizzes] * given.repeats:
            print(f"{quiz}: {pack(tokenizer, 1, quiz)}", flush=True)
        if given.grow:
            large = write_records(lines, given.grow * 10**5, INSTRUCTION)
            print(f"{large}: {pack(tokenizer, 1, large)}", flush=True)
            size = write_text(files, given.grow)
            print(f"{size:.0f} MB, {quizzes[1]}: {pack(tokenizer, given.grow, quizzes[1])}")
            time_inspect()


if __name__ == "__main__":
    main()

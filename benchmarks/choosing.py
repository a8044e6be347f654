"""The figures of docs/measurements.md. CORPUS holds <lang>.txt, and NTREX has dev/ and eval/."""

import argparse
import json
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

import tokgate
from held_out import hold_out
from timing import TOKGATE, Command, compare
from tokgate.analysis.choice import choose
from tokgate.analysis.evidence import Evidence
from tokgate.corpus.building import build_corpus
from tokgate.corpus.held_out import HeldOut
from tokgate.report.recommendation import advice
from tokgate.settings.source import Reading
from tokgate.settings.stages import Temperature
from tokgate.storage.tables import read_table
from tokgate.text.files import local_file

CODES = {"eng": "en", "deu": "de", "fra": "fr", "arb": "ar", "zho-CN": "zh"}
TRIES = 20


def run_study(config: dict[str, Any], ntrex: Path, scratch: Path) -> None:
    """Run a study without datasets, which takes its dev and eval sentences from NTREX."""
    parallel = {
        split: {"path": f"{ntrex}/{split}/{{lang}}.txt", "codes": CODES}
        for split in ("dev", "eval")
    }
    config = config | {"parallel": parallel, "datasets": {}}
    (scratch / "study.yaml").write_text(yaml.safe_dump(config))
    command = [*TOKGATE, "run", "results/gate.parquet", "--configfile", "study.yaml"]
    subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)


def seeds(corpus: Path, ntrex: Path, scratch: Path) -> None:
    """How often two families that differ only in their corpus's seed are too close to call."""
    names = [f"seed{number}" for number in range(2 * TRIES)]
    config: dict[str, Any] = {
        "replicates": 3,
        "vocab_size": 8192,
        "languages": ["de", "fr", "ar", "zh"],
        "text": {"path": f"{corpus}/{{lang}}.txt"},
        "corpora": {
            n: {"mixture": "content", "bytes": "1MB", "seed": i} for i, n in enumerate(names)
        },
        "tokenizers": {name: {"flavor": "bpe", "corpus": name} for name in names},
    }
    run_study(config, ntrex, scratch)
    kinds = "summary", "sentences", "fertility"
    tables = {kind: read_table(scratch / f"results/{kind}.parquet") for kind in kinds}
    for replicates in 3, 1:
        close = 0
        for pair in zip(names[::2], names[1::2], strict=True):
            rows = (r for r in tables["summary"] if r["family"] in pair)
            members = {row["tokenizer"] for row in rows if row["replicate"] <= replicates}
            own = {k: [r for r in tables[k] if r["tokenizer"] in members] for k in kinds}
            [said] = advice({"choice": choose(Evidence(own, set()), [], None, ())})
            close += said.headline.startswith("Too close to call")
        print(f"{replicates} replicate(s): too close to call in {close} of {TRIES} tries")


def superwords(corpus: Path, ntrex: Path, scratch: Path) -> None:
    """Tokens with and without superwords, on news and on held-out lines of the corpus."""
    _, held = hold_out([corpus / f"{name}.txt" for name in CODES.values()], scratch)
    lines = [line for path in held for line in path.read_bytes().decode().split("\n")]
    config: dict[str, Any] = {
        "vocab_size": [16384, 65536],
        "languages": list(CODES.values()),
        "text": {"path": "train/{lang}.txt"},
        "corpora": {"five": {"mixture": "temperature", "bytes": "12MB"}},
        "tokenizers": {
            flavor + suffix: {"flavor": flavor, "corpus": "five", **setting}
            for flavor in ("bpe", "pa")
            for suffix, setting in (("", {}), ("_superwords", {"superwords": 0.1}))
        },
    }
    run_study(config, ntrex, scratch)
    print(f"{'':<24}{'news':>8}{'Gini':>8}{'held out':>12}")
    for row in read_table(scratch / "results/summary.parquet"):
        name, news, gini = row["tokenizer"], row["tokens_per_sentence"], row["gini"]
        tokens = len(tokgate.load(scratch / "results/tokenizers" / name).encode_flat(lines).ids)
        print(f"{name:<24}{news:>8.2f}{gini:>8.3f}{tokens:>12,}")


def code(corpus: Path, ntrex: Path, scratch: Path) -> None:
    """Python's own library, with every tenth file held out, beside the corpus's other text."""
    library = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test", "tests", "lib2to3"}
    paths = [p for p in sorted(library.rglob("*.py")) if left_out.isdisjoint(p.parts)]
    documents = [path.read_text() for path in paths]
    held = documents[::10]
    records = (json.dumps({"text": text}) + "\n" for n, text in enumerate(documents) if n % 10)
    (scratch / "code.jsonl").write_text("".join(records))
    files = [scratch / "code.jsonl", *(corpus / f"{name}.txt" for name in CODES.values())]
    flavors = {"bpe": ["bpe", "--split", "o200k"], "native": ["unigram", "--engine", "native"]}
    settings = {"": [], ", documents": ["--documents"], ", digits": ["--digits", "single"]}
    commands: dict[str, Command] = {
        name + setting: [
            *(*TOKGATE, "train", *flavor, "--input", *files, "--vocab-size", 32768),
            *(*flags, "--output", scratch / (name + setting)),
        ]
        for name, flavor in flavors.items()
        for setting, flags in settings.items()
    }
    compare(commands, sum(path.stat().st_size for path in files) / 1e6, [2], 3)
    print(f"\nTokens in {len(held)} held-out files, {len(''.join(held).encode()):,} bytes")
    for name in commands:
        print(f"{name:<24}{len(tokgate.load(scratch / name).encode_flat(held).ids):>10,}")


def leaks(corpus: Path, ntrex: Path, scratch: Path) -> None:
    """The corpus step on all of the five languages, against their dev and eval sentences."""
    files = {name: [local_file(corpus / f"{name}.txt", Reading())] for name in CODES.values()}
    splits = {
        split: {
            name: (ntrex / split / f"{code}.txt").read_text().splitlines()
            for code, name in CODES.items()
        }
        for split in ("dev", "eval")
    }
    cases = {"no search": False, "counted": False, "decontaminate": True}
    for name, drop in [*cases.items()] * 3:
        started = time.process_time()
        held_out = HeldOut(splits, [], files, drop)
        if name == "no search":
            held_out.watch = lambda items: None  # type: ignore[method-assign]
        settings = Temperature(mixture="temperature", bytes=48 * 10**6, seed=1, decontaminate=drop)
        build_corpus(settings, files, list(files), {}, held_out, scratch / "corpus", scratch)
        print(f"{name:<16}{time.process_time() - started:6.2f} CPU s")


def main() -> None:
    benchmarks = {each.__name__: each for each in (seeds, superwords, code, leaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("ntrex", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[given.benchmark](given.corpus.resolve(), given.ntrex.resolve(), Path(scratch))


if __name__ == "__main__":
    main()

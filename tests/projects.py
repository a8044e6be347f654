"""Running the workflow in a scratch folder."""

import hashlib
import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import yaml

from sampletext import STUDY
from trainers import ROOT

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile")]
TOKGATE = [sys.executable, "-m", "tokgate"]


def small_config():
    return {
        "vocab_size": 600,
        "languages": list(STUDY),
        "text": {"path": "data/train/{lang}.txt"},
        "parallel": {
            "dev": {"path": "data/dev/{lang}.txt"},
            "eval": {"path": "data/eval/{lang}.txt"},
        },
        "corpora": {
            "wide": {"mixture": "temperature", "bytes": "60kB"},
            "own": {"mixture": "content", "bytes": "60kB"},
        },
        "tokenizers": {
            "uni": {"flavor": "unigram", "corpus": "wide"},
            "ext": {"flavor": "extend", "base": "uni", "corpus": "own", "add": 40},
            "pa": {"flavor": "pa", "corpus": "own"},
        },
        "datasets": {"sample": {"shard_bytes": "16kB", "holdout": 0.1}},
        "gate": {"contrasts": [{"baseline": "uni", "candidate": "ext", "min_ratio": 0.9}]},
    }


def write_config(folder, config):
    (folder / "config").mkdir(exist_ok=True, parents=True)
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def new_project(folder, text, config=None):
    shutil.copytree(text, folder / "data")
    write_config(folder, config or small_config())
    return folder


def call(folder, command, *arguments, check=True, **environment):
    done = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )
    assert not (check and done.returncode), done.stdout[-4000:]
    return done


def snakemake(folder, *arguments, **options):
    return call(folder, SNAKEMAKE, *arguments, "-j2", **options)


def planned(folder, *arguments, **environment):
    """The jobs that would run, by the names of their logs."""
    output = call(folder, SNAKEMAKE, *arguments, "--dry-run", **environment).stdout
    return set(re.findall(r"^ +log: results/logs/(.*)\.log$", output, re.MULTILINE))


def error_lines(done):
    assert done.returncode != 0
    assert "Traceback" not in done.stdout
    return [line for line in done.stdout.splitlines() if line.startswith("tokgate: error:")]


def rows(folder, table):
    return pq.read_table(folder / "results" / f"{table}.parquet").to_pylist()


def hashes(folder):
    """Every result but the logs and the cache. Scratch files left behind would show here."""
    results = folder / "results"
    return {
        str(path.relative_to(results)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in results.rglob("*")
        if path.is_file() and path.relative_to(results).parts[0] not in ("logs", ".cache")
    }

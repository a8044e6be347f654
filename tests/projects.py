"""Running the workflow in a scratch folder."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from fork_server import launcher
from sampletext import STUDY, write_lines
from tokgate import TokgateError
from tokgate.proofs.plan import Plan
from tokgate.proofs.proving import run_and_prove
from trainers import ROOT

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile")]
TOKGATE = [sys.executable, "-m", "tokgate"]
_JOB_LINE = re.compile("    log: ")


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


def tiny_config():
    """As few jobs as will exercise every kind of result."""
    return small_config() | {
        "corpora": {"c": {"mixture": "content", "bytes": "30kB"}},
        "tokenizers": {"t": {"flavor": "sp_bpe", "corpus": "c"}},
        "datasets": {"sample": {"bytes_per_language": "8kB", "shard_bytes": "4kB"}},
        "gate": {},
    }


def every_step_config(url, imported):
    """A study with a job of each step but `trial`, and no library in its one trainer."""
    blend = {"weights": {"en": 2, "ar": 1}, "export": True, "holdout": 0.1, "tokenizers": ["t"]}
    return tiny_config() | {
        "domains": {"listed": {"path": url}, "demo": {"builtin": "demo", "exclude": "[!d]*"}},
        "tokenizers": {
            "t": {"flavor": "bpe", "corpus": "c"},
            "theirs": {"flavor": "import", "path": str(imported)},
        },
        "datasets": {
            "sample": {"bytes_per_language": "8kB", "shard_bytes": "4kB", "holdout": 0.1},
            "big": {"parts": 2, **blend},
            "grows": {
                "sources": {"web": tiny_config()["text"], "books": tiny_config()["text"]},
                "weights": {"web": {"en": 1}, "books": {"en": 2, "zh": 1}},
                "part_bytes": "40kB",
                "decontaminate": {"path": "data/train/no.txt"},
                "tokenizers": ["t"],
            },
        },
        "gate": {
            **{"max_parity": 9, "max_gini": 1, "max_unk_rate": 1, "max_leak": 1},
            "contrasts": [{"baseline": "theirs", "candidate": "t", "min_ratio": 0.1}],
        },
    }


def edited(config=None, /, **changes):
    """Keys are paths joined by two underscores; None removes one."""
    config = config or small_config()
    for path, value in changes.items():
        *parents, key = path.split("__")
        place = config
        for parent in parents:
            place = place[parent]
        place[key] = value
        if value is None:
            del place[key]
    return config


def write_config(folder, config):
    (folder / "config").mkdir(exist_ok=True, parents=True)
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def new_project(folder, text, config=None):
    shutil.copytree(text, folder / "data", symlinks=True)
    write_config(folder, config or small_config())
    return folder


def call(folder, command, *arguments, check=True, forked=True, **environment):
    """With `forked=False`, the command and each of its jobs start a Python of their own."""
    if forked and command[:3] in (SNAKEMAKE[:3], TOKGATE):
        command = [launcher(), *command[1:]]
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


def tokgate(folder, *arguments, status=0, **environment):
    """With `status=None`, the caller judges the exit status."""
    done = call(folder, TOKGATE, *arguments, check=False, **environment)
    assert status in (None, done.returncode), done.stdout[-4000:]
    return done


def start(folder, *arguments, forked=False):
    """Start Snakemake in a process group of its own, which a fork would not be in."""
    command = [launcher() if forked else sys.executable, *SNAKEMAKE[1:], *arguments, "-j2"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **streams)


def jobs_started(run):
    """Count the jobs of a run as they start."""
    yield from (number for number, _ in enumerate(filter(_JOB_LINE.match, run.stderr), 1))


def kill_after_jobs(folder, jobs, delay, *targets):
    """SIGKILL a run and all its children, `delay` seconds after `jobs` jobs have started."""
    run = start(folder, *targets)
    if jobs in jobs_started(run):
        time.sleep(delay)
        os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    return run.returncode == -signal.SIGKILL


def overwrite(path, data):
    """Change a file and give it its old dates, as `cp -p` or `rsync` can."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def planned(folder, *arguments, **environment):
    """The jobs that would run, by the names of their logs."""
    output = call(folder, SNAKEMAKE, *arguments, "--dry-run", **environment).stdout
    return set(re.findall(r"^ +log: results/logs/(.*)\.log$", output, re.MULTILINE))


def rebuilt(folder, *arguments, **environment):
    """Run Snakemake, and return the jobs that did more than find that their result is current."""
    output = snakemake(folder, *arguments, **environment).stdout
    logs = {*re.findall(r"^ +log: results/logs/(.*)\.log$", output, re.MULTILINE)}
    return {n for n in logs if "files stay" not in (folder / f"results/logs/{n}.log").read_text()}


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


PLANNING = """
import shutil, sys
include: {snakefile!r}

onstart:  # the jobs are left to the test
    shutil.copy(flow.outcome.folder / "plan.jsonl", ".snakemake/plan.jsonl")
    flow.outcome.is_concluded = True
    sys.exit(0)
"""


def plan_of(folder, *targets):
    """Have Snakemake plan a run, and return its plan. It is empty if there is nothing to do."""
    file = folder / ".snakemake/plan.jsonl"
    write_lines(folder / ".snakemake/planning.smk", [PLANNING.format(snakefile=SNAKEMAKE[-1])])
    file.write_text("")
    flags = ["-s", ".snakemake/planning.smk", "-j2", "--rerun-triggers", "mtime"]
    done = call(folder, SNAKEMAKE[:3], *targets, *flags, check=False)
    for line in error_lines(done) if done.returncode else ():
        raise TokgateError(line)
    assert not done.returncode, done.stdout
    return Plan(file.absolute(), Path("results"))


def run_here(folder, *targets, before_each=lambda job: None):
    """Run the outdated jobs of these targets in this process, one at a time, and return them."""
    plan, due, ran = plan_of(folder, *targets), set(), []
    order = dict.fromkeys(each for name in plan.lines for each in (*plan.upstream(name), name))
    with chdir(folder):
        for job in map(plan.job, order):
            line = plan.lines[job.result]
            if line["reason"] or line["is_forced"] or not due.isdisjoint(job.needs):
                due.add(job.result)
                before_each(job)
                if run_and_prove(plan, line, threads=1):
                    ran.append(job)
    return ran

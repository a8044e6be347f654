"""The verdict stands alone: whichever outdated job the scheduler overlooks, there is none."""

import shutil
import sys
from pathlib import Path

import pytest

from projects import call, edited, every_step_config, new_project, run_here, write_config
from sampletext import write_lines
from tokgate.proofs.verdicts import outdated
from tokgate.steps import STEPS, step_named
from trainers import ROOT

pytestmark = pytest.mark.slow

GATE = "results/pack_gate.parquet"  # which rests on the study's gate too

BLIND = """
from tokgate.flow import planner
from tokgate.steps import step_named

def overlooking(results, job, sighted=planner.reasons_to_rebuild):
    return iter(()) if job.step in {blind!r} else sighted(results, job)

planner.reasons_to_rebuild = overlooking
for name in {raised!r}:
    vars(step_named(name))["version"] += 1

include: {snakefile!r}
"""

OUTSIDE_THE_GATES = {"report"}
NEW_VERSION = {}  # for a step without settings of its own

# Each step's result, and an edit that outdates it. A job runs whenever one before it does, so the
# scheduler must also overlook the earlier steps that the same edit outdates. These come last.
EDITS = {
    "demo": ("demo", NEW_VERSION),
    "list_remote": ("listings/", NEW_VERSION),
    "hash_local": ("hashes/", NEW_VERSION),
    "parallel": ("parallel/eval.parquet", {"parallel__eval__exclude": ["nan"]}),
    "articles": ("articles.parquet", {"parallel__articles": "./articles.txt"}),
    "domain": ("domains/listed.parquet", {"domains__listed__separator": "."}),
    "premiums": ("premiums.parquet", {"languages": ["ar", "en", "zh"]}, "parallel"),
    "corpus": ("corpora/c", {"corpora__c__bytes": "20kB"}),
    "train": ("tokenizers/t", {"tokenizers__t__split": "gpt2"}),
    "import_tokenizer": ("tokenizers/theirs", {"tokenizers__theirs__path": "./theirs"}),
    "stage": ("staged/sample", {"datasets__sample__bytes_per_language": "6kB"}),
    "blocklist": ("blocklists/grows.parquet", {"datasets__grows__decontaminate": True}),
    "plan": ("plans/big.json", {"datasets__big__min_shard_tokens": 5}),
    "part": ("parts/big/t/00001.json", {"datasets__big__shard_bytes": "9kB"}),
    "gather": ("packed/big/t", {"datasets__big__shard_bytes": "9kB"}, "part"),
    "blend": ("packed/big/t/blend.parquet", {"datasets__big__weights__en": 3}),
    "export": ("packed/big/t/transformers", NEW_VERSION),
    "trial": ("trials/quick/t/1.parquet", {"trials__quick__steps": 3}),
    "bigram": ("trials/quick/t/bigram.parquet", NEW_VERSION),
    "measure_tokenizer": ("measures/t", {"parallel__all_languages": True}),
    "join": ("packed.parquet", {"datasets__sample__gate": False}),
    "provenance": ("provenance.json", {"gate__max_parity": 8}),
    "gate": ("gate.parquet", {"gate__max_parity": 0.5}, "provenance"),
    "pack": ("pack_gate.parquet", {"gate__max_parity": 0.5}, "provenance", "gate"),
}


def test_every_step_under_a_gate_is_tried():
    assert EDITS.keys() == STEPS.keys() - OUTSIDE_THE_GATES


@pytest.fixture(scope="module")
def config(text):
    url = f"file://{text}/eval/no.txt"
    return lambda: edited(every_step_config(url, "theirs"), parallel__articles="articles.txt")


def build(folder, text, trained, config):
    shutil.copytree(trained("bpe"), new_project(folder, text, config) / "theirs")
    write_lines(folder / "articles.txt", [str(number // 4) for number in range(80)])
    run_here(folder, "pack")
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory, text, trained, config):
    return build(tmp_path_factory.mktemp("built"), text, trained, config())


def overlook(step, folder, config, cli, monkeypatch):
    result, changes, *earlier = EDITS[step]
    assert "Gate passed" in cli("gate", GATE).out
    proofs = {path: path.read_bytes() for path in folder.glob("results/proofs/**/*.json")}
    own = [path for path, data in proofs.items() if f'"step": "{step}"'.encode() in data]

    write_config(folder, edited(config, **changes))
    raised = [] if changes else [step]
    for name in raised:
        monkeypatch.setitem(vars(step_named(name)), "version", step_named(name).version + 1)
    facts = {"blind": [step, *earlier], "raised": raised, "snakefile": str(ROOT / "Snakefile")}
    write_lines(folder / "Snakefile", [BLIND.format(**facts)])
    flags = ["pack", "-j2", "-k", "--rerun-triggers", "mtime"]
    done = call(folder, [sys.executable, "-m", "snakemake"], *flags, check=False)

    assert own
    assert all(path.read_bytes() == proofs[path] for path in own), "the step was not overlooked"
    assert done.returncode == 1, done.stdout
    assert "Gate passed" not in done.stdout
    assert "No verdict" in cli("gate", GATE, status=1).out
    named = f"results/{result}" if step not in ("gate", "pack") else "gate.max_parity"
    errors = [line for line in done.stdout.splitlines() if line.startswith("tokgate: error")]
    assert [line for line in (*errors, *outdated(Path(GATE))) if named in line]


@pytest.mark.parametrize("step", [step for step in EDITS if step not in ("trial", "bigram")])
def test_an_overlooked_job_leaves_no_verdict(built, config, tmp_path, cli, monkeypatch, step):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    overlook(step, tmp_path, config(), cli, monkeypatch)


def test_an_overlooked_bigram_leaves_no_verdict(tmp_path, text, trained, config, cli, monkeypatch):
    config = edited(config(), trials={"quick": {"model": "bigram", "tokenizers": ["t"]}})
    overlook("bigram", build(tmp_path, text, trained, config), config, cli, monkeypatch)


@pytest.mark.peers
def test_an_overlooked_trial_leaves_no_verdict(tmp_path, text, trained, config, cli, monkeypatch):
    trial = {"steps": 2, "seeds": 1, "width": 32, "layers": 1, "gpu": False, "tokenizers": ["t"]}
    config = edited(config(), trials={"quick": trial}, domains={})
    overlook("trial", build(tmp_path, text, trained, config), config, cli, monkeypatch)

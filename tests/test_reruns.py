"""Each kind of edit reruns exactly the jobs that it affects, and any run gives the same bytes."""

import json
import os
import shutil
import subprocess
from random import Random

import psutil
import pytest
import yaml

from projects import (
    SNAKEMAKE,
    call,
    edited,
    error_lines,
    hashes,
    kill_after_jobs,
    new_project,
    planned,
    rebuilt,
    rows,
    small_config,
    snakemake,
    tokgate,
    write_config,
)
from sampletext import write_lines
from tokgate.storage.serialization import file_sha256

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("TOKGATE_TEST_KILLS", 3))

ENDING = {"gate", "report", "provenance"}
PACK_TABLES = {"join_packs"}
TABLES = {"join_measurements"} | PACK_TABLES


def packs(*names):
    return {
        job for n in names for job in (f"part/sample/{n}/00000", f"gather/sample/{n}")
    } | PACK_TABLES


def tokenizers(*names):
    return (
        {f"{step}/{name}" for name in names for step in ("train", "measure_tokenizer")}
        | packs(*names)
        | TABLES
    )


def corpora(*names):
    return {f"corpus/{name}" for name in names} | {"join_mixtures"}


WIDE = corpora("wide") | tokenizers("uni", "ext")
EVERYTHING = corpora("wide", "own") | tokenizers("uni", "ext", "pa") | {"stage/sample"}


@pytest.fixture(scope="module")
def built(tmp_path_factory, text):
    folder = new_project(tmp_path_factory.mktemp("built"), text)
    snakemake(folder)
    return folder


@pytest.fixture
def project(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy")


DEFAULTS_WRITTEN_OUT = {
    "seed": 42,
    "text": [
        {"path": "data/train/{lang}.txt", "encoding": "UTF8", "format": "text", "field": "text"}
    ],
    "corpora__wide": {"mixture": "temperature", "temperature": 100, "bytes": 60000, "seed": 42},
    "tokenizers__pa": {
        "flavor": "pa",
        "corpus": "own",
        "vocab_size": 600,
        "alpha": 2,
        "split": "qwen35",
    },
    "tokenizers__ext__languages": ["zh", "en", "ar"],
    "datasets__sample__tokenizers": ["pa", "uni", "ext"],
    "datasets__sample__dtype": "uint16",
}
EDITS = {
    "a threshold": ({"gate__max_parity": 3}, ENDING),
    "a tokenizer's setting": ({"tokenizers__pa__alpha": 3}, tokenizers("pa") | ENDING),
    "a base's setting": ({"tokenizers__uni__vocab_size": 590}, tokenizers("uni", "ext") | ENDING),
    "a new tokenizer": (
        {"tokenizers__new": {"flavor": "bpe", "corpus": "own"}},
        tokenizers("new") | ENDING,
    ),
    "a removed tokenizer": ({"tokenizers__pa": None}, TABLES | ENDING),
    "a corpus's size": ({"corpora__wide__bytes": "50kB"}, WIDE | ENDING),
    "a dataset's format": (
        {"datasets__sample__format": "llmc"},
        packs("uni", "ext", "pa") | ENDING,
    ),
    "the seed": ({"seed": 7}, EVERYTHING | ENDING),
    "defaults written out": (DEFAULTS_WRITTEN_OUT, set()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_config_edits(project, edit):
    changes, expected = EDITS[edit]
    write_config(project, edited(**changes))
    assert planned(project) == expected


def test_key_order_comments_and_cores_rerun_nothing(project):
    (project / "config/config.yaml").write_text(
        "# a comment\n" + yaml.safe_dump(small_config(), sort_keys=True)
    )
    assert "Nothing to be done" in call(project, SNAKEMAKE, "-j7").stdout


@pytest.mark.parametrize(
    ("language", "older", "expected"),
    [("no", False, WIDE), ("new", False, WIDE), ("no", True, WIDE), ("ar", False, EVERYTHING)],
    ids=["changed", "added", "older", "a study language"],
)
def test_source_edits(project, language, older, expected):
    path = project / "data/train" / f"{language}.txt"
    same_size = path.read_bytes().replace(b".", b"!") if path.exists() else b"new\n"
    path.write_bytes(same_size)
    if older:
        os.utime(path, (10**9, 10**9))
    jobs = planned(project)
    [_] = hashing = {job for job in jobs if job.startswith("hash_local/")}
    assert jobs - hashing == expected | ENDING


def test_a_library_version(project, tmp_path):
    write_lines(
        tmp_path / "site/tokenizers-9.dist-info/METADATA", ["Name: tokenizers", "Version: 9"]
    )
    expected = tokenizers("pa", "ext") - {"train/pa"} | ENDING  # a base may be a tokenizer.json
    assert planned(project, PYTHONPATH=str(tmp_path / "site")) == expected


def test_a_flavors_version_retrains_that_flavor_alone(project, tmp_path):
    raised = ["from tokgate.flavors.registry import FLAVORS", "FLAVORS['pa'].version += 1"]
    write_lines(tmp_path / "site/sitecustomize.py", raised)
    path = str(tmp_path / "site")
    assert planned(project, PYTHONPATH=path) == tokenizers("pa") | {"gate", "report"}
    output = tokgate(project, "gate", status=1, PYTHONPATH=path).stdout
    assert "results/tokenizers/pa was built by another version of tokgate" in output


def test_a_new_check_outdates_the_gate(project, tmp_path):
    added = ["from tokgate.analysis.checks import CHECKS", "CHECKS['new'] = CHECKS['vocab_size']"]
    write_lines(tmp_path / "site/sitecustomize.py", added)
    path = str(tmp_path / "site")
    assert planned(project, PYTHONPATH=path) == {"gate", "report"}
    assert "out of date" in tokgate(project, "gate", status=1, PYTHONPATH=path).stdout


def test_a_removed_tokenizer_leaves_the_reports(project):
    write_config(project, edited(tokenizers__pa=None))
    snakemake(project)
    for table in "fertility", "roundtrip", "gate":
        assert {row["tokenizer"] for row in rows(project, table)} - {None} == {"uni", "ext"}
    assert "<bdi>pa</bdi>" not in (project / "results/report.html").read_text()


def test_a_newer_date_alone_rebuilds_nothing(project):
    for path in project.glob("data/*/*"):
        path.touch()
    shutil.rmtree(project / ".snakemake")
    shutil.rmtree(project / "results/.cache")
    assert planned(project) == set()
    for path in project.glob("results/corpora/*/*"):
        path.touch()
    assert rebuilt(project) == set()


def test_provenance(built):
    record = json.loads((built / "results/provenance.json").read_text())
    assert record["config"]["tokenizers"]["pa"]["window_size"] == 100
    assert record["versions"]["sentencepiece"]
    files = {
        file["path"]: file["sha256"]
        for source in record["inputs"]["sources"]
        for file in source["files"]
    }
    assert files == {str(p.relative_to(built)): file_sha256(p) for p in built.glob("data/*/*")}


def test_jobs_fit_in_the_machines_memory(project):
    logs = "".join(path.read_text() for path in project.glob(".snakemake/log/*.log"))
    provided = next(line for line in logs.splitlines() if line.startswith("Provided resources"))
    assert 0 < int("".join(filter(str.isdigit, provided))) < psutil.virtual_memory().total / 1e6


def test_one_core_in_another_folder_gives_the_same_bytes(built, tmp_path, text):
    call(new_project(tmp_path, text), SNAKEMAKE, "-j1", forked=False)
    assert hashes(tmp_path) == hashes(built)


def test_killed_runs_end_with_the_bytes_of_a_clean_one(built, tmp_path, text):
    """A run is killed again and again as it advances; once it finishes, the next starts afresh."""
    random, kills, round_number = Random(0), 0, 0
    while kills < KILLS:
        round_number += 1
        folder = new_project(tmp_path / str(round_number), text)
        while kills < KILLS and kill_after_jobs(
            folder, random.randint(1, 14), random.uniform(0, 1.2)
        ):
            kills += 1
            call(folder, SNAKEMAKE, "--unlock")
        snakemake(folder)
        assert hashes(folder) == hashes(built)


@pytest.mark.parametrize("kilobytes", os.environ.get("TOKGATE_TEST_DISKS", "900").split())
def test_a_full_disk(built, tmp_path, text, kilobytes):
    results = new_project(tmp_path, text) / "results"
    results.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", results]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        lines = error_lines(snakemake(tmp_path, check=False))
        assert any("No space left" in line or "disk is full" in line for line in lines)
        subprocess.run(["mount", "-o", "remount,size=100m", results], check=True)
        snakemake(tmp_path)
        assert hashes(tmp_path) == hashes(built)
    finally:
        subprocess.run(["umount", results], check=True)

"""Results of the released versions, under this one."""

import compileall
import json
import re
import shutil
import subprocess
import sys
from copy import deepcopy

import pytest
import yaml

from fork_server import launcher
from object_store import ObjectStore
from projects import (
    TOKGATE,
    call,
    edited,
    error_lines,
    every_step_config,
    hashes,
    new_project,
    planned,
    rebuilt,
    run_here,
    small_config,
    snakemake,
    tiny_config,
    tokgate,
    write_config,
)
from real_tokenizers import spm_folder
from sampletext import read_lines, sentences, write_lines, write_linked_pool
from stand_in_hub import Hub, jsonl_bytes
from tokgate import read_shards
from tokgate.pack.formats.manifest import read_manifest
from tokgate.storage.tables import read_table
from trainers import ROOT

pytestmark = pytest.mark.slow


def release(folder, commit):
    """A function like `call`, which runs the released code."""
    command = ["git", "-C", ROOT, "archive", "--output", folder / "code.tar", commit]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"needs commit {commit} in the checkout's history")
    call(folder, ["tar", "-xf", "code.tar"])
    compileall.compile_dir(folder / "workflow", quiet=1)
    path = str(folder / "workflow")

    def run_released(where, command, *arguments, **environment):
        command = [launcher(path=path), *command[1:]]
        return call(where, command, *arguments, PYTHONPATH=path, **environment)

    return run_released


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release(tmp_path_factory.mktemp("released"), "ecec41b")


@pytest.fixture(scope="module")
def last_release(tmp_path_factory, text, trained):
    """A project that a55171f has built, with a job of nearly every step."""
    config = every_step_config(f"file://{text}/eval/no.txt", trained("bpe"))
    more = {"flavor": "extend", "base": "t", "corpus": "c", "add": 20}
    config = edited(config, tokenizers__more=more, domains__demo=None, datasets__sample__holdout=0)
    config = edited(config, corpora__c__decontaminate=True)
    folder = new_project(tmp_path_factory.mktemp("last"), text, config)
    release(tmp_path_factory.mktemp("released"), "a55171f")(folder, TOKGATE, "run", "all", "pack")
    with_former_defaults(folder, "t")
    return folder


FORMER = {"split": "o200k", "whole_characters": False}


def with_former_defaults(folder, *names):
    """State in a project's config what the releases' defaults were for these tokenizers."""
    config = yaml.safe_load((folder / "config/config.yaml").read_text())
    write_config(
        folder,
        edited(config, **{f"tokenizers__{n}__{k}": v for n in names for k, v in FORMER.items()}),
    )


def gate_without_notes(folder):
    """The notes are free text, which a release may reword."""
    gate = read_table(folder / "results/gate.parquet", "gate")
    later = ("not_checked", "byte_token_share", "accounting")
    notes = {"note": None, "caveats": None, "interval_note": None}
    return [row | notes for row in gate if row["check"] not in later]


def test_an_upgrade_rebuilds_only_what_was_wrong(tmp_path, tmp_path_factory, text):
    """That release left the links out of a `file://` source."""
    with_proofs = release(tmp_path_factory.mktemp("released"), "7725482")
    linked = {"path": f"file://{write_linked_pool(tmp_path)}"}
    datasets = {
        "sample": {"text": {"path": f"file://{tmp_path}/./data//train/{{lang}}.txt"}},
        "big": {"parts": 2, "tokens": 1000, "export": True},
        "linked": {"text": linked, "languages": ["en"], "gate": False},
    }
    new_project(tmp_path, text, edited(tiny_config(), datasets=datasets))
    # One job at a time: that release's `blend` could trip over the scratch folder of `export`.
    with_proofs(tmp_path, TOKGATE, "run", "pack", "results/gate.parquet", "--cores", 1)
    before, gate = hashes(tmp_path), gate_without_notes(tmp_path)

    former = {"corpora__c__decontaminate": False, "parallel__decontaminate": False}
    write_config(tmp_path, edited(tiny_config(), datasets=datasets, **former))
    steps = {job.split("/")[0] for job in planned(tmp_path, "results/gate.parquet")}
    assert steps.isdisjoint({"corpus", "train", "stage", "plan"})
    assert {job for job in planned(tmp_path) if job.startswith("part/")} == {"part/sample/t/00000"}
    assert "packed/linked/t would get other" in tokgate(tmp_path, "run", "pack", status=1).stdout
    assert "Gate passed" in tokgate(tmp_path, "run", "pack", "--forcerun", "part").stdout
    changed = dict(before.items() - hashes(tmp_path).items())
    # The tables have more columns, an export has more settings, and the manifests list origins.
    others = ".parquet", "tokenizer_config.json", "manifest.json", "blend.json"
    changed = [name for name in changed if not name.endswith(others)]
    assert {name.split("/")[1] for name in changed if name.startswith("packed/")} == {"linked"}
    assert not [name for name in changed if name.startswith(("tokenizers/", "corpora/"))]
    assert gate_without_notes(tmp_path) == gate
    assert len(read_shards(tmp_path / "results/packed/linked/t/en")) == 300


def test_released_results_end_with_the_same_bytes(released, tmp_path, text):
    config = edited(
        small_config(),
        tokenizers__bpe={"flavor": "bpe", "corpus": "wide"},
        tokenizers__sp={"flavor": "sp_bpe", "corpus": "wide"},
        tokenizers__chars={"flavor": "tags", "corpus": "own"},
        datasets__sample__holdout=0,
        datasets__sample__tokenizers=["uni", "ext", "pa", "bpe", "sp"],
    )
    new_project(tmp_path, text, config)
    released(tmp_path, TOKGATE, "run", "results/gate.parquet")
    before = hashes(tmp_path)
    assert not (tmp_path / "results/proofs").exists()
    stored = call(tmp_path, TOKGATE, "gate").stdout
    assert "Gate passed" in stored
    assert "could not check it" in stored

    with_former_defaults(tmp_path, "pa", "bpe")
    done = tokgate(tmp_path, "run", "results/gate.parquet")
    assert "could not check it" not in done.stdout
    after, rewritten = hashes(tmp_path), ("manifest.parquet", "packed.parquet", "manifest.json")
    kept = [name for name in before if name.startswith(("tokenizers/", "packed/", "corpora/"))]
    kept = [name for name in kept if not name.endswith(rewritten)]
    assert {"tokenizers/uni/sp.model", "packed/sample/pa/zh/shard_00000.bin"} <= set(kept)
    assert {name: after[name] for name in kept} == {name: before[name] for name in kept}
    assert planned(tmp_path, "results/gate.parquet") == set()


def test_released_imports_and_their_shards_keep_their_ids(released, tmp_path, trained, text):
    """The release passed over these side files."""
    config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "<end>"}
    spm_folder(tmp_path / "model", trained, tokenizer_config=config, added_tokens={"<end>": 700})
    save = "import tokgate; tokgate.load('model').save_pretrained('saved')"
    released(tmp_path, [sys.executable, "-c", save])
    source = ["--input", text / "eval/en.txt"]
    released(tmp_path, TOKGATE, "pack", "--tokenizer", "model", *source, "--output", "old")
    call(tmp_path, TOKGATE, "pack", "--tokenizer", "saved", *source, "--output", "new")
    old, new = (json.loads((tmp_path / n / "manifest.json").read_text()) for n in ("old", "new"))
    assert {key for key in old if old[key] != new[key]} == {"format_version", "shards"}
    for name in "shard_00000.idx", "shard_00000.bin":
        assert (tmp_path / "old" / name).read_bytes() == (tmp_path / "new" / name).read_bytes()
    for name in "model", "saved":
        done = call(tmp_path, TOKGATE, "roundtrip", "--tokenizer", name, *source, "--shards", "old")
        assert "roundtrip passed" in done.stdout
        assert ("pack it again" in done.stdout) == (name == "model")


def test_a_released_listing_keeps_its_revision(released, tmp_path):
    files = {f"{name}.jsonl": jsonl_bytes(sentences(name, 20, "eval")) for name in ("en", "ar")}
    source = {"path": "hf://datasets/a/b/{lang}.jsonl"}
    tokenizers = {"t": {"flavor": "import", "path": "hf://a/model"}}
    config = {"languages": ["en", "ar"], "parallel": {"eval": source}, "tokenizers": tokenizers}
    write_config(tmp_path, config)
    target = "results/parallel/eval.parquet"
    with Hub({"a/b": files}) as hub:
        environment = hub.environment(tmp_path / "hf")
        released(tmp_path, TOKGATE, "run", target, **environment)
        [listing] = tmp_path.glob("results/listings/*.json")
        pinned, listings = listing.read_bytes(), hub.listings
        snakemake(tmp_path, target, **environment)
        assert (listing.read_bytes(), hub.listings) == (pinned, listings)
    assert json.loads(pinned)["revision"]


def test_resources_for_a_rule_that_is_gone_get_a_warning(tmp_path, text):
    new_project(tmp_path, text, tiny_config())
    printed = tokgate(tmp_path, "run", "premiums", "--set-resources", "train:mem_mb=1234").stdout
    assert "no rule is named train, so its --set-resources" in printed


@pytest.mark.parametrize("has_records", [True, False], ids=["with", "without .snakemake"])
def test_the_last_releases_results_are_neither_retrained_nor_repacked(
    tmp_path, text, last_release, has_records
):
    shutil.copytree(last_release, tmp_path, dirs_exist_ok=True)
    if not has_records:
        shutil.rmtree(tmp_path / ".snakemake")
    before = hashes(tmp_path)
    assert "built by another version" in tokgate(tmp_path, "gate", status=1).stdout
    light = {"measure_tokenizer", "provenance", "gate", "pack", "report", "gather", "blend"}
    # A module's host has all of Snakemake's triggers, which start every job.
    flags = ["--workflow-profile", "none", "--scheduler", "greedy"] if has_records else []
    jobs = rebuilt(tmp_path, "all", "pack", *flags)
    # The dataset with `decontaminate` is searched in the new way, and keeps its shards.
    steps = {job.split("/")[0] for job in jobs if not re.match("(part|blocklist)/grows", job)}
    light |= {"parallel", "export"}  # the dev text is decontaminated now, and stays the same
    assert {step for step in steps if not step.startswith("join_")} <= light
    kept = {k: v for k, v in before.items() if k.startswith(("tokenizers/", "packed/", "corpora/"))}
    del kept["packed/big/t/transformers/tokenizer_config.json"]  # it gains `add_bos_token`
    kept = {k: v for k, v in kept.items() if not re.match(r"packed/grows/.*\.json", k)}
    assert kept.items() < hashes(tmp_path).items()
    assert planned(tmp_path, "all", "pack") == set()


def test_the_last_releases_proofs_let_equal_bytes_stop_a_cascade(tmp_path, last_release):
    shutil.copytree(last_release, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "data/train/en.txt").open("a") as file:
        file.write("\n")
    jobs = rebuilt(tmp_path, "results/tokenizers/t/merges.txt")
    assert "corpus/c" in jobs
    assert "train/t" not in jobs


def leaky_project(folder, text, **changes):
    """Its corpus and its dev text have eval sentences, so both new defaults change its ids."""
    config = edited(edited(tiny_config(), tokenizers__t__flavor="pa"), **changes)
    new_project(folder, text, config)
    planted = [f"so {line}" for line in read_lines(text / "eval/en.txt")[:9]]
    write_lines(folder / "data/train/en.txt", sentences("en", 300, "train") + planted * 9)
    write_lines(folder / "data/dev/en.txt", planted[:5] + read_lines(text / "dev/en.txt")[5:])
    return config


def ids_and_shards(folder):
    wanted = re.compile(r"tokenizers/.*|.*/shard_.*(?<!\.origins\.parquet)")
    return {name: value for name, value in hashes(folder).items() if wanted.fullmatch(name)}


@pytest.fixture(scope="module", params=["ecec41b", "7725482", "a55171f"])
def each_release(request, tmp_path_factory):
    return release(tmp_path_factory.mktemp("released"), request.param)


def test_a_new_default_changes_no_ids_unasked(each_release, tmp_path, text):
    config = leaky_project(tmp_path, text)
    each_release(tmp_path, TOKGATE, "run", "results/gate.parquet")
    before = ids_and_shards(tmp_path)
    config["tokenizers"]["t"] |= FORMER
    keys = ["`corpora.c.decontaminate: false`", "`parallel.decontaminate: false`"]
    elsewhere = [{"path": "moved/{lang}.txt"}, {"path": "data/eval/no.txt", "language": "unused"}]
    steps = [
        ({}, keys),
        ({"domains": {"news": {"path": "data/eval/no.txt"}}, "text": elsewhere}, keys),
        ({"corpora__c__decontaminate": False}, keys[1:]),
    ]
    shutil.copytree(tmp_path / "data/train", tmp_path / "moved")
    for changes, named in steps:
        write_config(tmp_path, edited(config, **changes))
        [line] = error_lines(tokgate(tmp_path, "run", "gate", status=1))
        assert sorted(re.findall(r"`\S+: false`", line)) == named
        assert ids_and_shards(tmp_path) == before

    accepting = shutil.copytree(tmp_path, tmp_path / "accepting")
    flags = re.search("`(--forcerun .*?)`", line)[1].split()
    assert "tokenizer t has changed" in tokgate(accepting, "run", "gate", *flags).stdout
    write_config(tmp_path, edited(config, parallel__decontaminate=False))
    tokgate(tmp_path, "run", "gate")
    assert ids_and_shards(tmp_path) == before


def test_the_new_defaults_of_bpe_change_no_ids_unasked(each_release, tmp_path, text):
    config = edited(tiny_config(), tokenizers__t__flavor="bpe")
    each_release(new_project(tmp_path, text, config), TOKGATE, "run", "results/gate.parquet")
    config = edited(config, corpora__c__decontaminate=False, parallel__decontaminate=False)
    before = ids_and_shards(tmp_path)
    keys = ["`tokenizers.t.split: o200k`", "`tokenizers.t.whole_characters: false`"]
    write_lines(tmp_path / "chat.jinja", ["{{ messages[0].content }}"])
    unrelated = {"tokenizers__t__chat_template": "chat.jinja"}
    for changes, named in (
        ({}, keys),
        (unrelated, keys),
        ({"tokenizers__t__split": "o200k"}, keys[1:]),
    ):
        write_config(tmp_path, edited(deepcopy(config), **changes))
        [line] = error_lines(tokgate(tmp_path, "run", "gate", status=1))
        assert re.findall(r"`\S+: \w+`", line) == named
        assert ids_and_shards(tmp_path) == before
    edit = shutil.copytree(tmp_path, tmp_path / "edit")
    write_config(edit, edited(config, tokenizers__t__split="gpt2"))
    assert "tokenizer t has changed" in tokgate(edit, "run", "gate").stdout
    with_former_defaults(tmp_path, "t")
    tokgate(tmp_path, "run", "gate")
    assert ids_and_shards(tmp_path) == before


def test_the_guard_names_a_family_as_the_config_does(tmp_path, tmp_path_factory, text):
    config = edited(tiny_config(), tokenizers__t__flavor="bpe", vocab_size=[500, 600])
    config = edited(config, corpora__c__decontaminate=True, datasets__sample__tokenizers=["t@500"])
    new_project(tmp_path, text, config)
    release(tmp_path_factory.mktemp("released"), "a55171f")(tmp_path, TOKGATE, "run", "gate")
    [line] = error_lines(tokgate(tmp_path, "run", "gate", status=1))
    assert "set `tokenizers.t.split: o200k` and `tokenizers.t.whole_characters: false`" in line


def test_a_holdout_by_position_is_repacked_only_when_asked(each_release, tmp_path, text):
    new_project(tmp_path, text, edited(tiny_config(), datasets__sample={"holdout": 0.2}))
    each_release(tmp_path, TOKGATE, "run", "results/gate.parquet")
    before = ids_and_shards(tmp_path)
    sample = {"holdout": 0.2, "bytes_per_language": "9MB", "shard_bytes": "2GB"}  # to no effect
    write_config(tmp_path, edited(tiny_config(), datasets__sample=sample))
    [line] = error_lines(tokgate(tmp_path, "run", "gate", status=1))
    assert "as a hash of the text now chooses the holdout" in line
    assert ids_and_shards(tmp_path) == before
    flags = ["--tokenizer", "results/tokenizers/t", "--input", "data/train/en.txt"]
    tokgate(tmp_path, "roundtrip", *flags, "--shards", "results/packed/sample/t/en")
    tokgate(tmp_path, "run", "gate", *re.search("`(--forcerun .*?)`", line)[1].split())
    assert read_manifest(tmp_path / "results/packed/sample/t/en").holdout_by == "text"


@pytest.mark.parametrize("division", [{}, {"parts": 2}])
def test_the_new_decontamination_repacks_only_when_asked(
    tmp_path, tmp_path_factory, text, division
):
    question = max(read_lines(text / "train/en.txt"), key=len)
    write_lines(tmp_path / "quiz.txt", [question.upper()])
    dataset = {"languages": ["en"], "decontaminate": {"path": "quiz.txt"}, **division}
    config = edited(tiny_config(), datasets={"d": dataset}, corpora__c__decontaminate=True)
    new_project(tmp_path, text, config)
    release(tmp_path_factory.mktemp("released"), "a55171f")(tmp_path, TOKGATE, "run", "gate")
    folder = tmp_path / "results/packed/d/t/en"
    before = {path: path.read_bytes() for path in folder.glob("shard_*")}
    [line, *_] = error_lines(tokgate(tmp_path, "run", "gate", status=1))
    assert "by runs of 13 words" in line and "--forcerun part" in line
    assert before == {path: path.read_bytes() for path in before}
    assert read_shards(folder).origin(0) is None
    tokgate(tmp_path, "run", "gate", "--forcerun", "part")
    assert read_shards(folder).origin(0)["file"] == "data/train/en.txt"
    assert "benchmark" in {row["reason"] for row in read_table(folder.with_name("dropped.parquet"))}


def test_the_users_own_edit_retrains_across_an_upgrade(tmp_path, tmp_path_factory, text):
    config = leaky_project(tmp_path, text)
    release(tmp_path_factory.mktemp("released"), "a55171f")(tmp_path, TOKGATE, "run", "gate")
    write_config(tmp_path, edited(config, corpora__c__bytes="20kB"))
    assert "tokenizer t has changed" in tokgate(tmp_path, "run", "gate").stdout


def test_sources_on_an_object_store_are_followed_after_an_upgrade(tmp_path, tmp_path_factory, text):
    whole = {"text": {"path": "s3://pool/{lang}/*.txt"}, "languages": ["en"]}
    datasets = {"whole": whole, "divided": whole | {"part_bytes": "1MB"}}
    new_project(tmp_path, text, edited(tiny_config(), datasets=datasets))
    released = release(tmp_path_factory.mktemp("released"), "a55171f")
    with ObjectStore() as store:
        store.put("pool/en/0.txt", b"one page\nanother\n")
        released(tmp_path, TOKGATE, "run", "gate", **store.environment)
        assert "Gate passed" in tokgate(tmp_path, "run", "gate", **store.environment).stdout
        store.put("pool/en/1.txt", b"a third\n")
        tokgate(tmp_path, "run", "gate", **store.environment)
    assert [row["documents"] for row in read_table(tmp_path / "results/packed.parquet")] == [3, 3]


def test_a_divided_dataset_without_proofs_keeps_its_shards(tmp_path, text):
    run_here(
        new_project(tmp_path, text, edited(tiny_config(), datasets={"d": {"parts": 2}})), "gate"
    )
    before = ids_and_shards(tmp_path)
    shutil.rmtree(tmp_path / "results/proofs")
    edit = {
        "parts": 2,
        "shard_bytes": "4kB",
    }  # which no manifest shows, so it passes for an upgrade
    write_config(tmp_path, edited(tiny_config(), datasets={"d": edit}))
    assert "would get other shards" in tokgate(tmp_path, "run", "gate", status=1).stdout
    assert ids_and_shards(tmp_path) == before


def test_a_divided_dataset_without_receipts_keeps_its_shards(tmp_path, tmp_path_factory, text):
    datasets = {"d": {"parts": 2, "format": "nanotron", "languages": ["en"]}}
    new_project(tmp_path, text, edited(tiny_config(), datasets=datasets))
    release(tmp_path_factory.mktemp("released"), "a55171f")(tmp_path, TOKGATE, "run", "gate")
    before = ids_and_shards(tmp_path)
    shutil.rmtree(tmp_path / "results/parts")
    assert "would get other shards" in tokgate(tmp_path, "run", "gate", status=1).stdout
    assert ids_and_shards(tmp_path) == before


def test_a_dataset_may_stop_being_divided(tmp_path, text):
    for number in 0, 1:
        write_lines(tmp_path / f"pool/en/{number}.txt", sentences("en", 200, f"pool{number}"))
    dataset = {"text": {"path": "pool/{lang}/*.txt"}, "languages": ["en"]}
    config = edited(tiny_config(), datasets={"d": dataset | {"part_bytes": "9kB"}})
    run_here(new_project(tmp_path, text, config), "gate")
    write_config(tmp_path, edited(config, datasets__d=dataset))
    run_here(tmp_path, "gate")
    assert len(read_manifest(tmp_path / "results/packed/d/t/en").shards) == 1


def test_a_new_library_that_trains_otherwise_is_stopped(tmp_path, text):
    run_here(new_project(tmp_path, text, tiny_config()), "gate")
    before = ids_and_shards(tmp_path)
    write_lines(
        tmp_path / "site/sentencepiece-9.dist-info/METADATA", ["Name: sentencepiece", "Version: 9"]
    )
    path = str(tmp_path / "site")
    jobs = rebuilt(tmp_path, "results/packed/sample/t", PYTHONPATH=path)
    assert {"train/t", "part/sample/t/00000"} <= jobs
    assert ids_and_shards(tmp_path) == before
    other = [
        "from tokgate.flavors.registry import FLAVORS",
        "from tokgate.flavors.flavor import TrainingInputs",
        "FLAVORS['sp_bpe'].version += 1",
        "TrainingInputs.files = property(lambda self: self.texts['en'] + self.texts['ar'])",
    ]
    write_lines(tmp_path / "site/sitecustomize.py", other)
    [line] = error_lines(tokgate(tmp_path, "run", "gate", status=1, PYTHONPATH=path))
    assert "found no change to your config or sources" in line
    assert "To keep" not in line
    assert ids_and_shards(tmp_path) == before

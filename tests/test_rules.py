"""tokgate as a Snakemake user meets it, on the oldest and the newest Snakemake."""

import json
import os
import re
import shutil
import zipfile
from textwrap import dedent

import pytest
import yaml

import tokgate as package
from projects import (
    SNAKEMAKE,
    call,
    edited,
    error_lines,
    hashes,
    new_project,
    planned,
    rebuilt,
    rows,
    snakemake,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import read_lines, sentences, write_lines
from tokgate.flow.forking import BENCHMARKED
from tokgate.steps import STEPS
from trainers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.interface]

GATE = "results/gate.parquet"


def study(**changes):
    return edited(edited(tiny_config(), tokenizers__t__flavor="bpe"), **changes)


@pytest.fixture(scope="module")
def built(tmp_path_factory, text):
    folder = new_project(tmp_path_factory.mktemp("built"), text, study())
    snakemake(folder)
    return folder


@pytest.fixture
def project(built, tmp_path):
    return shutil.copytree(built, tmp_path, dirs_exist_ok=True)


def with_own_rules(folder, rules, how="module"):
    """Write a Snakefile with tokgate's rules and these. Return a function that runs it."""
    ours = {
        "include": f"include: {str(ROOT / 'Snakefile')!r}\n",
        "module": f"module study:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n"
        "use rule * from study as tokgate_*\n",
    }
    (folder / "Snakefile").write_text(ours[how] + dedent(rules))
    flags = ["-j2", "--scheduler", "greedy"]
    return lambda *words, **options: call(folder, SNAKEMAKE[:3], *words, *flags, **options)


BOTH_WAYS = pytest.mark.parametrize("how", ["module", "include"])


@BOTH_WAYS
def test_a_failed_gate_exits_1_each_time_and_leaves_its_table(project, how):
    run = with_own_rules(project, "", how)
    run("results/gate.passed")
    write_config(project, study(gate__max_parity=0.5))
    for target in GATE, GATE, "results/report.html", "results/gate.passed":
        done = run(target, check=False)
        assert (done.returncode, "FAILED parity" in done.stdout) == (1, True), done.stdout
        assert False in [row["passed"] for row in rows(project, "gate")]
        assert not (project / "results/gate.passed").exists()


def test_each_kind_of_models_files_are_targets(project):
    extension = {"flavor": "extend", "corpus": "c", "add": 20}
    more = {"sp": {"flavor": "sp_bpe", "corpus": "c"}, "on_sp": extension | {"base": "sp"}}
    more |= {"on_t": extension | {"base": "t"}}
    write_config(project, study(**{f"tokenizers__{name}": each for name, each in more.items()}))
    (project / "results/tokenizers/t/merges.txt").unlink()
    names = ["t/merges.txt", "sp/sp.model", "on_sp/sp.model", "on_t/tokenizer.json"]
    snakemake(project, *(f"results/tokenizers/{name}" for name in names))
    sizes = [package.load(project / "results/tokenizers" / name).vocab_size for name in names[1:]]
    assert sizes == [600, 620, 620]
    assert len(read_lines(project / "results/tokenizers/t/merges.txt")) == 341
    for name in "t/sp.model", "on_t/sp.model":
        assert snakemake(project, f"results/tokenizers/{name}", check=False).returncode == 1


READERS = """
    rule count_merges:
        input: "results/tokenizers/t/merges.txt"
        output: "merges"
        shell: "wc -l < {input} > {output}"

    rule copy_shard:
        input: "results/packed/sample/t/en/shard_00000.bin"
        output: "shard"
        shell: "cp {input} {output}"

    rule copy_folders:
        input: tokenizer="results/tokenizers/t", shards="results/packed/sample/t/en"
        output: tokenizer=directory("tokenizer"), shards=directory("shards")
        shell: "cp -r {input.tokenizer} {output.tokenizer}; cp -r {input.shards} {output.shards}"
"""


@BOTH_WAYS
def test_a_rule_that_reads_a_result_waits_for_the_current_one(project, how):
    run, shard = with_own_rules(project, READERS, how), "results/packed/sample/t/en/shard_00000.bin"
    before = (project / shard).stat()
    run("merges", "shard", "shards")
    assert (project / shard).stat().st_ctime_ns == before.st_ctime_ns
    write_config(project, study(vocab_size=550))
    assert "tokenizer t has changed" in run("merges").stdout
    assert read_lines(project / "merges") == ["291"]
    run("shard", "shards")
    assert (project / "shard").read_bytes() == (project / shard).read_bytes()
    assert json.loads((project / "shards/manifest.json").read_text())["vocab_size"] == 550
    assert package.load(project / "tokenizer").vocab_size == 550
    assert "Nothing to be done" in run("merges", "shard", "shards").stdout


MAKERS = """
    rule clean:
        input: "data/train/{lang}.txt"
        output: "clean/{lang}.txt"
        shell: "tr -d q < {input} > {output}"

    rule crawl:
        input: "data/train/en.txt"
        output: touch("crawled")
        shell: "rm -rf pool; mkdir -p pool/en; split -l300 {input} pool/en/"

    rule train_model:
        input: "results/gate.passed"
        output: "model"
        shell: "cp results/corpora/c/en.txt {output}"
"""


@BOTH_WAYS
def test_one_run_makes_the_text_and_trains_after_the_gate(tmp_path, text, how):
    pool = {"text": {"path": "pool/{lang}/*", "after": "crawled"}, "languages": ["en"]}
    datasets = {"whole": pool, "grows": pool | {"part_bytes": "9kB"}, "two": pool | {"parts": 2}}
    new_project(tmp_path, text, study(text={"path": "clean/{lang}.txt"}, datasets=datasets))
    run = with_own_rules(tmp_path, MAKERS, how)
    run("model", "--dry-run")
    run("model")
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [900] * 3
    write_lines(tmp_path / "data/train/en.txt", sentences("en", 1300, "next month"))
    run("model")
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [1300] * 3
    assert set(read_lines(tmp_path / "model")) < set(read_lines(tmp_path / "clean/en.txt"))
    assert "Nothing to be done" in run("model").stdout
    tokgate(tmp_path, "gate")


def test_generated_text_of_a_divided_dataset_is_made_again_or_its_fault_is_named(project):
    big = {"text": {"path": "clean/{lang}.txt"}, "part_bytes": "90kB", "gate": False}
    write_config(project, study(datasets__big=big))
    run, target = with_own_rules(project, MAKERS), "results/packed/big/t/en"
    run(target)
    (project / "clean/ar.txt").unlink()
    run(target)
    assert (project / "clean/ar.txt").exists()
    (project / "clean/ar.txt").unlink()
    write_config(project, study(datasets__big=big | {"part_bytes": 1}))
    assert "into over 100,000 parts" in run(target, check=False).stdout
    run = with_own_rules(project, MAKERS.replace('"clean/{lang}.txt"', 'temp("clean/{lang}.txt")'))
    assert "is marked temp()" in run(target, check=False).stdout


def test_the_flag_of_a_gate_that_has_no_proof_goes_with_the_first_job(project):
    snakemake(project, "results/gate.passed")
    shutil.rmtree(project / "results/proofs")
    snakemake(project, "premiums")
    assert not (project / "results/gate.passed").exists()


def test_a_file_to_wait_for_that_nothing_makes_is_named(project):
    write_config(project, study(text__after="cleaned"))
    [line] = error_lines(snakemake(project, check=False))
    assert "after: cleaned does not exist, and no rule makes it" in line


def test_a_corpus_that_comes_out_the_same_retrains_nothing(project):
    with (project / "data/train/en.txt").open("a") as file:
        file.write("\n\n")
    assert "token ids may change" in snakemake(project, "--dry-run").stdout
    jobs = rebuilt(project)
    assert {"corpus/c", "stage/sample"} < jobs
    assert not [job for job in jobs if job.startswith(("train/", "part/"))]
    assert "Gate passed" in tokgate(project, "gate").stdout
    assert not (project / "results/replaced").exists()


def test_a_tokenizer_that_comes_out_the_same_repacks_nothing(project):
    config = study(tokenizers__t__corpus="same", corpora__same=study()["corpora"]["c"])
    write_config(project, config)
    assert {job for job in rebuilt(project) if job.startswith(("train/", "part/"))} == {"train/t"}
    assert rows(project, "summary")[0]["corpus"] == "same"


def test_a_new_pyarrow_neither_retrains_nor_repacks(project, tmp_path):
    write_lines(tmp_path / "site/pyarrow-99.dist-info/METADATA", ["Name: pyarrow", "Version: 99"])
    steps = {job.split("/")[0] for job in planned(project, PYTHONPATH=str(tmp_path / "site"))}
    assert "gate" in steps
    assert steps.isdisjoint({"corpus", "train", "stage", "part"})


@pytest.mark.parametrize(
    "flags",
    [
        ["--forcerun", "train_bpe"],
        ["results/tokenizers/t/merges.txt", "--force"],
        ["results/tokenizers/t", "--force"],
    ],
)
def test_a_forced_job_really_runs_and_the_same_bytes_end_there(project, flags):
    assert {job for job in rebuilt(project, *flags) if "/" in job} == {"train/t"}


def test_an_output_from_the_future_is_still_rebuilt(project):
    for path in project.glob("results/**/*"):
        os.utime(path, (2**32, 2**32) if path.name == "gate.parquet" else (10**9, 10**9))
    (project / "results/proofs/gate.parquet.json").unlink()
    assert "Gate passed" in snakemake(project, GATE).stdout


def test_snakemakes_own_views_say_what_each_job_does(project):
    listed = call(project, SNAKEMAKE, "--list-rules").stdout
    described = dict(re.findall(r"^(\w+)(?: \((.*)\))?$", listed, re.M))
    assert all(text.endswith(".") for text in described.values())
    page = (ROOT / "docs/rules.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.M)) == described.keys()
    assert STEPS.keys() - {"train", "join"} < described.keys()

    printed = call(project, SNAKEMAKE, "-n", "-p", "--forceall").stdout
    commands = re.findall(r"tokgate job (.*)", printed)
    assert len(set(commands)) == len(commands) == 18
    assert [c for c in commands if c.startswith("train tokenizer=t --output") and "merges.txt" in c]
    assert '"train_bpe"' in call(project, SNAKEMAKE, "--rulegraph").stdout
    assert "good condition" in call(project, SNAKEMAKE, "--lint").stdout
    assert read_lines(project / "results/logs/benchmarks/train/t.tsv")[0].startswith("s\t")

    before = hashes(project)
    call(project, SNAKEMAKE, "--report", "report.zip")
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(project / "report.zip").namelist()}
    assert {"gate.parquet", "fertility.parquet", "roundtrip.parquet", "report.html"} <= names
    assert hashes(project) == before


def test_a_storage_provider_is_refused_by_the_flags_name(project):
    """No storage plugin is installed, so the Snakefile sets what the flag would."""
    setting = "workflow.storage_settings.default_storage_provider = 'fs'\n"
    (project / "Snakefile").write_text(f"{setting}include: {str(ROOT / 'Snakefile')!r}\n")
    [line] = error_lines(call(project, SNAKEMAKE[:3], "-j2", check=False))
    assert "--default-storage-provider is not supported" in line


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("(blocklist=", "(blocklst=", "the step part takes no `blocklst`"),
        ("urls=flow", "# urls=flow", "the step part needs `urls`"),
        ("seed=study.seed,\n        files", "sede=study.seed,\n        files", "takes no `sede`"),
    ],
)
def test_a_misspelt_input_or_param_is_an_error(project, right, wrong, message):
    write_config(project, study(datasets__sample__decontaminate=True))
    shutil.copy(ROOT / "Snakefile", project)
    copied = shutil.copytree(ROOT / "rules", project / "rules").iterdir()
    [rules] = [path for path in copied if right in path.read_text()]
    rules.write_text(rules.read_text().replace(right, wrong))
    assert message in call(project, SNAKEMAKE[:3], "-n", check=False).stdout


def test_a_module_leaves_its_hosts_memory_and_messages_alone(project):
    fails = (
        'rule fail:\n    input: "results/gate.parquet"\n    output: update("x")\n    shell: "false"'
    )
    printed = with_own_rules(project, fails)("x", check=False).stdout
    assert "Cannot restore" in printed
    assert "Provided resources" not in printed


def test_a_run_that_is_locked_out_changes_no_result(project):
    write_config(project, study(vocab_size=550))
    write_lines(project / ".snakemake/locks/0.output.lock", [GATE])
    before = hashes(project)
    assert "cannot be locked" in snakemake(project, check=False).stdout
    assert hashes(project) == before


def test_only_the_rules_without_a_benchmark_are_forked():
    rules = "".join(path.read_text() for path in ROOT.glob("rules/*.smk"))
    benchmarked = re.findall(r'benchmark:\n(?:.+\n)+? +flow.command\("(\w+)"', rules)
    assert set(benchmarked) == set(BENCHMARKED)


def test_jobs_run_without_the_fork_server_too(project, tmp_path):
    (too_long := tmp_path / ("x" * 120)).mkdir()
    assert "gate" in rebuilt(project, "--forcerun", "gate", TMPDIR=str(too_long))


def test_a_home_that_cannot_be_written_is_named(project):
    [line] = error_lines(tokgate(project, "run", status=1, XDG_CACHE_HOME="", HOME="/dev/null"))
    assert "set XDG_CACHE_HOME" in line


SCHEDULER = """#!/bin/bash
echo "$@" >> submitted
script=${{@: -1}}
[ -f "$script" ] || {{ script=$(mktemp -p .); cat > "$script"; }}
bash "$script" > /dev/null 2>&1 < /dev/null &
echo "{answer}"
"""


@pytest.mark.parametrize(
    ("scheduler", "program", "answer", "request_"),
    [
        ("PBS", "qsub", "17.server", "ncpus=1:mem=1000mb "),
        ("SGE", "qsub", "17", "mem_free=1000M"),
        ("LSF", "bsub", "Job <17> is submitted to default queue <normal>.", "rusage[mem=1000MB]"),
    ],
)
def test_the_generic_profile_submits_jobs(tmp_path, text, scheduler, program, answer, request_):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    common, *sections = (ROOT / "profiles/generic/config.yaml").read_text().split("\n\n")
    [own] = [each for each in sections if each.startswith(f"# {scheduler}")]
    own = re.sub(r"^# (cluster-generic-\w+-cmd|  )", r"\1", own, flags=re.M)
    settings = yaml.safe_load(f"{common}\n{own}") | {"seconds-between-status-checks": 1}
    new_project(tmp_path, text, study())
    write_lines(tmp_path / "profile/config.yaml", [yaml.safe_dump(settings)])
    write_lines(tmp_path / "bin" / program, [SCHEDULER.format(answer=answer)]).chmod(0o755)
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    target = "results/staged/sample/staged.parquet"
    printed = call(tmp_path, SNAKEMAKE, target, "--profile", "profile", PATH=path, CI="true").stdout
    assert f"external jobid '{answer if program == 'qsub' else 17}'" in printed
    assert request_ in (tmp_path / "submitted").read_text()
    assert rows(tmp_path, "staged/sample/staged")

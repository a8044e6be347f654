"""Ways in which a study that has passed could keep its pass without deserving it."""

import json
import os
import shutil

import pytest

from projects import (
    edited,
    error_lines,
    hashes,
    new_project,
    overwrite,
    planned,
    rows,
    snakemake,
    tiny_config,
    tokgate,
    write_config,
)
from tokgate.proofs import hashes as hash_cache
from tokgate.storage.serialization import file_sha256

pytestmark = pytest.mark.slow

GATE = "results/gate.parquet"
SHARD = "results/packed/sample/t/en/shard_00000.bin"


@pytest.fixture(scope="module")
def built(tmp_path_factory, text):
    folder = new_project(tmp_path_factory.mktemp("built"), text, tiny_config())
    snakemake(folder, GATE, "pack")
    return folder


@pytest.fixture
def project(built, tmp_path):
    return shutil.copytree(built, tmp_path, dirs_exist_ok=True)


def edit(project, **changes):
    write_config(project, edited(tiny_config(), **changes))


def not_passed(project, *command):
    done = tokgate(project, *command, status=1)
    assert "Gate passed" not in done.stdout
    return done.stdout


def test_the_verdict_says_what_was_checked(cli, project):
    output = cli("gate").out
    assert "Checks run: vocab_size (1), roundtrip (3).\n" in output
    assert "Gate passed: all 4 checks" in output


@pytest.mark.parametrize("broken", ["a setting", "the training text", "the eval text"])
def test_a_failed_run_fails_every_time(project, broken):
    if broken == "a setting":
        edit(project, tokenizers__t__options={"nope": 1})
    else:
        split = "train" if "training" in broken else "eval"
        with (project / "data" / split / "en.txt").open("ab") as file:
            file.write(b"\xff\n")
    for _ in range(3):
        assert "No verdict: the run did not finish" in not_passed(project, "run", GATE)
    assert "out of date" in not_passed(project, "gate")
    assert not (project / GATE).exists()


def test_edits_are_seen_without_snakemakes_records(project):
    shutil.rmtree(project / ".snakemake")
    edit(project, gate__max_parity=0.5, vocab_size=550)
    assert "changed: gate.max_parity, tokenizers.t.vocab_size" in not_passed(project, "gate")
    assert "FAILED parity" in not_passed(project, "run", GATE)
    assert rows(project, "summary")[0]["vocab_size"] == 550


def test_a_backdated_cut_shard_leaves_no_verdict_and_is_packed_again(project):
    whole = (project / SHARD).read_bytes()
    overwrite(project / SHARD, whole[:100])
    for gate in GATE, "results/pack_gate.parquet":
        assert f"{SHARD} has changed" in not_passed(project, "gate", gate)
    assert tokgate(project, "run", GATE, "pack").stdout.count("Gate passed") == 2
    assert (project / SHARD).read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "data", "job"),
    [
        ("tokenizers/t/sp.model", b"junk", "train/t"),
        ("tokenizers/t/sp.model", None, "train/t"),
        ("tokenizers/t/tokenizer.json", b"{}", "train/t"),
        ("corpora/c/ar.txt", b"three\nshort\nlines\n", "corpus/c"),
        ("corpora/c/xx.txt", b"a stranger\n", "corpus/c"),
        ("packed/sample/t/en/shard_00000.idx", None, "part/sample/t/00000"),
        ("staged/sample/text/en.parquet", b"", "stage/sample"),
        ("sentences.parquet", b"", "join_measurements"),
        ("gate.parquet", b"", "gate"),
    ],
)
def test_a_damaged_result_is_named_and_rebuilt(cli, project, name, data, job):
    path = project / "results" / name
    if data is None:
        path.unlink()
    else:
        path.write_bytes(data)
        os.utime(path, (10**9, 10**9))
    output = cli("gate", status=1).out
    assert f"results/{name}" in output
    assert job in planned(project)


def test_a_rebuild_restores_the_bytes(built, project):
    (project / "results/tokenizers/t/sp.model").unlink()
    overwrite(project / "results/corpora/c/ar.txt", b"three\nshort\nlines\n")
    (project / "results/corpora/c/xx.txt").write_text("a stranger\n")
    done = tokgate(project, "run", GATE, "pack")
    assert "rerunning corpus c: results/corpora/c/xx.txt is new" in done.stdout
    assert hashes(project) == hashes(built)


@pytest.mark.parametrize("arguments", [["--until", "corpus"], ["premiums"]])
def test_a_partial_run_gives_no_verdict(project, arguments):
    edit(project, gate__max_parity=0.5)
    output = tokgate(project, "run", *arguments).stdout
    assert "No verdict: none of the requested targets is a gate" in output
    assert "Gate passed" not in output
    assert "gate.max_parity" in not_passed(project, "gate")


def test_no_flag_hides_a_failed_gate(project):
    edit(project, gate__max_parity=0.5)
    assert "Gate FAILED" in not_passed(project, "run", "--shadow-prefix", "results/shadow")
    assert "Gate FAILED" in not_passed(project, "run", GATE, "--quiet", "all")


def test_touching_the_outputs_proves_nothing(project):
    edit(project, vocab_size=550)
    assert "--touch cannot bring" in not_passed(project, "run", GATE, "--touch")
    assert "train/t" in planned(project)


def test_touching_does_not_pass_another_config(project):
    flags = ["--touch", "--config", "gate={max_parity: 0.5}"]
    assert "--touch" in not_passed(project, "run", GATE, *flags)
    assert "has changed: gate.max_parity" in not_passed(project, "gate")


@pytest.mark.parametrize("setting", ["gate={max_parrity: 0.5}", "languages=[en, xx]"])
def test_a_refused_config_takes_the_place_of_the_last(project, setting):
    not_passed(project, "run", "--config", setting)
    assert "out of date" in not_passed(project, "gate")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "gate={max_parity: 0.5}", "--config", "seed=42"], "given twice"),
        (["--config", "gate.max_parity=0.5"], "To set a nested key, write it as"),
    ],
)
def test_no_setting_is_lost_on_the_command_line(project, flags, message):
    assert message in not_passed(project, "run", *flags)


def test_no_verdict_while_the_config_is_unknown(cli, project):
    shutil.rmtree(project / "results/logs")
    assert "is missing, so tokgate cannot tell which config" in not_passed(project, "gate")
    output = tokgate(project, "run", GATE).stdout
    assert "Nothing to be done" in output
    assert "Config: config/config.yaml" in output
    cli("gate")


def test_a_link_to_the_gate_is_followed(project):
    (project / "data/gate.parquet").symlink_to(f"../{GATE}")
    edit(project, vocab_size=550)
    assert "vocab_size" in not_passed(project, "gate", "data/gate.parquet")


def test_a_config_reached_through_a_link_stays_relative(project, tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / "project"
    link.symlink_to(project)
    done = tokgate(link, "run", GATE, "--configfile", link / "config/config.yaml")
    assert "Config: config/config.yaml\n" in done.stdout


def test_rules_can_be_left_out_but_not_from_under_a_new_gate(built, project):
    table = "results/summary.parquet"
    snakemake(project, table, "--force", "--allowed-rules", "join_measurements")
    withdrawn = dict(hashes(built).items() ^ hashes(project).items())
    assert withdrawn.keys() == {"gate.parquet", "choice.parquet", "pack_gate.parquet"}
    edit(project, vocab_size=550)
    output = not_passed(project, "run", GATE, "--allowed-rules", "gate", "provenance")
    assert "the gate cannot be judged, because results/tokenizers/t was built with" in output
    assert "out of date" in not_passed(project, "gate")


def test_a_backdated_edit_to_a_file_url_is_seen(project):
    edit(project, text={"path": f"file://{project}/data/train/{{lang}}.txt"})
    corpus, source = "results/corpora/c/manifest.parquet", project / "data/train/en.txt"
    snakemake(project, corpus)
    overwrite(source, source.read_bytes().replace(b"e", b"q"))
    snakemake(project, corpus)
    assert "e" not in (project / "results/corpora/c/en.txt").read_text()


def test_the_gate_reads_the_config_that_the_run_was_given(project):
    (project / "config/config.yaml").rename(project / "mine.yaml")
    flags = ["--configfile", "mine.yaml", "--config", "vocab_size=600"]
    tokgate(project, "run", GATE, *flags)
    tokgate(project / "data", "gate", f"../{GATE}")
    with (project / "mine.yaml").open("a") as file:
        file.write("seed: 1\n")
    assert "mine.yaml with --config vocab_size) has changed" in not_passed(project, "gate")


def test_a_bare_gate_is_shown_with_a_caveat(cli, project):
    shutil.copy(project / GATE, project / "gate.parquet")
    output = cli("gate", "gate.parquet").out
    assert "Gate passed" in output
    assert "could not check it" in output


def test_only_a_deep_check_reads_unchanged_files(cli, project, monkeypatch):
    cli("gate")  # the copy's files are new to the cache
    read = []
    monkeypatch.setattr(hash_cache, "file_sha256", lambda p: read.append(p) or file_sha256(p))
    cli("gate")
    read.clear()
    cli("gate")
    assert read == []
    cli("gate", "--deep")
    assert {SHARD, "data/train/en.txt"} <= set(map(str, read))


def test_proofs_hold_no_absolute_path(built):
    proofs = list(built.glob("results/proofs/**/*.json"))
    assert len(proofs) > 15
    assert not [path for path in proofs if str(built) in path.read_text()]
    files = json.loads((built / "results/proofs/packed/sample/t.json").read_text())["files"]
    assert files[SHARD.removeprefix("results/")] == {
        "size": (built / SHARD).stat().st_size,
        "sha256": file_sha256(built / SHARD),
    }


def test_no_pass_for_shards_whose_tokenizer_failed(project):
    edit(project, gate__max_parity=0.5)
    for command in ("run", "pack"), ("gate", "results/pack_gate.parquet"):
        output = not_passed(project, *command)
        assert "The study's gate, results/gate.parquet, failed for t." in output
        assert "FAILED parity (t, ar)" in output
        assert "Gate FAILED: 2 of 5 checks. See results/pack_gate.parquet" in output


def test_shards_pass_if_only_a_tokenizer_that_is_not_packed_failed(project):
    contrast = {"baseline": "t", "candidate": "u", "min_ratio": 100}
    changes = {"tokenizers__u": {"flavor": "bpe", "corpus": "c"}, "gate__contrasts": [contrast]}
    edit(project, datasets__sample__tokenizers=["t"], **changes)
    output = tokgate(project, "run", "pack").stdout
    assert "The study's gate, results/gate.parquet, failed for u." in output
    assert "Gate passed: all 3 checks. See results/pack_gate.parquet" in output
    assert "See results/gate.parquet" in tokgate(project, "run", "all", "pack", status=1).stdout


def test_pack_does_not_pass_a_failed_study_that_has_no_shards(project):
    edit(project, gate__max_parity=0.5, datasets={})
    assert "FAILED parity (t, ar)" in not_passed(project, "run", "pack")


def test_pack_holds_an_ungated_dataset_to_the_limit_on_rare_pieces(project):
    edit(project, gate__max_rare_pieces=0, datasets__sample__gate=False)
    assert "FAILED rare_pieces (t, sample)" in not_passed(project, "run", "pack")


def test_the_shards_of_imports_alone_are_judged(project):
    shutil.copytree(project / "results/tokenizers/t", project / "theirs")
    edit(project, tokenizers={"theirs": {"flavor": "import", "path": "theirs"}}, corpora={})
    output = tokgate(project, "run", "pack").stdout
    assert "Checks run: roundtrip (3).\n" in output
    assert "Gate passed: all 3" in output


@pytest.mark.parametrize("setting", ["gate={max_parrity: 0.5}", "languages=[en, xx]", "seed=1"])
def test_a_dry_run_changes_nothing(cli, project, setting):
    before = hashes(project), (project / "results/logs/launch.json").read_bytes()
    tokgate(project, "run", "--dry-run", "--config", setting, status=int(setting != "seed=1"))
    tokgate(project, "run", "--executor", "dryrun", "--config", setting, status=None)
    assert (hashes(project), (project / "results/logs/launch.json").read_bytes()) == before
    assert "Gate passed" in cli("gate").out


def test_what_the_config_no_longer_asks_for_is_removed(built, cli, project, tmp_path_factory):
    edit(project, datasets__sample__tokens=1000, datasets__sample__export=True)
    tokgate(project, "run", GATE, "pack")
    earlier = shutil.copytree(project / "results", tmp_path_factory.mktemp("earlier") / "results")
    edit(project)
    shutil.rmtree(project / "results/proofs/packed/sample/t")  # those of the blend and the export
    tokgate(project, "run", GATE, "pack")
    assert hashes(project) == hashes(built)
    assert not (project / "results/packed/sample/t/transformers").exists()
    for name in "blend.parquet", "proofs/blend.parquet.json":
        shutil.copy(earlier / name, project / "results" / name)
    assert "results/blend.parquet is left over" in cli("gate", status=1).out
    assert "Gate passed" in tokgate(project, "run", GATE).stdout


def test_a_failed_import_gives_only_its_own_message(project):
    (project / "junk.model").write_text("junk")
    edit(project, tokenizers__u={"flavor": "import", "path": "junk.model"})
    for done in tokgate(project, "run", status=1), snakemake(project, check=False):
        [line] = error_lines(done)
        assert "import_tokenizer u: junk.model" in line


def test_the_limits_judge_a_study_of_imports(project):
    shutil.copytree(project / "results/tokenizers/t", project / "theirs")
    imported = {"theirs": {"flavor": "import", "path": "theirs"}}
    limits = {"max_parity": 0.5, "max_anchor_drift": 0}
    edit(project, tokenizers=imported, corpora={}, datasets={}, gate=limits)
    output = not_passed(project, "run", GATE)
    assert "FAILED parity (theirs, ar)" in output
    assert "Not checked: max_anchor_drift, because no tokenizer is an extension" in output
    assert "Not checked for theirs: roundtrip, because the tokenizer is in none" in output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                "parallel__all_languages": True,
                "tokenizers__u": {"flavor": "bpe", "corpus": "c"},
                "gate__contrasts": [
                    {"baseline": "t", "candidate": "u", "languages": ["arr"], "min_ratio": 100}
                ],
            },
            "gate.contrasts.0.languages: the eval text has no language 'arr'",
        ),
        (
            {"tokenizers__t": {"flavor": "import", "path": "results/tokenizers/t"}},
            "tokenizers.t.path: results/tokenizers/t is where this tokenizer will be written",
        ),
        *(
            (
                {
                    "parallel__dev__exclude": ["nan"],
                    "corpora__wide": {"mixture": "temperature", "bytes": "30kB"},
                    "tokenizers__u": {"flavor": flavor, "corpus": "wide"},
                },
                "tokenizers.u: corpus 'wide' has languages without dev text (nan)",
            )
            for flavor in ("pa", "pa_unigram")
        ),
    ],
    ids=["a mistyped language", "an import of itself", "pa", "pa_unigram"],
)
def test_refused_before_any_job(built, project, changes, message):
    edit(project, **changes)
    [line] = error_lines(tokgate(project, "run", status=1))
    assert message in line
    assert hashes(project) == hashes(built)
    not_passed(project, "gate")

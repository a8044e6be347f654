"""Freezing a tokenizer, judging a frozen import, and tokenizers that a run replaces."""

import json
import re
import shlex
import shutil

import pytest

import tokgate as package
from projects import edited, new_project, rows, run_here, tiny_config, tokgate, write_config
from sampletext import read_lines, sentences, write_lines
from tokgate.freezing.model_card import _table
from tokgate.pack.formats.manifest import read_manifest

pytestmark = pytest.mark.slow

FROZEN = {"flavor": "import", "path": "v1"}


def study(**changes):
    leaky = edited(tiny_config(), corpora__c__decontaminate=False, gate={"max_leak": 0.5})
    return edited(leaky, tokenizers__t__flavor="bpe", **changes)


@pytest.fixture(scope="module")
def built(tmp_path_factory, text):
    """A study whose corpus has seen some eval sentences, with its tokenizer frozen as v1."""
    folder = new_project(tmp_path_factory.mktemp("frozen"), text, study())
    leaked = [f"so {line}" for line in read_lines(text / "eval/en.txt")[:9]]
    write_lines(folder / "data/train/en.txt", sentences("en", 300, "train") + leaked * 3)
    run_here(folder, "gate", "report")
    tokgate(folder, "freeze", "t", "--output", "v1")
    return folder


@pytest.fixture
def project(built, tmp_path):
    return shutil.copytree(built, tmp_path, dirs_exist_ok=True)


def checks(project, name):
    return [row for row in rows(project, "gate") if row["check"] == name]


def test_the_frozen_folder(cli, project):
    ours, frozen = package.load("results/tokenizers/t"), package.load("v1")
    assert (frozen.fingerprint, frozen.stored.files) == (ours.fingerprint, ours.stored.files)
    record = json.loads((project / "v1/frozen.json").read_text())
    assert (record["format_version"], record["files"].keys()) == (1, ours.stored.files.keys())
    assert record["corpus"] == rows(project, "mixtures")
    assert record["leaks"] == rows(project, "leaks")
    assert record["gate"] == [row for row in rows(project, "gate") if row["tokenizer"] == "t"]
    card = (project / "v1/README.md").read_text()
    assert "    flavor: bpe\n" in card
    assert (project / "v1/.gitattributes").read_text() == "* -text\n"
    for row in rows(project, "fertility"):
        assert (
            f"| {row['language']} | {row['parity']:.2f} | {row['tokens_per_sentence']:.1f}" in card
        )
    command = "tokgate freeze t --output tokenizer-v1"
    assert command in cli("gate").out
    assert command in (project / "results/report.html").read_text()
    cli("export", "--tokenizer", "v1", "--format", "transformers", "--output", "hf")
    assert not (project / "hf/frozen.json").exists()


def test_a_name_stays_text_in_the_model_card():
    assert _table(["a", "b"], [["x|<b>\n", "1"]]).endswith(r"| x\|\<b\> | 1 |")


@pytest.mark.parametrize(
    ("name", "data", "fate"),
    [
        ("token_mapping.json", '{"bos_id": 2}', "changed"),
        ("added_tokens.json", "{}", "added"),
        ("meta.json", None, "removed"),
    ],
)
def test_a_changed_folder_is_refused(project, name, data, fate):
    write_lines(project / "v1/README.md", ["The card may be edited."])
    package.load(project / "v1")
    write_lines(project / "v1" / name, [data]) if data else (project / "v1" / name).unlink()
    with pytest.raises(package.TokgateError, match=f"v1 is frozen, but {name} has been {fate}"):
        package.load(project / "v1")


def test_a_changed_file_is_refused_on_its_own_and_so_is_a_later_format(project):
    model, record = project / "v1/tokenizer.json", project / "v1/frozen.json"
    model.write_bytes(model.read_bytes() + b" ")
    with pytest.raises(package.TokgateError, match=r"tokenizer\.json has been changed"):
        package.load(model)
    record.write_text('{"format_version": 2, "more": 1}')
    with pytest.raises(package.TokgateError, match="format version 2"):
        package.load(project / "v1")


def test_no_command_writes_to_a_frozen_folder(refused, project):
    source = ["--tokenizer", "results/tokenizers/t"]
    for command in (
        ["freeze", "t"],
        ["train", "bpe", "--vocab-size", 300, "--input", "data/train/en.txt"],
        ["pack", *source, "--input", "data/train/en.txt"],
    ):
        assert "v1 holds a frozen tokenizer" in refused(*command, "--output", "v1")


def test_only_a_tokenizer_with_a_current_pass_is_frozen(cli, project):
    def refusal(name, *more):
        printed = cli("freeze", name, *(more or ["--output", "v2"]), status=1).err
        assert not (project / "v2").exists()
        return printed

    assert "'u' is not among the study's tokenizers (t)" in refusal("u")
    assert "data is not empty" in refusal("t", "--output", "data")
    assert "give a folder outside it" in refusal("t", "--output", "results/v2")
    assert "has no gate" in refusal("t", "--output", "v2", "--results", "data")
    shutil.copytree(project / "results/tokenizers/t", "copy")
    imports = {"tokenizers__plain": FROZEN | {"path": "copy"}, "tokenizers__old": FROZEN}
    write_config(project, edited(study(**imports), gate__max_leak=0))
    assert "is out of date, because the config" in refusal("t")
    run_here(project, "gate")
    assert "t failed the gate: leak (t, en)" in refusal("t")
    assert "only as a reference" in refusal("plain")
    assert "already frozen" in refusal("old")
    assert "tokgate freeze" not in cli("gate", status=1).out


def test_a_frozen_import_is_judged_as_if_it_were_trained(cli, project):
    leaks = checks(project, "leak")
    assert leaks[0]["value"] > 0
    larger = {"flavor": "bpe", "corpus": "c", "vocab_size": 590, "split": "none"}
    config = study(tokenizers={"t": FROZEN, "other": larger})
    write_config(project, edited(config, gate__max_unk_rate=0))
    run_here(project, "pack")
    assert [row for row in checks(project, "leak") if row["tokenizer"] == "t"] == leaks
    for name in "unk_rate", "roundtrip":
        assert [r["passed"] for r in checks(project, name) if r["tokenizer"] == "t"] == [True] * 3
    assert [row["passed_over"] for row in rows(project, "choice")] == [None, None]
    assert len({row["corpus_bytes"] for row in rows(project, "summary")}) == 1
    assert "Not checked for t" not in cli("gate").out


def test_a_leak_figure_carries_over_only_for_the_same_text(cli, project):
    more = {"flavor": "extend", "base": "t", "corpus": "c", "add": 20}
    write_config(project, study(tokenizers={"t": FROZEN, "more": more}))
    write_lines(project / "data/eval/en.txt", read_lines(project / "data/eval/en.txt")[::-1])
    run_here(project, "gate")
    own = [row["language"] for row in checks(project, "leak") if row["tokenizer"] == "t"]
    assert sorted(own) == ["ar", "zh"]
    assert "Not checked for more, t: leaks in en, because" in cli("gate").out
    cli("freeze", "more", "--output", "v2")
    assert package.load("v2").stored.frozen.held_out["eval"].keys() == {"ar", "zh"}


def test_ids_never_change_in_silence(project):
    old = package.load(project / "v1")
    write_lines(project / "data/train/ar.txt", sentences("ar", 900, "next month"))
    warning = "token ids may change: t may be rebuilt and"
    printed = tokgate(project, "run", "--dry-run").stdout
    assert re.search(f"{warning}.* because data/train/ar.txt has changed", printed)
    assert not (project / "results/replaced").exists()

    # The first attempt fails after the corpus has been replaced and the gate withdrawn.
    write_config(
        project, study(tokenizers__t={"flavor": "sp_bpe", "corpus": "c", "options": {"x": 1}})
    )
    assert not re.search("ids|has changed,", tokgate(project, "run", status=1).stdout)
    write_config(project, study())
    printed = tokgate(project, "run").stdout
    new = package.load(project / "results/tokenizers/t")
    changed = sum(a != b for a, b in zip(old.pieces, new.pieces, strict=True))
    assert f"{changed} of its 600 ids now stand for other pieces" in printed
    assert changed > 100
    [kept] = (project / "results/replaced").iterdir()
    assert package.load(kept).fingerprint == old.fingerprint

    command = re.search("`tokgate (freeze results/replaced/.*?)`", printed)[1]
    tokgate(project, *shlex.split(command))
    assert package.load(project / "FOLDER").stored.frozen == old.stored.frozen
    write_config(project, study(tokenizers__t=FROZEN | {"path": "FOLDER"}))
    assert "tokenizer t has changed" in tokgate(project, "run").stdout
    assert read_manifest(project / "results/packed/sample/t/en").tokenizer_sha256 == old.fingerprint


def test_a_rebuild_that_keeps_the_ids_leaves_nothing_behind(project):
    assert "has changed" not in tokgate(project, "run", "--forcerun", "train_bpe").stdout
    write_config(project, study(tokenizers__t=FROZEN))
    assert "warning" not in tokgate(project, "run").stdout
    assert not (project / "results/replaced").exists()


def test_the_shards_of_a_renamed_tokenizer_are_pointed_out(project):
    write_config(project, study(tokenizers={"v1": FROZEN}))
    printed = tokgate(project, "run").stdout
    assert "no longer has the dataset or tokenizer of results/packed/sample/t," in printed
    assert list(project.glob("results/packed/sample/t/en/shard_*.bin"))


def test_the_card_of_an_extension_says_whose_corpus_it_lists(cli, project):
    more = {"flavor": "extend", "base": "t", "corpus": "c", "add": 20}
    write_config(project, study(tokenizers__more=more, datasets__sample__tokenizers=["t"]))
    run_here(project, "gate")
    cli("freeze", "more", "--output", "v2")
    card = (project / "v2/README.md").read_text()
    assert "## Corpus of the added pieces" in card
    assert "Not checked for more: roundtrip" in card


def test_a_tokenizer_that_failed_or_is_gone_is_still_warned_of(cli, project):
    write_config(project, edited(study(), gate__max_leak=0))
    run_here(project, "gate")
    write_config(project, study(vocab_size=500))
    assert "to go on using it, copy it" in tokgate(project, "run").stdout
    [kept] = (project / "results/replaced").iterdir()
    assert "had not passed a gate" in cli("freeze", kept, "--output", "v2", status=1).err

    shutil.rmtree(project / "results/tokenizers/t")
    write_config(project, study())
    assert "was missing or damaged" in tokgate(project, "run").stdout

"""The workflow as a module of somebody's training workflow."""

import sys
from textwrap import dedent

import pytest
import yaml

from projects import call, edited, new_project, overwrite, rows, tiny_config, tokgate
from trainers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.interface]

TRAINING = """
    configfile: "training.yaml"

    module tokgate:
        snakefile: {snakefile!r}
        config: config["tokgate"]
        {prefix}

    use rule * from tokgate as tokgate_*

    rule train:
        default_target: True
        input: rules.tokgate_gate.output.table
        output: "model"
        shell: "{python} -m tokgate gate {{input}} && touch {{output}}"
"""


def training_project(folder, text, snakefile="Snakefile", prefix=None):
    new_project(folder, text, {"this": "is not the module's config"})
    facts = {"snakefile": str(ROOT / snakefile), "python": sys.executable}
    rules = dedent(TRAINING).format(prefix=f"prefix: {prefix!r}" if prefix else "", **facts)
    (folder / "Snakefile").write_text(rules)


def train(folder, config, *arguments):
    (folder / "training.yaml").write_text(yaml.safe_dump({"epochs": 3, "tokgate": config}))
    return call(folder, [sys.executable, "-m", "snakemake", "-j2"], *arguments, check=False)


def test_training_waits_for_a_current_gate(tmp_path, text):
    training_project(tmp_path, text)
    done = train(tmp_path, tiny_config())
    assert done.returncode == 0, done.stdout[-3000:]
    assert [row["tokenizer"] for row in rows(tmp_path, "summary")] == ["t"]
    assert (tmp_path / "model").exists()
    assert "Nothing to be done" in train(tmp_path, tiny_config()).stdout

    source = tmp_path / "data/train/en.txt"
    overwrite(source, source.read_bytes().replace(b".", b"!"))
    assert "data/train/en.txt has changed" in tokgate(tmp_path, "gate", status=1).stdout
    assert "rule train:" in train(tmp_path, tiny_config(), "--dry-run").stdout
    overwrite(source, source.read_bytes().replace(b"!", b"."))

    done = train(tmp_path, edited(tiny_config(), gate__max_parity=0.5))
    assert done.returncode == 1
    assert "FAILED parity" in done.stdout
    assert not (tmp_path / "model").exists()


def test_a_prefix_and_the_catalogues_entry_point(tmp_path, text):
    training_project(tmp_path, text, "workflow/Snakefile", prefix="study")
    done = train(tmp_path, tiny_config())
    assert done.returncode == 0, done.stdout[-3000:]
    assert not (tmp_path / "results").exists()
    tokgate(tmp_path, "gate", "study/results/gate.parquet")


@pytest.mark.parametrize("directive", ["params: seed=1", 'input: "training.yaml"'])
def test_a_rules_settings_cannot_be_changed_behind_the_config(tmp_path, text, directive):
    training_project(tmp_path, text)
    with (tmp_path / "Snakefile").open("a") as file:
        file.write(f"\nuse rule stage from tokgate as tokgate_stage with:\n    {directive}\n")
    assert "`use rule` cannot change them" in train(tmp_path, tiny_config()).stdout


def test_a_rules_resources_can_be_changed(tmp_path, text):
    training_project(tmp_path, text, prefix="study")
    with (tmp_path / "Snakefile").open("a") as file:
        for rule in "train_sentencepiece", "gate":
            file.write(f"\nuse rule {rule} from tokgate as tokgate_{rule} with:\n")
            file.write("    resources: mem_mb=901\n")
    done = train(tmp_path, tiny_config())
    assert done.returncode == 0, done.stdout[-3000:]
    assert "started with 901 MB" in (tmp_path / "study/results/logs/train/t.log").read_text()


def test_a_faulty_config_is_named(tmp_path, text):
    training_project(tmp_path, text)
    assert "sede: unknown key" in train(tmp_path, tiny_config() | {"sede": 1}).stdout

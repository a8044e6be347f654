"""Files that a tokenizer's settings name: `protect`, `options` and an external `trainer`."""

import json
import os

import pytest

from projects import edited, new_project, planned, snakemake, tiny_config, write_config
from sampletext import read_lines, write_lines
from tokgate.train.external import matching_files

pytestmark = pytest.mark.slow

EXTENSION = "results/tokenizers/more/meta.json"


def protecting(protect):
    settings = {"flavor": "extend", "base": "t", "corpus": "c", "add": 20, "protect": protect}
    return edited(tiny_config(), tokenizers__more=settings)


def test_a_folder_or_ten_thousand_files_protect_like_one_file(tmp_path, text):
    lines = read_lines(text / "train/en.txt")
    for number in range(10_000):
        write_lines(tmp_path / f"keep/{number % 7}/{number}.txt", [lines[number % len(lines)]])
    new_project(tmp_path, text)
    models = []
    for protect in [], ["data/train/en.txt"], ["keep"], ["keep/*/*.txt"]:
        write_config(tmp_path, protecting(protect))
        snakemake(tmp_path, EXTENSION)
        models.append((tmp_path / EXTENSION).with_name("sp.model").read_bytes())
    assert models[0] != models[1] == models[2] == models[3]
    write_lines(tmp_path / "keep/0/another.txt", ["more"])
    assert planned(tmp_path, EXTENSION) == {"train/more"}


def test_a_protected_folder_includes_linked_ones_and_no_hidden_files(tmp_path):
    for name in "keep/a.txt", "keep/.b.txt", "keep/.git/c", "other/d.txt":
        write_lines(tmp_path / name, ["text"])
    (tmp_path / "keep/more").symlink_to("../other")
    found = matching_files(str(tmp_path / "keep"))
    assert found == [tmp_path / "keep/a.txt", tmp_path / "keep/more/d.txt"]


def test_a_file_among_sentencepieces_options_is_watched(tmp_path, text):
    options = {"normalization_rule_tsv": "rules.tsv"}
    new_project(tmp_path, text, edited(tiny_config(), tokenizers__t__options=options))
    write_lines(tmp_path / "rules.tsv", ["65\t61"])
    target = "results/tokenizers/t/meta.json"
    snakemake(tmp_path, target)
    write_lines(tmp_path / "rules.tsv", ["65\t6F"])
    assert planned(tmp_path, target) == {"train/t"}


def test_a_trainer_on_the_path_is_watched(tmp_path, text):
    script = tmp_path / "bin/my-trainer"
    write_lines(script, ["#!/bin/sh", 'echo "e t" > "$8"'])  # the word after --output
    script.chmod(0o755)
    settings = {"flavor": "pa", "corpus": "c", "split": "gpt2", "trainer": ["my-trainer"]}
    new_project(tmp_path, text, edited(tiny_config(), tokenizers__t=settings, vocab_size=261))
    target, path = "results/tokenizers/t/meta.json", f"{script.parent}:{os.environ['PATH']}"
    snakemake(tmp_path, target, PATH=path)
    assert planned(tmp_path, target, PATH=path) == set()
    script.write_text(script.read_text() + "# edited\n")
    assert planned(tmp_path, target, PATH=path) == {"train/t"}


def test_the_settings_of_five_hundred_tokenizers_reach_a_job(tmp_path, text):
    many = {f"tokenizer_{number}": {"flavor": "pa", "corpus": "c"} for number in range(500)}
    new_project(tmp_path, text, edited(tiny_config(), tokenizers=many))
    snakemake(tmp_path, "results/provenance.json")
    record = (tmp_path / "results/provenance.json").read_text()
    assert json.loads(record)["config"]["tokenizers"].keys() == many.keys()
    assert len(record) > 2**17  # Linux's limit for one argument

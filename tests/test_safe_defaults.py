"""With default settings, a study keeps held-out text out, and passes no shards that lose text."""

import json
import shutil
import sys
from collections import Counter

import pytest

import tokgate as package
from projects import (
    edited,
    error_lines,
    new_project,
    rows,
    run_here,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import read_lines, sentences, write_lines
from tokgate.pack.formats.manifest import read_manifest
from tokgate.proofs.verdicts import outdated, verdict_on

pytestmark = pytest.mark.slow


def study(**changes):
    return edited(edited(tiny_config(), tokenizers__t__flavor="bpe"), **changes)


def documents(project, folder):
    decode = package.load(project / "results/tokenizers/t").decode
    return [*map(decode, package.read_shards(project / "results/packed" / folder))]


def test_eval_text_reaches_neither_a_corpus_nor_the_dev_text(tmp_path, text):
    new_project(tmp_path, text, study(tokenizers__t__flavor="pa", gate={"max_leak": 0}))
    planted = [f"so {line}" for line in read_lines(text / "eval/en.txt")[:9]]
    write_lines(tmp_path / "data/train/en.txt", sentences("en", 300, "train") + planted * 9)
    write_lines(tmp_path / "data/dev/en.txt", planted[:3] + read_lines(text / "dev/en.txt")[3:])
    run_here(tmp_path, "gate")
    assert {(row["found_in"], row["leaked"]) for row in rows(tmp_path, "leaks")} == {
        ("corpus", 0),
        ("dev", 0),
    }


def test_a_document_stays_in_its_split(tmp_path, text):
    """Whether it is doubled, the dataset grows, or the dataset is divided."""
    lines, sample = sentences("en", 300, "train"), {"holdout": 0.1, "languages": ["en"]}
    sample["text"] = {"path": "pool/{lang}.txt"}
    found = []
    for pool, division in [
        (lines * 2, {}),
        (["new"] * 7 + lines, {}),
        (lines, {"part_bytes": 9000}),
    ]:
        write_lines(tmp_path / "pool/en.txt", pool)
        config = study(datasets__sample=sample | division)
        write_config(tmp_path, config) if found else new_project(tmp_path, text, config)
        run_here(tmp_path, "gate")
        found.append(set(documents(tmp_path, "sample/t/en/val")) - {"new"})
        assert found[-1].isdisjoint(documents(tmp_path, "sample/t/en"))
    assert found[0] == found[1] == found[2]
    assert 15 < len(found[0]) < 45


def test_a_dataset_that_falls_wholly_into_its_holdout_is_refused(tmp_path, text, refused, trained):
    write_lines(tmp_path / "pool/en.txt", ["one page"] * 5)
    flags = ["--input", "pool/en.txt", "--output", "out", "--holdout", 0.999]
    assert "none is left to train on" in refused("pack", "--tokenizer", trained("bpe"), *flags)
    sample = {"text": {"path": "pool/{lang}.txt"}, "languages": ["en"], "holdout": 0.999}
    new_project(tmp_path, text, study(datasets__sample=sample | {"parts": 2}))
    with pytest.raises(package.TokgateError, match="every document of en falls into the holdout"):
        run_here(tmp_path, "gate")


def write_bpe_without_an_alphabet(folder, characters):
    """Byte-level BPE as `tokenizers` trains it without `initial_alphabet`."""
    steps = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    model = {"type": "BPE", "vocab": {c: i for i, c in enumerate(characters)}, "merges": []}
    document = {"version": "1.0", "added_tokens": [], "normalizer": None, "model": model}
    write_lines(
        folder / "tokenizer.json",
        [json.dumps(document | {"pre_tokenizer": steps, "decoder": steps})],
    )


@pytest.mark.parametrize(
    "others", [{}, {"t": {"flavor": "bpe", "corpus": "c"}}], ids=["alone", "beside"]
)
def test_shards_of_an_import_that_drops_characters_fail(tmp_path, text, cli, others):
    write_bpe_without_an_alphabet(tmp_path / "theirs", ["Ġ", *map(chr, range(33, 127))])
    tokenizers = {"theirs": {"flavor": "import", "path": "theirs"}} | others
    config = study(tokenizers=tokenizers, languages=["en", "ar"], datasets__sample__markers="none")
    run_here(new_project(tmp_path, text, config), "pack")
    for gate in "gate", "pack_gate":
        failed = [row for row in rows(tmp_path, gate) if row["passed"] is False]
        assert ("roundtrip", "theirs", "ar") in {
            (r["check"], r["tokenizer"], r["language"]) for r in failed
        }
    flags = ["--tokenizer", "theirs", "--input", "data/train/ar.txt"]
    assert "roundtrip FAILED" in cli("roundtrip", *flags, status=1).out


def test_the_default_dataset_has_every_weighted_language_and_no_reference(tmp_path, text, trained):
    corpus = {
        "mixture": "weights",
        "weights": {"en": 1, "ar": 1, "zh": 1, "no": 1},
        "bytes": "30kB",
    }
    theirs = {"flavor": "import", "path": str(trained("bpe"))}
    config = study(corpora__c=corpus, datasets=None, tokenizers__theirs=theirs)
    run_here(new_project(tmp_path, text, config), "gate")
    packed = Counter((row["tokenizer"], row["language"]) for row in rows(tmp_path, "roundtrip"))
    assert packed == Counter(("t", language) for language in ("ar", "en", "no", "zh"))


TRAINER = """
import json, shutil, sys
import helper
settings = json.load(open(sys.argv[1].partition("=")[2]))
open(sys.argv[2].partition("=")[2], "a").write("trained")
shutil.copy(settings["model"], sys.argv[3] + "/tokenizer.json")
"""


def test_a_trainers_files_are_watched_unless_it_writes_them(tmp_path, text, trained):
    model = trained("bpe") / "tokenizer.json"
    command = [sys.executable, "-m", "mine", "--config=params.json", "--log=train.log"]
    mine = {"flavor": "command", "corpus": "c", "command": [*command, "{output}", "{inputs}"]}
    mine |= {"watch": "helper.py", "vocab_size": package.load(model).vocab_size}
    new_project(tmp_path, text, study(tokenizers__t=mine))
    files = {"mine.py": TRAINER, "helper.py": "", "params.json": json.dumps({"model": str(model)})}
    for name, data in (files | {"train.log": "earlier"}).items():
        (tmp_path / name).write_text(data)
    assert "neither it nor `watch` names" in tokgate(tmp_path, "run", "gate").stdout
    gate = tmp_path / "results/gate.parquet"
    (tmp_path / "train.log").write_text("edited")
    assert verdict_on(gate).passed
    for name, data in files.items():
        (tmp_path / name).write_text(data + "\n")
        assert f"{name} has changed" in outdated(gate)
        (tmp_path / name).write_text(data)


def test_an_imports_size_and_markers_are_checked_before_any_job(tmp_path, text, trained):
    theirs = {"t": {"flavor": "import", "path": "theirs"}}
    write_bpe_without_an_alphabet(tmp_path / "theirs", [f"x{number}" for number in range(70_000)])
    new_project(tmp_path, text, study(tokenizers=theirs))
    [line] = error_lines(tokgate(tmp_path, "run", status=1))
    assert "datasets.sample, with tokenizer t: theirs: 70,000 pieces do not fit" in line
    assert not list(tmp_path.glob("results/proofs"))
    write_config(tmp_path, study(tokenizers=theirs, datasets__sample__dtype="int32"))
    assert "warning" in tokgate(tmp_path, "run", "--dry-run").stdout.partition("Job stats")[0]


@pytest.mark.parametrize("data_root", [None, "/data/sample"])
def test_nanotron_is_told_where_the_export_is(tmp_path, text, cli, data_root):
    sample = {"format": "nanotron"} | ({"data_root": data_root} if data_root else {})
    run_here(new_project(tmp_path, text, study(datasets__sample=sample)), "gate")
    folder = tmp_path / "results/packed/sample/t"
    name = f"{data_root or 'results/packed/sample'}/t/transformers"
    assert read_lines(folder / "en/shard_00000.ds.metadata")[0] == f"{name}|2"
    assert json.loads((folder / "transformers/tokenizer_config.json").read_text())["eos_token"]
    write_config(tmp_path, study(datasets__sample=sample | {"data_root": "/moved"}))
    run_here(tmp_path, "gate")
    assert read_lines(folder / "en/shard_00000.ds.metadata")[0] == "/moved/t/transformers|2"
    shutil.copytree(folder / "transformers", "hf")
    cli(
        "pack",
        "--tokenizer",
        "hf",
        "--input",
        "data/eval/en.txt",
        "--format",
        "nanotron",
        "--output",
        "o",
    )
    assert read_manifest(tmp_path / "o").tokenizer_name == "hf"


def test_megatrons_flags_for_shards_in_an_object_store(tmp_path, text):
    sample = {"tokens": 1000, "export": True, "data_root": "s3://bucket/sample"}
    run_here(new_project(tmp_path, text, study(datasets__sample=sample)), "gate")
    folder = tmp_path / "results/packed/sample/t"
    flags = dict(line.partition(" ")[::2] for line in read_lines(folder / "megatron_args.txt"))
    assert {
        "--object-storage-cache-path",
        "--no-mmap-bin-files",
        "--data-cache-path",
    } < flags.keys()
    assert flags["--tokenizer-model"] == "results/packed/sample/t/transformers"
    prefixes = [line.split()[1] for line in read_lines(tmp_path / flags["--data-args-path"])]
    assert prefixes[0] == "s3://bucket/sample/t/ar/shard_00000"
    write_config(tmp_path, study(datasets__sample=sample | {"markers": "eos"}))
    run_here(tmp_path, "gate")  # other contents under the same names, so the caches must move
    again = (folder / "megatron_args.txt").read_text()
    assert flags["--data-cache-path"] not in again
    assert flags["--object-storage-cache-path"] not in again

"""Whole runs: the reference study, failures, and awkward names."""

import shutil

import pytest

from projects import (
    TOKGATE,
    call,
    error_lines,
    new_project,
    rows,
    small_config,
    snakemake,
    tokgate,
    write_config,
)
from sampletext import write_lines
from trainers import NTREX


def one_tokenizer(**settings):
    config = small_config() | {
        "tokenizers": {"t": {"flavor": "unigram", "corpus": "own", **settings}}
    }
    del config["gate"], config["corpora"]["wide"]
    return config


def test_a_whole_study(tmp_path, text):
    output = tokgate(new_project(tmp_path, text), "run").stdout
    assert "Checks run: vocab_size (3), roundtrip (9), accounting (9), token_ratio (3).\n" in output
    assert output.endswith("Gate passed: all 24 checks. See results/gate.parquet\n")
    sizes = {row["tokenizer"]: row["vocab_size"] for row in rows(tmp_path, "summary")}
    assert sizes == {"uni": 600, "ext": 640, "pa": 600}
    assert [row["exact"] for row in rows(tmp_path, "roundtrip")] == [900] * 9
    assert "Cheapest" in (tmp_path / "results/report.html").read_text()
    write_lines(tmp_path / "data/train/en.txt", ["edited"])
    assert "data/train/en.txt has changed" in tokgate(tmp_path, "gate", status=1).stdout


@pytest.mark.shared
@pytest.mark.hub
@pytest.mark.long
def test_the_ntrex_study(tmp_path):
    (tmp_path / "shared").symlink_to(NTREX.parent)
    folder = tmp_path / "run"
    write_config(folder, {"this": "is replaced, not merged"})
    snakemake(folder, "results/gate.parquet", "--configfile", "../shared/ntrex/study.yaml")
    assert [round(row["premium"], 4) for row in rows(folder, "premiums")] == [
        1,
        1.2183,
        1.2736,
        1.6459,
        0.9544,
    ]
    xlmr = [row["tokens"] for row in rows(folder, "fertility") if row["tokenizer"] == "xlmr"]
    assert xlmr == [10835, 12659, 14027, 13591, 10667]
    ratios = [row["value"] for row in rows(folder, "gate") if row["check"] == "token_ratio"]
    assert ratios == pytest.approx(
        [1.155, 1.31, 1.22, 1.425, 1.35, 1.145, 1.305, 1.235, 1.43, 1.605], abs=0.05
    )
    assert min(rows(folder, "summary"), key=lambda row: row["gini"])["tokenizer"] == "pa_destarved"
    trips = [row for row in rows(folder, "roundtrip") if row["tokenizer"] != "xlmr"]
    assert [row["exact"] for row in trips] == [1400] * 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sede": 1}, "sede: unknown key"),
        (
            {"text": {"path": "gone/{lang}.txt"}},
            "text (for corpora.own): no file matches gone/{lang}.txt",
        ),
        ({"languages": ["en", "xx"]}, "no file for language 'xx'"),
        (
            {"tokenizers": {"t": {"flavor": "import", "path": "a.model"}}},
            "tokenizers.t.path: no file",
        ),
    ],
)
def test_refused_before_any_job(tmp_path, text, change, message):
    new_project(tmp_path, text, one_tokenizer() | change)
    [line] = error_lines(snakemake(tmp_path, check=False))
    assert message in line
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_a_jobs_error_reaches_the_terminal_and_leaves_no_output(tmp_path, text):
    new_project(tmp_path, text, one_tokenizer(vocab_size=60000) | {"datasets": {}})
    [line] = error_lines(snakemake(tmp_path, check=False))
    assert "train t: vocab_size 60000 is too large for this amount of text" in line
    assert not [path for path in tmp_path.glob("results/tokenizers/**/*") if path.is_file()]
    write_lines(tmp_path / "data/train/ar.txt", ["", " "])
    [line] = error_lines(snakemake(tmp_path, check=False))
    assert "language 'ar' is empty: no text in data/train/ar.txt" in line


@pytest.mark.slow
def test_a_killed_job_says_why(tmp_path, text):
    trainer = ["sh", "-c", "kill -9 $PPID"]  # as the kernel does when memory runs out
    new_project(tmp_path, text, one_tokenizer(flavor="pa", split="gpt2", trainer=trainer))
    [line] = error_lines(
        snakemake(tmp_path, "results/tokenizers/t/meta.json", "--retries", 1, check=False)
    )
    first_try = 700 + 5  # the fixed part, and that for 60 kB
    assert f"most likely ran out of memory (it asked for {2 * first_try} MB)" in line


@pytest.mark.slow
def test_awkward_paths_other_languages_pack_and_damage(tmp_path, text):
    """One project serves all of these, since each run takes a while."""
    folder, data = tmp_path / "a b, c", 'it\'s "$(touch gotcha)" {x}, `y`'
    shutil.copytree(text, folder / data)
    config = one_tokenizer() | {
        "languages": ["no", "nan"],
        "text": {"path": data + "/train/{lang}.txt"},
    }
    config["parallel"] = {
        split: {"path": f"{data}/{split}/{{lang}}.txt"} for split in ("dev", "eval")
    }
    config["parallel"]["all_languages"] = True
    config["datasets"] = {
        "small": {"bytes_per_language": "5kB"},
        "big": {"gate": False, "format": "llmc"},
    }
    write_config(folder, config)
    run = [*TOKGATE, "run"]

    output = call(folder, run, "--config", "vocab_size=500").stdout
    assert "Gate passed" in output
    assert rows(folder, "summary")[0]["vocab_size"] == 500
    assert [row["language"] for row in rows(folder, "fertility")] == ["no", "nan", "ar", "en", "zh"]
    assert not (folder / "results/packed/big").exists()
    assert not list(tmp_path.rglob("gotcha"))

    assert "Gate passed" in call(folder, run, "pack", "--config", "vocab_size=500").stdout
    assert {row["dataset"] for row in rows(folder, "pack_gate")} == {"small", "big"}

    shard = folder / "results/packed/small/t/no/shard_00000.bin"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:6] + bytes([whole[6] ^ 1]) + whole[7:])
    assert "Gate passed" in snakemake(folder, "--config", "vocab_size=500").stdout
    assert shard.read_bytes() == whole
    assert "Nothing to be done" in call(folder, run, "--config", "vocab_size=500").stdout

    shutil.rmtree(folder / "results/packed/small/t")
    assert "Gate passed" in call(folder, run, "--config", "vocab_size=500").stdout

"""Datasets in parts, blends, and the export beside the shards."""

import gzip
import json
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokgate as package
from projects import (
    edited,
    hashes,
    new_project,
    planned,
    rows,
    run_here,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import STUDY, read_lines, sentences, write_documents, write_lines
from stand_in_hub import Hub, parquet_bytes
from tokgate.pack.datasets.blend import write_blend
from tokgate.pack.datasets.division import divide, stored_bytes
from tokgate.pack.formats.manifest import read_manifest
from tokgate.settings.source import Reading
from tokgate.text import streams
from tokgate.text.documents import read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import BosEos
from tokgate.tokenizer.exporting.transformers import files_for_shards
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from trainers import plain


def documents(files):
    return [text for batch in read_documents(files, warn=False) for text in batch]


@settings(max_examples=60)
@given(
    texts=st.lists(st.text("a中\ufeff ", max_size=9), max_size=30),
    parts=st.integers(1, 40),
    block=st.sampled_from([1, 5, 2**20]),
)
def test_each_document_lands_once_and_in_order(tmp_path, monkeypatch, texts, parts, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    (tmp_path / "a.txt").write_bytes("\r\n".join(texts).encode())
    write_documents(tmp_path / "b.jsonl", texts)
    (tmp_path / "c.txt.gz").write_bytes(gzip.compress("\n".join(texts).encode()))
    (tmp_path / "d.parquet").write_bytes(parquet_bytes([*texts, "last"], 3))
    files = [*map(plain, sorted(tmp_path.iterdir()))]
    assert documents([file for part in divide(files, parts) for file in part]) == documents(files)


def test_parts_are_balanced_by_bytes():
    sizes = [10**6 * (1 + n * 7919 % 300) for n in range(10_000)]
    for name, spread in ("jsonl", 0.05), ("jsonl.zst", 0.25):
        files = [TextFile(f"{n}.{name}", size, "en", Reading()) for n, size in enumerate(sizes)]
        found = [*map(stored_bytes, divide(files, 1000))]
        assert sum(found) == sum(sizes)
        assert found == pytest.approx([sum(sizes) / 1000] * 1000, rel=spread)


def test_a_bad_line_in_the_middle_of_a_file_is_named(tmp_path):
    file = plain(write_lines(tmp_path / "a.jsonl", ['{"text": "a"}', '{"text": "b"}', "{"]))
    with pytest.raises(package.TokgateError, match=r"a\.jsonl, line 2 after byte 10: not valid"):
        documents([replace(file, span=(10, 99))])


def test_a_blend_by_hand(cli, tmp_path, trained, text, capfd):
    for language, split in ("en", "train"), ("ar", "dev"):
        flags = ["--input", text / split / f"{language}.txt", "--shard-bytes", 9000]
        cli("pack", "--tokenizer", trained("bpe"), *flags, "--holdout", 0.2, "--output", language)
    english, arabic = (read_manifest(tmp_path / language) for language in ("en", "ar"))
    found = write_blend(tmp_path, ["ar", "en"], {"ar": 1, "en": 3}, 20 * arabic.tokens, "s3://b")
    assert [(row["weight"], row["tokens_drawn"]) for row in found] == [
        (0.25, 5 * arabic.tokens),
        (0.75, 15 * arabic.tokens),
    ]
    assert "repeats the text of ar 5.0 times" in capfd.readouterr().err
    pairs = dict(line.split()[::-1] for line in read_lines(tmp_path / "data_path.txt"))
    expected = {f"en/{s.name}": 0.75 * s.tokens / english.tokens for s in english.shards}
    assert len(expected) > 2
    assert {name.removeprefix("s3://b/"): float(w) for name, w in pairs.items()} == (
        pytest.approx(expected | {"ar/shard_00000": 0.25})
    )
    assert read_lines(tmp_path / "valid_data_path.txt")[0] == "0.25 s3://b/ar/val/shard_00000"
    found = write_blend(tmp_path, ["ar", "en"], {"ar": 1, "en": 3}, None, ".")
    assert max(row["epochs"] for row in found) == 1


@pytest.mark.parametrize("bad_part", [0, 1, 2])
def test_one_part_that_does_not_decode_back_fails_the_whole(tmp_path, text, monkeypatch, bad_part):
    datasets = {"big": {"parts": 3, "languages": ["en"]}}
    config = edited(tiny_config(), tokenizers__t__flavor="bpe", datasets=datasets)
    running, encode = [], JsonTokenizer.encode_utf8

    def with_a_wrong_id(*arguments):
        found = encode(*arguments)
        if running[-1].wildcards.get("part") == f"{bad_part:05d}":
            found.ids[0] += 1
        return found

    monkeypatch.setattr(JsonTokenizer, "encode_utf8", with_a_wrong_id)
    run_here(new_project(tmp_path, text, config), "pack", before_each=running.append)
    [row] = rows(tmp_path, "roundtrip")
    assert (row["documents"], row["exact"], row["view_equal"]) == (900, 899, 899)
    assert "came back as" in row["first_difference"]
    for gate in "gate", "pack_gate":
        assert [r["passed"] for r in rows(tmp_path, gate) if r["check"] == "roundtrip"] == [False]


def test_megatrons_cache_beside_the_shards_is_no_fault(cli, tmp_path, text):
    config = edited(tiny_config(), tokenizers__t__flavor="bpe", datasets__sample={})
    run_here(new_project(tmp_path, text, config), "gate")
    folder = tmp_path / "results/packed/sample/t/en"
    write_lines(folder / "shard_00000/cache/GPTDataset_indices/0a1b-description.txt", ["{}"])
    flags = ["--tokenizer", "results/tokenizers/t", "--input", "data/train/en.txt"]
    assert "roundtrip passed" in cli("roundtrip", *flags, "--shards", folder).out
    assert "Gate passed" in cli("gate").out


@pytest.mark.peers
def test_the_export_marks_prompts_as_the_shards_are(tmp_path, trained):
    from transformers import AutoTokenizer

    ours = package.load(trained("bpe"))
    for frame, prompt in (ours.frame, [1]), (BosEos([], [6]), []), (BosEos([4], [2]), [4]):
        for name, data in files_for_shards(ours, frame).items():
            (tmp_path / name).write_bytes(data)
        theirs = AutoTokenizer.from_pretrained(tmp_path)
        assert theirs("Hi")["input_ids"] == prompt + ours.encode("Hi")
        assert [theirs.eos_token_id] == frame.after


def packed(folder):
    return {name: value for name, value in hashes(folder).items() if name.startswith("packed/")}


@pytest.mark.slow
def test_a_dataset_in_parts(tmp_path, text):
    weights = {"en": 2, "ar": 1, "zh": 1}
    big = {"parts": 4, "holdout": 0.2, "shard_bytes": "16kB", "weights": weights, "export": True}
    config = edited(tiny_config(), datasets={"big": big | {"tokens": "1e6"}})
    new_project(tmp_path, text, config)
    english = write_lines(tmp_path / "data/train/en.txt", sentences("en", 900, "train") * 2)
    printed = tokgate(tmp_path, "run").stdout
    assert "roundtrip (3)" in printed
    assert not (tmp_path / "results/staged").exists()
    folder, tokenizer = tmp_path / "results/packed/big/t", tmp_path / "results/tokenizers/t"
    for language in STUDY:
        train, val = (
            [*map(package.load(tokenizer).decode, package.read_shards(folder / language / split))]
            for split in ("", "val")
        )
        assert Counter(train + val) == Counter(read_lines(tmp_path / f"data/train/{language}.txt"))
        assert set(train).isdisjoint(val)
        assert 0.15 < len(val) / len(train + val) < 0.25
    flags = ["--tokenizer", tokenizer, "--input", english, "--shards", folder / "en"]
    assert "1,800 exact" in tokgate(tmp_path, "roundtrip", *flags).stdout
    assert [row["tokens_drawn"] for row in rows(tmp_path, "blend")] == [250_000, 500_000, 250_000]
    assert "over 4" in (tmp_path / "results/report.html").read_text()
    prefixes = [line.split()[1] for line in read_lines(folder / "data_path.txt")]
    assert sorted(tmp_path / f"{prefix}.bin" for prefix in prefixes) == sorted(
        folder.glob("*/*.bin")
    )
    assert json.loads((folder / "transformers/tokenizer_config.json").read_text())["eos_token"]

    clean = packed(tmp_path)
    (folder / "en/val/shard_0009900000.bin").write_bytes(b"stray")
    assert "shard_0009900000.bin is new" in tokgate(tmp_path, "gate", status=1).stdout
    next(folder.glob("*/shard_00002*.bin")).write_bytes(b"cut")
    assert "out of date" in tokgate(tmp_path, "gate", status=1).stdout
    assert {job for job in planned(tmp_path) if "part/" in job} == {"part/big/t/00002"}
    tokgate(tmp_path, "run", "pack", "-j1")
    assert packed(tmp_path) == clean

    write_config(tmp_path, edited(config, datasets__big__weights__en=5))
    assert not [job for job in planned(tmp_path) if job.startswith(("part/", "gather/"))]
    unasked = {f"datasets__big__{key}": None for key in ("weights", "tokens", "export")}
    write_config(tmp_path, edited(config, **unasked))
    tokgate(tmp_path, "run", "pack")
    assert {path.name for path in folder.iterdir()} == {*STUDY, "packed.parquet", "dropped.parquet"}
    write_config(tmp_path, edited(config, datasets={"big": {"parts": 2}}))
    tokgate(tmp_path, "run", "pack")
    listed = {
        folder / language / name
        for language in STUDY
        for name in read_manifest(folder / language).file_names
    }
    assert set(folder.rglob("*.*")) == listed | {
        folder / "packed.parquet",
        folder / "dropped.parquet",
    }


@pytest.mark.slow
def test_parts_read_their_own_share_from_the_hub_and_fail_alone(tmp_path, text):
    lines = sentences("en", 12000, "hub")
    web = {f"en/{n}.parquet": parquet_bytes(lines[n * 6000 :][:6000], 500) for n in range(2)}
    source = {"path": "hf://datasets/a/web/{lang}/*.parquet"}
    big = {"text": source, "languages": ["en"], "parts": 4}
    new_project(tmp_path, text, edited(tiny_config(), datasets={"big": big}))
    with Hub({"a/web": web}) as hub:
        environment = hub.environment(tmp_path / "hf")
        hub.fault = lambda path: 404 if path == "en/1.parquet" else None
        tokgate(tmp_path, "run", "pack", "--keep-going", status=1, **environment)
        assert not list(tmp_path.glob("results/packed/**/manifest.json"))
        hub.fault, before = lambda path: None, hub.sent.copy()
        assert "Gate passed" in tokgate(tmp_path, "run", "pack", **environment).stdout
        assert (hub.sent - before).keys() == {"en/1.parquet"}
    tokenizer = package.load(tmp_path / "results/tokenizers/t")
    shards = package.read_shards(tmp_path / "results/packed/big/t/en")
    assert Counter(map(tokenizer.decode, shards)) == Counter(lines)

"""URLs, frozen folders and binary ids as the inputs and outputs of commands."""

import io
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest

import tokgate
from sampletext import write_lines


@pytest.fixture
def bpe(trained, tmp_path):
    write_lines(tmp_path / "a.txt", ["one text"])
    return ["--tokenizer", trained("bpe")]


@pytest.fixture
def writers(bpe):
    """Commands that lack only the path of their output."""
    return [
        ["pack", *bpe, "--input", "a.txt", "--output"],
        ["encode", *bpe, "--input", "a.txt", "--output"],
        ["train", "bpe", "--vocab-size", 300, "--input", "a.txt", "--output"],
        ["extend", *bpe, "--input", "a.txt", "--output"],
        ["export", *bpe, "--format", "tiktoken", "--output"],
        ["compare", *bpe, "--domain", "a.txt", "--output"],
        ["freeze", "t", "--output"],
        ["init"],
    ]


def test_a_url_is_no_output(refused, writers, tmp_path):
    for command in writers:
        assert "memory://bucket/x" in (line := refused(*command, "memory://bucket/x"))
        assert "is a URL" in line
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_nothing_is_written_into_a_frozen_folder(refused, bpe, writers, tmp_path):
    for name in "frozen.json", "tokenizer.json":
        write_lines(tmp_path / "v1" / name, ["{}"])
    Path("folder").symlink_to("v1")
    for command in writers:
        for output in "v1/new", "folder/deeper/new":
            assert "v1 holds a frozen tokenizer" in refused(*command, output)
    Path("file").symlink_to("v1/tokenizer.json")
    for output in "v1/tokenizer.json", "file":
        assert "frozen" in refused("encode", *bpe, "--input", "a.txt", "--output", output)
    Path("out").mkdir()
    Path("out/val").symlink_to("../v1")
    assert "frozen" in refused(*writers[0], "out", "--holdout", 0.5)
    assert sorted(path.name for path in Path("v1").iterdir()) == ["frozen.json", "tokenizer.json"]


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_urls_are_read_as_in_a_config(cli, refused, bpe, text, tmp_path, scheme):
    root, local = f"{scheme}://{tmp_path}/year=1", sorted(text.glob("dev/*.txt"))[:2]
    for path in local:
        with fsspec.open(f"{root}/{path.name}", "wb") as file:
            file.write(path.read_bytes())
    url = f"{root}/*.txt"
    for output, inputs in ("near", local), ("far", [url]):
        cli("pack", *bpe, "--input", *inputs, "--output", output)
    far, near = ([*map(Path.read_bytes, sorted(Path(n).glob("*.bin")))] for n in ("far", "near"))
    assert far and far == near  # their origins name other paths
    cli("roundtrip", *bpe, "--input", url, "--shards", "far")
    cli("train", "pa", "--vocab-size", 300, "--input", url, "--dev", url, "--output", "t")
    assert "web" in cli("compare", *bpe, "--domain", f"web={url}").out
    ids = cli("encode", *bpe, "--input", f"{root}/{local[0].name}").out
    assert ids == cli("encode", *bpe, "--input", local[0]).out
    assert "matches 2 files" in refused("encode", *bpe, "--input", url)
    assert "missing.txt" in refused("encode", *bpe, "--input", f"{root}/missing.txt")


def test_an_input_that_is_a_file_url_is_not_overwritten(refused, bpe, tmp_path):
    url = f"file://{tmp_path}/a.txt"
    assert "one of the inputs" in refused("encode", *bpe, "--input", url, "--output", "a.txt")


@pytest.mark.parametrize(
    ("format", "dtype", "name"),
    [("megatron", "int32", "bin"), ("llmc", "uint16", "bin"), ("nanotron", "int32", "ds")],
)
def test_a_shard_is_decoded_as_its_manifest_says(cli, refused, bpe, format, dtype, name):
    cli("pack", *bpe, "--input", "a.txt", "--output", "s", "--format", format, "--dtype", dtype)
    Path("link").symlink_to(shard := f"s/shard_00000.{name}")
    expected = tokgate.load(bpe[1]).decode(tokgate.read_shards("s")[0], skip_special_tokens=False)
    for path in shard, "link":
        assert cli("decode", *bpe, "--input", path, "--verbatim").out == expected
    assert cli("decode", *bpe, "--input", shard, "--dtype", dtype).out == "one text"
    assert f"says {dtype}" in refused("decode", *bpe, "--input", shard, "--dtype", "uint8")
    [index] = Path("s").glob("*.i*x")
    assert "holds no ids" in refused("decode", *bpe, "--input", index)


def test_a_dtype_makes_the_standard_streams_binary(cli, bpe, monkeypatch):
    ids = np.array(tokgate.load(bpe[1]).encode("one text\n"), "<i4").tobytes()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO()))
        cli("encode", *bpe, "--input", "a.txt", "--dtype", "int32")
    assert stdout.buffer.getvalue() == ids
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ids)))
    assert cli("decode", *bpe, "--dtype", "int32").out == "one text\n"


def test_pack_warns_of_a_copied_file(cli, bpe, tmp_path):
    write_lines(tmp_path / "a (1).txt", ["one text"])
    printed = cli("pack", *bpe, "--input", "a.txt", "a (1).txt", "--output", "s")
    assert "the same text more than once" in printed.err

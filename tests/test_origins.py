"""Each document's origin, from `tokgate pack`, and `tokgate inspect`."""

import gzip
import json
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokgate
from chats import conversations, write_records
from sampletext import sentences, write_lines
from tokgate.settings.source import Reading
from tokgate.text import streams, tracing
from tokgate.text.buffers import read_traced
from tokgate.text.files import TextFile
from tokgate.text.tracing import Tracer
from trainers import plain, train_flavor

TEXTS = [f"{number} {line}" for number, line in enumerate(sentences("en", 300, 1))]


@pytest.fixture
def packed(cli, trained):
    def pack(*inputs, flags=(), tokenizer=None):
        given = ["--tokenizer", tokenizer or trained("bpe"), "--input", *inputs, *flags]
        cli("pack", *given, "--output", "s", "--shard-bytes", 3000, "--holdout", 0.1)
        cli("roundtrip", *given, "--shards", "s")

    return pack


def texts_by_origin(tokenizer):
    found = {}
    for shards in map(tokgate.read_shards, ["s", "s/val"]):
        for index, ids in enumerate(shards):
            found[*shards.origin(index).values()] = tokgate.load(tokenizer).decode(ids)
    return found


def records(ids):
    return [{"text": text, "key": each} for text, each in zip(TEXTS, ids, strict=False)]


def test_lines_count_the_blank_ones_too(packed, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 700)
    lines = [each for text in TEXTS[:40] for each in (text, " ", "")]
    write_lines(tmp_path / "a.txt", lines)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress("\r\n".join(TEXTS[40:60]).encode()))
    packed("a.txt", "b.txt.gz")
    expected = {("a.txt", 3 * n + 1, None): text for n, text in enumerate(TEXTS[:40])}
    expected |= {("b.txt.gz", n + 1, None): text for n, text in enumerate(TEXTS[40:60])}
    assert texts_by_origin(trained("bpe")) == expected
    table = pq.read_table("s/shard_00000.origins.parquet")
    assert table.schema.types == [pa.string(), pa.int64(), pa.string()]
    assert table.to_pylist()[0] == tokgate.read_shards("s").origin(0)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize("make", [int, float, "é-{}".format])
def test_ids_are_kept_as_text(packed, trained, tmp_path, name, make):
    rows = records(map(make, range(50)))
    write_records(tmp_path / "a.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet", row_group_size=7)
    ids = [make(n) if name == "a.csv" or make is not float else n for n in range(50)]
    write_lines(tmp_path / "a.csv", ["key,text", *(f'{r["key"]},"{r["text"]}"' for r in rows)])
    packed(name, flags=["--id-field", "key"])
    first = 2 if name == "a.csv" else 1
    expected = {(name, n + first, str(ids[n])): TEXTS[n] for n in range(50)}
    assert texts_by_origin(trained("bpe")) == expected


@pytest.mark.parametrize("bad", [None, "", " ", [1], True, 1.5])
def test_a_record_without_an_id_is_a_bad_record(packed, refused, trained, tmp_path, bad):
    write_records(tmp_path / "a.jsonl", records([*"abcdefg", bad, "h"]))
    flags = ["--tokenizer", trained("bpe"), "--output", "s", "--id-field", "key", "--input"]
    assert "a.jsonl, line 8: its id, 'key', is missing" in refused("pack", *flags, "a.jsonl")
    write_lines(tmp_path / "b.txt", TEXTS[:9])
    assert "--id-field does nothing for b.txt" in refused("pack", *flags, "a.jsonl", "b.txt")
    packed("a.jsonl", flags=["--id-field", "key", "--on-bad-record", "skip"])
    assert sorted(key[1] for key in texts_by_origin(trained("bpe"))) == [1, 2, 3, 4, 5, 6, 7, 9]


@pytest.mark.parametrize("step", [1, 2, 5, 23])
def test_a_byte_range_knows_its_line_numbers(tmp_path, monkeypatch, step):
    monkeypatch.setattr(tracing, "COUNTED_AT_ONCE", 8)
    lines = ["a", "", "bcd", "e", "", "", "fghijklmnopqrstu", "é", "v"]
    file = plain(write_lines(tmp_path / "a.txt", lines))
    spans = [replace(file, span=span) for span in pairwise(range(0, file.size + step, step))]
    [batch] = read_traced(spans, Tracer(cache=tmp_path / "cache"))
    assert [*zip(batch.origins.records, batch.texts(), strict=True)] == [
        (number, line) for number, line in enumerate(lines, 1) if line
    ]


def test_a_name_has_nothing_that_the_user_did_not_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    for pattern, path, name in [
        ("~/web/*", "/home/me/web/a", "~/web/a"),
        ("file://~/web/*", "file:///home/me/web/a", "~/web/a"),
        ("file://web/*", f"file://{tmp_path}/web/a", "web/a"),
        (f"{tmp_path}/*", f"{tmp_path}/a", f"{tmp_path}/a"),
        ("https://me:secret@host/a?key=1", "https://me:secret@host/a?key=1", "https://host/a"),
    ]:
        assert Tracer([pattern]).name(TextFile(path, 1, "en", Reading())) == name


def test_the_roundtrip_checks_origins_and_lets_a_source_move(packed, cli, trained, tmp_path):
    write_records(tmp_path / "a.jsonl", records(range(50)))
    packed("a.jsonl", flags=["--id-field", "key"])
    command = ["roundtrip", "--tokenizer", trained("bpe"), "--shards", "s", "--id-field", "key"]
    cli(*command, "--input", shutil.copy("a.jsonl", "moved.jsonl"))
    write_records(tmp_path / "b.jsonl", records([*range(49), 77]))
    (tmp_path / "c.jsonl").write_text("\n" + (tmp_path / "a.jsonl").read_text())
    for name in "b.jsonl", "c.jsonl":
        assert "stored origin is" in cli(*command, "--input", name, status=1).out
    path = tmp_path / "s/shard_00000.origins.parquet"
    path.write_bytes(path.read_bytes()[:-9])
    assert "altered" in cli(*command, "--input", "a.jsonl", status=1).out
    with pytest.raises(tokgate.TokgateError, match="is damaged"):
        tokgate.read_shards("s").origin(0)
    path.unlink()
    assert "is missing" in cli(*command, "--input", "a.jsonl", status=1).out


@pytest.mark.parametrize("packing", ["stream", "whole", "none"])
def test_a_window_names_its_documents_and_inspect_finds_them(
    packed, cli, trained, tmp_path, packing
):
    write_lines(tmp_path / "a.txt", TEXTS)
    packed("a.txt")
    windows, tokenizer = (
        tokgate.read_windows("s", 128, packing=packing),
        tokgate.load(trained("bpe")),
    )
    for index in range(0, len(windows), len(windows) // 6):
        ids, positions = windows[index]["input_ids"], windows[index]["position_ids"]
        pieces = [each for each in np.split(ids, np.flatnonzero(positions == 0)[1:]) if each.any()]
        origins = windows.origins(index)
        flags = ["--find-ids", ids.tolist(), "--tokenizer", trained("bpe")]
        printed = cli("inspect", "s", *flags).out
        for piece, origin in zip(pieces, origins, strict=True):
            assert tokenizer.decode(piece) in TEXTS[origin["record"] - 1]
            assert len(piece) < 9 or f"origin: a.txt, record {origin['record']}\n" in printed


def test_inspect_traces_documents_that_a_trainer_has_shuffled(packed, cli, trained, tmp_path):
    write_lines(tmp_path / "a.txt", TEXTS)
    packed("a.txt")
    shards, chosen = tokgate.read_shards("s"), [200, 7, 90, 41]
    ids = np.concatenate([shards[index] for index in chosen])[2:-2]
    flags = ["--tokenizer", trained("bpe"), "--find-ids"]
    printed = cli("inspect", "s", *flags, f"tensor({ids.tolist()}, device='cuda:0')").out
    assert [int(n.split()[1][:-1]) for n in printed.splitlines() if n[:9] == "document "] == chosen
    assert "no document" in cli("inspect", "s", *flags, "9 9 8 8 9 9", status=1).out
    assert "'-100' is not" in cli("inspect", "s", *flags, "5 -100", status=1).err
    assert "70000 is not an id" in cli("inspect", "s", *flags, "70000", status=1).err


def test_inspect_traces_a_batch_whose_rows_begin_and_end_within_documents(cli, trained, tmp_path):
    write_lines(tmp_path / "a.txt", [" ".join(TEXTS[at : at + 30]) for at in range(0, 300, 30)])
    cli("pack", "--tokenizer", trained("bpe"), "--input", "a.txt", "--output", "s")
    windows = tokgate.read_windows("s", 64)
    rows = [each["input_ids"].tolist() + [0] * 20 for each in windows[:5]]
    printed = cli("inspect", "s", "--tokenizer", trained("bpe"), "--find-ids", rows)
    found = {int(line.split()[-1]) for line in printed.out.splitlines() if line[:7] == "origin:"}
    assert found == {origin["record"] for row in range(5) for origin in windows.origins(row)}


def test_inspect_prints_no_control_character(packed, cli, refused, trained, tmp_path):
    hostile = {"text": "a\x1b[2Jb\rc\x9b\u202ed\nnext", "key": "x\x1b]0;y\x07"}
    write_records(tmp_path / "a.jsonl", [*records(range(30)), hostile])
    packed("a.jsonl", flags=["--id-field", "key"])
    command = ["inspect", "s", "--tokenizer", trained("bpe")]
    lines = cli(*command, "--id", hostile["key"]).out.splitlines()
    assert lines[1:4] == [
        r"origin: a.jsonl, record 31, id x\x1b]0;y\x07",
        r"text: <bos>a\x1b[2Jb\rc\x9b\u202ed",
        "      next<eos>",
    ]
    number = lines[0].split()[1].rstrip(",")
    assert cli(*command, "--document", number).out.splitlines() == lines
    assert "31 documents" in cli("inspect", "s").out
    assert "0 to 30, not 31" in refused(*command, "--document", 31)
    assert "--tokenizer" in refused("inspect", "s", "--document", 0)
    assert "another tokenizer" in refused("inspect", "s", "--tokenizer", trained("pa"))


def test_conversations_have_origins_and_show_their_masks(cli, text, tmp_path):
    rows = [each | {"id": 100 + n} for n, each in enumerate(conversations(40, 1))]
    rows[3]["messages"] = []
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
    write_records(tmp_path / "a.jsonl", [*rows, {"messages": turns, "id": "last"}])
    tokenizer = ["--tokenizer", train_flavor("chatml", text, tmp_path)]
    flags = [*tokenizer, "--input", "a.jsonl", "--id-field", "id", "--on-bad-record", "skip"]
    cli("pack", *flags, "--chat", "--output", "s")
    cli("roundtrip", *flags, "--shards", "s")
    printed = cli("inspect", "s", *tokenizer, "--id", "last").out
    assert "origin: a.jsonl, record 41, id last\nmask 0: " in printed
    assert "\nmask 1: So.<|im_end|>\n" in printed
    cli("inspect", "s", *tokenizer, "--id", 103, status=1)


def test_shards_without_origins_still_open(packed, cli, trained, tmp_path):
    write_lines(tmp_path / "a.txt", TEXTS)
    packed("a.txt")
    manifest = json.loads((tmp_path / "s/manifest.json").read_text())
    for shard in manifest["shards"]:
        del shard["origins_sha256"]
        (tmp_path / f"s/{shard['name']}.origins.parquet").unlink()
    (tmp_path / "s/manifest.json").write_text(json.dumps(manifest | {"format_version": 3}))
    assert tokgate.read_shards("s").origin(-1) is None
    assert not any(tokgate.read_windows("s", 64).origins(0))
    cli("roundtrip", "--tokenizer", trained("bpe"), "--input", "a.txt", "--shards", "s")
    assert "unknown" in cli("inspect", "s", "--tokenizer", trained("bpe"), "--document", 0).out

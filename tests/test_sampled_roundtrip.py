"""The round-trip check of text that is large enough for the compiled decoder and the sample."""

import json
from functools import partial
from random import Random

import numpy as np
import pytest

import tokgate
from projects import edited, new_project, rows, run_here, tiny_config
from sampletext import AWKWARD, read_lines, sentences, write_documents, write_lines
from tokgate.pack.checking import comparison
from tokgate.pack.datasets import parts
from tokgate.pack.writing import writer
from tokgate.pack.writing.order import SplitBatch
from tokgate.settings.stages import Packing
from tokgate.text import streams
from tokgate.text.buffers import read_traced
from tokgate.text.tracing import Tracer
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats import bpe_encoder
from tokgate.tokenizer.importing.sentencepiece import from_sentencepiece
from trainers import LOSSLESS, plain

UNSAMPLED = "documents", "tokens", "exact", "view_equal", "undeclared_difference"


@pytest.fixture
def lines(text):
    return read_lines(text / "train/en.txt") * 10


@pytest.mark.parametrize("name", [*LOSSLESS, "sp_bpe as JSON"])
@pytest.mark.parametrize("allowed", ["none", "all"])
def test_the_compiled_decoder_finds_what_the_library_finds(trained, tmp_path, name, allowed):
    tokenizer, random = tokgate.load(trained(name.split()[0])), Random(name)
    if name.endswith("JSON"):
        (tmp_path / "t.json").write_text(json.dumps(from_sentencepiece(tokenizer.model, name)))
        tokenizer = tokgate.load(tmp_path / "t.json")
    manifest = writer.blank_manifest(tokenizer, Packing(allowed_special=allowed), 1)
    texts = [line + random.choice(AWKWARD) for line in sentences("en", 600, name)]
    texts += [first + second for first in AWKWARD for second in ("", " a")]
    stored = tokenizer.encode_batch(texts, add_special_tokens=True, allowed_special=allowed)
    spaces = [index for index, piece in enumerate(tokenizer.pieces) if piece == b" "]
    for ids in stored[::2]:
        at, new = random.choice([1, random.randrange(len(ids))]), random.randrange(720)
        ids[at : at + random.randint(0, 1)] = random.choice([[], [new], [-1], *zip(spaces)])
    stored[2], stored[4] = [], stored[4][:1]
    batch = SplitBatch("train", 1, Utf8Batch.of(texts))
    quick, deep = (
        comparison.compare(tokenizer, manifest, batch, Encoded.of(stored), deep=deep)
        for deep in (False, True)
    )
    assert 300 < deep.exact < 500
    assert quick.reencoded < deep.reencoded - 300
    assert [getattr(quick, name) for name in UNSAMPLED] == [
        getattr(deep, name) for name in UNSAMPLED
    ]


def forget_merges(monkeypatch):
    """A wrong encoder, whose ids still decode to the text."""
    build = bpe_encoder._model

    def with_fewer(vocabulary, size):
        fewer = {"merges": vocabulary.merges[:-100], "ranks": vocabulary.ranks[:-100]}
        return build(vocabulary._replace(**fewer), size)

    monkeypatch.setattr(bpe_encoder, "_model", with_fewer)


@pytest.mark.parametrize("per_document", [1, 3000])
def test_the_sample_catches_a_wrong_encoder(
    cli, tmp_path, trained, lines, monkeypatch, per_document
):
    starts = range(0, len(lines), per_document)
    write_documents(tmp_path / "a.jsonl", ["\n".join(lines[at:][:per_document]) for at in starts])
    command = ["roundtrip", "--tokenizer", trained("bpe"), "--input", "a.jsonl"]
    assert "was tested on a sample of" in cli(*command).out
    assert "sample" not in cli(*command, "--deep").out
    forget_merges(monkeypatch)
    printed = cli(*command, status=1).out
    assert f"{len(starts):,} exact" in printed
    assert "decodes correctly, but its ids are not those that the tokenizer gives" in printed


def test_a_wrong_encoder_fails_the_gate_even_of_an_import(
    tmp_path, text, trained, lines, monkeypatch
):
    tokenizers = {"t": {"flavor": "import", "path": str(trained("bpe"))}}
    datasets = {"d": {"languages": ["en"], "text": {"path": "{lang}.txt"}}}
    project = new_project(
        tmp_path, text, edited(tiny_config(), tokenizers=tokenizers, datasets=datasets)
    )
    write_lines(project / "en.txt", lines)
    forget_merges(monkeypatch)
    run_here(project, "pack")
    [found] = rows(project, "roundtrip")
    assert found["documents"] == found["exact"] > found["ids_stable"] > 100 * found["reencoded"]
    [judged] = [row for row in rows(project, "pack_gate") if row["check"] == "roundtrip"]
    assert judged["passed"] is False
    assert "its ids are not those" in judged["note"]


def test_a_long_document_is_not_given_to_the_library_whole(
    cli, tmp_path, trained, lines, monkeypatch
):
    write_documents(tmp_path / "a.jsonl", ["\n".join(lines)])
    tokenizer = type(tokgate.load(trained("bpe")))
    longest, encode = [], tokenizer.encode_flat

    def measuring(self, texts, allowed):
        longest.append(max(map(len, texts), default=0))
        return encode(self, texts, allowed)

    monkeypatch.setattr(tokenizer, "encode_flat", measuring)
    cli("roundtrip", "--tokenizer", trained("bpe"), "--input", "a.jsonl")
    assert 2000 < max(longest) < 20000


def test_the_sample_reaches_the_end_of_long_documents(cli, tmp_path, trained, lines, monkeypatch):
    write_documents(tmp_path / "a.jsonl", ["\n".join(lines)] * 3)
    tokenizer, encode = tokgate.load(trained("bpe")), bpe_encoder.BpeEncoder.encode
    singles = {piece: index for index, piece in enumerate(tokenizer.pieces) if len(piece) == 1}

    def wrong_later(self, batch):
        lists = encode(self, batch).lists()
        spelt = (b"".join(tokenizer.pieces[i] for i in ids[9000:]) for ids in lists)
        tails = ([singles[bytes([byte])] for byte in data] for data in spelt)
        return Encoded.of([ids[:9000] + tail for ids, tail in zip(lists, tails, strict=True)])

    monkeypatch.setattr(bpe_encoder.BpeEncoder, "encode", wrong_later)
    command = ["roundtrip", "--tokenizer", trained("bpe"), "--input", "a.jsonl"]
    assert "its ids are not those" in cli(*command, status=1).out


@pytest.fixture
def part(tmp_path, trained, lines):
    documents = partial(read_traced, [plain(write_lines(tmp_path / "a.txt", lines))], Tracer())
    settings = Packing(holdout=0.1, shard_bytes=50000)
    return parts.Part(tokgate.load(trained("bpe")), {"en": documents}, settings, 1, number=0)


def packed(part, folder):
    return part.pack(folder / "packed", folder / "work/key", folder / "accounts", lambda *_: None)


def test_a_part_with_a_holdout_reads_its_source_once(tmp_path, part, monkeypatch):
    opened, open_bytes = [], streams.open_bytes
    monkeypatch.setattr(streams, "open_bytes", lambda f: opened.append(f) or open_bytes(f))
    [result] = packed(part, tmp_path).roundtrips.values()
    assert (len(opened), result.documents, result.passed) == (1, 9000, True)


@pytest.mark.parametrize("fault", ["an id changes", "the order is wrong", "a shard is lost"])
def test_a_fault_between_the_encoder_and_the_disk_is_found(tmp_path, part, monkeypatch, fault):
    chunks, order, finish = writer._in_chunks, writer.shard_order, writer._Packer.finish
    patches = {
        "an id changes": (
            writer,
            "_in_chunks",
            lambda ids, *rest: chunks(np.r_[ids[:2], ids[2:3] + 1, ids[3:]], *rest),
        ),
        "the order is wrong": (writer, "shard_order", lambda *given: order(*given)[::-1]),
        "a shard is lost": (writer._Packer, "finish", lambda self: [*finish(self)][:-1]),
    }
    monkeypatch.setattr(*patches[fault])
    try:
        [result] = packed(part, tmp_path).roundtrips.values()
    except tokgate.TokgateError as error:
        assert fault == "a shard is lost" and "but the source has" in str(error)
    else:
        assert "came back as" in result.undeclared_difference

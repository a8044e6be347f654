"""Version 1 of the stored formats, written out literally. Every later release must open these."""

import hashlib
import json
import struct

import pytest

import tokgate
from sampletext import write_lines
from tokgate.pack.formats.manifest import Manifest, content_name
from tokgate.pack.writing.order import split_documents
from tokgate.text.utf8 import Utf8Batch

META = {
    "format_version": 1,
    "flavor": "tags",
    "corpus": None,
    "settings": {},
    "specials": {"<bos>": 0, "<eos>": 1},
    "vocab_size": 4,
    "lossless": False,
    "trainer": None,
    "model_file": "vocab.txt",
}
IDS = bytes([0, 2, 3, 2, 1, 0, 3, 3, 1, 0, 2, 1])
INDEX = b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q4q", 1, 1, 3, 4, 5, 4, 3, 0, 5, 9, 0, 1, 2, 3)
MANIFEST = {
    "format_version": 1,
    "format": "megatron",
    "dtype": "uint8",
    "split": "train",
    "seed": 42,
    "vocab_size": 4,
    "bos_id": 0,
    "eos_id": 1,
    "allowed_special": "none",
    "holdout": 0.0,
    "documents": 3,
    "tokens": 12,
    "text_bytes": 6,
    "tokenizer_sha256": "1c41b07da5fb608241fc05e3b11464bc3210a37d25b48729878e6ef332bc4225",
    "shards": [
        {
            "name": "shard_00000",
            "documents": 3,
            "tokens": 12,
            "sha256": hashlib.sha256(IDS).hexdigest(),
            "index_sha256": hashlib.sha256(INDEX).hexdigest(),
        }
    ],
}


def test_version_1_opens_and_verifies(cli, tmp_path):
    write_lines(tmp_path / "vocab.txt", ["<bos>", "<eos>", "a", "b"])
    write_lines(tmp_path / "source.txt", ["a", "bb", "aba"])
    (tmp_path / "meta.json").write_text(json.dumps(META))
    (tmp_path / "token_mapping.json").write_text('{"bos_id": 0, "eos_id": 1, "pad_id": null}')
    (tmp_path / "manifest.json").write_text(json.dumps(MANIFEST))
    (tmp_path / "shard_00000.bin").write_bytes(IDS)
    (tmp_path / "shard_00000.idx").write_bytes(INDEX)
    decoded = map(tokgate.load(tmp_path).decode, tokgate.read_shards(tmp_path))
    assert sorted(decoded) == ["a", "aba", "bb"]
    cli("roundtrip", "--tokenizer", ".", "--input", "source.txt", "--shards", ".")

    (tmp_path / "manifest.json").write_text(json.dumps(MANIFEST | {"format_version": 5}))
    with pytest.raises(tokgate.TokgateError, match="format version 5"):
        tokgate.read_shards(tmp_path)


def held_out(manifest):
    _, held = split_documents(lambda: iter([Utf8Batch.of("abcdefghij")]), manifest)
    return "".join(held.documents.texts())


def test_version_2_holds_out_the_same_texts_for_ever():
    manifest = Manifest(**MANIFEST | {"format_version": 2, "holdout": 0.5, "split": "val"})
    assert held_out(manifest) == "adhj"


def test_version_3_names_its_holdout_and_its_shards_by_content():
    stated = MANIFEST | {"format_version": 3, "holdout": 0.5, "split": "val"}
    for rule, version in ("position", 1), ("text", 2):
        manifests = (
            Manifest(**stated, holdout_by=rule),
            Manifest(**stated | {"format_version": version}),
        )
        new, old = map(held_out, manifests)
        assert new == old
    assert content_name(Manifest(**MANIFEST).shards[0]) == "shard_928a4b7d7cbac37b_00000"


def test_a_frozen_folder_of_version_1_opens(tmp_path):
    vocab = write_lines(tmp_path / "vocab.txt", ["<bos>", "<eos>", "a", "b"]).read_bytes()
    record = {"format_version": 1, "name": "t", "corpus": [], "leaks": [], "gate": []}
    record |= {"files": {"vocab.txt": hashlib.sha256(vocab).hexdigest()}, "held_out": {}}
    (tmp_path / "frozen.json").write_text(json.dumps(record))
    assert tokgate.load(tmp_path).stored.frozen.model_dump() == record

import json
import pickle
import shlex
import struct
import subprocess
import sys

import numpy as np
import pytest

import tokgate
from projects import TOKGATE, call
from sampletext import read_lines, write_lines
from tokgate.cli.app import with_paths_joined
from tokgate.pack.formats.manifest import read_manifest
from tokgate.pack.writing.writer import pack
from tokgate.settings.stages import Packing
from tokgate.text import streams
from tokgate.text.origins import Origins, TracedBatch
from tokgate.text.utf8 import Utf8Batch
from trainers import regex_bpe_file

MARKERS = {"<bos>": 256, "<eos>": 257}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def tiny(cli, tmp_path):
    """Packs two documents with a tokenizer of bare bytes."""
    write_lines(tmp_path / "a.txt", ["ab", "cd"])

    def call(*flags, specials=MARKERS, run=cli):
        regex_bpe_file(tmp_path / "t.json", specials=specials)
        return run("pack", "--tokenizer", "t.json", "--input", "a.txt", "--output", "s", *flags)

    return call


@pytest.mark.parametrize(("dtype", "code", "letter"), [("uint16", 8, "H"), ("int32", 4, "i")])
def test_megatron_bytes(tiny, tmp_path, dtype, code, letter):
    tiny("--dtype", dtype)
    one, two = (struct.pack(f"<4{letter}", 256, *text, 257) for text in (b"ab", b"cd"))
    assert (tmp_path / "s/shard_00000.bin").read_bytes() in (one + two, two + one)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, code, 2, 3, 4, 4, 0, len(one), 0, 1, 2)
    assert (tmp_path / "s/shard_00000.idx").read_bytes() == index


def test_llmc_bytes(tiny, tmp_path):
    tiny("--format", "llmc")
    data = (tmp_path / "s/shard_00000.bin").read_bytes()
    assert data[:1024] == struct.pack("<256i", 20240520, 1, 8, *[0] * 253)
    assert (
        np.frombuffer(data[1024:], "<u2").tolist()
        == np.concatenate(list(tokgate.read_shards("s"))).tolist()
    )


def test_ids_never_wrap(tiny, refused):
    assert "set dtype to int32 or auto" in tiny(specials={"<eos>": 65536}, run=refused)
    assert "format megatron" in tiny(
        "--format", "llmc", "--dtype", "auto", specials={"<eos>": 65536}, run=refused
    )
    tiny(specials={"<eos>": 65535})
    assert tokgate.read_shards("s")[-1][-1] == 65535


def test_a_tokenizer_without_markers(tiny, tmp_path):
    tiny("--dtype", "auto", specials={})
    manifest = json.loads((tmp_path / "s/manifest.json").read_text())
    assert [manifest[key] for key in ("dtype", "bos_id", "eos_id", "tokens")] == [
        "uint8",
        None,
        None,
        4,
    ]


@pytest.mark.interface
@pytest.mark.parametrize("name", ["unigram", "bpe", "tags"])
def test_shards_hold_every_document_whatever_the_threads_and_blocks(
    cli, tmp_path, trained, text, monkeypatch, name
):
    source = text / "train/ar.txt"
    flags = ["--tokenizer", trained(name), "--input", source]
    for threads, block in (1, 2**20), (3, 5000):
        monkeypatch.setattr(streams, "BLOCK_BYTES", block)
        cli(
            "pack",
            *flags,
            "--shard-bytes",
            "8kB",
            "--holdout",
            0.2,
            "--threads",
            threads,
            "--output",
            threads,
        )
    assert contents(tmp_path / "1") == contents(tmp_path / "3")
    sizes = [path.stat().st_size for path in tmp_path.glob("1/*.bin")]
    assert len(sizes) > 2 and max(sizes) <= 8000
    tokenizer = tokgate.load(trained(name))
    train, val = (
        [tokenizer.decode(ids) for ids in pickle.loads(pickle.dumps(tokgate.read_shards(p)))]
        for p in ("1", "1/val")
    )
    assert sorted(train + val) == sorted(read_lines(source))
    assert train != [line for line in read_lines(source) if line in train]
    assert 140 < len(val) < 220
    cli("roundtrip", *flags, "--shards", "1", "--exact")


def test_one_thread_means_no_pool_in_the_library_either(tmp_path, trained, text):
    script = (
        "import atexit, psutil, tokgate.cli;"
        "names = lambda: [psutil.Process(each.id).name() for each in psutil.Process().threads()];"
        "atexit.register(lambda: print(sum('jemalloc' not in n for n in names()), 'threads'));"
        "tokgate.cli.main()"
    )
    flags = ["--tokenizer", trained("bpe"), "--input", text / "train/en.txt", "--output", "s"]
    done = call(tmp_path, [sys.executable, "-c", script], "pack", *flags, "--threads", 1)
    assert done.stdout.splitlines()[-1] == "1 threads"


def test_an_interrupted_pack_goes_on(tmp_path, trained, text, monkeypatch):
    tokenizer, lines = tokgate.load(trained("bpe")), read_lines(text / "train/en.txt")
    batches = [
        TracedBatch.with_origins(
            Utf8Batch.of(lines[at : at + 50]), Origins.of("a", range(at, at + 50))
        )
        for at in range(0, len(lines), 50)
    ]

    def interrupted():
        yield from batches[:12]
        raise KeyboardInterrupt

    def run(documents, folder, key="same"):
        pack(tokenizer, documents, key, Packing(shard_bytes=4000), 1, tmp_path / folder, 1)

    run(batches.__iter__, "clean")
    encoded, encode = [], tokenizer.encode_utf8
    monkeypatch.setattr(
        tokenizer,
        "encode_utf8",
        lambda batch, how: encoded.extend(batch.ends) or encode(batch, how),
    )
    for folder, key, fewest, most in [
        ("resumed", "same", 300, 450),
        ("changed", "other", 900, 900),
        ("cut", "same", 700, 899),
    ]:
        with pytest.raises(KeyboardInterrupt):
            run(interrupted, folder)
        assert not (tmp_path / folder).exists()
        if folder == "cut":  # its receipt stays
            (tmp_path / ".cut.partial/shards/shard_00001.bin").write_bytes(b"")
        encoded.clear()
        run(batches.__iter__, folder, key)
        assert fewest <= len(encoded) <= most
        assert contents(tmp_path / folder) == contents(tmp_path / "clean")
    assert not list(tmp_path.glob(".*"))


def test_packing_again_leaves_no_old_shards_and_keeps_other_files(tiny, tmp_path):
    tiny("--shard-bytes", 8, "--holdout", 0.5)
    write_lines(tmp_path / "s/notes.txt", ["mine"])
    tiny()
    assert sorted(contents(tmp_path / "s")) == [
        "manifest.json",
        "notes.txt",
        "shard_00000.bin",
        "shard_00000.idx",
        "shard_00000.origins.parquet",
    ]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def swap(folder):
    for suffix in "bin", "idx":
        one, other = folder / f"shard_00000.{suffix}", folder / f"shard_00001.{suffix}"
        first = one.read_bytes()
        one.write_bytes(other.read_bytes())
        other.write_bytes(first)


DAMAGE = {
    "flipped": lambda s: flip(s / "shard_00001.bin", 10),
    "index": lambda s: flip(s / "shard_00001.idx", -20),
    "held out": lambda s: flip(s / "val/shard_00000.bin", 10),
    "cut": lambda s: (s / "shard_00000.bin").write_bytes(b"ab"),
    "missing": lambda s: (s / "shard_00001.bin").unlink(),
    "extra": lambda s: (s / "shard_00099.bin").write_bytes(b"ab"),
    "swapped": swap,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_roundtrip_catches_damage(cli, tmp_path, trained, text, damage):
    flags = ["--tokenizer", trained("bpe"), "--input", text / "dev/en.txt"]
    cli("pack", *flags, "--shard-bytes", 1000, "--holdout", 0.2, "--output", "s")
    DAMAGE[damage](tmp_path / "s")
    output = cli("roundtrip", *flags, "--shards", "s", status=1).out
    assert "fault: s/" in output


def test_roundtrip_catches_another_tokenizer_or_text(cli, tmp_path, trained, text):
    source = text / "dev/en.txt"
    cli("pack", "--tokenizer", trained("bpe"), "--input", source, "--output", "s")
    lines = read_lines(source)
    for name, given, message in [
        ("pa", lines, "another tokenizer"),
        ("bpe", lines[:-1], "contains 60 documents, but the source has 59"),
        ("bpe", [*lines[:-1], lines[-1] + "\u200b"], "\\u200b' came back as"),
    ]:
        path = write_lines(tmp_path / "a.txt", given)
        flags = ["--tokenizer", trained(name), "--input", path, "--shards", "s"]
        assert message in cli("roundtrip", *flags, status=1).out


@pytest.mark.parametrize("name", ["nfkc", "whitespace"])
def test_declared_loss_passes_unless_exact_is_asked(cli, tmp_path, trained, name):
    write_lines(tmp_path / "a.txt", ["a\tb，c", "same"])
    command = ["roundtrip", "--tokenizer", trained(name), "--input", "a.txt"]
    output = cli(*command).out
    assert "1 exact, 2 view_equal, 2 ids_stable" in output
    cli(*command, "--exact", status=1)


def test_bad_input_leaves_nothing(refused, tmp_path, trained):
    write_lines(tmp_path / "a.jsonl", ['{"text": "a <eos>"}'])
    write_lines(tmp_path / "empty.txt", [""])
    command = ["pack", "--tokenizer", trained("bpe"), "--output", "s", "--input"]
    assert "<eos>" in refused(*command, "a.jsonl", "--allowed-special", "none_raise")
    assert "no text in empty.txt" in refused(*command, "empty.txt")


def test_encode_and_decode(cli, refused, tmp_path, trained):
    text, flags = " a\r\n\0 中\n".encode(), ["--tokenizer", str(trained("unigram"))]
    decimal = subprocess.check_output([*TOKGATE, "encode", *flags], input=text)
    assert subprocess.check_output([*TOKGATE, "decode", *flags], input=decimal) == text
    (tmp_path / "a.txt").write_bytes(text)
    cli("encode", *flags, "--input", "a.txt", "--output", "ids")
    assert np.fromfile("ids", "<u2").tolist() == [int(word) for word in decimal.split()]
    assert "do not fit dtype uint8" in refused(
        "encode", *flags, "--input", "a.txt", "--output", "x", "--dtype", "uint8"
    )
    (tmp_path / "odd").write_bytes(b"abc")
    assert "not a multiple of the size of a uint16" in refused(
        "decode", *flags, "--input", "odd", "--output", "x"
    )


def test_a_short_shard_is_folded_in_or_warned_of(cli, refused, tmp_path):
    write_lines(tmp_path / "a.txt", ["a", "b" * 60, *["c" * 8] * 11])
    regex_bpe_file(tmp_path / "t.json", specials=MARKERS)
    source = ["--tokenizer", "t.json", "--input", "a.txt"]
    command = ["pack", *source, "--output", "s", "--format", "llmc", "--shard-bytes", 1124]

    def sizes():
        return [shard.tokens for shard in read_manifest(tmp_path / "s").shards]

    assert "has 3 tokens, but llm.c aborts" in cli(*command).err
    assert sizes() == [3, 62, 50, 50, 10]
    assert "llm.c" not in cli(*command, "--min-shard-tokens", 11).err
    assert sizes() == [65, 50, 60]
    cli("roundtrip", *source, "--shards", "s")
    assert "only 175 tokens" in refused(*command, "--min-shard-tokens", 176)


def test_a_pipe_is_packed_whole_beside_a_holdout(tmp_path, trained, text):
    command = shlex.join([*TOKGATE, "pack", "--tokenizer", str(trained("bpe")), "--holdout", "0.2"])
    one, other = text / "dev/en.txt", text / "dev/ar.txt"
    call(tmp_path, ["bash", "-c", f"{command} --output s --input {one} <(cat {other})"])
    assert (
        len(tokgate.read_shards(tmp_path / "s")) + len(tokgate.read_shards(tmp_path / "s/val"))
        == 120
    )


def test_a_flag_that_would_do_nothing_is_refused(tiny, refused):
    for flag, value in ("--field", "text"), ("--delimiter", ";"), ("--on-bad-record", "skip"):
        assert f"{flag} does nothing for a.txt" in tiny(flag, value, run=refused)


def test_files_reach_the_parser_as_one_word():
    words = ["pack", "--input", "a b", "c", "--seed", "1", "--allowed-special", "<a>", "<b>"]
    assert with_paths_joined(words) == [*words[:2], "a b\0c", *words[4:]]

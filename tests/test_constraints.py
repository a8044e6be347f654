"""Constraints on pieces. test_engine.py compares the constrained engine with its slow twin."""

import json
import sysconfig
from pathlib import Path

import pytest
import regex

import tokgate
from sampletext import STUDY, read_lines, write_documents, write_lines
from tokgate.numerics.statistics import gini
from tokgate.text.pieces import is_aligned, joins_punctuation, text_of
from trainers import NTREX

SIXTEEN = ["eng", "deu", "fra", "spa", "rus", "arb", "hin", "ben"]
SIXTEEN += ["tam", "tha", "lao", "mya", "khm", "zho-CN", "jpn", "kor"]
LIMITS = ["--max-piece-length", 4, "--forbid", "^ [a-m]", "[aeiou]{2}"]


def learnt(folder, first=0):
    tokenizer = tokgate.load(folder)
    ids = set(range(first, tokenizer.vocab_size)) - tokenizer.special_names.keys()
    return [text_of(tokenizer.piece_bytes(index)) for index in ids]


def violations(pieces):
    too_long = [piece for piece in pieces if len(piece) > 4]
    return too_long, [piece for piece in pieces if regex.search("^ [a-m]|[aeiou]{2}", piece)]


@pytest.mark.parametrize(
    "flavor", ["bpe", "bpe --superwords 0.3", "pa", "unigram --engine native", "pa_unigram"]
)
def test_each_trainer_honours_the_limits(cli, text, flavor):
    command = ["train", *flavor.split(), "--input", *(text / f"train/{n}.txt" for n in STUDY)]
    command += ["--dev", *(text / f"dev/{n}.txt" for n in STUDY)] if flavor[0] == "p" else []
    cli(*command, "--vocab-size", 700, "--output", "free")
    cli(*command, "--vocab-size", 700, "--output", "t", *LIMITS)
    assert all(violations(learnt("free")))
    assert violations(learnt("t")) == ([], [])
    tokenizer, lines = tokgate.load("t"), read_lines(text / "eval/en.txt")
    assert (tokenizer.vocab_size, tokenizer.unreachable_ids()) == (700, [])
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_batch(lines)] == lines


@pytest.mark.parametrize(
    ("base", "method"),
    [*((name, "continue") for name in ("bpe", "sp_bpe", "unigram")), ("unigram", "harvest")],
)
def test_each_extension_honours_the_limits(cli, refused, text, trained, base, method):
    command = ["extend", "--tokenizer", trained(base), "--input", text / "train/no.txt"]
    command += ["--method", method, "--add", 60]
    cli(*command, "--output", "free")
    cli(*command, "--output", "t", *LIMITS)
    assert any(violations(learnt("free", 700)))
    assert violations(learnt("t", 700)) == ([], [])
    assert tokgate.load("t").vocab_size == 760
    line = refused(*command, "--output", "u", "--max-piece-length", 1)
    assert regex.search(r"only \d+ new pieces .* `max_piece_length: 1` ruled out \d", line)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ([], ["f", "(x", "):\n", "é", "。\n", "a_b", "'s"]),
        (["--keep-apart", "newlines"], ["f", "(x", "):", "\n", "é", "。", "\n", "a_b", "'s"]),
        (
            ["--keep-apart", "punctuation"],
            ["f", "(", "x", "):", "\n", "é", "。", "\n", "a_b", "'s"],
        ),
    ],
)
def test_keep_apart_by_hand(cli, tmp_path, setting, expected):
    source = write_documents(tmp_path / "a.jsonl", ["".join(expected)])
    split = r"regex:\(x|\):\n|。\n|a_b|'s|."
    command = ["train", "bpe", "--input", source, "--documents", "--split", split, *setting]
    error = cli(*command, "--output", "t", "--vocab-size", 999, status=1).err
    cli(*command, "--output", "t", "--vocab-size", error.split("run out at ")[1].split()[0])
    tokenizer = tokgate.load("t")
    assert [tokenizer.decode([i]) for i in tokenizer.encode("".join(expected))] == expected


def test_what_counts_as_aligned_and_as_punctuation():
    aligned = [b"\x80", b"\xe0", b"\xe0\xb8", b"\xf0\x9f\x98", "aก".encode()]
    crossing = [b"\xb8\x81", b" \xe0", b"\x81a", b"\xe0\xb8\x81\xe0", b"\xe0\xb8\xe0"]
    assert all(map(is_aligned, aligned)) and not any(map(is_aligned, crossing))
    assert all(map(joins_punctuation, [".a", "a€", "中。", "a\n+"]))
    assert not any(map(joins_punctuation, ["l’a", "ཀ་", "_a", "1.", "❤️", " a"]))


def test_too_few_pieces_names_the_constraint_and_the_counts(refused, tmp_path):
    write_lines(tmp_path / "a.txt", ["abcd"] * 9)
    flags = ["--input", "a.txt", "--output", "t", "--vocab-size", 270]
    line = refused("train", "bpe", *flags, "--max-piece-length", 2, "--forbid", "cd")
    assert "run out at 261 pieces" in line  # ab; then cd and abc are refused
    assert "`forbid: cd` ruled out 1 and `max_piece_length: 2` ruled out 1" in line
    line = refused("train", "unigram", "--engine", "native", *flags, "--max-piece-length", 1)
    assert "works is 265; of the candidate pieces, `max_piece_length: 1` ruled out 4" in line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sp_bpe --forbid a", "--forbid does not apply to sp_bpe"),
        ("unigram --max-piece-length 4", "`max_piece_length` needs `engine: native`"),
        ("unigram --engine native --keep-apart newlines", "--keep-apart does not apply"),
        ("pa_unigram --no-whole-characters", "--no-whole-characters does not apply"),
        ("pa --trainer x --split gpt2 --whole-characters", "`whole_characters` cannot be passed"),
        ("pa --trainer x --split gpt2 --forbid a", "`forbid` cannot be passed"),
        ("bpe --forbid (", "forbid.0: the pattern does not compile"),
        ("bpe --forbid ␣the", "write a space as a space"),
        ("bpe --forbid a*", "matches empty text"),
        ("bpe --max-piece-length 0", "max_piece_length"),
    ],
)
def test_a_constraint_that_cannot_be_honoured_is_refused(refused, text, words, message):
    flags = ["--input", text / "train/en.txt", "--output", "t", "--vocab-size", 300]
    assert message in refused("train", *words.split(), *flags)


def test_an_extension_keeps_characters_whole_if_its_base_does(cli, text, trained):
    def extended(base, language, output):
        flags = ["--input", text / f"train/{language}.txt", "--add", 60, "--output", output]
        cli("extend", "--tokenizer", base, *flags)
        return tokgate.load(output).pieces[-60:]

    assert not all(map(is_aligned, extended(trained("o200k"), "zh", "free")))
    extended(trained("bpe"), "no", "once")
    copy = tokgate.load("once")
    assert b'"whole_characters": true' in copy.import_metadata_files()["meta.json"]
    assert all(map(is_aligned, extended("once", "zh", "twice")))


def test_the_default_split_gives_way_to_groups_of_digits(cli, tmp_path, text):
    flags = ["--input", text / "train/en.txt", "--output", "t", "--vocab-size", 300]
    for digits, split in ("single", "qwen35"), ("three", "o200k"):
        cli("train", "bpe", *flags, "--digits", digits)
        settings = json.loads((tmp_path / "t/meta.json").read_text())["settings"]
        assert (settings["split"], settings["whole_characters"]) == (split, True)


def on_sixteen_languages(cli, flavor, *flags):
    def files(split):
        return [NTREX / split / f"{language}.txt" for language in SIXTEEN]

    flags += ("--dev", *files("dev")) if flavor == "pa" else ()
    cli("train", flavor, "--input", *files("train"), "--vocab-size", 32768, "--output", "t", *flags)
    tokenizer = tokgate.load("t")
    return [len(tokenizer.encode_flat(p.read_text().splitlines()).ids) for p in files("eval")]


@pytest.mark.shared
def test_whole_characters_save_tokens_on_ntrex(cli):
    free, whole = (on_sixteen_languages(cli, "bpe", *f) for f in (["--no-whole-characters"], []))
    assert all(map(is_aligned, tokgate.load("t").pieces))
    assert sum(whole) <= 0.975 * sum(free)
    assert whole[SIXTEEN.index("tha")] <= 0.9 * free[SIXTEEN.index("tha")]
    free, whole = (on_sixteen_languages(cli, "pa", *f) for f in (["--no-whole-characters"], []))
    assert gini(whole) <= gini(free)


@pytest.mark.shared
@pytest.mark.peers
@pytest.mark.llama
@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--keep-apart", "punctuation", *LIMITS], marks=pytest.mark.long)]
)
@pytest.mark.parametrize("splits", ["eval", pytest.param("*", marks=pytest.mark.long)])
def test_three_runtimes_give_the_same_ids(cli, tmp_path, splits, flags):
    on_sixteen_languages(cli, "bpe", *flags)
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = write_documents(tmp_path / "code.jsonl", [path.read_text() for path in sources])
    for form, name in ("transformers", "hf"), ("tiktoken", "t.tiktoken"), ("gguf", "t.gguf"):
        cli("export", "--tokenizer", "t", "--format", form, "--output", name)
        texts = [code, *NTREX.glob(f"{splits}/*.txt")]
        cli("verify", "--tokenizer", "t", "--against", name, "--input", *texts)

"""`documents`, `digits`, `shares` and `reserved_tokens`, through the commands."""

import base64
import json
import re
from collections import Counter

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

import tokgate
from sampletext import awkward_text, programs, write_documents
from tokgate.storage.tables import read_table
from tokgate.tokenizer.formats.byte_level import DIGIT_PATTERNS, DIGITS, PATTERNS
from tokgate.train.words import count_words, with_digits_apart

HELD = [*programs(5, "held"), "x=1234567 ²³ ٣٣٣٣ 20\r\n\r\n\t2024a\0\n"]
FLAVORS = {
    "bpe": ["bpe"],
    "gpt2": ["bpe", "--split", "gpt2"],
    "none": ["bpe", "--split", "none"],
    "regex": ["bpe", "--split", r"regex:\w+|\s+"],
    "pa": ["pa", "--ratio", 1],
    "native": ["unigram", "--engine", "native"],
    "unigram": ["unigram"],
    "sp_bpe": ["sp_bpe"],
}


@pytest.fixture
def train(cli, tmp_path):
    write_documents(tmp_path / "code.jsonl", programs(150, "train"))

    def run(flavor, *flags):
        words = [*FLAVORS[flavor], "--input", "code.jsonl", "--vocab-size", 420, *flags]
        cli("train", *words, "--output", "t")
        return tokgate.load(tmp_path / "t")

    return run


def pieces(tokenizer):
    ordinary = (p for i, p in enumerate(tokenizer.pieces) if i not in tokenizer.special_names)
    return [piece.decode(errors="replace") for piece in ordinary]


@pytest.mark.interface
@pytest.mark.parametrize("flavor", FLAVORS)
def test_all_three_at_once(train, cli, tmp_path, flavor):
    flags = ["--digits", "single", "--reserved-tokens", 2, "--special-tokens", "<user>"]
    tokenizer = train(flavor, "--documents", *flags)
    assert tokenizer.vocab_size == 420
    assert [tokenizer.special_names[i] for i in (4, 5, 6)] == [
        "<user>",
        "<reserved_0>",
        "<reserved_1>",
    ]
    assert not [piece for piece in pieces(tokenizer) if len(piece) > 1 and re.search(r"\d", piece)]
    assert any("\n" in piece for piece in pieces(tokenizer) if len(piece) > 1)
    assert tokenizer.lossless
    cli("export", "--tokenizer", "t", "--format", "transformers", "--output", "e")
    exported = tokgate.load(tmp_path / "e/tokenizer.json")  # as the tokenizers library reads it
    for document in HELD:
        ids = tokenizer.encode(document)
        assert tokenizer.decode(ids) == document
        assert exported.encode(document) == ids


@pytest.mark.parametrize("flavor", ["bpe", "native"])
def test_whole_documents_need_fewer_tokens(train, flavor):
    by_line, whole = (
        len(train(flavor, *flags).encode_flat(HELD).ids) for flags in ([], ["--documents"])
    )
    assert whole < 0.95 * by_line


@pytest.mark.parametrize("base", ["bpe", "native", "sp_bpe"])
def test_an_extension_takes_documents_and_reserved_tokens(cli, trained, tmp_path, base):
    write_documents(tmp_path / "code.jsonl", programs(150, "train"))
    flags = ["--input", "code.jsonl", "--documents", "--reserved-tokens", 2, "--add", 40]
    cli("extend", "--tokenizer", trained(base), *flags, "--output", "t")
    tokenizer = tokgate.load(tmp_path / "t")
    assert (tokenizer.vocab_size, tokenizer.special_tokens["<reserved_1>"]) == (740, 701)
    assert any("\n" in piece for piece in pieces(tokenizer) if len(piece) > 1)
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_batch(HELD)] == HELD


@pytest.mark.parametrize("flavor", ["bpe", "native"])
def test_other_scripts_digits_are_cut_too(cli, tmp_path, flavor):
    write_documents(tmp_path / "a.jsonl", [f"{text} २०१८ ۱۳۹۷" for text in programs(150, "train")])
    flags = ["--input", "a.jsonl", "--vocab-size", 420, "--digits", "single", "--output", "t"]
    cli("train", *FLAVORS[flavor], *flags)
    assert not [p for p in pieces(tokgate.load("t")) if len(p) > 1 and re.search(r"\d", p)]


def test_threes_are_cut_from_the_left_by_tiktoken_too(train, cli, tmp_path):
    import tiktoken

    tokenizer = train("gpt2", "--digits", "three", "--documents")
    cli("export", "--tokenizer", "t", "--format", "tiktoken", "--output", "ranks")
    lines = map(str.split, (tmp_path / "ranks").read_text().splitlines())
    ranks = {base64.b64decode(piece): int(rank) for piece, rank in lines}
    given = json.loads((tmp_path / "ranks.json").read_text())
    theirs = tiktoken.Encoding("t", mergeable_ranks=ranks, **given)
    assert theirs.encode_batch(HELD) == tokenizer.encode_batch(HELD)
    assert [tokenizer.piece_bytes(i) for i in tokenizer.encode(" 12345")] == [b" ", b"123", b"45"]


@settings(max_examples=60)
@given(st.lists(awkward_text | st.from_regex(r" ?[0-9]{1,8}", fullmatch=True)).map("".join))
@pytest.mark.parametrize(("split", "digits"), DIGIT_PATTERNS)
def test_training_cuts_digits_where_the_stored_pattern_does(split, digits, text):
    text = text.replace("\0", "")
    [words] = count_words([[text + "\0"]], split, False, 1)
    words = with_digits_apart(words, DIGITS[digits])
    spans = zip(words.bounds[:-1], words.bounds[1:], words.counts, strict=True)
    found = {words.symbols[a:b].tobytes().decode(): count for a, b, count in spans}
    assert found == Counter(regex.findall(DIGIT_PATTERNS[split, digits], text))
    assert DIGIT_PATTERNS[split, "single"] != PATTERNS[split] or split == "qwen35"


@pytest.fixture
def with_code(text, tmp_path):
    write_documents(tmp_path / "code.jsonl", programs(150, "train"))
    inputs = [text / "train/ar.txt", "code.jsonl", text / "train/zh.txt"]
    dev = [text / "dev/ar.txt", text / "dev/zh.txt"]
    return ["--input", *inputs, "--dev", *dev, "--vocab-size", 660, "--output", "t"]


def test_a_share_of_the_picks_is_kept_all_along(cli, with_code, tmp_path):
    cli("train", "pa", *with_code, "--shares", "code=0.15")
    trace = read_table(tmp_path / "t/trace.parquet")
    winners = [row["language"] for row in trace]
    assert [winners[:n].count("code") for n in (20, 100, 400)] == [3, 15, 60]
    assert trace[-1]["length_ar"] == pytest.approx(trace[-1]["length_zh"], rel=0.05)


def test_a_larger_share_of_the_weight_makes_code_cheaper(cli, with_code, tmp_path):
    costs = []
    for share in 0.02, 0.6:
        cli("train", "pa_unigram", *with_code, "--shares", f"code={share}")
        costs.append(len(tokgate.load(tmp_path / "t").encode_flat(HELD).ids))
    assert costs[1] < 0.9 * costs[0]


def test_refusals(refused, with_code, text):
    assert "'cod'" in refused("train", "pa", *with_code, "--shares", "cod=0.1")
    assert "one --dev file for each" in refused("train", "pa", *with_code)
    plain = ["train", "bpe", "--input", text / "train/en.txt", "--vocab-size", 300, "--output", "t"]
    assert "each line is a document" in refused(*plain, "--documents")
    twice = ["--reserved-tokens", 1, "--special-tokens", "<reserved_0>"]
    assert "is one of the `reserved_tokens`" in refused(*plain, *twice)

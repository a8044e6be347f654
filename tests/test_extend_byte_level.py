"""Extending byte-level BPE."""

import json
import re
from collections import Counter
from itertools import pairwise

import pytest

import tokgate
from real_tokenizers import HUB, model_folder, write_files
from sampletext import read_lines, write_lines
from tokgate.text.pieces import is_aligned
from tokgate.tokenizer.formats.byte_level import LLAMA3_PATTERN
from tokgate.tokenizer.formats.components import added_token, bpe_document, split_step
from tokgate.train.extension.byte_level import PreTokenizer
from tokgate.train.extension.resplitting import with_marks
from trainers import NTREX

pytestmark = pytest.mark.interface


@pytest.fixture
def intricate(tmp_path, trained):
    """A normaliser, several split steps, whole words, and added tokens after the vocabulary."""
    document = json.loads((trained("pa") / "tokenizer.json").read_text())
    digits = {"type": "Digits", "individual_digits": True}
    splits = [digits, split_step(LLAMA3_PATTERN), document["decoder"]]
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splits}
    document["normalizer"] = {"type": "NFC"}
    document["model"]["ignore_merges"] = True
    document["added_tokens"] += [added_token("<far>", 700), added_token("жж", 701, special=False)]
    return write_files(tmp_path / "base", {"tokenizer.json": document})


def words_of(document, text):
    words = PreTokenizer(document, "").of_texts([[text]])
    return {
        bytes(words.symbols[a:b]).decode(): n
        for (a, b), n in zip(words.spans, words.counts, strict=True)
    }


def test_words_are_the_librarys(intricate):
    found = words_of(tokgate.load(intricate).document, "e\u0301 12 aжжb<far> a")
    assert found == {"é": 1, " ": 1, "1": 1, "2": 1, " a": 2, "b": 1, "<far": 1, ">": 1}


def test_marks_join_letters_and_nothing_else():
    before = bpe_document([], [], "gpt2")
    after = with_marks(before, "")
    assert [*words_of(before, "हिंदी")] == ["ह", "िं", "द", "ी"]
    assert [*words_of(after, "हिंदी में")] == ["हिंदी", " में"]
    assert words_of(after, "a ❤️ 1\u20e3 it's") == words_of(before, "a ❤️ 1\u20e3 it's")
    assert with_marks(o200k := bpe_document([], [], "o200k"), "") == o200k


def test_each_merge_is_the_most_frequent_pair_left(cli, tmp_path, trained, text):
    source = text / "dev/nan.txt"
    cli("extend", "--tokenizer", trained("pa"), "--input", source, "--add", 40, "--output", "new")
    base, new = tokgate.load(trained("pa")), tokgate.load("new")
    words = [word for line in read_lines(source) for word in re.findall(r" ?\w+|\.", line)]
    cuts = base.encode_batch(words)
    for left, right, made in new.merges()[-40:]:
        counts = Counter(pair for cut in cuts for pair in pairwise(cut))
        allowed = (pair for pair in counts if is_aligned(new.pieces[pair[0]] + new.pieces[pair[1]]))
        assert counts[left, right] == max(map(counts.get, allowed))
        for cut in cuts:
            while (left, right) in (pairs := list(pairwise(cut))):
                at = pairs.index((left, right))
                cut[at : at + 2] = [made]
    assert new.encode_batch(words) == cuts
    assert new.lossless


def test_every_id_stays_and_protected_text_keeps_its_cut(cli, tmp_path, intricate, text):
    english = read_lines(text / "train/en.txt")
    command = ["extend", "--tokenizer", intricate, "--add", 200, "--output", "new", "--input"]
    command += [text / "train/no.txt", text / "train/nan.txt", text / "dev/en.txt"]
    base = tokgate.load(intricate)
    for flags, same in ([], False), (["--protect", text / "train/en.txt"], True):
        printed = cli(*command, "--special-tokens", "<süß>", "<far>", *flags).out
        new = tokgate.load("new")
        assert "0 of 200 new pieces are unreachable" in printed
        assert new.pieces[:703] == [*base.pieces, "<süß>".encode()]
        assert new.encode("<far>жж<süß>", allowed_special="all") == [700, 701, 702]
        assert (new.encode_batch(english) == base.encode_batch(english)) == same


def test_what_a_byte_level_base_refuses(cli, refused, tmp_path, trained):
    source = write_lines(tmp_path / "a.txt", ["жук жужжит"])
    command = ["extend", "--tokenizer", trained("pa"), "--input", source]
    assert "--output FOLDER" in refused(*command, "--add", 1)
    command += ["--output", "new", "--add"]
    cli(*command, re.search(r"add (\d+) \(size", refused(*command, 500))[1])
    assert "SentencePiece bases" in refused(*command, 1, "--method", "harvest")
    marked = write_lines(tmp_path / "marked.txt", ["plain", "e\u0301"])
    joined = bpe_document([], [("e", "Ì")], "gpt2")
    command[2] = write_files(tmp_path / "base", {"tokenizer.json": joined})
    assert "marked.txt cannot be" in refused(*command, 1, "--split", "marks", "--protect", marked)
    command[2] = trained("unigram")
    assert "is only for byte-level" in refused(*command, 1, "--split", "marks")


def eval_tokens(cli, base, language, *flags):
    source = NTREX / "train" / f"{language}.txt"
    command = ["extend", "--tokenizer", base, "--input", source, "--add", 1000, "--output", "new"]
    printed = cli(*command, *flags)
    assert "0 of 1000 new pieces are unreachable" in printed.out
    lines = read_lines(NTREX / "eval" / f"{language}.txt")
    tokens = sum(map(len, tokgate.load("new").encode_batch(lines)))
    return tokens, printed.err


@pytest.mark.shared
@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "language", "peer", "with_marks"),
    [
        ("gpt2", "hin", 29750, 17787),
        ("gpt2", "tam", 45786, 20718),
        ("gpt2", "amh", 17272, None),
        ("smollm2", "tam", 46104, 21013),
        ("smollm2", "deu", 15196, None),
    ],
)
@pytest.mark.long
def test_as_few_tokens_as_the_peer(cli, name, language, peer, with_marks):
    """The figures are taidopurason/tokenizer-extension's, on the same text."""
    tokens, messages = eval_tokens(cli, HUB[name], language)
    assert tokens <= 1.01 * peer
    assert ("--split marks" in messages) == bool(with_marks)
    joined = with_marks and eval_tokens(cli, HUB[name], language, "--split", "marks")[0]
    print(name, language, tokens, joined)
    assert not with_marks or joined <= 1.01 * with_marks


@pytest.mark.shared
@pytest.mark.peers
def test_llama3(cli, tmp_path):
    from transformers import AutoTokenizer

    eval_tokens(cli, model_folder("llama3", tmp_path / "base"), "tam", "--split", "marks")
    ours, theirs = tokgate.load("new"), AutoTokenizer.from_pretrained("./new")
    lines = read_lines(NTREX / "eval/tam.txt")
    assert theirs(lines)["input_ids"] == ours.encode_batch(lines)
    assert (len(theirs), theirs.eos_token_id, bool(theirs.chat_template)) == (129002, 128001, True)

"""BPE whose last merges may cross spaces."""

from collections import Counter
from itertools import pairwise

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import tokgate
from sampletext import (
    AWKWARD,
    STUDY,
    awkward_text,
    programs,
    read_lines,
    write_documents,
    write_lines,
)
from tokgate.storage.tables import read_table
from tokgate.text.sampling import sampled_blocks
from tokgate.tokenizer.formats.byte_level import PATTERNS
from tokgate.train import bpe
from tokgate.train.words import count_words


@pytest.mark.parametrize("name", ["superwords", "superwords, single digits"])
@given(text=st.lists(awkward_text | st.sampled_from(["!!", "  ", " ?", "1234"])).map("".join))
def test_the_scanner_splits_as_the_pattern_does(name, text):
    text = text.replace("\0", "")
    [words] = count_words([[f"{text}\0"]], name, False, 1)
    found = zip(words.spans, words.counts.tolist(), strict=True)
    counts = {words.symbols[start:end].tobytes().decode(): count for (start, end), count in found}
    assert counts == Counter(filter(None, regex.split(f"({PATTERNS[name]})", text)))


@pytest.fixture
def train(cli, text):
    def of(flavor, *flags, output="t"):
        flags = "--input", *(text / f"train/{name}.txt" for name in STUDY), *flags
        flags += ("--dev", *(text / f"dev/{n}.txt" for n in STUDY)) if flavor == "pa" else ()
        cli("train", flavor, "--vocab-size", 2260, *flags, "--output", output)
        return tokgate.load(output)

    return of


@pytest.mark.parametrize("flavor", ["bpe", "pa"])
def test_only_the_last_merges_cross_spaces_on_any_threads(
    train, tmp_path, text, monkeypatch, flavor
):
    monkeypatch.setattr(bpe, "SUPERWORD_BYTES", 150_000)
    plain, new = train(flavor, output="plain"), train(flavor, "--superwords", 0.25, "--threads", 1)
    assert new.vocab_size == 2260 and new.lossless and not new.unreachable_ids()
    assert new.pieces[:1760] == plain.pieces[:1760]
    assert sum(len(piece.split()) > 1 for piece in new.pieces[1760:]) > 50
    assert train(flavor, "--superwords", 0.25, "--threads", 3, output="u").stored.files == (
        new.stored.files
    )
    assert all(new.decode(new.encode(each)) == each for each in [*AWKWARD, *programs(2, 0)])
    if flavor == "pa":
        last = read_table(tmp_path / "t/trace.parquet")[-1]
        for name in STUDY:
            ids = new.encode_batch(read_lines(text / f"dev/{name}.txt"))
            assert (last["merge"], last[f"length_{name}"]) == (2000, sum(map(len, ids)))


def test_each_superword_is_the_most_frequent_pair_that_is_allowed(cli, tmp_path):
    lines = ["a b c d e f"] * 9 + ["key: value"] * 8 + ["x y"] * 2
    flags = "--input", write_lines(tmp_path / "a.txt", lines), "--superwords", 0.3
    cli("train", "bpe", "--vocab-size", 278, *flags, "--output", "t")
    tokenizer = tokgate.load("t")
    pieces = [[*map(tokenizer.piece_bytes, ids)] for ids in tokenizer.encode_batch(lines[8:10])]
    assert max(len(piece.split()) for piece in tokenizer.pieces) == 4
    assert len(pieces[0]) == 2 and pieces[1] == [b"key:", b" value"]
    assert not any(a + b in tokenizer.pieces for own in pieces for a, b in pairwise(own))


def test_a_sample_has_whole_texts_and_its_share():
    blocks = ["".join(f"{block} {line}\n" for line in range(1000)) for block in range(10)]
    taken = list(sampled_blocks(blocks, 0.2, "superwords"))
    assert all(f"\n{part}" in f"\n{block}" for part, block in zip(taken, blocks, strict=True))
    assert sum(map(len, taken)) / sum(map(len, blocks)) == pytest.approx(0.2, abs=0.01)
    assert len({part.split()[1] for part in taken}) > 5


def test_tiktoken_gives_the_same_ids_and_llama_cpp_is_refused(cli, refused, train, text, tmp_path):
    train("pa", "--superwords", 0.3, "--split", "qwen35")
    cli("export", "--tokenizer", "t", "--format", "tiktoken", "--output", "ranks")
    files = [*text.glob("eval/*.txt"), write_documents(tmp_path / "code.jsonl", programs(9, 0))]
    cli("verify", "--tokenizer", "t", "--against", "ranks", "--input", *files)
    assert "superwords" in refused(
        "export", "--tokenizer", "t", "--format", "gguf", "--output", "g"
    )
    flags = "--superwords", 0.1, "--split", "none", "--vocab-size", 300, "--output", "u"
    assert "cannot follow" in refused("train", "bpe", "--input", files[0], *flags)


@pytest.mark.peers
def test_transformers_gives_the_same_ids(cli, train, text):
    train("bpe", "--superwords", 0.3)
    cli("export", "--tokenizer", "t", "--format", "transformers", "--output", "hf")
    cli("verify", "--tokenizer", "t", "--against", "hf", "--input", *text.glob("eval/*.txt"))

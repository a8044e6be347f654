"""vocabulary.parquet, the limit on fragments, and what the report says about both."""

import re
from collections import Counter
from dataclasses import replace
from html import unescape
from random import Random

import pytest

import tokgate
from projects import edited, new_project, rows, run_here, tiny_config
from sampletext import sentences, write_documents, write_lines
from tokgate.analysis import usage
from tokgate.storage.tables import grouped, read_table
from trainers import plain, regex_bpe_file

PHRASE = "thisphraseisrepeatedineverylineofthelog"
PLANTED = [
    *(f"{number % 7} login by jsmithqx from the office" for number in range(300)),
    *(f"{word} {PHRASE} 食べる aбв" for word in sentences("en", 300, "planted")),
]


def thai(count, seed):
    random = Random(seed)
    letters = [chr(code) for code in (*range(0xE01, 0xE2F), *range(0xE40, 0xE45))]
    return ["".join(random.choices(letters, k=20)) for _ in range(count)]


@pytest.fixture(scope="module")
def study(tmp_path_factory, text, trained):
    tokenizers = {
        "t": {"flavor": "bpe", "corpus": "c", "split": "o200k", "whole_characters": False},
        "clean": {"flavor": "bpe", "corpus": "c", "forbid": "jsm", "max_piece_length": 16},
        "more": {"flavor": "extend", "base": "theirs", "corpus": "c", "add": 40, "protect": []},
        "theirs": {"flavor": "import", "path": str(trained("bpe"))},
    }
    corpora = {"c": {"mixture": "weights", "weights": {"en": 3, "zh": 1}, "bytes": "80kB"}}
    config = edited(tiny_config(), tokenizers=tokenizers, corpora=corpora, datasets={})
    config = edited(config, languages=["en", "zh"], vocab_size=700, gate__max_byte_token_share=0.1)
    folder = new_project(tmp_path_factory.mktemp("study"), text, config)
    write_lines(folder / "data/train/en.txt", PLANTED)
    write_lines(folder / "data/train/zh.txt", thai(400, 0))
    write_lines(folder / "data/eval/zh.txt", thai(80, 1))
    run_here(folder, "report")
    return folder


def flagged(table, flag):
    return [row["piece"] for row in table if flag in row["flags"]]


def test_every_piece_has_its_count_and_its_flags(study):
    table = grouped(rows(study, "vocabulary"), "tokenizer")
    assert {name: len(own) for name, own in table.items()} == {
        "t": 700,
        "clean": 700,
        "more": 740,
        "theirs": 700,
    }
    tokenizer = tokgate.load(study / "results/tokenizers/t")
    lines = [
        line for p in study.glob("results/corpora/c/*.txt") for line in p.read_text().splitlines()
    ]
    counts = Counter(tokenizer.encode_flat(lines).ids.tolist())
    assert [row["count"] for row in table["t"]] == [counts[index] for index in range(700)]
    assert sorted(flagged(table["t"], "narrow")) == [
        " by",
        " from",
        " jsmithqx",
        " login",
        " office",
        " the",
    ]
    assert f" {PHRASE}" in flagged(table["t"], "long")
    assert flagged(table["t"], "mixed_scripts")[-1] == " aбв"
    [japanese] = [row for row in table["t"] if row["piece"] == " 食べる"]
    assert (japanese["script"], japanese["characters"], japanese["flags"]) == ("Japanese", 4, [])
    assert all(row["count"] == 0 for row in table["t"] if "unused" in row["flags"])
    assert flagged(table["t"], "unused") and flagged(table["t"], "partial")
    assert not [row for row in table["clean"] if "jsm" in row["piece"] or "long" in row["flags"]]
    assert {row["count"] for row in table["theirs"]} == {None}
    assert not flagged(table["more"][:700], "unused")


def test_the_gate_limits_fragments(study):
    checks = [row for row in rows(study, "gate") if row["check"] == "byte_token_share"]
    outcomes = {row["tokenizer"]: row["passed"] for row in checks if row["language"] == "zh"}
    assert (outcomes["t"], outcomes["clean"], outcomes["theirs"]) == (False, True, None)


def test_the_report_points_out_fragments_and_shows_flagged_pieces(study):
    page = (study / "results/report.html").read_text()
    sections = dict(re.findall(r'(?s)<section id="(\w+)"(.*?)</section>', page))
    words = {name: unescape(re.sub("<[^>]*>", "", html)) for name, html in sections.items()}
    assert re.search(r": t \(\d+% in zh\). Set whole_characters: true", words["fragments"])
    assert "␣jsmithqx" in words["flagged"]
    assert "Thai" in words["vocabulary"]
    assert re.search("(?s)Gate failed.*Which tokenizer.*What is wrong with clean", words["verdict"])
    assert "Not checked" not in words["verdict"]
    assert "`" not in words["verdict"] + words["reasons"] + words["runtimes"]
    assert re.findall('href="#([a-z]+)"', page.partition("<nav")[2]) == list(sections)[1:]
    assert "theirs" not in sections["tokenizers"].partition("</figure>")[0].partition("<figure>")[2]


def test_lines_are_counted_within_documents_and_across_batches(trained, tmp_path):
    tokenizer = tokgate.load(regex_bpe_file(tmp_path / "bytes.json", [(10, 10)]))
    documents = [["a1\n\nb x\na22", "b y\nc"], ["b z\n\n\na3 a\nb w"]]
    files = [write_documents(tmp_path / f"{n}.jsonl", each) for n, each in enumerate(documents)]
    found = usage.count_usage(tokenizer, [replace(plain(p), whole=True) for p in files], 2)
    assert found.counts[list(b"abcxw")].tolist() == [4, 4, 1, 1, 1]
    assert found.lines[list(b"abcxw")].tolist() == [2, 4, 1, 1, 1]


def test_a_large_corpus_is_sampled(trained, text, monkeypatch):
    tokenizer, files = tokgate.load(trained("bpe")), [plain(text / "train/en.txt")]
    whole = usage.count_usage(tokenizer, files, 1).counts.sum()
    monkeypatch.setattr(usage, "BYTES_PER_PIECE", files[0].size / 700 / 4)
    assert usage.count_usage(tokenizer, files, 1).counts.sum() == pytest.approx(whole / 4, rel=0.1)


@pytest.mark.parametrize("flag", ["--parallel", "--domain"])
def test_compare_lists_other_peoples_pieces(cli, tmp_path, flag):
    write_lines(tmp_path / "en.txt", ["a b"])
    regex_bpe_file(tmp_path / "t.json", [(58, 10), (0xB8, 0x81), (10, 32)])
    source = "{lang}.txt" if flag == "--parallel" else "en.txt"
    cli("compare", "--tokenizer", "t.json", flag, source, "--output", "out")
    found = [
        (r["piece"], r["flags"], r["count"])
        for r in read_table(tmp_path / "out/vocabulary.parquet")
    ]
    assert found[256:] == [
        (":\n", ["joins_newline"], None),
        (r"\xb8\x81", ["partial"], None),
        ("\n ", [], None),
    ]

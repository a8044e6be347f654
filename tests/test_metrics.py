import math

import pytest

import tokgate
from sampletext import read_lines, sentences, write_lines
from tokgate.analysis.diagnostics import rare_pieces
from tokgate.analysis.extension import audit
from tokgate.analysis.measuring import measure
from tokgate.numerics.statistics import gini, renyi_efficiency
from tokgate.pack.reading.shards import count_ids
from tokgate.text.parallel import mismatches
from tokgate.tokenizer.formats.spm import appended, parse_model
from trainers import regex_bpe_file

# ab, " ab", the first two bytes of 中, é, aé, and two pieces that lose to ab: bc is fine, a+bc not.
MERGES = [
    (97, 98),
    (32, 256),
    (0xE4, 0xB8),
    (0xC3, 0xA9),
    (98, 99),
    (97, 260),
    (0xD0, 0xB6),
    (262, 97),
]
SENTENCES = {"en": ["ab ab", "é"], "zh": ["中文", "中 x"]}


@pytest.fixture
def tables(tmp_path):
    path = regex_bpe_file(tmp_path / "t.json", MERGES, {"<eos>": 264})
    return measure("t", tokgate.load(path), SENTENCES, ["en", "zh"])


def test_fertility_by_hand(tables):
    """en is ab| ab and é. zh is E4B8|AD|E6|96|87 and E4B8|AD| |x."""
    english, chinese = tables["fertility"]
    assert (english["tokens"], english["single_char_share"], english["split_char_share"]) == (
        3,
        1 / 3,
        0,
    )
    assert chinese == {
        "tokenizer": "t",
        "language": "zh",
        "study": True,
        "sentences": 2,
        "tokens": 9,
        "bytes_per_token": 11 / 9,
        "tokens_per_char": 9 / 5,
        "tokens_per_word": 3,
        "tokens_per_sentence": 4.5,
        "parity": 3,
        "byte_token_share": 7 / 9,
        "unk_rate": 0,
        "single_char_share": 2 / 9,
        "unique_tokens": 7,
        "split_char_share": 3 / 5,
        "chars_per_word": 5 / 3,
    }


def test_summary_by_hand(tables):
    [summary] = tables["summary"]
    entropy = math.log(2 * (2 / 12) ** 2.5 + 8 * (1 / 12) ** 2.5) / -1.5
    assert summary["renyi_efficiency"] == pytest.approx(entropy / math.log(265))
    assert (summary["gini"], summary["worst_over_best"]) == (0.25, 3)
    assert (summary["vocab_used"], summary["unreachable_pieces"]) == (10 / 265, 1)


def test_allocation_by_hand(tables):
    found = {
        row["script"]: (row["pieces"], row["multi_char_pieces"]) for row in tables["allocation"]
    }
    assert found == {
        "byte": (128, 0),
        "symbol": (76, 0),
        "Latin": (52 + 5, 4),
        "partial": (1, 0),
        "Cyrillic": (1, 0),
        "mixed": (1, 1),
        "special": (1, 0),
    }


def test_unknowns_and_languages_outside_the_study(tmp_path):
    tags = tokgate.load(write_lines(tmp_path / "vocab.txt", ["<unk>", "a"]))
    tables = measure("t", tags, {"en": ["aa", "a"], "xx": ["ab", "bbba"]}, ["en"])
    assert [row["unk_rate"] for row in tables["fertility"]] == [0, 4 / 6]
    assert tables["sentences"][1]["unks"] == [1, 3]
    assert tables["summary"][0]["gini"] == 0


def test_an_extensions_audit_by_hand(trained, tmp_path):
    """The base spells ж in two bytes. жж is scored too low ever to beat ж|ж."""
    model = appended(
        parse_model((trained("unigram") / "sp.model").read_bytes(), ""), {"ж": -5, "жж": -11}
    )
    (tmp_path / "x.model").write_bytes(model.SerializeToString())
    [row] = audit(
        tokgate.load(trained("unigram")),
        tokgate.load(tmp_path / "x.model"),
        {"ru": [["жж", "ю"]]},
        "ru",
    )
    assert (row["tokens_before"], row["tokens_after"], row["anchor_drift"]) == (8, 6, 0.5)
    assert (row["new_pieces"], row["new_pieces_used"], row["unreachable_pieces"]) == (2, 1, 1)


def test_gini():
    assert gini([5, 5, 5]) == 0
    assert gini([1, 2, 3]) == pytest.approx(2 / 9)


def test_renyi_efficiency_agrees_with_tokenization_scorer(trained, text):
    import tokenization_scorer

    tokenizer = tokgate.load(trained("bpe"))
    lines = read_lines(text / "eval/en.txt")
    tokens = [[str(i) for i in ids] for ids in tokenizer.encode_batch(lines)]
    theirs = tokenization_scorer.score(tokens, metric="renyi", power=2.5, vocab=700)
    ours = measure("t", tokenizer, {"en": lines}, ["en"])["summary"][0]["renyi_efficiency"]
    assert ours == pytest.approx(theirs)
    assert renyi_efficiency([3] * 8, 8) == pytest.approx(1)


def test_characters_that_fall_to_bytes_or_unknown(tables, tmp_path):
    found = [(row["language"], row["character"], row["count"]) for row in tables["fallbacks"]]
    assert found == [("zh", "中", 2), ("zh", "文", 1)]
    tags = tokgate.load(write_lines(tmp_path / "vocab.txt", ["<unk>", "a"]))
    rows = measure("t", tags, {"xx": ["abc", "bba"]}, ["xx"])["fallbacks"]
    assert [(r["character"], r["falls_to"], r["count"]) for r in rows] == [
        ("b", "unk", 3),
        ("c", "unk", 1),
    ]


def test_domains_and_awkward_text_by_hand(tmp_path, trained):
    tokenizer = tokgate.load(regex_bpe_file(tmp_path / "t.json", [(10, 10), (13, 10)]))
    tables = measure("t", tokenizer, SENTENCES, ["en"], domains={"code": ["a\n\nb", "é"]})
    [row] = tables["domains"]
    assert (row["documents"], row["bytes"], row["tokens"], row["bytes_per_token"]) == (2, 6, 5, 1.2)
    cuts = {row["kind"]: row for row in tables["cuts"]}
    assert cuts["CRLF"]["tokens"] == [*"one", "\r\n", *"two", "\r\n", "\r\n"]
    assert [row["exact"] for row in cuts.values()] == [True] * 4
    lossy = measure("t", tokgate.load(trained("nfkc")), SENTENCES, ["en"])["cuts"]
    assert {row["kind"] for row in lossy if not row["exact"]} >= {"CRLF", "indentation"}


def test_rare_pieces_are_those_that_the_shards_lack(cli, tmp_path):
    path = regex_bpe_file(tmp_path / "t.json", [*MERGES[:2], (120, 121)], {"<eos>": 259})
    write_lines(tmp_path / "text.txt", ["ab ab"])
    cli("pack", "--tokenizer", path, "--input", "text.txt", "--output", "shards")
    rows = rare_pieces(tokgate.load(path), count_ids([tmp_path / "shards"], 260))
    assert rows == [{"id": 258, "piece": "xy", "count": 0}]


def test_sides_that_are_copies_or_out_of_order_get_a_warning():
    english, arabic = (sentences(language, 60, 1) for language in ("en", "ar"))
    assert not list(mismatches({"en": english, "ar": arabic}))
    copied, shifted = mismatches({"en": english, "zh": english, "ar": arabic[1:] + arabic[:1]})
    assert copied == "60 of 60 sentences of zh are copies of en's"
    assert "the lengths of ar's sentences do not correlate with en's" in shifted

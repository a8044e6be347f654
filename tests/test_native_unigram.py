"""The native Unigram engine: against its plain twin, by hand, and as SentencePiece sees it."""

import json
import re
from collections import Counter
from random import Random

import numpy as np
import pytest
import sentencepiece
from hypothesis import example, given, settings
from hypothesis import strategies as st

import plain_unigram
import tokgate
from sampletext import AWKWARD, awkward_text, read_lines, sentences, write_lines
from tokgate.flavors import unigram
from tokgate.flavors.flavor import TrainingInputs
from tokgate.kernels.lattice import ONE, add_expected_counts, add_pruning_loss
from tokgate.numerics.statistics import gini
from tokgate.settings.fields import validate
from tokgate.settings.specials import BASE_SPECIALS
from tokgate.settings.unigram import NativeOptions
from tokgate.storage.tables import read_table
from tokgate.text import streams
from tokgate.tokenizer.formats.spm import NORMAL, parse_model, unreachable_pieces
from tokgate.train.constraints import Constraints
from tokgate.train.extension.base import Base
from tokgate.train.unigram import candidates, segments
from tokgate.train.unigram.counting import count_segments
from tokgate.train.unigram.seeds import seed
from tokgate.train.unigram.training import blank_model, filled_model, prepare, schedule
from trainers import NTREX, NTREX_STUDY, plain

BLANK = blank_model(BASE_SPECIALS, "identity", NativeOptions())
MIXED = [line for code in ("en", "ar", "zh") for line in sentences(code, 120, "twin")]


def counted(lines):
    return count_segments([["".join(line + "\n" for line in lines)]], BLANK, 1)[0]


def as_dict(words):
    cut = np.split(words.symbols, words.bounds[1:-1]) if len(words.counts) else []
    return {bytes(word).decode(): int(n) for word, n in zip(cut, words.counts, strict=True)}


def native(tmp_path, lines, size, threads=1, **more):
    given = {"flavor": "unigram", "engine": "native", "corpus": "c", "vocab_size": size, **more}
    inputs = TrainingInputs("t", {"all": [plain(write_lines(tmp_path / "a.txt", lines))]})
    return validate(unigram.Unigram, given).train(inputs, threads)["sp.model"]


def learnt(data):
    return {p.piece: p.score for p in parse_model(data, "").pieces if p.type == NORMAL}


@given(awkward_text)
@example("a" * 2500 + " " * 1030 + "b")
@example("ひら漢ーカ a1 \u0301a\u0301ж  x")
def test_segments_are_the_plain_ones(text):
    lines = re.sub(r"[\r\n<]", "", text).split("\t")
    expected = Counter(s for line in lines if line.strip() for s in plain_unigram.segments_of(line))
    assert as_dict(counted(lines)) == expected


@settings(max_examples=60)
@given(st.lists(st.text("aab  中", min_size=1, max_size=40).filter(str.strip), min_size=1))
def test_seeds_are_the_plain_ones(lines):
    laid_out = segments.lay_out({"text": counted(lines)}, 1)
    found = seed(laid_out, size=10**6, room=0, longest=16, constraints=Constraints(), threads=2)
    spelt = [piece.replace("▁", " ") for piece in found.scores()]
    weights = dict(zip(spelt, found.counts[1:] // 2**22, strict=True))
    longer = {piece: count for piece, count in weights.items() if len(piece) > 1}
    assert longer == plain_unigram.substrings(as_dict(counted(lines)), 4)


def noisy(seed):
    random = Random(seed)
    pieces = [piece for piece in AWKWARD if not set(piece) & set("\r\n<")]
    return ["".join(random.choices([*pieces, *"abc" * 9], k=12)) for _ in range(150)]


@pytest.mark.parametrize(("lines", "size"), [(MIXED, 500), (MIXED[::6], 620), (noisy(1), 340)])
def test_the_model_is_the_plain_one(tmp_path, lines, size):
    expected = filled_model(BLANK, plain_unigram.train(lines, size, len(BLANK.pieces)))
    found = learnt(native(tmp_path, lines, size))
    assert found == pytest.approx(learnt(expected.SerializeToString()), abs=1e-4)


def test_both_passes_by_hand():
    """` ab` has the cuts ▁|a|b, ▁a|b, ▁|ab and ▁ab, here in the proportions 1 : 2 : 4 : 8."""
    found = seed(
        segments.lay_out({"t": counted(["ab", "ac"] * 15)}, 1), 999, 0, 16, Constraints(), 1
    )
    pieces = ["", *found.scores()]
    chances = dict.fromkeys(pieces, 0.25) | {"▁a": 1 / 8, "ab": 1 / 4, "▁ab": 1 / 8}
    only_ab = np.array([15.0, 0.0])
    found.pieces["value"] = [chances[piece] for piece in pieces]
    uses = dict(zip(pieces, found.sums(add_expected_counts, only_ab) / ONE, strict=True))
    expected = {"▁": 5, "a": 1, "b": 3, "▁a": 2, "ab": 4, "▁ab": 8}
    assert {piece: n for piece, n in uses.items() if n} == pytest.approx(expected)
    found.pieces["value"] = np.log(found.pieces["value"])
    worth = dict(zip(pieces, found.sums(add_pruning_loss, only_ab) / ONE, strict=True))
    expected = {"▁ab": 15 * (1 + np.log(2) / 10)}  # ▁|ab is one token more, and half as likely
    assert {piece: n for piece, n in worth.items() if n} == pytest.approx(expected)


def test_expected_uses_cover_a_long_segment_exactly(tmp_path):
    """Its probability is far below what a float can hold."""
    line = "".join(Random(0).choices([chr(0x4E00 + i) for i in range(300)], k=1000))
    texts = {"zh": [plain(write_lines(tmp_path / "a.txt", [line, line[500:]]))]}
    found, _ = prepare(texts, BLANK, 700, Constraints(), 1)
    assert found.counts @ found.pieces["length"] / ONE == pytest.approx(1502, abs=0.01)


def test_the_schedule_ends_at_the_room():
    assert schedule(4000, 1000) == [2818, 1986, 1400, 1300, 1200, 1140, 1090, 1050, 1020, 1000]
    assert (schedule(1030, 1000), schedule(1000, 1000)) == ([1020, 1000], [])
    assert schedule(9, 0)[-1] == 0


def test_threads_and_the_order_of_lines_change_nothing(tmp_path, monkeypatch):
    alone = native(tmp_path, MIXED, 600)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 500)
    monkeypatch.setattr(candidates, "POSITIONS_PER_TASK", 100)
    assert native(tmp_path, MIXED, 600, threads=3) == alone
    assert native(tmp_path, [*MIXED[::-1], "", " \t"], 600, threads=7) == alone


@pytest.mark.parametrize("normalization", ["identity", "nmt_nfkc"])
def test_every_piece_is_reachable_and_one_that_sentencepiece_allows(tmp_path, normalization):
    lines = [*noisy(2), *["ａ\u0301 ﬁ ｶﾞ ｅ\u0301x     y"] * 9]
    model = parse_model(native(tmp_path, lines, 800, normalization=normalization), "")
    assert len(model.pieces) == 800
    assert not unreachable_pieces(model)
    rules = Base(model)
    rules.known = set()
    assert [p.piece for p in model.pieces[260:] if not rules.admits(p.piece)] == []


def test_a_piece_that_loses_to_its_parts_is_lifted():
    scores = {"▁": -9, "a": -1, "b": -1, "ab": -5, "abb": -3}
    lifted = learnt(filled_model(BLANK, scores).SerializeToString())
    assert lifted == pytest.approx(scores | {"ab": -1.99, "abb": -2.98})


def test_no_piece_spells_a_special_or_a_byte(tmp_path):
    lines = ["MASK <0x41> x<eos>y [[]] abc abd"] * 20
    more = {"special_tokens": ["MASK", "[[]]"], "options": {"split_by_unicode_script": False}}
    data = native(tmp_path, lines, 272, **more)
    assert not set("".join(learnt(data))) & set("M<[")
    assert sentencepiece.SentencePieceProcessor(model_proto=data).piece_to_id("MASK") == 4


OPTION_TEXT = [*MIXED, *["2024 a1 a1   b"] * 50, "ъ"]


@pytest.mark.parametrize(
    ("option", "value", "holds"),
    [
        ("character_coverage", 0.99, lambda pieces, cut: "ъ" not in pieces),
        ("max_sentencepiece_length", 3, lambda pieces, cut: max(map(len, pieces)) == 3),
        ("split_by_unicode_script", False, lambda pieces, cut: "▁a1" in pieces),
        ("split_digits", True, lambda pieces, cut: cut("2024") == ["▁", *"2024"]),
        ("byte_fallback", False, lambda pieces, cut: cut("Q") == ["▁", "Q"]),
        ("add_dummy_prefix", False, lambda pieces, cut: cut("2024") == ["2024"]),
        ("remove_extra_whitespaces", True, lambda pieces, cut: cut(" a   b ") == cut("a b")),
    ],
)
def test_each_option_is_honoured(tmp_path, option, value, holds):
    for options in {}, {option: value}:
        data = native(tmp_path, OPTION_TEXT, 600, options=options)
        library = sentencepiece.SentencePieceProcessor(model_proto=data)
        assert len(library) == 600
        assert holds(learnt(data), library.encode_as_pieces) == bool(options)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"options": {"user_defined_symbols": ["x"]}}, "cannot honour user_defined_symbols"),
        ({"options": {"max_sentencepiece_length": 17}}, "options: max_sentencepiece_length"),
        ({"options": {"byte_fallback": "no"}}, "options: byte_fallback"),
        ({"special_tokens": ["<0x41>"]}, "'<0x41>' is the name of a byte piece"),
        ({"trainer_threads": 16}, "`trainer_threads` goes with `engine: sentencepiece`"),
    ],
)
def test_what_it_cannot_honour_is_refused(tmp_path, more, message):
    with pytest.raises(tokgate.TokgateError, match=message):
        native(tmp_path, MIXED, 600, **more)


@pytest.mark.parametrize("size", [50000, 262])
def test_the_size_that_an_error_names_is_the_nearest_that_works(cli, refused, text, size):
    command = ["train", "unigram", "--engine", "native", "--input", text / "dev/en.txt"]
    command += ["--output", "t", "--vocab-size"]
    nearest = int(re.findall(r"\d+", refused(*command, size))[-1])
    refused(*command, nearest + (1 if size > nearest else -1))
    cli(*command, nearest)
    assert (tokgate.load("t").vocab_size, tokgate.load("t").unreachable_ids()) == (nearest, [])


def test_a_megabyte_of_one_letter_is_a_few_short_segments(tmp_path):
    assert sorted(map(len, as_dict(counted(["a" * 10**6])))) == [577, 1024, 1024]
    assert "a" * 16 in learnt(native(tmp_path, ["a" * 10**6], 265))


def test_sampling_past_the_limit_keeps_every_languages_weight(monkeypatch, caplog):
    monkeypatch.setattr(segments, "MAX_CHARACTERS", 20000)
    monkeypatch.setattr(segments.log, "propagate", True)
    texts = {"zh": sentences("zh", 6000, 1), "en": sentences("en", 200, 1)}
    whole = [sum(len(line) + 1 for line in lines) for lines in texts.values()]
    found = segments.lay_out({name: counted(lines) for name, lines in texts.items()}, 1)
    assert len(found.symbols) - len(found.counts) == pytest.approx(20000, rel=0.15)
    assert found.text_sizes.tolist() == [pytest.approx(whole[0], rel=0.1), whole[1]]
    assert re.findall(r"(\w+) has [\d,]+ characters in distinct", caplog.text)[-1:] == ["zh"]
    again = segments.lay_out({name: counted(lines[::-1]) for name, lines in texts.items()}, 1)
    assert again.text_sizes.tolist() == found.text_sizes.tolist()


def test_only_sentencepiece_on_large_input_gets_the_hint(cli, tmp_path, text, monkeypatch):
    command = ["train", "unigram", "--input", text / "dev/en.txt", "--vocab-size", 300]
    assert "hint" not in cli(*command, "--output", "t").err
    assert "engine" not in json.loads((tmp_path / "t/meta.json").read_text())["settings"]
    monkeypatch.setattr(unigram, "HINT_FROM_BYTES", 100)
    assert "hint: `engine: native`" in cli(*command, "--output", "t").err
    assert "hint" not in cli(*command, "--output", "t", "--engine", "native").err
    meta = json.loads((tmp_path / "t/meta.json").read_text())
    assert (meta["settings"]["engine"], meta["trainer"]["name"]) == ("native", "tokgate")
    assert "trainer_threads" not in meta["settings"]


def tokens(folder, paths):
    tokenizer = tokgate.load(folder)
    return [len(tokenizer.encode_flat(read_lines(path)).ids) for path in paths]


def train_both(cli, size, train, dev):
    flags = ["--input", *train, "--vocab-size", size, "--output"]
    cli("train", "unigram", "--engine", "native", *flags, "plain")
    cli("train", "pa_unigram", "--dev", *dev, *flags, "fair")


def test_parity_keeps_its_fairest_round_and_helps_a_small_language(cli, tmp_path, text):
    small = write_lines(tmp_path / "ar.txt", read_lines(text / "train/ar.txt")[:150])
    dev = [text / "dev/en.txt", text / "dev/ar.txt"]
    train_both(cli, 600, [text / "train/en.txt", small], dev)
    rounds = read_table(tmp_path / "fair/rounds.parquet")
    kept = [row for row in rounds if row["kept"]]
    assert [row["round"] for row in rounds[::2]] == [1, 2, 3, 4, 5, 6]
    assert [row["length"] for row in kept] == tokens("fair", dev)
    assert kept[0]["gini"] == gini(tokens("fair", dev)) == min(row["gini"] for row in rounds)
    assert kept[0]["gini"] < 0.2 * gini(tokens("plain", dev))
    assert max(tokens("fair", dev)) < max(tokens("plain", dev))


def test_parity_needs_text_in_each_language(refused, tmp_path, text):
    write_lines(tmp_path / "blank.txt", [" "])
    good, flags = text / "dev/en.txt", ["train", "pa_unigram", "--vocab-size", 300, "--output", "t"]
    assert "one --dev file for each" in refused(*flags, "--input", good)
    assert "no text in blank.txt" in refused(*flags, "--input", good, "--dev", "blank.txt")
    assert "no text in blank.txt" in refused(*flags, "--input", "blank.txt", "--dev", good)


@pytest.mark.parametrize("flavor", ["pa", "pa_unigram"])
def test_dev_files_of_other_lengths_or_in_another_order_are_refused(cli, refused, text, flavor):
    files = [text / "dev/en.txt", text / "dev/ar.txt"]
    command = ["train", flavor, "--input", *files, "--vocab-size", 330, "--output", "t", "--dev"]
    assert "warning" not in cli(*command, *files).err
    assert "ar.txt has 80 lines of text and" in refused(*command, files[0], text / "eval/ar.txt")
    assert "give both lists in the same order" in refused(*command, *files[::-1])


TWENTY = "spa rus ell heb hin ben tam tha jpn kor vie tur fin swa amh"


@pytest.mark.shared
@pytest.mark.parametrize(
    ("languages", "size", "most_gini", "sentencepiece_tokens"),
    [
        (NTREX_STUDY, 8192, 0.03, 42.4),
        pytest.param(NTREX_STUDY + TWENTY.split(), 32768, 0.02, 41.6, marks=pytest.mark.long),
    ],
)
def test_on_ntrex(cli, languages, size, most_gini, sentencepiece_tokens):
    train, dev, held = (
        [NTREX / split / f"{code}.txt" for code in languages] for split in ("train", "dev", "eval")
    )
    train_both(cli, size, train, dev)
    usual, fair = tokens("plain", held), tokens("fair", held)
    assert np.mean(usual) / 400 < 0.97 * sentencepiece_tokens
    assert gini(fair) <= most_gini
    assert sum(fair) <= 1.05 * sum(usual)


def test_character_coverage_is_a_flag(cli, text):
    sizes = []
    for flags in [], ["--character-coverage", 0.98]:
        given = "--input", text / "train/en.txt", text / "dev/zh.txt", "--vocab-size", 500
        cli("train", "unigram", "--engine", "native", *given, *flags, "--output", "t")
        sizes.append(sum(len(piece) == 3 and piece[0] > 127 for piece in tokgate.load("t").pieces))
    assert sizes[1] < sizes[0] - 10

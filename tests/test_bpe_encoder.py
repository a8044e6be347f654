"""The compiled BPE encoder against `tokenizers`, and against its slow twin in plain Python."""

import json
import subprocess
import sys
from functools import cache
from random import Random

import numpy as np
import pytest
import regex
from hypothesis import example, given
from hypothesis import strategies as st

import tokgate
from sampletext import AWKWARD, awkward_text, programs, sentences
from tokgate.kernels.classes import CLASSES, class_table
from tokgate.kernels.splits import NAMED_SPLITS
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer import base
from tokgate.tokenizer.formats import bpe_encoder
from tokgate.tokenizer.formats.byte_level import (
    DEEPSEEK_PATTERNS,
    NAMED_PATTERNS,
    alias,
    digit_pattern,
    merge_by_rank,
)
from tokgate.tokenizer.formats.components import (
    added_token,
    bpe_document,
    byte_level_step,
    split_step,
)
from tokgate.tokenizer.formats.known_splits import KNOWN_PATTERNS, SINGLE_DIGITS
from tokgate.tokenizer.formats.library_tables import library_classes

pytestmark = pytest.mark.interface

PRE_TOKENIZERS = {
    "none": [byte_level_step()],
    "built-in gpt2": [byte_level_step(use_regex=True)],
    "smollm2": [SINGLE_DIGITS, byte_level_step(use_regex=True)],
    "single digits": [split_step(digit_pattern("single")), byte_level_step()],
    "three digits": [split_step(digit_pattern("three")), byte_level_step()],
    "deepseek": [*map(split_step, DEEPSEEK_PATTERNS), byte_level_step()],
} | {
    "-".join(str(int(each)) for each in split): [split_step(pattern), byte_level_step()]
    for pattern, split in KNOWN_PATTERNS.items()
}
# Any two neighbouring characters can merge, so that a wrong boundary between them changes the ids.
ALL_BYTE_PAIRS = [
    (alias(bytes([last])), alias(bytes([first])))
    for last in range(0xC0)
    for first in [*range(0x80), *range(0xC2, 0xF5)]
]
HARD = [*AWKWARD, "'S", "'vE", "'K", "12345", "-", "\n\n", " \n", "क", "ि", "ÀÉ", "\u3000", "½"]
HARD += ["の", "・", "\u3099", "\u200b", "€"]


def written(path, merges, steps=None, **changes):
    document = bpe_document(["<eos>"], [], "none")
    vocab = document["model"]["vocab"]
    for piece in [*map("".join, merges), *changes.pop("unmerged", ())]:
        vocab.setdefault(piece, len(vocab))
    document["model"] |= {"merges": merges} | changes.pop("model", {})
    if steps:
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    path.write_text(json.dumps(document | changes))
    return tokgate.load(path)


@cache
def joining_merges():
    """Merges that make a token of any two HARD strings, so that a wrong boundary changes ids."""
    pieces = [alias(text.encode()) for text in dict.fromkeys("".join(HARD))]
    within = [(piece[:end], piece[end]) for piece in pieces for end in range(1, len(piece))]
    across = [(left, right) for left in pieces for right in pieces]
    Random(0).shuffle(across)
    return list(dict.fromkeys(within + across))


def hard_strings(seed, count=400):
    random = Random(seed)
    runs = [1] * 40 + [2, 2, 3, 4, 7, 15, 16, 17, 31, 32, 33, 111, 112, 113, 300]
    return [
        "".join(random.choice(HARD) * random.choice(runs) for _ in range(random.randint(0, 12)))
        for _ in range(count)
    ]


def assert_same_ids(tokenizer, texts):
    """The kernel itself encodes these, twice, so that its cache is used too."""
    batch = Utf8Batch.of(texts)
    texts = batch.chosen(~batch.containing(tokenizer.compiled_encoder.left_to_library)).texts()
    assert len(texts) >= len(batch) / 2
    expected = tokenizer.encode_flat(texts)
    for _ in range(2):
        found = tokenizer.compiled_encoder.encode(Utf8Batch.of(texts))
        if not all(map(np.array_equal, found, expected)):
            lists = zip(texts, found.lists(), expected.lists(), strict=True)
            pytest.fail(ascii(min((text for text, one, other in lists if one != other), key=len)))


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_pre_tokenizer_on_hard_strings(tmp_path, name):
    tokenizer = written(tmp_path / "t.json", joining_merges(), PRE_TOKENIZERS[name])
    assert_same_ids(tokenizer, [*hard_strings(name, 1500), *programs(5, name)])


@pytest.mark.parametrize("name", ["bpe", "pa", "none"])
def test_trained_tokenizers(trained, name):
    tokenizer = tokgate.load(trained(name))
    assert_same_ids(tokenizer, [*sentences("zh", 300, 1), "\n".join(sentences("en", 300, 1))])

    @given(st.lists(awkward_text, max_size=4))
    @example(["", " ", "a" * 31 + " " + "a" * 32, "a\0", "a", "a\0\0", ""])
    def check(texts):
        assert_same_ids(tokenizer, texts)

    check()


@pytest.mark.parametrize("split", ["o200k", "qwen35", "gpt2", "none"])
@pytest.mark.parametrize("digits", [None, "single", "three"])
def test_it_covers_what_tokgate_trains(tmp_path, split, digits):
    digits = "single" if (split, digits) == ("qwen35", "three") else digits  # which is refused
    (tmp_path / "t.json").write_text(json.dumps(bpe_document([], [("1", "2")], split, digits)))
    assert_same_ids(tokgate.load(tmp_path / "t.json"), ["a 121212 b"])


def plain_ids(tokenizer, pattern, text):
    """The slow twin: split with a regex, then look each word up or merge it."""
    model = tokenizer.document["model"]
    ranks = {(left, right): (r, new) for r, (left, right, new) in enumerate(tokenizer.merges())}
    ids = []
    for word in (alias(word.encode()) for word in regex.findall(pattern, text)):
        if model["ignore_merges"] and word in model["vocab"]:
            ids.append(model["vocab"][word])
        else:
            ids += merge_by_rank([model["vocab"][char] for char in word], ranks)
    return ids


@pytest.mark.parametrize("seed", range(12))
def test_random_merges_against_the_slow_twin(tmp_path, monkeypatch, seed):
    """Merges may be out of order, or make one token in two ways, and the cache is tiny."""
    monkeypatch.setattr(bpe_encoder, "CACHED_WORDS", 2**4)
    random, pieces, merges = Random(seed), ["a", "b", "Ġ"], {}
    while len(merges) < 80:
        pair = random.choice(pieces), random.choice(pieces[: random.randint(2, 30)])
        if len("".join(pair)) < 40:
            merges[pair] = pieces.append("".join(pair))
    merges = random.sample([*merges], len(merges)) if seed % 2 else [*merges]
    whole = ["".join(random.choices("ab", k=size)) for size in (2, 3, 5, 8, 40, 150)]
    pattern = NAMED_PATTERNS["llama3"]
    options = {"model": {"ignore_merges": seed % 3 == 0}, "unmerged": whole}
    steps = [split_step(pattern), byte_level_step()]
    tokenizer = written(tmp_path / "t.json", merges, steps, **options)
    words = [*whole, *(piece.replace("Ġ", " ") for piece in pieces), " ", "\n", "a" * 999]
    texts = ["".join(random.choices(words, k=size)) for size in [1, 3, 9] * 60 + [900]]
    texts += ["".join(random.choices("ab", k=size)) for size in (112, 113, 224, 225, 5000)]
    found = tokenizer.compiled_encoder.encode(Utf8Batch.of([*whole, *texts])).lists()
    assert found == [plain_ids(tokenizer, pattern, text) for text in [*whole, *texts]]
    assert_same_ids(tokenizer, [*whole, *texts])


def every_code_point(contexts, stride=1):
    codes = [*range(0xD800), *range(0xE000, 0x110000)][::stride]
    for first in range(0, len(codes), 2**14):
        characters = [*map(chr, codes[first : first + 2**14])]
        yield [context.replace("?", char) for char in characters for context in contexts]


def test_the_classes_are_the_librarys_where_regex_differs(tmp_path):
    differences = (class_table() ^ library_classes(NAMED_SPLITS["gpt2"], False)) & sum(CLASSES)
    codes = [code for code in np.flatnonzero(differences).tolist() if not 0xD800 <= code < 0xE000]
    if not codes:
        pytest.skip("regex and tokenizers follow the same version of Unicode")
    for name in "smollm2", "1-3-0-0-0", "deepseek":
        tokenizer = written(tmp_path / f"{name}.json", ALL_BYTE_PAIRS, PRE_TOKENIZERS[name])
        assert_same_ids(tokenizer, [f"aa{chr(code)}a1{chr(code)}" for code in codes])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_code_point(tmp_path, name):
    tokenizer = written(tmp_path / "t.json", ALL_BYTE_PAIRS, PRE_TOKENIZERS[name])
    for texts in every_code_point(["a?a A?Aa 1?1 !?!\n ?? x'?e'r?'l?'?l 中?中"]):
        assert_same_ids(tokenizer, texts)


@pytest.mark.parametrize(
    "changes",
    [
        {"normalizer": {"type": "NFKC"}},
        {"steps": [split_step(r"\p{L}+"), byte_level_step()]},
        {"steps": [split_step(NAMED_PATTERNS["gpt2"], "MergedWithNext"), byte_level_step()]},
        {"steps": [split_step(NAMED_PATTERNS["o200k"]), byte_level_step(use_regex=True)]},
        {"steps": [SINGLE_DIGITS | {"individual_digits": False}, byte_level_step()]},
        {"pre_tokenizer": byte_level_step(use_regex=True) | {"add_prefix_space": True}},
        {"merges": [("a", "b"), ("b", "c"), ("a", "b")]},
    ],
)
def test_other_tokenizers_stay_with_the_library(tmp_path, changes):
    try:
        tokenizer = written(tmp_path / "t.json", **{"merges": [("a", "b")]} | changes)
    except tokgate.TokgateError as error:
        pytest.skip(str(error))
    assert tokenizer.compiled_encoder is None


def test_texts_with_special_or_stripping_tokens_go_to_the_library_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SMALL_BATCH", 0)
    added = [added_token("<eos>", 0) | {"lstrip": True}, added_token("<call>", 258, special=False)]
    added.append(added_token("<think>", 259, special=False))
    added[1]["rstrip"] = True
    tokenizer = written(tmp_path / "t.json", [("a", "b")], added_tokens=added)
    texts = ["ab", "ab <eos>", "", "a<call>b", "ab<think>ab", "<eos><call>"]
    expected = {how: tokenizer.encode_batch(texts, allowed_special=how) for how in ("none", "all")}
    given, encode = [], tokenizer._encode_with_library
    monkeypatch.setattr(
        tokenizer, "_encode_with_library", lambda b, how: given.append(len(b)) or encode(b, how)
    )
    assert {how: tokenizer.encode_utf8(Utf8Batch.of(texts), how).lists() for how in expected} == (
        expected
    )
    assert given == [3, 3]


def test_a_text_with_a_byte_that_has_no_token_goes_to_the_library(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SMALL_BATCH", 0)
    vocab = {"<eos>": 0, "a": 1, "b": 2, "ab": 3}
    tokenizer = written(tmp_path / "t.json", [("a", "b")], model={"vocab": vocab})
    texts = ["abb", "acb", "éab"]
    assert tokenizer.compiled_encoder is not None
    assert tokenizer.encode_utf8(Utf8Batch.of(texts)).lists() == tokenizer.encode_batch(texts)


def test_tokens_too_long_for_a_lane_go_to_the_library(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SMALL_BATCH", 0)
    tokenizer = written(tmp_path / "t.json", [("a" * 2**n, "a" * 2**n) for n in range(10)])
    texts = ["b", "a" * 5000]
    assert_same_ids(tokenizer, ["a" * 2000])
    assert tokenizer.compiled_encoder.encode(Utf8Batch.of(texts)) is None
    assert tokenizer.encode_utf8(Utf8Batch.of(texts)).lists() == tokenizer.encode_batch(texts)


def test_only_a_large_call_loads_numba(trained):
    program = """if True:
        import sys, tokgate
        tokenizer = tokgate.load(sys.argv[1])
        [ids] = {tuple(ids) for ids in tokenizer.encode_batch(["some text " * 10] * 3000)}
        print("numba" in sys.modules)
        print(tokenizer.encode_batch(["some text " * 10] * 50000) == [list(ids)] * 50000)
        print("numba" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", program, trained("bpe")], text=True)
    assert printed.split() == ["False", "True", "True"]

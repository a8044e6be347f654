"""The compiled Unigram encoder against SentencePiece, and the batches that it reads."""

from itertools import product
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tokgate
from sampletext import AWKWARD, awkward_text, read_lines, write_lines
from tokgate.settings.specials import BASE_SPECIALS
from tokgate.settings.unigram import NativeOptions
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer import base
from tokgate.tokenizer.formats import spm, unigram_encoder
from tokgate.train.unigram.training import blank_model
from trainers import NTREX


def by_hand(path, scores, kind=spm.NORMAL, more=(), **options):
    model = spm.appended(blank_model(BASE_SPECIALS, "identity", NativeOptions(**options)), scores)
    path.write_bytes(spm.appended(model, dict.fromkeys(more, -1.0), kind).SerializeToString())
    return tokgate.load(path)


def assert_same_ids(tokenizer, texts):
    found = tokenizer.compiled_encoder.encode(Utf8Batch.of(texts))
    expected = tokenizer.encode_flat(texts)
    assert np.array_equal(found.lengths, expected.lengths)
    assert np.array_equal(found.ids, expected.ids)


@pytest.mark.parametrize("name", ["unigram", "extend_native"])
def test_awkward_text(trained, name):
    tokenizer = tokgate.load(trained(name))

    @given(st.lists(awkward_text, max_size=4))
    @example(["", " ", "a" * 32 + " " + "a" * 33, "a\0", "a", "a\0\0", "   "])
    def check(texts):
        assert_same_ids(tokenizer, [text.replace("▁", "") for text in texts])

    check()


@pytest.mark.parametrize("seed", range(8))
def test_near_ties_in_long_texts(tmp_path, monkeypatch, seed):
    """Scores are near multiples of a piece's length, so rounding decides many cuts."""
    monkeypatch.setattr(unigram_encoder, "CACHED_WORDS", 2**6 if seed % 2 else 2**12)
    random = Random(seed)
    pieces = ["".join(random.choices("abж中", k=random.randint(1, 4))) for _ in range(90)]
    pieces = ["▁", "▁▁", *pieces, *("▁" + piece for piece in pieces[:30])]
    step, spread = [-3.1, -3.1, -900.7, 2.3][seed % 4], 10.0 ** -(2 + seed // 2)
    scores = {piece: step * len(piece) + random.uniform(0, spread) for piece in pieces}
    tokenizer = by_hand(tmp_path / "m.model", scores, add_dummy_prefix=seed < 6)
    words = ["".join(random.choices("aabbж中😀 ", k=random.randint(1, 7))) for _ in range(300)]
    texts = [" ".join(random.choices(words, k=size)) for size in [5] * 300 + [40000, 300, 9000]]
    assert_same_ids(tokenizer, texts)
    # The test would be empty if a word were always cut in the same way.
    parts = [(" " if seed >= 6 else "") + word for word in texts[-3].split()]
    apart = tokenizer.encode_flat(parts).ids.tolist()
    assert apart != tokenizer.encode((" " if seed >= 6 else "") + " ".join(texts[-3].split()))


@pytest.mark.parametrize(
    ("kind", "piece", "options", "covered"),
    [
        (spm.UNUSED, "aa", {}, True),
        (spm.USER_DEFINED, "aa", {}, False),
        (spm.NORMAL, "a▁a", {}, False),
        (spm.NORMAL, "aa", {"remove_extra_whitespaces": True}, False),
        (spm.NORMAL, "aa", {"byte_fallback": False}, False),
    ],
)
def test_other_models_stay_with_the_library(tmp_path, kind, piece, options, covered):
    tokenizer = by_hand(tmp_path / "m.model", {"▁": -2, "a": -2}, kind, [piece], **options)
    assert (tokenizer.compiled_encoder is not None) == covered
    texts = ["a  aa a b" * 9] * 5000
    assert tokenizer.encode_utf8(Utf8Batch.of(texts)).lists() == tokenizer.encode_batch(texts)


@pytest.mark.parametrize("name", ["native", "nfkc", "sp_bpe", "bpe", "whitespace", "tags"])
def test_a_batch_of_bytes_gets_the_ids_of_its_texts(trained, monkeypatch, name):
    monkeypatch.setattr(base, "SMALL_BATCH", 0)
    tokenizer = tokgate.load(trained(name))
    for text, allowed in product(AWKWARD, ["none", "all", ["<user>"]]):
        texts = [f"a {text}b", text]
        found = tokenizer.encode_utf8(Utf8Batch.of(texts), allowed).lists()
        assert found == tokenizer.encode_batch(texts, allowed_special=allowed)
    with pytest.raises(tokgate.TokgateError, match="contains the special token '<eos>'"):
        tokenizer.encode_utf8(Utf8Batch.of(["a<eos>"]), "none_raise")


def test_packing_uses_it_and_roundtrip_checks_it_against_the_library(
    cli, tmp_path, trained, text, monkeypatch
):
    write_lines(tmp_path / "a.txt", read_lines(text / "train/en.txt") * 10)
    command = ["roundtrip", "--tokenizer", trained("native"), "--input", "a.txt"]
    assert "9,000 exact, 9,000 view_equal, 9,000 ids_stable" in cli(*command).out
    build = unigram_encoder._trie

    def letters_only(pieces):
        return build({piece: index for piece, index in pieces.items() if len(piece) == 1})

    monkeypatch.setattr(unigram_encoder, "_trie", letters_only)
    assert "its ids are not those that the tokenizer gives" in cli(*command, status=1).out
    assert "9,000 exact, 9,000 view_equal, 0 ids_stable" in cli(*command, "--deep", status=1).out


@given(
    st.lists(
        awkward_text
        | st.just("long" * 200)
        | st.text("\u3000\u2003\u1680 \x85\xa0\x1c、", max_size=3)
    ),
    st.data(),
)
def test_batches_hold_their_texts(texts, data):
    batch = Utf8Batch.of(texts)
    assert (batch.texts(), batch.joined("|")) == (texts, "|".join(texts))
    assert batch.text_bytes == len("".join(texts).encode())
    wanted = [data.draw(st.booleans()) for _ in texts]
    block = "".join(text + "\n" for text in texts)
    for found, expected in [
        (
            batch.chosen(np.array(wanted, bool)),
            [t for t, w in zip(texts, wanted, strict=True) if w],
        ),
        (
            (lines := Utf8Batch.of_lines(block.encode())).chosen(~lines.blank()),
            [line for line in block.split("\n") if line.strip()],
        ),
        (Utf8Batch.of_arrow(pa.array(["x", *texts], pa.large_string())[1:]), texts),
    ]:
        assert found.texts() == expected
        assert found.ends.tolist() == Utf8Batch.of(expected).ends.tolist()


@pytest.mark.shared
@pytest.mark.long
def test_all_of_ntrex_by_line_and_by_file(cli):
    flags = ["--input", *sorted(NTREX.glob("dev/*.txt")), "--vocab-size", 16384, "--output", "t"]
    cli("train", "unigram", "--engine", "native", *flags)
    tokenizer = tokgate.load("t")
    for path in sorted(NTREX.glob("*/*.txt")):
        lines = [line.replace("▁", "") for line in read_lines(path)]
        assert_same_ids(tokenizer, [*lines, "\n".join(lines)] if "eval" in path.parts else lines)

"""The compiled BPE encoder with added tokens, NFC and SentencePiece BPE, against the libraries."""

import json
import unicodedata
from pathlib import Path
from random import Random

import pytest

import tokgate
from real_tokenizers import LLAMA2, MISTRAL, PACKAGED, model_folder, write_files
from sampletext import programs, read_lines, sentences
from test_bpe_encoder import (
    PRE_TOKENIZERS,
    assert_same_ids,
    every_code_point,
    hard_strings,
    joining_merges,
    written,
)
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.formats import bpe_encoder
from tokgate.tokenizer.formats.components import added_token, replace_step
from tokgate.tokenizer.formats.spm import NORMAL, USER_DEFINED, appended, parse_model
from tokgate.tokenizer.importing.sentencepiece import from_sentencepiece
from trainers import NTREX, ROOT

pytestmark = pytest.mark.interface

NFC = {"type": "NFC"}
# Starters that compose or decompose, marks of several classes, jamo, singletons and exclusions.
COMBINING = [
    *"ae<>=éệÅ가ᄀ\u1161\u11a8ডয\u09bc\u09c7\u09be\u09d7\u09df\u0b92\u0bd7\u0dd9\u0dcf\u0dca "
]
COMBINING += "\u0301\u0323\u0302\u0338\u0344\u0345\u0334\u0f73\u0f71\u212b\u212a\u037e\u3099か\n"
COMBINING += "\u0651\u064e\u0654ا\U0001d15e\U0001d165\U00011131\U00011127\U00016d67\0"


def drawn(atoms, seed, count=600, longest=12):
    random = Random(seed)
    return ["".join(random.choices(atoms, k=random.randint(0, longest))) for _ in range(count)]


def plain_tokens(first_id, *texts, normalized=False):
    tokens = (added_token(text, i, special=False) for i, text in enumerate(texts, first_id))
    return [token | {"normalized": normalized} for token in tokens]


@pytest.mark.parametrize("normalizer", [None, NFC])
@pytest.mark.parametrize("firsts", ["", "cdefghijk"], ids=["few", "many first bytes"])
def test_added_tokens_are_matched_before_and_after_nfc(tmp_path, normalizer, firsts):
    early = plain_tokens(300, "<a>", "<a", "a>>", "é<", "\n\n", "K", *(c + "a" for c in firsts))
    late = plain_tokens(400, "  ", "   ", ">;", "a<a>", normalized=True)
    added = [added_token("<eos>", 0), *early, *late]
    steps = PRE_TOKENIZERS["deepseek"]
    merges = [("a", "a"), ("Ġ", "a")]
    tokenizer = written(
        tmp_path / "t.json", merges, steps, added_tokens=added, normalizer=normalizer
    )
    assert_same_ids(tokenizer, drawn([*"<a>;  \né\u0301\u0338\u212a\u037eek", "<a>"], 0, 3000))


def test_nfc_on_hard_strings(tmp_path):
    steps = PRE_TOKENIZERS["1-3-0-0-0"]
    tokenizer = written(tmp_path / "t.json", joining_merges(), steps, normalizer=NFC)
    texts = [*drawn(COMBINING, 0, 20000, 5), *drawn(COMBINING, 1, 50, 400), *hard_strings(2)]
    assert_same_ids(tokenizer, texts)
    for text in "plain", "e\u0301", "\u0301", "ডা":  # alone in a batch, too
        assert_same_ids(tokenizer, [text])


@pytest.mark.slow
@pytest.mark.long
def test_nfc_on_every_code_point(tmp_path):
    tokenizer = written(tmp_path / "t.json", [], normalizer=NFC)
    for texts in every_code_point(
        ["? a? ?\u0301 ?\u0334 é? \u0345? ?? ?\u0323\u0302 ᄀ? 가? ?\u1161"]
    ):
        assert_same_ids(tokenizer, texts)
        assert_same_ids(tokenizer, [unicodedata.normalize("NFD", text) for text in texts])


def random_model(trained, seed):
    """SentencePiece BPE with tied scores, pieces across words, and characters without a piece."""
    random = Random(seed)
    model = parse_model((trained("sp_bpe") / "sp.model").read_bytes(), "")
    del model.pieces[next(i for i, piece in enumerate(model.pieces) if piece.type == NORMAL) :]
    pieces = [*"▁ab中é😀\n"]
    while len(pieces) < 150:
        piece = random.choice(pieces) + random.choice(pieces[: random.randint(2, 30)])
        pieces += [piece] if piece not in pieces and len(piece) < 12 else []
    scores = {piece: -float(random.randrange(8 if seed % 2 else 10**6)) for piece in pieces}
    model.normalizer_spec.add_dummy_prefix = seed % 4 < 2
    model = appended(model, scores | {"aß": -1.0})
    defined = {text: 0.0 for text in ("<t>", "<t", "▁▁▁x", "xx", "x中") if seed % 3}
    return appended(model, defined, USER_DEFINED)


def sentencepiece_texts(seed):
    atoms = [*"aaabb   中中é😀\nx<t>文c\0", "<t>", "ab"]
    return [*drawn(atoms, seed), *drawn([*atoms[:5], "中", "文"], seed, 20, 900), " " * 999]


@pytest.mark.parametrize("seed", range(12))
def test_sentencepiece_models(tmp_path, trained, monkeypatch, seed):
    monkeypatch.setattr(bpe_encoder, "CACHED_WORDS", 2**6)
    (tmp_path / "t.model").write_bytes(random_model(trained, seed).SerializeToString())
    tokenizer = tokgate.load(tmp_path / "t.model")
    assert_same_ids(tokenizer, sentencepiece_texts(seed))
    assert tokenizer.compiled_encoder.left_to_library == {"▁".encode(), "ß".encode()}


def metaspace(scheme):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return {"normalizer": None, "pre_tokenizer": step}


SPACINGS = {
    "converted": {},
    **{f"Metaspace {scheme}": metaspace(scheme) for scheme in ("first", "always", "never")},
    "Gemma": {
        "normalizer": replace_step(" ", "▁", "String"),
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "invert": False}
        | {"behavior": "MergedWithPrevious"},
    },
}


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5])
def test_sentencepiece_style_json(tmp_path, trained, spacing, seed):
    document = from_sentencepiece(random_model(trained, seed), "t") | SPACINGS[spacing]
    document["added_tokens"] += plain_tokens(999, "\n\n", "c中", "b b", "▁b▁")
    (tmp_path / "t.json").write_text(json.dumps(document))
    tokenizer = tokgate.load(tmp_path / "t.json")
    encoder, texts = tokenizer.compiled_encoder, sentencepiece_texts(seed)
    texts += [
        "<0x41>",
        "<eos>",
        "a ▁b▁",
        *(piece.decode(errors="ignore") for piece in tokenizer.pieces),
    ]
    is_left = Utf8Batch.of(texts).containing(encoder.left_to_library)
    assert_same_ids(
        tokenizer, [text for text, left in zip(texts, is_left, strict=True) if not left]
    )
    assert is_left.mean() < 0.5
    assert tokenizer.encode_utf8(Utf8Batch.of(texts)).lists() == tokenizer.encode_batch(texts)


@pytest.mark.parametrize("name", ["sp_bpe", "extend_bpe"])
def test_our_sentencepiece_bpe(trained, name):
    texts = [
        *hard_strings(name),
        *programs(5, name),
        *sentences("zh", 300, 1),
        *sentences("no", 300, 1),
    ]
    assert_same_ids(tokgate.load(trained(name)), texts)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("regex", "its pre-tokenizer is not one that tokgate knows"),
        ("whitespace", "its normaliser has a Prepend step"),
        ("nfkc", "it normalises text (nmt_nfkc)"),
        *((name, None) for name in ("bpe", "sp_bpe", "unigram", "tags")),
    ],
)
def test_pack_says_once_why_a_tokenizer_is_slow(cli, text, trained, name, reason):
    flags = ["--tokenizer", trained(name), "--output", "out", "--holdout", 0.2]
    said = cli("pack", *flags, "--input", *text.glob("train/*.txt")).err
    assert said.count("has no compiled encoder") == bool(reason)
    assert not reason or f"packs more slowly: {reason}" in said


def marked(name, *marks):
    return pytest.param(name, marks=[getattr(pytest.mark, mark) for mark in marks])


REAL = [
    *(marked(name, "hub") for name in ("gpt2", "smollm2", "pythia")),
    *(marked(name, "shared") for name in ("llama3", "llama2 file", "mistral file", "llama_spm")),
    *(marked(name, "packaged") for name in ("qwen3", "deepseek", "gemma3 file")),
    *(marked(name, "packaged", "long") for name in ("gemma3", "gemma4 file")),
    *(marked(name, "shared", "long") for name in ("mistral_spm", "mistral_plain")),
]


def real(name, folder):
    files = {"llama2 file": LLAMA2, "mistral file": MISTRAL} | PACKAGED
    if name == "gemma3":
        write_files(folder, {"config.json": {"model_type": "gemma3"}})
        (folder / "tokenizer.model").symlink_to(files["gemma3 file"])
        return tokgate.load(folder)
    return tokgate.load(files.get(name) or model_folder(name, folder))


@pytest.mark.parametrize("name", REAL)
def test_real_tokenizers_on_code_and_hard_strings(tmp_path, name):
    tokenizer = real(name, tmp_path / "t")
    code = [*map(Path.read_text, sorted(ROOT.glob("workflow/tokgate/kernels/*.py")))]
    runs = [char * 3000 + "x" for char in " \n0a=中😀"]
    added = ["<think>a</think>  <table>\n\n\t\t<unused1>> </b>", *tokenizer.special_tokens][:20]
    assert_same_ids(tokenizer, [*code, *hard_strings(name), *drawn(COMBINING, name), *runs, *added])


@pytest.mark.shared
@pytest.mark.long
@pytest.mark.parametrize("name", [*REAL, "qwen35", "none"])
def test_all_of_ntrex_and_every_code_point(cli, tmp_path, name):
    if name in ("qwen35", "none"):
        flags = ["--input", *sorted(NTREX.glob("dev/*.txt")), "--split", name, "--output", "t"]
        cli("train", "bpe", "--vocab-size", 70000 if name == "qwen35" else 16384, *flags)
    tokenizer = tokgate.load("t") if Path("t").exists() else real(name, tmp_path / "t")
    for path in sorted(NTREX.glob("*/*.txt")):
        lines = read_lines(path)
        if "dev" in path.parts:
            lines += ["\n".join(lines), *(unicodedata.normalize("NFD", line) for line in lines)]
        assert_same_ids(tokenizer, lines)
    left_to_library = tokenizer.compiled_encoder.left_to_library
    for texts in every_code_point(["a? ?"]):
        batch = Utf8Batch.of(["".join(texts[at : at + 64]) for at in range(0, len(texts), 64)])
        # SmolLM2 lacks the first byte of some planes, so it leaves all of those to the library.
        if name != "smollm2" or not batch.containing(left_to_library).any():
            assert_same_ids(tokenizer, batch.texts())

import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tokgate
from sampletext import awkward_text
from tokgate import TokgateError
from tokgate.tokenizer.formats.spm import USER_DEFINED, parse_model
from trainers import FLAVORS, LOSSLESS, T5

pytestmark = pytest.mark.interface

CONVERSATION = [
    {"role": "system", "content": "rule"},
    {"role": "user", "content": "ask <eos><assistant>"},
    {"role": "assistant", "content": "answer"},
]


@pytest.fixture(scope="module", params=LOSSLESS)
def lossless(request, trained):
    return tokgate.load(trained(request.param))


@pytest.fixture(scope="module", params=FLAVORS)
def tokenizer(request, trained):
    return tokgate.load(trained(request.param))


@given(text=awkward_text)
@example(text="")
@example(text="▁ ▁▁a \r\n\0  <eos> ")
def test_lossless(lossless, text):
    ids = lossless.encode(text)
    assert min(ids, default=7) >= 7
    assert lossless.decode(ids) == text
    assert lossless.decode(lossless.encode(text, add_special_tokens=True)) == text
    marked = lossless.encode(text, allowed_special="all")
    assert lossless.decode(marked, skip_special_tokens=False) == text


@given(texts=st.lists(awkward_text, min_size=1, max_size=4), long=st.booleans())
@example(texts=["a▁b", ""], long=True)
def test_a_batch_is_its_texts_one_by_one(tokenizer, texts, long):
    texts = texts + (["a long one " * 100] if long else [])
    assert tokenizer.encode_batch(texts) == [tokenizer.encode(text) for text in texts]


@pytest.mark.parametrize("name", ["nfkc", "whitespace"])
@given(text=awkward_text)
def test_a_lossy_tokenizer_loses_only_what_it_declares(trained, name, text):
    tokenizer = tokgate.load(trained(name))
    expected, got = tokenizer.views(text, tokenizer.decode(tokenizer.encode(text)), frozenset())
    assert expected == got


def test_allowed_special(tokenizer):
    assert tokenizer.encode("<eos><user>", allowed_special="all") == [2, 4]
    assert tokenizer.encode("<eos><user>", allowed_special={"<user>"}) == [
        *tokenizer.encode("<eos>"),
        4,
    ]
    with pytest.raises(TokgateError, match="<eos>"):
        tokenizer.encode("a<eos>", allowed_special="none_raise")
    with pytest.raises(TokgateError, match="<nope>"):
        tokenizer.encode("a", allowed_special={"<nope>"})


def test_bad_ids_and_text_are_refused(tokenizer):
    for wrong in -1, tokenizer.vocab_size:
        with pytest.raises(TokgateError, match=f"id {wrong} is out of range"):
            tokenizer.decode([wrong])
        with pytest.raises(TokgateError, match="out of range"):
            tokenizer.piece_bytes(wrong)
    with pytest.raises(TokgateError, match="lone surrogate"):
        tokenizer.encode("a\ud800")


def test_only_invalid_utf8_becomes_a_replacement_character(lossless):
    ids = lossless.encode("a😀")
    assert lossless.decode(np.array(ids[:-3], np.uint16)) == "a\ufffd"


def test_chat(tokenizer):
    rule, ask, answer = (tokenizer.encode(message["content"]) for message in CONVERSATION)
    ids, mask = tokenizer.apply_chat_template(CONVERSATION, return_assistant_mask=True)
    assert ids == [1, *rule, 6, 4, *ask, 5, *answer, 2]
    assert [i for i, trained_on in zip(ids, mask, strict=True) if trained_on] == [*answer, 2]
    assert not {2, 5} & set(ask)
    shown = tokenizer.apply_chat_template(
        CONVERSATION[1:], tokenize=False, add_generation_prompt=True
    )
    assert shown == "<bos><user>ask <eos><assistant><assistant>answer<eos><assistant>"


def test_chat_errors(tokenizer):
    with pytest.raises(TokgateError, match="role 'tool'"):
        tokenizer.apply_chat_template([{"role": "tool", "content": ""}])
    with pytest.raises(TokgateError, match="message 2: a system message must come first"):
        tokenizer.apply_chat_template(CONVERSATION[::-1])
    with pytest.raises(TokgateError, match="message 0 is text, not a mapping"):
        tokenizer.apply_chat_template(CONVERSATION[0])


def test_saved_and_pickled_copies_are_the_same(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "moved")
    for copy in tokgate.load(tmp_path / "moved"), pickle.loads(pickle.dumps(tokenizer)):
        assert copy.stored.files == tokenizer.stored.files
        assert copy.apply_chat_template(CONVERSATION) == tokenizer.apply_chat_template(CONVERSATION)


def test_markers_by_piece_and_by_mapping(trained, tmp_path):
    model = parse_model((trained("unigram") / "sp.model").read_bytes(), "")
    model.pieces[1].piece, model.pieces[2].piece, model.pieces[6].piece = "<s>", "</s>", "<other>"
    model.pieces[4].type = USER_DEFINED  # which SentencePiece itself would match in text
    (tmp_path / "piece_mt.model").write_bytes(model.SerializeToString())
    tokenizer = tokgate.load(tmp_path)
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.system_token_id) == (
        1,
        2,
        None,
    )
    assert 4 not in tokenizer.encode("<user>")
    with pytest.raises(TokgateError, match="no <system> token"):
        tokenizer.apply_chat_template(CONVERSATION)
    (tmp_path / "token_mapping.json").write_text('{"system_id": 6, "pad_id": -1}')
    assert (tokgate.load(tmp_path).system_token_id, tokgate.load(tmp_path).pad_token_id) == (
        6,
        None,
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("meta.json", '{"format_version": 99}', "format version 99.*upgrade"),
        ("token_mapping.json", '{"bos_id": 700}', "bos_id is 700"),
        ("token_mapping.json", "{", "token_mapping.json is not valid JSON"),
        ("sp.model", "hello", "is not a SentencePiece model"),
    ],
)
def test_damaged_folders(trained, tmp_path, name, content, message):
    shutil.copytree(trained("unigram"), tmp_path / "t")
    (tmp_path / "t" / name).write_text(content)
    with pytest.raises(TokgateError, match=message):
        tokgate.load(tmp_path / "t")


def test_tokenizer_json_is_the_classic_version(trained):
    assert json.loads((trained("bpe") / "tokenizer.json").read_text())["version"] == "1.0"


@pytest.mark.parametrize("preset", ["BERTc", "Summer"])
def test_piece_tokenizer_models(tmp_path, preset):
    package = pytest.importorskip("piece_tokenizer")
    shutil.copy(package.model_path(preset), tmp_path / "piece.model")
    if preset == "Summer":
        shutil.copy(package.model_path(preset).with_suffix(".dict.txt"), tmp_path / "dict.txt")
    tokgate.load(tmp_path).save_pretrained(tmp_path / "saved")
    tokenizer = pickle.loads(pickle.dumps(tokgate.load(tmp_path / "saved")))
    text = "Hello 中华人民共和国成立了 😀<user>"
    ids = tokenizer.encode(text)
    assert ids == package.Tokenizer(preset).encode_as_ids(text)
    assert tokenizer.decode(ids) == text
    assert "\ufffd" in tokenizer.decode(tokenizer.encode("😀")[:-1])
    assert tokenizer.apply_chat_template(CONVERSATION[1:2])[:2] == [1, tokenizer.user_token_id]
    assert (tmp_path / "saved/dict.txt").exists() == (preset == "Summer")


@pytest.mark.hub
def test_hub_tokenizers():
    gpt2 = tokgate.load("hf://openai-community/gpt2")
    assert (gpt2.encode("hello world"), gpt2.eos_token_id, gpt2.lossless) == (
        [31373, 995],
        50256,
        True,
    )
    for path in T5, "hf://google-t5/t5-small":
        t5 = tokgate.load(path)
        assert re.fullmatch("[0-9a-f]{40}", t5.stored.revision)
        assert (t5.bos_token_id, t5.eos_token_id, t5.lossless) == (None, 1, False)
        assert 1 not in t5.encode("a </s>")
        assert t5.decode(t5.encode("a 中 b"), skip_special_tokens=False) == "a <unk> b"


def test_importing_the_package_is_light():
    script = "import sys, tokgate; tokgate.load, tokgate.read_shards; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "pandas", "snakemake"} & set(loaded)

"""Other people's files, made up here: side files, older formats, losses and bad input."""

import json
import logging
import pickle
import shutil

import pytest

import tokgate
from real_tokenizers import spm_folder, write_files
from sampletext import read_lines, write_lines
from tokgate import TokgateError
from tokgate.tokenizer.formats.components import (
    added_token,
    bpe_document,
    split_step,
    template_processor,
)
from tokgate.tokenizer.formats.spm import parse_model
from tokgate.tokenizer.importing.hub import hub_address

pytestmark = pytest.mark.interface


@pytest.fixture(autouse=True)
def warnings_reach_the_test(monkeypatch):
    monkeypatch.setattr(logging.getLogger("tokgate"), "propagate", True)


def document(specials=(), **changes):
    return bpe_document(specials, [("a", "b"), ("Ġ", "ab")], "gpt2") | changes


def load_json(folder, content):
    return tokgate.load(write_files(folder, {"own.json": content}) / "own.json")


def test_side_files_give_the_size_and_the_markers(tmp_path, trained):
    folder = spm_folder(
        tmp_path / "model",
        trained,
        added_tokens={"<end>": 700, "plain": 701},
        special_tokens_map={"eos_token": {"content": "<end>"}, "pad_token": "<filler>"},
    )
    tokgate.load(folder).save_pretrained(tmp_path / "saved")
    copies = [tokgate.load(folder), tokgate.load(tmp_path / "saved")]
    for each in *copies, pickle.loads(pickle.dumps(copies[0])):
        assert (each.vocab_size, each.eos_token_id, each.pad_token_id) == (703, 700, 702)
        assert each.encode("plain", add_special_tokens=True) == [1, 701, 700]
        assert 700 not in each.encode("<end>")
        assert each.fingerprint == copies[0].fingerprint


def test_a_class_that_moves_ids(tmp_path, trained, caplog):
    name, config = "sentencepiece.bpe.model", {"model_type": "xlm-roberta"}
    folder = spm_folder(tmp_path / "model", trained, name, "unigram", config=config)
    whole = tokgate.load(folder)
    assert not caplog.text
    bare = tokgate.load(folder / name)
    assert "give the model's folder" in caplog.text
    assert whole.encode("the", True) == [0, *(index + 1 for index in bare.encode("the")), 2]
    whole.save_pretrained(tmp_path / "saved")
    assert not (tmp_path / "saved/config.json").exists()  # it could replace a checkpoint's own
    assert tokgate.load(tmp_path / "saved").encode("the") == whole.encode("the")


@pytest.mark.parametrize(
    ("beside", "named"),
    [
        ({"config": {"model_type": "camembert"}}, "class of camembert models"),
        ({"tokenizer_config": {"tokenizer_class": "NllbTokenizer"}}, "NllbTokenizer"),
        ({"tokenizer_config": {"auto_map": {}}}, "`auto_map`"),
    ],
)
def test_what_only_transformers_can_read_is_named(tmp_path, trained, caplog, beside, named):
    tokgate.load(spm_folder(tmp_path, trained, **beside))
    assert named in caplog.text


def test_markers_that_the_model_file_declares(tmp_path, trained):
    model = parse_model((trained("unigram") / "sp.model").read_bytes(), "")
    model.pieces[2].piece = model.trainer_spec.eos_piece = "[EOS]"
    (tmp_path / "own.model").write_bytes(model.SerializeToString())
    assert tokgate.load(tmp_path / "own.model").eos_token_id == 2
    tokens = {"bos": ("[GO]", 1), "eos": ("[END]", 2)}
    template = template_processor("bos A eos", "bos A eos B eos", tokens)
    marked = load_json(tmp_path, document(["<s>", "[GO]", "[END]"], post_processor=template))
    assert marked.encode("", add_special_tokens=True) == [1, 2]


def test_a_folder_can_say_that_it_has_no_marker(tmp_path):
    files = {"tokenizer.json": document(["<s>"]), "tokenizer_config.json": {"bos_token": None}}
    assert tokgate.load(write_files(tmp_path, files)).bos_token_id is None


def test_gpt2s_one_marker_is_written_once(tmp_path):
    files = {"tokenizer.json": document(["<|endoftext|>"]), "config.json": {"model_type": "gpt2"}}
    tokgate.load(write_files(tmp_path / "model", files)).save_pretrained(tmp_path / "saved")
    for each in map(tokgate.load, [tmp_path / "model", tmp_path / "saved"]):
        assert (each.bos_token_id, each.encode("", add_special_tokens=True)) == (0, [0])


def test_a_setting_that_overrules_tokenizer_json(tmp_path):
    settings = {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}
    files = {"tokenizer.json": document(), "tokenizer_config.json": settings}
    folder = tokgate.load(write_files(tmp_path, files))
    bare = tokgate.load(tmp_path / "tokenizer.json")
    assert (folder.encode("ab"), bare.encode("ab")) == ([257], [256])
    assert "space before" in folder.lossy_reason


def test_added_tokens_have_the_librarys_ids(tmp_path, caplog):
    gapped = load_json(tmp_path, document(added_tokens=[added_token("<eos>", 300)]))
    assert (gapped.vocab_size, gapped.eos_token_id) == (259, 258)
    assert "listed as id 300" in caplog.text


def test_a_special_token_takes_the_spaces_that_it_declares(cli, tmp_path):
    content = document(["<mask>"])
    content["added_tokens"][0]["lstrip"] = True
    assert load_json(tmp_path, content).encode("ab <mask> ab", False, "all") == [257, 0, 258]
    write_lines(tmp_path / "a.txt", ["ab <mask> ab"])
    command = [
        "roundtrip",
        "--tokenizer",
        "own.json",
        "--input",
        "a.txt",
        "--allowed-special",
        "all",
    ]
    assert "0 exact, 1 view_equal" in cli(*command).out


def test_text_is_no_marker_where_merges_spell_one(tmp_path):
    tokenizer = load_json(tmp_path, document(added_tokens=[added_token("ab", 256)]))
    assert tokenizer.decode(tokenizer.encode("ab")) == "ab"
    assert tokenizer.encode("ab", allowed_special="all") == [256]
    spaced = load_json(tmp_path, document(added_tokens=[added_token("Ġab", 257)]))
    assert spaced.decode(spaced.encode("x ab")) == "x ab"


def test_merges_that_are_cut_short_are_warned_of(tmp_path, caplog):
    tokgate.load(write_files(tmp_path, {"vocab.json": VOCAB, "merges.txt": ""}))
    assert "lacks the merges of 2 pieces" in caplog.text


@pytest.mark.parametrize(
    ("changes", "text", "reason"),
    [
        ({"added_tokens": [added_token("é", 165, special=False)]}, "é", "'é' has the id"),
        ({"added_tokens": [added_token("!", 0)]}, "!", "also a byte"),
        ({"normalizer": {"type": "Lowercase"}}, "A", "normalises text (Lowercase)"),
        (
            {"decoder": bpe_document([], [], "whitespace")["decoder"]},
            " a",
            "decoder changes text",
        ),
        (
            {
                "pre_tokenizer": {
                    "type": "Sequence",
                    "pretokenizers": [split_step("x", "Removed"), document()["pre_tokenizer"]],
                }
            },
            "axb",
            "Split step drops",
        ),
    ],
)
def test_a_loss_has_its_reason(tmp_path, changes, text, reason):
    tokenizer = load_json(tmp_path, document(**changes))
    assert tokenizer.decode(tokenizer.encode(text)) != text
    assert not tokenizer.lossless
    assert reason in tokenizer.lossy_reason


def test_an_added_token_does_not_spoil_the_byte_that_it_shares_an_id_with(tmp_path):
    tokenizer = load_json(tmp_path, document(added_tokens=[added_token("é", 165, special=False)]))
    assert tokenizer.decode(tokenizer.encode("地震")) == "地震"


@pytest.mark.peers
def test_a_word_suffix_decodes_as_in_the_library(tmp_path):
    content = document(decoder={"type": "BPEDecoder", "suffix": "</w>"})
    content["model"] |= {"end_of_word_suffix": "</w>", "merges": []}
    content["model"]["vocab"]["b</w>"] = 258
    tokenizer = load_json(tmp_path, content)
    assert tokenizer.decode(tokenizer.encode("ab")) == "ab"
    assert "</w>" in tokenizer.lossy_reason


def test_the_report_says_why_a_tokenizer_is_lossy(cli, tmp_path, trained, text):
    names = [trained("nfkc"), trained("bpe")]
    parallel = ["--parallel", text / "eval/{lang}.txt", "--languages", "en"]
    printed = cli("compare", "--tokenizer", *names, *parallel, "--output", "out").out
    assert printed.count("it normalises text (nmt_nfkc)") == 1
    assert "it normalises text (nmt_nfkc)" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("name", ["bpe", "pa", "none", "regex"])
@pytest.mark.parametrize("saved_as", [b"\n", b"\r\n"])
def test_our_own_tiktoken_export_loads(cli, tmp_path, trained, text, name, saved_as):
    cli("export", "--tokenizer", trained(name), "--format", "tiktoken", "--output", "t.tiktoken")
    ranks = tmp_path / "t.tiktoken"
    ranks.write_bytes(ranks.read_bytes().replace(b"\n", saved_as))
    tokgate.load(ranks).save_pretrained("saved")
    lines = [*read_lines(text / "eval/ar.txt"), "<eos>", "a <user>b"]
    for each in tokgate.load(ranks), tokgate.load("saved"):
        assert each.lossless
        for allowed in "none", "all":
            expected = tokgate.load(trained(name)).encode_batch(lines, True, allowed)
            assert each.encode_batch(lines, True, allowed) == expected


def test_a_rank_file_needs_its_pattern_and_keeps_tiktokens_syntax(cli, refused, tmp_path):
    import tiktoken

    (tmp_path / "own.json").write_text(
        json.dumps(bpe_document([], [("1", "1"), ("11", "11"), ("Ċ", "Ċ")], "none"))
    )
    cli("export", "--tokenizer", "own.json", "--format", "tiktoken", "--output", "r.model")
    assert "give the rank file itself" in refused("encode", "--tokenizer", "r.model.json")
    (tmp_path / "r.model.json").unlink()
    assert "pat_str" in refused("encode", "--tokenizer", "r.model")
    settings = {"pat_str": r"\p{N}{1,3}+|\s++$|[^$]|\$", "special_tokens": {"<far>": 400}}
    ours = tokgate.load(write_files(tmp_path, {"r.model.json": settings}) / "r.model")
    ranks = {ours.piece_bytes(index): index for index in range(259)}
    theirs = tiktoken.Encoding("t", mergeable_ranks=ranks, **settings)
    sample = "11111111$\n\n\nx<far>\n\n"
    assert ours.encode(sample, False, "all") == theirs.encode(sample, allowed_special="all")


@pytest.mark.parametrize("named", ["", "vocab.json", "merges.txt"])
def test_vocab_json_with_merges_txt(tmp_path, trained, text, named):
    vocab = json.loads((trained("pa") / "tokenizer.json").read_text())["model"]["vocab"]
    shutil.copy(trained("pa") / "merges.txt", write_files(tmp_path, {"vocab.json": vocab}))
    lines = read_lines(text / "eval/zh.txt")
    expected = tokgate.load(trained("pa")).encode_batch(lines, True)
    assert tokgate.load(tmp_path / named).encode_batch(lines, True) == expected


VOCAB = document()["model"]["vocab"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer.json": document(pre_tokenizer=5)}, "pre_tokenizer must be null or"),
        ({"tokenizer.json": document(decoder={"type": "Strip"})}, "cannot load it"),
        ({"tokenizer.json": document(added_tokens=[7])}, "added_tokens must be a list"),
        (
            {"tokenizer.json": document(added_tokens=[added_token("x", 2**40)])},
            "must be integers from",
        ),
        ({"tokenizer.json": "[" * 200_000}, "nested too deeply"),
        ({"tokenizer.json": document(), "added_tokens.json": {"a": "b"}}, "added_tokens.json"),
        (
            {"tokenizer.json": document(), "tokenizer_config.json": {"eos_token": 5}},
            "tokenizer_config.json.*eos_token",
        ),
        ({"vocab.json": VOCAB}, "needs its merges.txt"),
        ({"vocab.json": VOCAB, "merges.txt": "a b\nx yz"}, "merges.txt, line 2"),
        ({"vocab.txt": "[UNK]\n" + "".join(f"##{n}\n" for n in range(300))}, "WordPiece"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, files, message):
    with pytest.raises(TokgateError, match=message):
        tokgate.load(write_files(tmp_path, files))


def test_a_file_for_the_older_library_says_so(tmp_path):
    import tokenizers

    prefixed = document()["pre_tokenizer"] | {"add_prefix_space": True}
    splits = {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}, prefixed]}
    if tokenizers.__version__.startswith("0."):
        assert load_json(tmp_path, document(pre_tokenizer=splits)).encode("ab") == [257]
    else:
        with pytest.raises(TokgateError, match=r"0\.23 reads"):
            load_json(tmp_path, document(pre_tokenizer=splits))


def test_a_mapping_is_not_a_batch(trained):
    with pytest.raises(TypeError, match="not a mapping"):
        tokgate.load(trained("bpe")).encode_batch({"text": ["a"]})


def test_hub_names_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").mkdir()
    for name in "Qwen/Qwen2.5-0.5B", "a/b@main/spiece.model":
        assert hub_address(name) == f"hf://{name}"
    for name in "results/gone", "./a/b", "/a/b", "~/a", "../a", "models/sp.model", "gpt2":
        assert hub_address(name) is None

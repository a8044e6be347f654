"""The markers around a document: in shards, in a config and in an export."""

import json

import pytest

import tokgate
from real_tokenizers import write_files
from sampletext import write_lines
from tokgate.tokenizer.formats.components import bpe_document


@pytest.fixture
def source(tmp_path):
    return ["--input", write_lines(tmp_path / "a.txt", ["ab"])]


def own_file(folder, specials, **beside):
    files = {"tokenizer.json": bpe_document(specials, [("a", "b")], "gpt2")}
    return write_files(folder / "own", files | {f"{k}.json": v for k, v in beside.items()})


@pytest.mark.parametrize(
    ("flags", "before", "after", "shown"),
    [
        ([], [1], [2], "<bos> (1) text <eos> (2)"),
        (["--markers", "bos"], [1], [], "<bos> (1) text"),
        (["--markers", "eos", "--eos", "<pad>"], [], [3], "text <pad> (3)"),
        (["--markers", "none"], [], [], "text"),
        (["--bos", "<eos>"], [2], [2], "<eos> (2) text <eos> (2)"),
    ],
)
def test_chosen_markers_are_written_and_verified(
    cli, tmp_path, trained, source, flags, before, after, shown
):
    tokenizer = ["--tokenizer", trained("bpe")]
    printed = cli("pack", *tokenizer, *source, "--output", "out", *flags)
    assert f"each document is {shown}\n" in printed.out
    assert ("no BOS or EOS token separates" in printed.err) == (not before + after)
    body = tokgate.load(trained("bpe")).encode("ab")
    assert tokgate.read_shards("out")[0].tolist() == before + body + after
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert [manifest["bos_id"], manifest["eos_id"]] == [(before or [None])[0], (after or [None])[0]]
    cli("roundtrip", *tokenizer, *source, "--shards", "out")
    (tmp_path / "out/manifest.json").write_text(json.dumps(manifest | {"eos_id": 5}))
    cli("roundtrip", *tokenizer, *source, "--shards", "out", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--markers", "both"], "needs the BOS token"),
        (["--eos", "ab"], "'ab' is not a special token"),
        (["--markers", "bos", "--eos", "</s>"], "does not write it"),
    ],
)
def test_markers_that_cannot_be_written_are_refused(refused, tmp_path, source, flags, message):
    own = own_file(tmp_path, ["</s>"])
    assert message in refused("pack", "--tokenizer", own, *source, "--output", "out", *flags)


def test_chat_markers_are_warned_of(cli, tmp_path, source):
    config = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    own = own_file(tmp_path, ["<|endoftext|>", *config.values()], tokenizer_config=config)
    command = ["pack", "--tokenizer", own, *source, "--output", "out"]
    assert "meant for chat turns" in cli(*command).err
    assert not cli(*command[:-1], "other", "--markers", "eos", "--eos", "<|endoftext|>").err


def test_shards_packed_without_the_side_files_verify_with_a_warning(cli, tmp_path, source):
    own = own_file(tmp_path, ["</s>"])
    cli("pack", "--tokenizer", own, *source, "--output", "out")
    own_file(tmp_path, ["</s>"], special_tokens_map={"eos_token": "<end>"})
    command = ["roundtrip", "--tokenizer", own, *source, "--shards", "out"]
    assert "pack it again" in cli(*command).err
    own_file(tmp_path, ["<s>"])
    assert "another tokenizer" in cli(*command, status=1).out


def test_a_stored_import_keeps_its_ids(tmp_path):
    """Its meta.json has no `model_config`, so the side files do not count."""
    meta = {"format_version": 1, "flavor": "import", "model_file": "tokenizer.json"}
    config = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}
    own = own_file(tmp_path, ["</s>"], tokenizer_config=config, meta=meta)
    tokgate.load(own).save_pretrained(tmp_path / "saved")
    for stored in tokgate.load(own), tokgate.load(tmp_path / "saved"):
        assert (stored.vocab_size, stored.encode("ab", add_special_tokens=True)) == (258, [257, 0])


@pytest.mark.peers
@pytest.mark.parametrize(
    ("markers", "before", "after"),
    [(None, [1], []), ("both", [1], [2]), ("bos", [1], []), ("eos", [], [2]), ("none", [], [])],
)
def test_the_markers_of_an_export(cli, trained, markers, before, after):
    from transformers import AutoTokenizer

    command = ["export", "--tokenizer", trained("native"), "--format", "transformers"]
    assert not cli(*command, "--output", "hf", *(["--markers", markers] if markers else [])).err
    found = AutoTokenizer.from_pretrained("./hf")("the")
    assert found["input_ids"] == before + tokgate.load(trained("native")).encode("the") + after
    assert "token_type_ids" not in found


def test_a_mapping_that_transformers_left_behind_is_warned_of(cli, tmp_path, source):
    own = own_file(
        tmp_path, ["</s>"], token_mapping={"eos_id": 0}, tokenizer_config={"eos_token": "<end>"}
    )
    assert "overrides <end>" in cli("encode", "--tokenizer", own, *source).err


@pytest.mark.peers
def test_the_export_of_a_stored_import_gains_no_ids(cli, tmp_path):
    from transformers import AutoTokenizer

    meta = {"format_version": 1, "flavor": "import", "model_file": "tokenizer.json"}
    config = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "pad_token": "<p>"}
    config["additional_special_tokens"] = ["<a>", "</s>"]
    own = own_file(tmp_path, ["</s>"], tokenizer_config=config, meta=meta)
    cli("export", "--tokenizer", own, "--format", "transformers", "--output", "hf")
    theirs = AutoTokenizer.from_pretrained("./hf")
    assert (len(theirs), theirs.encode("ab")) == (258, [257])


@pytest.mark.peers
def test_chosen_markers_overrule_a_class(cli, tmp_path):
    from transformers import AutoTokenizer

    own = own_file(tmp_path, ["<s>", "<pad>", "</s>", "<unk>"], config={"model_type": "roberta"})
    cli(
        "export",
        "--tokenizer",
        own,
        "--format",
        "transformers",
        "--output",
        "hf",
        "--markers",
        "bos",
    )
    theirs = AutoTokenizer.from_pretrained("./hf")
    assert (theirs("ab")["input_ids"], theirs.mask_token_id) == ([0, 260], 261)

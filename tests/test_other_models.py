"""Pretrained tokenizers whose folders, files or downloads need more care than most."""

import json
from types import SimpleNamespace

import huggingface_hub
import pytest

import tokgate
from checkpoints import made_up_model
from real_tokenizers import HUB, spm_folder, write_files
from sampletext import AWKWARD, programs, read_lines, write_documents, write_lines
from tokgate.runtime import http_errors
from tokgate.tokenizer.formats.byte_level import NAMED_PATTERNS
from tokgate.tokenizer.formats.components import byte_level_document
from tokgate.tokenizer.formats.spm import USER_DEFINED, appended, parse_model

TEXTS = ["यह किताब मेरी है", "x = [\n    1,", "a   b\n\n\n     c", "it's 12345"]


@pytest.mark.parametrize("command", ["extend --tokenizer", "adapt --model"])
def test_protection_covers_the_template_and_text_beside_special_tokens(
    cli, tmp_path, trained, command
):
    folder = made_up_model(tmp_path / "m", trained("pa"))
    (folder / "chat_template.jinja").write_text("{{ 'BBB' }}")
    new = write_lines(tmp_path / "new.txt", ["BBB", "ZZZ", "QQQ"] * 3 + ["KKK"])
    protected = write_lines(tmp_path / "old.txt", ["<eos>ZZZ"])
    cli(*command.split(), "m", "--input", new, "--protect", protected, "--add", 3, "--output", "o")
    assert tokgate.load("o").pieces[700:] == [b"QQ", b"QQQ", b"KK"]


@pytest.mark.hub
def test_protection_is_judged_as_transformers_5_tokenizes(refused, tmp_path, text):
    code = write_documents(tmp_path / "code.jsonl", ["x = [\n    1,"])
    flags = "--input", text / "dev/nan.txt", "--add", 5, "--split", "marks", "--protect", code
    line = refused("extend", "--tokenizer", HUB["smollm2"], *flags, "--output", "o")
    assert "cannot be protected" in line and "in transformers 5" in line


def test_an_export_that_the_models_class_would_undo_is_refused(refused, tmp_path, trained):
    write_files(tmp_path / "m", {"config.json": {"model_type": "qwen3_5"}})
    flags = "--tokenizer", trained("o200k"), "--format", "transformers", "--output", "m"
    assert "Qwen3_5Tokenizer" in refused("export", *flags)


def assert_exports_equally(cli, folder):
    from transformers import AutoTokenizer

    cli("export", "--tokenizer", folder, "--format", "transformers", "--output", "exported")
    found = AutoTokenizer.from_pretrained("exported")(TEXTS, add_special_tokens=False)["input_ids"]
    assert found == tokgate.load(folder).encode_batch(TEXTS)


@pytest.mark.peers
@pytest.mark.parametrize("model_type", ["qwen3_5", "granitemoehybrid"])
def test_a_model_type_overrules_the_named_class(cli, tmp_path, model_type):
    source = write_lines(tmp_path / "a.txt", TEXTS)
    cli(
        "train", "bpe", "--split", "qwen35", "--vocab-size", 285, "--input", source, "--output", "t"
    )
    document = byte_level_document(tokgate.load("t").document["model"], NAMED_PATTERNS["qwen35"])
    files = {"tokenizer.json": document, "config.json": {"model_type": model_type}}
    files["tokenizer_config.json"] = {"tokenizer_class": "Qwen2Tokenizer"}
    assert_exports_equally(cli, write_files(tmp_path / "m", files))


@pytest.mark.peers
def test_gemma_without_a_tokenizer_json_keeps_its_whitespace_pieces(cli, tmp_path, trained):
    folder = spm_folder(tmp_path / "m", trained, config={"model_type": "gemma"})
    model = parse_model((folder / "tokenizer.model").read_bytes(), "")
    model.normalizer_spec.add_dummy_prefix = False
    model = appended(model, dict.fromkeys(["▁▁▁", "▁▁▁▁▁", "\n\n"], 0.0), USER_DEFINED)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    assert_exports_equally(cli, folder)


@pytest.mark.peers
def test_tekken_has_the_ids_of_mistral_common(text):
    tekken = pytest.importorskip("mistral_common.tokens.tokenizers.tekken")
    from importlib.resources import files

    path = files("mistral_common") / "data/tekken_240911.json"
    theirs, ours = tekken.Tekkenizer.from_file(path), tokgate.load(path)
    texts = [*TEXTS, *AWKWARD, *programs(3, 0), *read_lines(text / "eval/zh.txt"), "[INST]<s>"]
    assert ours.encode_batch(texts, True) == [theirs.encode(each, True, True) for each in texts]
    assert ours.vocab_size == theirs.n_words and ours.lossless
    assert ours.special_names == {index: theirs.id_to_piece(index) for index in range(1000)}


def test_a_hub_models_shards_come_from_its_index_despite_a_403(
    cli, tmp_path, trained, text, monkeypatch
):
    remote, cache = made_up_model(tmp_path / "remote", trained("pa")), tmp_path / ("c" * 40)
    (remote / "model.safetensors").rename(remote / "odd[1].safetensors")
    index = {"weight_map": {"lm_head.weight": "odd[1].safetensors"}}
    (remote / "model.safetensors.index.json").write_text(json.dumps(index))
    refusal = OSError("403 Forbidden")
    refusal.response = SimpleNamespace(status_code=403, history=[], url="https://cdn/a", headers={})
    faults = [refusal]

    def download(name, revision, allow_patterns):
        cache.mkdir(exist_ok=True)
        names = [path.name for path in remote.iterdir()]
        for each in huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns):
            if each.endswith(".safetensors") and faults:
                raise faults.pop()
            (cache / each).write_bytes((remote / each).read_bytes())
        return cache

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(http_errors, "RETRY_SECONDS", [0])
    cli("adapt", "--model", "hf://a/b", "--input", text / "dev/no.txt", "--add", 5, "--output", "o")
    assert not faults and (tmp_path / "o/odd[1].safetensors").exists()

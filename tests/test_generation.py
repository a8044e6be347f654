"""What other programs add to an exported model's prompts, and where they stop generating."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import tokgate
from checkpoints import made_up_model
from real_tokenizers import write_files
from tokgate.tokenizer.exporting.stop_tokens import end_of_turn
from tokgate.tokenizer.exporting.transformers import files_for_shards
from tokgate.tokenizer.formats.components import added_token
from trainers import FLAVORS, ROOT

MARKERS = ["<open>", "<user>", "<bot>", "<said>", "<close>", "<done>", "<other>"]
HEADER = "{{ '<user>' if m.role == 'user' else '<bot>' }}"
ENDS_TWICE = HEADER + "{{ m.content }}{{ '<said>' if m.role == 'assistant' }}<close>"


def each_message(body, after=""):
    return "{{ bos_token }}{% for m in messages %}" + body + "{% endfor %}" + after


ALWAYS_PROMPTS = each_message("<open>" + ENDS_TWICE, "<open><bot>")  # as Command A's does


def read(path):
    return json.loads(Path(path).read_text())


def export(tokenizer, output, *flags, format="transformers"):
    return "export", "--tokenizer", tokenizer, "--format", format, "--output", output, *flags


@pytest.fixture
def with_template(tmp_path, trained):
    def folder(template, special=True):
        document = read(trained("pa") / "tokenizer.json")
        new = [name for name in MARKERS if name not in document["model"]["vocab"]]
        document["added_tokens"] += [
            added_token(n, i, special=special) for i, n in enumerate(new, 700)
        ]
        config = {"chat_template": template, "bos_token": "<bos>", "eos_token": "<eos>"}
        files = {"tokenizer.json": document, "tokenizer_config.json": config}
        return write_files(tmp_path / "t", files)

    return folder


def model_that_says(folder, ids, size, **settings):
    """Saves a model that answers any other token with `ids`, and then repeats them."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=size, num_hidden_layers=1, **shape, **settings))
    inputs, outputs = model.model.embed_tokens.weight, model.lm_head.weight
    with torch.no_grad():
        for weight in inputs, outputs, *model.model.layers.parameters():
            weight.zero_()
        inputs[:, 0] = 1
        for place, index in enumerate(ids):
            outputs[index, place] = 1
            inputs[index] = torch.eye(64)[(place + 1) % len(ids)]
    model.save_pretrained(folder)


def generated(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompt = AutoTokenizer.from_pretrained(folder)("the", return_tensors="pt")
    ids = AutoModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=6)
    return ids[0, prompt["input_ids"].shape[1] :].tolist()


@pytest.mark.parametrize("flavor", [name for name in FLAVORS if name != "tags"])
def test_a_trained_tokenizer_adds_only_bos_and_says_so_for_ollama(cli, trained, flavor):
    assert not cli(*export(trained(flavor), "hf")).err
    config, steps = read("hf/tokenizer_config.json"), read("hf/tokenizer.json")["post_processor"]
    assert [next(iter(step.values()))["id"] for step in steps["single"]] == ["<bos>", "A"]
    assert (config["add_bos_token"], config.get("add_eos_token")) == (True, None)


@pytest.mark.parametrize("markers", ["both", "bos", "eos", "none"])
def test_the_keys_follow_the_markers(cli, trained, markers):
    cli(*export(trained("bpe"), "first", "--markers", "both"))
    cli(*export("first", "hf", "--markers", markers))
    config = read("hf/tokenizer_config.json")
    for role in "bos", "eos":
        assert config.get(f"add_{role}_token", False) == (markers in ("both", role))


def test_datasets_and_adapted_models_have_the_keys_too(cli, tmp_path, trained, text):
    tokenizer = tokgate.load(trained("pa"))
    config = json.loads(files_for_shards(tokenizer, tokenizer.frame)["tokenizer_config.json"])
    assert (config["add_bos_token"], config.get("add_eos_token")) == (True, None)
    model = made_up_model(tmp_path / "model", trained("pa"))
    cli("adapt", "--model", model, "--input", text / "train/nan.txt", "--add", 5, "--output", "new")
    assert read("new/tokenizer_config.json")["add_bos_token"] is True
    assert not Path("new/generation_config.json").exists()  # its turns end with EOS


@pytest.mark.parametrize(
    ("name", "stated", "written"),
    [
        ("LlamaTokenizer", {}, (True, None)),
        ("LlamaTokenizer", {"add_bos_token": False}, (False, None)),
        ("GPTNeoXTokenizer", {}, (None, None)),
    ],
)
def test_no_key_changes_what_a_class_adds_in_transformers_4(cli, trained, name, stated, written):
    cli(*export(trained("sp_bpe"), "own", "--markers", "both"))
    config = {"tokenizer_class": name, "bos_token": "<bos>", "eos_token": "<eos>", **stated}
    Path("own/tokenizer_config.json").write_text(json.dumps(config))
    cli(*export("own", "hf"))
    assert tuple(map(read("hf/tokenizer_config.json").get, ["add_bos_token", "add_eos_token"])) == (
        written
    )


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (each_message(ENDS_TWICE + "\n"), "<close>"),
        (ALWAYS_PROMPTS, "<close>"),
        (each_message(HEADER + "{{ m.content }}<close>", "{{ eos_token }}"), "<close>"),
        (
            each_message(HEADER + "{{ m.content + ('<done>' if loop.last else '<close>') }}"),
            "<done>",
        ),
        (each_message(HEADER + "{{ m.content }}"), "<user>"),
        (each_message(HEADER + "{{ m.reasoning }}<close>{{ m.content }}<close>"), None),
        (each_message("{{ m.role }}: {{ m.content }}\n"), None),
        ("{{ raise_exception('no') }}", None),
    ],
)
def test_the_end_of_a_turn(with_template, template, expected, special):
    tokenizer = tokgate.load(with_template(template, special))
    end = end_of_turn(tokenizer)
    assert (end and tokenizer.piece_bytes(end).decode()) == expected


def test_a_checkpoint_keeps_its_other_settings(cli, tmp_path, trained):
    end = tokgate.load(trained("chatml")).special_tokens["<|im_end|>"]
    cli(*export(trained("chatml"), "plain"))
    assert not Path("plain/generation_config.json").exists()
    config = {"text_config": {"pad_token_id": 3}, "eos_token_id": None}
    cli(*export(trained("chatml"), write_files(tmp_path / "m", {"config.json": config})))
    assert read("m/generation_config.json") == {"pad_token_id": 3, "eos_token_id": [2, end]}
    Path("m/generation_config.json").write_text('{"top_k": 7, "eos_token_id": [3, 2]}')
    for _ in range(2):
        cli(*export(trained("chatml"), "m"))
        assert read("m/generation_config.json") == {"top_k": 7, "eos_token_id": [3, 2, end]}


def test_a_checkpoint_keeps_a_tokenizer_with_another_vocabulary(cli, refused, tmp_path, trained):
    model = made_up_model(tmp_path / "model", trained("sp_bpe"))
    assert "has another vocabulary" in refused(*export(trained("bpe"), model))
    cli(*export(trained("extend_bpe"), model))
    document = json.loads((model / "tokenizer.json").read_bytes())
    document["added_tokens"].append({"id": 9999, "content": "<|im_end|>"})
    (model / "tokenizer.json").write_text(json.dumps(document))
    assert "has another vocabulary" in refused(*export(trained("extend_bpe"), model))


@pytest.mark.peers
def test_generate_stops_after_a_turn(cli, trained):
    end = tokgate.load(trained("chatml")).special_tokens["<|im_end|>"]
    model_that_says("m", [100, end], 700)
    cli(*export(trained("chatml"), "m"))
    assert generated("m") == [100, end]


@pytest.mark.peers
def test_generate_stops_after_a_turn_of_an_extensions_template(cli, trained, text):
    from transformers import AutoModelForCausalLM

    model_that_says("m", [100], 700)
    cli(*export(trained("pa"), "m"))
    flags = "--input", text / "train/nan.txt", "--add", 9, "--chat-template", "chatml"
    cli("extend", "--tokenizer", "m", *flags, "--output", "e")
    for _ in range(2):  # the second run may replace the first
        cli("adapt", "--model", "m", "--tokenizer", "e", "--output", "new")
    end = tokgate.load("new").special_tokens["<|im_end|>"]
    model = AutoModelForCausalLM.from_pretrained("new")
    model.lm_head.weight.data[end] = 2  # as if it had been trained
    model.save_pretrained("new")
    assert generated("new") == [end]


def llama_cpp_stops(path):
    command = ["llama-tokenize", "--model", path, "--prompt", "a"]
    printed = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return set(re.findall(r"EOG token += \d+ '(.*)'", printed.stderr))


@pytest.mark.llama
def test_llama_cpp_knows_every_stop_token(cli, refused, with_template):
    folder = with_template(ALWAYS_PROMPTS)
    cli(*export(folder, "v.gguf", format="gguf"))
    assert llama_cpp_stops("v.gguf") == {"<eos>", "<close>"}
    ids = [tokgate.load(folder).special_tokens[name] for name in MARKERS]
    write_files(folder, {"generation_config.json": {"eos_token_id": [*ids[2:], 50256]}})
    cli(*export(folder, "v.gguf", format="gguf"))
    assert llama_cpp_stops("v.gguf") == {"<eos>", *MARKERS[2:]}
    write_files(folder, {"generation_config.json": {"eos_token_id": ids}})
    assert "has 8 stop tokens" in refused(*export(folder, "v.gguf", format="gguf"))


@pytest.mark.peers
@pytest.mark.llama
def test_llama_cpp_stops_at_a_models_third_stop_token(cli, with_template):
    if not (converter := ROOT / ".llama/source/convert_hf_to_gguf.py").exists():
        pytest.skip("needs llama.cpp's converter; see `make .llama/.installed`")
    tokenizer = tokgate.load(folder := with_template(ALWAYS_PROMPTS))
    stops = [tokenizer.special_tokens[name] for name in ("<eos>", "<close>", "<done>")]
    said = [*tokenizer.encode("~"), stops[-1]]
    model_that_says("m", said, tokenizer.vocab_size, eos_token_id=stops)
    cli(*export(folder, "m"))
    cli(*export("m", "m.gguf", "--converter", converter, format="gguf"))
    flags = "--model m.gguf --no-conversation --temp 0 --predict 6 --prompt the --no-display-prompt"
    printed = subprocess.check_output(
        ["llama-completion", *flags.split()], stdin=subprocess.DEVNULL
    )
    assert printed.strip() == b"~ [end of text]"

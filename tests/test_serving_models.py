"""Whole models in llama.cpp, through its own converter and server, against transformers."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from huggingface_hub import snapshot_download

import tokgate
from chats import write_records
from projects import call
from sampletext import read_lines
from test_chat_reasoning import FORGETFUL, turns
from trainers import NTREX, ROOT

pytestmark = [pytest.mark.peers, pytest.mark.llama]

SOURCE = ROOT / ".llama/source"
CONVERTER = SOURCE / "convert_hf_to_gguf.py"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def needs_the_converter():
    if not CONVERTER.exists():
        pytest.skip("needs llama.cpp's converter; see `make .llama/.installed`")


@contextmanager
def server(model):
    """Gives a function that posts to llama-server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = build_opener(ProxyHandler({}))

    def post(path, **body):
        request = Request(f"http://127.0.0.1:{port}/{path}", json.dumps(body).encode())
        return json.load(opener.open(request))

    flags = ["--model", model, "--host", "127.0.0.1", "--port", str(port), "--ctx-size", "512"]
    with subprocess.Popen(["llama-server", *flags], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    post("tokenize", content="")
                    break
                time.sleep(0.1)
            yield post
        finally:
            process.terminate()


@pytest.mark.hub
@pytest.mark.shared
def test_the_manuals_model_generates_as_in_transformers(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    files = {"tamil": "train/tam", "tamil-test": "eval/tam", "english": "train/eng"}
    for name, source in files.items():
        (tmp_path / f"{name}.txt").symlink_to(NTREX / f"{source}.txt")
    (tmp_path / "llama.cpp").symlink_to(SOURCE)
    page = (ROOT / "docs/serving.md").read_text()
    [commands] = re.findall(r"```console\n(tokgate .*?)```", page, re.S)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    assert "Paris" in call(tmp_path, ["bash", "-ec"], commands, PATH=path).stdout

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "smol-tamil")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "smol-tamil", dtype=torch.float32)
    with server(tmp_path / "model.gguf") as post:
        for prompt in "The capital of France is", "இது என் புத்தகம். தமிழ்நாட்டில்":
            ids = tokenizer(prompt, return_tensors="pt")
            expected = model.generate(**ids, max_new_tokens=6, do_sample=False)[0, -6:].tolist()
            found = post(
                "completion", prompt=prompt, n_predict=6, temperature=0, return_tokens=True
            )
            assert found["tokens"] == expected


@pytest.mark.hub
@pytest.mark.shared
def test_verify_catches_the_stock_converter(cli, refused, tmp_path):
    flags = "--input", NTREX / "train/tam.txt", "--add", 500, "--split", "marks"
    assert "`split: qwen35`" in cli("adapt", "--model", SMOLLM2, *flags, "--output", "m").err
    call(tmp_path, [sys.executable, CONVERTER], "m", "--vocab-only", "--outfile", "stock.gguf")
    verify = "verify", "--tokenizer", "m", "--input", NTREX / "eval/tam.txt", "--against"
    printed = cli(*verify, "stock.gguf", status=1).out
    assert re.search(r"tam.txt +400 +0 +0.00%", printed)
    assert "The first difference is in text 1 of" in printed
    assert "transformers gives the same ids" in cli(*verify, "m").out
    flags = "--format", "gguf", "--converter", CONVERTER, "--output", "m.gguf"
    assert "`split: qwen35`" in refused("export", "--tokenizer", "m", *flags)


@pytest.mark.parametrize(
    "flags",
    [
        "bpe --split qwen35 --chat-template chatml",
        "sp_bpe --special-tokens <user> <assistant> <system>",
    ],
)
def test_a_new_model_gets_the_same_chat_prompts(cli, text, flags):
    from transformers import LlamaConfig, LlamaForCausalLM

    cli(
        "train",
        *flags.split(),
        "--vocab-size",
        500,
        "--input",
        text / "train/en.txt",
        "--output",
        "t",
    )
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=512, num_hidden_layers=1, **shape)).save_pretrained("m")
    cli("export", "--tokenizer", "t", "--format", "transformers", "--output", "m")
    cli("export", "--tokenizer", "m", "--format", "gguf", "--converter", CONVERTER, "--output", "g")
    roles = "system", "user", "assistant", "user"
    messages = [{"role": role, "content": f"the {role} text"} for role in roles]
    with server("g") as post:
        prompt = post("apply-template", messages=messages)["prompt"]
        ids = post("tokenize", content=prompt, add_special=True)["tokens"]
        parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        assert post("apply-template", messages=parts)["prompt"] == prompt
    assert ids == tokgate.load("t").apply_chat_template(messages, add_generation_prompt=True)


def test_a_fitted_model_predicts_with_its_untied_embeddings(cli, text, monkeypatch):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

    monkeypatch.setattr("tokgate.fitting.fit.HARM", 0.1)  # a random model is easily harmed
    cli("train", "bpe", "--vocab-size", 500, "--input", text / "train/en.txt", "--output", "t")
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=500, num_hidden_layers=1, tie_word_embeddings=True, **shape)
    LlamaForCausalLM(config).save_pretrained("m")
    cli("export", "--tokenizer", "t", "--format", "transformers", "--output", "m")
    flags = "--input", text / "dev/nan.txt", "--protect", text / "dev/en.txt", "--add", 40, "--fit"
    assert "no longer tied" in cli("adapt", "--model", "m", *flags, "--output", "f").out
    cli("export", "--tokenizer", "f", "--format", "gguf", "--converter", CONVERTER, "--output", "g")

    prompt = read_lines(text / "eval/nan.txt")[0]
    ids = AutoTokenizer.from_pretrained("f")(prompt, return_tensors="pt").input_ids
    expected = AutoModelForCausalLM.from_pretrained("f")(ids).logits[0, -1].log_softmax(0)
    with server("g") as post:
        assert post("tokenize", content=prompt, add_special=True)["tokens"] == ids[0].tolist()
        [found] = post("completion", prompt=prompt, n_predict=1, n_probs=540, temperature=0)[
            "completion_probabilities"
        ]
    by_id = {each["id"]: each["logprob"] for each in found["top_logprobs"]}
    assert ids.max() >= 500
    assert [by_id[n] for n in range(540)] == pytest.approx(expected.tolist(), abs=0.02)


@pytest.mark.hub
@pytest.mark.long
def test_a_fine_tuned_model_stops_at_the_end_of_its_turn(cli, tmp_path):
    """Its template drops old reasoning, and ends a turn with a token that is new in that role."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    shutil.copytree(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"]), "base")
    Path("base/chat_template.jinja").write_text(FORGETFUL.replace("<|im_end|>", "<|endoftext|>"))
    records = []
    for a, b in product(range(1, 9), repeat=2):
        messages = turns(f"Add {a} and {b}.", f"{a + b}", f"Add {b} and 1.", f"{b + 1}")
        messages[1]["thinking"], messages[3]["thinking"] = f"{a}+{b}", f"{b}+1"
        records.append({"messages": messages})
    source = write_records(tmp_path / "chats.jsonl", records)
    cli("pack", "--tokenizer", "base", "--input", source, "--chat", "--output", "sft")
    script = re.search(r"```python tune.py\n(.*?)```", (ROOT / "docs/chat.md").read_text(), re.S)
    Path("tune.py").write_text(script[1])
    call(tmp_path, [sys.executable, "tune.py", "base", "sft", "tuned"])
    cli("export", "--tokenizer", "base", "--format", "transformers", "--output", "tuned")
    cli(
        "export",
        "--tokenizer",
        "tuned",
        "--format",
        "gguf",
        "--converter",
        CONVERTER,
        "--output",
        "g",
    )

    question, tokenizer = turns("Add 3 and 9."), AutoTokenizer.from_pretrained("tuned")
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    ids = AutoModelForCausalLM.from_pretrained("tuned").generate(**prompt, max_new_tokens=40)
    answer = tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :])
    assert re.fullmatch(r"<think>3\+9</think>\d+<\|endoftext\|>", answer)
    with server("g") as post:
        found = post(
            "completion", prompt=prompt["input_ids"][0].tolist(), n_predict=40, temperature=0
        )
    assert (found["stop_type"], found["content"] + "<|endoftext|>") == ("eos", answer)

"""`tokgate score`, and the manual's recipe for training an adapted model."""

import json
import math
import os
import re
import sys
from pathlib import Path

import pytest

import tokgate
from checkpoints import with_tokenizer
from projects import call
from sampletext import read_lines, write_lines
from tokgate.storage.tables import read_table
from trainers import ROOT

pytestmark = pytest.mark.peers

SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}


def small_model(folder, tokenizer, name="Llama", kind="CausalLM", spread=0.3):
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(
        vocab_size=700, num_hidden_layers=1, pad_token_id=3, initializer_range=spread, **SHAPE
    )
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
    model.save_pretrained(with_tokenizer(folder, tokenizer))
    return model


def plain_bits(model, ids, context):
    """One token at a time, after as much of the text as its window has."""
    import torch

    bits = 0.0
    for at in range(1, len(ids)):
        start = max((at - 1) // (context // 2) - 1, 0) * (context // 2)
        with torch.no_grad():
            logits = model(torch.tensor([ids[start:at]])).logits[0, -1]
        bits -= logits.log_softmax(0)[ids[at]].item() / math.log(2)
    return bits


@pytest.mark.parametrize("context", [8, 1024])
def test_bits_per_byte_are_a_plain_loops_at_any_batch_size(cli, tmp_path, trained, text, context):
    model = small_model(tmp_path / "m", trained("pa"))
    lines = [*read_lines(text / "eval/ar.txt")[:6], "a"]
    documents = tokgate.load("m").encode_batch(lines)
    size = len("".join(lines).encode())
    expected = sum(plain_bits(model, [1, *ids], context) for ids in documents) / size
    flags = "--eval", write_lines(tmp_path / "a.txt", lines), "--context", context
    for batch in 1, 3, 64:
        cli("score", "--model", "m", *flags, "--batch-size", batch, "--output", "s.parquet")
        [row] = read_table(tmp_path / "s.parquet")
        assert row["bits_per_byte"] == pytest.approx(expected, rel=1e-5)
        assert (row["bytes"], row["tokens"]) == (size, sum(map(len, documents)))


def test_longrope_and_lost_text_do_not_mislead(cli, tmp_path, trained, text):
    small_model(tmp_path / "m", trained("whitespace"), "Phi3")
    config = json.loads((tmp_path / "m/config.json").read_text())
    factors = {"rope_type": "longrope", "short_factor": [1] * 8, "long_factor": [9] * 8}
    config["rope_parameters"] |= factors | {"original_max_position_embeddings": 20}
    config["original_max_position_embeddings"] = 20
    (tmp_path / "m/config.json").write_text(json.dumps(config))
    found = []
    for batch in 1, 64:
        flags = "--eval", text / "eval/en.txt", "--batch-size", batch, "--output", "s.parquet"
        assert "changes or drops text in 80 documents" in cli("score", "--model", "m", *flags).err
        found.append(read_table(tmp_path / "s.parquet")[0]["bits_per_byte"])
    assert found[0] == pytest.approx(found[1], rel=1e-5)


def test_what_cannot_be_scored_is_refused(refused, tmp_path, trained, text):
    small_model(tmp_path / "bert", trained("pa"), "Bert", "MaskedLM")
    small_model(tmp_path / "m", trained("pa"))
    score = "score", "--eval", text / "eval/en.txt", "--model"
    assert "not a causal model" in refused(*score, "bert")
    assert "no such file" in refused(*score, "m", "absent")
    assert "2048 positions" in refused(*score, "m", "--context", 5000)
    assert "cannot be scored on tpu" in refused(*score, "m", "--device", "tpu")
    empty = write_lines(tmp_path / "empty.txt", [""])
    assert "empty.txt" in refused("score", "--model", "m", "--eval", empty)


def test_the_manuals_recipe_improves_the_new_language(tmp_path, trained, text):
    small_model(tmp_path / "base", trained("pa"), spread=0.02)
    for name, language in ("tamil", "nan"), ("english", "en"):
        (tmp_path / f"{name}.txt").symlink_to(text / f"train/{language}.txt")
        (tmp_path / f"{name}-test.txt").symlink_to(text / f"eval/{language}.txt")
    page = (ROOT / "docs/continued-training.md").read_text()
    (tmp_path / "train.py").write_text(re.findall(r"(?s)```python train.py\n(.*?)```", page)[0])
    commands = "".join(re.findall(r"(?s)```console\n((?:tokgate|python) .*?)```", page))
    commands = re.sub(r"HuggingFaceTB/\S+", "base", commands).replace("--add 2000", "--add 200")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    call(tmp_path, ["bash", "-ec"], commands, PATH=path)
    rows = read_table(tmp_path / "scores.parquet")
    bits = {row["model"]: row["bits_per_byte"] for row in rows if row["text"] == "tamil-test.txt"}
    assert bits["trained"] < 0.95 * min(bits["adapted"], bits["base"])


def test_a_sample_is_seeded_and_the_interval_is_paired(cli, tmp_path, trained, text):
    small_model(tmp_path / "m", trained("pa"))
    small_model(tmp_path / "calm", trained("pa"), spread=0.02)

    def scores(seed):
        flags = "--eval", text / "eval/en.txt", "--sample", "1kB", "--seed", seed
        cli("score", "--model", "m", "./m/", "calm", *flags, "--output", "s.parquet")
        return read_table(tmp_path / "s.parquet")

    first, same, calm = found = scores(1)
    assert found == scores(1) != scores(2)
    longest = max(len(line.encode()) for line in read_lines(text / "eval/en.txt"))
    assert 1000 <= first["bytes"] == calm["bytes"] < 1000 + longest
    assert first["change"] is None
    assert [same[key] for key in ("change", "change_low", "change_high")] == [0, 0, 0]
    assert calm["change"] == pytest.approx(calm["bits_per_byte"] / first["bits_per_byte"] - 1)
    assert calm["change_low"] < calm["change"] < calm["change_high"] < 0

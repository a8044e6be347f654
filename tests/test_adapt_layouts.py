"""`adapt` on the layouts of today's models, as transformers builds and loads them."""

import json
from collections import defaultdict

import pytest

import tokgate
from small_models import CHANGES, ROWS, adapts, build, write_tokenizer
from tokgate.storage.tables import read_table

pytestmark = pytest.mark.peers

LAYOUTS = {
    **dict.fromkeys(["llama", "qwen3", "gemma3_text", "mistral", "phi3"], "CausalLM"),
    **dict.fromkeys(["gemma3", "qwen2_vl", "llava"], "ImageTextToText"),
    "deepseek_v3": "CausalLM",
    "modernbert": "MaskedLM",
    "t5": "Seq2SeqLM",
}
PREDICTION_LAYER = "model.layers.2.embed_tokens.weight", "model.layers.2.shared_head.head.weight"


def as_published(model_type, folder):
    """Add what the real checkpoints have, and transformers no longer writes."""
    import torch
    from safetensors.torch import load_file, save_file

    config = json.loads((folder / "config.json").read_text())
    if model_type == "llava":
        config["vocab_size"] = ROWS
    (folder / "config.json").write_text(json.dumps(config))
    if model_type == "deepseek_v3":
        tensors = load_file(folder / "model.safetensors")
        tensors |= {name: torch.randn(ROWS, config["hidden_size"]) for name in PREDICTION_LAYER}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(("model_type", "kind"), LAYOUTS.items())
def test_the_kept_pieces_keep_their_logits(tmp_path, trained, text, model_type, kind):
    from safetensors.torch import load_file
    from transformers import AutoTokenizer

    folder, new = tmp_path / "model", tmp_path / "new"
    assert build(model_type, kind, folder)
    write_tokenizer(folder, trained)
    as_published(model_type, folder)
    for change in CHANGES:
        assert adapts(folder, kind, text, change)
    line = (text / "eval/nan.txt").read_text()
    assert AutoTokenizer.from_pretrained(new)(line)["input_ids"] == tokgate.load(new).encode(line)
    kept = [row["old_id"] for row in read_table(new / "id_map.parquet")]
    before, after = (load_file(each / "model.safetensors") for each in (folder, new))
    for name in PREDICTION_LAYER if model_type == "deepseek_v3" else ():
        assert len(after[name]) == len(after["lm_head.weight"])
        assert after[name][: len(kept)].equal(before[name][kept])


@pytest.mark.slow
@pytest.mark.long
def test_no_causal_model_is_adapted_wrongly(tmp_path, trained, text):
    """With `-s`, this prints the counts that docs/extending.md reports."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    outcomes, folder = defaultdict(list), tmp_path / "model"
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        outcome = "not built"
        if build(model_type, "CausalLM", folder):
            write_tokenizer(folder, trained)
            try:
                accepted = [adapts(folder, "CausalLM", text, change) for change in CHANGES]
                outcome = "work" if all(accepted) else "partly" if any(accepted) else "refused"
            except Exception as error:
                outcome = "wrong"
                print(f"\nWRONG {model_type}: {error!r:.300}")
        outcomes[outcome].append(model_type)
    for outcome, model_types in outcomes.items():
        print(f"\nOUTCOME {outcome} ({len(model_types)}): {' '.join(model_types)}")
    assert not outcomes["wrong"]
    assert len(outcomes["work"]) > 100

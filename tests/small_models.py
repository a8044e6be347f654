"""Tiny random models of any type that transformers has, and the check that `adapt` keeps them."""

import json
import re
import shutil

import tokgate
from real_tokenizers import write_files
from tokgate.cli.app import run
from tokgate.storage.tables import read_table
from tokgate.tokenizer.formats.components import added_token, bpe_document

ROWS = 712  # the tokenizer has 707 ids, and the rest is padding
SPECIALS = ["<pad>", "<s>", "</s>", *(f"<|other{number}|>" for number in range(11))]
FIRST_SPECIAL = 693
CHANGES = ["--add 40", "--prune-to 600", "--prune-to 600 --add 40"]
MOST_PARAMETERS = 6 * 10**7

SHALLOW = {
    r"(num_(hidden_|decoder_|encoder_)?layers|n_layers?|depth|(en|de)coder_layers)": 2,
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size)|d_ff|n_inner|dff": 48,
    r"(\w*num_|n_routed_|num_local_|num_routed_)experts": 4,
    r"num_experts_per_tok|moe_topk|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"max_position_embeddings|n_positions": 1024,
}
NARROW = {
    r"hidden_size|d_model|n_embd|embed_dim|emb_dim|embedding_size|out_hidden_size": 64,
    r"(num_(attention_|key_value_)?|n_|(en|de)coder_attention_)heads?": 2,
}
NARROW_HEADS = {"head_dim|d_kv|rotary_dim": 32}
# What some types need besides, mostly because their default config leaves it out.
UNSET = {"head_dim": 32, "num_key_value_heads": 2, "num_experts_per_tok": 2}
UNSET |= {"n_routed_experts": 4, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}
MAMBA = {"mamba_n_heads": 2, "mamba_d_head": 64, "mamba_d_state": 8}
PARTICULAR = {
    "bamba": MAMBA,
    "granitemoehybrid": MAMBA,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "attention_layers": None},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "rwkv": {"attention_hidden_size": 64},
}


def write_tokenizer(folder, trained):
    """With the special tokens at the end, so that pruning moves them."""
    merges = tokgate.load(trained("pa")).document["model"]["merges"]
    document = bpe_document([], merges, "gpt2")
    document["added_tokens"] = [added_token(t, i) for i, t in enumerate(SPECIALS, FIRST_SPECIAL)]
    assert len(document["model"]["vocab"]) == FIRST_SPECIAL
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    config |= {"bos_token": "<s>", "eos_token": "</s>"}
    write_files(folder, {"tokenizer.json": document, "tokenizer_config.json": config})


def shrunk(config, sizes, ids, is_text=True):
    """A config as a dict, with these sizes, and with the tokenizer's vocabulary and ids."""
    found = {}
    layers = config.get("num_hidden_layers")
    for key, value in config.items():
        size = next((n for pattern, n in sizes.items() if re.fullmatch(pattern, str(key))), None)
        if key == "per_layer_config":
            value = None
        elif key == "use_cache" or key == "num_kv_shared_layers":
            value = type(value)(0)
        elif value is None and key in UNSET and sizes.keys() >= NARROW_HEADS.keys():
            value = UNSET[key]
        elif isinstance(value, dict):
            value = shrunk(value, sizes, ids, is_text and key in ("text_config", "decoder"))
        elif is_text and key in ("vocab_size", "vocab_size_per_layer_input"):
            value = ROWS
        elif is_text and re.search("token_(id|index)$", str(key)) and value is not None:
            value = FIRST_SPECIAL + ids.setdefault(key, min(len(ids), len(SPECIALS) - 1))
        elif size and type(value) is int:
            value = min(value, size)
        elif isinstance(value, list) and len(value) == layers:
            value = [value[0], value[-1]]
        elif key == "mrope_section" and sizes.keys() >= NARROW.keys():
            value = [4, 6, 6]
        found[key] = value
    return found


def build(model_type, kind, folder):
    """Save a small model of this type, and return whether transformers could build and run one."""
    import torch
    import transformers

    auto = getattr(transformers, f"AutoModelFor{kind}")
    for sizes in SHALLOW | NARROW | NARROW_HEADS, SHALLOW | NARROW, SHALLOW:
        try:
            usual = transformers.CONFIG_MAPPING[model_type]()
            ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
            settings = shrunk(usual.to_dict(), sizes, ids) | PARTICULAR.get(model_type, {})
            if kind == "CausalLM" and "is_decoder" in settings:
                settings["is_decoder"] = True
            if "vl" in model_type and "rope_parameters" in settings.get("text_config", ()):
                settings["text_config"]["rope_parameters"]["mrope_section"] = [4, 6, 6]
            config = type(usual).from_dict(settings)
            with torch.device("meta"):
                if auto.from_config(config).num_parameters() > MOST_PARAMETERS:
                    continue
            torch.manual_seed(0)
            shutil.rmtree(folder, ignore_errors=True)
            auto.from_config(config).save_pretrained(folder)
            first, second = (logits(folder, kind, [FIRST_SPECIAL + 1, 70, 80]) for _ in range(2))
            if first.shape[-1] == ROWS and torch.equal(first, second):
                return True
        except Exception:  # a shrunk config can be inconsistent in any way
            continue
    return False


def logits(folder, kind, ids):
    import torch
    import transformers

    auto = getattr(transformers, f"AutoModelFor{kind}")
    model, found = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not found["missing_keys"] and not found["mismatched_keys"]
    inputs = {"input_ids": torch.tensor([ids])}
    if kind == "Seq2SeqLM":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with torch.no_grad():
        return model.eval()(**inputs).logits


def named_tokens(folder):
    """The token that each id in config.json stands for."""
    tokenizer = tokgate.load(folder)

    def within(config, path):
        for key, value in config.items():
            if isinstance(value, dict) and key in ("text_config", "decoder"):
                yield from within(value, f"{path}{key}.")
            elif re.search("token_(id|index)$", str(key)) and type(value) is int:
                yield path + key, tokenizer.special_names.get(value)

    return dict(within(json.loads((folder / "config.json").read_text()), ""))


def adapts(folder, kind, text, change):
    """Return whether `adapt` accepts the model. If it does, the result must be right."""
    import torch

    new, english = folder.with_name("new"), text / "dev/en.txt"
    shutil.rmtree(new, ignore_errors=True)
    flags = ["--input", text / "dev/nan.txt", "--protect", english, "--output", new]
    if run(["adapt", "--model", *map(str, [folder, *flags]), *change.split()]):
        assert not new.exists()
        return False
    kept = [row["old_id"] for row in read_table(new / "id_map.parquet")]
    line = f"<s>{english.read_text().splitlines()[0]}</s>"
    before, after = (
        logits(each, kind, tokgate.load(each).encode(line, allowed_special="all"))
        for each in (folder, new)
    )
    assert after.shape[-1] >= tokgate.load(new).vocab_size
    torch.testing.assert_close(after[..., : len(kept)], before[..., kept], atol=1e-4, rtol=1e-4)
    assert named_tokens(new).items() >= named_tokens(folder).items()
    return True

"""Other makers' tokenizers, in each of the forms that people have them in."""

import json
import shutil

from tokgate.tokenizer.formats.spm import parse_model
from tokgate.tokenizer.importing.hub import locate
from trainers import NTREX, ROOT

SHARED = NTREX.parent / "tokenizers"
LLAMA2, LLAMA3 = SHARED / "llama2_tokenizer.json", SHARED / "llama3_tiktoken.model"
MISTRAL = SHARED / "mistral_v3.model"
_MAXTEXT = ROOT / ".tokenizers/maxtext/assets/tokenizers"  # `make .tokenizers/.installed`
PACKAGED = {
    "qwen3": _MAXTEXT / "qwen3-tokenizer",
    "deepseek": ROOT / ".tokenizers/deepseek_tokenizer",
    "gemma3 file": _MAXTEXT / "tokenizer.gemma3",
    "gemma4 file": _MAXTEXT / "tokenizer_gemma4.model",
}

HUB = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
    "roberta": "FacebookAI/roberta-base",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "bert": "google-bert/bert-base-uncased",
    "whisper": "openai/whisper-tiny",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
WITHOUT_JSON = ["roberta_merges", "whisper_merges", "xlmr_spm", "t5_spm"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}"
    "{% endfor %}"
)
MADE = {  # the model file, its name in the folder, and the files beside it
    "llama2": (
        LLAMA2,
        "tokenizer.json",
        {"config.json": {"model_type": "llama"}, "tokenizer_config.json": {"bos_token": "<s>"}},
    ),
    "llama_spm": (
        MISTRAL,
        "tokenizer.model",
        {
            "config.json": {"model_type": "llama"},
            "tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True},
            "added_tokens.json": {"<|im_end|>": 32768, "<|im_start|>": 32769},
            "special_tokens_map.json": {"eos_token": "<|im_end|>", "pad_token": "[PAD]"},
        },
    ),
    "mistral_spm": (
        MISTRAL,
        "tokenizer.model",
        {
            "config.json": {"model_type": "mistral"},
            "tokenizer_config.json": {
                "tokenizer_class": "LlamaTokenizer",
                "add_bos_token": True,
                "eos_token": "<|im_end|>",
                "added_tokens_decoder": {
                    "751": {"content": "<|im_start|>", "special": True},
                    "32768": {"content": "<|im_end|>", "special": True},
                },
            },
        },
    ),
    "mistral_plain": (
        MISTRAL,
        "tokenizer.model",
        {"config.json": {"model_type": "mistral"}, "tokenizer_config.json": {"legacy": False}},
    ),
    "llama3": (
        LLAMA3,
        "tokenizer.model",
        {
            "tokenizer_config.json": {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "bos_token": "<|begin_of_text|>",
                "eos_token": "<|end_of_text|>",
                "added_tokens_decoder": {
                    "128000": {"content": "<|begin_of_text|>", "special": True},
                    "128001": {"content": "<|end_of_text|>", "special": True},
                },
            },
        },
    ),
}
FOLDERS = [*HUB, *WITHOUT_JSON, *MADE]


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def model_folder(name, folder):
    """One of FOLDERS, written to `folder`."""
    if name in MADE:
        source, file, beside = MADE[name]
        write_files(folder, beside | {"chat_template.jinja": CHAT_TEMPLATE})
        shutil.copyfile(source, folder / file)
        return folder
    model, _, without_json = name.partition("_")
    shutil.copytree(locate(HUB[model])[0], folder, ignore=shutil.ignore_patterns("*.safetensors"))
    if without_json:
        (folder / "tokenizer.json").unlink()
    return folder


def spm_folder(folder, trained, name="tokenizer.model", flavor="sp_bpe", **beside):
    """A small model of ours, as a model's folder with these side files."""
    write_files(folder, {f"{file}.json": content for file, content in beside.items()})
    model = parse_model((trained(flavor) / "sp.model").read_bytes(), "")
    for index, piece in enumerate(["<s>", "</s>", "<other>"], 1):
        model.pieces[index].piece = piece
    (folder / name).write_bytes(model.SerializeToString())
    return folder

"""Small tokenizers for the tests."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from sampletext import STUDY
from tokgate.flavors.flavor import TrainingInputs
from tokgate.flavors.registry import AnyFlavor
from tokgate.settings.source import Reading
from tokgate.text.documents import training_blocks
from tokgate.text.files import local_file
from tokgate.tokenizer.folders import write_folder
from tokgate.tokenizer.loading import load

ROOT = Path(__file__).resolve().parents[1]
NTREX = ROOT.parent / "shared" / "ntrex"
NTREX_STUDY = ["eng", "deu", "fra", "arb", "zho-CN"]
XLMR = "hf://FacebookAI/xlm-roberta-base/sentencepiece.bpe.model"
T5 = "hf://google-t5/t5-small/spiece.model"
CHAT = ["<user>", "<assistant>", "<system>"]

FLAVORS = {
    "unigram": {"flavor": "unigram"},
    "native": {"flavor": "unigram", "engine": "native"},
    "pa_unigram": {"flavor": "pa_unigram"},
    "sp_bpe": {"flavor": "sp_bpe"},
    "bpe": {"flavor": "bpe"},
    "o200k": {"flavor": "bpe", "split": "o200k", "whole_characters": False},
    "pa": {"flavor": "pa", "split": "gpt2"},
    "none": {"flavor": "bpe", "split": "none"},
    "regex": {"flavor": "bpe", "split": r"regex:\p{L}+"},
    "extend": {"flavor": "extend", "base": "unigram", "add": 60},
    "extend_native": {"flavor": "extend", "base": "native", "add": 60, "characters": "compete"},
    "extend_bpe": {"flavor": "extend", "base": "sp_bpe", "add": 60},
    "nfkc": {"flavor": "unigram", "normalization": "nmt_nfkc"},
    "native_nfkc": {"flavor": "unigram", "engine": "native", "normalization": "nmt_nfkc"},
    "whitespace": {"flavor": "bpe", "split": "whitespace"},
    "tags": {"flavor": "tags"},
}
WITH_TEMPLATES = {
    "chatml": {"flavor": "bpe", "chat_template": "chatml"},
    "chatml_unigram": {"flavor": "unigram", "engine": "native", "chat_template": "chatml"},
}
LOSSLESS = list(FLAVORS)[:12]


def plain(path, **reading):
    return local_file(path, Reading(**reading))


def train_flavor(name, text, root, languages=STUDY, size=700):
    given = {"corpus": "test", "special_tokens": CHAT, **(FLAVORS | WITH_TEMPLATES)[name]}
    if given["flavor"] not in ("extend", "tags"):
        given["vocab_size"] = size
    base = given.get("base") and train_flavor(given["base"], text, root, languages, size)
    inputs = TrainingInputs(
        name=name,
        texts={language: [plain(text / "train" / f"{language}.txt")] for language in languages},
        dev={code: training_blocks(plain(text / "dev" / f"{code}.txt")) for code in languages},
        anchor=languages[0],
        base=base and load(base),
        given_seed=1,
    )
    if not (root / name).exists():
        settings = TypeAdapter(AnyFlavor).validate_python(given)
        write_folder(root / name, settings.build(inputs, 2))
    return root / name


def regex_bpe_file(path, merges=(), specials=None, pattern=None, **overrides):
    """`merges` are pairs of ids; their results are numbered from 256."""
    vocab = {byte: [byte] for byte in range(256)}
    for left, right in merges:
        vocab[len(vocab)] = vocab[left] + vocab[right]
    document = {"vocab": vocab, "inv_merges": dict(enumerate(merges, 256))}
    document |= {"special_tokens": specials or {}, "split_pattern": pattern, **overrides}
    path.write_text(json.dumps(document))
    return path

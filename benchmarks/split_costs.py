"""What it costs a pretrained model to change to a pre-tokenizer that keeps combining marks.

For `split: marks` and for patterns that are built into llama.cpp, this prints the share of the
tokens that change, and the change in the model's loss. No piece is added. The texts are PROSE,
which has a document on each line, and functions from Python's standard library. A MODEL without
weights gets only the first figure. This needs torch and transformers, which .venv-peers has.
"""

import argparse
import json
import sysconfig
from collections import Counter
from pathlib import Path

from tokenizers import Tokenizer

from tokgate.runtime.progress import Progress
from tokgate.tokenizer.formats.byte_level import DEEPSEEK_PATTERNS, PATTERNS
from tokgate.tokenizer.formats.components import byte_level_step, split_step
from tokgate.tokenizer.importing.hub import locate
from tokgate.train.extension.resplitting import resplit
from tokgate.trial.pretrained import PretrainedModel

LLAMA_CPP = {
    "gpt-4o": [PATTERNS["o200k"]],
    "deepseek-v3": DEEPSEEK_PATTERNS,
    "bloom": [r" ?[^(\s|.,!?…。，、।۔،)]+"],
    "superbpe": [r"\p{N}+", r"(?=(\d{3})+(?!\d))"],
}


def python_functions() -> list[str]:
    """The start of one function from every third module."""
    paths = sorted(Path(sysconfig.get_paths()["stdlib"]).glob("*.py"))[::3]
    rests = (path.read_text("utf-8").rpartition("\n\n\ndef ") for path in paths)
    return ["def " + rest[:600].rpartition("\n")[0] for _, found, rest in rests if found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prose", type=Path)
    parser.add_argument("models", nargs="+", metavar="model")
    given = parser.parse_args()
    texts = {"prose": given.prose.read_text("utf-8").splitlines(), "code": python_functions()}
    for name in given.models:
        base = json.loads((locate(name)[0] / "tokenizer.json").read_bytes())
        documents = {split: resplit(base, split, name) for split in ("keep", "marks", "qwen35")}
        for route, patterns in LLAMA_CPP.items():
            steps = [*map(split_step, patterns), byte_level_step()]
            splits = {"type": "Sequence", "pretokenizers": steps}
            documents[route] = documents["qwen35"] | {"pre_tokenizer": splits}
        has_weights = not Path(name).is_dir() or any(Path(name).glob("*.safetensors"))
        model = PretrainedModel(name, None, "float32", None) if has_weights else None
        for kind, lines in texts.items():
            ids = {}
            for split, document in documents.items():
                tokenizer = Tokenizer.from_str(json.dumps(document))
                ids[split] = [
                    tokenizer.encode(text, add_special_tokens=False).ids for text in lines
                ]
            report(f"{name}, {kind}", ids, model)


def report(title: str, ids: dict[str, list[list[int]]], model: PretrainedModel | None) -> None:
    kept, progress = ids.pop("keep"), Progress("scoring", "tokens")
    nats = model.nats(kept, progress) if model else None
    for split, documents in ids.items():
        changed = [n for n, each in enumerate(documents) if each != kept[n]]
        lost = sum((Counter(kept[n]) - Counter(documents[n])).total() for n in changed)
        figures = f"{lost / sum(map(len, kept)):.2%} of the tokens change"
        if model and nats is not None:
            extra = model.nats([documents[n] for n in changed], progress) - nats[changed]
            figures += f", loss {extra.sum() / nats.sum():+.1%}"
        print(f"{title}, {split}: {figures}", flush=True)


if __name__ == "__main__":
    main()

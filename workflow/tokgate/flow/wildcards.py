"""Wildcard constraints that match only what a study has."""

import re
from collections.abc import Iterable

from tokgate.config.study import Study
from tokgate.pack.formats.megatron import BLEND_FILES
from tokgate.tokenizer.stored import FOLDER_FILES, META, MODEL_FILES


def one_of(names: Iterable[str]) -> str:
    """Return a constraint that matches just these names."""
    return f"(?:{'|'.join(map(re.escape, names)) or '(?!)'})"


def undeclared_paths(study: Study) -> str:
    """Return a constraint for the folders and files in `results/` that no rule has as an output."""
    patterns = [rf"corpora/{one_of(study.corpora)}(?:/[^/]+\.(?:txt|jsonl))?"]
    for name in study.tokenizers:
        models = [*MODEL_FILES, "sp.vocab", "merges.txt"] if study.model_kind(name) else []
        files = one_of(file for file in FOLDER_FILES if file not in (META, *models))
        patterns.append(f"tokenizers/{one_of([name])}(?:/{files})?")
    for name, dataset in study.datasets.items():
        levels = [dataset.sources or (), dataset.languages or (), ["val"]]
        folders = "".join(f"(?:/{one_of(names)})?" for names in levels)
        inside = [rf"{folders}(?:/manifest\.json|/shard_[^/]+)?"]
        inside += [f"/{one_of(BLEND_FILES)}"] if dataset.is_blend else []
        inside += [r"/transformers(?:/(?!tokenizer_config)[^/]+)?"] if dataset.export else []
        pack = f"{one_of([name])}/{one_of(dataset.tokenizers or ())}"
        patterns.append(f"packed/{pack}(?:{'|'.join(inside)})")
    return "|".join(patterns)

"""Each step's algorithm version and the libraries that shape its output.

Raise a version when a change alters the step's output, so that existing results are rebuilt.
"""

from typing import Any, NamedTuple

from tokgate.digests import canonical
from tokgate.flow.stamps import library_version


class Step(NamedTuple):
    version: int
    libraries: tuple[str, ...] = ()


STEPS = {
    "demo": Step(1, ("django", "plone.app.locales", "polib")),
    "list_remote": Step(1),
    "hash_local": Step(1),
    "parallel": Step(1, ("pyarrow",)),
    "premiums": Step(1, ("pyarrow",)),
    "corpus": Step(1, ("pyarrow",)),
    "tokenizer": Step(1),
    "stage": Step(2, ("pyarrow",)),
    "pack": Step(1, ("pyarrow",)),
    "roundtrip": Step(1, ("pyarrow",)),
    "measure": Step(1, ("pyarrow", "fonttools")),
    "table": Step(1, ("pyarrow",)),
    "gate": Step(1, ("pyarrow", "numpy")),
    "pack_gate": Step(1, ("pyarrow",)),
    "provenance": Step(1),
    "report": Step(1, ("jinja2", "matplotlib")),
}

TRAINING_LIBRARIES = {
    "unigram": ("sentencepiece",),
    "sp_bpe": ("sentencepiece",),
    "extend": ("sentencepiece", "fonttools", "pyarrow"),
    "bpe": ("regex",),
    "pa": ("regex", "pyarrow"),
}
ENCODING_LIBRARIES = {
    "unigram": ("sentencepiece",),
    "sp_bpe": ("sentencepiece",),
    "extend": ("sentencepiece",),
    "bpe": ("tokenizers",),
    "pa": ("tokenizers",),
    "import": ("sentencepiece", "tokenizers", "regex", "piece-tokenizer"),
}


def job(step: str, libraries: tuple[str, ...] = (), /, **settings: Any) -> str:
    """A job's one param. It holds that job's settings alone, so nothing else reruns it."""
    versions = {name: library_version(name) for name in (*STEPS[step].libraries, *libraries)}
    return canonical(
        {"step": step, "version": STEPS[step].version, "libraries": versions, "settings": settings}
    )

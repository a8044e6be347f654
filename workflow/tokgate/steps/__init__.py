"""The steps: the function that each rule runs. They know nothing of Snakemake."""

from importlib import import_module

from tokgate.steps.step import Step

_STEPS_BY_MODULE = {
    "text": "demo list_remote hash_local parallel domain articles",
    "corpora": "premiums corpus",
    "tokenizers": "train import_tokenizer",
    "datasets": "stage plan blocklist",
    "pack": "part gather blend export",
    "trials": "trial bigram",
    "measurements": "measure_tokenizer",
    "tables": "join report",
    "gates": "provenance gate pack",
}
STEPS = {name: module for module, names in _STEPS_BY_MODULE.items() for name in names.split()}


def step_named(name: str) -> Step:
    """Return a step. Only its own module is imported, so that a small job starts quickly."""
    step: Step = getattr(import_module(f"tokgate.steps.{STEPS[name]}"), name)
    return step

"""Dividing the text between fitting the embeddings and checking them."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

from tokgate.adapt.probing import paragraphs, probes
from tokgate.errors import TokgateError
from tokgate.text.files import TextFile
from tokgate.text.sampling import sampled_documents
from tokgate.tokenizer.base import Tokenizer

Item = TypeVar("Item")

NEW_TOKENS, PROTECTED_TOKENS = 30_000, 8_000
CHECKED_BYTES = 8_000  # of each text; a model's loss is compared with its own on the same text
KEPT_OUT = 0.15  # at most, of the documents
LONGEST = 4_000  # characters; a longer document is cut, so that a sample has many of them
NEW, PROTECTED = "(input)", "(protected)"
ALWAYS_PROTECTED = Path(__file__).with_name("always_protected.txt")  # code, markup and numbers


class Texts(NamedTuple):
    """The documents to fit on, as ids, and the texts to check on, by their names in the summary."""

    new: list[list[int]]
    protected: list[list[int]]
    checks: dict[str, list[str]]


def divided(
    tokenizer: Tokenizer,
    new: Sequence[TextFile],
    protected: Sequence[TextFile],
    held_out: Sequence[TextFile],
    seed: int,
) -> Texts:
    """Take seeded samples of the files. Each has an equal share, so that no language is missed."""
    checks: dict[str, list[str]] = {}
    fitted: dict[str, list[list[int]]] = {}
    evaluated = {file.path: _sample(file, CHECKED_BYTES, seed) for file in held_out}
    reserved = {text for texts in evaluated.values() for text in texts}
    for name, files, tokens in (NEW, new, NEW_TOKENS), (PROTECTED, protected, PROTECTED_TOKENS):
        fitted[name] = []
        for file in files:
            share = tokens // len(files) + 1
            documents = [*dict.fromkeys(_sample(file, 30 * share + CHECKED_BYTES, seed))]
            most = documents[: max(int(KEPT_OUT * len(documents)), len(documents) > 1)]
            kept_out = _first(
                most, [len(each.encode()) for each in most], CHECKED_BYTES // len(files)
            )
            checks.setdefault(name, []).extend(kept_out)
            others = [text for text in documents[len(kept_out) :] if text not in reserved]
            ids = tokenizer.encode_batch(others)
            fitted[name] += _first(ids, [*map(len, ids)], share)
        flag = "--input" if name == NEW else "--protect"
        if not checks[name]:
            raise TokgateError(f"--fit needs a {flag} file with two documents, to keep one out")
        if not fitted[name]:
            raise TokgateError(f"--fit needs {flag} text that is not in an --eval file too")
    fitted[PROTECTED] += tokenizer.encode_batch(paragraphs(ALWAYS_PROTECTED))
    return Texts(fitted[NEW], fitted[PROTECTED], checks | evaluated | probes())


def _sample(file: TextFile, size: int, seed: int) -> list[str]:
    return sampled_documents(file, size, seed, LONGEST)


def _first(items: list[Item], sizes: list[int], total: int) -> list[Item]:
    """Return the first items, up to the one with which their sizes reach `total`."""
    return items[: sum(before < total for before in accumulate(sizes, initial=0))]

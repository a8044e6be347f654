"""Dividing the text between fitting the embeddings and checking them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from tokgate.adapt.probing import paragraphs, probes
from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.text.files import TextFile
from tokgate.text.sampling import sampled_documents
from tokgate.tokenizer.base import Tokenizer

NEW_TOKENS, PROTECTED_TOKENS = 30_000, 8_000
BYTES_PER_TOKEN = 30  # more than any text needs, so that a sample has enough tokens
CHECKED_BYTES = 8_000  # of the input, the protected text and each --eval file
FEWEST_CHECKED_BYTES = 2_000  # of each protected file, however many there are
RELIABLE_BYTES = 500  # a check on less gets a warning
KEPT_OUT = 0.15  # the share of a small file that is checked
EXCERPT = 300  # characters; checks use short excerpts, so that they see many documents
TWO_EXCERPTS = 2 * 4 * EXCERPT  # bytes, in any script
LONGEST = 10 * EXCERPT  # a longer document is cut for the fit, at the edge of an excerpt
PASSAGE = 60  # characters; texts that share so many in a row overlap
NEW = "(input)"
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
    """Take seeded samples of the files. No passage that is checked is fitted, from any file."""
    checks = _checks(new, protected, held_out, seed)
    checked = {each for texts in checks.values() for text in texts for each in _passages(text)}
    new_ids = _to_fit(tokenizer, new, NEW_TOKENS, checked, seed, "--input")
    protected_ids = _to_fit(tokenizer, protected, PROTECTED_TOKENS, checked, seed, "--protect")
    protected_ids += tokenizer.encode_batch(paragraphs(ALWAYS_PROTECTED))
    return Texts(new_ids, protected_ids, checks | probes())


def _checks(
    new: Sequence[TextFile], protected: Sequence[TextFile], held_out: Sequence[TextFile], seed: int
) -> dict[str, list[str]]:
    """Return the excerpts to check on: the input's, each protected file's and each eval file's."""
    checks = {NEW: [t for file in new for t in _kept_out(file, CHECKED_BYTES // len(new), seed)]}
    size = max(CHECKED_BYTES // len(protected), FEWEST_CHECKED_BYTES)
    by_file = {file.path: _kept_out(file, size, seed) for file in protected}
    if not checks[NEW] or not any(by_file.values()):
        flag = "a --protect" if checks[NEW] else "an --input"
        raise TokgateError(f"--fit needs {flag} file with two different documents, to keep one out")
    for path, texts in by_file.items():
        if (found := len("".join(texts).encode())) < RELIABLE_BYTES:
            log.warning("%s is checked on only %d bytes, so harm to it may go unseen", path, found)
        if texts:
            checks[f"{path} (protected)"] = texts
    for file in held_out:
        checks[file.path] = sampled_documents(file, CHECKED_BYTES, seed, EXCERPT)
    return checks


def _to_fit(
    tokenizer: Tokenizer,
    files: Sequence[TextFile],
    tokens: int,
    checked: set[str],
    seed: int,
    flag: str,
) -> list[list[int]]:
    """Sample the tokens in equal shares from each file, so that no language is missed."""
    found, share = [], tokens // len(files) + 1
    for file in files:
        sample = sampled_documents(file, BYTES_PER_TOKEN * share + CHECKED_BYTES, seed, LONGEST)
        texts = [rest for text in dict.fromkeys(sample) for rest in _without(text, checked)]
        if not texts:
            log.warning("%s has no text left to fit on, after what is checked", file.path)
        ids = tokenizer.encode_batch(texts)
        found += _first(ids, share)
    if not found:
        raise TokgateError(
            f"--fit has no {flag} text to fit on: all of it is also in an --eval file, or in "
            "other text that is kept out to check the fit"
        )
    log.info("fitting on %s tokens of the %s text", f"{sum(map(len, found)):,}", flag)
    return found


def _kept_out(file: TextFile, size: int, seed: int) -> list[str]:
    """Return about `size` bytes of excerpts, or none if the file has only one."""
    sample = sampled_documents(file, max(int(size / KEPT_OUT), TWO_EXCERPTS), seed, EXCERPT)
    if len(excerpts := [*dict.fromkeys(sample)]) < 2:
        return []
    return excerpts[: max(int(KEPT_OUT * len(excerpts)), 1)]


def _passages(text: str) -> Iterator[str]:
    """Yield every run of `PASSAGE` characters, or the whole of a shorter text."""
    return (text[at : at + PASSAGE] for at in range(max(len(text) - PASSAGE, 0) + 1))


def _without(text: str, checked: set[str]) -> Iterator[str]:
    """Yield the stretches of a document between the excerpts that have a checked passage."""
    excerpts = (text[at : at + EXCERPT] for at in range(0, len(text), EXCERPT))
    for is_free, stretch in groupby(excerpts, lambda each: checked.isdisjoint(_passages(each))):
        if is_free:
            yield "".join(stretch)


def _first(documents: list[list[int]], tokens: int) -> list[list[int]]:
    """Return the first documents, up to the one with which they reach `tokens`."""
    starts = accumulate(map(len, documents), initial=0)
    return documents[: sum(start < tokens for start in starts)]

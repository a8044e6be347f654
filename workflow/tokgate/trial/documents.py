"""Choosing the documents that a trial trains on at each step, and the texts that it scores.

The choice is made in documents and not in tokens, so that every tokenizer gets the same text.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokgate.errors import TokgateError
from tokgate.numerics.seeding import permutation
from tokgate.pack.formats.manifest import VALIDATION, read_manifest
from tokgate.pack.reading.shards import read_shards
from tokgate.pack.writing.order import source_order
from tokgate.settings.stages import Training
from tokgate.storage.tables import Row
from tokgate.text.leaks import LeakFinder, searchable_sentences
from tokgate.tokenizer.base import Tokenizer
from tokgate.trial.batches import Ids

Texts = Mapping[str, Sequence[str]]

MAX_TOKENS_PER_STEP = 2**22
MAX_SCORED_BYTES = 10**6  # for each domain, and for each language's holdout


class EvalSet(NamedTuple):
    """A set of held-out texts that is scored together, with the token ids of each text."""

    text: str  # the kind of text: "eval", "domain" or "holdout"
    name: str
    documents: list[Ids]
    texts: Sequence[str]


class Documents:
    """Random access to the documents in some folders of packed shards.

    Documents are numbered in the order of their source text, not in the shards' shuffled order.
    """

    def __init__(self, folders: Sequence[Path], tokenizer: Tokenizer) -> None:
        manifests = [*map(read_manifest, folders)]
        self.frame, self.tokens = manifests[0].frame, sum(each.tokens for each in manifests)
        self.allowed_special, self.tokenizer = manifests[0].allowed_special, tokenizer
        self._shards, self._manifests = [*map(read_shards, folders)], manifests
        self._firsts = np.cumsum([0, *map(len, self._shards)])

    @cached_property
    def _orders(self) -> list[Ids]:
        return [*map(source_order, self._manifests)]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def ids(self, number: int) -> Ids:
        """Return a document's ids as they were packed, including BOS and EOS tokens."""
        at = int(np.searchsorted(self._firsts, number, side="right")) - 1
        return np.array(self._shards[at][self._orders[at][number - self._firsts[at]]], np.int64)

    def text(self, number: int) -> str:
        """Return a document's decoded text, without its BOS and EOS tokens."""
        body = self.ids(number)[len(self.frame.before) : -len(self.frame.after)]
        return self.tokenizer.decode(body, skip_special_tokens=False)


def schedule(
    documents: Documents,
    held_out: Iterable[str],
    holdout: Container[str],
    settings: Training,
    seed: object,
) -> tuple[list[list[int]], int]:
    """Return the document numbers for each training step, and a count of skipped documents.

    Documents are drawn in an order that `seed` determines, and none is used twice. Those that
    contain `held_out` text are skipped and counted. Copies of the `holdout` documents are skipped
    too, but not counted, since most datasets have some.
    """
    steps, per_step = settings.steps, settings.documents_per_step
    if not per_step and documents.tokens > MAX_TOKENS_PER_STEP * steps:
        raise TokgateError(
            "the dataset is too large to train on in full in this many `steps`; set "
            "`documents_per_step`"
        )
    wanted = steps * per_step if per_step else len(documents)
    texts, tokenizer = list(held_out), documents.tokenizer
    if not tokenizer.lossless:  # documents are compared after decoding, which changes them
        texts += [tokenizer.decode(ids, False) for ids in tokenizer.encode_batch(texts)]
    order, unwanted = permutation(seed, len(documents)), HeldOutText(texts)
    kept: list[int] = []
    dropped = 0
    for number in map(int, order):
        if len(kept) == wanted:
            break
        if unwanted.is_in(text := documents.text(number)):
            dropped += 1
        elif text.strip() not in holdout:
            kept.append(number)
    if len(kept) < steps * (per_step or 1):
        raise TokgateError(
            f"too little text: {steps:,} steps need {steps * (per_step or 1):,} documents, but "
            f"the dataset has {len(kept):,} and a trial never repeats one; add text, or lower "
            "`steps` or `documents_per_step`"
        )
    return [part.tolist() for part in np.array_split(kept, steps)], dropped


class HeldOutText:
    """Finds the documents that contain held-out text, as `decontaminate` does for a corpus."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._whole = {text.strip() for text in texts}
        lines = (line for text in self._whole for line in text.split("\n"))
        self._finder = LeakFinder(searchable_sentences(lines))

    def is_in(self, text: str) -> bool:
        """Return whether a document is, or contains, a held-out text."""
        return text.strip() in self._whole or bool(self._finder.found_in([text.encode()]))

    def places_in(self, texts: Sequence[str]) -> set[int]:
        """Return the indices of the documents for which `is_in` is true."""
        suspects = set(self._finder.leaky_places([text.encode() for text in texts]))
        found = {at for at in suspects if self.is_in(texts[at])}
        return found | {at for at, text in enumerate(texts) if text.strip() in self._whole}


class TrialData:
    """The documents that a trial trains on, and the texts that it scores.

    `eval_sets` has each language's eval sentences and each domain.
    """

    def __init__(
        self, tokenizer: Tokenizer, folders: Sequence[Path], sentences: Texts, domains: Texts
    ) -> None:
        self.documents = documents = Documents(folders, tokenizer)
        if not documents.frame.after:
            raise TokgateError(
                f"{folders[0]}: a trial needs an EOS token at the end of each document; set the "
                "dataset's `markers` to both or eos, or leave this tokenizer out of the trial's "
                "`tokenizers`"
            )
        first = {name: truncated_for_scoring(own) for name, own in domains.items()}
        self.eval_sets = [
            *encoded("eval", sentences, documents),
            *encoded("domain", first, documents),
        ]
        self.holdouts = [*holdouts(folders, tokenizer)]

    def row(self, scored: EvalSet, bits: float, skipped: int) -> Row:
        """Return the columns of trials.parquet that do not depend on the kind of model."""
        return {
            "text": scored.text,
            "language": scored.name,
            "bits_per_byte": bits / sum(len(text.encode()) for text in scored.texts),
            "bits_per_sentence": bits / len(scored.documents),
            "lossless": self.documents.tokenizer.lossless,
            "skipped_documents": skipped,
        }


def encoded(kind: str, texts: Mapping[str, Sequence[str]], like: Documents) -> Iterator[EvalSet]:
    """Tokenize each named set of texts for scoring.

    The texts get the same BOS and EOS tokens, and the same handling of special tokens, as the
    training documents in `like`.
    """
    allowed = "none" if like.allowed_special == "none_raise" else like.allowed_special
    for name, own in texts.items():
        lists = like.tokenizer.encode_batch(own, allowed_special=allowed)
        framed = ([*like.frame.before, *ids, *like.frame.after] for ids in lists)
        yield EvalSet(kind, name, [np.array(ids, np.int64) for ids in framed], own)


def truncated_for_scoring(texts: Iterable[str]) -> list[str]:
    """Return the first `MAX_SCORED_BYTES` of the texts, truncated at a character boundary."""
    found, room = [], MAX_SCORED_BYTES
    for text in texts:
        data = text.encode()
        if part := data[:room].decode(errors="ignore"):
            found.append(part)
        if (room := room - len(data)) <= 0:
            break
    return found


def holdouts(folders: Iterable[Path], tokenizer: Tokenizer) -> Iterator[EvalSet]:
    """Yield the start of each language's holdout set for scoring, with its ids as packed.

    Whole documents are taken, up to and including the one that reaches `MAX_SCORED_BYTES`.
    """
    for folder in (folder for folder in folders if read_manifest(folder).holdout):
        documents, texts, size = Documents([folder / VALIDATION], tokenizer), list[str](), 0
        while len(texts) < len(documents) and size < MAX_SCORED_BYTES:
            texts.append(documents.text(len(texts)))
            size += len(texts[-1].encode())
        if size:
            yield EvalSet("holdout", folder.name, [*map(documents.ids, range(len(texts)))], texts)

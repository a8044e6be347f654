"""Learn further merges for a byte-level BPE tokenizer, starting from its own segmentation.

New merges rank after all of the base's, so they only ever join tokens that the base left side by
side. Each new piece is therefore reachable, and text in which no new pair occurs is tokenized as
before.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.text.documents import all_training_blocks, no_text, read_documents, texts_of
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.formats.backend import SEPARATOR, Backend, JoiningBackend, can_join
from tokgate.tokenizer.formats.byte_level import alias, unalias
from tokgate.tokenizer.formats.components import bpe_model, steps
from tokgate.tokenizer.formats.known_splits import SINGLE_DIGITS, known_split
from tokgate.tokenizer.formats.library_tables import library_classes
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.train.constraints import Constraints
from tokgate.train.continuing import tokenize_words
from tokgate.train.engine import continued_merges
from tokgate.train.extension.new_text import NewText
from tokgate.train.extension.resplitting import with_marks
from tokgate.train.new_merges import NewMerges
from tokgate.train.words import WordCounter, Words, count_blocks, scan_block

FLOOR_SAMPLE = 2000  # the most documents of each file that the floor is estimated from
BINDING_FLOOR = 1.25  # warn at this many times the words that `split: marks` would give
_WITHIN = "\U000f0000"  # marks the bytes within a word; no added token begins with it
_BYTE_IDS = 512


def continue_merging(
    base: JsonTokenizer,
    views: Sequence[dict[str, Any]],
    text: NewText,
    protect: Sequence[TextFile],
    budget: int,
    specials: Sequence[str],
    constraints: Constraints,
    threads: int,
) -> list[tuple[str, str]]:
    """Return up to `budget` new merges, in byte aliases, that leave the `protect` text unchanged.

    The first of the `views` is the base's tokenizer.json, possibly with another pre-tokenizer. Any
    others are how the base's users may see it, in which the protected text must not change either.
    """
    origin, document = base.stored.origin, views[0]
    blocks = [*map(all_training_blocks, text.groups), *text.dev]
    counted = PreTokenizer(document, origin).of_lines(blocks, threads)
    for files, words in zip(text.groups, counted, strict=False):
        if not words.symbols.tobytes().strip():
            raise no_text(files)
    off_limits: set[tuple[int, int]] = set()
    for view in views if protect else ():
        protected = PreTokenizer(view, origin).of_texts(read_documents(protect))
        if not len(protected.counts):
            raise no_text(protect)
        off_limits |= _pairs(tokenize_words(document["model"], [protected], origin)[0])

    pieces: list[bytes | None] = [None] * base.vocab_size
    for piece, index in document["model"]["vocab"].items():
        pieces[index] = None if index in base.special_names else unalias(piece)
    added = [token["content"] for token in document["added_tokens"]]
    new = NewMerges(pieces, [*added, *specials, *base.special_tokens], constraints, off_limits)
    tokenized = tokenize_words(document["model"], counted, origin)
    training, dev = tokenized[: len(text.groups)], tokenized[len(text.groups) :]
    merges = continued_merges(training, dev, base.vocab_size, budget, new.accept)
    return [(alias(pieces[left] or b""), alias(pieces[right] or b"")) for left, right in merges]


def _pairs(words: Words) -> set[tuple[int, int]]:
    is_inner = np.ones(len(words.symbols), np.bool_)
    is_inner[words.bounds[:-1]] = False
    rights = np.flatnonzero(is_inner)
    return set(zip(words.symbols[rights - 1].tolist(), words.symbols[rights].tolist(), strict=True))


def report_floor(base: JsonTokenizer, files: Sequence[TextFile]) -> None:
    """Log the fewest tokens per document that the base's pre-tokenizer allows on the new text.

    No piece spans two words, so a text cannot have fewer tokens than words. A warning follows if
    `split: marks` would lower that floor by a factor of BINDING_FLOOR or more.
    """
    origin = base.stored.origin
    sample = [
        text
        for file in files
        for batch in islice(read_documents([file], warn=False), 1)
        for text in batch[:FLOOR_SAMPLE]
    ]

    def floor(document: dict[str, Any]) -> float:
        return float(PreTokenizer(document, origin).of_texts([sample]).counts.sum() / len(sample))

    kept = floor(base.document)
    log.info(
        "with the base's pre-tokenizer, the new text needs at least %.1f tokens per document, "
        "however many pieces are added",
        kept,
    )
    try:
        joined = floor(with_marks(base.document, origin))
    except TokgateError:
        return
    if kept >= BINDING_FLOOR * joined:
        log.warning(
            "the base's pre-tokenizer splits words at combining marks, and no new piece can span "
            "such a split; `split: marks` (--split marks) would lower the minimum to %.1f tokens "
            "per document, and `split: qwen35` is the choice for a model that llama.cpp will serve",
            joined,
        )


class PreTokenizer:
    """Counts words as the normaliser and pre-tokenizer of a tokenizer.json produce them.

    The tokenizer's non-special added tokens are matched first, and are not counted as words.

    `tokenizers` 1.x cannot run a pre-tokenizer on its own. So the model is replaced with one
    without merges, in which each byte has one id at the start of a word and another within a word.
    The word boundaries can then be read from the ids.
    """

    def __init__(self, document: dict[str, Any], origin: str) -> None:
        starts = list(alias(bytes(range(256))))
        vocab = {piece: i for i, piece in enumerate(starts + [_WITHIN + piece for piece in starts])}
        added = [token for token in document["added_tokens"] if not token["special"]]
        added = [token | {"id": index} for index, token in enumerate(added, _BYTE_IDS)]
        model = bpe_model(vocab, [], continuing_subword_prefix=_WITHIN)
        cutting = document | {"model": model, "added_tokens": added, "post_processor": None}
        cutting |= {"decoder": None}
        self._backend = Backend(cutting, origin)
        self._split = (
            None if added or any(steps(document.get("normalizer"))) else known_split(document)
        )
        self._splits_digits = SINGLE_DIGITS in steps(document["pre_tokenizer"])
        free_id = _BYTE_IDS + len(added)
        self._joining = JoiningBackend(cutting, free_id, origin) if can_join(cutting) else None

    def add(self, texts: list[str], counter: WordCounter) -> None:
        """Pre-tokenize `texts`, and add their words to `counter`."""
        found = self._joining and self._joining.encode(SEPARATOR.join(texts), len(texts))
        ids = (found or Encoded.of_arrays([self._backend.encode(text) for text in texts])).ids
        ids = ids[ids < _BYTE_IDS]
        bounds = np.append(np.flatnonzero(ids < 256), len(ids))
        counter.add_spans(ids.astype(np.uint8), np.column_stack([bounds[:-1], bounds[1:]]))

    def of_texts(self, batches: Iterable[list[str]]) -> Words:
        """Return the counted words of batches of texts."""
        counter = WordCounter()
        for texts in batches:
            self.add(texts, counter)
        return counter.words()

    def of_lines(self, texts: Sequence[Iterable[str]], threads: int) -> list[Words]:
        """Return each text's counted words, from blocks as `training_blocks` yields them."""
        if not (split := self._split):
            return count_blocks(texts, lambda b, to: self.add(texts_of(b.decode()), to), threads)
        table = library_classes(split, self._splits_digits)
        return count_blocks(texts, lambda b, to: scan_block(b, table, split, False, to), threads)

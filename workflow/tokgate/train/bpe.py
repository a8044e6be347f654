"""The `bpe` and `pa` flavors: from text to a tokenizer's files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from tokgate.config.tokenizers import Bpe, ParityBpe
from tokgate.errors import TokgateError
from tokgate.text.documents import no_text, training_blocks
from tokgate.text.files import TextFile
from tokgate.tokenizer.bytelevel import ALIASES, BYTE_ORDER, bpe_document, unalias
from tokgate.tokenizer.stored import describing_files, roles_by_piece
from tokgate.train.engine import Engine, Learnt, Parity
from tokgate.train.words import Words, count_words, sum_words
from tokgate.version import __version__

Texts = Mapping[str, Sequence[TextFile]]  # by language, in the order that breaks ties
DevTexts = Mapping[str, Iterable[str]]  # by language, in blocks of whole lines

_SYMBOL_OF_BYTE = bytes(BYTE_ORDER.index(byte) for byte in range(256))


def train_bpe(
    settings: Bpe | ParityBpe, texts: Texts, dev: DevTexts, threads: int
) -> dict[str, bytes]:
    """`dev` matters only to `pa` without a `ratio`."""
    if settings.split.startswith("regex:"):
        from tokgate.tokenizer.adapter import Backend

        Backend(bpe_document([], [], settings.split), "split")  # fail now, not after training
    wanted = settings.size - settings.smallest_size
    files = {}
    trainer = {"name": "tokgate", "version": __version__}
    if isinstance(settings, ParityBpe) and settings.trainer:
        from tokgate.train.external import external_merges

        blocks = {language: _blocks(group) for language, group in texts.items()}
        merges = external_merges(settings, blocks, dev, wanted, threads)
        trainer = {"name": " ".join(settings.trainer), "version": "unknown"}
    else:
        learnt = _learn(settings, texts, dev, wanted, threads)
        if len(learnt.merges) < wanted:
            raise TokgateError(
                f"vocab_size {settings.size} is more than this text can fill: pairs seen at least "
                f"{settings.min_frequency} time(s) (min_frequency) run out at "
                f"{settings.smallest_size + len(learnt.merges)} pieces, the largest size that works"
            )
        merges = _in_aliases(learnt)
        if isinstance(settings, ParityBpe):
            from tokgate.train.trace import trace_table

            files["trace.parquet"] = trace_table(learnt, merges, list(texts))

    document = bpe_document(settings.specials, merges, settings.split)
    files["tokenizer.json"] = json.dumps(document, ensure_ascii=False).encode()
    files["merges.txt"] = "".join(["#version: 0.2\n", *(f"{a} {b}\n" for a, b in merges)]).encode()
    specials = {name: index for index, name in enumerate(settings.specials)}
    return files | describing_files(
        "tokenizer.json",
        roles_by_piece(specials),
        specials,
        flavor=settings.flavor,
        corpus=settings.corpus,
        settings=settings.model_dump(mode="json"),
        vocab_size=len(document["model"]["vocab"]),
        lossless=settings.split != "whitespace",
        trainer=trainer,
    )


def _blocks(files: Iterable[TextFile]) -> Iterator[str]:
    return chain.from_iterable(map(training_blocks, files))


def _learn(
    settings: Bpe | ParityBpe, texts: Texts, dev: DevTexts, wanted: int, threads: int
) -> Learnt:
    groups = list(texts.values())
    dev_texts = []
    if isinstance(settings, Bpe):
        groups = [list(chain.from_iterable(groups))]
    elif settings.ratio is None:
        dev_texts = [dev[language] for language in texts]
    counted = count_words(
        [*map(_blocks, groups), *dev_texts], settings.split, settings.newlines == "keep", threads
    )
    training, dev_words = counted[: len(groups)], counted[len(groups) :]
    for files, words in zip(groups, training, strict=True):
        if not len(words.counts):
            raise no_text(files)
    for language, words in zip(texts, dev_words, strict=False):
        if not len(words.counts):
            raise TokgateError(f"the dev text of {language} is empty")
    parity = Parity()
    if isinstance(settings, ParityBpe):
        parity = _parity(settings, list(texts))
        if settings.global_merges:
            training.append(sum_words(training))
    engine = Engine(
        [*map(_as_symbols, training)],
        [*map(_as_symbols, dev_words)],
        alphabet=256,
        merges=wanted,
        min_frequency=settings.min_frequency,
        ties_by_spelling=isinstance(settings, ParityBpe),
    )
    del counted, training, words
    # A special token shares the vocabulary with pieces written in aliases, so both readings clash.
    spellings = [form for name in settings.specials for form in (name.encode(), unalias(name))]
    return engine.learn(parity, [form.translate(_SYMBOL_OF_BYTE) for form in spellings if form])


def _parity(settings: ParityBpe, languages: list[str]) -> Parity:
    ratios = settings.ratio or []
    if isinstance(ratios, dict):
        if missing := [language for language in languages if language not in ratios]:
            raise TokgateError(f"ratio: there is none for {missing[0]!r}")
        ratios = [ratios[language] for language in languages]
    if ratios and len(ratios) != len(languages):
        raise TokgateError(f"ratio: {len(ratios)} numbers for {len(languages)} languages")
    first = 0 if ratios else len(languages) + bool(settings.global_merges)
    return Parity(
        measured=range(first, first + len(languages)),
        ratios=ratios,
        window_size=settings.window_size if settings.variant == "window" else 0,
        alpha=settings.alpha,
        global_group=len(languages),
        global_merges=settings.global_merges,
    )


def _as_symbols(words: Words) -> Words:
    """Number the bytes as their ids are, which is also the order of their aliases."""
    return words._replace(symbols=np.frombuffer(_SYMBOL_OF_BYTE, np.uint8)[words.symbols])


def _in_aliases(learnt: Learnt) -> list[tuple[str, str]]:
    pieces = list(ALIASES)
    merges = []
    for left, right in learnt.merges[:, :2].tolist():
        merges.append((pieces[left], pieces[right]))
        pieces.append(pieces[left] + pieces[right])
    return merges

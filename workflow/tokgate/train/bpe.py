"""Learn byte-level BPE merges from text, either plain or parity-aware.

Parity-aware BPE lets the language that is compressed worst choose each merge. Pieces are written in
byte aliases, which are the printable characters that GPT-2 uses for bytes, such as `Ġ` for a space.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from tokgate.errors import TokgateError
from tokgate.kernels.merge_loop import COUNT, LANGUAGE
from tokgate.runtime.memory import release_free_memory
from tokgate.text.documents import all_training_blocks, no_text
from tokgate.text.files import TextFile
from tokgate.text.sampling import sampled_blocks
from tokgate.tokenizer.formats.byte_level import ALIASES, BYTE_ORDER, DIGITS
from tokgate.tokenizer.formats.components import bpe_document
from tokgate.train.constraints import Constraints
from tokgate.train.engine import Engine, LearntMerges, Parity
from tokgate.train.new_merges import NewMerges
from tokgate.train.words import Words, count_words, sum_words, with_digits_apart

SUPERWORD_BYTES = 32 * 10**6  # longer chunks rarely repeat, so superwords are learnt on a sample

_SYMBOL_OF_BYTE = bytes(BYTE_ORDER.index(byte) for byte in range(256))


class BpeSettings(NamedTuple):
    """The settings that plain and parity-aware BPE share. `split` names the pre-tokenizer."""

    merges: int
    split: str
    keep_newlines: bool
    min_frequency: int
    specials: Sequence[str]  # the special tokens, which no merge may produce
    constraints: Constraints
    digits: str | None = None
    superword_merges: int = 0  # how many of the merges may cross spaces

    @property
    def stored_split(self) -> str:
        """The finished tokenizer's pre-tokenizer, which with superwords is the second stage's."""
        if not self.superword_merges:
            return self.split
        is_single = self.digits == "single" or self.split == "qwen35"
        return "superwords, single digits" if is_single else "superwords"


class ParitySettings(NamedTuple):
    """The settings of parity-aware BPE, which decide the language that chooses each merge.

    Languages are compared either on parallel `dev` text, or by their target compression `ratios` on
    the training text. In the window variant, a language is skipped while it has more than `alpha`
    times an equal share of the last `window_size` picks. The first `global_merges` merges use the
    summed counts of all languages.
    """

    dev: Mapping[str, Iterable[str]]  # by language, in blocks of whole lines
    ratios: Sequence[float]
    window_size: int  # 0 turns the window off
    alpha: float
    global_merges: int
    shares: Sequence[float] = ()  # by language; one with a share has no dev text or real ratio


def learn_merges(
    groups: Sequence[Sequence[TextFile]],
    rules: BpeSettings,
    threads: int,
    steering: ParitySettings | None = None,
) -> LearntMerges:
    """Count the words in the files, and learn up to `rules.merges` merges from them.

    Plain BPE takes one group of files. With `steering`, each group is a language, and a tie between
    languages goes to the first.
    """
    dev = [list(blocks) for blocks in steering.dev.values()] if steering else []
    counted = count_words(
        [*map(all_training_blocks, groups), *dev], rules.split, rules.keep_newlines, threads
    )
    if rules.digits:
        counted = [with_digits_apart(words, DIGITS[rules.digits]) for words in counted]
    for files, words in zip(groups, counted, strict=False):
        if not len(words.counts):
            raise no_text(files)
    for language, words in zip(
        steering.dev if steering else (), counted[len(groups) :], strict=True
    ):
        if not len(words.counts):
            raise TokgateError(f"the dev text of {language} is empty")
    sizes = [words.length for words in counted[: len(groups)]]
    parity = _parity(steering, len(groups)) if steering else Parity()
    counted = [*map(_as_symbols, _with_sum(counted, len(groups), steering))]
    release_free_memory()
    first_stage = rules.merges - rules.superword_merges
    engine = _engine(counted, len(dev), 256, first_stage, rules, steering is not None)
    del counted, words
    release_free_memory()
    new = NewMerges([bytes([byte]) for byte in BYTE_ORDER], rules.specials, rules.constraints)
    learnt = engine.learn_all(new.accept, parity)
    del engine
    release_free_memory()
    if not rules.superword_merges:
        return learnt
    samples = [
        sampled_blocks(
            all_training_blocks(files), SUPERWORD_BYTES / len(sizes) / size, "superwords"
        )
        for files, size in zip(groups, sizes, strict=True)
    ]
    chunks = count_words([*samples, *dev], rules.stored_split, rules.keep_newlines, threads)
    return _with_superwords(
        learnt, new, _with_sum(chunks, len(groups), steering), len(dev), rules, parity
    )


def _with_sum(counted: list[Words], languages: int, steering: ParitySettings | None) -> list[Words]:
    """Insert the sum of the languages before the dev texts, if global merges need it."""
    if not (steering and steering.global_merges):
        return counted
    return [*counted[:languages], sum_words(counted[:languages]), *counted[languages:]]


def _engine(
    groups: list[Words], dev: int, alphabet: int, merges: int, rules: BpeSettings, by_spelling: bool
) -> Engine:
    """Return an engine for the groups, of which the last `dev` are dev texts."""
    return Engine(
        groups[: len(groups) - dev],
        groups[len(groups) - dev :],
        alphabet=alphabet,
        merges=merges,
        min_frequency=rules.min_frequency,
        ties_by_spelling=by_spelling,
    )


def _with_superwords(
    learnt: LearntMerges,
    new: NewMerges,
    chunks: list[Words],
    dev: int,
    rules: BpeSettings,
    parity: Parity,
) -> LearntMerges:
    """Continue the `learnt` merges on longer chunks of text, until there are `rules.merges`.

    This is SuperBPE's second stage. The chunks end only at numbers, and at runs of punctuation or
    of spaces, so these merges may cross a single space.
    """
    from tokgate.train.continuing import tokenize_words  # it loads `tokenizers`

    model = bpe_document([], merges_as_text(learnt), "none")["model"]
    made = len(learnt.merges)
    parity = replace(
        parity,
        global_merges=max(parity.global_merges - made, 0),
        first_lengths=[chunks[group].length for group in parity.measured],
    )
    tokenized = tokenize_words(model, chunks, "the first stage")
    engine = _engine(tokenized, dev, 256 + made, rules.merges - made, rules, by_spelling=False)
    rules.constraints.limit_superwords()
    further = engine.learn_all(new.accept, parity)
    return LearntMerges(*map(np.concatenate, zip(learnt, further, strict=True)))


def _parity(steering: ParitySettings, languages: int) -> Parity:
    """Translate `steering` into the engine's settings.

    The engine's groups are the languages, then their sum if there are global merges, then the dev
    texts.
    """
    dev_groups = count(languages + bool(steering.global_merges))
    shares = steering.shares or [0.0] * languages
    return Parity(
        measured=[
            i if steering.ratios or shares[i] else next(dev_groups) for i in range(languages)
        ],
        shares=shares,
        ratios=steering.ratios,
        window_size=steering.window_size,
        alpha=steering.alpha,
        global_group=languages,
        global_merges=steering.global_merges,
    )


def _as_symbols(words: Words) -> Words:
    """Replace each byte with its rank in the vocabulary, which is also the order of the aliases."""
    return words._replace(symbols=np.frombuffer(_SYMBOL_OF_BYTE, np.uint8)[words.symbols])


def merges_as_text(learnt: LearntMerges) -> list[tuple[str, str]]:
    """Return the two pieces of each merge, in the byte aliases that tokenizer.json uses."""
    pieces = list(ALIASES)
    merges = []
    for left, right in learnt.merges[:, :2].tolist():
        merges.append((pieces[left], pieces[right]))
        pieces.append(pieces[left] + pieces[right])
    return merges


def trace_table(
    learnt: LearntMerges,
    merges: Sequence[tuple[str, str]],
    languages: list[str],
    unmeasured: Collection[str],
) -> bytes:
    """Return trace.parquet: each merge, the language that chose it, and the token counts after it.

    The `unmeasured` languages have a fixed share of the merges, and get no column of token counts.
    """
    # These are imported after training, so that pyarrow's 40 MB do not add to the peak memory.
    from tokgate.storage.schemas import trace_schema
    from tokgate.storage.tables import arrow_table, parquet_bytes

    winners = [*languages, None]  # a global merge has language -1
    columns = {
        "merge": range(1, len(merges) + 1),
        "language": [winners[index] for index in learnt.merges[:, LANGUAGE].tolist()],
        "left": [left for left, _ in merges],
        "right": [right for _, right in merges],
        "count": learnt.merges[:, COUNT].tolist(),
    }
    measured = {name: i for i, name in enumerate(languages) if name not in unmeasured}
    lengths = {f"length_{name}": learnt.lengths[:, i] for name, i in measured.items()}
    return parquet_bytes(arrow_table(trace_schema(measured), columns | lengths))

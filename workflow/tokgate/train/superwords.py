"""The second stage of BPE with superwords, whose merges may cross spaces (SuperBPE).

The text is split again by a pattern that cuts only at numbers, runs of punctuation and runs of
spaces. The first stage's merges are applied to those longer chunks, and merging continues.
"""

from collections.abc import Iterable, Iterator

from tokgate.numerics.seeding import uniform
from tokgate.settings.stages import DEFAULT_SEED
from tokgate.tokenizer.formats.byte_level import unalias

SAMPLE_BYTES = 32 * 10**6  # chunks rarely repeat, so memory grows with the text itself
MOST_WORDS = 4


def is_allowed(piece: str) -> bool:
    """Return whether a piece may be a superword.

    Longer ones are mostly boilerplate, and one with ": " would break prompts that end in a colon.
    """
    data = unalias(piece) or b""
    return len(data.split()) <= MOST_WORDS and b": " not in data


def sampled(blocks: Iterable[str], share: float) -> Iterator[str]:
    """Yield about that share of each block's texts, from a place that its number determines."""
    for number, block in enumerate(blocks):
        if share >= 1 or not block:
            yield block
            continue
        [place] = uniform([DEFAULT_SEED, "superwords"], number, 1) * (1 - share) * len(block)
        start = block.rfind(block[-1], 0, int(place)) + 1
        end = block.index(block[-1], min(start + int(share * len(block)), len(block) - 1)) + 1
        yield block[start:end]

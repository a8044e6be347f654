"""The description of a pre-tokenizer that `scanning` runs. Importing it does not load numba."""

from typing import NamedTuple

GPT2, O200K, LLAMA3, WHITESPACE, NONE, SUPERWORDS, DEEPSEEK = range(7)
CUTS = 7  # no pre-tokenizer, but the cuts of `cutting`


class Split(NamedTuple):
    """A pre-tokenizer, as one of the patterns above and its variations."""

    pattern: int
    digits: int = 0  # the most digits in a word, or 0 for GPT-2's whole numbers with their space
    marks: bool = False  # whether a run of letters goes on through combining marks
    isolated_digits: int = (
        0  # if not 0, groups of this many DIGITs are split off before the pattern
    )
    marks_are_letters: bool = False  # whether a mark can also start a word; see `classes.for_split`


NAMED_SPLITS = {
    "gpt2": Split(GPT2),
    "o200k": Split(O200K, digits=3),
    "llama3": Split(LLAMA3, digits=3),
    "qwen2": Split(LLAMA3, digits=1),
    "qwen35": Split(LLAMA3, digits=1, marks_are_letters=True),
    "superwords": Split(SUPERWORDS, digits=3, marks_are_letters=True),
    "superwords, single digits": Split(SUPERWORDS, digits=1, marks_are_letters=True),
    "whitespace": Split(WHITESPACE),
    "none": Split(NONE),
}

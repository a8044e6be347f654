"""Reading the --dev files of a command, and checking that they match its --input files."""

import re
from collections import Counter
from collections.abc import Sequence

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.text.documents import lines_of, no_text, read_documents, training_blocks
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer

UNEVEN = 1.1  # from this ratio of token counts, an extension warns
UNEQUAL_LINES = 1.05  # the tolerated ratio of line counts; training uses only each file's total


def dev_blocks(inputs: Sequence[TextFile], dev: Sequence[TextFile]) -> list[list[str]]:
    """Return the text of each dev file, in the blocks that `training_blocks` yields.

    Raise `TokgateError` if the file names suggest a different order from `inputs`, or if a file's
    line count differs from the first file's by more than 5%. A smaller difference gets a warning.
    """
    if dev and len(dev) != len(inputs):
        raise TokgateError("give one --dev file for each --input file, in the same order")
    _require_same_order(inputs, dev)
    texts = [list(training_blocks(file)) for file in dev]
    lines = [sum(len(lines_of(block)) for block in blocks) for blocks in texts]
    for file, count in zip(dev, lines, strict=True):
        if not count:
            raise no_text([file])
        if count != lines[0]:
            message = (
                f"{file.path} has {count:,} lines of text and {dev[0].path} has {lines[0]:,}; "
                "the --dev files must be translations of each other, or training is biased"
            )
            if max(count, lines[0]) > UNEQUAL_LINES * min(count, lines[0]):
                raise TokgateError(message)
            log.warning("%s", message)
    return texts


def warn_if_uneven(tokenizer: Tokenizer, dev: Sequence[TextFile]) -> None:
    """Log a warning if the new pieces have not evened out the languages of the dev files."""
    tokens = {
        file.path: sum(len(tokenizer.encode_flat(texts).ids) for texts in read_documents([file]))
        for file in dev
    }
    if tokens and (ratio := max(tokens.values()) / min(tokens.values())) > UNEVEN:
        log.warning(
            f"{max(tokens, key=tokens.__getitem__)} still takes {ratio - 1:.0%} more tokens than "
            "the cheapest --dev file; give its language more text, or add more pieces"
        )


def _require_same_order(inputs: Sequence[TextFile], dev: Sequence[TextFile]) -> None:
    of_inputs = _own_words(inputs)
    for at, words in enumerate(_own_words(dev)):
        alike = [place for place, theirs in enumerate(of_inputs) if words & theirs]
        if alike and at not in alike:
            raise TokgateError(
                f"--dev pairs {dev[at].path} with {inputs[at].path}, but its name matches "
                f"{inputs[alike[0]].path}; give both lists in the same order"
            )


def _own_words(files: Sequence[TextFile]) -> list[set[str]]:
    """Return, for each file, the words that only its path contains, such as a language code."""
    words = [set(re.findall(r"[^\W\d_]{2,}", file.path.lower())) for file in files]
    counts = Counter(word for own in words for word in own)
    formats = {"txt", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "gz", "zst", "xz", "bz"}
    return [{word for word in own if counts[word] == 1} - formats for own in words]

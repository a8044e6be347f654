"""train."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tokgate.atomic import require_folder
from tokgate.cli.options import DEFAULT_READING, ReadingFlags, Threads, thread_count
from tokgate.cli.settings_flags import given, settings_flags, spelling
from tokgate.errors import TokgateError
from tokgate.flavors.flavor import Material, Trained
from tokgate.flavors.registry import FLAVORS
from tokgate.progress import log
from tokgate.settings.fields import from_flags
from tokgate.text.documents import lines_of, training_blocks
from tokgate.text.files import TextFile, one_per_language, require_found
from tokgate.tokenizer.stored import write_folder

TRAINED = {name: flavor for name, flavor in FLAVORS.items() if issubclass(flavor, Trained)}

if TYPE_CHECKING:
    FlavorName = str
    Flags = Any
else:
    FlavorName = Literal[tuple(TRAINED)]
    Flags = settings_flags(TRAINED)
NO_FLAGS = Flags()


def train(
    flavor: FlavorName,
    /,
    *,
    input: list[Path],
    vocab_size: int,
    output: Path,
    dev: list[Path] | None = None,
    documents: bool = False,
    flags: Flags = NO_FLAGS,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Train a tokenizer on text files.

    Args:
        flavor: The algorithm.
        input: Training text. For a parity-aware flavor, one file per language.
        vocab_size: The exact number of pieces, special tokens included.
        output: The tokenizer's folder.
        dev: For a parity-aware flavor: parallel text, a file for each of --input, in that
            order, but for those with --shares.
        documents: Train on whole documents, so that line ends and indentation can become pieces.
    """
    model = TRAINED[flavor]
    for key in given(flags):
        if key not in model.model_fields:
            raise TokgateError(f"{spelling(key)} does not apply to {flavor}")
    settings = from_flags(
        model, flavor=flavor, corpus="input", vocab_size=vocab_size, **given(flags)
    )
    texts = one_per_language(reading.files(input, whole=documents))
    require_found(settings.needs.without_dev, texts, "--shares: the training text")
    steered = [name for name in texts if name not in settings.needs.without_dev]
    if settings.needs.dev and len(dev or []) != len(steered):
        instead = ", or else --ratio" if "ratio" in model.model_fields else ""
        raise TokgateError(f"{flavor} takes one --dev file for each --input file{instead}")
    if dev and not settings.needs.dev:
        cause = " with --ratio" if "ratio" in given(flags) else ""
        raise TokgateError(f"--dev does not apply to {flavor}{cause}")
    require_folder(output)
    blocks = dict(zip(steered, _dev_blocks(reading.files(dev or [])), strict=False))
    files = settings.train(Material(output.name, texts, blocks), thread_count(threads))
    write_folder(output, files)
    print(f"{output}: {flavor}, {vocab_size} pieces")


def _dev_blocks(files: Sequence[TextFile]) -> list[list[str]]:
    """Only each file's total counts, so other line breaks are no error. Other content would be."""
    texts = [list(training_blocks(file)) for file in files]
    lines = [sum(len(lines_of(block)) for block in blocks) for blocks in texts]
    for file, count in zip(files, lines, strict=True):
        if count and lines[0] and count != lines[0]:
            log.warning(
                f"{file.path} has {count:,} lines of text and {files[0].path} has {lines[0]:,}; "
                "unless the --dev files say the same thing, the wrong language is favoured"
            )
            break
    return texts

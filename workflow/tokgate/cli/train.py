"""The `train` command, which trains one tokenizer without a config."""

from pathlib import Path
from typing import Any, Literal

from tokgate.cli.dev_files import dev_blocks
from tokgate.cli.options import OptionalPaths, Paths, ReadingFlags, Threads, thread_count
from tokgate.cli.settings_flags import given, settings_flags, spelling
from tokgate.errors import TokgateError
from tokgate.flavors.flavor import Trained, TrainingInputs
from tokgate.flavors.registry import FLAVORS
from tokgate.settings.fields import from_flags
from tokgate.storage.outputs import claimed
from tokgate.text.files import one_per_language, require_found
from tokgate.tokenizer.folders import TRAINED_FILES, require_writable_for, write_folder

TRAINED = {name: flavor for name, flavor in FLAVORS.items() if issubclass(flavor, Trained)}
del TRAINED["command"]  # outside a study, the command can be run by itself

FlavorName: Any = Literal[tuple(TRAINED)]
Flags: Any = settings_flags(TRAINED)


def train(
    flavor: FlavorName,
    /,
    *,
    input: Paths,
    vocab_size: int,
    output: Path,
    dev: OptionalPaths = None,
    documents: bool = False,
    flags: Flags = Flags(),
    threads: Threads = None,
    reading: ReadingFlags = ReadingFlags(),
) -> None:
    """Train one tokenizer on text files.

    Args:
        flavor: The algorithm: byte-level BPE (bpe), parity-aware BPE (pa), Unigram (unigram),
            parity-aware Unigram (pa_unigram) or SentencePiece's BPE (sp_bpe).
        input: The training text. For a parity-aware flavor, give one file per language.
        vocab_size: The exact size of the vocabulary, including special tokens.
        output: The folder to write the tokenizer to.
        dev: Parallel text that guides a parity-aware flavor. Give one file for each --input file,
            in the same order, leaving out the inputs that --shares names.
        documents: Train on whole documents, so that newlines and indentation can become pieces.
    """
    model = TRAINED[flavor]
    for key, value in given(flags).items():
        if key not in model.model_fields:
            flag = spelling(f"no_{key}" if value is False else key)
            raise TokgateError(f"{flag} does not apply to {flavor}")
    settings = from_flags(
        model, flavor=flavor, corpus="input", vocab_size=vocab_size, **given(flags)
    )
    reading.require_used(input, dev)
    texts = one_per_language(reading.files(input, whole=documents))
    dev_files = reading.files(dev or [])
    require_found(settings.requirements.without_dev, texts, "--shares: the training text")
    steered = [name for name in texts if name not in settings.requirements.without_dev]
    if settings.requirements.dev and len(dev_files) != len(steered):
        instead = ", or else --ratio" if "ratio" in model.model_fields else ""
        raise TokgateError(f"{flavor} takes one --dev file for each --input file{instead}")
    if dev and not settings.requirements.dev:
        cause = " with --ratio" if "ratio" in given(flags) else ""
        raise TokgateError(f"--dev does not apply to {flavor}{cause}")
    with claimed([output], [*input, *(dev or [])]):
        require_writable_for(output, TRAINED_FILES)
        blocks = dev_blocks([texts[name][0] for name in steered], dev_files)
        inputs = TrainingInputs(output.name, texts, dict(zip(steered, blocks, strict=False)))
        write_folder(output, settings.build(inputs, thread_count(threads)))
    print(f"{output}: {flavor}, {vocab_size} pieces")

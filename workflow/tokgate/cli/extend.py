"""The `extend` command, which adds tokens to an existing tokenizer."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tokgate.analysis.extension import audit_files
from tokgate.cli.dev_files import dev_blocks, warn_if_uneven
from tokgate.cli.options import OptionalPaths, Paths, ReadingFlags, Threads, thread_count
from tokgate.cli.settings_flags import given, settings_flags, spelling
from tokgate.errors import TokgateError
from tokgate.flavors.extend import Extend
from tokgate.flavors.flavor import TrainingInputs
from tokgate.report.terminal import print_audit
from tokgate.runtime.progress import log
from tokgate.settings.extension import DEFAULT_TARGET_SIZE, HARVEST_KEYS
from tokgate.settings.fields import from_flags
from tokgate.storage.atomic import atomic_file
from tokgate.storage.outputs import claimed
from tokgate.tokenizer.folders import require_writable_for, write_folder
from tokgate.tokenizer.loading import files_read, load, open_stored
from tokgate.tokenizer.stored import (
    FOLDER_FILES,
    META,
    MODEL_CONFIG,
    TOKENIZER_CONFIG,
    TokenizerFiles,
)

Flags: Any = settings_flags({"extend": Extend})
TargetSize = Annotated[
    int | None,
    Parameter(
        help=f"The final vocabulary size. Default: {DEFAULT_TARGET_SIZE}, unless --add is given."
    ),
]


def extend(
    *,
    tokenizer: Annotated[str, Parameter(alias="--base-model")],
    input: Annotated[Paths, Parameter(alias="--manifests")],
    output: Path | None = None,
    output_model: Path | None = None,
    output_vocab: Path | None = None,
    target_size: TargetSize = None,
    dev: OptionalPaths = None,
    protect: OptionalPaths = None,
    documents: bool = False,
    flags: Flags = Flags(),
    threads: Threads = None,
    reading: ReadingFlags = ReadingFlags(),
) -> None:
    """Extend a tokenizer's vocabulary, without touching a model.

    The tokenizer must be BPE or Unigram. Its existing ids do not change.

    Args:
        tokenizer: The tokenizer to extend: a folder, owner/name on the Hugging Face Hub, or a
            .model file. A model's folder or name keeps that model's ids and settings.
        input: Text to learn new pieces from.
        output: The folder to write the tokenizer to. A name that ends in .model writes a
            SentencePiece file instead.
        output_model: The SentencePiece file to write, under any name. Without this or --output, it
            is <base>_extended.model.
        output_vocab: The list of pieces and scores to write. Default: beside the .model file.
        dev: Parallel text, with one file for each --input file in the same order. The new pieces
            then go to whichever language is most expensive, and not to the largest input.
        protect: Text whose tokenization must not change. It needs --method continue.
        documents: Read whole documents, so that newlines can be part of new pieces.
    """
    settings = _settings(
        given(flags) | ({"parity": True} if dev else {}), target_size, protects=bool(protect)
    )
    if output and output_model:
        raise TokgateError("give either --output or --output-model")
    base = load(tokenizer)
    origin = Path(Path(tokenizer).name if base.stored.revision else tokenizer).expanduser()
    folder = output if output and output.suffix != ".model" else None
    if not folder and getattr(base, "byte_level", False):
        raise TokgateError(
            f"{tokenizer} is byte-level BPE, which has no .model: give --output FOLDER"
        )
    target = output or output_model or origin.with_name(f"{origin.stem}_extended.model")
    if settings.chat_template and not folder:
        raise TokgateError("a .model file cannot hold --chat-template; give --output FOLDER")
    if folder and output_vocab:
        raise TokgateError("--output-vocab goes with a .model file; a folder holds sp.vocab")
    outputs = {} if folder else _model_outputs(target, output_vocab)
    reading.require_used(input, dev, protect)
    inputs: list[Path | str] = [*files_read(tokenizer), origin.with_suffix(".vocab")]
    inputs += [*input, *(protect or []), *(dev or [])]

    with claimed([folder, *outputs.values()], inputs):
        if folder:  # config files left by another tokenizer would be read as this one's
            require_writable_for(folder, [MODEL_CONFIG, *FOLDER_FILES])
        texts, protected = reading.files(input, documents), reading.files(protect or [])
        threads = thread_count(threads)
        by_language = {str(number): [file] for number, file in enumerate(texts)}
        dev_files = reading.files(dev or [])
        parallel = dict(zip(by_language, dev_blocks(texts, dev_files), strict=False))
        training = TrainingInputs(
            target.stem, by_language, parallel, base=base, protected=protected
        )
        files = settings.build(training, threads)
        model_file = json.loads(files[META])["model_file"]
        result = open_stored(TokenizerFiles(files, model_file, str(target), literal=True))
        warn_if_uneven(result, dev_files)
        rows = audit_files(base, result, texts, protected, threads)
        if folder:
            write_folder(folder, files)
        else:
            _write_model(outputs, files)
    print(f"{target}: {base.vocab_size} pieces before, {result.vocab_size} now")
    print_audit(rows)


def _write_model(outputs: dict[str, Path], files: dict[str, bytes]) -> None:
    if TOKENIZER_CONFIG in files:
        log.warning(
            f"{outputs['sp.model']} has the model's ids, but not its settings or chat template; "
            "--output FOLDER keeps those too"
        )
    with ExitStack() as stack:
        for name, path in outputs.items():
            stack.enter_context(atomic_file(path)).write_bytes(files[name])


def _model_outputs(model: Path, vocab: Path | None) -> dict[str, Path]:
    """Return the paths to write for a .model output, keyed by the files' names in a folder."""
    outputs = {
        "new_pieces.parquet": model.with_suffix(".new_pieces.parquet"),
        "sp.vocab": vocab or model.with_suffix(".vocab"),
        "sp.model": model,
    }
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise TokgateError("--output-model and --output-vocab name the same file")
    return outputs


def _settings(flags: dict[str, Any], target_size: int | None, protects: bool) -> Extend:
    """Build the extension's settings from the flags.

    Any flag of the harvest method selects that method, even if it is given its default value.
    """
    for key in HARVEST_KEYS:
        if key in flags and flags.setdefault("method", "harvest") != "harvest":
            raise TokgateError(f"{spelling(key)} goes with --method harvest, not continue")
    if protects and flags.get("method") == "harvest":
        raise TokgateError("--protect goes with --method continue, not harvest")
    if target_size is None and "add" not in flags:
        target_size = DEFAULT_TARGET_SIZE
    return from_flags(
        Extend, flavor="extend", base="base", corpus="input", vocab_size=target_size, **flags
    )

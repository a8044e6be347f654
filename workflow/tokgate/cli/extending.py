"""extend."""

from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from tokgate.analysis.extension import audit
from tokgate.atomic import whole_file
from tokgate.cli.options import (
    DEFAULT_READING,
    ReadingFlags,
    Threads,
    refuse_overwrite,
    thread_count,
)
from tokgate.config.fields import from_flags
from tokgate.config.stages import DEFAULT_SEED
from tokgate.config.tokenizers import Extension
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_audit
from tokgate.tables import table_bytes
from tokgate.text.documents import read_documents
from tokgate.tokenizer.loading import load, open_stored
from tokgate.tokenizer.spm import vocab_listing
from tokgate.tokenizer.stored import Stored
from tokgate.train.extension.extending import base_model as read_base
from tokgate.train.extension.extending import extend_model, new_pieces

DEFAULT_TARGET_SIZE = 24000


def extend(
    *,
    base_model: str,
    manifests: list[Path],
    output_model: Path | None = None,
    output_vocab: Path | None = None,
    target_size: int | None = None,
    add: int | None = None,
    method: Literal["continue", "harvest"] | None = None,
    protect: list[Path] | None = None,
    special_tokens: list[str] | None = None,
    keep_spaces: bool = False,
    candidate_size: int | None = None,
    extra_factor: float | None = None,
    character_coverage: float | None = None,
    model_type: Literal["unigram", "bpe"] | None = None,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Append pieces to a SentencePiece model; its own ids, pieces and scores stay.

    Args:
        base_model: A .model file, a folder with one, or hf://owner/name/file.model.
        manifests: The new text: JSON Lines with `text`, or any other source format.
        output_model: Default: <base>_extended.model.
        output_vocab: Piece, tab, score. Default: beside the model.
        target_size: The final size. Default: 24000, unless --add is given.
        add: The number of pieces to append, special tokens included.
        method: Default: continue.
        protect: continue: text whose segmentation must not change.
        special_tokens: Markers to append.
        keep_spaces: Do not collapse whitespace, in training or in the result.
        candidate_size: harvest: the second model's size. Default: to suit the text.
        extra_factor: harvest: its first size, over the pieces wanted. Default: 2.
        character_coverage: harvest: default 1.
        model_type: harvest: the second model's type. Default: the base's.
    """
    harvest = {"candidate_size": candidate_size, "extra_factor": extra_factor}
    harvest_flags = harvest | {"character_coverage": character_coverage, "model_type": model_type}
    if given := [
        key.replace("_", "-") for key, value in harvest_flags.items() if value is not None
    ]:
        if method == "continue":
            raise TokgateError(f"--{given[0]} goes with --method harvest, not continue")
        method = "harvest"
    if protect and method == "harvest":
        raise TokgateError("--protect goes with --method continue, not harvest")
    settings = from_flags(
        Extension,
        add=add,
        vocab_size=DEFAULT_TARGET_SIZE if target_size is None and add is None else target_size,
        method=method,
        special_tokens=special_tokens,
        keep_spaces=keep_spaces,
        **harvest_flags,
    )
    base = load(base_model)
    model = read_base(base)
    origin = Path(Path(base_model).name if base_model.startswith("hf://") else base_model)
    output_model = output_model or origin.with_name(f"{origin.stem}_extended.model")
    outputs = [
        output_model.with_suffix(".new_pieces.parquet"),
        output_vocab or output_model.with_suffix(".vocab"),
        output_model,
    ]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise TokgateError("--output-model and --output-vocab name the same file")
    own = [origin, origin.with_suffix(".vocab"), *(origin / name for name in base.stored.files)]
    refuse_overwrite(outputs, [*own, *manifests, *(protect or [])])

    files, protected = reading.files(manifests), reading.files(protect or [])
    threads = thread_count(threads)
    extended = extend_model(model, settings, files, protected, DEFAULT_SEED, threads)
    listing = table_bytes("new_pieces", new_pieces(model, extended, output_model.stem))
    contents = [listing, vocab_listing(extended), extended.SerializeToString()]
    result = open_stored(Stored({"sp.model": contents[-1]}, "sp.model", str(output_model)))
    texts = {file.path: read_documents([file], warn=False) for file in files}
    texts |= {"(protected)": read_documents(protected, warn=False)}
    rows = audit(base, result, texts, "(protected)", threads)
    with ExitStack() as stack:
        for path, data in zip(outputs, contents, strict=True):
            stack.enter_context(whole_file(path)).write_bytes(data)
    print(f"{output_model}: {base.vocab_size} pieces before, {result.vocab_size} now")
    print_audit(rows)

"""Adapting a pretrained model: writing its new folder, and verifying it against the original."""

import glob
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tokgate.adapt.checkpoint import Checkpoint, read_checkpoint
from tokgate.adapt.configs import (
    changed_configs,
    ids_in,
    read_configs,
    require_separate_ids,
    stated_size,
)
from tokgate.adapt.embeddings import (
    ROWS_PER_BLOCK,
    EmbeddingPlan,
    FittedRows,
    resized,
    resized_embeddings,
)
from tokgate.adapt.safetensors import Tensor, read_header, write_file
from tokgate.adapt.vocabulary import VocabularyChange, change_vocabulary, tokenizer_files
from tokgate.errors import TokgateError, abbreviated
from tokgate.runtime.progress import heartbeat, log
from tokgate.settings.extension import Adaptation
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import require_folder, require_not_input
from tokgate.storage.serialization import file_sha256, parse_json, readable_json
from tokgate.storage.tables import table_bytes
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.stop_tokens import generation_files
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.hub import INDEX, locate, locate_model
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.loading import load, read_folder
from tokgate.tokenizer.stored import CHAT_TEMPLATE, FOLDER_FILES, META, MODEL_CONFIG
from tokgate.train.extension.new_text import NewText
from tokgate.train.extension.protection import require_same_ids
from tokgate.version import TOKGATE_TRAINER

# Files to copy unchanged. Others, like weights in other formats, may depend on the old vocabulary.
_COPIED = (
    *(
        "*.py",
        "*.jinja",
        "chat_template.json",
        "*config*.json",
        "modules.json",
        "LICENSE*",
        "NOTICE*",
    ),
    *("[0-9]_*/*", "additional_chat_templates/*"),
)


class Fitter(Protocol):
    """Improves on the averaged embeddings, by running the model."""

    method: str | None  # how the embeddings that `rows` returned were found

    def rows(self, folder: Path, change: VocabularyChange) -> FittedRows | None:
        """Return better embeddings for the unfitted model in `folder`, or None if none are."""

    def verify(self, folder: Path) -> None:
        """Raise `TokgateError` unless the model in `folder` now has them."""


def adapt(
    model: str,
    settings: Adaptation,
    text: NewText,
    protect: Sequence[TextFile],
    output: Path,
    threads: int,
    fitter: Fitter | None = None,
) -> VocabularyChange:
    """Write a copy of a pretrained model with a changed vocabulary, and return the change.

    `model` is a folder or a name on the Hugging Face Hub. `text` is that for which tokens are
    added or kept, and `protect` is text whose tokenization must not change. The result is read back
    and verified before it is moved to `output`, so a failed run leaves no partial model.
    """
    folder, revision = locate(model)
    read_configs(folder, model)
    earlier = _earlier_files(output, folder)
    loaded = load(model)
    with heartbeat("downloading the weights"):
        folder, _ = locate_model(model, _COPIED, revision)
    checkpoint = read_checkpoint(folder, model)
    _require_rows(loaded, checkpoint)
    if settings.prune_to:
        require_separate_ids(checkpoint.configs, model)
    named = ids_in(checkpoint.configs, checkpoint.rows)
    pinned = {index for index in named if index < loaded.vocab_size}
    change = change_vocabulary(loaded, settings, text, protect, pinned, output.name, threads)
    plan = EmbeddingPlan(
        change.old.vocab_size, checkpoint.rows, change.kept, change.spellings, settings.seed, named
    )
    _require_same_positions(checkpoint, plan, model)

    with atomic_folder(output, MODEL_CONFIG, map(glob.escape, earlier)) as scratch:
        with heartbeat("writing the weights"):
            _write_model(checkpoint, plan, change.old, scratch)
        _copy_the_rest(checkpoint, scratch)
        record = {"settings": settings.model_dump(mode="json"), "revision": revision}
        _write_tokenizer(change, scratch)
        if fitter and (fitted := fitter.rows(scratch, change)):
            checkpoint = checkpoint.untied(fitted.tied_head) if fitted.tied_head else checkpoint
            with heartbeat("writing the fitted weights"):
                _write_model(checkpoint, plan, change.old, scratch, fitted)
            _write_tokenizer(change, scratch)  # which also edits the configs
            fitter.verify(scratch)
            record["fitted"] = fitter.method
        _write_meta(change, record, checkpoint, scratch)
        written = JsonTokenizer(read_folder(scratch, str(output)))
        verify_weights(checkpoint, scratch, change.kept, written.vocab_size)
        cause = "is protected, but the new tokenizer"
        require_same_ids(change.reference, written, protect, cause, change.kept)
    return change._replace(new=written)


def _earlier_files(output: Path, model: Path) -> list[str]:
    """Return the files of an earlier run in `output`, which may be replaced.

    Raises `TokgateError` if the folder holds anything else, such as a model that was fine-tuned and
    saved there.
    """
    require_folder(output)
    if output.exists() and output.samefile(model):
        raise TokgateError(f"{output} is the model itself, and would be overwritten")
    if not output.exists() or not any(output.iterdir()):
        return []
    record = output / META
    meta = parse_json(record.read_bytes(), str(record)) if record.is_file() else {}
    if meta.get("flavor") != "adapt" or not isinstance(meta.get("files"), dict):
        raise TokgateError(f"{output} is not empty; give a new folder")
    present = {path.relative_to(output).as_posix(): path for path in output.rglob("*")}
    require_not_input(present.values())
    for name, path in present.items():
        if path.is_file() and name != META and meta["files"].get(name) != file_sha256(path):
            raise TokgateError(
                f"{path} was added or changed after `tokgate adapt` wrote this folder; give a new "
                "folder"
            )
    return [name for name, path in present.items() if path.is_file()]


def _require_rows(tokenizer: Tokenizer, checkpoint: Checkpoint) -> None:
    """Raise `TokgateError` if an ordinary token has no embedding.

    The tokenizer then belongs to another model. A special token may lack one, as BART's <mask>
    does.
    """
    beyond = range(checkpoint.rows, tokenizer.vocab_size)
    if any(index not in tokenizer.special_names for index in beyond):
        raise TokgateError(
            f"{tokenizer.stored.origin}: the tokenizer has {tokenizer.vocab_size} ids, but the "
            f"model has only {checkpoint.rows} embeddings"
        )


def _require_same_positions(checkpoint: Checkpoint, plan: EmbeddingPlan, origin: str) -> None:
    """Refuse to move the padding id of a model that, like RoBERTa, counts positions from it."""
    pad = checkpoint.configs[MODEL_CONFIG].get("pad_token_id")
    if not isinstance(pad, int) or plan.new_ids.get(pad, pad) == pad:
        return
    for tensor in checkpoint.tensors:
        if tensor.name.endswith("position_embeddings.weight") and tensor.shape[0] > pad:
            raise TokgateError(
                f"{origin}: its pad_token_id of {pad} would change, but {tensor.name} may be "
                "indexed from that id"
            )


def _write_model(
    checkpoint: Checkpoint,
    plan: EmbeddingPlan,
    old: JsonTokenizer,
    folder: Path,
    fitted: FittedRows | None = None,
) -> None:
    """Write the weights with resized embeddings, and the configs with the new token ids."""
    tensors: list[Tensor] = []
    inputs, outputs = checkpoint.main_tables()
    rows = {t: fitted.inputs if t in inputs else fitted.outputs for t in inputs + outputs if fitted}
    for name, header in checkpoint.headers.items():
        tables = {t.name: t for t in header.tensors if t.name in checkpoint.tables}
        contents = {t.name: t.blocks() for t in header.tensors}
        contents |= {t.name: resized_embeddings(t, plan, rows.get(t)) for t in tables.values()}
        new = [resized(t, plan) if t.name in tables else t for t in header.tensors]
        write_file(folder / name, header._replace(tensors=new), contents)
        tensors += new
    if index := checkpoint.index:
        totals = {
            "total_size": sum(tensor.size for tensor in tensors),
            "total_parameters": sum(math.prod(tensor.shape) for tensor in tensors),
        }
        metadata = {
            key: totals.get(key, value) for key, value in (index.get("metadata") or {}).items()
        }
        (folder / INDEX).write_bytes(readable_json(index | {"metadata": metadata}))
    configs = changed_configs(checkpoint.configs, plan.old_rows, plan.rows, plan.new_ids, old)
    for name, config in configs.items():
        (folder / name).write_bytes(readable_json(config))


def _copy_the_rest(checkpoint: Checkpoint, folder: Path) -> None:
    source = checkpoint.folder
    # The template's file is copied, since transformers ignores the config's if others are present.
    done = {*FOLDER_FILES, "id_map.parquet"} - {CHAT_TEMPLATE}
    done |= {path.name for path in folder.iterdir()}
    for path in (path for pattern in _COPIED for path in source.glob(pattern) if path.is_file()):
        if (name := path.relative_to(source).as_posix()) not in done:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
    left = [
        p.name for p in source.iterdir() if p.name not in done and not (folder / p.name).exists()
    ]
    if left := sorted(name for name in left if not name.startswith(".")):
        log.info(
            "these files were not copied, because they may describe the original model: %s",
            abbreviated(left, 8),
        )


def _write_tokenizer(change: VocabularyChange, folder: Path) -> None:
    id_map = [{"old_id": old, "new_id": new} for new, old in enumerate(change.kept)]
    files = tokenizer_files(change.new) | generation_files(change.new, folder)
    files["id_map.parquet"] = table_bytes("id_map", id_map)
    files["new_pieces.parquet"] = table_bytes("new_pieces", change.new_pieces)
    template = SideFiles(change.new.stored).chat_templates.get("default")
    if template and (folder / CHAT_TEMPLATE).exists():  # an extension may bring its own
        files[CHAT_TEMPLATE] = template.encode()
    for name, data in files.items():
        (folder / name).write_bytes(data)


def _write_meta(
    change: VocabularyChange, record: dict[str, Any], checkpoint: Checkpoint, folder: Path
) -> None:
    names = sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )
    record |= {"files": {name: file_sha256(folder / name) for name in names}}
    model_type = checkpoint.configs[MODEL_CONFIG].get("model_type")
    record["model_config"] = {"model_type": model_type} if isinstance(model_type, str) else {}
    files = change.new.metadata_files(flavor="adapt", trainer=TOKGATE_TRAINER, **record)
    (folder / META).write_bytes(files[META])


def verify_weights(old: Checkpoint, folder: Path, kept: Sequence[int], size: int) -> None:
    """Check that the kept embeddings and all other tensors equal the originals bit for bit.

    Raises `TokgateError` if they do not, or if the model has fewer than `size` embeddings.
    """
    rows = stated_size(read_configs(folder, "the adapted model")[MODEL_CONFIG]) or 0
    written = {t.name: t for name in old.headers for t in read_header(folder / name).tensors}
    if rows < size:
        raise TokgateError(f"the adapted model has only {rows} embeddings for {size} token ids")
    for tensor in old.tensors:
        copy = written.get(tensor.name)
        if copy is None or copy.dtype != tensor.dtype:
            same = False
        elif tensor.name in old.tables:
            same = rows in copy.shape[:2] and _same_rows(tensor, old.rows, copy, rows, kept)
        else:
            blocks = zip(tensor.blocks(), copy.blocks(), strict=False)
            same = copy.shape == tensor.shape and all(one == other for one, other in blocks)
        if not same:
            raise TokgateError(
                f"the copy of tensor {tensor.name} differs from the original; nothing was written"
            )


def _same_rows(old: Tensor, old_rows: int, new: Tensor, new_rows: int, kept: Sequence[int]) -> bool:
    old_ids = np.array(kept)
    new_ids = np.flatnonzero(old_ids < old_rows)
    for first in range(0, len(new_ids), ROWS_PER_BLOCK):
        block = new_ids[first : first + ROWS_PER_BLOCK]
        if old.rows(old_rows)[old_ids[block]].tobytes() != new.rows(new_rows)[block].tobytes():
            return False
    return True

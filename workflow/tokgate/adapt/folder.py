"""Adapting a pretrained model: writing its new folder, and verifying it against the original."""

import glob
import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokgate.adapt.checkpoint import (
    INDEX,
    WEIGHTS,
    Checkpoint,
    ids_in,
    read_checkpoint,
    read_config,
    with_ids,
)
from tokgate.adapt.embeddings import ROWS_PER_BLOCK, EmbeddingPlan, resized, resized_embeddings
from tokgate.adapt.safetensors import Tensor, read_header, write_file
from tokgate.adapt.vocabulary import VocabularyChange, change_vocabulary, tokenizer_files
from tokgate.errors import TokgateError, abbreviated
from tokgate.runtime.progress import heartbeat, log
from tokgate.settings.extension import Adaptation
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import require_folder, require_not_input
from tokgate.storage.serialization import file_sha256, parse_json, readable_json
from tokgate.storage.tables import table_bytes
from tokgate.text.documents import read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.hub import locate
from tokgate.tokenizer.loading import load, read_folder
from tokgate.tokenizer.stored import CHAT_TEMPLATE, FOLDER_FILES, META, MODEL_CONFIG
from tokgate.version import TOKGATE_TRAINER

# Files to copy unchanged. Others, like weights in other formats, may depend on the old vocabulary.
_COPIED = (
    *("*.py", "*.jinja", "*config*.json", "modules.json", "LICENSE*", "NOTICE*"),
    *("[0-9]_*/*", "additional_chat_templates/*"),
)
_FROM_THE_HUB = (*_COPIED, WEIGHTS, INDEX, "model-*.safetensors")


def adapt(
    model: str,
    settings: Adaptation,
    files: Sequence[TextFile],
    protect: Sequence[TextFile],
    output: Path,
    threads: int,
) -> VocabularyChange:
    """Write a copy of a pretrained model with a changed vocabulary, and return the change.

    `model` is a folder or a name on the Hugging Face Hub. `files` is the text for which tokens are
    added or kept, and `protect` is text whose tokenization must not change. The result is read back
    and verified before it is moved to `output`, so a failed run leaves no partial model.
    """
    folder, revision = locate(model)
    read_config(folder, model)
    earlier = _earlier_files(output, folder)
    loaded = load(model)
    if revision:
        with heartbeat("downloading the weights"):
            folder, _ = locate(model, also=_FROM_THE_HUB, revision=revision)
    checkpoint = read_checkpoint(folder, model)
    _require_rows(loaded, checkpoint)
    pinned = ids_in(checkpoint.configs, model) if settings.prune_to else set()
    if beyond := sorted(index for index in pinned if index >= loaded.vocab_size):
        raise TokgateError(
            f"{model}: its config refers to token id {beyond[0]}, which is not in the tokenizer's "
            "vocabulary"
        )
    change = change_vocabulary(loaded, settings, files, protect, pinned, output.name, threads)

    with atomic_folder(output, MODEL_CONFIG, map(glob.escape, earlier)) as scratch:
        with heartbeat("writing the weights"):
            _write_model(checkpoint, change, settings.seed, scratch)
        _copy_the_rest(checkpoint, scratch)
        record = {"settings": settings.model_dump(mode="json"), "revision": revision}
        _write_tokenizer(change, record, checkpoint, scratch)
        written = JsonTokenizer(read_folder(scratch, str(output)))
        verify_weights(checkpoint, scratch, change.kept, written.vocab_size)
        verify_protected(change.resplit, written, change.kept, protect)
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


def _write_model(checkpoint: Checkpoint, change: VocabularyChange, seed: int, folder: Path) -> None:
    """Write the weights with resized embeddings, and the configs with the new token ids."""
    old = change.old
    unknown = None if old.byte_level else old.unk_token_id
    spellings = [row["base_ids"] for row in change.new_pieces]
    spellings = [[] if unknown in ids else ids for ids in spellings]
    plan = EmbeddingPlan(old.vocab_size, checkpoint.rows, change.kept, spellings, seed)
    tensors: list[Tensor] = []
    for name, header in checkpoint.headers.items():
        tables = {t.name: t for t in header.tensors if t.name in checkpoint.tables}
        contents = {t.name: t.blocks() for t in header.tensors}
        contents |= {t.name: resized_embeddings(t, plan) for t in tables.values()}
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
    new_id = {old_id: new for new, old_id in enumerate(change.kept)}
    for name, config in checkpoint.configs.items():
        config = with_ids(config, lambda index: new_id.get(index, index))
        if name == MODEL_CONFIG:
            config["vocab_size"] = plan.rows
            for role in "bos", "eos", "pad":  # the config class's default would be the old id
                if (old_id := old.roles.get(role)) is not None and new_id[old_id] != old_id:
                    config.setdefault(f"{role}_token_id", new_id[old_id])
            config.pop("tokenizer_class", None)  # tokenizer_config.json names it
        (folder / name).write_bytes(readable_json(config))


def _copy_the_rest(checkpoint: Checkpoint, folder: Path) -> None:
    source = checkpoint.folder
    done = {*FOLDER_FILES, *(path.name for path in folder.iterdir()), "id_map.parquet"}
    done.remove(CHAT_TEMPLATE)  # with other template files present, the config's is ignored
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


def _write_tokenizer(
    change: VocabularyChange, record: dict[str, Any], checkpoint: Checkpoint, folder: Path
) -> None:
    id_map = [{"old_id": old, "new_id": new} for new, old in enumerate(change.kept)]
    files = tokenizer_files(change.new)
    files["id_map.parquet"] = table_bytes("id_map", id_map)
    files["new_pieces.parquet"] = table_bytes("new_pieces", change.new_pieces)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    names = sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )
    record |= {"files": {name: file_sha256(folder / name) for name in names}}
    files = change.new.import_metadata_files(flavor="adapt", trainer=TOKGATE_TRAINER, **record)
    meta = json.loads(files[META])
    model_type = checkpoint.configs[MODEL_CONFIG].get("model_type")
    meta["model_config"] = {"model_type": model_type} if isinstance(model_type, str) else {}
    (folder / META).write_bytes(readable_json(meta))


def verify_weights(old: Checkpoint, folder: Path, kept: Sequence[int], size: int) -> None:
    """Check that the kept embeddings and all other tensors equal the originals bit for bit.

    Raises `TokgateError` if they do not, or if the model has fewer than `size` embeddings.
    """
    rows = read_config(folder, "the adapted model")["vocab_size"]
    written = {t.name: t for name in old.headers for t in read_header(folder / name).tensors}
    if rows < size:
        raise TokgateError(f"the adapted model has only {rows} embeddings for {size} token ids")
    for tensor in (tensor for header in old.headers.values() for tensor in header.tensors):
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


def verify_protected(
    old: Tokenizer, new: Tokenizer, kept: Sequence[int], protect: Sequence[TextFile]
) -> None:
    """Raise `TokgateError` if a protected text is tokenized differently, apart from renumbering.

    Each text is checked twice: with special tokens' strings as plain text, and as special tokens.
    """
    for file in protect:
        for texts in read_documents([file], warn=False):
            cuts = [
                cut
                for allowed in (
                    frozenset(),
                    frozenset(old.special_tokens),
                )  # transformers recognises every special token in text
                for cut in zip(
                    texts, *(t.encode_batch(texts, False, allowed) for t in (old, new)), strict=True
                )
            ]
            for text, before, after in cuts:
                if before != [kept[index] if index < len(kept) else None for index in after]:
                    raise TokgateError(
                        f"{file.path}: the protected text {text[:60]!r} would be tokenized "
                        "differently; nothing was written"
                    )

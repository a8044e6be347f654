"""Building the adapted model's tokenizer, and tracking where each of its ids comes from."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tokgate.errors import TokgateError
from tokgate.settings.extension import Adaptation
from tokgate.settings.stages import Markers
from tokgate.storage.serialization import readable_json
from tokgate.storage.tables import Row
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.transformers import (
    require_class_keeps,
    transformers_files,
    with_marker_flags,
)
from tokgate.tokenizer.formats.byte_level import PATTERNS
from tokgate.tokenizer.formats.components import preprocessing_steps, split_step, steps
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import HUB_SENTENCEPIECE, MAPPING, TOKENIZER_CONFIG, TokenizerFiles
from tokgate.train.extension.extending import extend_json
from tokgate.train.extension.json_bases import new_piece_rows, with_document
from tokgate.train.extension.new_text import NewText
from tokgate.train.extension.protection import files_to_protect
from tokgate.train.extension.resplitting import resplit
from tokgate.train.pruning import ids_to_keep, pruned_tokenizer

TOKENIZER_FILES = ("tokenizer.json", TOKENIZER_CONFIG, MAPPING)


class VocabularyChange(NamedTuple):
    """The tokenizer before and after adaptation, and how their ids correspond."""

    old: JsonTokenizer
    new: JsonTokenizer
    kept: list[int]  # the old id of each kept token, indexed by its new id
    new_pieces: list[Row]  # the new tokens, after the kept ones; their `base_ids` are old ids
    # The tokenizer whose ids protected text keeps: `old`, after any `--split qwen35`.
    reference: JsonTokenizer

    @property
    def spellings(self) -> list[list[int]]:
        """The old ids of each new token's text, or none if <unk> is among them."""
        unknown = None if self.old.byte_level else self.old.unk_token_id
        return [[] if unknown in row["base_ids"] else row["base_ids"] for row in self.new_pieces]


def change_vocabulary(
    loaded: Tokenizer,
    settings: Adaptation,
    text: NewText,
    protect: Sequence[TextFile],
    pinned: Collection[int],
    name: str,
    threads: int,
) -> VocabularyChange:
    """Prune the vocabulary and then extend it, or else take a finished extension.

    The `pinned` ids are never pruned, and the text in `protect` keeps its tokenization.
    """
    old, origin = _as_exported(loaded), loaded.stored.origin
    model_type, kept = loaded.stored.model_config.get("model_type"), list(range(old.vocab_size))
    if settings.tokenizer:
        new = _finished_extension(old, load(settings.tokenizer))
        if new.document["pre_tokenizer"] != old.document["pre_tokenizer"]:
            require_class_keeps(new.document, model_type, settings.tokenizer)
        is_qwen35 = split_step(PATTERNS["qwen35"]) in steps(new.document["pre_tokenizer"])
        start = _with_qwen35(old) if is_qwen35 else old
        return VocabularyChange(old, new, kept, new_piece_rows(old, new, len(kept), name), start)
    if settings.split != "keep" and old.byte_level:
        document = resplit(old.document, settings.split, origin)
        require_class_keeps(document, model_type, f"--split {settings.split}")
    start = new = _with_qwen35(old) if settings.split == "qwen35" and old.byte_level else old
    with files_to_protect(old, protect) as all_protected:
        if settings.prune_to:
            kept = ids_to_keep(start, settings.prune_to, text.files, all_protected, pinned, threads)
            new = pruned_tokenizer(start, kept)
        if settings.add:
            new, _ = extend_json(
                new, settings.extension, text, all_protected, settings.seed, threads
            )
    new_pieces = new_piece_rows(old, new, len(kept), name) if settings.add else []
    return VocabularyChange(old, new, kept, new_pieces, start)


def _with_qwen35(old: JsonTokenizer) -> JsonTokenizer:
    origin = old.stored.origin
    return with_document(old, resplit(old.document, "qwen35", origin), origin)


def _finished_extension(old: JsonTokenizer, loaded: Tokenizer) -> JsonTokenizer:
    """Return an extension with the model's settings, or raise an error if its base is another."""
    extension, size = _as_exported(loaded, "none"), old.vocab_size
    refusal = f"{loaded.stored.origin} is not an extension of the tokenizer of {old.stored.origin}"
    if extension.vocab_size <= size:
        raise TokgateError(f"{refusal}: it has {extension.vocab_size} ids, and the model {size}")
    for index, (ours, theirs) in enumerate(zip(old.pieces, extension.pieces, strict=False)):
        if ours is not None and ours != theirs:
            raise TokgateError(
                f"{refusal}: id {index} is {theirs!r} instead of {ours!r}; extend the model's "
                "whole folder, and not a single file of it"
            )
    if old.byte_level and extension.merges()[: len(old.merges())] != old.merges():
        raise TokgateError(f"{refusal}: it has the same pieces, but other merges")
    if _preprocessing(extension.document) not in map(_preprocessing, _resplits(old)):
        raise TokgateError(
            f"{refusal}: it has another normaliser or pre-tokenizer; extend the model's own folder"
        )
    document = extension.document | {"post_processor": old.document["post_processor"]}
    new = with_document(old, document, loaded.stored.origin)
    if not (template := loaded.stored.meta.get("chat_template")):
        return new
    config = json.loads(new.stored.files[TOKENIZER_CONFIG]) | {"chat_template": template}
    files = {**new.stored.files, TOKENIZER_CONFIG: readable_json(config)}
    return JsonTokenizer(replace(new.stored, files=files))


def _resplits(old: JsonTokenizer) -> Iterator[dict[str, Any]]:
    """Yield the tokenizer.json under each value of `split` that can be applied to it."""
    for split in ("keep", "marks", "qwen35") if old.byte_level else ("keep",):
        with suppress(TokgateError):
            yield resplit(old.document, split, old.stored.origin)


def _preprocessing(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [step | {"trim_offsets": None} for step in preprocessing_steps(document)]


def _as_exported(loaded: Tokenizer, markers: Markers | None = None) -> JsonTokenizer:
    """Convert the tokenizer to its transformers export, whatever files the model came with.

    Any SentencePiece model is kept beside the export, since it holds the rules that new pieces must
    follow.
    """
    origin = loaded.stored.origin
    if isinstance(loaded, JsonTokenizer):
        model = loaded.document["model"]
        if not (isinstance(model["vocab"], list) or "merges" in model):
            raise TokgateError(f"{origin}: its tokenizer is not BPE or Unigram")
    files = transformers_files(loaded, markers)
    own = loaded.stored.files.keys() & {"sp.model", *HUB_SENTENCEPIECE}
    files |= {name: loaded.stored.files[name] for name in own}
    return JsonTokenizer(TokenizerFiles(files, "tokenizer.json", origin))


def tokenizer_files(tokenizer: JsonTokenizer) -> dict[str, bytes]:
    """Return the tokenizer files to write into the adapted model's folder, by name."""
    files = {name: tokenizer.stored.files[name] for name in TOKENIZER_FILES}
    return with_marker_flags(files) | {MAPPING: tokenizer.mapping_file()}

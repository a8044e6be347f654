"""Building the adapted model's tokenizer, and tracking where each of its ids comes from."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tokgate.adapt.protected_text import files_to_protect
from tokgate.errors import TokgateError
from tokgate.settings.extension import Adaptation
from tokgate.storage.tables import Row
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.transformers import transformers_files
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.tokenizer_classes import FORCED
from tokgate.tokenizer.stored import HUB_SENTENCEPIECE, MAPPING, TOKENIZER_CONFIG, TokenizerFiles
from tokgate.train.extension.extending import extend_json
from tokgate.train.extension.json_bases import new_piece_rows, with_document
from tokgate.train.extension.resplitting import with_qwen35
from tokgate.train.pruning import ids_to_keep, pruned_tokenizer

TOKENIZER_FILES = ("tokenizer.json", TOKENIZER_CONFIG, MAPPING)


class VocabularyChange(NamedTuple):
    """The tokenizer before and after adaptation, and how their ids correspond."""

    old: JsonTokenizer
    new: JsonTokenizer
    kept: list[int]  # the old id of each kept token, indexed by its new id
    new_pieces: list[Row]  # the new tokens, after the kept ones; their `base_ids` are old ids
    resplit: JsonTokenizer  # `old` with `--split qwen35` applied; protection is measured from here


def change_vocabulary(
    loaded: Tokenizer,
    settings: Adaptation,
    files: Sequence[TextFile],
    protect: Sequence[TextFile],
    pinned: Collection[int],
    name: str,
    threads: int,
) -> VocabularyChange:
    """Prune the vocabulary and then extend it, as far as `settings` asks for each.

    The `pinned` ids are never pruned, and the text in `protect` keeps its tokenization.
    """
    old = new = _as_exported(loaded)
    model_type = loaded.stored.model_config.get("model_type")
    if settings.split != "keep" and model_type in FORCED:
        raise TokgateError(
            f"--split {settings.split} cannot be used: transformers loads every {model_type} "
            f"model with {FORCED[model_type]}, which would restore the original pre-tokenizer"
        )
    if settings.split == "qwen35" and old.byte_level:
        new = with_document(old, with_qwen35(old.document, old.stored.origin), old.stored.origin)
    resplit, kept = new, list(range(old.vocab_size))
    with files_to_protect(old, protect) as kept_as_is:
        if settings.prune_to:
            kept = ids_to_keep(resplit, settings.prune_to, files, kept_as_is, pinned, threads)
            new = pruned_tokenizer(resplit, kept)
        if not settings.add:
            return VocabularyChange(old, new, kept, [], resplit)
        new, _ = extend_json(new, settings.extension, files, kept_as_is, settings.seed, threads)
    return VocabularyChange(old, new, kept, new_piece_rows(old, new, len(kept), name), resplit)


def _as_exported(loaded: Tokenizer) -> JsonTokenizer:
    """Convert the tokenizer to its transformers export, whatever files the model came with.

    Any SentencePiece model is kept beside the export, since it holds the rules that new pieces must
    follow.
    """
    origin = loaded.stored.origin
    if isinstance(loaded, JsonTokenizer):
        model = loaded.document["model"]
        if not (isinstance(model["vocab"], list) or "merges" in model):
            raise TokgateError(f"{origin}: its tokenizer is not BPE or Unigram")
    files = transformers_files(loaded)
    own = loaded.stored.files.keys() & {"sp.model", *HUB_SENTENCEPIECE}
    files |= {name: loaded.stored.files[name] for name in own}
    return JsonTokenizer(TokenizerFiles(files, "tokenizer.json", origin))


def tokenizer_files(tokenizer: JsonTokenizer) -> dict[str, bytes]:
    """Return the tokenizer files to write into the adapted model's folder, by name."""
    files = {name: tokenizer.stored.files[name] for name in TOKENIZER_FILES}
    return files | {MAPPING: tokenizer.mapping_file()}

"""Extend a tokenizer with pieces learnt from text, using the method that suits its format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tokgate.errors import TokgateError
from tokgate.numerics.seeding import permutation
from tokgate.runtime.progress import log
from tokgate.settings.extension import Extension
from tokgate.storage.tables import Row, table_bytes
from tokgate.text.documents import lines_of, no_text
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.transformers import transformers_files
from tokgate.tokenizer.formats.spm import (
    BYTE,
    CONTROL,
    NORMAL,
    SentencePieceTokenizer,
    appended,
    fragment_processor,
    model_type,
    parse_model,
)
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.stored import Roles
from tokgate.train.constraints import Constraints
from tokgate.train.extension.base import Base, Scored
from tokgate.train.extension.harvest import harvest
from tokgate.train.extension.json_bases import (
    extend_byte_level,
    new_piece_rows,
    pieces_to_add,
    too_few_pieces,
    with_document,
)
from tokgate.train.extension.model_ids import as_sentencepiece, with_new_pieces
from tokgate.train.extension.new_text import NewText
from tokgate.train.extension.protection import files_to_protect
from tokgate.train.extension.unigram import continue_unigram
from tokgate.train.spm import TRAINER, model_files
from tokgate.version import TOKGATE_TRAINER

HELD_OUT_ONE_IN = 10


def extend(
    base: Tokenizer,
    settings: Extension,
    text: NewText,
    *,
    protect: Sequence[TextFile],
    name: str,
    meta: Mapping[str, Any],
    seed: int,
    threads: int,
) -> dict[str, bytes]:
    """Extend `base` with pieces learnt from `text`, and return the new folder's files by name.

    The `protect` text keeps its tokenization. If there is any, so does the chat template. The
    folder includes new_pieces.parquet, which lists the new pieces under the tokenizer's `name`.
    """
    roles: Roles = {role: index for role, index in base.roles.items() if index is not None}
    with ExitStack() as stack:
        if protect and settings.method != "harvest":
            protect = stack.enter_context(files_to_protect(base, protect))
        if isinstance(base, JsonTokenizer) and not _changes_spaces(base, settings):
            new, model = extend_json(base, settings, text, protect, seed, threads)
            listing = table_bytes("new_pieces", new_piece_rows(base, new, base.vocab_size, name))
            folder = {"new_pieces.parquet": listing}
            folder |= model_files(model, meta, roles) if model else {}
            if "whole_characters" in base.stored.meta:
                meta = {**meta, "whole_characters": True}
            metadata = new.import_metadata_files(
                trainer=TRAINER if model else TOKGATE_TRAINER, **meta
            )
            return {**folder, **new.stored.files, **metadata}
        model = _base_model(base)
        extended = _extend_model(model, settings, text, protect, seed, threads)
    listing = table_bytes("new_pieces", _new_pieces(model, extended, name))
    folder = {"new_pieces.parquet": listing} | model_files(extended, meta, roles)
    if isinstance(base, JsonTokenizer):
        log.warning(
            f"`keep_spaces` changes how {base.stored.origin} preprocesses text, which its "
            "tokenizer class in transformers would undo; the result therefore keeps the base's "
            "ids, but not its transformers settings"
        )
    elif SideFiles(base.stored.declaring).present:
        with_settings = replace(base.stored, files={**base.stored.files, **folder})
        new_model = SentencePieceTokenizer(replace(with_settings, model_file="sp.model"))
        folder = transformers_files(new_model) | folder
    return folder


def extend_json(
    base: JsonTokenizer,
    settings: Extension,
    text: NewText,
    protect: Sequence[TextFile],
    seed: int,
    threads: int,
) -> tuple[JsonTokenizer, Any]:
    """Extend a tokenizer.json of any supported kind, keeping the base's transformers settings.

    The result also comes as a SentencePiece `ModelProto`, which is None for byte-level BPE.
    """
    plain = [token["content"] for token in base.document["added_tokens"] if not token["special"]]
    if ordinary := [name for name in settings.added_specials if name in plain]:
        raise TokgateError(
            f"special_tokens: {ordinary[0]!r} is already an ordinary token of the base tokenizer"
        )
    if base.byte_level:
        model, document = None, extend_byte_level(base, settings, text, protect, threads)
    else:
        stand_in = as_sentencepiece(base)
        model = _extend_model(stand_in, settings, text, protect, seed, threads, whole_texts=True)
        document = with_new_pieces(base.document, model, base.vocab_size)
    return with_document(base, document, "the new tokenizer"), model


def _changes_spaces(base: JsonTokenizer, settings: Extension) -> bool:
    if base.byte_level or not settings.keep_spaces:
        return False
    return bool(as_sentencepiece(base).normalizer_spec.remove_extra_whitespaces)


def _base_model(tokenizer: Tokenizer) -> Any:
    origin = tokenizer.stored.origin
    if isinstance(tokenizer, JsonTokenizer):
        return as_sentencepiece(tokenizer)
    if not isinstance(tokenizer, SentencePieceTokenizer):
        raise TokgateError(f"the base, {origin}, is not a SentencePiece model or a tokenizer.json")
    model = parse_model(tokenizer.stored.model, origin)
    if model_type(model) not in ("unigram", "bpe"):
        raise TokgateError(f"{origin} is a {model_type(model)} model, not Unigram or BPE")
    return model


def _extend_model(
    model: Any,
    settings: Extension,
    text: NewText,
    protect: Sequence[TextFile],
    seed: int,
    threads: int,
    whole_texts: bool = False,
) -> Any:
    """Return a SentencePiece model with the new special tokens appended, and then the new pieces.

    Protected text keeps its tokenization line by line, and with `whole_texts` also as whole
    documents.
    """
    size = len(model.pieces)
    specials = _new_specials(model, settings.added_specials)
    wanted = pieces_to_add(settings, size, len(specials))
    if settings.split != "keep":
        raise TokgateError(
            f"`split: {settings.split}` is only for byte-level BPE; this base tokenizer does not "
            "split words at combining marks"
        )
    if text.dev and (model_type(model) != "bpe" or settings.method == "harvest"):
        raise TokgateError(
            "sharing the new pieces by dev text (--dev, `parity: true`) needs a BPE base and "
            f"`method: continue`, but this is {model_type(model)} with `{settings.method}`; extend "
            "it with one language after another"
        )
    compete = settings.characters == "compete"
    if compete and not (model_type(model) == "unigram" and model.trainer_spec.byte_fallback):
        raise TokgateError(
            "`characters: compete` needs a Unigram base with byte fallback, so that characters "
            "without a piece can still be encoded"
        )
    budget = wanted - len(specials)
    model = appended(model, dict.fromkeys(specials, 0.0), CONTROL)
    if settings.keep_spaces:
        model.normalizer_spec.remove_extra_whitespaces = False
    base = Base(model, any(file.whole for file in text.files), Constraints(settings))
    if not budget:
        pieces = {}
    elif settings.method == "harvest":
        pieces = harvest(base, settings, text.files, budget, seed)
    else:
        protected = base.count_words(protect, whole_texts)
        if protect and not protected:
            raise no_text(protect)
        pieces = _continue(base, text, protected, budget, compete, seed, threads)
    if len(pieces) < budget:
        found = len(pieces) + len(specials)
        raise too_few_pieces(settings, size, found, wanted, bool(protect), base.constraints)
    return appended(model, pieces)


def _new_specials(model: Any, wanted: list[str]) -> list[str]:
    present = {piece.piece: piece.type for piece in model.pieces if piece.piece in wanted}
    if ordinary := [name for name, kind in present.items() if kind in (NORMAL, BYTE)]:
        raise TokgateError(
            f"special_tokens: {ordinary[0]!r} is already an ordinary piece of the base tokenizer"
        )
    return [name for name in wanted if name not in present]


def _continue(
    base: Base,
    text: NewText,
    protected: Counter[str],
    budget: int,
    compete: bool,
    seed: int,
    threads: int,
) -> Scored:
    if model_type(base.model) == "bpe":
        from tokgate.train.extension.bpe import continue_bpe  # numba is slow to load

        groups = [base.count_words(files) for files in text.groups]
        for files, counts in zip(text.groups, groups, strict=True):
            if not counts:
                raise no_text(files)
        dev_lines = ([line for block in blocks for line in lines_of(block)] for blocks in text.dev)
        dev = [Counter(w for line in lines for w in base.words_of(line)) for lines in dev_lines]
        return continue_bpe(base, groups, dev, protected, budget, threads)
    fitting: Counter[str] = Counter()
    held_out: Counter[str] = Counter()
    turn = permutation(seed, HELD_OUT_ONE_IN)[0]
    for number, words in enumerate(base.words_by_line(text.files)):
        (held_out if number % HELD_OUT_ONE_IN == turn else fitting).update(words)
    if not fitting and not held_out:
        raise no_text(text.files)
    return continue_unigram(base, fitting, held_out, protected, budget, threads, compete)


def _new_pieces(base: Any, extended: Any, name: str) -> list[Row]:
    """List each new piece with the base's ids for its text, to initialise its embedding from."""
    encoder = fragment_processor(base)
    return [
        {
            "tokenizer": name,
            "id": index,
            "piece": piece.piece,
            "score": piece.score,
            "base_ids": encoder.encode(piece.piece),
        }
        for index, piece in enumerate(extended.pieces[len(base.pieces) :], len(base.pieces))
    ]

"""From a tokenizer and text to the extended tokenizer's files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tokgate.errors import TokgateError
from tokgate.progress import log
from tokgate.seeding import permutation
from tokgate.settings.extension import Extension
from tokgate.tables import Row, table_bytes
from tokgate.text.documents import no_text
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.export_transformers import transformers_files
from tokgate.tokenizer.spm import (
    CONTROL,
    NORMAL,
    SentencePieceTokenizer,
    appended,
    fragment_processor,
    model_type,
    parse_model,
)
from tokgate.tokenizer.stored import HUB_CONFIG, MAPPING, Roles, Stored, mapping_file
from tokgate.tokenizer.tokenizer_json import JsonTokenizer
from tokgate.train.extension.base import Base, Scored
from tokgate.train.extension.harvest import harvest
from tokgate.train.extension.model_ids import as_sentencepiece, with_new_pieces
from tokgate.train.extension.unigram import continue_unigram
from tokgate.train.spm import TRAINER, model_files

HELD_OUT_ONE_IN = 10


def extend(
    base: Tokenizer,
    settings: Extension,
    files: Sequence[TextFile],
    *,
    protect: Sequence[TextFile],
    name: str,
    meta: Mapping[str, Any],
    seed: int,
    threads: int,
) -> dict[str, bytes]:
    """The folder also lists the new pieces, under the tokenizer's `name`."""
    model = _base_model(base)
    extended = _extend_model(model, settings, files, protect, seed, threads)
    listing = table_bytes("new_pieces", _new_pieces(model, extended, name))
    roles: Roles = {role: index for role, index in base.roles.items() if index is not None}
    folder = {"new_pieces.parquet": listing} | model_files(extended, meta, roles)
    if isinstance(base, JsonTokenizer) and extended.normalizer_spec != model.normalizer_spec:
        log.warning(
            f"`keep_spaces` changes how {base.stored.origin} reads text, which its class in "
            "transformers would undo; the result has its ids, but not its settings"
        )
        return folder
    if isinstance(base, JsonTokenizer):
        return folder | _model_folder(base, extended, {"trainer": TRAINER, **meta}, roles)
    if settings_file := base.stored.declaring.files.get(HUB_CONFIG):
        return folder | {HUB_CONFIG: settings_file}
    return folder


def _base_model(tokenizer: Tokenizer) -> Any:
    origin = tokenizer.stored.origin
    if isinstance(tokenizer, JsonTokenizer):
        return as_sentencepiece(tokenizer)
    if not isinstance(tokenizer, SentencePieceTokenizer):
        raise TokgateError(f"the base, {origin}, is not a SentencePiece model")
    model = parse_model(tokenizer.stored.model, origin)
    if model_type(model) not in ("unigram", "bpe"):
        raise TokgateError(f"{origin} is a {model_type(model)} model, not Unigram or BPE")
    return model


def _model_folder(
    base: JsonTokenizer, extended: Any, meta: Mapping[str, Any], roles: Roles
) -> dict[str, bytes]:
    """The base's files for transformers, with the new pieces. They outrank sp.model."""
    files = transformers_files(base) | {MAPPING: mapping_file(roles)}
    files["tokenizer.json"] = with_new_pieces(files["tokenizer.json"], extended, base.vocab_size)
    result = JsonTokenizer(Stored(files, "tokenizer.json", "the new tokenizer"))
    return files | result.describing_import(**meta)


def _extend_model(
    model: Any,
    settings: Extension,
    files: Sequence[TextFile],
    protect: Sequence[TextFile],
    seed: int,
    threads: int,
) -> Any:
    """New ids are the special tokens, then the pieces; both count towards the size."""
    size = len(model.pieces)
    target = settings.vocab_size or size + (settings.add or 0)
    if target <= size:
        raise TokgateError(
            f"the target size {target} is not above the base's {size} pieces; "
            "give a larger one, or the number to add"
        )
    compete = settings.characters == "compete"
    if compete and not (model_type(model) == "unigram" and model.trainer_spec.byte_fallback):
        raise TokgateError(
            "`characters: compete` needs a Unigram base with byte fallback, "
            "which can still spell the characters that are left out"
        )
    specials = _new_specials(model, settings.special_tokens)
    budget = target - size - len(specials)
    if budget < 0:
        raise TokgateError(f"{target - size} new pieces cannot hold {len(specials)} special tokens")
    model = appended(model, dict.fromkeys(specials, 0.0), CONTROL)
    if settings.keep_spaces:
        model.normalizer_spec.remove_extra_whitespaces = False
    base = Base(model)
    if not budget:
        pieces = {}
    elif settings.method == "harvest":
        pieces = harvest(base, settings, files, budget, seed)
    else:
        pieces = _continue(base, files, protect, budget, compete, seed, threads)
    if len(pieces) < budget:
        found = len(pieces) + len(specials)
        more = "a larger candidate size" if settings.candidate_size else "more text"
        raise TokgateError(
            f"only {found} new pieces were found, of {target - size} asked for: "
            f"add {found} (size {size + found}), or give {more}"
        )
    return appended(model, pieces)


def _new_specials(model: Any, wanted: list[str]) -> list[str]:
    present = {piece.piece: piece.type for piece in model.pieces if piece.piece in wanted}
    if ordinary := [name for name, kind in present.items() if kind == NORMAL]:
        raise TokgateError(f"special_tokens: {ordinary[0]!r} is an ordinary piece of the base")
    return [name for name in wanted if name not in present]


def _continue(
    base: Base,
    files: Sequence[TextFile],
    protect: Sequence[TextFile],
    budget: int,
    compete: bool,
    seed: int,
    threads: int,
) -> Scored:
    fitting: Counter[str] = Counter()
    held_out: Counter[str] = Counter()
    turn = permutation(seed, HELD_OUT_ONE_IN)[0]
    for number, words in enumerate(base.words_by_line(files)):
        (held_out if number % HELD_OUT_ONE_IN == turn else fitting).update(words)
    if not fitting and not held_out:
        raise no_text(files)
    protected = base.count_words(protect)
    if protect and not protected:
        raise no_text(protect)
    if model_type(base.model) == "unigram":
        return continue_unigram(base, fitting, held_out, protected, budget, threads, compete)
    from tokgate.train.extension.bpe import continue_bpe  # numba is slow to load

    return continue_bpe(base, fitting + held_out, protected, budget, threads)


def _new_pieces(base: Any, extended: Any, name: str) -> list[Row]:
    """Each new id with the base's ids for its text, to initialise its embedding from."""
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

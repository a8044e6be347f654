"""Reading a tokenizer's files, and opening them with the right `Tokenizer` subclass."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.freezing.record import read_frozen, require_unchanged
from tokgate.runtime.progress import log
from tokgate.storage.outputs import FROZEN
from tokgate.storage.serialization import parse_json, readable_json
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.formats.piece_text import SIGNATURE, PieceTextTokenizer
from tokgate.tokenizer.importing.hub import companions, locate
from tokgate.tokenizer.importing.model_folder import folder_warnings, needs_conversion
from tokgate.tokenizer.importing.side_files import SideFiles
from tokgate.tokenizer.roles import overruled_markers
from tokgate.tokenizer.stored import (
    CHAT_TEMPLATE,
    FOLDER_FILES,
    HUB_SENTENCEPIECE,
    META,
    MODEL_CONFIG,
    MODEL_FILES,
    MORE_CHAT_TEMPLATES,
    RANKS,
    SMALL_SIDE_FILES,
    TEKKEN,
    TOKENIZER_CONFIG,
    TokenizerFiles,
    is_rank_file,
)

_TAG_FILES = ("vocab.txt", "vocab.bin")


def load(path: str | os.PathLike[str]) -> Tokenizer:
    """Load a tokenizer from a folder, a single file or the Hugging Face Hub.

    A name on the Hub is written `[hf://]owner/name[@revision][/file]`, and must be given as a
    string. Known differences from how transformers would read the files are logged as warnings.
    """
    origin = os.fspath(path)
    local, revision = locate(origin, or_hub=isinstance(path, str))
    stored = (read_folder if local.is_dir() else _read_file)(local, origin)
    tokenizer = open_stored(replace(stored, revision=revision))
    for warning in (
        *tokenizer.warnings,
        *folder_warnings(stored),
        *overruled_markers(stored, tokenizer.special_names, tokenizer.roles),
        *_passed_over(local, origin),
    ):
        log.warning("%s", warning)
    return tokenizer


def open_stored(stored: TokenizerFiles) -> Tokenizer:
    """Build a tokenizer from files in memory, using the subclass for their format."""
    # Most classes depend on a package that is slow to import, so import only the one in use.
    if stored.model_file in _TAG_FILES:
        from tokgate.tokenizer.formats.tags import TagTokenizer

        return TagTokenizer(stored)
    if stored.model_file == "regex_bpe.json":
        from tokgate.tokenizer.formats.regex_bpe import RegexBpeTokenizer

        return RegexBpeTokenizer(stored)
    if stored.model.startswith(SIGNATURE):
        return PieceTextTokenizer(stored)
    if (
        stored.model_file.endswith(".json")
        or is_rank_file(stored.model)
        or needs_conversion(stored)
    ):
        from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer

        return JsonTokenizer(stored)
    from tokgate.tokenizer.formats.spm import SentencePieceTokenizer

    return SentencePieceTokenizer(stored)


def files_read(origin: str) -> list[Path]:
    """Return the local files that `load` may read. There are none for a name on the Hub."""
    path = Path(origin).expanduser()
    if path.is_dir():
        candidates = [path / name for name in (*FOLDER_FILES, MODEL_CONFIG, FROZEN)]
        candidates += _more_templates(path)
    else:
        candidates = [path, *map(path.with_name, companions(path.name))] if path.is_file() else []
    return [path for path in dict.fromkeys(candidates) if path.is_file()]


def read_folder(folder: Path, origin: str) -> TokenizerFiles:
    """Read the tokenizer files in a folder, and choose which of them is the model file."""
    more = _more_templates(folder)
    files = {path.name: path.read_bytes() for path in files_read(str(folder)) if path not in more}
    config = files.pop(MODEL_CONFIG, None)  # belongs to the model, so it is never written back
    files.pop(FROZEN, None)
    if frozen := read_frozen(folder, origin):
        require_unchanged(frozen.files, files, origin)
    found = next((name for name in MODEL_FILES if name in files), None)
    if found is None:
        raise TokgateError(
            f"{origin} contains no tokenizer: it has none of {', '.join(MODEL_FILES)}"
        )
    stored = TokenizerFiles(files, found, origin, is_folder=True, frozen=frozen)
    stored = _with_templates(stored, more) if more else stored
    if not (meta := stored.meta):
        return replace(stored, model_config=_model_config(config, origin))
    named = meta.get("model_file", found)
    if not isinstance(named, str) or named not in files:
        raise TokgateError(f"{origin}: {META} refers to {named}, which is missing")
    recorded = meta.get("model_config")
    return replace(stored, model_file=named, literal=recorded is None, model_config=recorded or {})


def _more_templates(folder: Path) -> list[Path]:
    return sorted((folder / MORE_CHAT_TEMPLATES).glob("*.jinja"))


def _with_templates(stored: TokenizerFiles, more: list[Path]) -> TokenizerFiles:
    """List all the chat templates in tokenizer_config.json, so that every copy has them."""
    beside = replace(stored, files={path.name: path.read_bytes() for path in more})
    templates = SideFiles(stored).chat_templates | {
        path.stem: beside.text(path.name) for path in more
    }
    named = [{"name": name, "template": source} for name, source in templates.items()]
    files = {name: data for name, data in stored.files.items() if name != CHAT_TEMPLATE}
    config = readable_json(stored.json(TOKENIZER_CONFIG) | {"chat_template": named})
    return replace(stored, files=files | {TOKENIZER_CONFIG: config})


def _model_config(data: bytes | None, origin: str) -> dict[str, str]:
    """Return the entries of config.json that determine the transformers tokenizer class."""
    config = parse_json(data, f"{origin}/{MODEL_CONFIG}") if data else {}
    keys = "model_type", "tokenizer_class"
    return {key: config[key] for key in keys if isinstance(config.get(key), str)}


def _read_file(path: Path, origin: str) -> TokenizerFiles:
    """Read a single file and its companions, under the standard names for their format."""
    data = path.read_bytes()
    beside = {file.name: file.read_bytes() for file in files_read(str(path))[1:]}
    if (frozen := read_frozen(path.parent, str(path.parent))) and path.name in frozen.files:
        require_unchanged({path.name: frozen.files[path.name]}, {path.name: data}, str(path.parent))
    suffix = path.suffix.lower()
    if path.name == "merges.txt":
        if "vocab.json" not in beside:
            raise TokgateError(f"{origin} needs its vocab.json beside it")
        return TokenizerFiles({**beside, path.name: data}, "vocab.json", origin)
    if suffix == ".json":
        name = _json_kind(parse_json(data, origin), origin)
        merges = list(beside.values()) if name == "vocab.json" else []
        beside = {"merges.txt": merges[0]} if merges else {}
    elif data.startswith(SIGNATURE):
        name, beside = "piece.model", {n: beside[n] for n in beside.keys() & {"dict.txt"}}
    elif is_rank_file(data):
        settings = beside.get(f"{path.name}.json")
        name, beside = RANKS, {} if settings is None else {f"{RANKS}.json": settings}
    elif suffix in (".txt", ".bin"):
        name, beside = f"vocab{suffix}", {n: beside[n] for n in beside.keys() & set(_TAG_FILES)}
    else:
        name, beside = "sp.model", {}
    return TokenizerFiles(beside | {name: data}, name, origin)


def _json_kind(document: dict[str, object], origin: str) -> str:
    if isinstance(document.get("inv_merges"), dict):
        return "regex_bpe.json"
    if isinstance(document.get("config"), dict) and isinstance(document.get("vocab"), list):
        return TEKKEN
    if "pat_str" in document:
        raise TokgateError(
            f"{origin} contains only the settings of a tiktoken rank file; give the rank file "
            "itself"
        )
    is_vocab = len(document) > 255 and all(type(index) is int for index in document.values())
    return "vocab.json" if is_vocab else "tokenizer.json"


def _passed_over(path: Path, origin: str) -> Iterator[str]:
    """Yield warnings about files that transformers would use but that were not loaded."""
    if path.name not in HUB_SENTENCEPIECE or path.is_dir():
        return
    beside = [path.with_name(name) for name in SMALL_SIDE_FILES]
    files = {file.name: file.read_bytes() for file in (path, *beside) if file.is_file()}
    try:
        config = _model_config(files.pop(MODEL_CONFIG, None), origin)
        differs = needs_conversion(TokenizerFiles(files, path.name, origin, model_config=config))
    except TokgateError:  # a broken side file must not stop the bare file from loading
        differs = True
    if differs or path.name == "sentencepiece.bpe.model":
        yield (
            f"{origin} is loaded without the rest of its folder, so its ids or special tokens may "
            "differ from the model's (XLM-R's ids are off by one, and T5 lacks its sentinel "
            "tokens); give the model's folder instead"
        )

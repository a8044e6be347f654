"""Exporting a tokenizer as a transformers folder, a tiktoken rank file or a regex-BPE file."""

import base64
import json
from pathlib import Path
from typing import Any, Literal

import regex

from tokgate.errors import TokgateError
from tokgate.settings.stages import Markers
from tokgate.storage.atomic import atomic_file, atomic_folder
from tokgate.storage.outputs import not_ours, require_not_input
from tokgate.storage.serialization import parse_json, readable_json
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.stop_tokens import generation_files
from tokgate.tokenizer.exporting.transformers import (
    default_markers,
    require_class_keeps,
    transformers_files,
    with_marker_flags,
)
from tokgate.tokenizer.formats.byte_level import COVERING_PATTERNS
from tokgate.tokenizer.formats.components import split_patterns, vocab_ids
from tokgate.tokenizer.formats.regex_bpe import RegexBpeTokenizer
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    META,
    MODEL_CONFIG,
    SPECIAL_TOKENS,
    TOKENIZER_CONFIG,
)

ExportFormat = Literal["transformers", "tiktoken", "regex-bpe"]
ByteLevel = JsonTokenizer | RegexBpeTokenizer

# If another tokenizer left these files in the folder, transformers would apply them to the export.
_OVERRULING = (CHAT_TEMPLATE, SPECIAL_TOKENS, ADDED_TOKENS)
# Recognises the side file of an earlier export: tiktoken's settings, or a map of ids.
_SIDE_FILE = regex.compile(rb'(?s)\{.*"pat_str".*"special_tokens".*|\{("\d+": \d+(, )?)+\}')


def export(
    tokenizer: Tokenizer, target: ExportFormat, path: Path, renumber: bool, markers: Markers | None
) -> list[Path]:
    """Write the tokenizer to `path` in the `target` format, and return the paths written.

    `markers` applies only to transformers, and selects whether it adds BOS and EOS tokens.
    `renumber` applies only to regex-bpe: it allows ids to change, and writes a map from old ids to
    new ids beside the file.
    """
    if (path / META).exists() or path.resolve() == Path(tokenizer.stored.origin).resolve():
        raise TokgateError(
            f"{path} contains a tokenizer that the export would overwrite; choose another output "
            "path"
        )
    if target == "transformers":
        if stale := [name for name in _OVERRULING if (path / name).exists()]:
            raise TokgateError(
                f"{path / stale[0]} would override the exported settings; move it away first"
            )
        files = transformers_files(tokenizer, markers or default_markers(tokenizer))
        files = with_marker_flags(files) | generation_files(tokenizer, path)
        if (config := path / MODEL_CONFIG).is_file():
            model_type = parse_json(config.read_bytes(), str(config)).get("model_type")
            document = json.loads(files["tokenizer.json"])
            require_class_keeps(document, str(model_type), str(path))
            _require_same_pieces(document, path / "tokenizer.json")
        with atomic_folder(path, TOKENIZER_CONFIG, ()) as scratch:
            for name, data in files.items():
                (scratch / name).write_bytes(data)
        return [path]
    if target == "tiktoken":
        suffix, (data, beside) = ".json", tiktoken_files(tokenizer)
    else:
        tokenizer = _byte_level(tokenizer, target)
        ids = _regex_bpe_ids(tokenizer)
        data, suffix = _regex_bpe(tokenizer, ids), ".ids.json"
        moved = any(old != new for old, new in ids.items())
        if moved and not renumber:
            raise TokgateError(
                "the regex-bpe format needs the 256 bytes at ids 0 to 255, but this tokenizer has "
                "them elsewhere; pass --renumber to change the ids and write a map from old to "
                "new ids beside the file"
            )
        beside = json.dumps(dict(sorted(ids.items()))).encode() if renumber else b""
    side = path.with_name(path.name.removesuffix(".json") + suffix)
    side = side.with_name(side.name + ".json") if side == path else side
    if beside and side.exists():
        require_not_input([side])
        if not _SIDE_FILE.fullmatch(side.read_bytes()):
            raise not_ours(side)
    with atomic_file(path) as scratch:
        scratch.write_bytes(data)
        if beside:
            with atomic_file(side) as side_scratch:
                side_scratch.write_bytes(beside)
    return [path, side] if beside else [path]


def _require_same_pieces(document: dict[str, Any], path: Path) -> None:
    """Refuse to replace a model's tokenizer.json with one that gives its ids other meanings."""
    if not path.is_file():
        return
    try:
        theirs = _piece_ids(parse_json(path.read_bytes(), str(path)))
    except (KeyError, TypeError, IndexError):
        raise not_ours(path) from None
    if not theirs.items() <= _piece_ids(document).items():
        raise TokgateError(
            f"{path} has another vocabulary, which the model may have been trained with; to "
            "replace it, move it away first"
        )


def _piece_ids(document: dict[str, Any]) -> dict[str, int]:
    added = {token["content"]: token["id"] for token in document.get("added_tokens") or ()}
    return {**vocab_ids(document["model"]), **added}


def _byte_level(tokenizer: Tokenizer, target: ExportFormat) -> ByteLevel:
    """Return the tokenizer, or raise `TokgateError` if it is not lossless byte-level BPE."""
    is_json = isinstance(tokenizer, JsonTokenizer)
    if isinstance(tokenizer, ByteLevel) and (tokenizer.lossless or not is_json):
        return tokenizer
    reason = f"; this one is lossy: {tokenizer.lossy_reason}" if is_json else ""
    raise TokgateError(f"only lossless byte-level BPE can be exported to {target}{reason}")


def _pattern(tokenizer: ByteLevel) -> str | None:
    """Return the pre-tokenizer as one regex that matches words, or None if it does not split."""
    if isinstance(tokenizer, RegexBpeTokenizer):
        return tokenizer.split_pattern
    found = split_patterns(tokenizer.document)
    if len(found) > 1:
        raise TokgateError(
            "this tokenizer's pre-tokenizer has several steps, but the export format allows only "
            "one regular expression"
        )
    if not found or found[0] in COVERING_PATTERNS:
        return found[0] if found else None
    return _covering(found[0])


def _covering(pattern: str) -> str:
    """Extend a pattern to match the text between its matches, which these formats would drop."""
    try:
        if regex.match(pattern, ""):
            raise TokgateError(
                f"the pre-tokenizer pattern {pattern} can match the empty string, so the exported "
                "tokenizer would drop text"
            )
    except regex.error as error:
        raise TokgateError(
            f"the pre-tokenizer pattern {pattern} is not portable to other regex engines: {error}"
        ) from None
    return rf"(?:{pattern})|(?:(?!{pattern})[\s\S])+"


def _mergeable(tokenizer: ByteLevel) -> list[int]:
    """Return the ids of the 256 bytes in byte order, then of the merged tokens in merge order."""
    merged = dict.fromkeys(new for _, _, new in tokenizer.merges())
    plain = {i: p for i, p in enumerate(tokenizer.pieces) if p and i not in tokenizer.special_names}
    singles = {p: i for i, p in sorted(plain.items(), reverse=True) if len(p) == 1}
    if len(singles) < 256:
        raise TokgateError(
            "the export format needs an ordinary piece for each of the 256 bytes, and this "
            "tokenizer lacks some"
        )
    ids = [*(singles[bytes([byte])] for byte in range(256)), *merged]
    if others := sorted(plain.keys() - set(ids)):
        raise TokgateError(
            f"id {others[0]}, {plain[others[0]]!r}, is not a byte, a merge or a special token, so "
            "the export format cannot represent it"
        )
    if len(merged) != len(tokenizer.merges()):
        raise TokgateError(
            "several merges of this tokenizer produce the same piece, which the export format "
            "cannot represent"
        )
    return ids


def tiktoken_files(tokenizer: Tokenizer) -> tuple[bytes, bytes]:
    """Return the contents of a tiktoken rank file, and of the settings file that goes beside it."""
    tokenizer = _byte_level(tokenizer, "tiktoken")
    ids = _mergeable(tokenizer)
    if ids[256:] != sorted(ids[256:]):
        raise TokgateError(
            "tiktoken applies merges in the order of their ids, but this tokenizer's merges are "
            "in a different order"
        )
    ranks = b"".join(
        b"%s %d\n" % (base64.b64encode(tokenizer.piece_bytes(i)), i) for i in sorted(ids)
    )
    pattern = _pattern(tokenizer) or r"[\s\S]+"
    return ranks, readable_json({"pat_str": pattern, "special_tokens": tokenizer.special_tokens})


def _regex_bpe_ids(tokenizer: ByteLevel) -> dict[int, int]:
    """Map each id to its id in a regex-BPE file. Ids are unchanged if their order already fits."""
    ids = _mergeable(tokenizer)
    order = [*ids, *sorted(tokenizer.special_names)]
    if ids[:256] == list(range(256)) and ids == sorted(ids):
        return {old: old for old in order}
    return {old: new for new, old in enumerate(order)}


def _regex_bpe(tokenizer: ByteLevel, ids: dict[int, int]) -> bytes:
    document = {
        "vocab": {ids[old]: list(tokenizer.piece_bytes(old)) for old in _mergeable(tokenizer)},
        "inv_merges": {
            ids[new]: [ids[left], ids[right]] for left, right, new in tokenizer.merges()
        },
        "special_tokens": {name: ids[old] for name, old in tokenizer.special_tokens.items()},
        "split_pattern": _pattern(tokenizer),
    }
    return json.dumps(document).encode()

"""A tokenizer as files, and the two files that describe it: meta.json and token_mapping.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokgate.atomic import whole_folder
from tokgate.digests import readable_json
from tokgate.errors import TokgateError

FORMAT_VERSION = 1
META, MAPPING, HUB_CONFIG = "meta.json", "token_mapping.json", "tokenizer_config.json"

# In order of preference. A hub repository's tokenizer.json has the ids that its model uses,
# which its SentencePiece file may not.
MODEL_FILES = (
    "sp.model",
    "piece.model",
    "piece_mt.model",
    "regex_bpe.json",
    "tokenizer.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "vocab.txt",
    "vocab.bin",
)
SIDE_FILES = (META, MAPPING, HUB_CONFIG, "sp.vocab", "merges.txt", "dict.txt")
RECORD_FILES = ("trace.parquet", "rounds.parquet", "new_pieces.parquet")
FOLDER_FILES = (*MODEL_FILES, *SIDE_FILES, *RECORD_FILES)

ROLE_PIECES = {
    "unk": ("<unk>", "[UNK]"),
    "bos": ("<bos>", "<s>", "[CLS]", "<|begin_of_text|>"),
    "eos": ("<eos>", "</s>", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
    "pad": ("<pad>", "[PAD]"),
    "user": ("<user>",),
    "assistant": ("<assistant>",),
    "system": ("<system>",),
}
Roles = dict[str, int | None]


@dataclass(frozen=True)
class Stored:
    files: Mapping[str, bytes]
    model_file: str
    origin: str  # for messages
    revision: str | None = None  # the hub commit that the files came from

    @property
    def model(self) -> bytes:
        return self.files[self.model_file]

    def json(self, name: str) -> dict[str, Any]:
        """An absent file is empty."""
        where = self.origin if self.origin.endswith(".json") else f"{self.origin}/{name}"
        return parse_json(self.files[name], where) if name in self.files else {}

    @property
    def meta(self) -> dict[str, Any]:
        """Empty unless tokgate wrote it."""
        meta = self.json(META)
        require_version(meta.get("format_version", 0), FORMAT_VERSION, f"{self.origin}/{META}")
        return meta if "format_version" in meta else {}


def parse_json(data: bytes, where: str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except ValueError as error:
        raise TokgateError(f"{where} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise TokgateError(f"{where} is not a JSON object")
    return value


def require_version(found: object, newest: int, where: str) -> None:
    if not isinstance(found, int) or found > newest:
        raise TokgateError(
            f"{where} has format version {found}, and this tokgate reads up to {newest}; upgrade it"
        )


def roles_by_piece(named: Mapping[str, int]) -> Roles:
    return {
        role: next((named[piece] for piece in pieces if piece in named), None)
        for role, pieces in ROLE_PIECES.items()
    }


def resolve_roles(stored: Stored, named: Mapping[str, int], size: int) -> Roles:
    """token_mapping.json decides; then a hub tokenizer's config; then the usual pieces."""
    roles = roles_by_piece(named)
    config, mapping = stored.json(HUB_CONFIG), stored.json(MAPPING)
    for role in roles:
        piece = config.get(f"{role}_token")
        piece = piece.get("content") if isinstance(piece, dict) else piece
        value = mapping.get(f"{role}_id", named.get(str(piece), roles[role]))
        if value is not None and (type(value) is not int or not -1 <= value < size):
            raise TokgateError(
                f"{stored.origin}/{MAPPING}: {role}_id is {value!r}, not an id below {size}"
            )
        roles[role] = None if value == -1 else value
    return roles


def describing_files(
    model_file: str, roles: Roles, specials: Mapping[str, int], **meta: Any
) -> dict[str, bytes]:
    fixed = {"format_version": FORMAT_VERSION, "model_file": model_file, "specials": specials}
    return {
        META: readable_json({"corpus": None, "settings": {}, "trainer": None, **meta, **fixed}),
        MAPPING: mapping_file(roles),
    }


def mapping_file(roles: Roles) -> bytes:
    return readable_json({f"{role}_id": value for role, value in roles.items()})


def write_folder(folder: Path, files: Mapping[str, bytes], *, clear: bool = False) -> None:
    """Replace the tokenizer in `folder`. Unless `clear`, the user's other files there stay."""
    leftovers: tuple[str, ...] = ("*",) if clear else ()
    if (folder / META).is_file() and b'"format_version"' in (folder / META).read_bytes():
        leftovers += FOLDER_FILES  # ours, perhaps of another flavor
    with whole_folder(folder, META, leftovers) as scratch:
        for name in sorted(files, key=lambda name: name == META):
            (scratch / name).write_bytes(files[name])

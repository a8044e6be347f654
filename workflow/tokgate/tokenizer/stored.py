"""A tokenizer's files in memory, their standard names, and tokgate's own metadata files.

The *model file* holds the vocabulary, as tokenizer.json does. *Side files*, such as
tokenizer_config.json, accompany it. tokgate adds two of them: meta.json says how the tokenizer was
made, and token_mapping.json gives the ids of BOS, EOS and the other roles.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from tokgate.errors import TokgateError
from tokgate.freezing.record import Frozen
from tokgate.storage.outputs import FROZEN
from tokgate.storage.serialization import parse_json, readable_json, require_version

FORMAT_VERSION = 1
META, MAPPING = "meta.json", "token_mapping.json"
MAX_IDS = 2**24

# File names in a Hugging Face model folder.
MODEL_CONFIG, TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
CHAT_TEMPLATE, MORE_CHAT_TEMPLATES = "chat_template.jinja", "additional_chat_templates"
HUB_SENTENCEPIECE = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
RANKS, TEKKEN = "tiktoken.model", "tekken.json"
SMALL_SIDE_FILES = (MODEL_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS)

# In order of preference. A Hugging Face model's tokenizer.json has the ids that the model uses,
# which its SentencePiece file may not.
MODEL_FILES = (
    "sp.model",
    "piece.model",
    "piece_mt.model",
    "regex_bpe.json",
    "tokenizer.json",
    *HUB_SENTENCEPIECE,
    RANKS,
    "vocab.txt",
    "vocab.bin",
    "vocab.json",
    TEKKEN,
)
SIDE_FILES = (
    *(META, MAPPING, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, CHAT_TEMPLATE),
    *("sp.vocab", "merges.txt", "dict.txt", f"{RANKS}.json", "tokenizer.model.json"),
)
RECORD_FILES = ("trace.parquet", "rounds.parquet", "new_pieces.parquet")
FOLDER_FILES = (*MODEL_FILES, *SIDE_FILES, *RECORD_FILES)
HUB_FILES = (*MODEL_FILES, *SIDE_FILES, MODEL_CONFIG, FROZEN, f"{MORE_CHAT_TEMPLATES}/*")

Roles = dict[str, int | None]
TokenId = Annotated[int, Field(ge=0, lt=MAX_IDS)]

_RANK_LINES = re.compile(rb"(\xef\xbb\xbf)?(\s*[A-Za-z0-9+/]+=*[ \t]\d+[ \t]*[\r\n]){3}")


@dataclass(frozen=True)
class TokenizerFiles:
    """The contents of a tokenizer's files, where they came from, and how to interpret them.

    If `literal` is set, the model file alone determines the ids, and token_mapping.json and
    tokenizer_config.json only assign roles such as BOS and EOS. It is set for a folder that tokgate
    wrote without `model_config` in its meta.json, so that such a folder keeps its ids.
    """

    files: Mapping[str, bytes]
    model_file: str
    origin: str  # the path or name that the user gave, for messages
    revision: str | None = None  # the Hugging Face Hub commit that the files came from
    is_folder: bool = False
    model_config: Mapping[str, str] = field(default_factory=dict)  # config.json's choice of class
    literal: bool = False
    frozen: Frozen | None = None  # frozen.json, which the files have been checked against

    @property
    def model(self) -> bytes:
        """The contents of the model file."""
        return self.files[self.model_file]

    @property
    def declaring(self) -> "TokenizerFiles":
        """The files to consult for added tokens and settings: none if `literal`, else all."""
        return TokenizerFiles({}, self.model_file, self.origin) if self.literal else self

    def where(self, name: str) -> str:
        """Return the path of one of the files, for use in a message."""
        is_named = not self.is_folder and name == self.model_file
        return self.origin if is_named else f"{self.origin}/{name}"

    def json(self, name: str, where: str | None = None) -> dict[str, Any]:
        """Parse one of the files as JSON. A missing file gives an empty dict."""
        return parse_json(self.files[name], where or self.where(name)) if name in self.files else {}

    def text(self, name: str) -> str:
        """Decode one of the files as UTF-8, dropping a byte order mark and turning CRLF into LF."""
        try:
            return self.files[name].decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise TokgateError(f"{self.origin}: {name} is not UTF-8; save it as UTF-8") from None

    @property
    def meta(self) -> dict[str, Any]:
        """The parsed meta.json, or an empty dict if there is none that tokgate wrote."""
        meta = self.json(META)
        require_version(meta.get("format_version", 0), FORMAT_VERSION, f"{self.origin}/{META}")
        return meta if "format_version" in meta else {}


def is_rank_file(data: bytes) -> bool:
    """Return whether `data` is a tiktoken rank file.

    The content has to be checked, because such files are often named like SentencePiece models.
    """
    return bool(_RANK_LINES.match(data))


def metadata_files(
    model_file: str, roles: Roles, specials: Mapping[str, int], **meta: Any
) -> dict[str, bytes]:
    """Return the contents of meta.json and token_mapping.json, by file name."""
    fixed = {"format_version": FORMAT_VERSION, "model_file": model_file, "specials": specials}
    return {
        META: readable_json({"corpus": None, "settings": {}, "trainer": None, **meta, **fixed}),
        MAPPING: mapping_file(roles),
    }


def mapping_file(roles: Roles, only_ends_documents: bool = False) -> bytes:
    """Return the contents of token_mapping.json, which gives the id of each role."""
    ids = {f"{role}_id": value for role, value in roles.items()}
    return readable_json({**ids, "markers": "eos"} if only_ends_documents else ids)

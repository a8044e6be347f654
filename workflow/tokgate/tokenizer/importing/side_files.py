"""Reading the side files of a model folder, with the precedence that transformers gives them.

These are tokenizer_config.json, special_tokens_map.json, added_tokens.json and chat_template.jinja.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from tokgate.errors import TokgateError
from tokgate.settings.fields import Model, validate
from tokgate.tokenizer.formats.components import added_token
from tokgate.tokenizer.importing.tokenizer_classes import (
    CLASSES,
    GENERIC,
    TokenizerClass,
    class_name,
)
from tokgate.tokenizer.stored import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    SPECIAL_TOKENS,
    TOKENIZER_CONFIG,
    TokenId,
    TokenizerFiles,
)

NAMED_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # in the order they are added


class Lenient(Model):
    """Part of another program's file, which may have keys that tokgate does not read."""

    model_config = ConfigDict(extra="ignore")


class _Token(Lenient):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None  # None means normalised unless the token is special
    special: bool = False

    def entry(self, index: int | None = None, special: bool = False) -> dict[str, Any]:
        """Return the token as an entry of `added_tokens` in tokenizer.json."""
        special = special or self.special
        normalized = not special if self.normalized is None else self.normalized
        return {"id": index, **self.model_dump(), "normalized": normalized, "special": special}


_Named = Annotated[_Token, BeforeValidator(lambda v: {"content": v} if isinstance(v, str) else v)]


class _Config(Lenient):
    tokenizer_class: str | None = None
    added_tokens_decoder: dict[TokenId, _Token] | None = None
    additional_special_tokens: list[_Named] | None = None
    extra_special_tokens: list[_Named] | dict[str, _Named] | None = None
    extra_ids: Annotated[int, Field(ge=0, le=2**16)] = 100  # T5's sentinels


class _Template(Lenient):
    name: str
    template: str


class _Templates(Model):
    chat_template: list[_Template]


class _Roles(Model):
    tokens: dict[str, _Named | None]


class _Added(Model):
    ids: dict[str, TokenId]


class SideFiles:
    """The settings, special tokens and tokenizer class that a model folder's side files declare.

    A model file that was loaded by itself has no side files, and `present` is then false.
    """

    def __init__(self, stored: TokenizerFiles) -> None:
        where = f"{stored.origin}/{TOKENIZER_CONFIG}"
        self.settings = settings = stored.json(TOKENIZER_CONFIG)
        own_extras = validate(_Config, settings, where).additional_special_tokens
        listed = settings.get("added_tokens_decoder") is not None
        if not listed:  # transformers reads the older files only if that list is absent
            settings |= stored.json(SPECIAL_TOKENS)
            where += f" or {SPECIAL_TOKENS}" if SPECIAL_TOKENS in stored.files else ""
        if CHAT_TEMPLATE in stored.files:
            settings["chat_template"] = stored.text(CHAT_TEMPLATE)
        config = validate(_Config, settings, where)

        self._chat_template = settings.get("chat_template") or stored.meta.get("chat_template")
        self._where = where

        self.present = bool(settings or stored.model_config or ADDED_TOKENS in stored.files)
        self.model_type = stored.model_config.get("model_type")
        named = config.tokenizer_class or stored.model_config.get("tokenizer_class")
        self.chooses_a_class = bool(named or self.model_type)
        self.class_name = GENERIC if "auto_map" in settings else class_name(named, self.model_type)
        self.sentinels = [f"<extra_id_{n}>" for n in reversed(range(config.extra_ids))]

        stated = {k: v for k, v in settings.items() if _names_a_token(k, v)}
        self._stated = validate(_Roles, {"tokens": stated}, where).tokens
        extras = config.extra_special_tokens or own_extras or config.additional_special_tokens
        self._extras = list(extras.values() if isinstance(extras, dict) else extras or [])
        self._listed = config.added_tokens_decoder or {}
        self._listed_first = not listed
        if not listed:
            ids = {"ids": stored.json(ADDED_TOKENS)}
            specials = {token.content for token in self._specials()}
            added = validate(_Added, ids, stored.where(ADDED_TOKENS)).ids
            self._listed = {i: _Token(content=t, special=t in specials) for t, i in added.items()}
        if any(not token.content for token in self._listed.values()):
            raise TokgateError(f"{stored.origin}: one of its added tokens is empty")

    @property
    def model_class(self) -> TokenizerClass | None:
        """The description of the transformers class, or None if it is generic or unknown."""
        return CLASSES.get(self.class_name or "")

    @property
    def chat_templates(self) -> dict[str, str]:
        """The chat templates by name. A single one, which may be in meta.json, is `default`."""
        given = self._chat_template or []
        named = [{"name": "default", "template": given}] if isinstance(given, str) else given
        found = validate(_Templates, {"chat_template": named}, self._where).chat_template
        return {each.name: each.template for each in found}

    def _named(self) -> dict[str, _Token | None]:
        defaults = self.model_class.tokens if self.model_class else {}
        found: dict[str, _Token | None] = {r: _Token(content=t) for r, t in defaults.items()}
        found |= {key.removesuffix("_token"): token for key, token in self._stated.items()}
        return {role: found[role] for role in (*NAMED_ROLES, *found) if role in found}

    def _specials(self) -> list[_Token]:
        return [t for t in (*self._named().values(), *self._extras) if t and t.content]

    @property
    def tokens(self) -> dict[str, str | None]:
        """The special token for each role. None means that the files explicitly give it none."""
        return {role: (token and token.content) or None for role, token in self._named().items()}

    def added_tokens(self, own: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Merge the model file's `own` added tokens with those that the side files declare.

        The id of an entry is None if no file gives it one.
        """
        entries = {token["content"]: token for token in own}
        for index, token in sorted(self._listed.items()):
            if not (self._listed_first and token.content in entries):
                entries[token.content] = token.entry(index)
        for token in self._specials():
            entries.setdefault(token.content, token.entry(special=True))
        if self.model_class and self.model_class.numbering == "sentinels":
            for text in self.sentinels:
                entries.setdefault(text, added_token(text, 0) | {"id": None})
        return list(entries.values())


def _names_a_token(key: str, value: Any) -> bool:
    """Return whether a setting names a special token.

    Some models have roles of their own, such as `image_token`, whereas `add_bos_token` is a flag.
    """
    role = key.removesuffix("_token")
    return role != key and (role in NAMED_ROLES or isinstance(value, str))

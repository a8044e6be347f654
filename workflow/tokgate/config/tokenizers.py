"""The settings of each tokenizer flavor."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tokgate.config.fields import Count, Distinct, Model, Name, NameSet, Positive, listed
from tokgate.config.tags import is_tag

BASE_SPECIALS = ("<unk>", "<bos>", "<eos>", "<pad>")

# SentencePiece options that would change the ids, the size, the threads or the files.
_FIXED_OPTIONS = frozenset(
    [f"{role}_{what}" for role in ("unk", "bos", "eos", "pad") for what in ("id", "piece")]
    + ["control_symbols", "control_symbols_file", "vocab_size", "hard_vocab_limit"]
    + ["use_all_vocab", "num_threads", "model_type", "model_prefix", "model_writer"]
    + ["input", "input_format", "sentence_iterator", "sentence_reader"]
)


def _special(token: str) -> str:
    if len(token) < 2 or not token.isprintable() or " " in token:
        raise ValueError(f"{token!r} must be two or more visible characters, without spaces")
    if token in BASE_SPECIALS:
        raise ValueError(f"{token!r} is always there; leave it out")
    return token


Specials = Annotated[list[Annotated[str, AfterValidator(_special)]], Distinct]


class Trained(Model):
    corpus: Name
    vocab_size: Count | None = None
    special_tokens: Specials = []

    @property
    def specials(self) -> list[str]:
        return [*BASE_SPECIALS, *self.special_tokens]

    @property
    def size(self) -> int:
        """`vocab_size`, which the study or the command has filled in by now."""
        assert self.vocab_size is not None
        return self.vocab_size

    @property
    def smallest_size(self) -> int:
        return len(self.specials) + 256

    @model_validator(mode="after")
    def _size_holds_the_fixed_pieces(self) -> Self:
        self.check_size()
        return self

    def check_size(self) -> None:
        if self.vocab_size is not None and self.vocab_size < self.smallest_size:
            raise ValueError(
                f"vocab_size {self.vocab_size} cannot hold the special tokens and the alphabet, "
                f"which take at least {self.smallest_size}"
            )


class SentencePiece(Trained):
    flavor: Literal["unigram", "sp_bpe"]
    normalization: Literal["identity", "nmt_nfkc"] = "identity"
    trainer_threads: Annotated[int, Field(gt=0, le=1024)] = 16
    options: dict[str, bool | int | float | str | list[str]] = {}

    @field_validator("options")
    @classmethod
    def _leave_ids_alone(cls, options: dict[str, object]) -> dict[str, object]:
        if fixed := sorted(_FIXED_OPTIONS & options.keys()):
            raise ValueError(f"{fixed[0]} is set by tokgate and cannot be passed through")
        return options

    @property
    def smallest_size(self) -> int:
        fallback = str(self.options.get("byte_fallback", True)).lower() not in ("false", "0")
        return len(self.specials) + 256 * fallback + 1


class Merges(Trained):
    split: str = "o200k"
    newlines: Literal["drop", "keep"] = "drop"
    min_frequency: Count = 1

    @field_validator("split")
    @classmethod
    def _known_split(cls, split: str) -> str:
        if split.startswith("regex:") and split != "regex:":
            import regex

            try:
                regex.compile(split.removeprefix("regex:"))
            except regex.error as error:
                raise ValueError(f"the pattern does not compile: {error}") from None
        elif split not in ("o200k", "gpt2", "whitespace", "none"):
            raise ValueError(f"{split!r} is not o200k, gpt2, whitespace, none or regex:PATTERN")
        return split


class Bpe(Merges):
    flavor: Literal["bpe"]


class ParityBpe(Merges):
    flavor: Literal["pa"]
    min_frequency: Count = 2
    variant: Literal["window", "base"] = "window"
    window_size: Count = 100
    alpha: Positive = 2.0
    global_merges: Annotated[int, Field(ge=0)] = 0
    ratio: dict[Name, Positive] | list[Positive] | None = None
    trainer: Annotated[list[str], Field(min_length=1)] | None = None

    @field_validator("trainer", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _command_as_words(cls, trainer: object) -> object:
        return shlex.split(trainer) if isinstance(trainer, str) else trainer

    @model_validator(mode="after")
    def _trainer_can_follow(self) -> Self:
        if self.trainer is None:
            return self
        if "split" not in self.model_fields_set:
            raise ValueError("state the `split` that the external `trainer` uses")
        for key in ("newlines", "min_frequency", "window_size", "alpha", "global_merges", "ratio"):
            if getattr(self, key) != ParityBpe.model_fields[key].default:
                raise ValueError(f"`{key}` cannot be passed on to an external `trainer`")
        return self


HARVEST_KEYS = ("candidate_size", "extra_factor", "character_coverage", "model_type")


class Extension(Model):
    """How to extend a SentencePiece model, whichever model and text it is."""

    add: Count | None = None
    vocab_size: Count | None = None
    method: Literal["continue", "harvest"] = "continue"
    special_tokens: Specials = []
    keep_spaces: bool = False
    candidate_size: Count | None = None
    extra_factor: Annotated[float, Field(ge=1)] = 2.0
    character_coverage: Annotated[float, Field(ge=0.98, le=1)] = 1.0
    model_type: Literal["unigram", "bpe"] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.add is None) == (self.vocab_size is None):
            raise ValueError("give either `add` or `vocab_size` (--add or --target-size)")
        changed = [k for k in HARVEST_KEYS if getattr(self, k) != Extension.model_fields[k].default]
        if changed and "method" not in self.model_fields_set:
            self.method = "harvest"
        if changed and self.method == "continue":
            raise ValueError(f"`{changed[0]}` goes with `method: harvest`, not `continue`")
        return self


class Extend(Extension):
    flavor: Literal["extend"]
    base: Name
    corpus: Name
    languages: NameSet | None = None
    protect: (
        Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] | None
    ) = None

    @model_validator(mode="after")
    def _harvest_protects_nothing(self) -> Self:
        if self.protect and self.method == "harvest":
            raise ValueError("`protect` goes with `method: continue`, not `harvest`")
        return self


class Tags(Model):
    flavor: Literal["tags"]
    vocab: str | None = None
    corpus: Name | None = None
    vocab_size: Annotated[int, Field(gt=8, le=256)] | None = None
    special_tokens: Specials = []

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.vocab is None) == (self.corpus is None):
            raise ValueError("give either `vocab` or `corpus`")
        if self.vocab is not None and (self.special_tokens or self.vocab_size):
            raise ValueError("`special_tokens` and `vocab_size` go with `corpus`, not `vocab`")
        for token in self.special_tokens:
            if not is_tag(token):
                raise ValueError(f"special_tokens: a tag is written <like-this>, not {token!r}")
        return self


class Import(Model):
    flavor: Literal["import"]
    path: str


TokenizerSettings = Annotated[
    SentencePiece | Bpe | ParityBpe | Extend | Tags | Import, Field(discriminator="flavor")
]

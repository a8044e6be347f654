"""The settings for extending a tokenizer, and for adapting a pretrained model's vocabulary."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokgate.settings.constraints import PieceLimits
from tokgate.settings.fields import Count, Flag, Model, Pieces, Seed, omit_if_default
from tokgate.settings.specials import (
    AnySpecials,
    ChatTemplate,
    Reserved,
    with_chat_tokens,
    with_reserved,
)
from tokgate.settings.stages import DEFAULT_SEED

DEFAULT_TARGET_SIZE = 24000  # for `tokgate extend` only; a config must state a size
HARVEST_KEYS = ("candidate_size", "extra_factor", "character_coverage", "model_type")

_Add = Annotated[
    Pieces | None, Flag("The number of pieces to add, including new special tokens.", int)
]
_Split = Annotated[
    Literal["keep", "marks", "qwen35"],
    omit_if_default("keep"),
    Flag(
        "For byte-level BPE, the pre-tokenizer: the base's (keep), the base's without splits at "
        "combining marks (marks), or Qwen 3.5's, which llama.cpp can serve (qwen35). Indic scripts "
        "and Thai need one of the last two."
    ),
]


class Extension(PieceLimits):
    """How to add tokens to a tokenizer, independent of the base tokenizer and the text.

    The `continue` method learns new tokens on top of the base's, by the base's own algorithm. The
    `harvest` method trains a second model on the new text, and takes the new tokens from it.
    """

    add: _Add = None
    vocab_size: Pieces | None = None
    method: Annotated[
        Literal["continue", "harvest"],
        Flag(
            "continue resumes the base tokenizer's training; harvest trains a second SentencePiece "
            "model and takes its pieces."
        ),
    ] = "continue"
    special_tokens: AnySpecials = []
    reserved_tokens: Reserved = 0
    chat_template: ChatTemplate = None
    split: _Split = "keep"
    keep_spaces: Annotated[
        bool, Flag("Turn off the base tokenizer's collapsing of whitespace.")
    ] = False
    characters: Annotated[
        Literal["first", "compete"],
        omit_if_default("first"),
        Flag(
            "Missing characters are added first, or with compete only if they save more tokens "
            "than other pieces would."
        ),
    ] = "first"
    candidate_size: Annotated[
        Count | None, Flag("For harvest: the second model's size. Default: to suit the text.", int)
    ] = None
    extra_factor: Annotated[
        float,
        Field(ge=1),
        Flag("For harvest: the second model starts at this multiple of the pieces to add."),
    ] = 2.0
    character_coverage: Annotated[
        float,
        Field(ge=0.98, le=1),
        Flag("For harvest: the second model's character coverage."),
    ] = 1.0
    model_type: Annotated[
        Literal["unigram", "bpe"] | None,
        Flag("For harvest: the second model's type. Default: the base's."),
    ] = None

    @property
    def added_specials(self) -> list[str]:
        """The special tokens to add: those that are named, followed by the reserved ones."""
        named = with_chat_tokens(self.special_tokens, self.chat_template)
        return with_reserved(named, self.reserved_tokens)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _ = self.added_specials
        if (self.add is None) == (self.vocab_size is None):
            raise ValueError("give either `add` or `vocab_size` (--add or --target-size)")
        changed = [k for k in HARVEST_KEYS if getattr(self, k) != Extension.model_fields[k].default]
        if changed and "method" not in self.model_fields_set:
            self.method = "harvest"
        if changed and self.method == "continue":
            raise ValueError(f"`{changed[0]}` goes with `method: harvest`, not `continue`")
        if self.characters == "compete" and self.method == "harvest":
            raise ValueError("`characters: compete` goes with `method: continue`, not `harvest`")
        return self


class Adaptation(Model):
    """How to change a pretrained model's vocabulary: prune it, add tokens, or both."""

    add: _Add = None
    tokenizer: Annotated[
        str | None,
        omit_if_default(None),
        Flag("A finished extension of the model's tokenizer to apply, instead of --add.", str),
    ] = None
    prune_to: Annotated[
        Count | None, Flag("Prune the vocabulary to this size before adding any pieces.", int)
    ] = None
    split: _Split = "keep"
    special_tokens: AnySpecials = []
    fit: Annotated[
        bool,
        omit_if_default(False),
        Flag(
            "Fit the new embeddings to the model, on the --input and --protect text. Needs torch."
        ),
    ] = False
    seed: Annotated[
        Seed, Flag("The seed for any random embeddings, and for the samples of --fit.", int)
    ] = DEFAULT_SEED

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.tokenizer:
            if self.model_fields_set & {"add", "prune_to", "split", "special_tokens"}:
                raise ValueError(
                    "--tokenizer is applied as it is, without --add, --prune-to, --split or "
                    "--special-tokens"
                )
            return self
        if self.add is None and (self.special_tokens or self.split != "keep"):
            raise ValueError(
                "--special-tokens and --split need --add, whose number includes new special tokens"
            )
        if self.add is None and self.fit:
            raise ValueError("--fit needs new pieces to fit: give --add or --tokenizer")
        if self.add is None and self.prune_to is None:
            raise ValueError("give --add, --prune-to or both, or else --tokenizer")
        return self

    @property
    def extension(self) -> Extension:
        """The settings for the step that adds tokens. Only valid if `add` is set."""
        return Extension(add=self.add, split=self.split, special_tokens=self.special_tokens)

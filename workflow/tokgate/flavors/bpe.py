"""The `bpe` flavor, and the base class that it shares with `pa`."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokgate.errors import TokgateError
from tokgate.flavors.flavor import Files, Requirements, Trained, TrainingInputs
from tokgate.runtime.costs import DISTINCT_WORDS, ResourceModel
from tokgate.settings.constraints import KeepApart, PieceLimits, compiled
from tokgate.settings.fields import Count, Flag, omit_if_default
from tokgate.train.bpe_files import bpe_files, check_split
from tokgate.train.constraints import Constraints

if TYPE_CHECKING:
    from tokgate.train.bpe import BpeSettings

SPLITS = ("qwen35", "o200k", "gpt2", "whitespace", "none")

MinFrequency = Annotated[Count, Flag("The fewest occurrences that a merged pair may have.")]


class ByteLevelBpe(PieceLimits, Trained):
    """The settings shared by the byte-level BPE flavors, which train on tokgate's merge engine."""

    encoding_libraries = ("tokenizers",)
    model_kind = "bpe"
    extendable = True
    cost = ResourceModel(700, 28, 0.2, memory_power=DISTINCT_WORDS)

    split: Annotated[
        str,
        Flag(
            "The pre-tokenizer: qwen35, o200k, gpt2, whitespace, none or regex:PATTERN. "
            "`--digits three` makes o200k the default."
        ),
    ] = "qwen35"
    whole_characters: Annotated[
        bool,
        Flag("Whether a piece must be whole characters, one byte, or the start of one character."),
    ] = True
    keep_apart: Annotated[
        KeepApart | None,
        omit_if_default(None),
        Flag(
            "With newlines, no piece joins a newline to anything but whitespace. With punctuation, "
            "none joins punctuation or symbols to letters either."
        ),
    ] = None
    newlines: Annotated[
        Literal["drop", "keep"], Flag("Whether training sees the newline at the end of each line.")
    ] = "drop"
    min_frequency: MinFrequency = 1
    superwords: Annotated[
        float,
        Field(ge=0, lt=1),
        omit_if_default(0),
        Flag(
            "The share of the merges, at the end of training, that may cross spaces, such as 0.1."
        ),
    ] = 0

    @field_validator("split")
    @classmethod
    def _known_split(cls, split: str) -> str:
        if split.startswith("regex:") and split != "regex:":
            compiled(split.removeprefix("regex:"))
        elif split not in SPLITS:
            raise ValueError(f"{split!r} is not {', '.join(SPLITS)} or regex:PATTERN")
        return split

    @model_validator(mode="after")
    def _settings_suit_the_split(self) -> Self:
        if self.digits == "three" and "split" not in self.model_fields_set:
            self.split = "o200k"
        if (self.split, self.digits) == ("qwen35", "three"):
            raise ValueError("`split: qwen35` tokenizes digits singly; remove `digits: three`")
        if self.superwords and self.split in ("whitespace", "none"):
            raise ValueError(f"`superwords` cannot follow `split: {self.split}`")
        return self

    @property
    def merges_wanted(self) -> int:
        """The number of merges needed to reach `vocab_size`."""
        return self.size() - self.smallest_size

    def _rules(self) -> "BpeSettings":
        from tokgate.train.bpe import BpeSettings

        return BpeSettings(
            merges=self.merges_wanted,
            split=self.split,
            keep_newlines=self.newlines == "keep",
            min_frequency=self.min_frequency,
            specials=self.specials,
            constraints=Constraints(
                self, whole_characters=self.whole_characters, keep_apart=self.keep_apart
            ),
            digits=self.digits,
            superword_merges=math.ceil(round(self.superwords * self.merges_wanted, 6)),
        )

    def _files(self, rules: "BpeSettings", merges: list[tuple[str, str]]) -> Files:
        """Return the tokenizer's files, or raise `TokgateError` if there are too few merges."""
        if len(merges) < self.merges_wanted:
            raise TokgateError(
                f"vocab_size {self.size()} is more than this text can fill: pairs seen at least "
                f"{self.min_frequency} time(s) (min_frequency) run out at "
                f"{self.smallest_size + len(merges)} pieces, the largest size that works"
                f"{rules.constraints.effect}"
            )
        digits = None if rules.superword_merges else self.digits
        return bpe_files(self.specials, merges, rules.stored_split, digits, self.record())

    def record(self) -> dict[str, Any]:
        """Mention `whole_characters` only if it is true, as older folders lack the setting.

        It then stands outside the settings too, where copies keep it and extensions find it.
        """
        record = super().record()
        if self.whole_characters:
            return record | {"whole_characters": True}
        del record["settings"]["whole_characters"]
        return record


class Bpe(ByteLevelBpe):
    """Byte-level BPE that always merges the most frequent pair in the whole corpus."""

    version = 1
    training_libraries = ("regex",)

    flavor: Literal["bpe"]

    @property
    def requirements(self) -> Requirements:
        return Requirements(corpus=self.corpus)

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        from tokgate.train.bpe import learn_merges, merges_as_text

        check_split(self.split)
        rules = self._rules()
        return self._files(rules, merges_as_text(learn_merges([inputs.files], rules, threads)))

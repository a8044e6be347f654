"""The `pa` flavor: parity-aware BPE."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokgate.errors import TokgateError
from tokgate.flavors.bpe import ByteLevelBpe, MinFrequency
from tokgate.flavors.flavor import Context, Files, LanguagesIn, Requirements, TrainingInputs
from tokgate.flavors.parity import Shares, check_shares, require_covered, require_dev_text
from tokgate.settings.constraints import PieceLimits
from tokgate.settings.fields import Count, Flag, Name, Positive, require_known
from tokgate.train.bpe_files import bpe_files, check_split
from tokgate.train.external import external_merges, trainer_files

if TYPE_CHECKING:
    from tokgate.train.bpe import ParitySettings

_TAKES_LINES = "an external `trainer` reads lines, so it cannot take whole `documents`"
_OR_RATIO = ", or give each a `ratio`"


class ParityBpe(ByteLevelBpe):
    """Parity-aware byte-level BPE, in which the most expensive language chooses each merge.

    The most expensive language is the one whose parallel dev text takes the most tokens or, with
    `ratio`, the one that is furthest from its compression target.
    """

    version = 1
    training_libraries = ("regex",)

    flavor: Literal["pa"]
    min_frequency: MinFrequency = 2
    variant: Annotated[
        Literal["window", "base"],
        Flag("With window, a language that was given many recent merges is skipped."),
    ] = "window"
    window_size: Annotated[Count, Flag("The number of merges that count as recent.")] = 100
    alpha: Annotated[
        Positive,
        Flag("A language is skipped once its recent merges exceed this times an equal share."),
    ] = 2.0
    global_merges: Annotated[
        int,
        Field(ge=0),
        Flag("The number of merges to learn first, as plain BPE on all languages."),
    ] = 0
    ratio: Annotated[
        dict[Name, Positive] | list[Positive] | None,
        Flag("A relative compression target for each input, instead of --dev.", list[float]),
    ] = None
    shares: Shares = {}
    trainer: Annotated[
        Annotated[list[str], Field(min_length=1)] | None,
        Flag("An external command to run instead of tokgate's trainer.", str),
    ] = None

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
        if self.whole_characters and "whole_characters" in self.model_fields_set:
            raise ValueError("`whole_characters` cannot be passed on to an external `trainer`")
        self.whole_characters = False
        for key in (
            "newlines",
            "min_frequency",
            "window_size",
            "alpha",
            "global_merges",
            "ratio",
            "shares",
            "digits",
            "superwords",
            "keep_apart",
            *PieceLimits.model_fields,
        ):
            if getattr(self, key) != ParityBpe.model_fields[key].default:
                raise ValueError(f"`{key}` cannot be passed on to an external `trainer`")
        return self

    @property
    def requirements(self) -> Requirements:
        dev: Literal["all"] | None = "all" if self.ratio is None else None
        return Requirements(
            corpus=self.corpus, dev=dev, without_dev=tuple(self.shares), language_order=True
        )

    def named_files(self) -> dict[str, Path]:
        return trainer_files(self.trainer or [])

    def resolve(self, context: Context) -> None:
        super().resolve(context)
        if self.trainer and context.documents:
            raise ValueError(f"{context.key}: {_TAKES_LINES}")
        key = f"{context.key}.ratio"
        if self.ratio is None:
            if not context.has_dev:
                raise ValueError(f"{context.key}: needs `parallel.dev` or a `ratio`")
            return
        if isinstance(self.ratio, list):
            if len(self.ratio) != len(context.languages):
                raise ValueError(f"{key}: give one number for each of `languages`")
            self.ratio = dict(zip(context.languages, self.ratio, strict=True))
        if known := context.corpus_languages:
            require_known(self.ratio, known, key, "corpus's languages")
            require_known(known, self.ratio | self.shares, key, "languages given a ratio")

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        """Check that every language of the corpus has dev text, a ratio or a share."""
        if isinstance(self.ratio, dict):
            require_covered(
                context, self.corpus, languages_in, self.ratio, self.shares, "a ratio", _OR_RATIO
            )
        else:
            require_dev_text(context, self.corpus, languages_in, self.shares, _OR_RATIO)

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        check_split(self.split)
        if self.trainer:
            return self._train_externally(self.trainer, inputs, threads)
        from tokgate.train.bpe import learn_merges, merges_as_text, trace_table

        rules, steering = self._rules(), self._steering(inputs)
        learnt = learn_merges([*inputs.texts.values()], rules, threads, steering)
        merges = merges_as_text(learnt)
        return self._files(rules, merges) | {
            "trace.parquet": trace_table(learnt, merges, list(inputs.texts), self.shares)
        }

    def _steering(self, inputs: TrainingInputs) -> "ParitySettings":
        from tokgate.train.bpe import ParitySettings

        check_shares("shares", self.shares, inputs.texts)
        languages = [language for language in inputs.texts if language not in self.shares]
        ratios = self.ratio or {}
        if isinstance(ratios, list):
            if len(ratios) != len(languages):
                raise TokgateError(f"ratio: {len(ratios)} numbers for {len(languages)} languages")
            ratios = dict(zip(languages, ratios, strict=True))
        if ratios and (missing := [language for language in languages if language not in ratios]):
            raise TokgateError(f"ratio: there is none for {missing[0]!r}")
        return ParitySettings(
            dev={} if ratios else {language: inputs.dev[language] for language in languages},
            ratios=[ratios.get(language, 1) for language in inputs.texts] if ratios else [],
            shares=[self.shares.get(language, 0) for language in inputs.texts],
            window_size=self.window_size if self.variant == "window" else 0,
            alpha=self.alpha,
            global_merges=self.global_merges,
        )

    def _train_externally(self, trainer: list[str], inputs: TrainingInputs, threads: int) -> Files:
        if any(file.whole for file in inputs.files):
            raise TokgateError(_TAKES_LINES)
        command = [*trainer, "--variant", self.variant]
        merges = external_merges(
            command, inputs.texts, inputs.dev, self.specials, self.merges_wanted, threads
        )
        if len(merges) < self.merges_wanted:
            raise TokgateError(
                f"trainer {trainer[0]!r} wrote {len(merges)} of the {self.merges_wanted} merges "
                f"needed; vocab_size {self.smallest_size + len(merges)} would work"
            )
        meta = self.record() | {"trainer": {"name": " ".join(trainer), "version": "unknown"}}
        return bpe_files(self.specials, merges, self.split, self.digits, meta)

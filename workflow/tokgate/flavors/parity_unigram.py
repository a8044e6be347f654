"""The `pa_unigram` flavor: parity-aware Unigram."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from tokgate.flavors.flavor import Context, Files, LanguagesIn, Requirements, TrainingInputs
from tokgate.flavors.parity import Shares, check_shares, require_dev_text
from tokgate.flavors.sentencepiece import SentencePiece
from tokgate.flavors.unigram import (
    NATIVE_COST,
    NATIVE_LIBRARIES,
    initial_native_model,
    native_files,
    native_options,
)
from tokgate.settings.constraints import PieceLimits
from tokgate.train.constraints import Constraints


class ParityUnigram(PieceLimits, SentencePiece):
    """Parity-aware Unigram, which is pruned to even out the languages' token counts."""

    version = 1
    training_libraries = NATIVE_LIBRARIES
    cost = NATIVE_COST._replace(seconds_per_mb=1.2)

    flavor: Literal["pa_unigram"]
    shares: Shares = {}

    @model_validator(mode="after")
    def _engine_can_follow(self) -> Self:
        native_options(self)
        return self

    @property
    def requirements(self) -> Requirements:
        return Requirements(corpus=self.corpus, dev="all", without_dev=tuple(self.shares))

    def resolve(self, context: Context) -> None:
        super().resolve(context)
        if not context.has_dev:
            raise ValueError(f"{context.key}: needs `parallel.dev`")

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        require_dev_text(context, self.corpus, languages_in, self.shares)

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        from tokgate.train.unigram.parity import rounds_table, train_with_parity

        check_shares("shares", self.shares, inputs.texts)
        blank = initial_native_model(self)
        model, rounds = train_with_parity(
            inputs.texts, inputs.dev, self.shares, blank, self.size(), Constraints(self), threads
        )
        return native_files(self, model) | {"rounds.parquet": rounds_table(inputs.name, rounds)}

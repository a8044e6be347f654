"""The `unigram` flavor, and helpers for any flavor that uses tokgate's native Unigram engine."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from tokgate.flavors.flavor import Files, Requirements, TrainingInputs
from tokgate.flavors.sentencepiece import KEPT_BYTES, SentencePiece, SentencePieceTrained
from tokgate.runtime.costs import DISTINCT_WORDS, ResourceModel
from tokgate.runtime.progress import log
from tokgate.settings.constraints import PieceLimits
from tokgate.settings.fields import Flag, validate
from tokgate.settings.unigram import NativeOptions
from tokgate.train.constraints import Constraints
from tokgate.version import TOKGATE_TRAINER

NATIVE_COST = ResourceModel(700, 20, 0.4, memory_power=DISTINCT_WORDS)
NATIVE_LIBRARIES = ("sentencepiece", "fonttools")
HINT_FROM_BYTES = 20 * 10**6


class Unigram(PieceLimits, SentencePieceTrained):
    """A SentencePiece Unigram model, trained by `sentencepiece` or by tokgate's native engine."""

    version = 1
    cost = ResourceModel(500, 24, 8, KEPT_BYTES)
    algorithm = "unigram"

    flavor: Literal["unigram"]
    engine: Annotated[
        Literal["sentencepiece", "native"],
        Flag("The trainer. native, tokgate's own, is many times faster than SentencePiece's."),
    ] = "sentencepiece"

    @model_validator(mode="after")
    def _engine_can_follow(self) -> Self:
        if self.engine == "native":
            native_options(self)
            if "trainer_threads" in self.model_fields_set:
                raise ValueError(
                    "`trainer_threads` goes with `engine: sentencepiece`; "
                    "the native engine gives the same model on any number of threads"
                )
        elif limited := [key for key in PieceLimits.model_fields if getattr(self, key)]:
            raise ValueError(f"`{limited[0]}` needs `engine: native` (--engine native)")
        return self

    @model_serializer(mode="wrap")
    def _only_what_applies(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit `trainer_threads` for the native engine, and `engine` for SentencePiece.

        Omitting the default `engine` keeps the folders that SentencePiece trains byte-for-byte
        stable.
        """
        settings: dict[str, Any] = serialize(self)
        settings.pop("trainer_threads" if self.engine == "native" else "engine", None)
        return settings

    @property
    def requirements(self) -> Requirements:
        return Requirements(corpus=self.corpus, seed=self.engine != "native")

    def training_cost(self) -> ResourceModel:
        return NATIVE_COST if self.engine == "native" else self.cost

    def libraries_in_training(self) -> tuple[str, ...]:
        return NATIVE_LIBRARIES if self.engine == "native" else self.training_libraries

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        if self.engine == "sentencepiece":
            if sum(file.size for file in inputs.files) >= HINT_FROM_BYTES:
                log.info("hint: `engine: native` (--engine native) trains many times faster")
            return super().train(inputs, threads)
        from tokgate.train.unigram.training import train_unigram

        model = train_unigram(
            inputs.files, initial_native_model(self), self.size(), Constraints(self), threads
        )
        return native_files(self, model)


def native_options(settings: SentencePiece) -> NativeOptions:
    """Return the settings' options for the native engine, refusing any that it cannot honour."""
    if others := sorted(settings.options.keys() - NativeOptions.model_fields.keys()):
        raise ValueError(
            f"options: the native engine cannot honour {others[0]}; "
            f"it takes {', '.join(NativeOptions.model_fields)}"
        )
    options = validate(NativeOptions, settings.all_options, "options")
    for token in settings.special_tokens:
        if options.byte_fallback and re.fullmatch("<0x[0-9A-F]{2}>", token):
            raise ValueError(f"special_tokens: {token!r} is the name of a byte piece")
    return options


def initial_native_model(settings: SentencePiece) -> Any:
    """Return the model that native training starts from, with only special and byte pieces."""
    from tokgate.train.unigram.training import blank_model

    return blank_model(settings.specials, settings.normalization, native_options(settings))


def native_files(settings: SentencePiece, model: Any) -> Files:
    """Return the files of the tokenizer's folder, for a model that the native engine trained."""
    from tokgate.train.spm import model_files

    return model_files(model, settings.record() | {"trainer": TOKGATE_TRAINER})

"""The `sp_bpe` flavor, and the base classes of all flavors that write a SentencePiece model."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokgate.flavors.flavor import Files, Requirements, Trained, TrainingInputs
from tokgate.runtime.costs import ResourceModel
from tokgate.settings.fields import Flag, Scientific, omit_if_default
from tokgate.settings.specials import BASE_SPECIALS
from tokgate.settings.unigram import CHARACTER_COVERAGE

KEPT_BYTES = 4 * 10**9  # roughly the size of the 10 million lines that the trainer samples

# SentencePiece options that would change the ids, the size, the threads or the files.
_FIXED_OPTIONS = frozenset(
    [f"{role}_{what}" for role in ("unk", "bos", "eos", "pad") for what in ("id", "piece")]
    + ["control_symbols", "control_symbols_file", "vocab_size", "hard_vocab_limit"]
    + ["use_all_vocab", "num_threads", "model_type", "model_prefix", "model_writer"]
    + ["input", "input_format", "sentence_iterator", "sentence_reader"]
)


class SentencePiece(Trained):
    """The settings shared by the flavors that write a SentencePiece model."""

    encoding_libraries = ("sentencepiece",)
    model_kind = "sentencepiece"
    extendable = True

    normalization: Annotated[
        Literal["identity", "nmt_nfkc"], Flag("The text normalisation; nmt_nfkc is lossy.")
    ] = "identity"
    character_coverage: Annotated[
        Annotated[float, Field(ge=0.98, le=1)] | None,
        omit_if_default(None),
        Flag(
            "The share of the text's characters that get a piece; the rest are written as bytes. "
            f"Default: {CHARACTER_COVERAGE}.",
            float,
        ),
    ] = None
    options: dict[str, bool | int | float | str | list[str]] = {}

    @field_validator("options")
    @classmethod
    def _leave_ids_alone(cls, options: dict[str, object]) -> dict[str, object]:
        if fixed := sorted(_FIXED_OPTIONS & options.keys()):
            raise ValueError(f"{fixed[0]} is set by tokgate and cannot be passed through")
        return options

    @model_validator(mode="after")
    def _options_are_given_once(self) -> Self:
        if self.digits == "three":
            raise ValueError("`digits: three` needs a pre-tokenizer, which only bpe and pa have")
        if self.digits and "split_digits" in self.options:
            raise ValueError("give either `digits` or the option split_digits")
        if self.character_coverage and "character_coverage" in self.options:
            raise ValueError("give `character_coverage` either as a key or under `options`")
        return self

    @property
    def all_options(self) -> dict[str, Any]:
        """The user's SentencePiece `options`, with those that other settings stand for."""
        implied = {"split_digits": bool(self.digits), "character_coverage": self.character_coverage}
        return self.options | {key: value for key, value in implied.items() if value}

    @property
    def smallest_size(self) -> int:
        fallback = str(self.options.get("byte_fallback", True)).lower() not in ("false", "0")
        return len(self.specials) + 256 * fallback + 1


class SentencePieceTrained(SentencePiece):
    """A flavor that is trained by the `sentencepiece` package's own trainer."""

    training_libraries = ("sentencepiece",)
    algorithm: ClassVar[str]

    trainer_threads: Annotated[int, Field(gt=0, le=1024), Scientific] = 16

    @property
    def requirements(self) -> Requirements:
        return Requirements(corpus=self.corpus, seed=True)

    def named_files(self) -> dict[str, Path]:
        named = [str(self.options[key]) for key in self.options if key.endswith(("_tsv", "_file"))]
        return {name: Path(name) for name in named if Path(name).is_file()}

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        from tokgate.train.spm import model_files, run_trainer

        options: dict[str, Any] = {
            "model_type": self.algorithm,
            "vocab_size": self.size(),
            "character_coverage": CHARACTER_COVERAGE,
            "byte_fallback": True,
            "normalization_rule_name": self.normalization,
            "remove_extra_whitespaces": False,
            "allow_whitespace_only_pieces": self.normalization == "identity",
            "num_threads": self.trainer_threads,
        }
        for index, token in enumerate(BASE_SPECIALS):
            role = token.strip("<>")
            options |= {f"{role}_id": index, f"{role}_piece": token}
        if added := self.specials[len(BASE_SPECIALS) :]:
            options["control_symbols"] = added
        model = run_trainer(inputs.files, inputs.seed, options | self.all_options)
        return model_files(model, self.record())


class SentencePieceBpe(SentencePieceTrained):
    """A SentencePiece BPE model, trained by the `sentencepiece` package."""

    version = 1
    cost = ResourceModel(500, 18, 1, KEPT_BYTES)
    algorithm = "bpe"

    flavor: Literal["sp_bpe"]

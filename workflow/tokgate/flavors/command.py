"""The `command` flavor, which runs your own trainer."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tokgate.errors import TokgateError
from tokgate.flavors.flavor import (
    Context,
    Files,
    LanguagesIn,
    Requirements,
    Trained,
    TrainingInputs,
)
from tokgate.flavors.imported import Import
from tokgate.runtime.costs import ResourceModel
from tokgate.settings.fields import listed, omit_if_default
from tokgate.text.files import file_version
from tokgate.tokenizer.loading import open_stored, read_folder
from tokgate.train.external import matching_files, run_program, trainer_files

PLACEHOLDERS = ("{inputs}", "{output}", "{vocab_size}")


class Command(Trained):
    """A tokenizer that is trained by a program of your own, on a corpus of the study."""

    version = 1
    training_libraries = ()
    encoding_libraries = Import.encoding_libraries
    cost = ResourceModel(2000, 25, 8)
    extendable = True  # if it turns out to be BPE or Unigram

    flavor: Literal["command"]
    command: Annotated[list[str], Field(min_length=1)]
    watch: Annotated[
        list[str],
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
        omit_if_default([]),
    ] = []

    @model_validator(mode="after")
    def _valid_command(self) -> Self:
        for word in self.command:
            if word not in PLACEHOLDERS and any(name in word for name in PLACEHOLDERS):
                raise ValueError(
                    f"command: a placeholder must be a whole argument, unlike {word!r}"
                )
        for name in "{inputs}", "{output}":
            if name not in self.command:
                raise ValueError(f"command: one of its arguments must be {name}")
        for key in "special_tokens", "reserved_tokens", "digits":
            if getattr(self, key):
                raise ValueError(
                    f"`{key}` cannot be passed on to a `command`; set it in the program"
                )
        return self

    @property
    def requirements(self) -> Requirements:
        return Requirements(corpus=self.corpus)

    @property
    def smallest_size(self) -> int:
        return 1

    def known_specials(self) -> None:
        return None

    def named_files(self) -> dict[str, Path]:
        watched = (path for pattern in self.watch for path in matching_files(pattern))
        return trainer_files(self.command) | {str(path): path for path in watched}

    def files_in_flags(self) -> dict[str, Path]:
        values = (word.partition("=")[2] for word in self.command)
        return {value: Path(value) for value in values if os.path.isfile(value)}  # noqa: PTH113

    def unwatched(self) -> str:
        return "any module or file that its command uses, but that neither it nor `watch` names"

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        for pattern in self.watch:
            if not matching_files(pattern):
                raise TokgateError(f"{context.key}.watch: no local file matches {pattern}")

    def _flagged_versions(self) -> set[tuple[str, str]]:
        return {(name, file_version(path.stat())) for name, path in self.files_in_flags().items()}

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        with tempfile.TemporaryDirectory() as output:
            values = {"{inputs}": [file.path for file in inputs.files], "{output}": [output]}
            values["{vocab_size}"] = [str(self.size())]
            words = [value for word in self.command for value in values.get(word, [word])]
            name = f"the command of {inputs.name}"
            before = self._flagged_versions()
            last_output = run_program(words, name)
            written = sorted(file for file, _ in self._flagged_versions() - before)
            try:
                tokenizer = open_stored(read_folder(Path(output), "its {output} folder"))
            except TokgateError as error:
                raise TokgateError(
                    f"{name} wrote no usable tokenizer: {error}{last_output}"
                ) from None
        if tokenizer.vocab_size != self.size():
            raise TokgateError(
                f"{name} wrote {tokenizer.vocab_size} pieces, but vocab_size is {self.size()}, "
                f"including special tokens{last_output}"
            )
        trainer = {"name": " ".join(self.command), "version": "unknown"}
        facts = {"written_files": written} if written else {}
        metadata = tokenizer.import_metadata_files(trainer=trainer, **self.record(), **facts)
        return {**tokenizer.stored.files, **metadata}

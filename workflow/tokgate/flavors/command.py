"""The `command` flavor, which runs your own trainer."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokgate.errors import TokgateError
from tokgate.flavors.flavor import Files, Requirements, Trained, TrainingInputs
from tokgate.flavors.imported import Import
from tokgate.runtime.costs import ResourceModel
from tokgate.tokenizer.loading import open_stored, read_folder
from tokgate.train.external import run_program, trainer_files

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
        return trainer_files(self.command)

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        with tempfile.TemporaryDirectory() as output:
            values = {"{inputs}": [file.path for file in inputs.files], "{output}": [output]}
            values["{vocab_size}"] = [str(self.size())]
            words = [value for word in self.command for value in values.get(word, [word])]
            name = f"the command of {inputs.name}"
            last_output = run_program(words, name)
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
        metadata = tokenizer.import_metadata_files(trainer=trainer, **self.record())
        return {**tokenizer.stored.files, **metadata}

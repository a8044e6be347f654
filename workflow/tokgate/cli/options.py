"""Flags that several commands share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from tokgate.errors import TokgateError
from tokgate.settings.fields import from_flags
from tokgate.settings.source import Format, Reading
from tokgate.text.documents import require_documents
from tokgate.text.files import TextFile, local_file
from tokgate.threads import usable_cores

TokenizerPath = Annotated[
    str, Parameter(help="A tokenizer's folder or file, or a hub name: owner/name.")
]
Threads = Annotated[int | None, Parameter(help="Default: all cores.")]
AllowedSpecial = Annotated[
    list[str] | None,
    Parameter(help="all, none (default), none_raise, or the special tokens to read as such."),
]


@Parameter(name="*", group=Group("Reading input files", sort_key=9))
@dataclass(frozen=True)
class ReadingFlags:
    input_format: Format | None = None
    "Default: by extension, with gzip, zstd, xz or bz2 on top."
    field: str | None = None
    "The key or column that holds the text. Default: text."
    encoding: str | None = None
    "Default: UTF-8."
    separator: str | None = None
    "Split plain text into documents at this string, not at each line."
    delimiter: str | None = None
    "The character between CSV cells."
    on_bad_record: Literal["error", "skip"] | None = None
    "Default: error."

    def reading(self) -> Reading:
        flags = dict(vars(self))
        return from_flags(Reading, format=flags.pop("input_format"), **flags)

    def files(self, paths: Iterable[Path], whole: bool = False) -> list[TextFile]:
        reading = self.reading()
        files = [replace(local_file(path, reading), whole=whole) for path in paths]
        if whole:
            require_documents(files, "--documents")
        return files


DEFAULT_READING = ReadingFlags()


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise TokgateError("--threads must be at least 1")
    return threads or usable_cores()


def allowed(words: list[str] | None) -> Literal["none", "none_raise", "all"] | list[str]:
    choices: tuple[Literal["none", "none_raise", "all"], ...] = ("none", "none_raise", "all")
    return next((choice for choice in choices if words == [choice]), words or "none")


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    existing = [path for path in inputs if path.exists()]
    for output in outputs:
        if output.is_file() and any(map(output.samefile, existing)):
            raise TokgateError(f"{output} is one of the inputs, and would be overwritten")

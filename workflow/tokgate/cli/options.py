"""The flags that several commands share, and helpers that interpret their values."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, Token

from tokgate.cli.app import PATH_JOINER
from tokgate.errors import TokgateError
from tokgate.runtime.threads import usable_cores
from tokgate.settings.fields import from_flags
from tokgate.settings.source import (
    COLUMNAR,
    Format,
    Quoting,
    Reading,
    Source,
    disk_path,
    require_used,
)
from tokgate.text.documents import require_documents
from tokgate.text.files import TextFile, local_file, local_paths, name_stem
from tokgate.text.listing import Listings


def input_paths(word: str) -> list[str]:
    """Return a path or a remote URL as it is, and for a `file://` URL the paths that it matches."""
    if "://" not in word:
        return [str(Path(word))]
    on_disk = disk_path(word)
    return [word] if on_disk is None else local_paths(on_disk) or [on_disk]


def _split_paths(_: object, tokens: Sequence[Token]) -> list[str]:
    words = (word for token in tokens for word in token.value.split(PATH_JOINER))
    return [path for word in words for path in input_paths(word)]


READING_GROUP = Group("Reading input files", sort_key=9)

Paths = Annotated[list[str], Parameter(converter=_split_paths)]
OptionalPaths = Annotated[list[str] | None, Parameter(converter=_split_paths)]
TokenizerPath = Annotated[
    str, Parameter(help="A tokenizer's folder or file, or owner/name on the Hugging Face Hub.")
]
Threads = Annotated[int | None, Parameter(help="The number of threads. Default: all cores.")]
AllowedSpecial = Annotated[
    list[str] | None,
    Parameter(
        help="Which special tokens in the text become their ids: none (the default), all, or the "
        "ones that you list. With none_raise, such text is an error."
    ),
]


@Parameter(name="*", group=READING_GROUP)
@dataclass(frozen=True)
class ReadingFlags:
    """The flags that say how to read a command's input files."""

    input_format: Format | None = None
    "The files' format. Default: by extension. They may be compressed with gzip, zstd, xz or bz2."
    field: str | None = None
    "The key or column that holds the text. Default: text."
    encoding: str | None = None
    "The text encoding, as Python names it. Default: UTF-8."
    separator: str | None = None
    "Split plain text into documents at this string, not at each line."
    delimiter: str | None = None
    "The character between CSV or TSV cells. Default: a comma or a tab."
    quoting: Quoting | None = None
    "With none, quotation marks in CSV or TSV are part of the text. Default: standard."
    on_bad_record: Literal["error", "skip"] | None = None
    "Whether a malformed record is an error, or is skipped and counted. Default: error."

    def reading(self) -> Reading:
        """Return the flags as validated `Reading` settings."""
        flags = dict(vars(self))
        return from_flags(Reading, format=flags.pop("input_format"), **flags)

    def require_used(self, *groups: Iterable[str] | None) -> None:
        """Raise `TokgateError` if a flag was given that applies to none of these files."""
        given = [key for key, value in vars(self).items() if value is not None]
        paths = []
        for path in (path for group in groups for path in group or () if given):
            paths += [path] if disk_path(path) is not None else [f.path for f in _listed(path)]
        require_used(self.reading(), given, paths, lambda key: "--" + key.replace("_", "-"))

    def files(
        self, paths: Iterable[str], whole: bool = False, read_once: bool = False
    ) -> list[TextFile]:
        """Return a `TextFile` for each path, and for each file that a URL matches.

        `whole` makes trainers take whole documents. A pipe is copied to a temporary file, unless
        `read_once` promises a single pass and the format can be read without seeking.
        """
        reading = self.reading()
        files = [replace(f, reading=reading, whole=whole) for path in paths for f in _listed(path)]
        files = [f if read_once and f.format not in COLUMNAR else _copied(f) for f in files]
        if whole:
            require_documents(files, "--documents")
        return files


@Parameter(name="*", group=READING_GROUP)
@dataclass(frozen=True)
class TracingFlags(ReadingFlags):
    """The reading flags of the commands that record or check each document's origin."""

    id_field: str | None = None
    "The key or column that holds each document's id, which is stored with its origin."

    def require_used(self, *groups: Iterable[str] | None) -> None:
        super().require_used(*groups)
        for path in (path for group in groups for path in group or () if self.id_field):
            if disk_path(path) is not None:
                require_used(self.reading(), ["id_field"], [path], lambda key: "--id-field")


def thread_count(threads: int | None) -> int:
    """Return the validated value of `--threads`, which defaults to all usable cores."""
    if threads is not None and threads < 1:
        raise TokgateError("--threads must be at least 1")
    return threads or usable_cores()


def allowed(words: list[str] | None) -> Literal["none", "none_raise", "all"] | list[str]:
    """Convert the values of `--allowed-special` to an `allowed_special` argument."""
    choices: tuple[Literal["none", "none_raise", "all"], ...] = ("none", "none_raise", "all")
    return next((choice for choice in choices if words == [choice]), words or "none")


def _listed(path: str) -> list[TextFile]:
    """Return the file at a path, or the files that a config's source with this URL would have."""
    if "://" not in path:
        return [local_file(path, Reading(), from_user=True)]
    if "{lang}" in path:
        return Listings()(Source(path=path)).current_files()
    files = Listings()(Source(path=path, language="any")).current_files()
    return [replace(file, language=name_stem(file.path)) for file in files]


def _copied(file: TextFile) -> TextFile:
    """Copy a pipe to a temporary file, so that it can be reread. A regular file is left alone."""
    if file.is_url or Path(file.path).is_file():
        return file
    descriptor, copy = tempfile.mkstemp(prefix="tokgate-")
    atexit.register(os.unlink, copy)
    with Path(file.path).open("rb") as pipe, os.fdopen(descriptor, "wb") as target:
        shutil.copyfileobj(pipe, target)
        return replace(file, size=target.tell(), version=copy, copy=copy)

"""The settings that say where text comes from and how to read it, and format detection by name."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tokgate.errors import TokgateError
from tokgate.settings.fields import Model, Name, listed, omit_if_default
from tokgate.storage.serialization import digest

Format = Literal["text", "jsonl", "parquet", "arrow", "csv", "tsv"]
Quoting = Literal["standard", "none"]
COLUMNAR = ("parquet", "arrow")

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".bz2": "bz2"}
_FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".jsonlines": "jsonl",
    ".jl": "jsonl",
    ".json": "jsonl",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
}


# The formats that a setting applies to.
_USED_BY = {
    "field": {"jsonl", "parquet", "arrow", "csv", "tsv"},
    "id_field": {"jsonl", "parquet", "arrow", "csv", "tsv"},
    "separator": {"text"},
    "delimiter": {"csv", "tsv"},
    "quoting": {"csv", "tsv"},
    "encoding": {"text", "jsonl", "csv", "tsv"},
    "on_bad_record": {"jsonl", "parquet", "arrow", "csv", "tsv"},
}
_SHARD_NUMBER = re.compile(r"[-._]\d+(-of-\d+)?$")


def disk_path(path: str) -> str | None:
    """Return a plain path as it is, the path within a `file://` URL, or None for any other URL."""
    path = re.sub("^(file|local)://", "", path)  # fsspec knows the disk by both names
    return None if "://" in path else path


def without_revision(path: str) -> str:
    """Return a file's URL on the Hugging Face Hub without the commit that it is pinned to."""
    return re.sub(r"^(hf://[^@]+)@[0-9a-f]{40}/", r"\1/", path)


def is_web(path: str) -> bool:
    """Return whether a path is an HTTP or HTTPS URL."""
    return path.startswith(("http://", "https://"))


def _extensions(path: str) -> tuple[str, str | None]:
    """Return a path's format extension and its compression: `a.jsonl.gz` gives `.jsonl` and gzip.

    A shard number, such as `-00001-of-00008`, may follow either extension.
    """
    name = (path.partition("?")[0] if is_web(path) else path).lower()
    name = _SHARD_NUMBER.sub("", name)
    stem, extension = posixpath.splitext(name)
    if extension not in COMPRESSIONS:
        return extension, None
    return posixpath.splitext(_SHARD_NUMBER.sub("", stem))[1], COMPRESSIONS[extension]


def format_by_extension(path: str) -> Format:
    """Return the format that a path's extension implies. An unknown one means plain text."""
    return _FORMATS.get(_extensions(path)[0], "text")


def compression_of(path: str) -> str | None:
    """Return the compression that a path's extension implies, such as "gzip", or None."""
    return _extensions(path)[1]


def require_used(
    reading: "Reading", keys: Iterable[str], paths: Sequence[str], spelling: Callable[[str], str]
) -> None:
    """Raise `TokgateError` if one of the settings in `keys` applies to none of the files.

    Such a setting suggests that the files would be read in the wrong format. `spelling` gives the
    name of a setting as the user wrote it, for the message.
    """
    formats = {reading.format or format_by_extension(path) for path in paths}
    for key in keys:
        if key in _USED_BY and paths and formats.isdisjoint(_USED_BY[key]):
            raise TokgateError(
                f"{spelling(key)} does nothing for {paths[0]}, which is read as "
                f"{reading.format or format_by_extension(paths[0])}; leave it out, or state the "
                "`format` (--input-format)"
            )


class Reading(Model):
    """How to read documents from a file: its format, text field, encoding and so on."""

    format: Format | None = None
    field: str = "text"
    encoding: str = "utf-8"
    separator: Annotated[str, Field(min_length=1)] | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quoting: Annotated[Quoting | None, omit_if_default(None)] = None
    on_bad_record: Literal["error", "skip"] = "error"
    id_field: Annotated[Annotated[str, Field(min_length=1)] | None, omit_if_default(None)] = None

    @property
    def columns(self) -> list[str]:
        """The key or column with the text, and then the one with the id, if there is one."""
        return [*dict.fromkeys([self.field, self.id_field or self.field])]

    def is_plain_lines(self, path: str) -> bool:
        """Return whether a file is read as uncompressed UTF-8, with a document on each line."""
        kind = self.format or format_by_extension(path)
        by_line = kind == "jsonl" or (kind == "text" and not self.separator)
        return by_line and self.encoding == "utf-8" and not compression_of(path)

    @field_validator("separator")
    @classmethod
    def _as_lines_are_read(cls, separator: str | None) -> str | None:
        return separator and separator.replace("\r\n", "\n")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return codecs.lookup(name).name


class Source(Reading):
    """A set of text files: where they are, which language each is in, and how to read them.

    `path` is a local glob or an fsspec URL. Either `{lang}` in it matches each file's language, or
    `language` gives one for all the files. `after` names files that rules of your own must build
    before the source is read.
    """

    path: Annotated[str, Field(min_length=1)] | None = None
    builtin: Literal["demo"] | None = None
    language: Name | None = None
    codes: dict[str, Name] = {}
    exclude: Annotated[list[str], BeforeValidator(listed), AfterValidator(sorted)] = []
    after: Annotated[
        list[str],
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
        Field(exclude=True),  # not dumped: it orders the jobs, and affects no result
    ] = []

    @model_validator(mode="after")
    def _locatable(self) -> Self:
        if (self.path is None) == (self.builtin is None):
            raise ValueError("give either `path` or `builtin`")
        if self.path is not None:
            if ("{lang}" in self.path) == (self.language is not None):
                raise ValueError("give either {lang} in `path` or a `language`")
            if self.format == format_by_extension(self.path) and self.path[-1] not in "*?]}":
                self.format = None  # stating the default is the same as omitting it
        elif self.language is not None:
            raise ValueError("`language` goes with `path`, not `builtin`")
        if self.after and not self.disk_path:
            raise ValueError("`after` goes with a plain path or a file:// URL")
        return self

    @property
    def is_url(self) -> bool:
        """Whether the path is a URL. A `file://` URL counts as one."""
        return self.path is not None and "://" in self.path

    @property
    def disk_path(self) -> str | None:
        """The glob pattern on disk for a plain path or a `file://` URL, and otherwise None."""
        return disk_path(self.path or "") or None

    @property
    def location(self) -> "Source":
        """A copy without the reading settings, which do not affect which files are listed."""
        return Source(
            **self.model_dump(include={"path", "builtin", "language", "codes", "exclude"})
        )

    @property
    def key(self) -> str:
        """A short hash of the location, which identifies the source's listing."""
        return digest(self.location.model_dump())


def with_language(name: str, source: Any) -> Any:
    """Give raw sources a default language, as text such as source code has no natural one."""
    if isinstance(source, list):
        return [with_language(name, each) for each in source]
    needs_one = isinstance(source, dict) and "{lang}" not in str(source.get("path", "{lang}"))
    return {"language": name, **source} if needs_one else source


Sources = Annotated[
    list[Source],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=Source | list[Source]),
]

"""Finding a source's files and their languages."""

import glob
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError, some
from tokgate.settings.source import Format, Reading, Source, format_by_extension

_GLOB_PARTS = re.compile(r"(\{lang\}|\*\*/|\*|\?|\[[^\]/]+\])")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class TextFile:
    path: str  # a local path, or a URL pinned to its revision
    size: int
    language: str
    reading: Reading
    version: str = ""  # changes when the file does
    whole: bool = False  # trainers take its documents whole, not line by line

    @property
    def remote(self) -> bool:
        return "://" in self.path

    @property
    def format(self) -> Format:
        return self.reading.format or format_by_extension(self.path)


def local_file(path: Path | str, reading: Reading, language: str = "") -> TextFile:
    """A file named outright. Its language defaults to its name, up to the first dot."""
    file = Path(path)
    if file.is_dir():
        raise TokgateError(f"{path} is a folder; name the files in it")
    status = file.stat()
    language = language or file.name.split(".")[0]
    return TextFile(str(path), status.st_size, language, reading, str(status.st_mtime_ns))


def listed_files(source: Source, listing: Mapping[str, Any]) -> list[TextFile]:
    """The files of a remote source, from what `list_remote` found."""
    return [TextFile(reading=source, **entry) for entry in listing["files"]]


def local_paths(pattern: str) -> list[str]:
    """The files that match, in a fixed order. A name that exists is taken as written."""
    pattern = str(Path(pattern).expanduser())
    if Path(pattern).is_file():
        return [pattern]
    found = glob.glob(pattern.replace("{lang}", "*"), recursive=True)  # noqa: PTH207
    return sorted(path for path in found if not Path(path).is_dir())


def local_files(source: Source) -> list[TextFile]:
    assert source.path is not None
    pattern = str(Path(source.path).expanduser())
    languages = languages_of(source, pattern, local_paths(pattern))
    return [local_file(path, source, language) for path, language in languages.items()]


def languages_of(source: Source, pattern: str, paths: Iterable[str]) -> dict[str, str]:
    """Each path's language, without the excluded ones. Finding none is an error."""
    matcher = _matcher(pattern)
    found = {}
    for path in paths:
        match = matcher.fullmatch(path)
        code = source.language or (match["lang"] if match else None)
        if code is None or code.startswith("."):
            continue
        language = source.codes.get(code, code)
        if not any(fnmatchcase(name, rule) for name in (code, language) for rule in source.exclude):
            found[path] = language
    if not found:
        raise TokgateError(f"no file matches {source.path}")
    return found


def _matcher(pattern: str) -> re.Pattern[str]:
    language = "(?P<lang>[^/]+?)"
    parts = []
    for index, part in enumerate(_GLOB_PARTS.split(pattern)):
        if index % 2 == 0:
            parts.append(re.escape(part))
        elif part == "{lang}":
            parts.append(language)
            language = "(?P=lang)"
        else:
            parts.append(_WILDCARDS.get(part, "[^/]"))  # the glob has already applied [classes]
    return re.compile("".join(parts))


def by_language(files: Iterable[TextFile]) -> dict[str, list[TextFile]]:
    groups: dict[str, list[TextFile]] = {}
    for file in files:
        groups.setdefault(file.language, []).append(file)
    return groups


def one_per_language(files: Sequence[TextFile]) -> dict[str, list[TextFile]]:
    """Each file as a language of its own. Files with the same name are told apart by position."""
    names = [file.language for file in files]
    unique = [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    if len(set(unique)) < len(unique):
        unique = [f"{name}-{i}" for i, name in enumerate(names, 1)]
    return {name: [file] for name, file in zip(unique, files, strict=True)}


def require_languages(
    wanted: Iterable[str], found: Iterable[str], sources: Sequence[Source]
) -> None:
    found = sorted(set(found))
    if missing := [language for language in wanted if language not in found]:
        paths = ", ".join(source.path or "the demo data" for source in sources)
        raise TokgateError(
            f"no file for language {missing[0]!r} in {paths} (found {some(found, 8)}); "
            "`codes` maps a file's code to a language"
        )


def require_found(wanted: Sequence[str], found: Collection[str] | None, where: str) -> None:
    """The languages of some text, which are None while they cannot be known."""
    if found is not None and (missing := [name for name in wanted if name not in found]):
        raise TokgateError(f"{where} has no language {missing[0]!r} (found {some(sorted(found))})")

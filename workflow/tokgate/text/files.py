"""`TextFile`, and the functions that find a source's files and assign each one a language."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tokgate.errors import TokgateError, abbreviated
from tokgate.settings.source import (
    COLUMNAR,
    Format,
    Reading,
    Source,
    compression_of,
    disk_path,
    format_by_extension,
    require_used,
)

_GLOB_PARTS = re.compile(r"(\{lang\}|\*\*/|\*|\?|\[[^\]/]+\])")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class TextFile:
    """A local or remote file of text, with its language and the settings for reading it."""

    path: str  # a local path, or a URL pinned to its revision
    size: int
    language: str
    reading: Reading
    version: str = ""  # changes when the file does
    whole: bool = False  # train on whole documents instead of single lines
    copy: str | None = None  # if `path` is a pipe, a temporary file with its contents
    # Read only the lines or row groups that begin in this byte range; see `is_splittable`.
    span: tuple[int, int] | None = None
    watched: bool = False  # on disk, reading fails if `size` or `version` no longer matches

    @property
    def is_url(self) -> bool:
        """Whether the path is a URL. A `file://` URL counts as one."""
        return "://" in self.path

    @property
    def disk_path(self) -> str | None:
        """The file's location on disk, or None if it has to be fetched."""
        return self.copy or disk_path(self.path)

    @property
    def format(self) -> Format:
        """The file's format: the configured one, or else the one that its extension implies."""
        return self.reading.format or format_by_extension(self.path)

    @property
    def is_splittable(self) -> bool:
        """Whether reading can start in the middle of the file, so that it may have a `span`."""
        is_parquet = self.format == "parquet" and not compression_of(self.path)
        return is_parquet or self.reading.is_plain_lines(self.path)

    def line(self, number: int) -> str:
        """Describe a line or row for a message, as in "en.txt, line 3"."""
        if self.format in COLUMNAR:
            return f"{self.path}, row {number}"
        after = f" after byte {self.span[0]:,}" if self.span and self.span[0] else ""
        return f"{self.path}, line {number}{after}"


def file_version(status: os.stat_result) -> str:
    """Return a string that changes whenever a file does.

    It includes the inode's change time, which programs cannot set back as they can the mtime.
    """
    return f"{status.st_mtime} {status.st_ctime_ns}"


def changed_while_read(path: str) -> TokgateError:
    """Return the error for a file that changed after it was listed and before it was fully read."""
    return TokgateError(f"{path} changed during the run; run tokgate again")


def local_file(
    path: Path | str, reading: Reading, language: str = "", *, from_user: bool = False
) -> TextFile:
    """Return the `TextFile` for one local path.

    The language defaults to the file's name up to the first dot, so `de.txt.gz` is `de`. Unless the
    file is `from_user`, its extension is trusted, so plain text may begin like another format.
    """
    file = Path(path)
    if file.is_dir():
        raise TokgateError(f"{path} is a folder; give the files in it instead")
    status = file.stat()
    if not (from_user or reading.format):
        reading = reading.model_copy(update={"format": format_by_extension(str(path))})
    language = language or name_stem(path)
    return TextFile(str(path), status.st_size, language, reading, file_version(status))


def name_stem(path: Path | str) -> str:
    """Return the name of a file or URL, up to its first dot."""
    return Path(path).name.split(".")[0]


def check_reading_options(source: Source, files: list[TextFile]) -> list[TextFile]:
    """Return the files, after checking that the source's reading settings apply to some of them.

    Only the settings that would change the text if they were ignored are checked. The others, such
    as `encoding`, may be shared among sources of different formats.
    """
    keys = [key for key in ("separator", "delimiter", "quoting") if getattr(source, key)]
    if source.field != Reading().field:
        keys.append("field")
    require_used(source, keys, [file.path for file in files], "`{}`".format)
    for file in files if source.id_field else ():
        require_used(source, ["id_field"], [file.path], "`{}`".format)
    return files


def local_paths(pattern: str) -> list[str]:
    """Return the files that match a glob pattern, sorted. `{lang}` matches like `*`.

    If the pattern is itself the name of a file, that file is returned without globbing.
    """
    pattern = str(Path(pattern).expanduser())
    if Path(pattern).is_file():
        return [pattern]
    found = glob.glob(pattern.replace("{lang}", "*"), recursive=True)  # noqa: PTH207
    return sorted(path for path in found if not Path(path).is_dir())


def local_files(source: Source) -> list[TextFile]:
    """List the files of a source that is a plain path or a `file://` URL.

    Symbolic links are followed, and wildcards do not match hidden files.
    """
    pattern = pattern_on_disk(source)
    _require_readable(source, pattern)
    languages = languages_of(source, pattern, local_paths(pattern))
    if pipes := [path for path in languages if Path(path).is_fifo()]:
        raise TokgateError(
            f"{pipes[0]} is a pipe, but a source has to be read more than once; save the text to "
            "a file"
        )
    files = [local_file(path, source, name, from_user=True) for path, name in languages.items()]
    return check_reading_options(source, [replace(file, watched=True) for file in files])


def expected_paths(source: Source, languages: Iterable[str]) -> list[str]:
    """Return the files that a source has for these languages, if `{lang}` is its only wildcard."""
    pattern = pattern_on_disk(source)
    if _GLOB_PARTS.search(pattern.replace("{lang}", "")):
        return []
    if source.language:
        return [pattern]
    own = ([c for c, name in source.codes.items() if name == each] or [each] for each in languages)
    codes = (code for each in own for code in each if not _is_excluded(source, code))
    return [pattern.replace("{lang}", code) for code in codes]


def _require_readable(source: Source, pattern: str) -> None:
    """Refuse a broken link or an unreadable folder on the way to the files, which `glob` skips."""
    for level in map(str, (*Path(pattern).parents, pattern)):
        for path in glob.iglob(level.replace("{lang}", "*"), recursive=True):  # noqa: PTH207
            is_listed = _GLOB_PARTS.search(level) and Path(path).is_dir()
            if not os.access(path, os.R_OK if is_listed else os.F_OK):
                match = _matcher(f"{level}/").fullmatch(f"{path}/")
                code = source.language or (match and match.groupdict().get("lang"))
                if not (code and _is_excluded(source, code)):
                    raise TokgateError(f"{path} is a broken link, or cannot be read")


def _is_excluded(source: Source, code: str) -> bool:
    names = code, source.codes.get(code, code)
    return any(fnmatchcase(name, rule) for name in names for rule in source.exclude)


def pattern_on_disk(source: Source) -> str:
    """Return the glob pattern of a plain path or a `file://` URL, with `~` expanded."""
    assert source.disk_path is not None
    return str(Path(source.disk_path).expanduser())


def languages_of(source: Source, pattern: str, paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its language, leaving out the languages that the source excludes.

    The language is the source's `language`, or else the part of the path that matches `{lang}` in
    `pattern`, translated by `codes`. Raise `TokgateError` if no path is left.
    """
    matcher = _matcher(pattern)
    found = {}
    for path in paths:
        match = matcher.fullmatch(path)
        code = source.language or (match["lang"] if match else None)
        if code and not code.startswith(".") and not _is_excluded(source, code):
            found[path] = source.codes.get(code, code)
    if not found:
        raise TokgateError(f"no file matches {source.path}")
    return found


def _matcher(pattern: str) -> re.Pattern[str]:
    """Translate a glob pattern into a regex that captures `{lang}` as the group `lang`."""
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
    """Group files by language, keeping their order."""
    groups: dict[str, list[TextFile]] = {}
    for file in files:
        groups.setdefault(file.language, []).append(file)
    return groups


def one_per_language(files: Sequence[TextFile]) -> dict[str, list[TextFile]]:
    """Treat each file as a separate language, and return the files by language.

    Files with the same language name get their position as a suffix: `train-1`, `train-2`.
    """
    names = [file.language for file in files]
    counts = Counter(names)
    unique = [f"{name}-{i}" if counts[name] > 1 else name for i, name in enumerate(names, 1)]
    if len(set(unique)) < len(unique):
        unique = [f"{name}-{i}" for i, name in enumerate(names, 1)]
    return {name: [file] for name, file in zip(unique, files, strict=True)}


def require_languages(
    wanted: Iterable[str], found: Iterable[str], sources: Sequence[Source]
) -> None:
    """Raise `TokgateError`, naming the sources, if a wanted language has no file in them."""
    found = sorted(set(found))
    if missing := [language for language in wanted if language not in found]:
        paths = ", ".join(source.path or "the demo data" for source in sources)
        raise TokgateError(
            f"no file for language {missing[0]!r} in {paths} (found {abbreviated(found, 8)}); if "
            "the file names use other language codes, map them with `codes`"
        )


def require_found(wanted: Sequence[str], found: Collection[str] | None, where: str) -> None:
    """Raise `TokgateError` if a wanted language is missing from the text that `where` names.

    `found` is None while the text's languages cannot be known, and then nothing is checked.
    """
    if found is not None and (missing := [name for name in wanted if name not in found]):
        raise TokgateError(
            f"{where} has no language {missing[0]!r} (found {abbreviated(sorted(found))})"
        )

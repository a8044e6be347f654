"""`Listing`: the files of one source, wherever they are.

Each kind of source has a subclass, and `Listings` picks it. Every source also has a *record*, a
file under `results/` that says what it held when the workflow last looked.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.source import Source, without_revision
from tokgate.text.files import (
    TextFile,
    check_reading_options,
    languages_of,
    local_files,
    pattern_on_disk,
)


class Listing:
    """The files at a plain path. Jobs find them on the disk, and hash them."""

    needs_record = False  # whether a job can find the files only once the record is written
    is_on_disk = True  # whether the files can be found before any job has run
    is_pinned = False  # whether its first record stands, whatever happens to the files

    def __init__(self, source: Source, root: Path) -> None:
        self.source, self._root = source, root

    @property
    def record(self) -> str:
        """The path of the source's record, within the results."""
        return f"hashes/{self.source.key}.json"

    @cached_property
    def on_disk(self) -> list[TextFile]:
        """The files that are on the disk now. It is an error if a path there matches none."""
        return local_files(self.source) if self.is_on_disk else []

    def on_disk_if_any(self) -> list[TextFile]:
        """Return the files on the disk, for a caller that leaves errors to the jobs."""
        with suppress(TokgateError):
            return self.on_disk
        return []

    def files(self, split: str = "train") -> list[TextFile]:
        """Return the files that a job reads. Only the demo has other files for each split."""
        return self.recorded_files(split) if self.needs_record else self.on_disk

    def recorded_files(self, split: str = "train") -> list[TextFile]:
        """Return the files that the record names."""
        sizes = {entry["path"]: entry["size"] for entry in self.read_record()["files"]}
        languages = languages_of(self.source, pattern_on_disk(self.source), sizes)
        files = [TextFile(path, sizes[path], name, self.source) for path, name in languages.items()]
        return check_reading_options(self.source, files)

    def current_files(self) -> list[TextFile]:
        """Return the files as a fresh look finds them, which may take the network."""
        return self.on_disk

    def files_to_divide(self) -> list[TextFile]:
        """Return the files under names that change only when a file does."""
        return self.current_files()

    def languages(self, split: str, may_fetch: bool) -> set[str] | None:
        """Return the languages that have text, or None if only the network could tell."""
        return {file.language for file in self.on_disk_if_any() if file.size}

    def read_record(self) -> dict[str, Any]:
        """Return the contents of the record."""
        return dict(json.loads((self._root / self.record).read_bytes()))


class UrlListing(Listing):
    """The files at a URL. This class serves `file://`, whose files' dates and sizes count."""

    needs_record = True

    @property
    def record(self) -> str:
        return f"listings/{self.source.key}.json"

    def new_record(self) -> dict[str, Any]:
        """List the source, and return the contents of its record."""
        entries = [
            {"path": f"file://{Path(file.path).absolute()}", "size": file.size}
            | {"language": file.language, "version": file.version}
            for file in self.on_disk
        ]
        return {"path": self.source.path, "revision": None, "files": entries}

    def recorded_files(self, split: str = "train") -> list[TextFile]:
        return self._files_in(self.read_record())

    def current_files(self) -> list[TextFile]:
        return self._files_in(self.new_record())

    def is_outdated(self) -> bool:
        """Return whether the record has other files. Its paths are absolute, so a move counts."""
        both = (self.recorded_files(), self.current_files()) if self.on_disk_if_any() else ([], [])
        old, new = ({(Path(file.path), file.version) for file in files} for files in both)
        return old != new

    def _files_in(self, record: Mapping[str, Any]) -> list[TextFile]:
        files = [TextFile(reading=self.source, watched=True, **each) for each in record["files"]]
        return check_reading_options(self.source, files)


class RemoteListing(UrlListing):
    """The files in an object store, which are listed again whenever they are checked."""

    is_on_disk = False

    def new_record(self) -> dict[str, Any]:
        from tokgate.text.remote import list_remote

        return list_remote(self.source)

    def is_outdated(self) -> bool:
        return not self.is_pinned and self.recorded_files() != self.current_files()

    def files_to_divide(self) -> list[TextFile]:
        # A new commit on the Hugging Face Hub must not repack the files that it left alone.
        return [replace(file, path=without_revision(file.path)) for file in self.recorded_files()]

    def languages(self, split: str, may_fetch: bool) -> set[str] | None:
        is_listed = self.is_pinned and (self._root / self.record).exists()
        if not (is_listed or may_fetch):
            return None
        try:
            files = self.recorded_files() if is_listed else self.current_files()
        except TokgateError:
            raise
        except (ValueError, KeyError, TypeError):  # the record is damaged, and about to be rebuilt
            return None
        return {file.language for file in files if file.size}


class PinnedListing(RemoteListing):
    """The files of a repository on the Hugging Face Hub or of a web server, listed only once."""

    is_pinned = True


class DemoListing(Listing):
    """The demo's text, which a job extracts into the results."""

    needs_record = True
    is_on_disk = False

    @property
    def record(self) -> str:
        return "demo/credits.json"

    def recorded_files(self, split: str = "train") -> list[TextFile]:
        path = str(self._root / "demo" / split / "{lang}.txt")
        return local_files(Source(path=path, codes=self.source.codes, exclude=self.source.exclude))

    def languages(self, split: str, may_fetch: bool) -> set[str] | None:
        from tokgate.text.demo import demo_languages

        return set(languages_of(self.source, "{lang}", demo_languages(split)).values())


class Listings:
    """Gives each source's listing, and lists each source only once.

    A job hashes its sources and reads them from the same listing, so a file that comes or goes in
    between cannot make the two differ.
    """

    def __init__(self, root: Path = Path("results")) -> None:
        self.root, self._known = root, dict[str, Listing]()

    def __call__(self, source: Source) -> Listing:
        if (key := source.model_dump_json()) not in self._known:
            is_pinned = re.match("https?://|hf://(?!buckets/)", source.path or "")
            remote = PinnedListing if is_pinned else RemoteListing
            by_url = UrlListing if source.disk_path else remote
            kind = DemoListing if source.builtin else by_url if source.is_url else Listing
            self._known[key] = kind(source, self.root)
        return self._known[key]

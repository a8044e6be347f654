"""Giving origins the names and line numbers that a person would look for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokgate.settings.source import COLUMNAR, disk_path, is_web
from tokgate.storage.caching import read_cached, write_cached
from tokgate.storage.serialization import digest
from tokgate.text.files import TextFile
from tokgate.text.streams import count_newlines

COUNTED_AT_ONCE = 2**26  # bytes


@dataclass(frozen=True)
class Tracer:
    """`patterns` are the sources' paths as the config has them. Line counts go into `cache`."""

    patterns: Sequence[str] = ()
    cache: Path | None = None

    def name(self, file: TextFile) -> str:
        """Return a file's name as the user wrote it, without any password or query of a URL."""
        if is_web(file.path):
            return re.sub("//[^/]*@", "//", file.path.partition("?")[0], count=1)
        found = Path(disk_path(file.path) or "")
        for pattern in self.patterns if found.is_absolute() else ():
            written = disk_path(pattern) or "/"
            head = written.partition("/")[0] if written.startswith("~") else "."
            if not written.startswith("/") and (head != "." or written != pattern):
                place = Path(head).expanduser().absolute()
                if found.is_relative_to(place):
                    return str(head / found.relative_to(place))
        return file.path

    def lines_before(self, file: TextFile) -> int:
        """Return how many of a file's lines come before its `span`.

        The parts of a file share their counts. Each counts backwards from its own start, so those
        that run together do not all count the same stretch.
        """
        if not (file.span and file.span[0]) or file.format in COLUMNAR:
            return 0
        # The line that holds the byte before the span belongs to the part before.
        last = file.span[0] - 1
        starts = reversed(range(0, last, COUNTED_AT_ONCE))
        return 1 + sum(self._count(file, at, min(at + COUNTED_AT_ONCE, last)) for at in starts)

    def _count(self, file: TextFile, start: int, stop: int) -> int:
        if not self.cache or stop - start < COUNTED_AT_ONCE:
            return count_newlines(file, start, stop)
        path = self.cache / digest([file.path, file.size, file.version, start, stop])
        if (data := read_cached(path)) is None:
            write_cached(path, data := b"%d" % count_newlines(file, start, stop))
        return int(data)

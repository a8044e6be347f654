"""Short values that change when something outside Snakemake's view does.

They go into a job's param. Snakemake itself misses a library's version, a file that is added
to a glob, and a file replaced by one with an older date.
"""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from tokgate.digests import digest


@cache
def library_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def files_at(paths: Iterable[str]) -> list[Path]:
    """Those of `paths` that are local files, and the files directly in those that are folders."""
    found = []
    for path in (Path(text).expanduser() for text in paths):
        try:
            inside = sorted(path.iterdir()) if path.is_dir() else [path]
            found += [entry for entry in inside if entry.is_file()]
        except OSError:  # a word of a command, too long for a path
            continue
    return found


def stamp(files: Iterable[Path]) -> str:
    return digest([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def edits_since(marker: Path) -> str:
    """What changed in a result's folder after its job finished; normally nothing."""
    if not marker.exists():
        return ""
    finished = marker.stat().st_mtime_ns
    entries = [marker.parent, *sorted(marker.parent.rglob("*"))]
    edited = [entry for entry in entries if entry.stat().st_mtime_ns > finished]
    return stamp(edited) if edited else ""

"""Writing files and folders so that an interrupted write never looks like a finished one.

Output goes to a scratch path, and is renamed when it is complete. Scratch names are fixed, so the
next attempt cleans up after one that was killed.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.storage.outputs import require_destination, require_folder, require_not_input


def scratch_path(path: Path) -> Path:
    """Return a hidden path beside `path`, which is on the same file system and can be renamed."""
    path = path.resolve()
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic_file(path: Path, *, contended: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write to, and rename it to `path` if the block succeeds.

    `contended` gives the scratch file a random name. It is for cache entries, which several
    processes may write at once.
    """
    if path.is_dir():
        raise TokgateError(f"{path} is a folder; give a file name")
    if path.exists() and not path.is_file():  # /dev/null or a pipe must not be replaced
        yield path
        return
    if not contended:
        require_destination(path)
    require_not_input([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_path(path)
    if contended:
        scratch = scratch.with_suffix(f".{os.urandom(6).hex()}")
    try:
        yield scratch
        scratch.replace(path.resolve())
    except OSError as error:
        error.filename = error.filename or str(path)  # "disk full" errors have no file name
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes, *, contended: bool = False) -> None:
    """Write `data` to `path` atomically, through `atomic_file`."""
    with atomic_file(path, contended=contended) as scratch:
        scratch.write_bytes(data)


def write_if_changed(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, unless the file has those bytes already."""
    if not path.is_file() or path.read_bytes() != data:
        write_atomic(path, data)


@contextmanager
def atomic_folder(path: Path, marker: str, owned: Iterable[str] = ("*",)) -> Iterator[Path]:
    """Yield a scratch folder to write to, and `publish` it as `path` if the block succeeds.

    By default, everything that `path` held before is removed.
    """
    require_folder(path)
    scratch = scratch_path(path)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        publish(scratch, path, marker, owned)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def publish(scratch: Path, path: Path, marker: str, owned: Iterable[str]) -> None:
    """Move the contents of a finished scratch folder to `path`.

    If `path` exists, the entries that match the glob patterns in `owned` are removed first. The
    rest belong to the user, and stay unless a new file has the same name. Readers take the `marker`
    file as the sign that the folder is complete, so it is removed first and moved in last.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(path.resolve())
        return
    leaving = [old for pattern in owned for old in path.glob(pattern)]
    require_not_input([*leaving, *(path / new.relative_to(scratch) for new in scratch.rglob("*"))])
    for old in path / marker, *leaving:
        remove(old)
    for new in sorted(scratch.iterdir(), key=lambda entry: entry.name == marker):
        if new.is_dir() and (path / new.name).is_dir():
            publish(new, path / new.name, marker, ())
        else:
            shutil.move(new, path / new.name)
    scratch.rmdir()

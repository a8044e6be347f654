"""The checks that stop a command from overwriting the wrong files.

Every command writes inside `claimed`. An output is on disk and outside any frozen folder, never
replaces or deletes an input, and has one writer at a time. In an existing folder, a command may
remove only the files that the record of its own earlier run lists. The `atomic` module repeats
these checks before it replaces or removes a file.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from tokgate.errors import TokgateError

FROZEN = "frozen.json"  # no command writes to a folder that has this file

_inputs: ContextVar[frozenset[tuple[int, int]]] = ContextVar("inputs", default=frozenset())


@contextmanager
def claimed(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> Iterator[None]:
    """Lock a command's outputs, and protect its inputs from being overwritten within the block.

    Inputs are identified by inode, so a link or another path to the same file is recognised. None
    in either list is ignored.
    """
    token = _inputs.set(frozenset(_identity(Path(p)) for p in inputs if p and Path(p).is_file()))
    try:
        with ExitStack() as stack:
            for path in filter(None, outputs):
                require_destination(path)
                require_not_input([path])
                if path.is_file() or path.is_dir() or not path.exists():  # not a device or a pipe
                    stack.enter_context(_only_writer(path))
            yield
    finally:
        _inputs.reset(token)


def require_not_input(paths: Iterable[Path]) -> None:
    """Raise `TokgateError` if one of the paths is an input of the enclosing `claimed` block."""
    for path in paths if _inputs.get() else ():
        if path.is_file() and _identity(path) in _inputs.get():
            raise TokgateError(f"{path} is one of the inputs, and would be overwritten")


def require_writable(folder: Path, earlier: Collection[str], patterns: Iterable[str]) -> None:
    """Check, before any work is done, that writing to a folder will destroy no one else's files.

    `earlier` names the files from the command's earlier run, which will be removed. `patterns` are
    globs for the files that it will write. Any other file that matches them raises `TokgateError`,
    as does an input among either.
    """
    require_folder(folder)
    patterns = list(patterns)
    for place in {(folder / pattern).parent for pattern in patterns}:  # a subfolder may be a link
        require_destination(place)
    in_the_way = sorted(path for pattern in patterns for path in folder.glob(pattern))
    require_not_input([*(folder / name for name in earlier), *in_the_way])
    for path in in_the_way:
        if path.relative_to(folder).as_posix() not in earlier:
            raise not_ours(path)


def not_ours(path: Path) -> TokgateError:
    """Return the error for a file in an output's way that the command did not write itself."""
    return TokgateError(
        f"{path} was not written by this command; move it, or choose another output path"
    )


def require_folder(path: Path) -> None:
    """Raise `TokgateError` if `path` is a file, or is a folder that must not be changed."""
    if path.exists() and not path.is_dir():
        raise TokgateError(f"{path} is a file; give a folder")
    require_destination(path)


def require_destination(path: Path) -> None:
    """Raise `TokgateError` if `path` is a URL, or is in a frozen folder or leads into one."""
    if len(path.parts) > 1 and path.parts[0].endswith(":"):  # `Path` has made one slash of two
        raise TokgateError(
            f"the output {path.parts[0]}//{Path(*path.parts[1:])} is a URL; give a local path, "
            "and upload the result afterwards"
        )
    target = path.resolve()
    beside = [] if path.name == ".." else [path.parent.resolve()]  # `path` may be a link
    for folder in target, *target.parents, *beside:
        if (folder / FROZEN).exists():
            raise TokgateError(
                f"{folder} holds a frozen tokenizer ({FROZEN}); give a path outside it"
            )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def _only_writer(output: Path) -> Iterator[None]:
    """Hold a lock on an output, or raise `TokgateError` if another process has it.

    The operating system releases the lock when the process ends, even if it is killed. Only on a
    file system without `flock` can the lock outlive it.
    """
    from filelock import FileLock, Timeout

    path = output.resolve()
    path = path.parent / f".{path.name}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise TokgateError(
            f"{output} is being written by another process; if none is running, delete {path}"
        ) from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)

"""Decorators that compile kernels once, into a cache that every job shares.

numba's own cache is stored beside the source, which may be read-only, and it does not notice
changes to the functions that a kernel calls. This cache is in the user's cache folder, and is keyed
by the source of all the kernels. Its files have checksums, which numba's lack. The cache and the
`_nrt` option rely on numba's internals, so pyproject.toml caps numba's version.
"""

import atexit
import hashlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.serialize import dumps

from tokgate.storage.caching import optional_lock, read_cached, write_cached
from tokgate.storage.serialization import digest

Function = TypeVar("Function", bound=Callable[..., Any])

LOCK_SECONDS = 120  # after this wait for another job's compiler, a job compiles for itself

# Kernels allocate nothing, so they can go without reference counts (`_nrt`). With them, the
# training benchmark takes about 25% longer.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@cache
def cache_folder() -> Path:
    """Return the folder for compiled code, or a temporary one if the cache is not writable."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    key = hashlib.sha256(sources + numba.__version__.encode()).hexdigest()[:16]
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(root).expanduser() / "tokgate" / key
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # the cache is not writable, so this process compiles for itself
        folder = Path(tempfile.mkdtemp(prefix="tokgate-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class _CacheFiles:
    """A kernel's compiled code, in one file for each signature and processor.

    This takes the place of numba's `IndexDataCacheFile`. A miss takes a lock, which stays in `held`
    until the code has been compiled and saved.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.held = ExitStack()

    def load(self, key: object) -> Any:
        path = self._path(key)
        if (data := read_cached(path)) is None:
            self.held.enter_context(optional_lock(path.with_suffix(".lock"), LOCK_SECONDS))
            if (data := read_cached(path)) is None:
                return None
        stored_key, code = pickle.loads(data)
        return code if stored_key == key else None  # two types may print alike

    def save(self, key: object, code: object) -> None:
        write_cached(self._path(key), dumps((key, code)))

    def _path(self, key: object) -> Path:
        return cache_folder() / f"{self._name}.{digest(repr(key))}.nbc"


def kernel(function: Function) -> Function:
    """Decorate a compiled function that Python calls.

    When several jobs start together, one of them compiles it, and the others wait for that.
    """
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous
    files = dispatcher._cache._cache_file = _CacheFiles(dispatcher._cache._impl.filename_base)
    # numba would first load all that it needs for compiling, which takes 0.2 s and 40 MB.
    dispatcher._cache.load_overload = dispatcher._cache._load_overload
    compile_signature = dispatcher.compile

    def compile_alone(signature: Any) -> Any:
        with files.held:
            return compile_signature(signature)

    dispatcher.compile = compile_alone
    return cast(Function, dispatcher)


def without_dispatch(compiled: Function, *arguments: Any) -> Function:
    """Return a kernel's code for the types of these arguments, which it then no longer checks.

    Checking named tuples of many arrays takes longer than a short call itself.
    """
    return cast(Function, cast(Any, compiled).compile(tuple(map(numba.typeof, arguments))))


def inner(function: Function) -> Function:
    """Decorate a compiled function that only other compiled functions call."""
    return cast(Function, numba.njit(**_INNER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Decorate an inner function that is called so often that passing its arrays would show."""
    return cast(Function, numba.njit(forceinline=True, **_INNER_OPTIONS)(function))

"""Look up the versions of libraries without importing them."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.version import __version__


@cache
def library_version(name: str) -> str | None:
    """Return the installed version of a distribution, or None if it is not installed."""
    try:
        return __version__ if name == "tokgate" else version(name)
    except PackageNotFoundError:
        return None


def require_installed(module: str, purpose: str, requirement: str) -> None:
    """Raise `TokgateError` if an optional library is missing, and say how to install it."""
    if find_spec(module) is None:
        raise TokgateError(f"{purpose} needs `{module}`: pip install {requirement}")


def pinned_versions(requirements: Path) -> Callable[[str], str | None]:
    """Return a function like `library_version` that reads the pins of a requirements file.

    It gives the versions in an environment that is built from that file.
    """
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", requirements.read_text(), re.MULTILINE))
    pins["tokgate"] = __version__
    return lambda name: pins.get(name.replace(".", "-"))

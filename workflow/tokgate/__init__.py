"""tokgate's Python interface: load tokenizers, read packed shards and locate the workflow.

The names in `__all__` are the whole public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokgate.errors import TokgateError
from tokgate.version import __version__

if TYPE_CHECKING:
    from tokgate.config.project import snakefile
    from tokgate.pack.reading.shards import Shards, read_shards
    from tokgate.pack.reading.windows import read_windows
    from tokgate.tokenizer.base import Tokenizer
    from tokgate.tokenizer.loading import load

__all__ = [
    "Shards",
    "Tokenizer",
    "TokgateError",
    "__version__",
    "load",
    "read_shards",
    "read_windows",
    "snakefile",
]

# Every workflow job imports this package, so these names are imported only on first use.
_MODULE_BY_NAME = {
    "Shards": "pack.reading.shards",
    "read_shards": "pack.reading.shards",
    "read_windows": "pack.reading.windows",
    "Tokenizer": "tokenizer.base",
    "load": "tokenizer.loading",
    "snakefile": "config.project",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'tokgate' has no attribute {name!r}")
        return getattr(import_module(f"tokgate.{_MODULE_BY_NAME[name]}"), name)

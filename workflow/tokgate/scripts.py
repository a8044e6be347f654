"""Unicode's Script property."""

from functools import cache

from fontTools import unicodedata


@cache
def script_of(char: str) -> str:
    """A name such as Latin, Han, Common or Inherited."""
    return str(unicodedata.script_name(unicodedata.script(char), default="Unknown"))

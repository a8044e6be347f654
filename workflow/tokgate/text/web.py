"""Listing a source on a plain web server, which may have no index and no wildcards."""

import re
from collections.abc import Iterator
from typing import Any

from tokgate.errors import TokgateError
from tokgate.settings.source import Source
from tokgate.text.files import languages_of


def web_files(system: Any, source: Source) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each file's address, language and facts. A query is no wildcard."""
    assert source.path is not None
    pattern, mark, query = source.path.partition("?")
    if not re.search(r"[*\[]", pattern) and source.language:
        found = [pattern]
    else:
        try:
            found = sorted(system.glob(pattern.replace("{lang}", "*")))
        except FileNotFoundError:
            found = []
        if not found and "*" not in pattern:
            found = [pattern.replace("{lang}", code) for code in sorted(source.codes)]
        if not found:
            raise TokgateError(
                f"{source.path}: the server lists no such files; name them under `codes`, as in "
                "{en: en, de: de}, or give a source for each"
            )
    for name, language in languages_of(source, pattern, found).items():
        facts = system.info(url := name + mark + query)
        if facts.get("size") is None:
            raise TokgateError(f"{url}: the server does not say how large it is; download it")
        yield url, language, facts

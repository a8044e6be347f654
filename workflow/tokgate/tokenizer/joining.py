"""Encoding many texts in one call to the tokenizers library.

It spends more on each text's result than on short texts themselves. It encodes the parts between
added tokens apart, so texts joined by such a token get the ids that they would get alone.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tokgate.tokenizer.adapter import Backend
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.bytelevel import added_token

SEPARATOR = "\x00\x01\x1f"


def can_join(added_tokens: Iterable[str], splits: Iterable[dict[str, Any]]) -> bool:
    """Not if a token could take part of the separator, or a step may treat the first part apart."""
    return set(SEPARATOR).isdisjoint("".join(added_tokens)) and all(
        step["type"] != "Metaspace" for step in splits
    )


class JoiningBackend:
    def __init__(self, document: dict[str, Any], free_id: int, origin: str) -> None:
        separator = added_token(SEPARATOR, free_id, special=False)
        added = [*(document.get("added_tokens") or []), separator]
        self._backend = Backend({**document, "added_tokens": added}, origin)
        self._separator = self._backend.token_id(SEPARATOR)

    def encode(self, joined: str, texts: int) -> Encoded | None:
        """So many texts, joined by SEPARATOR. None if one of them holds that itself."""
        ids = self._backend.encode(joined)
        is_separator = ids == self._separator
        cuts = np.flatnonzero(is_separator)
        if len(cuts) != texts - 1:
            return None
        return Encoded(ids[~is_separator], np.diff(cuts, prepend=-1, append=len(ids)) - 1)

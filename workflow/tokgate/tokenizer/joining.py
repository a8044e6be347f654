"""Encoding many texts in one call to the tokenizers library.

It spends more on each text's result than on short texts themselves. It encodes the parts between
added tokens apart, so texts joined by such a token get the ids that they would get alone.
"""

from typing import Any

import numpy as np

from tokgate.tokenizer.adapter import Backend
from tokgate.tokenizer.base import Encoded
from tokgate.tokenizer.document import added_token, steps

SEPARATOR = "\x00\x01\x1f"


def can_join(document: dict[str, Any]) -> bool:
    """Not if a token could take part of the separator, or a step may treat the first part apart."""
    added = "".join(token["content"] for token in document["added_tokens"])
    splits = steps(document.get("pre_tokenizer"))
    return set(SEPARATOR).isdisjoint(added) and all(step["type"] != "Metaspace" for step in splits)


class JoiningBackend:
    def __init__(self, document: dict[str, Any], free_id: int, origin: str) -> None:
        separator = added_token(SEPARATOR, free_id, special=False)
        added = [*(document.get("added_tokens") or []), separator]
        self._backend = Backend({**document, "added_tokens": added}, origin)
        self.token_id = self._backend.token_id
        self._separator = self.token_id(SEPARATOR)

    def encode(self, joined: str, texts: int) -> Encoded | None:
        """So many texts, joined by SEPARATOR. None if one of them holds that itself."""
        ids = self._backend.encode(joined)
        is_separator = ids == self._separator
        cuts = np.flatnonzero(is_separator)
        if len(cuts) != texts - 1:
            return None
        return Encoded(ids[~is_separator], np.diff(cuts, prepend=-1, append=len(ids)) - 1)

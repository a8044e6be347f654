"""Counting the turn markers that plain text turns into, because they are not special tokens."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError, abbreviated
from tokgate.runtime.progress import log
from tokgate.tokenizer.base import Tokenizer


class TurnMarkers:
    """Counts them in one run of packing. In conversations they stay text, so there are none."""

    def __init__(self, tokenizer: Tokenizer, is_chat: bool) -> None:
        self._origin, self._found = tokenizer.stored.origin, list[int]()
        self._names = {} if is_chat else _markers_of(tokenizer)

    def count(self, ids: NDArray[Any]) -> None:
        """Note the markers among some ids. Any thread may call this."""
        if self._names:
            near = ids[(ids >= min(self._names)) & (ids <= max(self._names))]
            self._found += near[np.isin(near, [*self._names])].tolist()

    def warn(self) -> None:
        """Say how often each occurred, if any did."""
        if counts := Counter(self._found).most_common():
            listing = abbreviated([f"{self._names[index]} ({count:,})" for index, count in counts])
            log.warning(
                f"{self._origin}: text became the chat template's turn markers {listing}, as it "
                "does in transformers, because they are not special tokens"
            )


def _markers_of(tokenizer: Tokenizer) -> dict[int, str]:
    if not (added := tokenizer.added_tokens):
        return {}
    try:
        markers = tokenizer.chat_format.markers
        return {added[text]: text for text in markers.all - markers.of_answers if text in added}
    except TokgateError:  # a broken template must not stop the packing of text
        return {}

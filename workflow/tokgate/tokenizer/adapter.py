"""The one place that knows how tokenizers 0.23 and 1.x differ."""

import json
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.threads import only_our_threads

_OLDER_LIBRARY = (
    "tokenizers 0.23 reads some files that 1.x does not, and tokgate works with it too: "
    "pip install 'tokenizers<1'"
)


class Backend:
    """A tokenizer.json, ready to encode. Special tokens' strings are plain text to it."""

    def __init__(self, document: dict[str, Any], origin: str) -> None:
        whole_texts = {**document, "truncation": None, "padding": None}
        try:
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
            self._compiled = hasattr(tokenizer, "compile")
            self._tokenizer = tokenizer.compile() if self._compiled else tokenizer
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # the library raises bare Exception, or panics
            version = tokenizers.__version__
            advice = "" if version.startswith("0.") else f"; {_OLDER_LIBRARY}"
            message = f"{origin}: tokenizers {version} refuses it: {error}{advice}"
            raise TokgateError(message) from None
        if not self._compiled:
            tokenizer.encode_special_tokens = True
        elif only_our_threads.is_set():
            # 1.x spreads one long text over every core, whatever RAYON_NUM_THREADS says.
            tokenizers.set_max_threads(1)

    def encode(self, text: str) -> NDArray[np.int32]:
        """Releases the GIL."""
        if self._compiled:
            found = self._tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=True
            )
            return np.from_dlpack(found.ids_dlpack).astype(np.int32)
        [found] = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(found.ids, np.int32)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_id(self, token: str) -> int:
        return int(self._tokenizer.token_to_id(token))

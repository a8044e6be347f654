"""Finding, in compiled code, the documents whose stored ids decode exactly to their text."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.decoding import SPARE, Spellings, match_spellings
from tokgate.kernels.machine import eights_of
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import BosEos, Encoded, Tokenizer


def exact_documents(
    tokenizer: Tokenizer, allowed: frozenset[str], frame: BosEos, batch: Utf8Batch, stored: Encoded
) -> NDArray[np.bool_]:
    """Return a mask of the documents that certainly decode to their source, within `frame`.

    The tokenizer must decode by joining. Its own decoder has the last word on the other documents.
    """
    stops = np.cumsum(stored.lengths)
    firsts = stops - stored.lengths
    exact = np.empty(len(batch), np.bool_)
    text, spellings = eights_of(batch.padded(SPARE)), _spellings(tokenizer, allowed)
    bodies = firsts + len(frame.before), stops - len(frame.after)
    match_spellings(spellings, stored.ids, *bodies, text, batch.ends, exact)
    exact &= stored.lengths > len(frame.before) + len(frame.after)
    for marker, places in (frame.before, firsts), (frame.after, stops - 1):
        if marker:
            exact[exact.copy()] = stored.ids[places[exact]] == marker[0]
    return exact


@lru_cache(maxsize=2)
def _spellings(tokenizer: Tokenizer, allowed: frozenset[str]) -> Spellings:
    """Return the tokens' bytes, leaving out those that may not simply stand for their bytes.

    Those are the special tokens that the text may not contain and, after a dummy prefix, the tokens
    next to which SentencePiece's decoder treats a space differently.
    """
    pieces = [piece or b"" for piece in tokenizer.pieces]
    for name, index in tokenizer.special_tokens.items():
        pieces[index] = name.encode() if name in allowed and not tokenizer.dummy_prefix else b""
    for index in [index for index, piece in enumerate(pieces) if piece == b" "]:
        if tokenizer.is_fallback_byte(index):
            pieces[index] = b""
    widths = np.array([*map(len, pieces)], np.int32)
    spans = np.column_stack([np.cumsum(widths, dtype=np.int32) - widths, widths])
    letters = np.frombuffer(b"".join(pieces) + bytes(SPARE), np.uint8)
    return Spellings(eights_of(letters), spans, tokenizer.dummy_prefix)

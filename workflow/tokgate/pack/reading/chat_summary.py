"""What the report shows of packed conversations: their lengths, and a few of them with masks."""

from itertools import groupby
from pathlib import Path

import numpy as np

from tokgate.pack.formats.manifest import read_manifest
from tokgate.pack.formats.shard_files import document_lengths
from tokgate.pack.reading.shards import Shards, read_shards
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import Tokenizer

EXAMPLES = 3
SHOWN_TOKENS = 160  # of each stretch that is or is not trained on
SHOWN_STRETCHES = 12


def chat_summary(tokenizer: Tokenizer, folder: Path) -> Row:
    """Return the columns of `packed.parquet` for one language's training conversations."""
    manifest = read_manifest(folder)
    if not manifest.documents:
        return {}
    lengths = np.concatenate([document_lengths(folder, manifest, s) for s in manifest.shards])
    median, high, longest = np.quantile(lengths, [0.5, 0.95, 1], method="inverted_cdf").tolist()
    shards = read_shards(folder)
    return {
        "trained_share": manifest.trained_share,
        "median_tokens": int(median),
        "p95_tokens": int(high),
        "max_tokens": int(longest),
        "examples": [_stretches(tokenizer, shards, i) for i in range(min(EXAMPLES, len(shards)))],
    }


def _stretches(tokenizer: Tokenizer, shards: Shards, index: int) -> list[str]:
    """Return a stored conversation as texts, of which those at odd indices are trained on."""
    mask = shards.mask(index).tolist()
    texts, half = [""] * mask[0], SHOWN_TOKENS // 2
    for _, pairs in groupby(zip(shards[index].tolist(), mask, strict=True), lambda pair: pair[1]):
        pieces = [tokenizer.piece_bytes(token) for token, _ in pairs]
        if len(pieces) > SHOWN_TOKENS:
            pieces[half:-half] = [" […] ".encode()]
        texts.append(b"".join(pieces).decode(errors="replace"))
    return [*texts[:SHOWN_STRETCHES], "[…]"] if len(texts) > SHOWN_STRETCHES + 1 else texts

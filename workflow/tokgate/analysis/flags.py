"""Build vocabulary.parquet, which lists every piece and flags those that deserve a look."""

from collections.abc import Iterator

from tokgate.analysis.usage import FEW_LINES, Usage
from tokgate.analysis.vocabulary import BYTE, MIXED, PARTIAL, SPECIAL, PieceProperties
from tokgate.storage.tables import Row
from tokgate.text.pieces import joins_newline, text_of
from tokgate.tokenizer.base import Tokenizer

LONG = 24  # characters, which few real words exceed
USES_PER_LINE = 3  # below this, a piece in few lines is merely rare


def vocabulary_rows(
    tokenizer: Tokenizer,
    properties: PieceProperties,
    usage: Usage | None = None,
    first_new: int = 0,
) -> list[Row]:
    """Return a row for each piece.

    The ids below `first_new` are a base tokenizer's. They were learnt from other text than that of
    the `usage`, so it does not flag them.
    """
    rows = []
    for index, (piece, script) in enumerate(zip(tokenizer.pieces, properties.buckets, strict=True)):
        if piece is None:
            continue
        text, is_learnt = text_of(piece), script not in (SPECIAL, BYTE) and len(piece) > 1
        flags = [*_flags_of_text(text, script)] if is_learnt else []
        if is_learnt and usage and index >= first_new:
            flags += _flags_of_usage(text, usage, index)
        rows.append(
            {
                "id": index,
                "piece": piece.decode(errors="backslashreplace"),
                "script": script,
                "characters": len(text),
                "count": int(usage.counts[index]) if usage else None,
                "flags": flags,
            }
        )
    return rows


def _flags_of_text(text: str, script: str | None) -> Iterator[str]:
    if script == PARTIAL:
        yield "partial"
    if script == MIXED:
        yield "mixed_scripts"
    if len(text) > LONG and not text.isspace():
        yield "long"
    if joins_newline(text):
        yield "joins_newline"


def _flags_of_usage(text: str, usage: Usage, index: int) -> Iterator[str]:
    count, lines = usage.counts[index], usage.lines[index]
    if not count:
        yield "unused"
    elif len(text.strip()) > 1 and lines <= FEW_LINES and count >= USES_PER_LINE * lines:
        yield "narrow"

"""The steps of the compiled BPE encoder before it splits words: added tokens, NFC and prefixes."""

import threading

import numpy as np

from tokgate.kernels.added_tokens import (
    END,
    ORDINARY,
    START,
    TEXT,
    TOKEN,
    Trie,
    split_at_tokens,
    trie_of,
)
from tokgate.kernels.bpe import HALF_BYTES
from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.normal_form import find_doubtful
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.formats.bpe_pipeline import Pipeline, Prefix
from tokgate.tokenizer.formats.library_tables import nfc_properties, normalized

BEFORE = 2  # spare bytes: one for a prefix space, and one that a kernel may read before that


class Preprocessor:
    """Runs a `Pipeline` up to its pre-tokenizer. It is safe to share between threads."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._added = trie_of(pipeline.added) if pipeline.added else None
        self._added_later = trie_of(pipeline.added_later) if pipeline.added_later else None
        self._nfc_properties = nfc_properties() if pipeline.nfc else None
        self._prefix = pipeline.prefix
        self._of_thread = threading.local()

    def __call__(self, batch: Utf8Batch) -> tuple[Bytes, Ints]:
        """Return the texts as valid UTF-8 with bytes to spare, and their `spans`."""
        data, spans = with_spans(batch)
        starts = spans[:, START]
        if self._added:
            spans = self._split(self._added, data, spans)
        if self._nfc_properties is not None:
            doubtful = self._rows(len(data))
            count = find_doubtful(self._nfc_properties, data, spans, doubtful)
            data = _in_nfc(data, spans, doubtful[:count, : END + 1])
        if self._prefix:
            _add_prefix(self._prefix, data, spans, starts)
        if self._added_later:
            spans = self._split(self._added_later, data, spans)
        return data, spans

    def _split(self, trie: Trie, data: Bytes, spans: Ints) -> Ints:
        out = self._rows(len(data))
        return out[: split_at_tokens(trie, data, spans, out)].copy()

    def _rows(self, count: int) -> Ints:
        """Return this thread's room for spans, of which only the part that is written uses RAM."""
        if len(getattr(self._of_thread, "rows", ())) < count:
            self._of_thread.rows = np.empty((count + count // 4, 4), np.int64)
        rows: Ints = self._of_thread.rows
        return rows


def with_spans(batch: Utf8Batch) -> tuple[Bytes, Ints]:
    """Return a padded copy of a batch, with an ordinary span for each text."""
    data = np.empty(BEFORE + len(batch.data) + HALF_BYTES, np.uint8)
    data[BEFORE:-HALF_BYTES] = np.frombuffer(batch.data, np.uint8)
    spans = np.empty((len(batch), 4), np.int64)
    spans[:, START], spans[:, END] = batch.starts + BEFORE, batch.ends + BEFORE
    spans[:, TEXT], spans[:, TOKEN] = np.arange(len(batch)), ORDINARY
    data[:BEFORE] = data[-HALF_BYTES:] = data[spans[:, END]] = 0
    return data, spans


def _in_nfc(data: Bytes, spans: Ints, doubtful: Ints) -> Bytes:
    """Let the library normalise the `doubtful` clusters, and move the `spans` to match."""
    if not len(doubtful):
        return data
    source, bounds = data.tobytes(), doubtful.tolist()
    clusters = [source[start:end] for start, end in bounds]
    distinct = list(set(clusters))
    results = map(str.encode, normalized("NFC", map(bytes.decode, distinct)))
    changes = {old: new for old, new in zip(distinct, results, strict=True) if old != new}
    if not changes:
        return data
    parts: list[bytes] = []
    growth, done = [0], 0
    for (start, end), old in zip(bounds, clusters, strict=True):
        new = changes.get(old, old)
        parts += source[done:start], new
        growth.append(len(new) - len(old))
        done = end
    places = spans[:, START : END + 1]
    places += np.cumsum(growth)[np.searchsorted(doubtful[:, END], places, side="right")]
    return np.frombuffer(bytearray().join([*parts, source[done:]]), np.uint8)


def _add_prefix(prefix: Prefix, data: Bytes, spans: Ints, text_starts: Ints) -> None:
    """Put each space in the byte before its span, which ends a text or an added token."""
    starts = spans[:, START]
    wanted = (spans[:, TOKEN] == ORDINARY) & (starts < spans[:, END])
    if prefix.where == "text":
        wanted &= starts == text_starts[spans[:, TEXT]]
    if not prefix.if_spaced:
        wanted &= data[starts] != ord(" ")
    starts -= wanted
    data[starts[wanted]] = ord(" ")

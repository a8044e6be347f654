"""Audit an extended or pruned tokenizer, by comparing its tokenization with that of its base."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tokgate.runtime.threads import ordered_map
from tokgate.storage.tables import Row
from tokgate.text.documents import read_documents
from tokgate.text.files import TextFile
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import Encoded, Tokenizer


def audit_files(
    base: Tokenizer,
    extended: Tokenizer,
    files: Sequence[TextFile],
    protected: Sequence[TextFile],
    threads: int,
    kept: Sequence[int] | None = None,
    others: Mapping[str, list[str]] | None = None,
) -> list[Row]:
    """Run `audit` with a row for each file, for all the `protected` text, and for any `others`."""
    texts: dict[str, Iterable[list[str]]]
    texts = {file.path: read_documents([file], warn=False) for file in files}
    texts["(protected)"] = read_documents(protected, warn=False)
    texts |= {name: [documents] for name, documents in (others or {}).items()}
    return audit(base, extended, texts, "(protected)", threads, kept)


def audit(
    base: Tokenizer,
    extended: Tokenizer,
    texts: Mapping[str, Iterable[list[str]]],
    anchor: str | None,
    threads: int = 1,
    kept: Sequence[int] | None = None,
) -> list[Row]:
    """Return a row for each language that compares the two tokenizers on its text.

    A row gives the tokens and <unk> tokens before and after, the new pieces used, and the drift,
    which is the share of sentences that are tokenized differently. `texts` holds batches of
    sentences by language. If the base was pruned, `kept` lists the base's ids that remain.
    """
    old_ids = np.full(extended.vocab_size, -1)
    first = base.vocab_size if kept is None else len(kept)
    old_ids[:first] = np.arange(first) if kept is None else kept

    def compare(batch: list[str]) -> tuple[dict[str, int], set[int]]:
        utf8 = Utf8Batch.of(batch)
        before, after = base.encode_utf8(utf8), extended.encode_utf8(utf8)
        counts = {
            "tokens_before": len(before.ids),
            "tokens_after": len(after.ids),
            "unk_before": int((before.ids == base.unk_token_id).sum()),
            "unk_after": int((after.ids == extended.unk_token_id).sum()),
            "changed": _changed(before, after._replace(ids=old_ids[after.ids])),
            "sentences": len(batch),
        }
        return counts, set(np.flatnonzero(np.bincount(after.ids)[first:]).tolist())

    whole = {
        "new_pieces": extended.vocab_size - first,
        "unreachable_pieces": len(extended.unreachable_from(first)),
    }
    rows: dict[str, Row] = {}
    for language, batches in texts.items():
        totals: Counter[str] = Counter()
        used: set[int] = set()
        for counts, new_ids in ordered_map(compare, batches, threads):
            totals.update(counts)
            used |= new_ids
        if totals["sentences"]:
            drift = totals.pop("changed") / totals.pop("sentences")
            rows[language] = {"language": language, **totals, **whole}
            rows[language] |= {"new_pieces_used": len(used), "drift": drift}
    anchor_drift = rows[anchor]["drift"] if anchor in rows else None
    return [row | {"anchor_drift": anchor_drift} for row in rows.values()]


def _changed(before: Encoded, after: Encoded) -> int:
    """Return the number of texts whose ids differ."""
    as_long = before.lengths == after.lengths
    old, new = (each.ids[np.repeat(as_long, each.lengths)] for each in (before, after))
    text_of = np.repeat(np.flatnonzero(as_long), before.lengths[as_long])
    return int((~as_long).sum()) + len(np.unique(text_of[old != new]))

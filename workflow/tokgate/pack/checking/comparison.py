"""Comparing a batch of documents with their stored ids.

Where it can, compiled code decodes every document, and the tokenizer's library encodes a seeded
sample again. The library also checks every document that the compiled code does not find exact.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.numerics.seeding import uniform
from tokgate.pack.checking.differences import Roundtrip, note_decoding
from tokgate.pack.formats.manifest import Manifest
from tokgate.pack.writing.conversations import Conversations, encode_with_masks
from tokgate.pack.writing.order import SplitBatch
from tokgate.text.utf8 import SMALL_BATCH
from tokgate.tokenizer.base import BosEos, Encoded, Tokenizer
from tokgate.tokenizer.chat.layout import Layout

SAMPLED_SHARE = 1 / 400  # of the documents, and at least one of each batch
MARGIN = 256  # ids at each end of an excerpt, which cutting it out may change
EXCERPT = 2048 + 2 * MARGIN  # ids; of a longer document in the sample, only these are encoded again


def compare(
    tokenizer: Tokenizer, manifest: Manifest, batch: SplitBatch, stored: Encoded, deep: bool = False
) -> Roundtrip:
    """Compare documents with their stored ids. A document that cannot be read has none.

    The library encodes all of them again if `deep` is set, or if they are too few to sample.
    """
    try:
        allowed = tokenizer.allowed(manifest.allowed_special)
    except TokgateError:  # another tokenizer's special tokens, already reported as a fault
        allowed = frozenset()
    documents = batch.documents
    is_small = not batch.first and len(documents.data) < SMALL_BATCH
    if isinstance(documents, Conversations):
        sampled = (
            np.arange(len(documents)) if deep or is_small else _sampled(manifest, batch, allowed)
        )
        names = _names(manifest, batch, np.arange(len(documents)))
        return _compare_conversations(tokenizer, documents, names, stored, sampled)
    verified, excerpts = np.zeros(len(documents), np.bool_), 0
    if tokenizer.decodes_by_joining and not deep and not is_small:
        from tokgate.pack.checking.decoding import exact_documents  # imported late: it loads numba

        verified = exact_documents(tokenizer, allowed, manifest.frame, documents, stored)
        sampled = _sampled(manifest, batch, allowed)
        ends = np.cumsum(stored.lengths) - len(manifest.frame.after)
        for index in sampled[verified[sampled]].tolist():
            spare = int(stored.lengths[index]) - 2 - EXCERPT
            [place] = uniform([manifest.seed, "excerpt"], batch.first + index, 1)
            excerpt = stored.ids[: ends[index] - int(place * max(spare, 0))][-EXCERPT:]
            verified[index] = spare > 0 and _excerpt_is_stable(tokenizer, allowed, excerpt)
            excerpts += int(verified[index])
    count, rest = int(verified.sum()), np.flatnonzero(~verified)
    result = Roundtrip(len(documents), len(stored.ids), count, count, count, reencoded=excerpts)
    names = _names(manifest, batch, rest)
    sources, lists = documents.chosen(~verified).texts(), stored.taken(rest).lists()
    result.add(_with_library(tokenizer, allowed, manifest.frame, names, sources, lists))
    return result


def _names(manifest: Manifest, batch: SplitBatch, indices: NDArray[np.int64]) -> list[str]:
    kind = "held-out document" if manifest.split == "val" else "document"
    return [f"{kind} {number}" for number in (batch.first + 1 + indices).tolist()]


def _compare_conversations(
    tokenizer: Tokenizer,
    conversations: Conversations,
    names: list[str],
    stored: Encoded,
    sampled: NDArray[np.int64],
) -> Roundtrip:
    """Decode each conversation, and encode it again. The library encodes those in the sample."""
    layouts, allowed = conversations.layouts, tokenizer.allowed("all")
    result = Roundtrip(len(layouts), len(stored.ids), reencoded=len(sampled))
    expected = _arrays(encode_with_masks(tokenizer, layouts, compiled=True))
    again = encode_with_masks(tokenizer, [layouts[index] for index in sampled], compiled=False)
    for index, ids in zip(sampled, _arrays(again), strict=True):
        expected[index] = ids
    for where, layout, ids, right in zip(names, layouts, _arrays(stored), expected, strict=True):
        try:
            decoded = tokenizer.restore(ids >> 1, allowed)
        except TokgateError as error:
            result.undeclared_difference = result.undeclared_difference or f"{where}: {error}"
            continue
        matches = note_decoding(result, tokenizer, allowed, where, "".join(layout.parts), decoded)
        if np.array_equal(ids, right):
            result.ids_stable += 1
        elif matches:
            what = (
                "loss mask is not the one"
                if np.array_equal(ids >> 1, right >> 1)
                else "ids are not those"
            )
            result.wrong_ids += 1
            result.first_wrong_ids = result.first_wrong_ids or (
                f"{where} decodes correctly, but its {what} that the tokenizer gives"
            )
    arrays = _arrays(stored)
    for index in sampled.tolist() if result.passed else ():
        if not _trains_its_answers(tokenizer, layouts[index], arrays[index]):
            result.wrong_ids += 1
            result.first_wrong_ids = result.first_wrong_ids or (
                f"{names[index]} decodes correctly, but its loss mask leaves out part of an answer"
            )
    return result


def _trains_its_answers(tokenizer: Tokenizer, layout: Layout, ids: NDArray[Any]) -> bool:
    """Return whether the stored tokens of mask 1 spell out every answer, whitespace apart."""
    text, allowed = "".join(layout.parts), tokenizer.allowed("all")
    trained = tokenizer.restore(ids[ids & 1 == 1] >> 1, allowed)
    views = (tokenizer.views(text[start:end], trained, allowed) for start, end in layout.spans)
    return all("".join(answer.split()) in "".join(got.split()) for answer, got in views)


def _arrays(encoded: Encoded) -> list[NDArray[Any]]:
    return np.split(encoded.ids, np.cumsum(encoded.lengths))[:-1]


def _sampled(manifest: Manifest, batch: SplitBatch, allowed: frozenset[str]) -> NDArray[np.int64]:
    """Choose the sample, passing over the documents that the library has encoded in any case."""
    draws = uniform([manifest.seed, batch.split, "sample"], batch.first, len(batch.documents))
    draws += batch.documents.containing(frozenset(map(str.encode, allowed)))
    return np.flatnonzero(draws <= max(SAMPLED_SHARE, draws.min()))


def _excerpt_is_stable(tokenizer: Tokenizer, allowed: frozenset[str], ids: NDArray[Any]) -> bool:
    """Return whether part of a document encodes to the same ids, away from where it was cut."""
    again = tokenizer.encode_flat([tokenizer.restore(ids, allowed)], allowed).ids
    return ids[MARGIN:-MARGIN].astype(again.dtype).tobytes() in again.tobytes()


def _with_library(
    tokenizer: Tokenizer,
    allowed: frozenset[str],
    frame: BosEos,
    names: list[str],
    sources: list[str],
    stored: list[list[int]],
) -> Roundtrip:
    """Decode and encode documents as users would. The result does not count them or their ids."""
    result = Roundtrip()
    restored = []
    for where, source, ids in zip(names, sources, stored, strict=True):
        try:
            body = _unframed(frame, ids)
            decoded = tokenizer.restore(body, allowed)
        except TokgateError as error:
            result.undeclared_difference = result.undeclared_difference or f"{where}: {error}"
            continue
        restored.append((where, source, body, decoded))
        note_decoding(result, tokenizer, allowed, where, source, decoded)
    result.reencoded = len(restored)
    again = tokenizer.encode_flat([text for *_, text in restored], allowed).lists()
    for (where, source, body, decoded), ids in zip(restored, again, strict=True):
        result.ids_stable += ids == body
        if ids != body and decoded == source:
            result.wrong_ids += 1
            result.first_wrong_ids = result.first_wrong_ids or (
                f"{where} decodes correctly, but its ids are not those that the tokenizer gives"
            )
    return result


def _unframed(frame: BosEos, ids: list[int]) -> list[int]:
    """Return a document's ids without its BOS and EOS ids, which must be the expected ones."""
    before, after = frame
    body = ids[len(before) : len(ids) - len(after)]
    if [*before, *body, *after] == ids:
        return body
    if not ids:
        raise TokgateError("it cannot be read from the shards")
    raise TokgateError("it does not have the BOS and EOS tokens that the manifest specifies")

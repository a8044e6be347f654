"""Shrink a tokenizer.json: choose the pieces that a text needs most, and renumber them."""

import copy
import heapq
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.runtime.threads import ordered_map
from tokgate.storage.serialization import readable_json
from tokgate.text.documents import no_text, read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.formats.byte_level import merge_by_rank
from tokgate.tokenizer.formats.components import listed_tokens, merge_pairs, steps, vocab_ids
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.stored import MAPPING, TOKENIZER_CONFIG, TokenizerFiles

Parts = dict[int, tuple[int, ...]]  # for each piece, the ids that replace it once it is pruned


class _Usage(NamedTuple):
    counts: NDArray[np.int64]  # by id
    protected: set[int]
    characters: set[str]  # of the text, as the tokenizer's pieces spell them


def ids_to_keep(
    tokenizer: JsonTokenizer,
    size: int,
    files: Sequence[TextFile],
    protect: Sequence[TextFile],
    pinned: Collection[int],
    threads: int,
) -> list[int]:
    """Return the `size` ids that the text in `files` needs most, in ascending order.

    Special and added tokens, bytes, the `pinned` ids and every token that the `protect` text uses
    are always kept. If those alone do not fit, the error names the smallest size that works.
    """
    ids = [index for index, piece in enumerate(tokenizer.pieces) if piece is not None]
    if size >= len(ids):
        raise TokgateError(f"--prune-to {size} is not below the tokenizer's {len(ids)} pieces")
    usage = _usage(tokenizer, files, protect, threads)
    vocab = vocab_ids(tokenizer.document["model"])
    fixed = {*pinned, *usage.protected, *tokenizer.special_names}
    fixed |= {token["id"] for token in tokenizer.document["added_tokens"]}
    for text, index in vocab.items():
        is_byte = len(text) == 1 if tokenizer.byte_level else tokenizer.is_fallback_byte(index)
        if is_byte or text == "▁":
            fixed.add(index)
    is_unigram = isinstance(tokenizer.document["model"]["vocab"], list)
    kept = (_prune_unigram if is_unigram else _prune_leaves)(tokenizer, ids, fixed, usage, size)
    if len(kept) > size:
        needs = "the special tokens, the bytes and the protected text"
        raise TokgateError(
            f"--prune-to {size} is too small to keep {needs}: the smallest size is {len(kept)}"
        )
    lost = sum(b"\n" in tokenizer.piece_bytes(index) for index in ids if index not in kept)
    if lost and "\n" not in usage.characters:
        log.warning(
            f"{lost:,} pieces with a line break were pruned, because the text has none; to keep "
            "those that matter, add whole documents to --input, as JSON Lines"
        )
    return sorted(kept)


def _usage(
    tokenizer: JsonTokenizer, files: Sequence[TextFile], protect: Sequence[TextFile], threads: int
) -> _Usage:
    characters: set[str] = set()

    def count(texts: list[str]) -> NDArray[np.int64]:
        characters.update(set("".join(texts)))
        return np.bincount(tokenizer.encode_flat(texts).ids, minlength=tokenizer.vocab_size)

    def total(some: Sequence[TextFile]) -> NDArray[np.int64]:
        none = np.zeros(tokenizer.vocab_size, np.int64)
        counts = sum(ordered_map(count, read_documents(some), threads), none)
        if some and not counts.any():
            raise no_text(some)
        return counts

    guarded = total(protect)
    counts = total(files) + guarded
    for texts in read_documents(protect, warn=False):  # transformers matches special tokens in text
        guarded[tokenizer.encode_flat(texts, "all").ids] = 1
    for index in np.flatnonzero(counts).tolist():  # normalisation can introduce other characters
        if index not in tokenizer.special_names:
            characters.update(tokenizer.piece_bytes(index).decode(errors="ignore"))
    return _Usage(counts, set(np.flatnonzero(guarded).tolist()), characters | {" "})


def _in_alphabet(tokenizer: JsonTokenizer, index: int, usage: _Usage) -> bool:
    return usage.characters.issuperset(tokenizer.piece_bytes(index).decode(errors="replace"))


def _prune_unigram(
    tokenizer: JsonTokenizer, ids: list[int], fixed: set[int], usage: _Usage, size: int
) -> set[int]:
    """Return the ids to keep of a Unigram vocabulary.

    After the `fixed` ids come the text's characters and whitespace, then the pieces that it uses
    most, and then the most probable other pieces that are written in its alphabet.
    """
    vocab, counts = tokenizer.document["model"]["vocab"], usage.counts.tolist()

    def need(index: int) -> tuple[bool, int, bool, float]:
        text, score = vocab[index]
        in_alphabet = _in_alphabet(tokenizer, index, usage)
        is_basic = (in_alphabet and len(text) == 1) or tokenizer.piece_bytes(index).isspace()
        return is_basic, counts[index], in_alphabet, score

    others = sorted((index for index in ids if index not in fixed), key=need, reverse=True)
    return fixed.union(others[: max(size - len(fixed), 0)])


def _prune_leaves(
    tokenizer: JsonTokenizer, ids: list[int], fixed: set[int], usage: _Usage, size: int
) -> set[int]:
    """Return the ids to keep of a BPE vocabulary, by removing the least used leaves one at a time.

    A leaf is a piece from which no remaining piece is merged. When it is removed, its uses are
    added to its two parts. Among unused pieces, those outside the text's alphabet go first, then
    the latest merges. Whitespace, which lines of plain text hardly use, and then the text's own
    characters go last.
    """
    parts, ranks = _parts(tokenizer)
    children = Counter(part for made_of in parts.values() for part in made_of)
    counts, kept = usage.counts.tolist(), set(ids)

    def leaves(among: Iterable[int]) -> list[tuple[int, int, bool, int, int]]:
        found = []
        for index in {index for index in among if not children[index] and index not in fixed}:
            in_alphabet = _in_alphabet(tokenizer, index, usage)
            piece = tokenizer.piece_bytes(index)
            is_letter = in_alphabet and len(piece.decode()) == 1
            found.append(
                (
                    2 if is_letter else int(piece.isspace()),
                    counts[index],
                    in_alphabet,
                    -ranks.get(index, index),
                    index,
                )
            )
        return found

    heap = leaves(ids)
    heapq.heapify(heap)
    while heap and len(kept) > size:
        *_, index = heapq.heappop(heap)
        kept.remove(index)
        for part in parts.get(index, ()):
            counts[part] += counts[index]
            children[part] -= 1
        for leaf in leaves(parts.get(index, ())):
            heapq.heappush(heap, leaf)
    return kept


def _parts(tokenizer: JsonTokenizer) -> tuple[Parts, dict[int, int]]:
    """Return the pair that each piece is merged from, and the rank of its first merge.

    If several merges produce a piece, its pair is the one that tokenizing its own text arrives at.
    """
    merges = tokenizer.merges()
    by_pair = {(left, right): (rank, new) for rank, (left, right, new) in enumerate(merges)}
    listed = Counter(new for _, _, new in merges)
    vocab = tokenizer.document["model"]["vocab"]
    parts: Parts = {new: (left, right) for left, right, new in merges if listed[new] == 1}
    for text, index in vocab.items():
        if listed[index] > 1:
            found = merge_by_rank([vocab.get(char, -1) for char in text], by_pair, stop_at=index)
            parts[index] = tuple(found)
    return parts, {new: rank for rank, (_, _, new) in reversed(list(enumerate(merges)))}


def pruned_tokenizer(tokenizer: JsonTokenizer, kept: Sequence[int]) -> JsonTokenizer:
    """Return a tokenizer with only the `kept` ids, in which `kept[i]` has become id i.

    `tokenizer` must have the files of a transformers export, which keeps all its settings in
    tokenizer_config.json.
    """
    new_id = {old: new for new, old in enumerate(kept)}
    document = _renumbered(tokenizer.document, new_id)
    stored = tokenizer.stored
    mapping = {
        key: new_id[index] if isinstance(index, int) else index
        for key, index in json.loads(tokenizer.mapping_file()).items()
    }
    config = stored.json(TOKENIZER_CONFIG) | {"added_tokens_decoder": listed_tokens(document)}
    files = {
        "tokenizer.json": json.dumps(document, ensure_ascii=False).encode(),
        TOKENIZER_CONFIG: readable_json(config),
        MAPPING: readable_json(mapping),
    }
    return JsonTokenizer(TokenizerFiles({**stored.files, **files}, "tokenizer.json", stored.origin))


def _renumbered(document: dict[str, Any], new_id: Mapping[int, int]) -> dict[str, Any]:
    model = dict(document["model"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [row for index, row in enumerate(model["vocab"]) if index in new_id]
        if model.get("unk_id") is not None:
            model["unk_id"] = new_id[model["unk_id"]]
    else:
        vocab = {text: new_id[index] for text, index in model["vocab"].items() if index in new_id}
        pairs = zip(model["merges"], merge_pairs(model), strict=True)
        merges = [merge for merge, pair in pairs if vocab.keys() >= {*pair, "".join(pair)}]
        model |= {"vocab": vocab, "merges": merges}
    added = [token | {"id": new_id[token["id"]]} for token in document["added_tokens"]]
    processor = copy.deepcopy(document.get("post_processor"))
    for step in steps(processor):
        for key in step.keys() & {"cls", "sep"}:
            step[key] = [step[key][0], new_id[step[key][1]]]
        for token in step.get("special_tokens", {}).values():
            token["ids"] = [new_id[index] for index in token["ids"]]
    return document | {"model": model, "added_tokens": added, "post_processor": processor}

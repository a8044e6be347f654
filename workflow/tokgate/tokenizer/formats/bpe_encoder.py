"""A numba-compiled BPE encoder, which gives exactly the ids of `tokenizers` or `sentencepiece`."""

from queue import Empty, SimpleQueue

import numpy as np

from tokgate.kernels import bpe, cutting, merging
from tokgate.kernels.classes import CODE_POINTS
from tokgate.kernels.counting import Bytes, Ints
from tokgate.kernels.machine import aligned, aligned_zeros, eights_of
from tokgate.kernels.pair_table import ABSENT, pair_table
from tokgate.kernels.scanning import classify
from tokgate.kernels.splits import CUTS, NAMED_SPLITS, Split
from tokgate.text.utf8 import Utf8Batch
from tokgate.tokenizer.base import Encoded, NotCompiledError
from tokgate.tokenizer.formats.bpe_pipeline import Pipeline, Tokens
from tokgate.tokenizer.formats.bpe_preprocessing import Preprocessor, with_spans
from tokgate.tokenizer.formats.bpe_vocabulary import BpeVocabulary
from tokgate.tokenizer.formats.library_tables import library_classes

CACHED_WORDS = 2**18  # for each thread, at 64 bytes each
MOST_IDS = 2**19  # half of what a `PairTable` can number, which leaves room for the trie's nodes
_TOO_LARGE = "its vocabulary or its longest piece is over the compiled encoder's limits"


class BpeEncoder:
    """Encodes text with a BPE vocabulary. Building it can raise `NotCompiledError`."""

    def __init__(self, vocabulary: BpeVocabulary, pipeline: Pipeline) -> None:
        pieces, self._split = vocabulary.pieces, pipeline.split
        added = [*pipeline.added.values(), *pipeline.added_later.values()]
        size = 1 + max(
            *pieces.values(), *added, *vocabulary.fallback or (), vocabulary.merges.max(initial=0)
        )
        self._model = _model(vocabulary, size)
        self._dtype = np.dtype(np.uint16 if size <= 2**16 else np.int32)
        self._preprocess = Preprocessor(pipeline)
        self._idle_scratches: SimpleQueue[bpe.Scratch] = SimpleQueue()
        self.left_to_library = pipeline.left_to_library | vocabulary.left_to_library
        if self._split.pattern == CUTS:
            self._classes = cutting.cutting_classes()
        else:
            self._classes = library_classes(self._split, pipeline.digits_step)
        if vocabulary.ignore_merges:
            self._honour_ignore_merges(pieces, pipeline, size)

    def encode(self, batch: Utf8Batch) -> Encoded | None:
        """Return the ids of a batch of texts, or None to leave it to the library. Releases the GIL.

        That happens only for a long word whose tokens are each hundreds of bytes long.
        """
        data, spans = self._preprocess(batch)
        data.flags.writeable = False
        kinds = np.empty(len(data), np.uint8)
        classify(data, self._classes, kinds)
        return self._encode(self._split, data, kinds, spans, len(batch))

    def _encode(
        self, split: Split, data: Bytes, kinds: Bytes, spans: Ints, count: int
    ) -> Encoded | None:
        data.flags.writeable = False
        texts = bpe.Texts(data, eights_of(data), kinds, spans)
        ids = np.empty(len(data), self._dtype)  # only the part that is written uses RAM
        out = bpe.Output(ids, eights_of(ids), np.zeros(count, np.int64))
        try:
            scratch = self._idle_scratches.get_nowait()
        except Empty:
            scratch = _scratch()
        tokens = bpe.encode_texts(self._model, split, texts, scratch, out)
        self._idle_scratches.put(scratch)
        return None if tokens == merging.TOO_LONG else Encoded(ids[:tokens], out.lengths)

    def _honour_ignore_merges(self, pieces: Tokens, pipeline: Pipeline, size: int) -> None:
        """Deal with the pieces that the merges do not make, but that a whole word still becomes."""
        left = frozenset(piece for piece in self.left_to_library if len(piece) == 1)
        pieces = {p: i for p, i in pieces.items() if not any(byte in p for byte in left)}
        ends = np.cumsum([len(piece) + 1 for piece in pieces]) - 1
        data, spans = with_spans(Utf8Batch(b"\0".join([*pieces, b""]), ends))  # maybe not UTF-8
        merged = self._encode(NAMED_SPLITS["none"], data, np.zeros_like(data), spans, len(ends))
        assert merged is not None  # no piece is long enough to overflow a lane
        unmade = np.flatnonzero(merged.lengths > 1)
        spellings, ids = list(pieces), np.array(list(pieces.values()))
        if self._split.pattern == CUTS:  # its whole words are not the kernel's, but whole texts
            stripped = (spellings[i] for i in unmade if spellings[i] not in pipeline.added_later)
            self.left_to_library |= {piece.lstrip(b" ") or b" " for piece in stripped}
        else:
            self._model = _with_whole_words(self._model, merged.taken(unmade), ids[unmade], size)
            self._idle_scratches = SimpleQueue()  # the cached words are out of date


def _with_whole_words(
    model: merging.Merges, splits: Encoded, ids: Ints, size: int
) -> merging.Merges:
    """Add the trie that leads from each of the `splits` to its word's id."""
    edges: dict[tuple[int, int], int] = {}
    ends = []
    for node, *rest in splits.lists():
        for token in rest:
            node = edges.setdefault((node, token), size + len(edges))
        ends.append(node)
    if size + len(edges) >= ABSENT:
        raise NotCompiledError(_TOO_LARGE)
    whole_ids = np.full(size + len(edges), ABSENT, np.int32)
    whole_ids[ends] = ids
    lefts, rights = np.array([*edges], np.int64).reshape(-1, 2).T
    trie = pair_table(lefts, rights, np.arange(size, len(whole_ids)))
    return model._replace(whole_trie=trie, whole_ids=whole_ids)


def _model(vocabulary: BpeVocabulary, size: int) -> merging.Merges:
    pieces, ranks = vocabulary.pieces, vocabulary.ranks
    lefts, rights, results = vocabulary.merges.T
    widths = np.zeros(size, np.int32)
    widths[list(pieces.values())] = list(map(len, pieces))
    if size > MOST_IDS or len(ranks) >= ABSENT or widths.max() > merging.LONGEST_LANE:
        raise NotCompiledError(_TOO_LARGE)
    if not np.diff(np.sort(lefts * MOST_IDS + rights)).all():
        raise NotCompiledError("it lists a merge twice")
    by_rank = np.zeros(len(ranks), np.int32)
    by_rank[ranks] = results
    by_rank[ranks[by_rank[ranks] != results]] = merging.TIED
    is_tied = by_rank[ranks] == merging.TIED

    # An ASCII character or a byte of byte-level BPE starts as its own piece, where there is one.
    fallback = vocabulary.fallback or [0] * 256
    byte_ids = np.array([pieces.get(bytes([b]), fallback[b]) for b in range(256)], np.int32)
    widths[vocabulary.fallback or []] = 1
    byte_of = np.full(size, -1)
    singles = [byte for byte in range(256) if bytes([byte]) in pieces]
    byte_of[byte_ids[singles]] = singles
    byte_ranks = np.full((256, 256), ABSENT, np.int32)
    of_bytes = np.flatnonzero((byte_of[lefts] >= 0) & (byte_of[rights] >= 0))
    byte_ranks[byte_of[lefts[of_bytes]], byte_of[rights[of_bytes]]] = ranks[of_bytes]

    tied = pair_table(lefts[is_tied], rights[is_tied], results[is_tied])
    model = merging.Merges(
        ranks=pair_table(lefts, rights, ranks),
        results=aligned(by_rank),
        tied_results=tied,
        byte_ids=byte_ids,
        byte_ranks=byte_ranks.ravel(),
        character_ids=np.empty(0, np.int32),
        neighbours=np.empty(0, np.uint8),
        widths=widths,
        whole_trie=tied,  # unused while there are no `whole_ids`
        whole_ids=np.empty(0, np.int32),
    )
    return _of_characters(model, pieces) if vocabulary.fallback else model


def _of_characters(model: merging.Merges, pieces: Tokens) -> merging.Merges:
    """Add the tables of a model whose merges start from characters."""
    short = ((piece.decode(), index) for piece, index in pieces.items() if len(piece) <= 4)
    characters = {ord(text): index for text, index in short if len(text) == 1}
    character_ids = np.full(CODE_POINTS, ABSENT, np.int32)
    character_ids[list(characters)] = list(characters.values())
    neighbours = np.zeros(2**cutting.BITS // 8, np.uint8)
    cutting.note_neighbours(
        np.frombuffer(b"\xff\xff".join([b"", *pieces, b""]), np.uint8), neighbours
    )
    return model._replace(character_ids=character_ids, neighbours=neighbours)


def _scratch() -> bpe.Scratch:
    longest = merging.LONGEST_LANE + 4 * merging.BLOCK
    places = bpe.GROUP * (merging.WINDOW + merging.BLOCK) + longest
    lanes = merging.Lanes(
        np.zeros(places, merging.NODE),
        aligned_zeros(places, np.dtype(np.int32)),
        np.zeros(bpe.GROUP, merging.LANE),
    )
    words, missed = np.zeros(bpe.GROUP + 1, bpe.WORD), np.zeros(bpe.GROUP, np.uint32)
    return bpe.Scratch(aligned_zeros(CACHED_WORDS, bpe.ROW), words, missed, lanes)

"""The SentencePiece model being extended: how it splits text, and which new pieces it allows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from tokgate.runtime.progress import Progress
from tokgate.text.documents import read_documents, split_long_line, training_lines
from tokgate.text.files import TextFile
from tokgate.text.scripts import COUNTS_AS_HAN, LONG_VOWEL_MARK, script_of
from tokgate.tokenizer.formats.spm import NORMAL, SPACE_MARK, processor
from tokgate.train.constraints import Constraints

Scored = dict[str, float]  # each new piece's score, in the order of their ids

_NEVER_IN_A_PIECE = frozenset("\0 \n▅")
_DIGIT = re.compile("[0-9０-９]")


@cache
def _script_for_splitting(char: str, split_by_number: bool) -> str:
    """Return a character's script as SentencePiece sees it. Inherited goes with any script."""
    if char == SPACE_MARK or (not split_by_number and _DIGIT.match(char)):
        return "Inherited"
    script = script_of(char)
    return "Han" if script in COUNTS_AS_HAN or char == LONG_VOWEL_MARK else script


class Base:
    """A SentencePiece model to extend, with its rules for normalising and splitting text."""

    def __init__(
        self, model: Any, newlines: bool = False, constraints: Constraints | None = None
    ) -> None:
        """Wrap a `ModelProto`. With `newlines`, a new piece may contain a newline."""
        self._barred = _NEVER_IN_A_PIECE - {"\n"} if newlines else _NEVER_IN_A_PIECE
        self.model = model
        self.constraints = constraints or Constraints()
        self.known = {piece.piece for piece in model.pieces}
        self.lowest_score = min((p.score for p in model.pieces if p.type == NORMAL), default=0.0)
        self._spec = spec = model.trainer_spec
        self._processor = processor(model)
        self._bare = processor(model, add_dummy_prefix=False, remove_extra_whitespaces=False)
        word = "[^▁]+▁*|▁+" if spec.treat_whitespace_as_suffix else "▁*[^▁]+|▁+"
        self._words = re.compile(word if spec.split_by_whitespace else ".+", re.DOTALL)

    def words_by_line(self, files: Iterable[TextFile]) -> Iterator[list[str]]:
        """Yield the normalised words of each line.

        No piece spans two words, so each word can be tokenized on its own.
        """
        progress = Progress("reading", "lines")
        for lines in training_lines(files):
            progress.advance(len(lines))
            for line in lines:
                yield self.words_of(line)

    def words_of(self, text: str) -> list[str]:
        """Return the normalised words of one text."""
        return self._words.findall(self._processor.normalize(text))

    def count_words(self, files: Sequence[TextFile], whole_texts: bool = False) -> Counter[str]:
        """Count the normalised words of every line.

        With `whole_texts`, documents that are long or have several lines are also counted whole.
        Their words can differ, because only the first line then gets the dummy prefix.
        """
        counts = Counter(word for words in self.words_by_line(files) for word in words)
        for texts in read_documents(files, warn=False) if whole_texts else ():
            for text in texts:
                if split_long_line(text) != [text] or "\n" in text:
                    counts.update(self.words_of(text))
        return counts

    def admits(self, piece: str) -> bool:
        """Return whether a piece is new and allowed, and the base's training could have made it."""
        spec = self._spec
        if piece in self.known or len(piece) > spec.max_sentencepiece_length:
            return False
        if not self._barred.isdisjoint(piece):
            return False
        if spec.split_digits and len(piece) > 1 and _DIGIT.search(piece):
            return False
        if not self._spaces_fit(piece) or (spec.split_by_unicode_script and self._mixed(piece)):
            return False
        return self._bare.normalize(piece) == piece and self.constraints.allows_text(piece)

    def _spaces_fit(self, piece: str) -> bool:
        if not piece.strip(SPACE_MARK):
            return len(piece) == 1 or self._spec.allow_whitespace_only_pieces
        if self._spec.treat_whitespace_as_suffix:
            piece = piece[::-1]
        if self._spec.split_by_whitespace:
            return SPACE_MARK not in piece[1:]
        return not piece.endswith(SPACE_MARK)

    def _mixed(self, piece: str) -> bool:
        scripts = set(map(_script_for_splitting, piece, repeat(self._spec.split_by_number)))
        return len(scripts - {"Inherited"}) > 1

    def missing_characters(
        self, words: Mapping[str, int], protected: Iterable[str]
    ) -> Counter[str]:
        """Return the counts of the characters in `words` that the base lacks, most frequent first.

        Characters that occur in the `protected` words are left out, since adding them would change
        how those words are tokenized.
        """
        absent = set("".join(words)) - set("".join(protected))
        absent = {char for char in absent if self.admits(char)}
        counts: Counter[str] = Counter()
        for word, count in words.items():
            for char in absent.intersection(word):
                counts[char] += count * word.count(char)
        return Counter(dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))))

    def ranked_last(self, pieces: Iterable[str]) -> Scored:
        """Return scores that rank `pieces`, in order, after all the pieces of a BPE base.

        In SentencePiece BPE, the scores give the order of the merges. They are float32, in which
        subtracting one does not change a score such as Mistral's -1e9, so each is at least one
        float below the last.
        """
        scores, score = {}, np.float32(self.lowest_score)
        for rank, piece in enumerate(pieces, 1):
            below = np.nextafter(score, np.float32(-np.inf))
            score = min(np.float32(self.lowest_score - rank), below)
            scores[piece] = float(score)
        return scores

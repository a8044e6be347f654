"""Keeping held-out text out of a training corpus, and counting what leaks in anyway."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tokgate.storage.tables import Row
from tokgate.text.documents import lines_of, split_long_line
from tokgate.text.leaks import SHORTEST, LeakFinder, searchable_sentences

Splits = Mapping[str, Mapping[str, Sequence[str]]]  # sentences, by split (dev, eval) and language


class HeldOut:
    """Filters held-out text out of a corpus, and records the sentences that still leak in.

    Lines that equal a dev or eval sentence, and documents that equal one of a domain, are always
    removed. A sentence that occurs within other text is a leak. With `decontaminate`, the lines or
    documents that contain a leak are removed too.
    """

    def __init__(
        self,
        splits: Splits,
        domains: Iterable[str],
        languages: Collection[str],
        decontaminate: bool,
    ) -> None:
        """Index the sentences in `splits` and the documents in `domains`.

        Only the sentences of `languages` are searched for as leaks.
        """
        texts = (text for sides in splits.values() for side in sides.values() for text in side)
        self._lines = {line.strip() for text in texts for line in text.split("\n")}
        self._documents = {document.strip() for document in domains}
        # Short lines, such as `return None`, occur in any program, so they are not held out.
        lines = (line.strip() for document in self._documents for line in document.split("\n"))
        self._domain_lines = {line for line in lines if len(line) >= SHORTEST}
        self._documents |= self._domain_lines  # a plain file may have a document on each line
        self._sentences = {
            (split, language): searchable_sentences(side)
            for split, sides in splits.items()
            for language, side in sides.items()
            if language in languages
        }
        self._finder = LeakFinder(text for side in self._sentences.values() for text in side)
        self._decontaminate = decontaminate
        self._leaked: set[bytes] = set()

    def lines(self, documents: list[str]) -> tuple[list[bytes], int]:
        """Split documents into training lines, and return them with the number of items dropped.

        Each line is UTF-8 and ends in a newline. Long lines of a domain are dropped along with the
        other held-out text, and overlong lines are split by `split_long_line`.
        """
        others = self._other_documents(documents)
        text = "\n".join(others)
        # Joining with CRLF keeps a CR that ends a document, but is slower to split.
        lines = lines_of("\r\n".join(others) if "\r" in text else text)
        kept = [line for line in lines if line.strip() not in self._lines]
        if self._domain_lines:
            kept = [line for line in kept if line.strip() not in self._domain_lines]
        parts = [f"{part}\n".encode() for line in kept for part in split_long_line(line)]
        return self._clean(parts, len(documents) - len(others) + len(lines) - len(kept))

    def whole(self, documents: list[str]) -> tuple[list[bytes], int]:
        """Return the documents as UTF-8, without their dev and eval lines.

        The second result is the number of lines and documents that were dropped.
        """
        others = self._other_documents(documents)
        dropped, items = len(documents) - len(others), []
        for document in others:
            lines = document.split("\n")
            kept = [line for line in lines if not line.strip() or line.strip() not in self._lines]
            dropped += len(lines) - len(kept)
            if (text := "\n".join(kept)).strip():
                items.append(text.encode())
        return self._clean(items, dropped)

    def _other_documents(self, documents: list[str]) -> list[str]:
        return (
            [d for d in documents if d.strip() not in self._documents]
            if self._documents
            else documents
        )

    def _clean(self, items: list[bytes], dropped: int) -> tuple[list[bytes], int]:
        clean = self._finder.without_leaks(items) if self._decontaminate else items
        return clean, dropped + len(items) - len(clean)

    def record_leaks(self, items: Sequence[bytes]) -> None:
        """Record the held-out sentences that occur in these items of the corpus."""
        self._leaked |= self._finder.found_in(items)

    def leaked_languages(self) -> list[str]:
        """Return the languages of which `record_leaks` has found at least one sentence."""
        sides = self._sentences.items()
        return sorted({name for (_, name), side in sides if not self._leaked.isdisjoint(side)})

    def counts(self, language: str) -> Row:
        """Return the manifest columns that count a language's held-out and leaked sentences.

        Only sentences that are long enough to search for are counted. A leak counts for the
        language of the sentence, whichever language's text it was found in.
        """
        row = {}
        for split in "dev", "eval":
            sentences = self._sentences.get((split, language), [])
            row[f"{split}_sentences"] = len(sentences)
            row[f"{split}_leaked"] = sum(sentence in self._leaked for sentence in sentences)
        return row

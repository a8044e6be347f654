"""The result of a round-trip check, and how it describes a document that came back changed."""

import os
import unicodedata
from dataclasses import asdict, dataclass, fields
from typing import Any

import regex

from tokgate.tokenizer.base import Tokenizer

CONTEXT = 24  # characters to show on each side of a difference


@dataclass
class Roundtrip:
    """The result of a round-trip check.

    `exact` counts the documents that decode to their source. `view_equal` counts those that match
    it apart from the tokenizer's declared loss, such as normalisation. `reencoded` counts those
    whose decoded text the library has encoded again. `ids_stable` counts the documents that were
    decoded, less those that then got other ids. A lossy tokenizer may cause that, so `wrong_ids`
    counts only those that were exact, and `first_wrong_ids` names the first.

    `declared_difference` describes the first difference that the declared loss explains, and
    `undeclared_difference` the first that it does not.
    """

    documents: int = 0
    tokens: int = 0
    exact: int = 0
    view_equal: int = 0
    ids_stable: int = 0
    reencoded: int = 0
    wrong_ids: int = 0
    first_wrong_ids: str | None = None
    declared_difference: str | None = None
    undeclared_difference: str | None = None
    fault: str | None = None  # set if the files are damaged, or from another text or tokenizer

    @property
    def first_difference(self) -> str | None:
        """The first difference of the most serious kind."""
        return self.first_wrong_ids or self.undeclared_difference or self.declared_difference

    @property
    def passed(self) -> bool:
        """Whether the files are intact and every document matches, apart from any declared loss.

        A lossless tokenizer declares no loss, so its documents must match exactly.
        """
        return not (self.fault or self.wrong_ids) and self.view_equal == self.documents

    def row(self, lossless: bool) -> dict[str, Any]:
        """Return the result as columns of a `roundtrip` table."""
        row = asdict(self) | {"first_difference": self.first_difference, "lossless": lossless}
        del row["declared_difference"], row["undeclared_difference"], row["first_wrong_ids"]
        return row

    def add(self, other: "Roundtrip") -> None:
        """Add the counts of a later result to this one, keeping the earliest of each message."""
        for name in (field.name for field in fields(self)):
            own, later = getattr(self, name), getattr(other, name)
            setattr(self, name, own + later if isinstance(own, int) else own or later)


def difference(where: str, source: str, decoded: str) -> str:
    """Return a message that shows where a decoded text first differs from its source."""
    at = len(os.path.commonprefix([source, decoded]))  # noqa: RUF071
    # NFC and NFD forms look the same, so if that is the difference, combining marks are escaped.
    one, other = (
        unicodedata.normalize("NFD", text[at : at + CONTEXT]) for text in (source, decoded)
    )
    look_alike = len(one) > 1 and one[:2] == other[:2]
    before, after = (_shown(text, at, look_alike) for text in (source, decoded))
    return f"{where}, character {at + 1}: {before} came back as {after}"


def _shown(text: str, at: int, with_marks: bool) -> str:
    """Return the text around index `at`, quoted, with invisible characters escaped.

    `with_marks` also escapes the combining marks of the character at `at`.
    """
    start = max(at - CONTEXT, 0)
    cluster = regex.match(r"\X?", text[at : at + CONTEXT])
    marks = set(regex.findall(r"\p{M}", cluster[0])) if cluster and with_marks else set()
    quoted = repr(text[start : at + CONTEXT])
    return regex.sub(
        r"(\p{Default_Ignorable_Code_Point})|\p{M}",
        lambda char: ascii(char[0])[1:-1] if char[1] or char[0] in marks else char[0],
        quoted,
    )


def note_decoding(
    result: Roundtrip,
    tokenizer: Tokenizer,
    allowed: frozenset[str],
    where: str,
    source: str,
    decoded: str,
) -> bool:
    """Count a decoded document in `result`, and return whether it matches but for declared loss."""
    if decoded == source:
        result.exact += 1
    else:
        expected, got = tokenizer.views(source, decoded, allowed)
        if expected != got:
            result.undeclared_difference = result.undeclared_difference or difference(
                where, expected, got
            )
            return False
        result.declared_difference = result.declared_difference or difference(
            where, source, decoded
        )
    result.view_equal += 1
    return True

"""The text that an extension learns its new pieces from."""

from collections.abc import Sequence
from typing import NamedTuple

from tokgate.text.files import TextFile


class NewText(NamedTuple):
    """The files to learn from, by language, and any parallel dev text for each language.

    With `dev`, the language whose dev text takes the most tokens chooses each new piece. Without
    it, the languages are pooled.
    """

    languages: Sequence[Sequence[TextFile]]
    dev: Sequence[Sequence[str]] = ()  # in blocks of whole lines

    @property
    def files(self) -> list[TextFile]:
        """The files of all the languages."""
        return [file for files in self.languages for file in files]

    @property
    def groups(self) -> Sequence[Sequence[TextFile]]:
        """The groups of files whose pairs are counted separately."""
        return self.languages if self.dev else [self.files]

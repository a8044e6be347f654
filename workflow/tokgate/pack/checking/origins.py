"""Comparing the origins that shards store with those of their source."""

import numpy as np

from tokgate.text.origins import Origins


class OriginsCheck:
    """Compares batches in turn. A file may have been moved, so only its documents identify it."""

    def __init__(self) -> None:
        self._moved_to: dict[str, str] = {}
        self.fault: str | None = None

    def compare(self, stored: Origins, source: Origins) -> None:
        """Note the first difference. Ids are compared if both sides have them."""
        if self.fault or not (stored.files and source.files):
            return
        is_wrong = stored.records != source.records
        if stored.ids and source.ids and stored.ids.data != source.ids.data:
            is_wrong |= np.array(stored.ids.texts(), object) != np.array(source.ids.texts(), object)
        pairs = stored.file_numbers * np.int64(len(source.files)) + source.file_numbers
        for at in np.flatnonzero(np.diff(pairs, prepend=-1)).tolist():
            file = source[at]["file"]
            is_wrong[at] |= self._moved_to.setdefault(stored[at]["file"], file) != file
        if is_wrong.any():
            at = int(is_wrong.argmax())
            self.fault = f"a document's stored origin is {stored[at]}, but it is {source[at]}"

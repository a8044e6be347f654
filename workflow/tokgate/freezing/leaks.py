"""Carrying a frozen tokenizer's leak figures into a later study, which lacks its corpus."""

from collections.abc import Collection, Mapping, Sequence

from tokgate.freezing.record import Frozen
from tokgate.storage.serialization import digest
from tokgate.storage.tables import Row

HeldOutHashes = dict[str, dict[str, str]]  # by split and language


def held_out_hashes(
    splits: Mapping[str, Sequence[Row]], languages: Collection[str]
) -> HeldOutHashes:
    """Hash the dev and eval text of these languages, from the rows of their `parallel` tables."""
    return {
        split: {
            side["language"]: digest(side["texts"])
            for side in sides
            if side["language"] in languages
        }
        for split, sides in splits.items()
    }


def carried_leaks(frozen: Frozen, present: HeldOutHashes) -> tuple[list[Row], list[str]]:
    """Return the leak rows that hold for the present text, and the languages that have none.

    A language's figures carry over only if all its held-out text is what they were counted in.
    """
    unchecked = {
        language
        for split, hashes in present.items()
        for language, own in hashes.items()
        if frozen.held_out.get(split, {}).get(language) != own
    }
    rows = [
        row
        for row in frozen.leaks
        if row["language"] in present.get(row["split"], ()) and row["language"] not in unchecked
    ]
    return rows, sorted(unchecked)

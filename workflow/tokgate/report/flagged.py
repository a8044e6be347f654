"""Summarise vocabulary.parquet for the report: how many pieces have each flag, and which."""

from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from tokgate.analysis.flags import LONG
from tokgate.storage.tables import read_parquet


class Flag(NamedTuple):
    """How the report presents one flag."""

    label: str
    meaning: str
    examples_by: str  # the column whose highest values are shown
    examples: int = 200


FLAGS = {
    "narrow": Flag(
        "Narrow",
        "used again and again, but in very few distinct lines, as boilerplate, names and addresses "
        "are",
        "characters",
    ),
    "long": Flag("Long", f"over {LONG} characters long", "characters"),
    "mixed_scripts": Flag("Mixed scripts", "written in several scripts", "count"),
    "joins_newline": Flag(
        "Joins a newline",
        "a line break together with something that is not whitespace",
        "count",
        20,
    ),
    "partial": Flag("Partial", "several bytes that are not whole characters", "count", 20),
    "unused": Flag(
        "Unused",
        "never produced on the training text, which is usual for a step towards a longer BPE piece",
        "characters",
        20,
    ),
}


class Flagged(NamedTuple):
    """One tokenizer's pieces with one flag."""

    pieces: int
    examples: list[str]


def flagged_pieces(path: Path) -> dict[str, dict[str, Flagged]]:
    """Return the flagged pieces by tokenizer and flag. The table may have millions of rows."""
    with path.open("rb") as file:
        table = read_parquet(file)
    flags = table["flags"].combine_chunks()
    table = table.drop_columns("flags").take(flags.value_parent_indices())
    found: dict[str, dict[str, Flagged]] = {}
    for name, flag in FLAGS.items():
        having = table.filter(pc.equal(flags.flatten(), name))
        for tokenizer in pc.unique(having["tokenizer"]).to_pylist():
            own = having.filter(pc.equal(having["tokenizer"], tokenizer))
            examples = own.sort_by([(flag.examples_by, "descending")])["piece"][: flag.examples]
            found.setdefault(tokenizer, {})[name] = Flagged(len(own), examples.to_pylist())
    return found

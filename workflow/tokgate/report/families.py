"""Collapse the replicates in the result tables, to leave one tokenizer for each family and size."""

from collections.abc import Sequence
from statistics import fmean

from tokgate.analysis.evidence import replicates_of
from tokgate.storage.tables import Row, Tables

_AVERAGED = {"summary": None, "fertility": "language", "domains": "domain"}  # each one's second key
_KEPT_WHOLE = ("gate", "leaks", "premiums", "articles")


def by_family(tables: Tables) -> Tables:
    """Return the tables with the replicates of each family and size combined.

    In `summary`, `fertility` and `domains`, the float columns become means over the replicates.
    `gate`, `leaks`, `premiums` and `articles` are kept whole. Everywhere else, the first replicate
    stands for the rest.
    """
    groups = replicates_of(tables["summary"])
    first_of = {each: name for name, replicates in groups.items() for each in replicates}
    found = {}
    for kind, rows in tables.items():
        if kind in _AVERAGED:
            alike: dict[tuple[str, str | None], list[Row]] = {}
            for row in sorted(rows, key=lambda row: row["tokenizer"] not in groups):
                key = first_of[row["tokenizer"]], row.get(_AVERAGED[kind] or "")
                alike.setdefault(key, []).append(row)
            found[kind] = list(map(_mean, alike.values()))
        elif kind == "mixtures":
            later = {row["corpus"] for row in tables["summary"] if row["tokenizer"] not in groups}
            found[kind] = [row for row in rows if row["corpus"] not in later]
        else:
            found[kind] = [r for r in rows if kind in _KEPT_WHOLE or r["tokenizer"] in groups]
    order = {
        row["tokenizer"]: (row.get("family") or "", row["vocab_size"]) for row in found["summary"]
    }
    if len({family for family, _ in order.values()} - {""}) in range(1, len(order)):
        found["summary"].sort(key=lambda row: order[row["tokenizer"]])  # by size, not as text
    return found


def _mean(rows: Sequence[Row]) -> Row:
    return {
        key: fmean(row[key] for row in rows) if isinstance(value, float) else value
        for key, value in rows[0].items()
    }


def candidates(tables: Tables) -> list[Row]:
    """Return the rows of `choice` to plot.

    A reference's size and cost are so far from the others' that it would flatten their curves.
    """
    imports = (row for row in tables["summary"] if row["flavor"] == "import")
    references = {row["tokenizer"] for row in imports if not row.get("frozen")}
    own = [row for row in tables["choice"] if row["tokenizer"] not in references]
    return own or tables["choice"]

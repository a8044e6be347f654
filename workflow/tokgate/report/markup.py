"""Format a table as CSV, Markdown or LaTeX.

Text from the user is escaped, so that it is never read as a spreadsheet formula or as markup.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tokgate.numerics.statistics import Estimate
from tokgate.report.wording import with_interval


class Compared(NamedTuple):
    """A value, and its relative difference from a baseline's. Either may be missing."""

    value: Estimate | None
    change: Estimate | None


Cell = str | int | float | Estimate | Compared | None


class Table(NamedTuple):
    """A table to publish, independent of its format."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    digits: Sequence[int]  # each column's decimal places, in the formats that round
    notes: Sequence[str] = ()  # sentences to put under it; such a table is set small, for a column
    has_headings: bool = False  # whether LaTeX puts each row's first cell above it, to save width


_ENDS = ["", "_low", "_high"]
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the \\ that ends a row, [ or * would be read as its argument
    "*": "{*}",
    "-": "{-}",  # LaTeX would join two hyphens into a dash
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "é": r"\'e",
}


def as_csv(table: Table) -> str:
    """Format a table as CSV, with numbers unrounded and an interval's ends in their own columns."""
    suffixes = {Estimate: _ENDS, Compared: [*_ENDS, *(f"_change{end}" for end in _ENDS)]}
    kinds = [{type(cell) for cell in column} for column in zip(*table.rows, strict=True)]
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    names = [
        name + end
        for name, own in zip(table.columns, kinds, strict=True)
        for end in next((ends for kind, ends in suffixes.items() if kind in own), [""])
    ]
    for row in names, *table.rows:
        writer.writerow(_not_a_formula(each) for cell in row for each in _flat(cell))
    return file.getvalue()


def _flat(cell: Cell) -> list[object]:
    if isinstance(cell, Compared):
        return [number for part in cell for number in part or (None, None, None)]
    return [*cell] if isinstance(cell, Estimate) else [cell]


def _not_a_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell


def _as_text(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    def shown(cell: Cell, digits: int) -> str:
        if isinstance(cell, Compared):
            return "\n".join(_lines(cell, digits))
        if isinstance(cell, Estimate):
            return "" if cell.value is None else with_interval(*cell, digits)
        if isinstance(cell, float):
            return f"{cell:,.{digits}f}"
        return f"{cell:,}" if isinstance(cell, int) else " ".join((cell or "").split())

    header = [name.replace("_", " ") for name in table.columns]
    rows = [[shown(*each) for each in zip(row, table.digits, strict=True)] for row in table.rows]
    return [list(map(escape, row)) for row in (header, *rows)]


def _lines(cell: Compared, digits: int) -> list[str]:
    """Return the value, the larger side of its interval, and its change, or blanks for them."""
    if cell.value is None:
        return ["–", "", ""]
    (value, low, high), change = cell.value, ""
    margin = "" if low is None or high is None else f"±{max(value - low, high - value):.{digits}f}"
    if cell.change:
        size, least, most = cell.change
        change = f"{size:+.{int(abs(size) < 0.1)}%}".replace("-", "−")
        if least is None or most is None or least <= 0 <= most:
            change = f"({change})"
    return [f"{value:.{digits}f}", margin, change]


def _is_text(table: Table) -> list[bool]:
    return [
        any(isinstance(cell, str) for cell in column) for column in zip(*table.rows, strict=True)
    ]


def as_markdown(table: Table) -> str:
    """Format a table as Markdown, with the numeric columns aligned right."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = _as_text(table, escape)
    rule = ["---" if is_text else "--:" for is_text in _is_text(table)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    lines += ["", escape(" ".join(table.notes))] if table.notes else []
    return "".join(f"{line}\n" for line in lines)


def as_latex(table: Table) -> str:
    """Format a table as a LaTeX `tabular`, which needs the booktabs package."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in text)

    def lines_of(row: Sequence[str]) -> list[str]:
        """Cells of several lines are spread over as many rows."""
        parts = zip_longest(*(cell.rstrip("\n").split("\n") for cell in row[first:]), fillvalue="")
        lines = [" & ".join(part) + r" \\" for part in parts]
        if first and row is not header:
            lines.insert(0, rf"\multicolumn{{{len(sides)}}}{{l}}{{\emph{{{row[0]}}}}} \\")
        return [*lines, r"\addlinespace[2pt]"] if len(lines) > 1 else lines

    (header, *rows), first = _as_text(table, escape), int(table.has_headings)
    sides = "".join("l" if is_text else "r" for is_text in _is_text(table)[first:])
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *lines_of(header), r"\midrule"]
    lines += [*(line for row in rows for line in lines_of(row)), r"\bottomrule", r"\end{tabular}"]
    if table.notes:
        small = r"\begin{minipage}{\columnwidth}\centering\scriptsize\setlength{\tabcolsep}{3pt}"
        notes = r"\par\smallskip\raggedright " + escape(" ".join(table.notes))
        lines = [small, *lines, notes, r"\end{minipage}"]
    return "".join(f"{line}\n" for line in lines)


FORMATS = {"csv": (".csv", as_csv), "markdown": (".md", as_markdown), "latex": (".tex", as_latex)}

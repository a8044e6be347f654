"""The steps that join tables, and draw the report from them."""

from pathlib import Path

from tokgate.steps.step import Workspace, step
from tokgate.storage.tables import concatenate, read_table, write_table


@step(version=1, libraries=("pyarrow",))
def join(work: Workspace, parts: list[Path], tables: list[Path]) -> None:
    """Concatenate tables. The `parts` of each of the `tables` follow those of the one before."""
    count = len(parts) // len(tables)
    for number, table in enumerate(tables):
        own = parts[number * count :][:count]
        if table.stem == "mixtures":
            rows = [{"corpus": path.parent.name, **row} for path in own for row in read_table(path)]
            write_table(table, table.stem, rows)
        elif table.stem == "vocabulary":
            concatenate(own, table)
        else:
            write_table(table, table.stem, [row for path in own for row in read_table(path)])


@step(version=7, libraries=("jinja2", "matplotlib", "pandas"))
def report(work: Workspace, gate: Path, choice: Path, tables: list[Path], page: Path) -> None:
    """Write report.html."""
    from tokgate.report.page import write_page

    write_page([gate, choice, *tables], page)

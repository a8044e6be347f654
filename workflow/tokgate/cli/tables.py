"""The `tables` command, which writes results as tables and figures for publication."""

import glob
from pathlib import Path
from typing import Literal

from tokgate.errors import TokgateError
from tokgate.proofs.verdicts import has_trials, outdated
from tokgate.report.markup import FORMATS
from tokgate.report.publishing import publishable
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import claimed, require_writable

LISTING = ".tokgate-tables"


def tables(
    results: Path = Path("results"),
    /,
    *,
    format: Literal["csv", "markdown", "latex"] = "markdown",
    output: Path | None = None,
    baseline: str | None = None,
    vocab_size: int | None = None,
) -> None:
    """Write a study's tables and figures for a paper.

    Tables have means and 95% confidence intervals. Each figure is written as SVG and as PDF.

    Args:
        results: A study's results folder, or the --output folder of `tokgate compare`.
        format: The tables' format. LaTeX needs the booktabs package.
        output: The folder to write to. Default: `tables` inside the results folder.
        baseline: The family that the main table compares with. Default: the baseline of the first
            contrast, or else the first family.
        vocab_size: The size at which the main table shows each family, or the nearest that it
            has. Default: the largest that is recommended.
    """
    if changes := outdated(results / "gate.parquet"):
        raise TokgateError(f"{results} is out of date, so run the workflow again: {changes[0]}")
    output = output or results / "tables"
    earlier = _earlier_files(output)
    again = [name for name, (suffix, _) in FORMATS.items() if f"choice{suffix}" in earlier]
    with_trials = has_trials(results / "gate.parquet")
    files = publishable(results, {format, *again}, with_trials, baseline, vocab_size)
    with (
        claimed([output], []),
        atomic_folder(output, LISTING, map(glob.escape, earlier)) as scratch,
    ):
        require_writable(output, earlier, map(glob.escape, files))
        for name, data in files.items():
            (scratch / name).write_bytes(data)
        (scratch / LISTING).write_text("".join(f"{name}\n" for name in sorted(files)))
    print(*(output / name for name in sorted(files)), sep="\n")


def _earlier_files(folder: Path) -> list[str]:
    """Return the files that an earlier run of this command wrote to `folder`.

    Each is rewritten or removed, so that a paper cannot include one from an older study.
    """
    listed = (folder / LISTING).read_text().splitlines() if (folder / LISTING).exists() else []
    return [path.name for path in folder.glob("*") if path.name in listed]

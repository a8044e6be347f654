"""Printing results to the terminal: the summary tables, the gate's verdict and extension audits."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.evidence import stored_evidence
from tokgate.analysis.gate import Verdict, checked, failures
from tokgate.errors import abbreviated
from tokgate.report import trials
from tokgate.report.families import by_family
from tokgate.report.flaws import fragment_warnings
from tokgate.report.recommendation import advice, closing_notes, freeze_commands
from tokgate.report.wording import (
    DEFLATED,
    all_caveats,
    coverage_lines,
    failure_line,
    interval,
    interval_notes,
    outcome,
    unk_footnote_mark,
)
from tokgate.storage.tables import Row, Tables, grouped, read_table

MAX_LANGUAGE_COLUMNS = 8
MAX_FAILURES = 20
MAX_CHANGES = 10


def plain_console() -> Console:
    """Return a console that interprets no markup, since names and notes come from the user.

    Lines are not wrapped when the output is not a terminal.
    """
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_table(
    title: str, caption: str, header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1
) -> None:
    """Print a table under its title and caption. The first `names` columns are left-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = plain_console()
    console.print(f"\n{title}", style="bold")
    console.print(caption)
    console.print(table)


def print_verdict(verdict: Verdict) -> None:
    """Print a verdict. The study's gate comes after the summary tables that lie beside it."""
    path, gate, config = verdict.gate, verdict.rows, verdict.config
    if verdict.changes:
        return _print_out_of_date(path, verdict.changes)
    tables = {"gate": gate}
    kinds = "fertility summary domains choice leaks extension trials sentences articles mixtures"
    beside = (path.with_name(f"{kind}.parquet") for kind in kinds.split())
    tables |= {table.stem: read_table(table) for table in beside if table.exists()}
    if not verdict.has_trials:
        tables.pop("trials", None)
    is_study = path.name == "gate.parquet"
    if is_study and tables.keys() >= {"fertility", "summary"}:
        print_tables(tables)
    console = plain_console()
    failed = failures(gate)
    judged = checked(gate).total()
    console.print(f"\nConfig: {config}\n" if config else "\n", end="")
    if config and path.name == "pack_gate.parquet":
        console.print(_study_gate_line(path.with_name("gate.parquet")))
    console.print(*coverage_lines(gate), sep="\n")
    for row in failed[:MAX_FAILURES]:
        console.print(f"FAILED {failure_line(row)}", style="red")
    for check in dict.fromkeys(row["check"] for row in failed if row["check"] in CHECKS):
        console.print(f"How to fix {check}: {CHECKS[check].remedy}")
    for command in freeze_commands(tables, path.parent) if config and is_study else ():
        console.print(
            f"To keep the recommended tokenizer's ids when the text changes: {command}",
            soft_wrap=True,
        )
    if failed:
        console.print(
            f"Gate FAILED: {len(failed)} of {judged} checks. See {path}", style="bold red"
        )
    elif not judged:
        console.print(f"Gate passed, but it had nothing to check. See {path}", style="bold yellow")
    else:
        console.print(f"Gate passed: all {judged} checks. See {path}", style="bold green")
    if not config:
        console.print(
            "This is the stored verdict. The results have no proofs (records of what they were "
            "built from), so tokgate could not check it against the current config, sources and "
            "results."
        )


def _study_gate_line(path: Path) -> str:
    """Return a line with the outcome of the study's gate, to go above the gate of `pack`.

    The gate of `pack` repeats the study's failures for the tokenizers that it packs.
    """
    failed = sorted({row["tokenizer"] for row in failures(read_table(path, "gate"))})
    outcome = f"failed for {abbreviated(failed)}" if failed else "passed"
    return f"The study's gate, {path}, {outcome}. The shards have their own gate:"


def _print_out_of_date(path: Path, changes: Sequence[str]) -> None:
    console = plain_console()
    console.print(f"No verdict: {path} is out of date.", style="bold red")
    for change in changes[:MAX_CHANGES]:
        console.print(f"  {change}", soft_wrap=True)
    if len(changes) > MAX_CHANGES:
        console.print(f"  and {len(changes) - MAX_CHANGES:,} more")
    console.print("Run the workflow again to bring it up to date.")


def print_tables(tables: Tables, *, every_language: bool = False) -> None:
    """Print the summary of a study or a comparison.

    It has tokens per sentence and, where there are any, the domains, contrasts, recommendations and
    trials. Languages outside the study are shown only with `every_language`.
    """
    evidence, tables = stored_evidence(tables), by_family(tables)
    fertility = [row for row in tables["fertility"] if every_language or row["study"]]
    languages = list(dict.fromkeys(row["language"] for row in fertility))
    cells = {(row["tokenizer"], row["language"]): row for row in fertility}
    labels = {
        row["tokenizer"]: row["tokenizer"] + ("" if row["lossless"] else " (lossy)")
        for row in tables["summary"]
    }
    grid = [["tokenizer", *languages, "gini"]]
    for row in tables["summary"]:
        own = [cells[row["tokenizer"], language] for language in languages]
        costs = [f"{cell['tokens_per_sentence']:.1f}{unk_footnote_mark(cell)}" for cell in own]
        grid.append([labels[row["tokenizer"]], *costs, f"{row['gini']:.3f}"])
    if len(languages) > MAX_LANGUAGE_COLUMNS:
        grid = [list(column) for column in zip(*grid, strict=True)]
        grid[0][0] = "language"
    print_table(
        "Tokens per sentence",
        "Lower is cheaper. gini is the inequality between languages, where 0 is equal.",
        grid[0],
        grid[1:],
    )
    if any(map(unk_footnote_mark, fertility)):
        plain_console().print(DEFLATED)
    for row in tables["summary"]:
        if reason := row.get("lossy_reason"):
            plain_console().print(f"{row['tokenizer']} is lossy: {reason}.")
    print_domains(tables.get("domains", []))

    contrasts = [row for row in tables["gate"] if row["check"] == "token_ratio"]
    if len(languages) > MAX_LANGUAGE_COLUMNS:
        languages = []  # with so many languages, show only the contrasts that the gate judged
    contrasts = [r for r in contrasts if r["language"] in languages or r["passed"] is not None]
    if contrasts:
        print_table(
            "Contrasts",
            "The ratio is baseline tokens / candidate tokens. Above 1, the candidate is cheaper.",
            ["baseline", "candidate", "language", "ratio (95% CI)", "gate"],
            [
                [
                    r["baseline"],
                    r["tokenizer"],
                    r["language"],
                    interval(r),
                    outcome(r) or "no limit",
                ]
                for r in contrasts
            ],
            names=3,
        )
        warnings = {
            f"{row['baseline']} against {row['tokenizer']}: {note}": None
            for row in contrasts
            for note in all_caveats([row])
        }
        plain_console().print("\n".join([*warnings, *interval_notes(contrasts)]))
    for line in fragment_warnings(tables):
        plain_console().print(line)
    for each in advice(tables):
        lines = [f"- {line}" for line in (each.margin, *each.details) if line]
        plain_console().print(f"\n{each.headline}", *lines, sep="\n")
    if tables.get("choice"):
        plain_console().print(*closing_notes(tables), sep="\n")
    for rows in grouped(tables.get("trials", []), "trial").values():
        for first, *_ in trials.findings(rows, evidence):
            plain_console().print(f"{trials.title(rows, evidence)}. {first}")


def print_domains(rows: Sequence[Row]) -> None:
    """Print each tokenizer's bytes per token in each domain, if there are any rows."""
    cells: dict[str, list[str]] = {}
    for row in rows:
        cells.setdefault(row["tokenizer"], []).append(
            f"{row['bytes_per_token']:.2f}{unk_footnote_mark(row)}"
        )
    if rows:
        header = ["tokenizer", *dict.fromkeys(row["domain"] for row in rows)]
        print_table(
            "Bytes per token",
            "Measured on each domain's documents. Higher is cheaper.",
            header,
            [[name, *own] for name, own in cells.items()],
        )
    if any(map(unk_footnote_mark, rows)):
        plain_console().print(DEFLATED)


def print_audit(rows: Sequence[Row]) -> None:
    """Print how an extended or adapted tokenizer compares with its base on each text."""
    print_table(
        "Audit: the given text, before and after the vocabulary change",
        "Fewer tokens is better. drift is the share of texts that are now tokenized differently.",
        ["text", "tokens before", "after", "<unk> before", "after", "new pieces used", "drift"],
        [
            [row["language"]]
            + [
                f"{row[f'{what}_{when}']:,}"
                for what in ("tokens", "unk")
                for when in ("before", "after")
            ]
            + [f"{row['new_pieces_used']:,}", f"{row['drift']:.1%}"]
            for row in rows
        ],
    )
    if rows:
        first = rows[0]
        print(f"{first['unreachable_pieces']} of {first['new_pieces']} new pieces are unreachable")


def print_scores(rows: Sequence[Row]) -> None:
    """Print each model's bits per byte on each text, and its change from the first model's."""
    lines = []
    for row in (row for own in grouped(rows, "text").values() for row in own):
        counts = f"{row['bytes']:,}", f"{row['tokens']:,}", f"{row['bits_per_byte']:.3f}"
        change = f"{row['change']:+.1%}" if "change" in row else ""
        if row.get("change_low") is not None:
            change += f" ({row['change_low']:+.1%} to {row['change_high']:+.1%})"
        lines.append([row["text"], row["model"], *counts, change])
    print_table(
        "Bits per byte",
        "Lower is better. The change is from the first model, on the same documents.",
        ["text", "model", "bytes", "tokens", "bits per byte", "change (95% CI)"],
        lines,
        names=2,
    )


def print_fit(
    rows: Sequence[Row], method: str | None, added_parameters: int, worse: Mapping[str, float]
) -> None:
    """Print the bits per byte before and after `adapt --fit`, and how the fit ended.

    `worse` has the texts on which the loss exceeds the original's, with the share by which it does.
    """
    models = [name for name in ("original", "unfitted", "fitted") if name in rows[0]]
    print_table(
        "Bits per byte, on samples of text that the embeddings were not fitted to",
        "Lower is better. Text that helped to choose the pieces scores better than other text "
        "would. So judge the new language by an --eval file, and not by the input.",
        ["text", "bytes", *models],
        [[row["text"], f"{row['bytes']:,}", *(f"{row[m]:.3f}" for m in models)] for row in rows],
    )
    if method:
        print(f"The new embeddings come from {method}.")
    else:
        print("Every fit was rejected, so the new embeddings are only averages.")
    if added_parameters:
        print(
            "The input and output embeddings are no longer tied, which adds "
            f"{added_parameters:,} parameters."
        )
    if worse:
        texts = ", ".join(f"{name} by {share:.1%}" for name, share in worse.items())
        print(f"The model is worse than the original on {texts}.")
    print(
        "Only the texts in this table were checked. If the model must keep another language, add "
        "it to --protect. One in the same script as the input is most at risk."
    )

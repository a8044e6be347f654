"""Render report.html, a single self-contained page that is built from the Parquet results alone."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.evidence import stored_evidence
from tokgate.analysis.gate import checked, failures
from tokgate.analysis.vocabulary import BYTE, MIXED, PARTIAL, SPECIAL, SYMBOL
from tokgate.corpus.warnings import corpus_warnings
from tokgate.flavors.registry import FLAVORS
from tokgate.pack.datasets.blend import MANY_EPOCHS
from tokgate.report import figures, trials, wording
from tokgate.report.families import by_family
from tokgate.report.figures import RatioScale
from tokgate.report.recommendation import advice, closing_notes, freeze_commands
from tokgate.storage.atomic import write_atomic
from tokgate.storage.schemas import SCHEMAS
from tokgate.storage.tables import Row, Tables, folder_of, grouped, read_table

PAGE = "report.html"
FEW_LANGUAGES = 12  # a list of up to this many rows is shown in full, without a collapsed part
MAX_SCRIPTS = 7
SPACELESS_CHARS_PER_WORD = 12
_UNSEEN = re.compile("([\udc80-\udcff]+|[\0-\x1f]+)")


def write_page(paths: Iterable[Path], page: Path) -> None:
    """Write the report for the Parquet files at `paths`, each of which is named after its table.

    Sections whose table is missing are left out.
    """
    tables: Tables = {kind: [] for kind in SCHEMAS}
    tables |= {path.stem: read_table(path) for path in paths if path.stem in SCHEMAS}
    environment = Environment(
        loader=PackageLoader("tokgate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: dict[str, Any] = {"grouped": grouped, "token_parts": token_parts, "shade": shade}
    helpers["folder_of"] = folder_of
    environment.globals |= helpers | {"is_rtl": is_rtl, "wording": wording, "figures": figures}
    replicates = max(row["replicate"] or 1 for row in tables["summary"])
    evidence, tables = stored_evidence(tables), by_family(tables)
    fertility, gate = tables["fertility"], tables["gate"]
    first = [row for row in fertility if row["tokenizer"] == fertility[0]["tokenizer"]]
    html = environment.get_template("page.html").render(
        tables,
        advice=advice(tables["choice"]),
        closing_notes=closing_notes(tables),
        freeze_commands=freeze_commands(tables),
        replicates=replicates,
        doubts=_doubts(tables["mixtures"], replicates > 1),
        flavors=_flavors(tables["summary"]),
        scale=RatioScale.of([row for row in gate if row["check"] == "token_ratio"]),
        trial_words=trials,
        evidence=evidence,
        checks=CHECKS,
        failed=failures(gate),
        judged=checked(gate).total(),
        many_epochs=MANY_EPOCHS,
        few=FEW_LANGUAGES,
        languages=[row["language"] for row in first],
        study=[row["language"] for row in first if row["study"]],
        spaceless={r["language"] for r in first if r["chars_per_word"] > SPACELESS_CHARS_PER_WORD},
        lossy={row["tokenizer"] for row in tables["summary"] if not row["lossless"]},
        cells={(row["tokenizer"], row["language"]): row for row in fertility},
        scripts=_script_grid(tables["allocation"]),
    )
    write_atomic(page, html.encode())


def _flavors(summary: Sequence[Row]) -> dict[str, tuple[str, list[str]]]:
    """Return each flavor's description, the first line of its docstring, and its families."""
    return {
        flavor: (
            (FLAVORS[flavor].__doc__ or "").partition("\n")[0].replace("`", ""),
            [*dict.fromkeys(row["family"] or row["tokenizer"] for row in rows)],
        )
        for flavor, rows in grouped(summary, "flavor").items()
        if flavor in FLAVORS
    }


def _doubts(mixtures: Sequence[Row], replicated: bool) -> list[str]:
    return [
        f"Corpus {corpus}: {warning}."
        for corpus, rows in grouped(mixtures, "corpus").items()
        for warning in corpus_warnings(rows, replicated)
    ]


def shade(parity: float) -> str:
    """Return the CSS background colour for a parity: blue below 1, and orange above.

    The colour reaches full strength at a factor of three in either direction.
    """
    strength = min(abs(math.log(parity)) / math.log(3), 1) ** 0.7
    return f"rgb({'230 140 0' if parity > 1 else '86 170 233'} / {strength:.2f})"


def is_rtl(text: str) -> bool:
    """Return whether `text` has more right-to-left characters than left-to-right ones."""
    directions = [unicodedata.bidirectional(char) for char in text]
    return directions.count("R") + directions.count("AL") > directions.count("L")


def token_parts(piece: bytes) -> list[tuple[bool, str]]:
    """Split a token's bytes for display, into runs of (whether it is an escape code, its text).

    Control characters are shown as escapes, and the bytes of incomplete characters in hexadecimal.
    """
    runs = _UNSEEN.split(piece.decode(errors="surrogateescape"))
    return [(True, _code(run)) if at % 2 else (False, run) for at, run in enumerate(runs) if run]


def _code(run: str) -> str:
    if run.isascii():
        return repr(run)[1:-1]
    return run.encode(errors="surrogateescape").hex(" ").upper()


def _script_grid(allocation: Sequence[Row]) -> dict[str, Any]:
    """Return the data for the table of pieces by script.

    The scripts that take the largest share of some vocabulary get their own columns, and the rest
    are summed.
    """
    folded = {BYTE: "bytes", PARTIAL: "bytes", SYMBOL: "symbols", SPECIAL: "other", MIXED: "other"}
    rows = pd.DataFrame(allocation)
    sizes = rows.groupby("tokenizer", sort=False)["pieces"].sum()
    rows["share"] = rows["pieces"] / rows["tokenizer"].map(sizes)
    by_share = rows.sort_values("share", ascending=False, kind="stable")["script"]
    shown = list(by_share[~by_share.isin(list(folded))].unique()[:MAX_SCRIPTS])
    columns = [*shown, "symbols", "bytes", "other"]
    rows["column"] = rows["script"].map(folded | {name: name for name in shown}).fillna("other")

    def pivot(values: str) -> Any:
        table = rows.pivot_table(values, "tokenizer", "column", aggfunc="sum", fill_value=0)
        return table.reindex(index=sizes.index, columns=columns, fill_value=0)

    pieces, long = pivot("pieces"), pivot("multi_char_pieces")
    return {
        "columns": columns,
        "long": long.to_dict("index"),
        "single": (pieces - long).to_dict("index"),
        "sizes": sizes.to_dict(),
        "widest": pieces.div(sizes, axis="index").max().replace(0, 1).to_dict(),
    }

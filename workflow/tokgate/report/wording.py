"""Labels for the metrics, and functions that put the gate's rows into words."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.choice import MAX_UNKNOWN_SHARE
from tokgate.analysis.evidence import INTERVAL_NOTE, REPLICATED_NOTE
from tokgate.analysis.gate import NOT_CHECKED, checked
from tokgate.errors import abbreviated
from tokgate.storage.tables import Row, grouped

MAX_NAMES = 8
DEFLATED = (
    f"* Over {MAX_UNKNOWN_SHARE:.0%} of these tokens are <unk>, so the tokenizer looks cheaper "
    "than it is."
)

# The gate stores a short note on what an interval covers. These are the same notes for display.
_INTERVAL_SENTENCES = {
    INTERVAL_NOTE: "The confidence intervals reflect the choice of eval sentences, but not the "
    "random sample of the training corpus.",
    REPLICATED_NOTE: "The confidence intervals reflect both the choice of eval sentences and the "
    "random sample of the training corpus.",
}

# The summary table's columns: label, format and one-line definition.
SUMMARY_COLUMNS = {
    "tokens_per_sentence": (
        "Tokens per sentence",
        "{:.1f}",
        "the mean over the study's languages, and lower is cheaper",
    ),
    "gini": (
        "Gini",
        "{:.3f}",
        "the Gini coefficient of the languages' token counts: 0 means equal, and lower is fairer",
    ),
    "worst_over_best": (
        "Worst / best",
        "{:.2f}",
        "the token count of the most expensive language divided by that of the cheapest",
    ),
    "vocab_size": ("Vocabulary size", "{:,}", "the number of pieces"),
    "vocab_used": (
        "Vocabulary used",
        "{:.0%}",
        "the share of the pieces that occur in the eval text",
    ),
    "unreachable_pieces": (
        "Unreachable",
        "{:,}",
        "the number of pieces whose own text is encoded as other pieces, and fewer is better",
    ),
    "renyi_efficiency": (
        "Rényi efficiency",
        "{:.3f}",
        "a measure of how evenly the pieces are used (α = 2.5), where 1 means equally often",
    ),
}
LANGUAGE_MEASURES = {
    "tokens_per_sentence": (
        "Tokens per sentence",
        "{:.1f}",
        "The mean number of tokens in a sentence. All languages have the same content, so lower "
        "is cheaper.",
    ),
    "bytes_per_token": (
        "Bytes per token",
        "{:.2f}",
        "The UTF-8 bytes of the text divided by its tokens. Higher means better compression.",
    ),
    "tokens_per_word": (
        "Tokens per word",
        "{:.2f}",
        "The number of tokens per whitespace-separated word, also called fertility. Lower is "
        "better. It means little for languages that are written without spaces (marked †), such "
        "as Chinese and Thai, so compare tokens per sentence for those.",
    ),
    "single_char_share": (
        "Single-character tokens",
        "{:.0%}",
        "The share of tokens that are a single character. A high share means that the vocabulary "
        "has few longer pieces for the language.",
    ),
    "split_char_share": (
        "Split characters",
        "{:.1%}",
        "The share of characters whose bytes are split across several tokens. Lower is better.",
    ),
    "unk_rate": (
        "Unknown tokens",
        "{:.2%}",
        "The share of tokens that are <unk>. The text behind such a token is lost, so lower is "
        "better.",
    ),
}


def unk_footnote_mark(fertility: Row) -> str:
    """Return a footnote's `*` if so many tokens are <unk> that the row's token count is too low."""
    return "*" if fertility["unk_rate"] > MAX_UNKNOWN_SHARE else ""


def with_interval(value: float, low: float | None, high: float | None, digits: int) -> str:
    """Format a value and its interval, if it has one, as in `1.25 (1.20–1.31)`."""
    ends = "" if low is None else f" ({low:.{digits}f}–{high:.{digits}f})"
    return f"{value:.{digits}f}{ends}"


def interval(row: Row) -> str:
    """Format the value and interval of a gate row, with the precision that suits its check."""
    digits = 3 if row["check"] in ("gini", "loss_ratio") else 2
    return with_interval(row["value"], row["ci_low"], row["ci_high"], digits)


def interval_notes(rows: Iterable[Row]) -> list[str]:
    """Return the distinct sentences that say which sources of noise these rows' intervals cover."""
    notes = dict.fromkeys(row.get("interval_note") for row in rows)
    return [_INTERVAL_SENTENCES[note] for note in notes if note]


def character(char: str) -> str:
    """Return a character for display, or its code point if it is invisible or a combining mark."""
    return char if unicodedata.category(char)[0] not in "CZM" else f"U+{ord(char):04X}"


def outcome(row: Row) -> str:
    """Return a contrast's verdict with its minimum ratio, or "" if the row was not judged."""
    if row["passed"] is None:
        return ""
    return f"{'passed' if row['passed'] else 'FAILED'} (≥ {row['threshold']:g})"


def caveats(row: Row) -> str:
    """Return a gate row's note, without the part that says what its interval covers."""
    return "; ".join(all_caveats([row]))


def all_caveats(rows: Iterable[Row]) -> list[str]:
    """Return the distinct caveats of these gate rows, in order of first appearance."""
    each = ([row["note"]] if row.get("caveats") is None else row["caveats"] for row in rows)
    return list(dict.fromkeys(note for notes in each for note in notes if note))


def visible(difference: str) -> str:
    """Make the spaces visible within the two quoted texts of a roundtrip's `first_difference`.

    Each quotation is also wrapped in Unicode directional isolates, so that right-to-left text does
    not reorder the line.
    """
    quoted = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
    return re.sub(quoted, lambda text: "\u2068" + text[0].replace(" ", "␣") + "\u2069", difference)


def failure_line(row: Row) -> str:
    """Describe a failed gate row in one line: the check, its subject, its value and its limit."""
    subject = row["tokenizer"] + (f" against {row['baseline']}" if row["baseline"] else "")
    where = ", ".join(filter(None, [subject, row["dataset"], row.get("source"), row["language"]]))
    if row["check"] == "runtime":
        return f"runtime ({where}): it has no exact export to {row['note']}"
    value = f"{row['value']:.6g}" if row["ci_low"] is None else interval(row)
    # A stored gate may have a check that a later version of tokgate added.
    needs = CHECKS[row["check"]].comparison if row["check"] in CHECKS else "to meet its limit of"
    if row["check"] in ("parity", "gini") and row["value"] <= row["threshold"]:
        needs = "an upper confidence bound of at most"
    line = f"{row['check']} ({where}): the value is {value}, but the check needs {needs}"
    notes = [f"{line} {row['threshold']:g}", caveats(row)]
    family, _, size = row["tokenizer"].rpartition("@")
    if row["baseline"] and family and size.isdigit() and row["check"] != "anchor_drift":
        notes.append(
            f"this is the size {size}, and a contrast that names the family {family} judges all "
            f"its sizes, so to judge only one, write `candidate: {family}@SIZE`"
        )
    return "; ".join(filter(None, notes))


def not_checked_lines(gate: Sequence[Row]) -> Iterator[str]:
    """Yield a line for each thing that the gate did not check."""
    for note, rows in grouped((r for r in gate if r["check"] == NOT_CHECKED), "note").items():
        names = [name for row in rows for name in (row["tokenizer"], row["dataset"]) if name]
        subject = f" for {abbreviated(names, MAX_NAMES)}" if names else ""
        yield f"Not checked{subject}: {note}."


def coverage_lines(gate: Sequence[Row]) -> list[str]:
    """Return lines that count the judged rows of each check, and then say what was not checked."""
    counts = ", ".join(f"{check} ({count})" for check, count in checked(gate).items())
    lines = [f"Checks run: {counts or 'none'}.", *not_checked_lines(gate)]
    for row in (row for row in gate if row["check"] == "removal"):
        lines.append(f"Removal from {row['dataset']} ({row['tokenizer']}): {row['note']}.")
    excepted = (r for r in gate if r["check"] == "runtime" and r["passed"] and r.get("caveats"))
    for note, rows in grouped(excepted, "note").items():
        names = [row["tokenizer"] for row in rows]
        lines.append(f"Known exception for {abbreviated(names, MAX_NAMES)} in {note}.")
    return lines

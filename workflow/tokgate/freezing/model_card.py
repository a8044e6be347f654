"""The model card of a frozen tokenizer: its settings, its corpus and what each language pays."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from tokgate.analysis.gate import checked
from tokgate.freezing.record import Frozen
from tokgate.report.wording import LANGUAGE_MEASURES, not_checked_lines
from tokgate.storage.tables import Row

_COSTS = ("tokens_per_sentence", "bytes_per_token", "tokens_per_word", "unk_rate")


def model_card(
    frozen: Frozen, meta: Mapping[str, Any], summary: Row, fertility: Sequence[Row]
) -> str:
    """Return the card as Markdown. `meta` is the tokenizer's meta.json."""
    loss = "lossless" if summary["lossless"] else f"lossy: {_plain(summary['lossy_reason'])}"
    checks = ", ".join(f"`{name}`" for name in checked(frozen.gate)) or "none"
    settings = {"flavor": meta["flavor"], **meta["settings"]}
    sections = [
        f"# {_plain(frozen.name)}",
        f"This tokenizer has {summary['vocab_size']:,} pieces, and is {loss}. It passed these "
        f"checks of its tokgate study: {checks}.",
        "It is frozen, so `tokgate.load` refuses this folder if any of the tokenizer's files "
        "changes. You may edit this page. `tokgate export` converts it for transformers.",
        *map(_plain, not_checked_lines(frozen.gate)),
        "## Settings",
        textwrap.indent(yaml.safe_dump(settings, allow_unicode=True).rstrip(), "    "),
    ]
    if corpus := [row for row in frozen.corpus if row["bytes"]]:
        total = sum(row["bytes"] for row in corpus)
        rows = ([r["language"], f"{r['bytes']:,}", f"{r['bytes'] / total:.1%}"] for r in corpus)
        title = "Corpus of the added pieces" if "base" in settings else "Training corpus"
        sections += [f"## {title}", _table(["Language", "Bytes", "Share"], rows)]
    costs = (
        [row["language"], f"{row['parity']:.2f}"]
        + [LANGUAGE_MEASURES[cost][1].format(row[cost]) for cost in _COSTS]
        for row in fertility
    )
    sections += [
        "## Cost by language",
        f"These were measured on {fertility[0]['sentences']:,} parallel sentences. Parity is a "
        f"language's token count divided by that of {_plain(fertility[0]['language'])}. The Gini "
        f"coefficient of the study's languages is {summary['gini']:.3f}, where 0 means equal.",
        _table(["Language", "Parity", *(LANGUAGE_MEASURES[cost][0] for cost in _COSTS)], costs),
    ]
    return "\n\n".join(sections) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of names and then numbers."""
    rule = ["---", *["--:"] * (len(header) - 1)]
    body = ([_plain(name), *numbers] for name, *numbers in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def _plain(text: str) -> str:
    """Escape what Markdown would take for markup."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(text.split()))

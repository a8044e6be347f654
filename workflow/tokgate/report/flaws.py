"""Say what is wrong with a tokenizer, and which setting mends it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tokgate.analysis.evidence import WITH_ALPHABETS
from tokgate.errors import abbreviated
from tokgate.storage.tables import Row, Tables

if TYPE_CHECKING:
    from tokgate.report.flagged import Flagged  # it loads pyarrow.compute, which is slow

MANY_FRAGMENTS = 0.05  # as a share of a language's tokens
UNFAIR = 1.5  # the most expensive language's tokens divided by the cheapest one's
EXAMPLES, SHOWN = 3, 24  # so many pieces, and so many characters of each
_LOSSLESS = "`bpe`, `pa` and `unigram` lose nothing with their default settings."
_TRAIN_WHOLE = (
    "Train `bpe` or `pa` with `whole_characters`, the default, or extend one that was so trained."
)
_BYTE_LEVEL = ("bpe", "pa")
_CONSTRAINED = (*_BYTE_LEVEL, "pa_unigram", "extend")


class Flaw(NamedTuple):
    """One thing that is wrong, as two sentences."""

    fault: str
    remedy: str
    examples: Sequence[str] = ()  # pieces


def flaws_of(name: str, tables: Tables, flagged: Mapping[str, "Flagged"]) -> list[Flaw]:
    """Return a tokenizer's flaws, the gravest first. Replicates are combined in `tables`."""
    [summary] = [row for row in tables["summary"] if row["tokenizer"] == name]
    found = []
    if not summary["lossless"]:
        reason = summary.get("lossy_reason") or "not every text decodes back"
        found.append(Flaw(f"It is lossy: {reason}.", _LOSSLESS))
    found += filter(None, [fragments(summary, tables["fertility"])])
    found += _unserved([row for row in tables.get("runtimes", []) if row["tokenizer"] == name])
    found += _odd_pieces(summary["flavor"], flagged)
    if summary["worst_over_best"] >= UNFAIR:
        found.append(_unfair(summary, tables["fertility"]))
    return found


def fragment_warnings(tables: Tables) -> Iterator[str]:
    """Yield a line for each remedy, which names the tokenizers that need it."""
    by_remedy: dict[str, list[str]] = {}
    for row in tables["summary"]:
        if shares := _fragment_shares(row, tables["fertility"]):
            by_remedy.setdefault(_against_fragments(row), []).append(
                f"{row['tokenizer']} ({abbreviated(shares, 2)})"
            )
    for remedy, names in by_remedy.items():
        listed = abbreviated(names, 8)
        yield f"These tokenizers give many fragments of characters: {listed}. {remedy}"


def fragments(summary: Row, fertility: Sequence[Row]) -> Flaw | None:
    """Return the flaw of a tokenizer that cuts many characters apart, or None."""
    if not (shares := _fragment_shares(summary, fertility)):
        return None
    fault = f"Many of its tokens are fragments of characters: {abbreviated(shares, 4)}."
    return Flaw(fault, _against_fragments(summary))


def _fragment_shares(summary: Row, fertility: Sequence[Row]) -> list[str]:
    own = (r for r in fertility if r["tokenizer"] == summary["tokenizer"] and r["study"])
    many = [row for row in own if row["byte_token_share"] >= MANY_FRAGMENTS]
    many.sort(key=lambda row: -row["byte_token_share"])
    return [f"{row['byte_token_share']:.0%} in {row['language']}" for row in many]


def _against_fragments(summary: Row) -> str:
    flavor = summary["flavor"]
    if summary.get("whole_characters") is False:
        return "Set `whole_characters: true`." if flavor in _BYTE_LEVEL else _TRAIN_WHOLE
    if flavor in _BYTE_LEVEL:
        return (
            "`whole_characters` is on, but many characters have no piece: add text in those "
            "languages, or raise `vocab_size`."
        )
    if flavor in WITH_ALPHABETS:
        return (
            "Many characters have no piece: add text in those languages, or raise "
            "`character_coverage`."
        )
    return "Many characters have no piece: add pieces for those languages with `flavor: extend`."


def _unserved(runtimes: Sequence[Row]) -> Iterator[Flaw]:
    """tiktoken is left out, since no trainer or server needs it."""
    for row in runtimes:
        if not row["exact"] and row["runtime"] != "tiktoken":
            reason, _, remedy = row["note"].partition("; ")
            reason = reason.rpartition("ids, because ")[2]
            remedy = f"{remedy}." if remedy else "Choose another tokenizer if you need it there."
            yield Flaw(f"It cannot run in {row['runtime']} with the same ids: {reason}.", remedy)


def _odd_pieces(flavor: str, flagged: Mapping[str, "Flagged"]) -> Iterator[Flaw]:
    kinds = {
        "narrow": ("from very few lines, and may be names or boilerplate", "forbid"),
        "long": ("very long", "max_piece_length"),
    }
    for flag, (what, key) in kinds.items():
        if found := flagged.get(flag):
            remedy = f"`{key}` rules out any that you do not want"
            if flavor not in _CONSTRAINED:
                remedy += ", in `bpe`, `pa` and Unigram with `engine: native`"
            count = "One piece is" if found.pieces == 1 else f"{found.pieces:,} pieces are"
            examples = [
                text[:SHOWN] + "…" * (len(text) > SHOWN) for text in found.examples[:EXAMPLES]
            ]
            yield Flaw(f"{count} {what}.", f"{remedy}.", examples)


def _unfair(summary: Row, fertility: Sequence[Row]) -> Flaw:
    own = [r for r in fertility if r["tokenizer"] == summary["tokenizer"] and r["study"]]
    best, *_, worst = sorted(own, key=lambda row: row["tokens_per_sentence"])
    ratio = worst["tokens_per_sentence"] / best["tokens_per_sentence"]
    remedy = "`flavor: pa` or `pa_unigram` evens out the languages."
    if summary["flavor"] in ("pa", "pa_unigram"):
        remedy = f"Give {worst['language']} more text, or raise `vocab_size`."
    elif summary["flavor"] in ("extend", "import"):
        remedy = f"Add pieces for {worst['language']} with `flavor: extend`."
    return Flaw(
        f"It needs {ratio:.1f} times as many tokens for {worst['language']} as for "
        f"{best['language']}.",
        remedy,
    )

"""The checks that make up the gate, and the decorator that registers them.

A check is a function that yields rows of gate.parquet. A row with a `threshold` is judged, and says
whether it `passed`. A row without one is only informational.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from tokgate.analysis.evidence import FEW_NOTE, UNEQUAL, Evidence
from tokgate.analysis.losses import TrialLosses
from tokgate.errors import TokgateError
from tokgate.numerics.statistics import Estimate
from tokgate.settings.fields import Positive, Share
from tokgate.settings.stages import Contrast
from tokgate.storage.tables import Row, grouped

HIGH_END_NOTE = "with replicates, the limit applies to the upper end of the confidence interval"
LOSSY_NOTE = "the model's loss is not comparable, because a tokenizer is lossy"
BIGRAM_NOTE = "a bigram's loss is not comparable between vocabulary sizes"
DEFLATED_NOTE = (
    "the candidate produces more <unk> tokens than the baseline, so it looks cheaper than it is"
)


class Limit(NamedTuple):
    """A check's configurable threshold, which becomes a key under `gate` in the config.

    With `skips_imports`, the limit does not apply to imported tokenizers, unless the study has no
    others.
    """

    key: str
    type: Any
    unused_because: str = "nothing was measured for it"  # reported if the limit judged nothing
    skips_imports: bool = False


Rows = Callable[[Evidence, float | None], Iterator[Row]]  # its second argument is the limit's value


@dataclass(frozen=True)
class Check:
    """A registered check: the function that yields its rows, and the advice for a failure."""

    rows: Rows
    remedy: str
    limit: Limit | None = None
    comparison: str = "at most"  # how a value has to compare with its threshold, in words
    version: int = 1  # raise this when its rows change, so that stored gates are judged again


CHECKS: dict[str, Check] = {}  # in the order of their rows in the gate


def check(**facts: Any) -> Callable[[Rows], Rows]:
    """Return a decorator that registers a function as a check, with these fields of `Check`.

    The check takes the function's name.
    """

    def register(rows: Rows) -> Rows:
        if rows.__name__ in CHECKS:
            raise TypeError(f"two checks are named {rows.__name__}")
        CHECKS[rows.__name__] = Check(rows, **facts)
        return rows

    return register


def _judged(row: Row, threshold: float | None, passed: bool, informational: bool = False) -> Row:
    """Add the threshold and the outcome to a row, unless it has none or is `informational`."""
    return (
        row
        if threshold is None or informational
        else row | {"threshold": threshold, "passed": passed}
    )


def _notes(caveats: list[str], on_interval: str) -> Row:
    """Return the columns that qualify an estimate. Having no interval is a caveat too."""
    note = "; ".join([*caveats, on_interval])
    if on_interval == FEW_NOTE:
        return {"note": note, "caveats": [*caveats, on_interval]}
    return {"note": note, "caveats": caveats, "interval_note": on_interval}


def _at_most(row: Row, limit: float | None, informational: bool = False) -> Row:
    return _judged(row, limit, limit is not None and row["value"] <= limit, informational)


@check(
    comparison="exactly",
    remedy="The stored tokenizer does not have the vocabulary size that the config asks for. "
    "Delete its folder and run again.",
)
def vocab_size(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check that each tokenizer has exactly the vocabulary size that the config asked for."""
    for name, found in evidence.summary.items():
        size, wanted = found["vocab_size"], evidence.sizes.get(name)
        yield _judged({"tokenizer": name, "value": size}, wanted, size == wanted)


@check(
    comparison="exactly",
    remedy="Do not train on these shards. The tokenizer loses text, so change its settings to make "
    "it lossless, or leave it out of the dataset's `tokenizers`.",
    version=4,
)
def roundtrip(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check that every packed document decodes back to its source, apart from any declared loss.

    That holds whoever made the tokenizer. Ids other than those that its library gives fail too.
    """
    for found in evidence.tables.get("roundtrip", []):
        wrong_ids = found.get("wrong_ids") or 0
        same = found["exact" if found["lossless"] else "view_equal"] - wrong_ids
        intact = same == found["documents"]
        row = {key: found.get(key) for key in ("tokenizer", "dataset", "source", "language")}
        row["value"] = same / max(found["documents"], 1)
        notes = [None if intact else found["first_difference"]]
        if not found["lossless"]:
            notes.append("the tokenizer is lossy, so its known losses were allowed for")
        row["note"] = "; ".join(filter(None, notes)) or None
        yield _judged(row, 1.0, intact)


@check(remedy="Pack the dataset again with `--forcerun part`, and report this as a bug.")
def accounting(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check that each record was packed or is in dropped.parquet, unless there is a sample."""
    for found in evidence.tables.get("roundtrip", []):
        if (read := found.get("records_read")) is not None:
            packed, dropped = found["records_packed"], found["records_dropped"]
            row = {key: found.get(key) for key in ("tokenizer", "dataset", "source", "language")}
            row["note"] = f"{read:,} records read, {packed:,} packed and {dropped:,} dropped"
            yield _at_most(row | {"value": abs(read - packed - dropped)}, 0)


@check(remedy="The list changed while the dataset was being packed. Run again.")
def removal(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check, from the shards' origins, that no document that `remove` lists is left."""
    rows = (
        row for row in evidence.tables.get("roundtrip", []) if row.get("listed_ids") is not None
    )
    for (dataset, tokenizer), own in grouped(rows, "dataset", "tokenizer").items():
        listed, unmatched = own[0]["listed_ids"], own[0]["unmatched_ids"]
        note = f"{listed:,} ids are listed, of which {unmatched:,} matched nothing"
        row = {"dataset": dataset, "tokenizer": tokenizer, "note": note}
        yield _at_most(row | {"value": sum(each["listed_documents"] for each in own)}, 0)


@check(
    limit=Limit("max_unk_rate", Share, skips_imports=True),
    remedy="Add this language to the training corpus, extend the tokenizer with it, or use byte "
    "fallback.",
)
def unk_rate(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check each tokenizer's share of <unk> tokens in each of the study's languages."""
    for (name, language), own in evidence.counts.items():
        value = sum(own["unks"]) / sum(own["tokens"])
        row = {"tokenizer": name, "language": language, "value": value}
        yield _at_most(row, limit, informational=not own["study"])


@check(
    limit=Limit("max_byte_token_share", Share, skips_imports=True),
    remedy="For `bpe` and `pa`, leave `whole_characters` true. Otherwise give this language "
    "more training text, and raise `vocab_size`, a SentencePiece model's `character_coverage`, or "
    "an extension's `add`.",
)
def byte_token_share(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check the share of each language's tokens that are bytes or fragments of characters."""
    for found in evidence.tables.get("fertility", []):
        row = {"tokenizer": found["tokenizer"], "language": found["language"]}
        row["value"] = found["byte_token_share"]
        yield _at_most(row, limit, informational=not found["study"])


@check(
    limit=Limit(
        "max_parity", Positive, "the study has only the anchor language", skips_imports=True
    ),
    remedy="Give this language a larger share of the corpus, or try a larger vocabulary or "
    "parity-aware BPE (`flavor: pa`). If the tokenizer is already `pa`, a language may have run "
    "out of pairs to merge; then add text, or use a smaller vocabulary.",
    version=2,
)
def parity(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check the ratio of each language's token count to the anchor's, on the same sentences."""
    for name in evidence.replicates:
        anchor = evidence.totals(name, evidence.anchor)
        for language, studied in evidence.languages.items():
            ratio = evidence.bootstrap.ratio(evidence.totals(name, language), anchor)
            informational = not studied or language == evidence.anchor
            yield {"language": language} | _within(evidence, name, ratio, limit, informational)


@check(
    limit=Limit("max_gini", Share, skips_imports=True),
    remedy="Give the most expensive languages a larger share of the corpus, or try parity-aware "
    "BPE (`flavor: pa`) or parity-aware Unigram (`flavor: pa_unigram`).",
)
def gini(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check the Gini coefficient of the token counts of the study's languages."""
    for name in evidence.replicates:
        yield _within(evidence, name, evidence.gini(name), limit)


def _within(
    evidence: Evidence, name: str, found: Estimate, limit: float | None, informational: bool = False
) -> Row:
    """Judge an estimate: by its interval's high end with replicates, and otherwise by its value."""
    judged = found.ci_high if len(evidence.replicates[name]) > 1 else found.value
    passed = limit is not None and judged is not None and judged <= limit
    is_borderline = limit is not None and not (informational or passed) and found.value <= limit
    notes = _notes([HIGH_END_NOTE] if is_borderline else [], evidence.interval_note(name))
    row = {"tokenizer": name, **notes, **found._asdict()}
    return _judged(row, limit, passed, informational)


@check(
    comparison="a lower confidence bound of at least",
    remedy="The results do not show that the candidate saves enough tokens. Give this language "
    "more training text or a larger vocabulary. If only the lower end of the confidence interval "
    "is below the limit, add eval sentences or replicates.",
    version=2,
)
def token_ratio(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check each contrast's ratio of the baseline's tokens to the candidate's, in each language.

    The low end of the interval must reach the contrast's own `min_ratio`, and the candidate must
    not have more <unk> tokens than the baseline.
    """
    for contrast in evidence.contrasts:
        yield from _contrast_rows(contrast, evidence)


def _contrast_rows(contrast: Contrast, evidence: Evidence) -> Iterator[Row]:
    baseline, candidate = contrast.baseline, contrast.candidate
    for language in contrast.languages or ():
        if language not in evidence.languages:
            raise TokgateError(f"gate.contrasts: the eval text has no language {language!r}")

    def unknown(name: str, language: str) -> float:
        return fmean(sum(evidence.counts[n, language]["unks"]) for n in evidence.replicates[name])

    for language in evidence.languages:
        totals = (evidence.totals(name, language) for name in (baseline, candidate))
        ratio = evidence.bootstrap.ratio(*totals)
        deflated = unknown(candidate, language) > unknown(baseline, language)
        notes = [DEFLATED_NOTE] if deflated else []
        notes += evidence.confounds(baseline, candidate, [language])
        row = {"tokenizer": candidate, "baseline": baseline, "language": language}
        row |= _notes(notes, evidence.interval_note(baseline, candidate))
        passed = (ratio.ci_low or 0) >= (contrast.min_ratio or 0) and not deflated
        unlisted = language not in (contrast.languages or ())
        yield _judged(row | ratio._asdict(), contrast.min_ratio, passed, unlisted)


@check(
    comparison="an upper confidence bound of at most",
    remedy="The trial does not show that the candidate gives a good enough model. If only the "
    "upper end of the confidence interval is above the limit, give the trial more `seeds`. If "
    "eval sentences were seen in training, set `decontaminate: true` on the corpus and under "
    "`parallel`.",
)
def loss_ratio(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check each contrast's ratio of the candidate's bits per byte to the baseline's in trials.

    The limit is the contrast's own `max_loss_ratio`. The check also fails if either tokenizer is
    lossy, or has seen the eval sentences in training. A bigram's ratio is listed, but is not
    judged.
    """
    trials = grouped(evidence.tables.get("trials", []), "trial").values()
    for rows, contrast in product(trials, evidence.contrasts):
        sides = contrast.candidate, contrast.baseline
        own = [row for row in rows if row["tokenizer"] in sides]
        if {row["tokenizer"] for row in own} != set(sides):
            continue
        scored = {row["language"] for row in own if row["text"] == "eval"}
        for language in sorted(scored.intersection(contrast.languages or ())):
            trial = TrialLosses(evidence.weighted({language: 1}), own)
            ratio = trial.ratio(*sides)
            kind = "bigram" if trial.is_bigram else f"{trial.parameters:,} parameters"
            size = f"trial {trial.name}, {kind}"
            doubts = [] if all(row["lossless"] for row in own) else [LOSSY_NOTE]
            sizes = [evidence.summary[name]["vocab_size"] for name in sides]
            if trial.is_bigram and max(sizes) > UNEQUAL * min(sizes):
                doubts.append(BIGRAM_NOTE)
            doubts += [
                note for name in sides for note in evidence.leak_notes(name, [name], [language])
            ]
            row = {"tokenizer": sides[0], "baseline": sides[1], "language": language}
            row["note"] = "; ".join([size, *doubts])
            passed = not doubts and (ratio.ci_high or ratio.value) <= (contrast.max_loss_ratio or 0)
            yield _judged(row | ratio._asdict(), contrast.max_loss_ratio, passed, trial.is_bigram)


@check(
    limit=Limit("max_anchor_drift", Share, "no tokenizer is an extension"),
    remedy="Remove the anchor language from the extension's languages, or list more text under "
    "`protect` so that its tokenization stays the same.",
)
def anchor_drift(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check the share of anchor sentences that an extension tokenizes differently from its base."""
    for found in evidence.tables.get("extension", []):
        if found["language"] == evidence.anchor:
            row = {"tokenizer": found["tokenizer"], "baseline": found["base"]}
            row |= {"language": evidence.anchor, "value": found["anchor_drift"]}
            yield _at_most(row, limit)


@check(
    limit=Limit(
        "max_leak",
        Share,
        "no tokenizer's corpus was searched for a held-out sentence that is long enough",
    ),
    remedy="Set `decontaminate: true` on the corpus for a leak into the corpus, or under "
    "`parallel` for a leak into the dev text.",
)
def leak(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check the share of each language's dev or eval sentences that a tokenizer saw in training.

    The largest of a language's shares is judged.
    """
    for name in evidence.summary:
        rows = evidence.leaks(name)
        for language in evidence.study:
            if own := [row for row in rows if row["language"] == language]:
                worst = max(own, key=lambda row: (row["leaked"] / row["sentences"], row["split"]))
                note = (
                    "{leaked:,} of {sentences:,} {split} sentences also occur in the tokenizer's "
                    "{found_in} text"
                )
                row = {"tokenizer": name, "language": language, "note": note.format(**worst)}
                yield _at_most(row | {"value": worst["leaked"] / worst["sentences"]}, limit)


@check(
    limit=Limit("max_rare_pieces", Annotated[float, Field(ge=0)], "nothing was packed", True),
    remedy="Train the tokenizer on a corpus that is more like the dataset, or use a smaller "
    "vocabulary. If the dataset is a small sample, raise its `bytes_per_language`.",
    version=2,
)
def rare_pieces(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check how many pieces almost never occur in a packed dataset.

    A limit below one is a share of the vocabulary, and any other is a number of pieces.
    """
    rare = Counter((r["dataset"], r["tokenizer"]) for r in evidence.tables.get("rare_pieces", []))
    tokens: Counter[tuple[str, str]] = Counter()
    for found in evidence.tables.get("packed", []):
        tokens[found["dataset"], found["tokenizer"]] += found["tokens"]
    for (dataset, name), total in tokens.items():
        size = evidence.summary[name]["vocab_size"]
        row = {"tokenizer": name, "dataset": dataset, "value": rare[dataset, name]}
        row["note"] = f"out of {size:,} pieces, in a dataset of {total:,} tokens"
        yield _at_most(row, math.floor(limit * size) if limit and limit < 1 else limit)


@check(
    comparison="exactly",
    remedy="Change the tokenizer's settings, or remove the runtime from `gate.runtimes`. "
    "`bpe` and `pa` with `split: qwen35` give the same ids in all three runtimes.",
)
def runtime(evidence: Evidence, limit: float | None) -> Iterator[Row]:
    """Check that each tokenizer can be exported with the same ids to each of `gate.runtimes`."""
    for found in evidence.tables.get("runtimes", []):
        if found["runtime"] in evidence.runtimes:
            name, exact = found["tokenizer"], found["exact"]
            note = found["runtime"] + (f": {found['note']}" if found["note"] else "")
            row = {"tokenizer": name, "value": float(exact), "note": note}
            row["caveats"] = [found["note"]] if found["note"] else []
            yield _judged(row, 1.0, exact, informational=name in evidence.references)

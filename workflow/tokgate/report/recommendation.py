"""Explain in words which tokenizer choice.parquet recommends, and how clear its lead is."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tokgate.analysis.choice import of_equal_size
from tokgate.analysis.gate import checked, failures
from tokgate.corpus.warnings import replicate_warnings
from tokgate.storage.tables import Row, Tables, grouped

NOT_QUALITY = (
    "This ranks cost, not quality: token counts do not say how good a trained model will be. To "
    "take quality into account, add a trial with `model: decoder` under `trials` in the config."
)
NOT_COMPARED = (
    "This ranks cost, not quality: no decoder trial compares this tokenizer's loss with that of "
    "another of its size, in all your languages and with a confidence interval."
)
SMALL_MODEL = "A result for a small model may not hold for a large one."
BIGRAM_IS_A_HINT = (
    "A bigram model's loss is only a hint. It often ranks tokenizers differently from a decoder's, "
    "so it does not affect the recommendation."
)
DOMAIN_NOISE = "The confidence intervals do not cover the choice of a domain's documents."
WITHIN_SIZES = "Losses were compared only within each vocabulary size, and sizes only by compute."
NOT_RANKED = (
    "Different vocabulary sizes are not ranked against each other, because a larger vocabulary "
    "always needs fewer tokens. To compare them by training compute, describe your model under "
    "`model` in the config."
)
WHAT_COMPUTE_IS = (
    "Compute counts the tokens and also the output layer, which grows with the vocabulary."
)
NONE_QUALIFIES = (
    "No tokenizer can be recommended: each one failed a check or produces too many <unk> tokens."
)
MAX_PASSED_OVER = 5


class Advice(NamedTuple):
    """The text that presents one recommended tokenizer."""

    tokenizer: str
    vocab_size: int
    standing: str  # a few words that fit a table's cell, such as "best choice"
    headline: str
    margin: str  # how far the runner-up is behind, or nothing if there is none
    details: list[str]


def advice(tables: Tables) -> list[Advice]:
    """Return the advice for each recommended row of `choice`, in order of vocabulary size.

    If the config describes no model, each vocabulary size may have its own recommendation.
    """
    choice, overlapping = tables.get("choice", []), _with_overlapping_replicates(tables)
    return [
        _advice(best, [row for row in choice if row["against"] == best["tokenizer"]], overlapping)
        for best in sorted(choice, key=lambda row: row["vocab_size"])
        if best["recommended"]
    ]


def _with_overlapping_replicates(tables: Tables) -> set[str]:
    """Return the tokenizers whose corpus is so much of its source that its samples are alike."""
    manifests = grouped(tables.get("mixtures", []), "corpus")
    corpora = {name for name, rows in manifests.items() if any(replicate_warnings(rows))}
    return {row["tokenizer"] for row in tables.get("summary", []) if row["corpus"] in corpora}


def freeze_commands(tables: Tables, results: Path = Path("results")) -> list[str]:
    """Return the command that freezes each recommended tokenizer, if the gate has passed."""
    if failures(tables["gate"]):
        return []
    trained = {row["tokenizer"] for row in tables.get("summary", []) if row["flavor"] != "import"}
    where = [] if results == Path("results") else ["--results", str(results)]
    return [
        shlex.join(["tokgate", "freeze", each.tokenizer, "--output", "tokenizer-v1", *where])
        for each in advice(tables)
        if each.tokenizer in trained and checked(tables["gate"])
    ]


def closing_notes(tables: Tables) -> list[str]:
    """Return the caveats that follow the advice, or a note that no tokenizer qualifies."""
    choice = tables["choice"]
    if all(row["passed_over"] for row in choice):
        return [NONE_QUALIFIES]
    has_model = choice[0]["flops_per_sentence"]
    has_losses = any(row.get("loss_trial") for row in choice)
    models = {row.get("model") or "decoder" for row in tables.get("trials", [])}
    notes = [WHAT_COMPUTE_IS] if has_model else []
    if len({row["against"] or row["tokenizer"] for row in choice}) > 1:
        notes.append(NOT_RANKED)
    if set(choice[0].get("mix") or ()) & {row["domain"] for row in tables.get("domains", [])}:
        notes.append(DOMAIN_NOISE)
    if has_losses:
        notes.append(SMALL_MODEL)
    if has_losses and has_model and len(list(of_equal_size(choice))) > 1:
        notes.append(WITHIN_SIZES)
    if not has_losses or any(row["recommended"] and not row["loss_trial"] for row in choice):
        notes.append(NOT_COMPARED if "decoder" in models else NOT_QUALITY)
    if "bigram" in models:
        notes.append(BIGRAM_IS_A_HINT)
    return notes


def _called(row: Row) -> str:
    return f"{row['family']} with {row['vocab_size']:,} pieces"


def _more(row: Row) -> str:
    what = "compute" if row["flops_per_sentence"] else "tokens"
    text = f"{row['cost_ratio'] - 1:.1%} more {what}"
    if row["cost_ratio_low"] is None:
        return text
    low, high = row["cost_ratio_low"] - 1, row["cost_ratio_high"] - 1
    return f"{text} (95% confidence interval {low:+.1%} to {high:+.1%})"


def _advice(best: Row, group: Sequence[Row], overlapping: set[str]) -> Advice:
    others = sorted((r for r in group if r is not best), key=lambda row: row["cost_ratio"])
    rivals = [row for row in others if not row["passed_over"]]
    close = [row for row in rivals if (row["cost_ratio_low"] or 0) <= 1]
    what = "the least compute" if best["flops_per_sentence"] else "the fewest tokens"
    if _cheaper(others):
        what += " among the tokenizers that qualify"
    trial = best.get("loss_trial") and f"trial {best['loss_trial']}"
    lost = [row for row in others if row.get("lost_trial")]
    if trial and lost and not rivals:
        standing = "best choice"
        among = " among those that qualify" if len(lost) < len(others) else ""
        headline = (
            f"Best choice: {_called(best)}. It has clearly the lowest loss{among} in {trial}."
        )
        if confounds := min(lost, key=lambda row: row["loss_ratio"])["confounds"]:
            standing = "lowest loss, but confounded"
            headline = (
                f"No sound comparison: {_called(best)} has the lowest loss in {trial}, but its "
                f"lead is {confounds}."
            )
    elif not rivals:
        standing = "only qualifier"
        headline = (
            f"Only {_called(best)} qualifies for a recommendation."
            if others
            else f"The only candidate is {_called(best)}."
        )
    elif rivals[0]["confounds"]:
        standing = "cheapest, but confounded"
        headline = f"No sound comparison: {_called(best)} needs {what}, but its lead is confounded."
    elif close:
        standing = "cheapest, within noise"
        headline = f"Too close to call: {_called(best)} needs {what}, but its lead may be noise."
    elif trial:
        standing = "best choice"
        headline = (
            f"Best choice: {_called(best)}. It needs {what}, and no tokenizer of its size that "
            f"qualifies has a clearly lower loss in {trial}."
        )
    else:
        standing, headline = "cheapest", f"Cheapest: {_called(best)}. It needs {what}."
    margin = _margin(best, rivals, close, overlapping) if rivals else ""
    details = [
        *_details(best, rivals),
        *_edge(best, group),
        *_cheaper(others),
        *_fairer(best, lost),
    ]
    return Advice(best["tokenizer"], best["vocab_size"], standing, headline, margin, details)


def _edge(best: Row, group: Sequence[Row]) -> Iterator[str]:
    sizes = [row["vocab_size"] for row in group if row["family"] == best["family"]]
    if best["flops_per_sentence"] and len(sizes) > 1:
        if best["vocab_size"] == max(sizes):
            yield "It is the largest size that was tried, so a larger one may be cheaper still."
        elif best["vocab_size"] == min(sizes):
            yield "It is the smallest size that was tried, so a smaller one may be cheaper still."


def _margin(best: Row, rivals: Sequence[Row], close: Sequence[Row], overlapping: set[str]) -> str:
    second = rivals[0]
    following = f"runner-up, {_called(second)}, needs {_more(second)}"
    if second["confounds"]:
        return f"The {following}. This comparison is {second['confounds']}."
    if second["cost_ratio_low"] is None:
        return f"The {following}. There are too few eval sentences for a confidence interval."
    if close:
        gaps = "; ".join(f"{_called(row)} needs {_more(row)}" for row in close[:3])
        return f"These differences may be noise: {gaps}."
    replicated = {row["tokenizer"] for row in (best, second) if row["replicates"] > 1}
    if not replicated:
        return (
            f"The {following}. Another sample of the corpus could change the order; a study "
            "with `replicates` finds out."
        )
    if replicated & overlapping:
        return (
            f"The {following}. That interval is too narrow, because the replicates were trained "
            "on mostly the same text."
        )
    return f"The lead is clear: the {following}."


def _details(best: Row, rivals: Sequence[Row]) -> Iterator[str]:
    cost = f"An average sentence takes {best['tokens_per_sentence']:.1f} tokens"
    if flops := best["flops_per_sentence"]:
        yield (
            f"{cost} in your mix of languages, and training on it takes {flops / 1e9:,.3g} "
            f"GFLOP. The embeddings have {best['embedding_parameters'] / 1e6:,.1f} million "
            "parameters."
        )
    else:
        yield f"{cost}, with all languages weighted equally."
    if not rivals:
        return
    fairest = min([best, *rivals], key=lambda row: row["gini"])
    if fairest is best:
        yield (
            "It is also the fairest of the tokenizers that qualify: the Gini coefficient of its "
            f"token counts across languages is {best['gini']:.3f}, where 0 means equal."
        )
    else:
        yield (
            f"The fairest tokenizer that qualifies is {_called(fairest)}, which needs "
            f"{_more(fairest)}. The Gini coefficient of its token counts across languages is "
            f"{fairest['gini']:.3f}, compared with {best['gini']:.3f} for {_called(best)}."
        )
        if fairest["confounds"] and fairest is not rivals[0]:
            yield f"That comparison is {fairest['confounds']}."


def _fairer(best: Row, lost: Sequence[Row]) -> Iterator[str]:
    """Yield a note if the trial has ruled out a tokenizer that is clearly fairer."""
    fairest = min([best, *lost], key=lambda row: row["gini"])
    if fairest is not best and (fairest["gini_high"] or 1) < (best["gini_low"] or 0):
        yield (
            f"{_called(fairest)} is fairer, with a Gini coefficient of {fairest['gini']:.3f} "
            f"against {best['gini']:.3f}, but its loss is {fairest['loss_ratio'] - 1:.1%} above "
            f"that of {fairest['loss_against']}. To require fairness, set `gate.max_gini`."
        )


def _cheaper(others: Sequence[Row]) -> list[str]:
    cheaper = [row for row in others if row["passed_over"] and row["cost_ratio"] < 1]
    return [
        f"{_called(row)} costs less, but is excluded: {row['passed_over']}."
        for row in cheaper[:MAX_PASSED_OVER]
    ]

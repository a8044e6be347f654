"""Build choice.parquet: each tokenizer's cost, which one is recommended, and by what margin.

A family is one entry of `tokenizers` in the config, trained at one or more vocabulary sizes.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from tokgate.analysis.evidence import UNEQUAL, Evidence
from tokgate.analysis.gate import failures
from tokgate.analysis.losses import TrialLosses, trials_by_rank
from tokgate.numerics.statistics import Floats
from tokgate.settings.stages import ModelShape
from tokgate.storage.tables import Row, complete

MAX_UNKNOWN_SHARE = 0.01

FLOPS_PER_PARAMETER = 6  # per token, for the forward and backward passes together


def choose(
    evidence: Evidence, gate: Iterable[Row], model: ModelShape | None, references: Collection[str]
) -> list[Row]:
    """Return a row for each family and size, with the cheapest one that qualifies recommended.

    With a `model`, cost is the training compute per sentence. Without one, it is tokens per
    sentence, and only tokenizers of about the same vocabulary size are compared. The `references`
    are imported tokenizers, which are never recommended. Nor is a tokenizer whose decoder has a
    clearly higher loss than that of another of its size. A bigram's loss has no say, because it
    ranks tokenizers too differently from a decoder's (see docs/measurements.md).
    """
    evidence = evidence.weighted(model.weights if model else None)
    reasons = _passed_over(evidence, gate, references)
    rows, costs = [], {}
    for name, replicates in evidence.replicates.items():
        by_language = {each: evidence.totals(name, each) for each in evidence.study}
        tokens = evidence.mix_totals(name)
        summary, gini = evidence.summary[name], evidence.gini(name)
        size = summary["vocab_size"]
        found = evidence.mix_estimate(tokens / evidence.sentence_totals)
        row = {
            "family": summary.get("family") or name,
            "tokenizer": name,
            "vocab_size": size,
            "replicates": len(replicates),
            "worst_language": max(by_language, key=lambda each: by_language[each][:, 0].mean()),
            "passed_over": next((reasons[each] for each in replicates if each in reasons), None),
            "recommended": False,
            "lost_trial": False,
            "seed": evidence.seed,
            "mix": list(evidence.mix),
            "mix_weights": list(evidence.mix.values()),
        }
        row |= zip(("tokens_per_sentence", "ci_low", "ci_high"), found, strict=True)
        row |= zip(("gini", "gini_low", "gini_high"), gini, strict=True)
        costs[name] = tokens
        if model:
            # The output layer costs compute whether or not it shares the embeddings' weights.
            per_token = FLOPS_PER_PARAMETER * (model.parameters + model.width * size)
            row["flops_per_sentence"] = per_token * found.value
            row["embedding_parameters"] = model.width * size * (1 if model.tied else 2)
            costs[name] = per_token * tokens
        rows.append(row)
    trials = [trial for trial in trials_by_rank(evidence) if not trial.is_bigram]
    for group in of_equal_size(rows):
        _compare_losses(evidence, group, trials)
    groups = [rows] if model else list(of_equal_size(rows))
    for group in groups:
        if len(group) > 1 or len(groups) == 1:
            _recommend(evidence, group, costs, any_size=bool(model))
    return complete("choice", sorted(rows, key=lambda row: (row["family"], row["vocab_size"])))


def _passed_over(
    evidence: Evidence, gate: Iterable[Row], references: Collection[str]
) -> dict[str, str]:
    """Return the reason for each tokenizer that cannot be recommended."""
    reasons = dict.fromkeys(references, "it is imported, so it serves only as a reference")
    for row in sorted(evidence.tables["fertility"], key=lambda row: row["unk_rate"]):
        if row["study"] and row["unk_rate"] > MAX_UNKNOWN_SHARE:  # the worst language comes last
            reasons[row["tokenizer"]] = (
                f"{row['unk_rate']:.0%} of its tokens in {row['language']} are <unk>"
            )
    failed = failures({"passed": None} | row for row in gate)
    return reasons | {row["tokenizer"]: f"it failed the {row['check']} check" for row in failed}


def of_equal_size(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Yield the rows in groups whose `vocab_size` is about the same, from the smallest up."""
    group: list[Row] = []
    for row in sorted(rows, key=lambda row: row["vocab_size"]):
        if group and row["vocab_size"] > UNEQUAL * group[0]["vocab_size"]:
            yield group
            group = []
        group.append(row)
    yield group


def _compare_losses(
    evidence: Evidence, group: Sequence[Row], trials: Sequence[TrialLosses]
) -> None:
    """Give rows of one size their `loss_ratio`, and pass over those that are clearly worse.

    Each is compared with the best tokenizer that still qualifies. The `trials` are in order of
    rank, and one does not overrule an earlier one on a pair that both have.
    """
    settled: list[set[str]] = []
    for trial in trials:
        rows = {row["tokenizer"]: row for row in group if trial.is_comparable(row["tokenizer"])}
        qualifying = [name for name, row in rows.items() if not row["passed_over"]]
        qualifying.sort(key=lambda name: trial.loss(name).value)
        if len(rows) < 2 or not qualifying or trial.loss(qualifying[0]).ci_low is None:
            continue  # without an interval, as with one seed, nothing is clear
        for name, row in rows.items():
            unsettled = (n for n in qualifying if not any({name, n} <= each for each in settled))
            if (best := next(unsettled, None)) is None:
                continue
            ratio = trial.ratio(name, best)
            is_worse = name in qualifying and (ratio.ci_low or 0) > 1
            if is_worse or "loss_ratio" not in row:
                row |= zip(("loss_ratio", "loss_ratio_low", "loss_ratio_high"), ratio, strict=True)
                row |= {"loss_against": best, "loss_trial": trial.name}
            if is_worse:
                reason = (
                    f"in trial {trial.name}, with {trial.description}, its loss is "
                    f"{ratio.value - 1:.1%} above that of {best}"
                )
                confounds = "; ".join(evidence.confounds(best, name, evidence.mix))
                row["passed_over"] = reason + (f" ({confounds})" if confounds else "")
                row["lost_trial"] = True
        settled.append(set(rows))


def _recommend(
    evidence: Evidence,
    group: Sequence[Row],
    costs: dict[str, Floats],
    any_size: bool,
) -> None:
    """Mark the cheapest row that qualifies, and give every row its cost relative to that one."""
    qualifying = [row["tokenizer"] for row in group if not row["passed_over"]]
    if not qualifying:
        return
    best = min(qualifying, key=lambda name: costs[name][:, 0].mean())
    for row in group:
        name = row["tokenizer"]
        ratio = evidence.mix_estimate(costs[name] / costs[best])
        row |= zip(("cost_ratio", "cost_ratio_low", "cost_ratio_high"), ratio, strict=True)
        notes = [] if name == best else evidence.confounds(best, name, evidence.mix, any_size)
        row |= {"recommended": name == best, "against": best, "confounds": "; ".join(notes) or None}

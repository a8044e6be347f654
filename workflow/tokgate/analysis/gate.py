"""The gate: its config model, running its checks, and recording what they could not judge."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import create_model

from tokgate.analysis.checks import CHECKS
from tokgate.analysis.evidence import Evidence
from tokgate.errors import abbreviated
from tokgate.settings.fields import Distinct, Model, omit_if_default
from tokgate.settings.stages import Contrast, Dataset, RuntimeName
from tokgate.storage.tables import Row

NOT_CHECKED = "not_checked"
LIMITS = {name: check.limit for name, check in CHECKS.items() if check.limit}


class _Gate(Model):
    contrasts: list[Contrast] = []
    runtimes: Annotated[list[RuntimeName], Distinct, omit_if_default([])] = []

    @property
    def limits(self) -> dict[str, float]:
        """The limits that the config sets, by key."""
        return self.model_dump(exclude={"contrasts", "runtimes"}, exclude_none=True)


if TYPE_CHECKING:
    Gate = _Gate
else:
    _keys: dict[str, Any] = {limit.key: (limit.type | None, None) for limit in LIMITS.values()}
    Gate = create_model("Gate", __base__=_Gate, **_keys)


def judge(
    evidence: Evidence, limits: Mapping[str, float], checks: Iterable[str] = CHECKS
) -> list[Row]:
    """Run the named `checks` with these `limits`, and return the rows of the gate."""
    rows = []
    for name in checks:
        limit = LIMITS.get(name)
        skipped = evidence.references if limit and limit.skips_imports else ()
        for row in CHECKS[name].rows(evidence, limits.get(limit.key) if limit else None):
            if row.get("tokenizer") in skipped:
                row |= {"threshold": None, "passed": None}
            rows.append({"check": name, **row})
    return rows


@dataclass(frozen=True)
class Verdict:
    """What a stored gate says of the results as they are now."""

    gate: Path
    rows: list[Row] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # if there are any, the gate says nothing
    config: str | None = None  # None if the gate has no proofs, and so could not be checked
    has_trials: bool = False  # whether the trials.parquet beside it is one that it was judged with

    @property
    def passed(self) -> bool:
        """Whether the gate is up to date, and no check failed."""
        return not (self.changes or failures(self.rows))


def failures(gate: Iterable[Row]) -> list[Row]:
    """Return the rows of the gate that were judged and failed."""
    return [row for row in gate if row["passed"] is False]


def checked(gate: Iterable[Row]) -> Counter[str]:
    """Return how many rows each check judged, without the informational ones."""
    return Counter(row["check"] for row in gate if row.get("passed") is not None)


def limit_gaps(
    evidence: Evidence, limits: Mapping[str, float], gate: Iterable[Row]
) -> Iterator[Row]:
    """Yield a `not_checked` row for each unused limit and each exempt imported tokenizer."""
    stated = {name: limit for name, limit in LIMITS.items() if limit.key in limits}
    judged = checked(gate)
    for name, limit in stated.items():
        if not judged[name]:
            yield gap(f"{limit.key}, because {limit.unused_because}")
    if keys := sorted(limit.key for limit in stated.values() if limit.skips_imports):
        for name in sorted(evidence.references):
            yield gap(
                f"{' and '.join(keys)}, because an imported tokenizer is only a reference",
                tokenizer=name,
            )


def packing_gaps(unpacked: Sequence[str], ungated: Sequence[str]) -> Iterator[Row]:
    """Yield a `not_checked` row for each tokenizer or dataset whose shards go unchecked."""
    for name in unpacked:
        yield gap(
            "roundtrip, because the tokenizer is in none of this gate's datasets", tokenizer=name
        )
    for name in ungated:
        yield gap(
            "roundtrip, because the dataset sets `gate: false` (`tokgate run pack` checks it)",
            dataset=name,
        )


def frozen_gaps(evidence: Evidence) -> Iterator[Row]:
    """Yield a `not_checked` row for each frozen tokenizer whose leak figures do not carry over."""
    for name in evidence.summary:
        if languages := evidence.leaks_unchecked(name):
            yield gap(
                f"leaks in {abbreviated(languages)}, because the frozen tokenizer's corpus was "
                "not searched for this study's dev and eval text",
                tokenizer=name,
            )


def leak_gaps(datasets: Mapping[str, Dataset]) -> Iterator[Row]:
    """Yield a `not_checked` row for each dataset that may contain the held-out text."""
    for name, dataset in datasets.items():
        if dataset.decontaminate is None:
            yield gap(
                "leaks of dev and eval text into the shards, because the dataset does not set "
                "`decontaminate`",
                dataset=name,
            )


def gap(note: str, **subject: str) -> Row:
    """Return a `not_checked` row."""
    return {"check": NOT_CHECKED, "note": note, **subject}

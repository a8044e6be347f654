"""What a job is asked to do, and the record that it leaves under `results/proofs/`.

Paths in both are relative to the results folder, or are spelt as in the config, so the same study
gives the same proofs in any folder. Field names are part of a proof's key: renaming one would
rebuild every stored result.
"""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field

from tokgate.settings.fields import Model, omit_if_default
from tokgate.steps.step import FileHashes
from tokgate.storage.serialization import canonical, digest

Item = TypeVar("Item")


class Job(Model):
    """What a job is asked to do: a rule's directives, filled in for one set of wildcards."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    result: str  # the file or folder that it writes, which also names its proof
    step: str
    version: int
    component_versions: dict[str, int | str] = Field(
        validation_alias="part_versions", serialization_alias="part_versions"
    )
    libraries: dict[str, str | None]
    wildcards: dict[str, str]
    params: dict[str, Any]
    inputs: dict[str, str | list[str]]
    outputs: dict[str, str | list[str]]
    needs: list[str]  # the results that its inputs belong to
    patterns: Annotated[list[str], omit_if_default([])] = []  # globs of its undeclared outputs
    hints: Annotated[dict[str, Any], omit_if_default({})] = {}  # these stay out of its proof

    @property
    def name(self) -> str:
        """The step and its wildcards, for messages. A source goes by its path."""
        path = self.params.get("location", {}).get("path")
        return " ".join([self.step, *([path] if path else self.wildcards.values())])

    @property
    def fingerprint(self) -> str:
        """A hash of what the config and the rules ask of the job."""
        return digest(
            [self.step, self.wildcards, without_absent(self.params), without_absent(self.inputs)]
        )

    def arguments(self, root: Path) -> dict[str, Any]:
        """Return what the step's functions may ask for, with paths that begin at `root`."""
        paths = mapped(root.joinpath, self.inputs | self.outputs)
        return {**self.wildcards, **self.params, **self.hints, **paths}


class Ancestry(Model):
    """All that the user chose for a job and for those before it."""

    sha256: str  # of their settings and sources, apart from `defaults`
    direct_sha256: str  # of a tokenizer's and its corpus's own settings, and the corpus's text
    defaults: dict[str, Any]  # the settings whose defaults have changed, by their config keys


class Proof(Model):
    """What a finished job read and wrote."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: Literal[1, 2] = 2
    job: Job = Field(validation_alias="recipe", serialization_alias="recipe")
    sources: FileHashes  # the files that it read outside the results
    inputs: dict[str, str]  # the `Results.fingerprint` of each result that it needs
    # For a gate: each result that it rests on, with its job's fingerprint, in the order of a run.
    plan: Annotated[list[tuple[str, str]], omit_if_default([])] = []
    key: str = ""
    files: FileHashes = {}
    # In format 1, a result's fingerprint held its key. Later jobs' proofs may still have that one.
    former_key: Annotated[str | None, omit_if_default(None)] = None
    ancestry: Annotated[Ancestry | None, omit_if_default(None)] = None  # format 1 has none
    # What it would have been in format 1, for later jobs whose proofs are still of that format.
    ancestry_in_format_1: Annotated[Ancestry | None, omit_if_default(None)] = None

    def computed_key(self) -> str:
        """Hash everything that shapes the result."""
        shaping = [self.job.model_dump(), self.sources, self.inputs, *self.plan]
        shaping += [self.ancestry.model_dump()] if self.ancestry else []
        return hashlib.sha256(canonical(shaping).encode()).hexdigest()


def without_absent(named: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the inputs or params that a job goes without, so that adding one reruns nothing."""
    return {name: one for name, one in named.items() if one is not False and one not in (None, [])}


def flat(named: Mapping[str, Item | list[Item]]) -> list[Item]:
    """Return a job's inputs or outputs as one list."""
    return [item for one in named.values() for item in (one if isinstance(one, list) else [one])]


def mapped(function: Callable[[Any], Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a function to each of a job's inputs, outputs or params, within their lists too."""
    return {
        name: [*map(function, one)] if isinstance(one, list) else function(one)
        for name, one in named.items()
    }

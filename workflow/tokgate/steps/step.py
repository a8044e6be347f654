"""A step is the function behind a rule, together with all that decides whether it is current."""

import glob
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter

from tokgate.text.listing import Listings

# An input that a job may go without, in which case the rule leaves it out, or gives [].
OptionalPath = Annotated[Path | None, BeforeValidator(lambda value: value or None)]

Function = Callable[..., list[Path] | None]
FileHashes = dict[str, dict[str, int | str]]  # each file's size and sha256, by its path


@dataclass(frozen=True)
class Workspace:
    """What a step's function gets beside its rule's wildcards, inputs, outputs and params."""

    root: Path  # the results folder
    cache: Path
    threads: int
    key: str  # a hash that changes with anything that shapes the result
    listings: Listings  # the same listings that `sources` was taken from
    sources: FileHashes  # the source files, as the job's proof will describe them
    versions: Mapping[str, str]  # the `file_version` that each source had when it was hashed
    has_no_proof: bool  # no earlier run of this job has left a proof
    earlier_files: FileHashes | None  # what that run wrote, if its proof is sound
    cause: Callable[[], str]  # names the change that made the job run
    # Call this before replacing ids or shards, with the change in words and the `--forcerun` that
    # accepts it. It raises an error unless the user has edited something, or has forced the job.
    require_consent: Callable[[str, str], None]


@dataclass(frozen=True)
class Step:
    """A function that the workflow runs, and all that decides whether its result is current."""

    function: Function
    # Raise this when a change alters the step's output, so that existing results are rebuilt.
    version: int
    # Gives the versions of the flavor that it trains or the checks that it runs, from its params
    # and inputs.
    component_versions: Callable[[Mapping[str, Any]], dict[str, int | str]] = lambda params: {}
    # The libraries whose versions shape its output. One that only stores the output, as pyarrow
    # does, is left out wherever new bytes would retrain a tokenizer or repack a shard.
    libraries: tuple[str, ...] = ()
    trains: bool = False  # its output also depends on its flavor's training libraries
    encodes: bool = False  # its output also depends on its flavor's encoding libraries
    # Whether only a corpus's text and a tokenizer's model matter to it, and not their provenance.
    ignores_provenance: bool = False
    hints: tuple[str, ...] = ()  # the params that help it to find its text, but shape nothing
    # Finds the files that it reads outside the results. This function takes `Listings`, and then
    # those of the step's arguments that it names.
    sources: Callable[..., dict[str, Path]] | None = None
    # Whether an input or a param names those files. If so, a new file changes that input or param.
    sources_are_given: bool = False
    # Gives a reason to rebuild a result whose proof matches. It is called like `sources`.
    extra_staleness_check: Callable[..., str | None] | None = None
    # For a step that writes a folder, the patterns of its files beside the declared outputs.
    files: tuple[str, ...] = ()
    # The names of the other files that it may write beside its first output.
    beside: tuple[str, ...] = ()

    def patterns(self, result: str) -> list[str]:
        """Return the glob patterns of a result's files beside the declared outputs."""
        inside = [f"{glob.escape(result)}/{pattern}" for pattern in self.files]
        return inside + [glob.escape(str(Path(result).with_name(name))) for name in self.beside]

    def require_arguments(self, needed: Collection[str], optional: Collection[str]) -> None:
        """Raise `TypeError` unless the function takes all the `needed` names, and gets its own."""
        taken = dict([*_parameters(self.function).items()][1:])
        optional = [*optional, *(name for name in taken if taken[name].annotation is OptionalPath)]
        if unknown := [name for name in needed if name not in taken]:
            raise TypeError(f"the step {self.function.__name__} takes no `{unknown[0]}`")
        if missing := [name for name in taken if name not in needed and name not in optional]:
            raise TypeError(f"the step {self.function.__name__} needs `{missing[0]}`")


def step(**facts: Any) -> Callable[[Function], Step]:
    """Make a function a step. The keywords are fields of `Step`.

    The function takes a `Workspace`, every input and param of its rule, and the wildcards and
    outputs that it needs, all by name. If jobs share a folder, it returns the files that it wrote.
    """
    return lambda function: Step(function, **facts)


def call(function: Callable[..., Any], first: object, arguments: Mapping[str, Any]) -> Any:
    """Call a function of a step with the arguments that it names, converted to their types."""
    _, *named = _parameters(function).values()
    typed = {p.name: _adapter(p.annotation).validate_python(arguments.get(p.name)) for p in named}
    return function(first, **typed)


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)

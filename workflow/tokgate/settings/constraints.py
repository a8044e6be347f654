"""The settings that limit which pieces a trainer may learn."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from tokgate.settings.fields import Count, Flag, Model, listed, omit_if_default

KeepApart = Literal["newlines", "punctuation"]


def compiled(pattern: str) -> Any:
    """Compile a regular expression from the config, or raise `ValueError` for a validator."""
    import regex

    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"the pattern does not compile: {error}") from None


def _can_match(pattern: str) -> str:
    if marks := [mark for mark in "␣▁" if mark in pattern]:
        code = ascii(marks[0])[1:-1]
        raise ValueError(f"write a space as a space; to forbid the sign {marks[0]}, write {code}")
    if compiled(pattern).search(""):
        raise ValueError(f"{pattern!r} matches empty text; it must match at least one character")
    return pattern


class PieceLimits(Model):
    """The constraints that every flavor with a trainer of tokgate's own can honour."""

    max_piece_length: Annotated[
        Count | None,
        omit_if_default(None),
        Flag("The most characters that a new piece may have, with its leading space.", int),
    ] = None
    forbid: Annotated[
        list[Annotated[str, AfterValidator(_can_match)]],
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
        omit_if_default([]),
        Flag(
            "Regular expressions. No new piece of several characters contains a match.", list[str]
        ),
    ] = []

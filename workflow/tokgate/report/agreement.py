"""Printing the result of `tokgate verify`."""

import math
from collections.abc import Sequence

from tokgate.report.terminal import plain_console, print_table
from tokgate.serving.differences import KnownDifference
from tokgate.serving.verification import Agreement
from tokgate.tokenizer.base import Tokenizer


def print_agreements(
    tokenizer: Tokenizer,
    runtime: str,
    agreements: Sequence[Agreement],
    known: Sequence[KnownDifference],
    extra_pieces: int,
) -> bool:
    """Print the shares of equal texts and the first difference, and return whether all agree."""
    print_table(
        f"Texts with the same ids in tokgate and {runtime}",
        "The rows in parentheses are built in.",
        ["source", "texts", "equal", "share"],
        [  # rounded down, so that only full agreement reads 100%
            [
                a.source,
                f"{a.texts:,}",
                f"{a.equal:,}",
                f"{math.floor(1e4 * a.equal / a.texts) / 1e4:.2%}",
            ]
            for a in agreements
        ],
    )
    console = plain_console()
    for each in known:
        console.print(f"Known exception: the ids may differ for {each.description}.")
    differing = [
        (each.source, each.first_difference) for each in agreements if each.first_difference
    ]
    if extra_pieces:
        message = f"FAILED: {runtime} has {extra_pieces:,} more pieces than the tokenizer."
        console.print(message, style="bold red")
    if not differing:
        if extra_pieces:
            return False
        console.print(
            f"\nVerified: {runtime} gives the same ids for every text.", style="bold green"
        )
        return True
    source, first = differing[0]
    where, *ids = first.lines(tokenizer, runtime)
    console.print(f"\nThe first difference is in text {first.number:,} of {source}, {where}:")
    console.print(*(f"  {line}" for line in ids), sep="\n")
    for cause in (each.description for each in known if each.applies(first.text)):
        console.print(f"  This is {cause}.")
    count = sum(each.texts - each.equal for each in agreements)
    console.print(f"FAILED: {runtime} gives other ids for {count:,} texts.", style="bold red")
    return False

"""Sizes and replicates: one entry of `tokenizers` becomes a family of ordinary tokenizers.

So the rules know nothing of families. A member's name and settings do not depend on the family's
other members, and adding a size or a replicate builds only what is new.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tokgate.digests import digest
from tokgate.flavors.flavor import Flavor
from tokgate.settings.fields import Count, Model, Name
from tokgate.settings.stages import Contrast, replicate_name


class Member(Model):
    family: Name
    size: Count | None = None  # in a family of several; an extension's may be its base's
    replicate: Count = 1


class Expanded(NamedTuple):
    tokenizers: dict[str, Flavor]
    members: dict[str, Member]


def replicate_seed(seed: int, replicate: int) -> int:
    """Not `seed + replicate`, or corpora with neighbouring seeds would share their samples."""
    return seed if replicate == 1 else int(digest([seed, "replicate", replicate]), 16) % (2**32 - 1)


def expand(
    families: Mapping[str, Flavor], sizes: Mapping[str, Sequence[int]], replicates: int
) -> Expanded:
    """`families` come after their bases. `sizes` are of those that have several."""
    found = Expanded({}, {})
    for family, settings in families.items():
        for member, changes in _members(family, settings, sizes.get(family), replicates, found):
            name = family if member.size is None else f"{family}@{member.size}"
            name = replicate_name(name, member.replicate)
            if name in found.members or (name != family and name in families):
                raise ValueError(f"tokenizers.{name}: a member of {family} has that name")
            found.tokenizers[name] = settings.model_copy(update=changes, deep=True)
            found.members[name] = member
    return found


def _members(
    family: str, settings: Flavor, sizes: Sequence[int] | None, replicates: int, found: Expanded
) -> Iterator[tuple[Member, dict[str, Any]]]:
    """Each with the settings that it changes."""
    corpus, base = settings.needs.corpus, settings.needs.base
    bases = {(m.size, m.replicate): name for name, m in found.members.items() if m.family == base}
    base_sizes = [size for size, replicate in bases if size and replicate == 1]
    if base_sizes and getattr(settings, "add", None) is None:
        raise ValueError(f"tokenizers.{family}: its base has several sizes, so give `add`")
    each_size: Sequence[int | None] = sizes or base_sizes or [None]
    for size in each_size:
        for replicate in range(1, replicates + 1 if corpus else 2):
            changes: dict[str, Any] = {"vocab_size": size} if sizes else {}
            if corpus:
                changes["corpus"] = replicate_name(corpus, replicate)
            if base:  # an imported one has no replicates
                of_base = size if base_sizes else None
                changes["base"] = bases.get((of_base, replicate)) or bases[of_base, 1]
            yield Member(family=family, size=size, replicate=replicate), changes


def first_replicates(name: str, members: Mapping[str, Member]) -> list[str]:
    """One for each size of a family. A member's name stands for itself."""
    own = [each for each, m in members.items() if m.family == name and m.replicate == 1]
    return own or [name]


def paired(
    contrast: Contrast, members: Mapping[str, Member], size_of: Callable[[str], int | None]
) -> Iterator[Contrast]:
    """Each size of the candidate meets its equal, or if the baseline has none, all of its sizes."""
    baselines = first_replicates(contrast.baseline, members)
    for candidate in first_replicates(contrast.candidate, members):
        size = members[candidate].size  # an extension's is its base's
        equals = [name for name in baselines if size and members[name].size == size]
        equals = equals or [name for name in baselines if size_of(name) == size_of(candidate)]
        for baseline in equals or baselines:
            yield contrast.model_copy(update={"baseline": baseline, "candidate": candidate})

"""Expanding a config's shorthands: families of tokenizers, and domains without a language.

An entry of `tokenizers` is a family, with one member for each vocabulary size and replicate, such
as `fair@2048.r2`. A replicate is trained on another random sample of the same corpus.

Members are ordinary tokenizers, so the workflow's rules need not know about families. A member's
name and settings do not depend on the other members, so adding a size or a replicate builds only
what is new. The exception is a family's second size, which adds `@size` to the first one's name.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from tokgate.flavors.flavor import Flavor
from tokgate.settings.fields import Count, Distinct, Model, Name, Pieces, require_known, validate
from tokgate.settings.source import with_language
from tokgate.settings.stages import Contrast, replicate_name
from tokgate.storage.serialization import digest


class Member(Model):
    """A tokenizer's place in its family: the family's name, its size and its replicate number."""

    family: Name
    # None unless the family has several. An extension's is its `add`, or else its base's size.
    size: Count | None = None
    replicate: Count = 1


class Expanded(NamedTuple):
    """The settings and the `Member` of every tokenizer after expansion, both by name."""

    tokenizers: dict[str, Flavor]
    members: dict[str, Member]


def replicate_seed(seed: int, replicate: int) -> int:
    """Return the sampling seed for a replicate of a corpus. The first replicate keeps `seed`.

    The others get a hash. With `seed + replicate`, corpora with consecutive seeds would share
    samples.
    """
    return seed if replicate == 1 else int(digest([seed, "replicate", replicate]), 16) % (2**32 - 1)


def expand(
    families: Mapping[str, Flavor], sizes: Mapping[str, Sequence[int]], replicates: int
) -> Expanded:
    """Expand each family into one tokenizer for each of its sizes and replicates.

    In `families`, an extension must come after its base. `sizes` has entries only for the families
    with several sizes.
    """
    found = Expanded({}, {})
    for family, settings in families.items():
        for member, changes in _members(family, settings, sizes.get(family), replicates, found):
            name = family if member.size is None else f"{family}@{member.size}"
            name = replicate_name(name, member.replicate)
            if name in found.members or (name != family and name in families):
                raise ValueError(
                    f"tokenizers.{name}: a size or replicate of {family} has that name"
                )
            found.tokenizers[name] = settings.model_copy(update=changes, deep=True)
            found.members[name] = member
    return found


def _members(
    family: str, settings: Flavor, sizes: Sequence[int] | None, replicates: int, found: Expanded
) -> Iterator[tuple[Member, dict[str, Any]]]:
    """Yield each member of a family, with the settings in which it differs from the family."""
    corpus, base = settings.requirements.corpus, settings.requirements.base
    one_base = found.members.get(base or "")  # None if `base` is a family of several sizes
    bases = {
        (m.size, m.replicate): name
        for name, m in found.members.items()
        if m.family == base or (one_base and (m.family, m.size) == (one_base.family, one_base.size))
    }
    if base and not bases:
        known = [name for name, m in found.members.items() if m.replicate == 1]
        require_known([base], known, f"tokenizers.{family}.base", "tokenizers")
    base_sizes = [] if one_base else [size for size, replicate in bases if size and replicate == 1]
    key = "vocab_size" if getattr(settings, "add", None) is None else "add"
    if base_sizes and (key != "add" or sizes):
        raise ValueError(
            f"tokenizers.{family}: its base has several sizes, so give `add` as one number, or "
            f"name one size, as in `base: {base}@{base_sizes[0]}`"
        )
    each_size: Sequence[int | None] = sizes or base_sizes or [None]
    for size in each_size:
        for replicate in range(1, replicates + 1 if corpus else 2):
            changes: dict[str, Any] = {key: size} if sizes else {}
            if corpus:
                changes["corpus"] = replicate_name(corpus, replicate)
            if base:  # an imported base has no replicates, so fall back on the first
                of_base = one_base.size if one_base else size
                changes["base"] = bases.get((of_base, replicate)) or bases[of_base, 1]
            yield Member(family=family, size=size, replicate=replicate), changes


def first_replicates(name: str, members: Mapping[str, Member]) -> list[str]:
    """Return the names of a family's first replicates, one for each size.

    If `name` is a member and not a family, return just that name.
    """
    own = [each for each, m in members.items() if m.family == name and m.replicate == 1]
    return own or [name]


def paired(
    contrast: Contrast, members: Mapping[str, Member], size_of: Callable[[str], int | None]
) -> Iterator[Contrast]:
    """Expand a contrast between two families into contrasts between their first replicates.

    Each size of the candidate is paired with the baseline of the same size or, if there is none,
    with every size of the baseline.
    """
    baselines = first_replicates(contrast.baseline, members)
    for candidate in first_replicates(contrast.candidate, members):
        size = members[candidate].size  # for an extension, this may be its base's size
        equals = [name for name in baselines if size and members[name].size == size]
        equals = equals or [name for name in baselines if size_of(name) == size_of(candidate)]
        for baseline in equals or baselines:
            yield contrast.model_copy(update={"baseline": baseline, "candidate": candidate})


def family_of(name: str, families: Collection[str]) -> str:
    """Return the family that a name such as `fair@2048` belongs to, or else the name itself."""
    family = name.rpartition("@")[0]
    return family if name not in families and family in families else name


_SizeList = Annotated[list[Pieces], Field(min_length=1), Distinct, AfterValidator(sorted)]


class _Sizes(Model):
    vocab_size: _SizeList = []
    add: _SizeList = []


def take_sizes(data: dict[str, Any]) -> tuple[dict[str, Any], dict[str | None, list[int]]]:
    """Replace each list of `vocab_size` or `add` values in a raw config with its largest value.

    Return the new config, and the lists that have several sizes, by family name. The top-level list
    has the key None.
    """
    sizes: dict[str | None, list[int]] = {}

    def with_one(name: str | None, settings: Any) -> Any:
        for key in ("vocab_size", "add") if name else ("vocab_size",):
            if isinstance(settings, dict) and isinstance(settings.get(key), list):
                where = f"tokenizers.{name}" if name else ""
                listed = getattr(validate(_Sizes, {key: settings[key]}, where), key)
                if len(listed) > 1:
                    sizes[name] = listed
                settings = settings | {key: listed[-1]}
        return settings

    data = with_one(None, data)
    if isinstance(tokenizers := data.get("tokenizers"), dict):
        data = data | {"tokenizers": {n: with_one(n, each) for n, each in tokenizers.items()}}
    return data, sizes


def name_domains(data: dict[str, Any]) -> dict[str, Any]:
    """Return a raw config in which each domain's sources default to its name as their language."""
    if not isinstance(domains := data.get("domains"), dict):
        return data
    return data | {"domains": {name: with_language(name, each) for name, each in domains.items()}}

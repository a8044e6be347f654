"""What a config may write more briefly than its models take it."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tokgate.settings.fields import Distinct, Model, Pieces, validate


class _Sizes(Model):
    vocab_size: Annotated[list[Pieces], Field(min_length=1), Distinct, AfterValidator(sorted)]


def take_sizes(data: dict[str, Any]) -> tuple[dict[str, Any], dict[str | None, list[int]]]:
    """Each list of sizes, by its family, and the config with the largest in the list's place."""
    sizes: dict[str | None, list[int]] = {}

    def with_one(name: str | None, settings: Any) -> Any:
        if not (isinstance(settings, dict) and isinstance(settings.get("vocab_size"), list)):
            return settings
        where = f"tokenizers.{name}" if name else ""
        listed = validate(_Sizes, {"vocab_size": settings["vocab_size"]}, where).vocab_size
        if len(listed) > 1:
            sizes[name] = listed
        return settings | {"vocab_size": listed[-1]}

    data = with_one(None, data)
    if isinstance(tokenizers := data.get("tokenizers"), dict):
        data = data | {"tokenizers": {n: with_one(n, each) for n, each in tokenizers.items()}}
    return data, sizes


def name_domains(data: dict[str, Any]) -> dict[str, Any]:
    """A source needs a language, for which a domain's own name will do."""

    def named(name: str, source: Any) -> Any:
        if isinstance(source, list):
            return [named(name, each) for each in source]
        needs_one = isinstance(source, dict) and "{lang}" not in str(source.get("path", "{lang}"))
        return {"language": name, **source} if needs_one else source

    if not isinstance(domains := data.get("domains"), dict):
        return data
    return data | {"domains": {name: named(name, source) for name, source in domains.items()}}

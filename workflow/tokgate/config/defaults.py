"""The settings whose defaults have changed in a way that can change ids or shards."""

from typing import Any

# For each key, its former default and its present one.
CHANGED_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "decontaminate": (False, True),
    "split": ("o200k", "qwen35"),
    "whole_characters": (False, True),
}


def with_former_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a tokenizer's stored settings, with any that its release did not have yet."""
    is_byte_level = settings.get("flavor") in ("bpe", "pa")
    return {"whole_characters": False} | settings if is_byte_level else settings


def former(key: str) -> Any:
    """Return the former default of a dotted key."""
    return CHANGED_DEFAULTS[key.rpartition(".")[2]][0]


def follows_the_default(key: str, old: Any, new: Any) -> bool:
    """Return whether a setting went from its former default to its present one."""
    return CHANGED_DEFAULTS.get(key.rpartition(".")[2]) == (old, new)


def affecting_ids(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a tokenizer's settings without a chat template's file. `chatml` adds tokens."""
    return {k: v for k, v in settings.items() if k != "chat_template" or v == "chatml"}


def is_edited(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Return whether two sets of settings differ by more than the changed defaults."""
    old, new = affecting_ids(old), affecting_ids(new)
    values = ((key, old.get(key), new.get(key)) for key in old.keys() | new.keys())
    return any(was != now and not follows_the_default(key, was, now) for key, was, now in values)

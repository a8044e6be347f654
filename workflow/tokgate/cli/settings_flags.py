"""Generating a command's flags from pydantic settings models.

This way each setting's name, type and default is defined once, for both the config and the flags.
"""

from collections.abc import Mapping
from dataclasses import field, make_dataclass
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from tokgate.settings.fields import Flag, Model


def settings_flags(models: Mapping[str, type[Model]]) -> Any:
    """Return a dataclass for cyclopts, with a flag for each of the models' `Flag` settings.

    A flag that is not given is None. If only some of the models have a setting, its help text
    gives their names in `models`.
    """
    found: dict[str, dict[str, FieldInfo]] = {}
    for name, model in models.items():
        for key, setting in model.model_fields.items():
            if _flag(setting):
                found.setdefault(key, {})[name] = setting
    fields = [
        (key, _annotation(key, by_model, len(models)), field(default=None))
        for key, by_model in found.items()
    ]
    flags = make_dataclass("SettingsFlags", fields, frozen=True)
    flags.__module__ = __name__  # cyclopts does not look inside the standard library's classes
    return Parameter(name="*")(flags)


def given(flags: Any) -> dict[str, Any]:
    """Return the flags that the user gave, as a dict by setting name."""
    return {key: value for key, value in vars(flags).items() if value is not None}


def spelling(key: str) -> str:
    """Return the flag for a setting: `vocab_size` becomes `--vocab-size`."""
    return "--" + key.replace("_", "-")


def _flag(setting: FieldInfo) -> Flag | None:
    return next((each for each in setting.metadata if isinstance(each, Flag)), None)


def _annotation(key: str, by_model: Mapping[str, FieldInfo], models: int) -> Any:
    """Return the annotated type of one flag, whose help text includes the setting's defaults."""
    setting = next(iter(by_model.values()))
    flag = _flag(setting)
    assert flag is not None
    text = flag.help if len(by_model) == models else f"{flag.help} Only for {', '.join(by_model)}."
    defaults = {name: each.default for name, each in by_model.items()}
    if any(default != setting.default for default in defaults.values()):
        text += f" Default: {', '.join(f'{value} for {name}' for name, value in defaults.items())}."
    elif setting.default:
        text += f" Default: {_shown(setting.default)}."
    kind: Any = flag.type or setting.annotation
    negative = spelling(f"no_{key}") if setting.default is True else ()
    return Annotated[kind | None, Parameter(help=text, negative=negative)]


def _shown(default: Any) -> Any:
    is_size = isinstance(default, int) and default % 2**20 == 0
    return f"{default // 2**20}MiB" if is_size else default

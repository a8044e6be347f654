"""The list of all flavors, and the union type that picks one by a config's `flavor` key."""

from typing import TYPE_CHECKING, Annotated, Union, get_args

from pydantic import Field

from tokgate.flavors.bpe import Bpe
from tokgate.flavors.command import Command
from tokgate.flavors.extend import Extend
from tokgate.flavors.flavor import Flavor
from tokgate.flavors.imported import Import
from tokgate.flavors.parity_bpe import ParityBpe
from tokgate.flavors.parity_unigram import ParityUnigram
from tokgate.flavors.sentencepiece import SentencePieceBpe
from tokgate.flavors.tags import Tags
from tokgate.flavors.unigram import Unigram

_CLASSES: tuple[type[Flavor], ...] = (
    Unigram,
    SentencePieceBpe,
    Bpe,
    ParityBpe,
    ParityUnigram,
    Extend,
    Tags,
    Command,
    Import,
)

FLAVORS = {get_args(each.model_fields["flavor"].annotation)[0]: each for each in _CLASSES}

for _each in _CLASSES:
    _unset = {name for name in _each.__class_vars__ if not hasattr(_each, name)}
    if _missing := sorted(_unset | _each.__abstractmethods__):
        raise TypeError(f"the flavor {_each.__name__} does not declare its `{_missing[0]}`")

if TYPE_CHECKING:
    AnyFlavor = Flavor
else:
    AnyFlavor = Annotated[Union[_CLASSES], Field(discriminator="flavor")]  # noqa: UP007

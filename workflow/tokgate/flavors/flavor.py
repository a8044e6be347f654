"""The base classes of all flavors, and the inputs and context that a flavor is given."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import model_validator

from tokgate.errors import TokgateError
from tokgate.runtime.costs import ResourceModel
from tokgate.settings.fields import Flag, Model, Name, Pieces, omit_if_default
from tokgate.settings.specials import (
    BASE_SPECIALS,
    ChatTemplate,
    Reserved,
    Specials,
    with_chat_tokens,
    with_reserved,
)
from tokgate.settings.stages import DEFAULT_SEED
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.chat.builtin import CHATML
from tokgate.tokenizer.chat.storing import read_template, with_chat_template
from tokgate.tokenizer.importing.hub import hub_address

Files = dict[str, bytes]  # the contents of a tokenizer's folder, by file name


class Requirements(NamedTuple):
    """The inputs that a flavor reads during training.

    The workflow provides only these, and a change to any other input does not cause retraining.
    """

    corpus: str | None = None
    base: str | None = None  # the tokenizer to extend; the flavor then writes new_pieces.parquet
    # Dev text in every language of the corpus, or in the anchor language if the study has dev text.
    dev: Literal["all", "anchor"] | None = None
    without_dev: tuple[str, ...] = ()  # languages that have a fixed share in place of dev text
    dev_languages: tuple[str, ...] = ()  # if not empty, "all" means these languages and the anchor
    seed: bool = False
    # Whether it needs the anchor language, and the study's languages first in the corpus.
    # Otherwise the languages come in alphabetical order.
    language_order: bool = False


@dataclass(frozen=True)
class TrainingInputs:
    """The inputs that `Requirements` asks for, as provided by the workflow or by a command."""

    name: str
    texts: Mapping[str, Sequence[TextFile]] = field(default_factory=dict)  # by language
    dev: Mapping[str, Iterable[str]] = field(default_factory=dict)  # in blocks of whole lines
    anchor: str | None = None
    base: Tokenizer | None = None
    given_seed: int | None = DEFAULT_SEED
    protected: Sequence[TextFile] | None = None  # from a command; overrides the `protect` setting
    revision: str | None = None  # the Hugging Face Hub commit to download

    @property
    def seed(self) -> int:
        """The random seed. Raises `LookupError` if it was withheld as not being required."""
        if self.given_seed is None:
            raise LookupError("the flavor reads the seed, but its `requirements` do not ask for it")
        return self.given_seed

    @property
    def files(self) -> list[TextFile]:
        """The training files of all languages, in one list."""
        return [file for files in self.texts.values() for file in files]


@dataclass(frozen=True)
class Context:
    """The facts from the rest of the config that one tokenizer's settings are checked against."""

    key: str  # the tokenizer's key in the config, for messages
    vocab_size: int
    languages: list[str]
    has_dev: bool
    corpus_languages: list[str] | None  # None if they are known only from the source's files
    max_corpus_languages: int | None
    base: "Flavor | None"
    base_size: int | None
    documents: bool  # whether its corpus holds whole documents


# Returns the languages of the `train` or `dev` text, or None if they are unknown before the run.
LanguagesIn = Callable[[str], Collection[str] | None]


class Flavor(Model):
    """A kind of tokenizer: its settings, what it needs, and how it is trained.

    The rest of tokgate handles every flavor through this interface.
    """

    # Raise this when a change alters what `train` writes. Only this flavor is then retrained.
    version: ClassVar[int]
    # Upgrading one of these reruns training (first list), or measuring and packing (second list).
    training_libraries: ClassVar[tuple[str, ...]]
    encoding_libraries: ClassVar[tuple[str, ...]]
    cost: ClassVar[ResourceModel]
    # Set this if `train` always writes sp.model and sp.vocab, or tokenizer.json and merges.txt.
    model_kind: ClassVar[Literal["sentencepiece", "bpe"] | None] = None
    extendable: ClassVar[bool] = False
    imported: ClassVar[bool] = False  # a third-party tokenizer, which the gate uses as a reference

    flavor: str

    @property
    @abstractmethod
    def requirements(self) -> Requirements:
        """The inputs that `train` reads. It must list all of them."""

    @abstractmethod
    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        """Build the tokenizer, and return the files of its folder.

        Import slow libraries inside this method, since every job imports the flavors' modules.
        """

    def build(self, inputs: TrainingInputs, threads: int) -> Files:
        """Train the tokenizer, and give it its chat template, or else the one of its base."""
        template = self.read_chat_template()
        if template is None and inputs.base:
            template = inputs.base.stored.meta.get("chat_template")
        files = self.train(inputs, threads)
        return with_chat_template(files, template, inputs.name) if template else files

    def template_files(self) -> dict[str, Path]:
        """Return the file that `chat_template` names, if it does, keyed by its path as named."""
        named = getattr(self, "chat_template", None)
        return {named: Path(named).expanduser()} if named not in (None, "chatml") else {}

    def read_chat_template(self) -> str | None:
        """Return the text of the chat template that the settings give, or None."""
        if paths := [*self.template_files().values()]:
            return read_template(paths[0])
        return CHATML if getattr(self, "chat_template", None) else None

    def training_cost(self) -> ResourceModel:
        """Return the estimate of the memory and time that training needs.

        Override this if the flavor's settings choose between trainers.
        """
        return self.cost

    def libraries_in_training(self) -> tuple[str, ...]:
        """Return the libraries whose versions can affect the trained tokenizer.

        Override this if the flavor's settings choose between trainers.
        """
        return self.training_libraries

    def size(self, base_size: int | None) -> int | None:
        """Return the vocabulary size, or None if the settings do not determine it.

        `base_size` is the size of the tokenizer being extended, if there is one and it is known.
        """
        return None

    def known_specials(self) -> list[str] | None:
        """Return the special tokens, or None if the settings do not determine them."""
        return None

    def named_files(self) -> dict[str, Path]:
        """Return the existing local files that the settings refer to, keyed by path as named."""
        return {}

    def files_in_flags(self) -> dict[str, Path]:
        """Return the files named as `--flag=FILE`, which are inputs unless training writes them."""
        return {}

    def is_reference(self) -> bool:
        """Return whether this is imported only for comparison, as any but a frozen one is."""
        return False

    def unwatched(self) -> str | None:
        """Say what the tokenizer depends on that could change without tokgate noticing."""
        return None

    def resolve(self, context: Context) -> None:
        """Fill in inherited defaults, and raise `ValueError` if the settings do not fit."""

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        """Raise `TokgateError`, before any job runs, if the settings do not fit the input files.

        `folder` is where the tokenizer will be written.
        """

    def record(self) -> dict[str, Any]:
        """Return the flavor's entries for meta.json: its name, corpus and settings."""
        settings = self.model_dump(mode="json")
        return {"flavor": self.flavor, "corpus": self.requirements.corpus, "settings": settings}


class Trained(Flavor):
    """A flavor that is trained from scratch on a corpus, to an exact vocabulary size.

    `tokgate train` offers every such flavor but `command`.
    """

    corpus: Name
    vocab_size: Pieces | None = None
    special_tokens: Specials = []
    reserved_tokens: Reserved = 0
    chat_template: ChatTemplate = None
    digits: Annotated[
        Literal["single", "three"] | None,
        omit_if_default(None),
        Flag("Tokenize numbers by single digits, or (bpe and pa only) in groups of three."),
    ] = None

    def size(self, base_size: int | None = None) -> int:
        assert self.vocab_size is not None  # the study or the command has filled it in
        return self.vocab_size

    def resolve(self, context: Context) -> None:
        self.vocab_size = self.vocab_size or context.vocab_size
        try:
            self._check_size()
        except ValueError as error:
            raise ValueError(f"{context.key}: {error}") from None

    @property
    def specials(self) -> list[str]:
        """All the special tokens in id order: the four standard ones, the user's, then reserved."""
        named = with_chat_tokens(self.special_tokens, self.chat_template)
        return [*BASE_SPECIALS, *with_reserved(named, self.reserved_tokens)]

    def known_specials(self) -> list[str] | None:
        return self.specials

    @property
    def smallest_size(self) -> int:
        """The lower bound on `vocab_size`, set by the special tokens and the alphabet."""
        return len(self.specials) + 256

    @model_validator(mode="after")
    def _size_holds_the_fixed_pieces(self) -> Self:
        self._check_size()
        return self

    def _check_size(self) -> None:
        _ = self.specials
        if self.vocab_size is not None and self.vocab_size < self.smallest_size:
            raise ValueError(
                f"vocab_size {self.vocab_size} cannot hold the special tokens and the alphabet, "
                f"which take at least {self.smallest_size}"
            )


def check_origin(key: str, origin: str, folder: Path | None) -> None:
    """Raise `TokgateError` if the tokenizer at `origin` is missing or would be overwritten.

    `folder` is where its copy will be written. An `hf://` address is not checked.
    """
    if origin.startswith("hf://"):
        return
    path = Path(origin).expanduser()
    if folder and path.resolve().is_relative_to(folder.resolve()):
        raise TokgateError(
            f"{key}: {origin} is where this tokenizer will be written; "
            "copy it out of the results first"
        )
    if not path.exists():
        hint = f"; for the Hugging Face Hub, write hf://{origin}" if hub_address(origin) else ""
        raise TokgateError(f"{key}: no file matches {origin}{hint}")

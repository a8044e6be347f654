"""The settings of corpora, datasets, trials, contrasts and the target language model."""

import json
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from tokgate.settings.fields import (
    Count,
    Flag,
    Model,
    Name,
    NameSet,
    Positive,
    Scientific,
    Seed,
    Size,
    listed,
    omit_if_default,
)
from tokgate.settings.source import Source, Sources, with_language

DEFAULT_SEED = 42

Dtype = Literal["uint8", "uint16", "int32", "auto"]
ShardFormat = Literal["megatron", "llmc", "nanotron"]
Markers = Literal["both", "bos", "eos", "none"]
RuntimeName = Literal["llama.cpp", "transformers", "tiktoken"]
RUNTIMES: tuple[str, ...] = get_args(RuntimeName)


_Weights = Annotated[dict[Name, Positive], Field(min_length=1)]

CHAT_SETTINGS = {"chat", "template_arguments", "ignore_keys"}  # they say how records are read
MAX_PARTS = 10_000
_Parts = Annotated[int, Field(gt=0, le=MAX_PARTS), Scientific]
EXPORT_FOLDER = "transformers"  # the exported tokenizer goes here, beside the languages' folders
DTYPE_CAPACITY = {"uint8": 2**8, "uint16": 2**16, "int32": 2**31}
HEAD_WIDTH = 32
MAX_PARAMETERS = 2 * 10**9  # more than one device can train in float32


def choose_dtype(dtype: str, vocab_size: int) -> str:
    """Return the dtype for a vocabulary's ids, resolving `auto` to the narrowest that fits.

    Raise `ValueError` if the ids would overflow the requested dtype.
    """
    narrowest = next(name for name, room in DTYPE_CAPACITY.items() if vocab_size <= room)
    if dtype == "auto":
        return narrowest
    if vocab_size > DTYPE_CAPACITY[dtype]:
        raise ValueError(
            f"{vocab_size:,} pieces do not fit dtype {dtype}, which holds "
            f"{DTYPE_CAPACITY[dtype]:,}; set dtype to {narrowest} or auto"
        )
    return dtype


def replicate_name(name: str, replicate: int) -> str:
    """Return the name of a corpus's or tokenizer's replicate: `name`, `name.r2`, `name.r3`, ...

    The first has no suffix, so it is the same as in a study without replicates.
    """
    return name if replicate == 1 else f"{name}.r{replicate}"


class _Corpus(Model):
    bytes: Size
    seed: Seed | None = None
    documents: Annotated[bool, omit_if_default(False)] = False
    decontaminate: bool = True


class Temperature(_Corpus):
    """A training corpus with temperature sampling: shares follow size ** (1 / temperature).

    It takes the study's languages and the source's largest others, up to `max_languages`. If a
    language has too little text, the others make up the difference.
    """

    mixture: Literal["temperature"]
    temperature: Positive = 100.0
    max_languages: Count | None = None


class Content(_Corpus):
    """A training corpus with about the same amount of content in each of the study's languages.

    A language's share of the bytes is proportional to the size of its parallel `dev` text. If one
    has too little text, all shares shrink.
    """

    mixture: Literal["content"]


class Weights(_Corpus):
    """A training corpus in which each language's share of the bytes is given by `weights`.

    If one language has too little text, all shares shrink to keep their proportions.
    """

    mixture: Literal["weights"]
    weights: _Weights


CorpusSettings = Annotated[Temperature | Content | Weights, Field(discriminator="mixture")]


def _as_json(value: Any) -> Any:
    """Parse a flag's JSON, and turn a date that YAML has parsed back into text."""
    try:
        return json.loads(value if isinstance(value, str) else json.dumps(value, default=str))
    except (ValueError, TypeError) as error:
        raise ValueError(f"this is not valid JSON: {error}") from None


class Packing(Model):
    """How to tokenize documents and write them to shards."""

    dtype: Annotated[
        Dtype, Flag("The integer type of the ids; auto takes the smallest that fits.")
    ] = "uint16"
    format: Annotated[ShardFormat, Flag("The shard format: for Megatron, llm.c or nanotron.")] = (
        "megatron"
    )
    shard_bytes: Annotated[Size, Flag("The largest size of a shard.", str)] = 64 * 2**20
    min_shard_tokens: Annotated[
        Count | None,
        omit_if_default(None),
        Flag("Merge a shard that has fewer tokens than this with its neighbour.", int),
    ] = None
    holdout: Annotated[
        float,
        Field(ge=0, lt=1),
        Flag("The share of documents to put in a validation set, under val/."),
    ] = 0.0
    allowed_special: (
        Literal["none", "none_raise", "all"] | Annotated[list[str], AfterValidator(sorted)]
    ) = "none"
    markers: Annotated[
        Markers | None,
        omit_if_default(None),
        Flag(
            "Which of BOS and EOS to write around each document. Default: those that the "
            "tokenizer has.",
            Markers,
        ),
    ] = None
    bos: Annotated[
        str | None,
        omit_if_default(None),
        Flag("Another special token to use as BOS.", str),
    ] = None
    eos: Annotated[
        str | None, omit_if_default(None), Flag("Another special token to use as EOS.", str)
    ] = None

    chat: Annotated[
        bool,
        omit_if_default(False),
        Flag("Pack conversations with the tokenizer's chat template, and write their loss masks."),
    ] = False
    template_arguments: Annotated[
        dict[str, Any],
        BeforeValidator(_as_json),
        omit_if_default({}),
        Flag('The chat template\'s variables, as JSON: {"enable_thinking": false}.', str),
    ] = {}
    ignore_keys: Annotated[
        list[str],
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
        AfterValidator(sorted),
        omit_if_default([]),
        Flag("The keys of messages to leave out, such as reasoning_content."),
    ] = []

    @model_validator(mode="after")
    def _chat_settings_go_with_chat(self) -> Self:
        for key in "template_arguments", "ignore_keys":
            if getattr(self, key) and not self.chat:
                raise ValueError(f"`{key}` goes with `chat`")
        if needed := {"role", "content", "from", "value"}.intersection(self.ignore_keys):
            raise ValueError(f"`ignore_keys` cannot have {min(needed)}")
        return self

    @model_validator(mode="after")
    def _the_template_places_special_tokens(self) -> Self:
        for key in ("markers", "bos", "eos", "allowed_special") if self.chat else ():
            if getattr(self, key) != Packing.model_fields[key].default:
                raise ValueError(
                    f"with `chat`, the template writes the special tokens; remove `{key}`"
                )
        if self.chat and self.format == "llmc":
            raise ValueError("format llmc has no loss masks, so it cannot hold `chat`")
        return self

    @model_validator(mode="after")
    def _named_markers_are_written(self) -> Self:
        for role in "bos", "eos":
            if getattr(self, role) is not None and self.markers not in (None, "both", role):
                raise ValueError(
                    f"`{role}` is set, but `markers: {self.markers}` does not write it"
                )
        return self

    @model_validator(mode="after")
    def _format_limits(self) -> Self:
        if self.format == "llmc":
            if self.dtype not in ("uint16", "auto"):
                raise ValueError("format llmc holds only dtype uint16")
            if self.shard_bytes >= 2**32:
                raise ValueError("format llmc needs shard_bytes under 4 GiB")
        if self.format == "nanotron" and self.dtype == "uint8":
            raise ValueError("format nanotron holds dtype uint16 or int32")
        return self

    def dtype_for(self, vocab_size: int) -> str:
        """Return the dtype of the shards as `choose_dtype` does. For llm.c it is always uint16."""
        if self.format == "megatron":
            return choose_dtype(self.dtype, vocab_size)
        if self.format == "nanotron":
            return choose_dtype(self.dtype, max(vocab_size, DTYPE_CAPACITY["uint8"] + 1))
        try:
            return choose_dtype("uint16", vocab_size)
        except ValueError as error:
            raise ValueError(f"{error}, with format megatron") from None


class Selection(Model):
    """One of a dataset's `sources`, and the languages that its `weights` take from it."""

    name: Name
    text: Sources
    languages: list[str] | None  # None takes whichever of the dataset's languages it has


def _weights_kind(weights: Any) -> str:
    is_nested = isinstance(weights, dict) and any(isinstance(w, dict) for w in weights.values())
    return "by source" if is_nested else "by language"


def _benchmarks(setting: Any) -> Any:
    """Turn `true` into a list of no further sources, and `false` into None."""
    if isinstance(setting, bool):
        return [] if setting else None
    return with_language("benchmark", listed(setting))


_DatasetWeights = Annotated[
    Annotated[_Weights, Tag("by language")] | Annotated[dict[Name, _Weights], Tag("by source")],
    Discriminator(_weights_kind),
]
_Benchmarks = Annotated[
    list[Source] | None,
    BeforeValidator(_benchmarks, json_schema_input_type=bool | Source | list[Source] | None),
]


class Dataset(Packing):
    """Text to tokenize and pack into shards for training, with the tokenizers to use."""

    text: Sources | None = None
    sources: Annotated[
        Annotated[dict[Name, Sources], Field(min_length=1)] | None, omit_if_default(None)
    ] = None
    languages: NameSet | None = None
    tokenizers: NameSet | None = None
    bytes_per_language: Size | None = None
    gate: bool = True
    parts: Annotated[_Parts | None, omit_if_default(None)] = None
    part_bytes: Annotated[Size | None, omit_if_default(None)] = None
    decontaminate: Annotated[_Benchmarks, omit_if_default(None)] = None
    remove: Annotated[Annotated[str, Field(min_length=1)] | None, omit_if_default(None)] = None
    weights: Annotated[_DatasetWeights | None, omit_if_default(None)] = None
    tokens: Annotated[Size | None, omit_if_default(None)] = None
    data_root: Annotated[str | None, Field(pattern=r"^\S+$"), omit_if_default(None)] = None
    export: Annotated[bool, omit_if_default(False)] = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for one, other in ("text", "sources"), ("parts", "part_bytes"):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"give either `{one}` or `{other}`")
        if self.chat and self.bytes_per_language:
            raise ValueError(
                "a dataset with `chat` packs all its text; remove `bytes_per_language`"
            )
        if self.chat and not self.divided_by:  # a part reads the source, so it can name a bad line
            self.parts = 1
        if self.divided_by and self.bytes_per_language:
            raise ValueError(
                f"a dataset with `{self.divided_by}` packs all its text; remove "
                "`bytes_per_language`"
            )
        if self.format == "nanotron":  # which loads the tokenizer that each shard names
            if "export" in self.model_fields_set and not self.export:
                raise ValueError("format nanotron needs `export`")
            self.export = True
        elif self.data_root and not self.is_blend:
            raise ValueError("`data_root` goes with `weights`, `tokens` or format nanotron")
        return self

    @model_validator(mode="after")
    def _weights_match(self) -> Self:
        if not self.weights:
            return self
        if (_weights_kind(self.weights) == "by source") != bool(self.sources):
            raise ValueError(
                "with `sources`, give `weights` by source and then by language, as in "
                "{web: {en: 5}}; without, give them by language alone"
            )
        if self.sources and (odd := sorted(self.weights.keys() ^ self.sources.keys())):
            raise ValueError(f"{odd[0]!r} is in only one of `weights` and `sources`")
        weighted = {folder.rpartition("/")[2] for folder in self.weights_by_folder or ()}
        self.languages = self.languages or sorted(weighted)
        if odd := sorted(weighted ^ set(self.languages)):
            raise ValueError(f"{odd[0]!r} is in only one of `weights` and `languages`")
        return self

    @property
    def divided_by(self) -> str | None:
        """The key that divides the dataset into parts, or None if one job packs it all."""
        return "parts" if self.parts else "part_bytes" if self.part_bytes else None

    @property
    def all_text(self) -> list[Source]:
        """The dataset's `text`, or else the text of all its `sources`."""
        return self.text or [source for each in self.selections for source in each.text]

    @property
    def selections(self) -> list[Selection]:
        """The dataset's `sources` in order of their names, each with its languages."""
        weights: dict[str, Any] = self.weights or {}
        return [
            Selection(name=name, text=text, languages=sorted(weights.get(name, ())) or None)
            for name, text in sorted((self.sources or {}).items())
        ]

    @property
    def weights_by_folder(self) -> dict[str, float] | None:
        """The weights by the shards' folders, which are `<lang>` or `<source>/<lang>`."""
        found: dict[str, float] = {}
        for name, own in (self.weights or {}).items():
            if isinstance(own, dict):
                found |= {f"{name}/{language}": weight for language, weight in own.items()}
            else:
                found[name] = own
        return found or None

    @property
    def is_blend(self) -> bool:
        """Whether the dataset also gets a Megatron data blend, as `weights` or `tokens` asks."""
        return bool(self.weights or self.tokens)

    @property
    def packing(self) -> Packing:
        """The subset of the settings that says how shards are written."""
        return Packing(**self.model_dump(include=set(Packing.model_fields)))


class Contrast(Model):
    """A comparison of a candidate tokenizer with a baseline, with optional limits for the gate.

    `min_ratio` is a lower limit on the baseline's tokens divided by the candidate's.
    `max_loss_ratio` is an upper limit on the candidate's bits per byte in a decoder trial divided
    by the baseline's.
    """

    baseline: Name
    candidate: Name
    languages: NameSet | None = None
    min_ratio: Positive | None = None
    max_loss_ratio: Annotated[Positive | None, omit_if_default(None)] = None


class ModelShape(Model):
    """The language model that the tokenizer is for, used to rank vocabulary sizes by compute.

    `parameters` excludes the embeddings. `tied` says whether the input and output embeddings are
    shared, and `weights` gives the share of each language or domain. By default, the languages
    have equal shares.
    """

    # The schema also allows a string, since YAML 1.1 parses 1.2e9 as one.
    parameters: Annotated[Positive, WithJsonSchema({"type": ["number", "string"]})]
    width: Count
    tied: bool = True
    weights: _Weights | None = None


class Training(Model):
    """The model shape and the hyperparameters of one training run."""

    width: Count = 96
    layers: Count = 2
    context: Annotated[int, Field(ge=2), Scientific] = 128
    steps: Count = 1000
    documents_per_step: Count | None = None  # by default, enough to use all the documents
    learning_rate: Positive = 6e-3
    gpu: bool = True
    threads: Count = 1  # results depend on this, so it is not taken from the number of cores

    @model_validator(mode="after")
    def _possible_shape(self) -> Self:
        if self.width % HEAD_WIDTH:
            raise ValueError(f"`width` must be a multiple of {HEAD_WIDTH}, the width of a head")
        if self.parameters > MAX_PARAMETERS:
            raise ValueError(
                f"`width` and `layers` make {self.parameters:,} parameters; "
                f"the limit is {MAX_PARAMETERS:,}"
            )
        return self

    @property
    def parameters(self) -> int:
        """The number of parameters in the transformer layers, excluding the embeddings."""
        return 12 * self.layers * self.width**2


_DECODER_KEYS = {*Training.model_fields, "seeds"}


class Trial(Training):
    """A comparison of tokenizers by training small language models on a packed dataset.

    A decoder is trained for each tokenizer and each of `seeds` random seeds. A bigram model is only
    counted, so it takes none of the settings of training.
    """

    model: Annotated[Literal["decoder", "bigram"], omit_if_default("decoder")] = "decoder"
    dataset: Name = "sample"
    tokenizers: NameSet | None = None
    seeds: Annotated[int, Field(ge=1, le=100), Scientific] = 3

    @model_validator(mode="after")
    def _a_bigram_is_not_trained(self) -> Self:
        if self.model == "bigram" and (given := sorted(self.model_fields_set & _DECODER_KEYS)):
            raise ValueError(f"`{given[0]}` goes with `model: decoder`, not `bigram`")
        return self

    @model_serializer(mode="wrap")
    def _only_what_applies(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        omitted = _DECODER_KEYS if self.model == "bigram" else ()
        return {key: value for key, value in serialize(self).items() if key not in omitted}

    @property
    def training(self) -> Training:
        """The settings of a single run, without the dataset, tokenizers and number of seeds."""
        return Training(**self.model_dump(include=set(Training.model_fields)))

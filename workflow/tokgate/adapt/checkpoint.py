"""Reading a model folder's weights headers, and finding the tensors indexed by token id."""

import copy
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokgate.adapt.configs import Config, other_sizes, read_configs, stated_size, text_sections
from tokgate.adapt.safetensors import FLOATS, Header, Tensor, read_header
from tokgate.errors import TokgateError
from tokgate.storage.serialization import parse_json
from tokgate.tokenizer.importing.hub import INDEX, WEIGHTS, weights_files
from tokgate.tokenizer.stored import MODEL_CONFIG

_EMBEDDINGS = (
    r"(wte|embed_tokens(_per_layer)?|word_embeddings?|embed_in|shared|tok_embeddings|tokens_embed"
    r"|embed|embeddings?)\.weight"
)
_HEADS = (
    r"((generator_)?lm_head|embed_out|lm_head\.decoder|predictions(\.decoder)?|output_projection)"
    r"\.(weight|bias)|final_logits_bias"
)
_BY_ID = re.compile(rf"(.*\.)?({_EMBEDDINGS}|{_HEADS})")
# Other layers have these names too, so they count only if they have the vocabulary's size.
_GENERIC_HEAD = re.compile(r"((.*\.)?head|output|decoder)\.(weight|bias)")
_LAYER_WEIGHT = re.compile(r".*\.\d+\.(?!.*(embed|token|vocab)).*(weight|bias|_proj)")


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's configs and safetensors headers. The weights stay on disk."""

    folder: Path
    configs: dict[str, Config]  # by file name
    index: dict[str, Any] | None  # model.safetensors.index.json, if the weights are sharded
    headers: dict[str, Header]  # by file name
    rows: int  # of the embedding matrix, which may be padded beyond the vocabulary
    tables: set[str]  # the names of the tensors that have a row for each id

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors of all the files."""
        return [tensor for header in self.headers.values() for tensor in header.tensors]

    def main_tables(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the input and the output embeddings, without those of any further layer."""
        tables = [t for t in self.tensors if t.name in self.tables and t.name.endswith("weight")]
        tables = [t for t in tables if not re.search(r"\.\d+\.|per_layer|mtp", t.name)]
        inputs = [t for t in tables if re.fullmatch(rf"(.*\.)?{_EMBEDDINGS}", t.name)]
        return inputs, [tensor for tensor in tables if tensor not in inputs]

    def untied(self, head: str) -> "Checkpoint":
        """Return the checkpoint as it would be with an output layer of its own, named `head`."""
        configs = copy.deepcopy(self.configs)
        for section in text_sections(configs[MODEL_CONFIG]):
            section["tie_word_embeddings"] = False
        (table, *_), outputs = self.main_tables()
        if outputs:  # it is stored twice already
            return replace(self, configs=configs)
        file = next(name for name, header in self.headers.items() if table in header.tensors)
        tensors = [*self.headers[file].tensors, table._replace(name=head)]
        headers = self.headers | {file: self.headers[file]._replace(tensors=tensors)}
        index = self.index and self.index | {"weight_map": self.index["weight_map"] | {head: file}}
        return Checkpoint(self.folder, configs, index, headers, self.rows, self.tables | {head})


def read_checkpoint(folder: Path, origin: str) -> Checkpoint:
    """Read a model's configs and weights headers, and find its embeddings and output layers."""
    configs, names = read_configs(folder, origin), weights_files(folder, origin)
    index = None if names == [WEIGHTS] else parse_json((folder / INDEX).read_bytes(), INDEX)
    headers = {name: read_header(folder / name) for name in names}
    tensors = [tensor for header in headers.values() for tensor in header.tensors]
    embeddings = [t for t in tensors if re.fullmatch(rf"(.*\.)?{_EMBEDDINGS}", t.name)]
    embeddings = [tensor for tensor in embeddings if len(tensor.shape) == 2]
    if not embeddings:
        raise TokgateError(
            f"{origin}: tokgate recognises none of its tensors as the embedding matrix"
        )
    config = configs[MODEL_CONFIG]
    rows = stated_size(config) or max(tensor.shape[0] for tensor in embeddings)
    is_ambiguous = rows in other_sizes(config)
    tables = {t.name for t in tensors if _has_a_row_for_each_id(t, rows, is_ambiguous, origin)}
    return Checkpoint(folder, configs, index, headers, rows, tables)


def _has_a_row_for_each_id(tensor: Tensor, rows: int, is_ambiguous: bool, origin: str) -> bool:
    """Return whether the tensor's name shows that it is indexed by token id.

    Raises `TokgateError` if such a tensor has the wrong shape or dtype, or if an unrecognised
    tensor has a dimension of the vocabulary's size that is unlikely to be a coincidence.
    `is_ambiguous` says that another setting of the model equals that size.
    """
    shape = tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape  # as BART's bias is
    described = f"{origin}: {tensor.name}, of shape {list(tensor.shape)},"
    fits = shape[:1] == (rows,) and len(shape) <= 2
    if _BY_ID.fullmatch(tensor.name) or (fits and _GENERIC_HEAD.fullmatch(tensor.name)):
        if not fits:
            raise TokgateError(f"{described} does not match the config's vocab_size of {rows}")
        if tensor.dtype not in FLOATS:
            raise TokgateError(f"{described} has the dtype {tensor.dtype}, which is not supported")
        return True
    by_chance = tensor.dtype in FLOATS and (is_ambiguous or _LAYER_WEIGHT.fullmatch(tensor.name))
    if rows in tensor.shape and not by_chance:
        raise TokgateError(
            f"{described} has a dimension of the vocabulary's size, but tokgate does not "
            "recognise it as an embedding matrix or output layer"
        )
    return False

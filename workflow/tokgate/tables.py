"""The columns of every Parquet result, and reading and writing them as plain rows."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokgate.atomic import write_whole
from tokgate.errors import TokgateError

Row = dict[str, Any]
Tables = dict[str, list[Row]]  # by kind

_TYPES = {
    "str": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "ints": pa.list_(pa.int64()),
    "strs": pa.list_(pa.string()),
    "blobs": pa.list_(pa.binary()),
}
_COLUMNS = {
    "parallel": "language:str file:str lines:ints ids:strs texts:strs",
    "premiums": "language:str premium:float",
    "manifest": "language:str budget:int bytes:int lines:int dropped:int skipped:int",
    "mixtures": "corpus:str language:str budget:int bytes:int lines:int dropped:int skipped:int",
    "staged": "language:str documents:int bytes:int skipped:int sha256:str",
    "convergence": "tokenizer:str merge:int language:str length:int",
    "new_pieces": "tokenizer:str id:int piece:str score:float base_ids:ints",
    "sentences": "tokenizer:str language:str study:bool tokens:ints unks:ints",
    "fertility": """tokenizer:str language:str sentences:int tokens:int bytes_per_token:float
        tokens_per_char:float tokens_per_word:float tokens_per_sentence:float parity:float
        byte_token_share:float single_char_share:float unk_rate:float unique_tokens:int
        split_char_share:float chars_per_word:float study:bool""",
    "summary": """tokenizer:str vocab_size:int lossless:bool gini:float renyi_efficiency:float
        vocab_used:float worst_over_best:float unreachable_pieces:int tokens_per_sentence:float
        flavor:str corpus:str corpus_bytes:int""",
    "allocation": "tokenizer:str script:str pieces:int multi_char_pieces:int",
    "samples": "tokenizer:str language:str sentence:int text:str ids:ints pieces:blobs tokens:strs",
    "extension": """tokenizer:str base:str language:str tokens_before:int tokens_after:int
        unk_before:int unk_after:int new_pieces:int new_pieces_used:int unreachable_pieces:int
        drift:float anchor_drift:float""",
    "packed": """dataset:str tokenizer:str language:str documents:int tokens:int
        bytes_per_token:float""",
    "roundtrip": """dataset:str tokenizer:str language:str documents:int tokens:int exact:int
        view_equal:int ids_stable:int first_difference:str lossless:bool fault:str""",
    "gate": """check:str tokenizer:str baseline:str dataset:str language:str value:float
        ci_low:float ci_high:float threshold:float passed:bool note:str""",
}


def schema(kind: str) -> pa.Schema:
    columns = (column.split(":") for column in _COLUMNS[kind].split())
    return pa.schema([(name, _TYPES[type_name]) for name, type_name in columns])


def table_bytes(kind: str, rows: Iterable[Row]) -> bytes:
    """Columns that a row lacks are null."""
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows), schema(kind)), file)
    return file.getvalue()


def write_table(path: Path, kind: str, rows: Iterable[Row]) -> None:
    write_whole(path, table_bytes(kind, rows))


def read_parquet(file: BinaryIO) -> Any:
    """On this thread: an Arrow thread that outlives the call can abort the process as it exits."""
    return pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)


def read_table(path: Path, kind: str | None = None) -> list[Row]:
    """With a `kind`, a table of another kind is an error."""
    try:
        with path.open("rb") as file:
            table = read_parquet(file)
    except pa.ArrowInvalid as error:
        raise TokgateError(f"{path} is not a Parquet file: {error}") from error
    if kind and (missing := [n for n in schema(kind).names if n not in table.column_names]):
        raise TokgateError(f"{path} is not a {kind} table: it has no column {missing[0]!r}")
    rows: list[Row] = table.to_pylist()
    return rows

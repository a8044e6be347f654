"""Writing a tokenizer's folder, replacing an earlier tokenizer but keeping the user's files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import not_ours, require_writable
from tokgate.storage.serialization import parse_json
from tokgate.tokenizer.stored import FOLDER_FILES, MAPPING, META, TOKENIZER_CONFIG

_BESIDE_THE_MODEL = {
    "sp.model": ["sp.vocab"],
    "tokenizer.json": ["merges.txt"],
    "vocab.txt": ["vocab.bin"],
    "vocab.bin": ["vocab.txt"],
}
# The Parquet files that a trainer may write. Each is recognised by its first columns.
_RECORD_COLUMNS = {
    "trace.parquet": ["merge", "language", "left", "right"],
    "rounds.parquet": ["tokenizer", "round", "language", "weight"],
    "new_pieces.parquet": ["tokenizer", "id", "piece", "score"],
}
# An extended tokenizer is stored in each format that its base tokenizer had.
_WITH_NEW_PIECES = ["sp.model", "sp.vocab", "tokenizer.json", TOKENIZER_CONFIG]
# The files that `train` may write. Another file with such a name could be loaded by mistake.
TRAINED_FILES = (
    *(MAPPING, "sp.model", "sp.vocab", "tokenizer.json", "merges.txt"),
    *("trace.parquet", "rounds.parquet"),
)


def earlier_files(folder: Path) -> list[str]:
    """Return the names of the files that belong to the tokenizer already saved in `folder`.

    The list is empty if there is no meta.json. Raises `TokgateError` if meta.json was written by
    another program, or by `tokgate adapt`.
    """
    path = folder / META
    if not path.exists():
        return []
    try:
        meta = parse_json(path.read_bytes(), str(path))
    except TokgateError:
        meta = {}
    model, flavor = meta.get("model_file"), str(meta.get("flavor"))
    if "format_version" not in meta or model not in FOLDER_FILES or flavor == "adapt":
        raise not_ours(path)
    if flavor == "import":  # an import copies all the files that were loaded
        return list(FOLDER_FILES)
    records = [name for name in _RECORD_COLUMNS if _is_record(folder / name)]
    inherited = _WITH_NEW_PIECES if "new_pieces.parquet" in records else []
    return [META, MAPPING, model, *_BESIDE_THE_MODEL.get(model, []), *records, *inherited]


def _is_record(path: Path) -> bool:
    if not path.exists():
        return False
    from tokgate.storage.tables import written_columns  # imported late: it loads pyarrow

    columns = _RECORD_COLUMNS[path.name]
    return written_columns(path)[: len(columns)] == columns


def require_writable_for(folder: Path, names: Iterable[str]) -> None:
    """Raise `TokgateError` if writing `names` would overwrite an input or an unrelated file."""
    require_writable(folder, earlier_files(folder), names)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` to `folder`, replacing the tokenizer there but keeping the user's files."""
    with atomic_folder(folder, META, earlier_files(folder)) as scratch:
        for name in sorted(files, key=lambda name: name == META):
            (scratch / name).write_bytes(files[name])

"""Writing a tokenizer's folder, perhaps over an earlier one and among the user's own files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tokgate.atomic import whole_folder
from tokgate.errors import TokgateError
from tokgate.outputs import not_ours, require_room
from tokgate.tokenizer.stored import FOLDER_FILES, HUB_CONFIG, MAPPING, META, parse_json

_BESIDE_THE_MODEL = {"sp.model": ["sp.vocab"], "tokenizer.json": ["merges.txt"]}
_BY_FLAVOR = {
    "pa": ["trace.parquet"],
    "pa_unigram": ["rounds.parquet"],
    "tags": ["vocab.txt", "vocab.bin"],
    "extend": ["new_pieces.parquet", "sp.model", "sp.vocab", "tokenizer.json", HUB_CONFIG],
    "import": list(FOLDER_FILES),
}
# What `train` may write. A stranger's file of such a name could be taken for the tokenizer.
TRAINED_FILES = (
    *(MAPPING, "sp.model", "sp.vocab", "tokenizer.json", "merges.txt"),
    *("trace.parquet", "rounds.parquet"),
)


def earlier_files(folder: Path) -> list[str]:
    """The files that the folder's meta.json stands for."""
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
    return [META, MAPPING, model, *_BESIDE_THE_MODEL.get(model, []), *_BY_FLAVOR.get(flavor, [])]


def require_room_for(folder: Path, names: Iterable[str]) -> None:
    require_room(folder, earlier_files(folder), names)


def write_folder(folder: Path, files: Mapping[str, bytes], *, clear: bool = False) -> None:
    """Replace the tokenizer in `folder`. Unless `clear`, the user's other files there stay."""
    with whole_folder(folder, META, ["*"] if clear else earlier_files(folder)) as scratch:
        for name in sorted(files, key=lambda name: name == META):
            (scratch / name).write_bytes(files[name])

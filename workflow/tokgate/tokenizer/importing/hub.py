"""Resolving a tokenizer's name to a local path, downloading from the Hugging Face Hub if needed."""

import glob
import re
from collections.abc import Collection
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.runtime.http_errors import retried
from tokgate.storage.serialization import parse_json
from tokgate.tokenizer.stored import HUB_FILES, SMALL_SIDE_FILES

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^/]+)?(/.+)?", re.ASCII)
_FILE_SUFFIXES = (".model", ".json", ".txt", ".bin", ".tiktoken")


def hub_address(name: str) -> str | None:
    """Return the `hf://` address that a name refers to, or None if it is a local path.

    `owner/model` refers to the Hub too, unless `owner` exists locally or `model` has the suffix of
    a tokenizer file.
    """
    if name.startswith("hf://"):
        return name
    if not _HUB_NAME.fullmatch(name):
        return None
    owner, model, *_ = name.split("/")
    return None if Path(owner).exists() or model.endswith(_FILE_SUFFIXES) else f"hf://{name}"


def companions(name: str) -> list[str]:
    """Return the names of the files to load together with this one, if they are beside it."""
    if name == "merges.txt":
        return ["vocab.json"]
    if name.endswith("vocab.json"):
        return [name.replace("vocab.json", "merges.txt")]
    if name in ("vocab.txt", "vocab.bin"):
        return ["vocab.txt", "vocab.bin"]
    return [] if name.endswith(".json") else ["dict.txt", f"{name}.json"]


def locate(
    origin: str, or_hub: bool = True, also: Collection[str] = (), revision: str | None = None
) -> tuple[Path, str | None]:
    """Return an existing local path for `origin`, and its commit if it came from the Hub.

    From a repository on the Hub, only the tokenizer's files and those that match the patterns in
    `also` are downloaded. With `or_hub=False`, `origin` is always a local path.
    """
    if or_hub and (address := hub_address(origin)):
        local = ": no such file or folder, and on the Hugging Face Hub" if address != origin else ""
        path, revision = retried(origin, lambda: _download(address, also, revision), origin + local)
    else:
        path, revision = Path(origin).expanduser(), None
    if not path.exists():
        is_a_name = re.fullmatch(r"[\w-]+", origin)
        hint = (
            f"; a name on the Hugging Face Hub includes its owner, as in owner/{origin}"
            if is_a_name
            else ""
        )
        raise TokgateError(f"{origin}: no such file or folder{hint}")
    return path, revision


def locate_model(
    origin: str, also: Collection[str] = (), revision: str | None = None
) -> tuple[Path, str | None]:
    """Locate a model's folder as `locate` does, and download its configs and weights too."""
    also = (*also, "*config.json", WEIGHTS, INDEX)
    folder, revision = locate(origin, also=also, revision=revision)
    if revision:
        shards = [*map(glob.escape, weights_files(folder, origin))]
        folder, _ = locate(origin, also=(*also, *shards), revision=revision)
    return folder, revision


def weights_files(folder: Path, origin: str) -> list[str]:
    """Return the names of a model's safetensors files.

    As in transformers, a single model.safetensors takes precedence over an index.
    """
    if (folder / WEIGHTS).is_file():
        return [WEIGHTS]
    if not (folder / INDEX).is_file():
        raise TokgateError(
            f"{origin} has no {WEIGHTS} or {INDEX}; save the model with save_pretrained in "
            "transformers to create them"
        )
    files = parse_json((folder / INDEX).read_bytes(), f"{origin}/{INDEX}").get("weight_map")
    if not isinstance(files, dict) or not all(
        isinstance(name, str) and Path(name).name == name for name in files.values()
    ):
        raise TokgateError(
            f"{origin}/{INDEX}: weight_map must map each tensor to a file in this folder"
        )
    return sorted(set(files.values()))


def _download(address: str, also: Collection[str], pinned: str | None) -> tuple[Path, str]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    owner, _, rest = address.removeprefix("hf://").partition("/")
    name, _, inside = rest.partition("/")
    name, _, revision = name.partition("@")
    if not owner or not name:
        raise TokgateError("write a tokenizer on the Hugging Face Hub as hf://owner/name[/file]")
    place = Path(inside)
    names: Collection[str] = (*HUB_FILES, *also)
    if place.suffix:
        place, names = place.parent, [place.name, *companions(place.name), *SMALL_SIDE_FILES]
    wanted = [(place / name).as_posix() for name in names]
    with disable_progress_bars():
        root = snapshot_download(
            f"{owner}/{name}", revision=pinned or revision or None, allow_patterns=wanted
        )
    return Path(root, inside), Path(root).name

"""Where things are: results under the working directory, and the workflow's own files."""

from pathlib import Path

from tokgate.config.source import Source
from tokgate.digests import digest

RESULTS = Path("results")
LOGS = RESULTS / "logs"
CACHE = RESULTS / ".cache"
DEMO = RESULTS / "demo"
GATE = RESULTS / "gate.parquet"
PACK_GATE = RESULTS / "pack_gate.parquet"


def bundled() -> Path:
    """The folder with the Snakefile: inside an installed wheel, or the checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]


def table(kind: str) -> Path:
    return RESULTS / f"{kind}.parquet"


def parallel(split: str) -> Path:
    return RESULTS / "parallel" / f"{split}.parquet"


def corpus(name: str) -> Path:
    return RESULTS / "corpora" / name


def tokenizer(name: str) -> Path:
    return RESULTS / "tokenizers" / name


def measures(name: str) -> Path:
    return RESULTS / "measures" / name


def staged(dataset: str) -> Path:
    return RESULTS / "staged" / dataset


def packed(dataset: str, name: str) -> Path:
    return RESULTS / "packed" / dataset / name


def roundtrip(dataset: str, name: str) -> Path:
    return RESULTS / "roundtrips" / dataset / f"{name}.parquet"


def location(source: Source) -> Source:
    """The source without how its files are read, which makes no difference to a listing."""
    return Source(**source.model_dump(include={"path", "builtin", "language", "codes", "exclude"}))


def source_key(source: Source) -> str:
    return digest(location(source).model_dump())


def record(source: Source) -> Path:
    """The result that says what a source held: a listing, hashes or the demo's versions."""
    if source.builtin:
        return DEMO / "credits.json"
    return RESULTS / ("listings" if source.remote else "hashes") / f"{source_key(source)}.json"

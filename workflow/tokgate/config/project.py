"""Locating the workflow files that ship with tokgate, and starting a new project from them."""

from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.storage.atomic import write_atomic


def bundled() -> Path:
    """Return the folder that has the Snakefile: in the installed package, or a checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]


def snakefile() -> str:
    """Return the path of tokgate's Snakefile, for use in a Snakemake `module` statement."""
    return str(bundled() / "Snakefile")


def init_project(folder: Path) -> list[Path]:
    """Copy the example configs and the cluster profiles to `folder`, and return their paths.

    If one of the files exists with other contents, raise `TokgateError` and write nothing.
    """
    root = bundled()
    originals = [*sorted((root / "config").rglob("*.yaml")), root / "config/schema.json"]
    originals += [root / "profiles" / name / "config.yaml" for name in ("generic", "slurm")]
    copies = {folder / path.relative_to(root): path.read_bytes() for path in originals}
    for path, data in copies.items():
        if path.exists() and path.read_bytes() != data:
            raise TokgateError(f"{path} already exists; nothing was written")
    for path, data in copies.items():
        write_atomic(path, data)
    return list(copies)

"""Starting a project folder, and running the packaged workflow in it."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tokgate.atomic import write_whole
from tokgate.errors import TokgateError
from tokgate.flow import layout

_NO_RUN = (
    *("-n", "--dry-run", "--dryrun", "--unlock", "-h", "--help", "--version", "-v", "--lint"),
    *("--dag", "--rulegraph", "--filegraph", "-S", "--summary", "-l", "--list", "--list-rules"),
    *("--delete-all-output", "--conda-create-envs-only", "--list-target-rules"),
)
_GATE_TARGETS = {"all", "gate", "report", str(layout.GATE), str(layout.RESULTS / "report.html")}


def init_project(folder: Path) -> list[Path]:
    """Copy the configs and the profiles. A file that the user has changed stays theirs."""
    root = layout.bundled()
    originals = [*sorted((root / "config").rglob("*.yaml")), root / "config/schema.json"]
    originals += sorted((root / "profiles").glob("*/*.yaml"))
    copies = {folder / path.relative_to(root): path.read_bytes() for path in originals}
    for path, data in copies.items():
        if path.exists() and path.read_bytes() != data:
            raise TokgateError(f"{path} already exists; nothing was written")
    for path, data in copies.items():
        write_whole(path, data)
    return list(copies)


def run_workflow(arguments: Sequence[str]) -> tuple[int, list[Path]]:
    """Snakemake's exit status, and the gates that the targets bring up to date."""
    from tokgate.flow.launch import QUIET

    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        str(layout.bundled() / "Snakefile"),
    ]
    limits = ("-j", "-c", "--jobs", "--cores", "--profile")  # a cluster profile sets its own
    if "SNAKEMAKE_PROFILE" not in os.environ and not any(w.startswith(limits) for w in arguments):
        command += ["--cores", "all"]
    status = subprocess.run([*command, *arguments], env=os.environ | {QUIET: "1"}).returncode

    short_flags = "".join(w for w in arguments if w[:1] == "-" and w[1:].isalpha() and len(w) < 5)
    if status or "n" in short_flags or any(word in _NO_RUN for word in arguments):
        return status, []
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-d", "--directory", type=Path, default=Path())
    parser.add_argument("--configfile", "--configfiles", "-R", "--forcerun", nargs="*")
    known, rest = parser.parse_known_args(arguments)
    targets = {os.path.normpath(word) for word in rest}
    named = {word for word in targets if word == "pack" or word.startswith(f"{layout.RESULTS}/")}
    gates = [layout.GATE] if not named or targets & _GATE_TARGETS else []
    gates += [layout.PACK_GATE] if targets & {"pack", str(layout.PACK_GATE)} else []
    return status, [known.directory / gate for gate in gates]

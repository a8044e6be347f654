"""Running external trainers: any `command`, or a parity-aware BPE `trainer` that writes merges."""

import glob
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from tokgate.errors import TokgateError
from tokgate.settings.source import Reading
from tokgate.text.documents import all_training_blocks
from tokgate.text.files import TextFile, local_file, local_paths
from tokgate.text.records import read_records
from tokgate.tokenizer.formats.byte_level import ALIASES, unalias

QUOTED_LINES = 3

# An interpreter's path differs between shells and between nodes, and it is not the trainer itself.
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|env|perl|ruby|node|java|Rscript")


def trainer_files(command: list[str]) -> dict[str, Path]:
    """Return the files that a trainer's command names, keyed by the word that names each.

    They are the program, which may be on PATH, every argument that is a file, and a module of
    the working directory after `-m`. An interpreter such as `python` is left out.
    """
    # Unlike Path.is_file, this does not raise on a word that is too long for a path.
    found = {word: Path(word) for word in command[1:] if os.path.isfile(word)}  # noqa: PTH113
    modules = (f"{name.replace('.', '/')}.py" for flag, name in pairwise(command) if flag == "-m")
    found |= {name: Path(name) for name in modules if os.path.isfile(name)}  # noqa: PTH113
    if command and not _INTERPRETER.fullmatch(Path(command[0]).name):
        program = shutil.which(command[0])
        found |= {command[0]: Path(program)} if program else {}
    return found


def matching_files(pattern: str) -> list[Path]:
    """Return the files that match a pattern. A folder stands for all the files under it."""
    folder = Path(pattern).expanduser()
    if not folder.is_dir():
        return [*map(Path, local_paths(pattern))]
    # Unlike Path.rglob, this follows links to folders and skips hidden files.
    inside = glob.glob("**/*", root_dir=folder, recursive=True)  # noqa: PTH207
    paths = (folder / name for name in inside if "__pycache__" not in name)
    return sorted(filter(Path.is_file, paths))


def run_program(command: Sequence[str], name: str) -> str:
    """Run a trainer without a shell, copy its output to the log, and raise an error if it fails.

    The result quotes the end of that output, as the last part of a message.
    """
    last_lines: deque[str] = deque(maxlen=QUOTED_LINES)
    try:
        process = subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    except OSError as error:
        raise TokgateError(f"{name} cannot be run: {error.strerror}") from None
    with process:
        assert process.stdout
        for line in io.TextIOWrapper(process.stdout, errors="replace"):
            print(line, end="", file=sys.stderr, flush=True)
            last_lines.extend(filter(None, [line.strip()[:200]]))
    last_output = f"; its output ended with: {' | '.join(last_lines)}" if last_lines else ""
    if process.returncode:
        raise TokgateError(f"{name} failed with exit status {process.returncode}{last_output}")
    return last_output


def external_merges(
    trainer: Sequence[str],
    texts: Mapping[str, Sequence[TextFile]],
    dev: Mapping[str, Iterable[str]],
    specials: Sequence[str],
    wanted: int,
    threads: int,
) -> list[tuple[str, str]]:
    """Run the `trainer` command, and return up to `wanted` of its merges, in byte aliases.

    The trainer gets plain UTF-8 copies of the text, so it sees the same text as the merge engine
    would.
    """
    name = f"trainer {trainer[0]!r}"
    blocks = {key: all_training_blocks(files) for key, files in texts.items()}
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "merges.txt")
        command = [*trainer, "--symbols", str(wanted)]
        command += ["--num-workers", str(threads), "--output", str(output)]
        for flag, group in ("input", blocks), ("dev", dev):
            command.append(f"--{flag}")
            Path(scratch, flag).mkdir()
            for language in texts:
                path = Path(scratch, flag, f"{language}.txt")
                with path.open("wb") as file:
                    file.writelines(map(str.encode, group[language]))
                command.append(str(path))
        run_program(command, name)
        if not output.exists():
            raise TokgateError(f"{name} wrote no merges file")
        return _read_merges(output, name, specials, wanted)


def _read_merges(
    path: Path, name: str, specials: Sequence[str], wanted: int
) -> list[tuple[str, str]]:
    known = set(ALIASES)
    special_bytes = {token.encode() for token in specials}
    merges: list[tuple[str, str]] = []
    lines = (text for batch in read_records(local_file(path, Reading())) for text in batch.texts)
    for number, line in enumerate(lines, 1):
        if not line or (number == 1 and line.startswith("#version")):
            continue
        if len(merges) == wanted:
            break
        where = f"{name}: line {number} of its merges file"
        left, _, right = line.partition(" ")
        for piece in left, right:
            if piece not in known:
                raise TokgateError(f"{where} refers to the unknown piece {piece!r}")
        new = left + right
        if new in known or new in specials or unalias(new) in special_bytes:
            raise TokgateError(
                f"{where} makes {new!r}, which is already a piece or a special token"
            )
        known.add(new)
        merges.append((left, right))
    return merges

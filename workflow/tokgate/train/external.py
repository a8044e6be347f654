"""Running somebody else's parity-aware trainer in place of the engine."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tokgate.config.source import Reading
from tokgate.config.tokenizers import ParityBpe
from tokgate.errors import TokgateError
from tokgate.text.files import local_file
from tokgate.text.records import read_records
from tokgate.tokenizer.bytelevel import ALIASES, unalias


def external_merges(
    settings: ParityBpe,
    texts: Mapping[str, Iterable[str]],
    dev: Mapping[str, Iterable[str]],
    wanted: int,
    threads: int,
) -> list[tuple[str, str]]:
    """The trainer gets plain UTF-8 copies, so it sees the text that the engine would."""
    assert settings.trainer is not None
    name = f"trainer {settings.trainer[0]!r}"
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "merges.txt")
        command = [*settings.trainer, "--variant", settings.variant, "--symbols", str(wanted)]
        command += ["--num-workers", str(threads), "--output", str(output)]
        for flag, group in ("input", texts), ("dev", dev):
            command.append(f"--{flag}")
            Path(scratch, flag).mkdir()
            for language in texts:
                path = Path(scratch, flag, f"{language}.txt")
                with path.open("wb") as file:
                    file.writelines(map(str.encode, group[language]))
                command.append(str(path))
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr.fileno())
        except OSError as error:
            raise TokgateError(f"{name} cannot be run: {error.strerror}") from None
        if done.returncode:
            raise TokgateError(f"{name} failed with exit status {done.returncode}")
        if not output.exists():
            raise TokgateError(f"{name} wrote no merges file")
        return _read_merges(output, name, settings, wanted)


def _read_merges(path: Path, name: str, settings: ParityBpe, wanted: int) -> list[tuple[str, str]]:
    known = set(ALIASES)
    special_bytes = {token.encode() for token in settings.specials}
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
        if new in known or new in settings.specials or unalias(new) in special_bytes:
            raise TokgateError(
                f"{where} makes {new!r}, which is already a piece or a special token"
            )
        known.add(new)
        merges.append((left, right))
    if len(merges) < wanted:
        raise TokgateError(
            f"{name} wrote {len(merges)} of the {wanted} merges needed; "
            f"vocab_size {settings.smallest_size + len(merges)} would work"
        )
    return merges

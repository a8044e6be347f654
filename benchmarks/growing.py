"""A larger corpus from a small one."""

from collections.abc import Sequence
from pathlib import Path
from random import Random


def grow(files: Sequence[Path], times: int, folder: Path) -> list[Path]:
    """Repeat each file. In every copy but the first, each line has two neighbouring characters
    swapped, so distinct words keep growing as they do in real text."""
    folder.mkdir()
    random = Random(0)
    for path in files:
        with (folder / path.name).open("w", encoding="utf-8", newline="\n") as grown:
            for copy in range(times):
                with path.open(encoding="utf-8", newline="\n") as lines:
                    for line in lines:
                        if copy and len(line) > 3:
                            at = random.randrange(len(line) - 2)
                            line = line[:at] + line[at + 1] + line[at] + line[at + 2 :]
                        grown.write(line)
    return [folder / path.name for path in files]

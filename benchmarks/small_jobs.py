"""What a study of small jobs costs, beside an earlier commit: the demo, or the configs given."""

import argparse
import contextlib
import shutil
import statistics
import tempfile
from pathlib import Path

from timing import TOKGATE, Usage, released, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--configfile", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    flags = ["--configfile", given.configfile.resolve()] if given.configfile else []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        commands = {given.commit: released(given.commit, Path(scratch, "old")), "this": TOKGATE}
        found: dict[str, list[Usage]] = {name: [] for name in commands}
        for _ in range(1 + given.repeats):  # the first round compiles
            for name, command in commands.items():
                for folder in "results", ".snakemake":
                    shutil.rmtree(folder, ignore_errors=True)
                found[name].append(run([*command, "run", *flags], 2))
    for name, usages in found.items():
        wall, cpu, _ = map(statistics.median, zip(*usages[1:], strict=True))
        print(f"{name:<12}{wall:8.1f} s wall{cpu:8.1f} s CPU")


if __name__ == "__main__":
    main()

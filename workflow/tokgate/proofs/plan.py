"""The plan: the jobs of one run, which Snakemake's process writes down for the jobs to read."""

import json
import mmap
from functools import cached_property
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.proofs.proof import Job, flat

Line = dict[str, Any]

FORCED = "its job was forced to run"


class Plan:
    """A file with a line for each job. A job finds its own line without parsing the others.

    A line has the job, the `reason` why its proof did not hold when the run began, and whether it
    `is_forced`. Of its study it has the `root`, the hash of the `config`, its `config_keys`, and
    which of the settings whose defaults have changed are `stated`.
    """

    def __init__(self, file: Path, root: Path, *, is_new: bool = False) -> None:
        self.file, self.root = file, root
        if is_new:
            self.lines = {}

    def add(self, job: Job, **facts: object) -> None:
        """Append a job."""
        self.lines[job.result] = line = facts | {"root": str(self.root), "job": job.model_dump()}
        with self.file.open("a") as file:
            file.write("\n" + json.dumps([f"{self.root}/{flat(job.outputs)[0]}", line]))

    @staticmethod
    def line_of(file: Path, output: Path) -> Line:
        """Return the line of the job that has this first output."""
        with file.open("rb") as held, mmap.mmap(held.fileno(), 0, access=mmap.ACCESS_READ) as lines:
            if (start := lines.find(f"\n[{json.dumps(str(output))},".encode())) < 0:
                raise TokgateError(
                    f"the rule of {output} lacks the input `due`, which plans its job"
                )
            lines.seek(start + 1)
            return dict(json.loads(lines.readline())[1])

    @cached_property
    def lines(self) -> dict[str, Line]:
        """The lines of this study's jobs, by their results."""
        found = {}
        for text in self.file.read_text().splitlines()[1:]:
            if text.endswith("}}]"):  # or Snakemake is still adding it, after a checkpoint
                _, line = json.loads(text)
                if Path(line["root"]) == self.root:
                    found[line["job"]["result"]] = line
        return found

    def upstream(self, result: str) -> list[str]:
        """Return the results that one rests on, each after those that it needs."""
        found: dict[str, None] = {}

        def visit(name: str) -> None:
            for needed in self.lines[name]["job"]["needs"] if name in self.lines else ():
                if needed not in found:
                    visit(needed)
                    found[needed] = None

        visit(result)
        return list(found)

    def job(self, result: str) -> Job:
        """Return the job that makes a result."""
        if result not in self.lines:
            raise TokgateError(
                f"the rule that builds {self.root / result} is excluded from this run"
            )
        return Job.model_validate(self.lines[result]["job"])

    def cause(self, result: str) -> str | None:
        """Return the earliest reason why a result or anything that it rests on is to be rebuilt."""
        lines = [
            self.lines[name] for name in (*self.upstream(result), result) if name in self.lines
        ]
        reasons = [line["reason"] for line in lines if line["reason"]]
        return reasons[0] if reasons else FORCED if any(x["is_forced"] for x in lines) else None

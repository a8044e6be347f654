"""A job's log: how it begins and ends, and what the end of a run makes of that."""

import re

from tokgate.flow import layout

STARTED = "started with {memory} MB of memory"
FINISHED = "finished in"
_STARTED = re.compile("tokgate: " + STARTED.format(memory=r"(\d+)"))


def messages_since(moment: float) -> list[str]:
    """Warnings first, then errors, each once, from the logs written since `moment`."""
    warnings: dict[str, None] = {}
    errors: dict[str, str] = {}
    for path in sorted(layout.LOGS.rglob("*.log")):
        if path.stat().st_mtime < moment:
            continue
        lines = path.read_text(errors="replace").split("\n")
        warnings |= dict.fromkeys(line for line in lines if line.startswith("tokgate: warning:"))
        job = " ".join(path.relative_to(layout.LOGS).with_suffix("").parts)
        own = [line for line in lines if line.startswith("tokgate: error: ")]
        for line in own:
            errors.setdefault(line.removeprefix("tokgate: error: "), job)
        if not own and not any(line.startswith(f"tokgate: {FINISHED}") for line in lines):
            errors[_unfinished(lines, str(path))] = job
    return [*warnings, *(f"tokgate: error: {job}: {message}" for message, job in errors.items())]


def _unfinished(lines: list[str], path: str) -> str:
    if any(line.startswith("Fatal Python error") for line in lines):
        return f"the job crashed; see {path}"
    if not (started := _STARTED.fullmatch(lines[0])):
        return f"the job could not start, or write {path}; see above, and is the disk full?"
    return (
        f"the job was killed, most likely for running out of memory (it asked for {started[1]} MB) "
        f"or time; retry with more (--retries, or --set-resources RULE:mem_mb=N). Its log is {path}"
    )

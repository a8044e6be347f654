"""Small texts of tokgate's own, which show what a change does to text that nobody protected."""

from pathlib import Path


def paragraphs(path: Path) -> list[str]:
    """Return the documents of one of the package's files, which empty lines separate."""
    return path.read_text("utf-8").rstrip("\n").split("\n\n")


def probes() -> dict[str, list[str]]:
    """Return the documents of each probe, by the name that the summary gives it."""
    folder = Path(__file__).with_name("probes")
    return {f"(probe: {path.stem})": paragraphs(path) for path in sorted(folder.glob("*.txt"))}

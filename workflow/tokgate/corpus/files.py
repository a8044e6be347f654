"""A corpus has a file for each language: lines of text, or whole documents as JSON Lines."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tokgate.settings.source import Reading
from tokgate.text.files import TextFile, local_file


def corpus_path(folder: Path, language: str, documents: bool) -> Path:
    return folder / f"{language}.{'jsonl' if documents else 'txt'}"


def corpus_file(folder: Path, language: str) -> TextFile:
    whole = corpus_path(folder, language, documents=True).exists()
    return replace(
        local_file(
            corpus_path(folder, language, whole),
            Reading(format="jsonl" if whole else "text"),
            language,
        ),
        whole=whole,
    )


def as_records(documents: Iterable[bytes]) -> Iterable[bytes]:
    return (f"{json.dumps({'text': d.decode()}, ensure_ascii=False)}\n".encode() for d in documents)

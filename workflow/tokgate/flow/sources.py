"""A config's sources as files, for jobs; and as dependencies and stamps, for the plan."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tokgate.config.source import Source
from tokgate.digests import digest
from tokgate.errors import TokgateError
from tokgate.flow import layout
from tokgate.text.files import TextFile, listed_files, local_files, require_languages


def source_files(sources: Sequence[Source], demo_split: str = "train") -> list[TextFile]:
    files = []
    for source in sources:
        if source.remote:
            files += listed_files(source, json.loads(layout.record(source).read_bytes()))
        elif source.builtin:
            path = str(layout.DEMO / demo_split / "{lang}.txt")
            files += local_files(Source(path=path, codes=source.codes, exclude=source.exclude))
        else:
            files += local_files(source)
    return files


def job_files(text: dict[str, Any], needed: Sequence[str], split: str = "train") -> list[TextFile]:
    """The files of a job's `text` setting, which `SourceIndex.setting` made."""
    sources = [Source.model_validate(source) for source in text["sources"]]
    files = source_files(sources, split)
    require_languages(needed, (file.language for file in files), sources)
    return files


def prerequisites(sources: Sequence[Source]) -> list[Path]:
    """The results that must exist before these sources can be read."""
    return sorted({layout.record(source) for source in sources if source.remote or source.builtin})


class SourceIndex:
    """Local files as they are now, listed once for each reading of the workflow."""

    def __init__(self) -> None:
        self._listed: dict[str, list[TextFile]] = {}

    def files(
        self, sources: Sequence[Source], only: Collection[str] | None = None
    ) -> list[TextFile]:
        """Remote sources give none. Nor does a missing one: that is its job's error to raise."""
        files = []
        for source in sources:
            key = layout.source_key(source)
            if key not in self._listed:
                self._listed[key] = _list_if_local(source)
            files += [file for file in self._listed[key] if only is None or file.language in only]
        return files

    def stamp(self, sources: Sequence[Source], only: Collection[str] | None = None) -> str:
        return digest([(file.path, file.size, file.version) for file in self.files(sources, only)])

    def setting(
        self, sources: Sequence[Source], only: Collection[str] | None = None
    ) -> dict[str, Any]:
        """Changes when the sources do, or their files in `only` these languages."""
        return {"sources": [s.model_dump() for s in sources], "stamp": self.stamp(sources, only)}

    def check(self, key: str, sources: Sequence[Source], languages: Sequence[str]) -> None:
        local = [source for source in sources if not source.remote and not source.builtin]
        try:
            for source in local:
                if not self.files([source]):
                    local_files(source)
            if len(local) == len(sources):
                require_languages(languages, (file.language for file in self.files(local)), local)
        except TokgateError as error:
            raise TokgateError(f"{key}: {error}") from None


def _list_if_local(source: Source) -> list[TextFile]:
    path = (source.path or "").removeprefix("file://")
    if not path or "://" in path:
        return []
    try:
        return local_files(source.model_copy(update={"path": path}))
    except TokgateError:
        return []

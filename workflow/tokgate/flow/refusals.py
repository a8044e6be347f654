"""Faults of a study that show only beside its files. They are refused before any job starts."""

import importlib.util
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.settings.source import Source
from tokgate.steps.sources import files_on_disk
from tokgate.text.files import (
    languages_of,
    listed_files,
    local_files,
    require_found,
    require_languages,
)


def check_study(
    study: Study,
    datasets: Iterable[str],
    listings: Mapping[str, Path],
    folders: Mapping[str, Path],
    may_fetch: bool,
) -> None:
    """`datasets`, `listings` (by source) and tokenizers' `folders` are those that the run needs."""
    if study.trials and not importlib.util.find_spec("torch"):
        raise TokgateError("trials: they need torch; pip install 'tokgate[trial]'")
    for key, languages in study.languages_needed().items():
        _check_sources(f"text (for {key})", study.text or [], languages)
    for split, sources in study.splits.items():
        _check_sources(f"parallel.{split}", sources, study.languages)
    for name, sources in study.domains.items():
        _check_sources(f"domains.{name}", sources, [])
    for name in sorted({*study.gated, *datasets}):
        dataset = study.datasets[name]
        _check_sources(f"datasets.{name}", dataset.text or [], dataset.languages or [])
    found = _Languages(study, listings, may_fetch)
    for name, settings in study.tokenizers.items():
        settings.check_files(study.context_of(name), found.of, folders.get(name))
    for index, contrast in enumerate(study.gate.contrasts):
        if others := sorted(set(contrast.languages or ()) - set(study.languages)):
            require_found(
                others, found.of("eval"), f"gate.contrasts.{index}.languages: the eval text"
            )


def _check_sources(key: str, sources: Sequence[Source], languages: Sequence[str]) -> None:
    local = [source for source in sources if source.local]
    try:
        files = [file for source in local for file in local_files(source)]
        if len(local) == len(sources):
            require_languages(languages, (file.language for file in files), local)
    except TokgateError as error:
        raise TokgateError(f"{key}: {error}") from None


@dataclass
class _Languages:
    """The languages that a study's text has, as far as that can be known before any job."""

    study: Study
    listings: Mapping[str, Path]
    may_fetch: bool

    def __post_init__(self) -> None:
        self._found: dict[str, set[str] | None] = {}

    def of(self, split: str) -> set[str] | None:
        """Those of `train`, `dev` or `eval`. None where a dry run would need the network."""
        if split not in self._found:
            sources = self.study.splits.get(split, self.study.text or [])
            each = [self._of_source(source, split) for source in sources]
            known = [languages for languages in each if languages is not None]
            self._found[split] = set().union(*known) if len(known) == len(each) else None
        return self._found[split]

    def _of_source(self, source: Source, split: str) -> set[str] | None:
        if source.builtin:
            from tokgate.text.demo import demo_languages

            return set(languages_of(source, "{lang}", demo_languages(split)).values())
        listing = self.listings.get(source.key)
        if not (files := files_on_disk(source)) and source.remote:
            if listing and listing.exists():
                try:
                    files = listed_files(source, json.loads(listing.read_bytes()))
                except (ValueError, KeyError, TypeError):  # damaged, and about to be rebuilt
                    return None
            elif listing and self.may_fetch:
                from tokgate.text.remote import list_remote

                files = listed_files(source, list_remote(source))
            else:
                return None
        return {file.language for file in files if file.size}

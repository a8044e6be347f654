"""Checking a study against its files before any job starts, so that a long run fails early."""

import importlib.util
import json
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.source import Source, format_by_extension
from tokgate.settings.stages import Dataset
from tokgate.steps import graph
from tokgate.steps.graph import Node
from tokgate.steps.sources import Listings, dataset_files, warn_of_repeats
from tokgate.text.files import (
    languages_of,
    listed_files,
    require_found,
    require_languages,
)

Known = set[str] | None  # languages, or None if a dry run would need the network to find them


def check_study(study: Study, root: Path, jobs: Collection[Node], may_fetch: bool) -> None:
    """Refuse missing files and languages, for a run that includes these jobs."""
    needs_torch = any(trial.model == "decoder" for trial in study.trials.values())
    if needs_torch and not importlib.util.find_spec("torch"):
        raise TokgateError("trials: PyTorch is not installed; run pip install 'tokgate[trial]'")
    if (articles := study.parallel.articles) and not Path(articles).expanduser().is_file():
        raise TokgateError(f"parallel.articles: {articles} is not a local file")
    listings = Listings()  # corpora and datasets often share a source, which may be slow to list
    for key, languages in study.languages_needed().items():
        _check_sources(listings, f"text (for {key})", study.text or [], languages)
    for split, sources in study.splits.items():
        _check_sources(listings, f"parallel.{split}", sources, study.languages)
    for name, sources in study.domains.items():
        _check_sources(listings, f"domains.{name}", sources, [])
    used = {value for job in jobs for wildcard, value in job.wildcards if wildcard == "dataset"}
    for name, dataset in study.datasets.items():
        if dataset.gate or name in used:
            _check_dataset(listings, f"datasets.{name}", dataset)
    _warn_of_corpora_that_overlap(study)

    @cache
    def languages_in(split: str) -> Known:
        found: set[str] = set()
        for source in study.splits.get(split, study.text or []):
            stored = graph.list_remote.file(source=source.key)
            listing = root / stored.path if stored.maker in jobs else None
            languages = _languages_of(listings, source, split, listing, may_fetch)
            if languages is None:
                return None
            found |= languages
        return found

    for name, settings in study.tokenizers.items():
        meta = graph.meta_of(study, name)
        folder = (root / meta.path).parent if meta.maker in jobs else None
        settings.check_files(study.context_of(name), languages_in, folder)
    for index, contrast in enumerate(study.gate.contrasts):
        if others := sorted(set(contrast.languages or ()) - set(study.languages)):
            where = f"gate.contrasts.{index}.languages: the eval text"
            require_found(others, languages_in("eval"), where)


def _warn_of_corpora_that_overlap(study: Study) -> None:
    firsts = [each for name, each in study.corpora.items() if not study.is_replicate(name)]
    unseeded = {each.model_dump_json(exclude={"seed"}) for each in firsts}
    formats = {s.format or format_by_extension(s.path or "") for s in study.text or [] if s.remote}
    if formats - {"parquet"} and len(unseeded) < len({each.model_dump_json() for each in firsts}):
        log.warning(
            "corpora that differ only in `seed` get nearly the same text from a URL, because all "
            "files except Parquet are read from their start; use `replicates`, or a plain local "
            "path"
        )


def _check_dataset(listings: Listings, key: str, dataset: Dataset) -> None:
    text, languages = dataset.all_text, dataset.languages or []
    _check_sources(listings, key, text, languages)
    _check_sources(listings, f"{key}.decontaminate", dataset.decontaminate or [], [])
    if all(source.disk_path for source in text):
        try:
            files = dataset_files(listings.files, text, languages, dataset.selections)
        except TokgateError as error:
            raise TokgateError(f"{key}.sources: {error}") from None
        if dataset.part_bytes:  # no job sees all the files of such a dataset
            warn_of_repeats(files)


def _check_sources(
    listings: Listings, key: str, sources: Sequence[Source], languages: Sequence[str]
) -> None:
    local = [source for source in sources if source.disk_path]
    try:
        files = [file for source in local for file in listings.files(source)]
        if len(local) == len(sources):
            require_languages(languages, (file.language for file in files), local)
    except TokgateError as error:
        raise TokgateError(f"{key}: {error}") from None


def _languages_of(
    listings: Listings, source: Source, split: str, listing: Path | None, may_fetch: bool
) -> Known:
    """Find a source's languages. `listing` is a URL's stored listing, if this run includes it."""
    if source.builtin:
        from tokgate.text.demo import demo_languages

        return set(languages_of(source, "{lang}", demo_languages(split)).values())
    if source.disk_path:
        files = listings.files_or_empty(source)
    elif listing and listing.exists():
        try:
            files = listed_files(source, json.loads(listing.read_bytes()))
        except (ValueError, KeyError, TypeError):  # it is damaged, and about to be rebuilt
            return None
    elif listing and may_fetch:
        from tokgate.text.remote import list_remote

        files = listed_files(source, list_remote(source))
    else:
        return None
    return {file.language for file in files if file.size}

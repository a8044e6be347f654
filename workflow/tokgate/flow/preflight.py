"""Checking a study against its files before any job starts, so that a long run fails early."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tokgate.config.study import Study
from tokgate.errors import EXPECTED, TokgateError, abbreviated
from tokgate.pack.datasets.removal import read_list
from tokgate.runtime.progress import log
from tokgate.settings.source import Source, format_by_extension
from tokgate.steps.sources import dataset_files, warn_of_repeats
from tokgate.text.files import require_found, require_languages
from tokgate.text.listing import Listings
from tokgate.tokenizer.stored import META


@dataclass(frozen=True)
class Preflight:
    """The checks. They pass over the text that a rule of the user's own has yet to make."""

    study: Study
    root: Path
    listings: Listings
    is_made_by_a_rule: Callable[[Source], bool]

    def check_study(self, may_fetch: bool) -> None:
        """Refuse missing files and languages. Only if it `may_fetch` does this use the network."""
        study = self.study
        for key, languages in study.languages_needed().items():
            self._check_sources(f"text (for {key})", study.text or [], languages)
        for split, sources in study.splits.items():
            self._check_sources(f"parallel.{split}", sources, study.languages)
        for name, sources in study.domains.items():
            self._check_sources(f"domains.{name}", sources, [])
        for name in study.gated:
            self.check_dataset(name)
        self._warn_of_corpora_that_overlap()

        @cache
        def languages_in(split: str) -> set[str] | None:
            found: set[str] = set()
            for source in study.splits.get(split, study.text or []):
                is_known = not self.is_made_by_a_rule(source)
                own = self.listings(source).languages(split, may_fetch) if is_known else None
                if own is None:
                    return None
                found |= own
            return found

        for name, settings in study.tokenizers.items():
            folder = self.root / "tokenizers" / name
            settings.check_files(study.context_of(name), languages_in, folder)
        for index, contrast in enumerate(study.gate.contrasts):
            if others := sorted(set(contrast.languages or ()) - set(study.languages)):
                where = f"gate.contrasts.{index}.languages: the eval text"
                require_found(others, languages_in("eval"), where)

    def check_dataset(self, name: str) -> None:
        """Refuse a dataset whose files or languages are missing."""
        key, dataset = f"datasets.{name}", self.study.datasets[name]
        text, languages = dataset.all_text, dataset.languages or []
        self._check_sources(key, text, languages)
        self._check_sources(f"{key}.decontaminate", dataset.decontaminate or [], [])
        try:
            read_list(dataset.remove)
        except TokgateError as error:
            raise TokgateError(f"{key}.remove: {error}") from None
        if all(map(self.is_ready, text)):
            try:
                files = dataset_files(
                    lambda source: self.listings(source).on_disk,
                    text,
                    languages,
                    dataset.selections,
                )
            except TokgateError as error:
                raise TokgateError(f"{key}.sources: {error}") from None
            if dataset.part_bytes:  # no job sees all the files of such a dataset
                warn_of_repeats(files)

    def check_packing(self, dataset: str, name: str, may_fetch: bool) -> None:
        """Check an imported tokenizer's size and markers, which the config does not show."""
        from tokgate.pack.writing.writer import check_settings
        from tokgate.tokenizer.loading import load

        settings, copy = self.study.tokenizers[name], self.root / "tokenizers" / name
        if not (settings.imported and (path := getattr(settings, "path", ""))):
            return
        try:
            if path.startswith("hf://") and (copy / META).exists():  # it keeps its revision
                is_pinned = (
                    json.loads((copy / META).read_bytes()).get("settings") == settings.model_dump()
                )
                path = str(copy) if is_pinned else path
            tokenizer = load(path) if may_fetch or not path.startswith("hf://") else None
        except (*EXPECTED, ValueError):  # its own job will say why, or will mend the copy
            return
        try:
            if tokenizer:
                check_settings(tokenizer, self.study.datasets[dataset].packing)
        except TokgateError as error:
            raise TokgateError(f"datasets.{dataset}, with tokenizer {name}: {error}") from None

    def is_ready(self, source: Source) -> bool:
        """Return whether a source's files are known before any job has run."""
        return self.listings(source).is_on_disk and not self.is_made_by_a_rule(source)

    def warn_of_abandoned_shards(self) -> None:
        """Name the shards that a training command may still use, but that no run updates."""
        packs = self.study.packs(self.study.datasets)
        wanted = {self.root.joinpath("packed", *pair) for pair in packs}
        found = sorted(set(self.root.glob("packed/*/*")) - wanted)
        if abandoned := [str(folder) for folder in found if any(folder.rglob("shard_*"))]:
            log.warning(
                f"the config no longer has the dataset or tokenizer of {abbreviated(abandoned)}, "
                "so those shards are not updated or checked; delete them when nothing uses them"
            )

    def _check_sources(self, key: str, sources: Sequence[Source], wanted: Sequence[str]) -> None:
        ready = [*filter(self.is_ready, sources)]
        try:
            files = [file for source in ready for file in self.listings(source).on_disk]
            if len(ready) == len(sources):
                require_languages(wanted, (file.language for file in files), ready)
        except TokgateError as error:
            raise TokgateError(f"{key}: {error}") from None

    def _warn_of_corpora_that_overlap(self) -> None:
        study = self.study
        firsts = [each for name, each in study.corpora.items() if not study.is_replicate(name)]
        unseeded = {each.model_dump_json(exclude={"seed"}) for each in firsts}
        urls = (source for source in study.text or [] if source.is_url)
        formats = {source.format or format_by_extension(source.path or "") for source in urls}
        if formats - {"parquet"} and len(unseeded) < len({c.model_dump_json() for c in firsts}):
            log.warning(
                "corpora that differ only in `seed` get nearly the same text from a URL, because "
                "all files except Parquet are read from their start; use `replicates`, or a plain "
                "local path"
            )

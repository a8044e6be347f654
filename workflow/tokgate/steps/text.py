"""The steps that list sources, copy the held-out text and build the corpora."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokgate.config.study import Study
from tokgate.corpus.building import build_corpus, byte_premiums
from tokgate.corpus.held_out import HeldOut
from tokgate.corpus.warnings import corpus_warnings
from tokgate.errors import TokgateError
from tokgate.runtime.costs import ResourceModel, ResourceRequest
from tokgate.runtime.progress import log
from tokgate.settings.source import Reading, Source
from tokgate.settings.stages import CorpusSettings, Temperature
from tokgate.steps.sources import Listings, bytes_on_disk, local_text, text_files
from tokgate.steps.step import Job, OptionalPath, step
from tokgate.storage.atomic import write_atomic
from tokgate.storage.serialization import parse_json, readable_json
from tokgate.storage.tables import read_table, write_table
from tokgate.text.documents import read_domain
from tokgate.text.files import by_language, disk_listing, local_file
from tokgate.text.parallel import (
    align,
    decontaminated,
    load_parallel,
    mismatches,
    read_articles,
    read_sides,
)
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE

SOURCE_COST = ResourceModel(1000, seconds_per_mb=0.02)
CORPUS_COST = ResourceModel(1500, seconds_per_mb=0.5)


def _source_request(study: Study, job: Any) -> ResourceRequest:
    return SOURCE_COST.of(bytes_on_disk([study.sources(study.datasets)[job.source]]))


@step(version=1, libraries=("django", "plone.app.locales", "polib"), files=("*/*.txt",))
def demo(job: Job, credits: Path) -> None:
    """Write the demo's training, dev and eval text."""
    from tokgate.text.demo import write_demo

    write_demo(credits.parent)


def _watched_files(listings: Listings, location: Source) -> dict[str, Path]:
    return {f"file://{file.path}": Path(file.path) for file in listings.files_or_empty(location)}


def _listing_fault(listings: Listings, location: Source, listing: Path) -> str | None:
    """Compare a `file://` listing with the watched files. Version 0.1 left out symbolic links."""
    if not location.disk_path:
        return None
    files = listings.files_or_empty(location)
    both = json.loads(listing.read_bytes()), disk_listing(location, files)
    old, new = ({(Path(file["path"]), file["version"]) for file in each["files"]} for each in both)
    return None if old == new else f"the listing of {location.path} has other files than the disk"


@step(version=1, sources=_watched_files, further_test=_listing_fault, estimate=_source_request)
def list_remote(job: Job, location: Source, listing: Path) -> None:
    """Write a URL's listing. One from before there were proofs is kept, as it pins a revision."""
    if location.disk_path:
        write_atomic(listing, readable_json(disk_listing(location, job.listings.files(location))))
        return
    from tokgate.text import remote

    if job.has_no_proof:
        with suppress(FileNotFoundError, TokgateError):
            if parse_json(listing.read_bytes(), str(listing)).get("path") == location.path:
                return
    write_atomic(listing, readable_json(remote.list_remote(location)))


def _hashed_files(listings: Listings, location: Source) -> dict[str, Path]:
    return local_text(listings, [location], None)


@step(version=1, sources=_hashed_files, estimate=_source_request)
def hash_local(job: Job, location: Source, hashes: Path) -> None:
    """Write the names, sizes and hashes of a plain path's files."""
    files = [{"path": path, **facts} for path, facts in job.sources.items()]
    write_atomic(hashes, readable_json({"path": location.path, "files": files}))


def _parallel_files(listings: Listings, text: list[Source]) -> dict[str, Path]:
    return local_text(listings, text, None)


@step(version=1, libraries=("pyarrow",), sources=_parallel_files)
def parallel(
    job: Job,
    split: str,
    text: list[Source],
    languages: list[str],
    records: list[Path],
    table: Path,
    eval: OptionalPath = None,
) -> None:
    """Write the text of every language, so that no corpus trains on any held-out sentence.

    If `eval` is given, the sentences that contain one of its sentences are left out.
    """
    files = text_files(job.listings, text, records, languages, split)
    sides = read_sides(files, LANGUAGES_FETCHED_AT_ONCE)
    for warning in mismatches(align(sides, languages)):
        log.warning(f"parallel.{split}: {warning}")
    if eval:
        sides = decontaminated(sides, read_table(eval), languages)
    write_table(table, "parallel", sides)


@step(version=1, libraries=("pyarrow",), sources=_parallel_files)
def domain(job: Job, text: list[Source], records: list[Path], table: Path) -> None:
    """Write the documents of one domain."""
    documents = read_domain(text_files(job.listings, text, records, [], "eval"))
    write_table(table, "documents", [{"text": document} for document in documents])


@step(version=1, libraries=("pyarrow",))
def premiums(job: Job, languages: list[str], dev: Path, table: Path) -> None:
    """Write each language's byte premium."""
    found = byte_premiums(load_parallel(dev, languages))
    rows = [{"language": language, "premium": premium} for language, premium in found.items()]
    write_table(table, "premiums", rows)


def _corpus_files(
    listings: Listings, settings: CorpusSettings, text: list[Source], languages: list[str]
) -> dict[str, Path]:
    return local_text(listings, text, None if isinstance(settings, Temperature) else languages)


def _corpus_request(study: Study, job: Any) -> ResourceRequest:
    local = bytes_on_disk(study.text or [], study.corpus_languages(job.corpus))
    return CORPUS_COST.of(local + study.corpora[job.corpus].bytes)


@step(
    version=2,
    libraries=("pyarrow",),
    sources=_corpus_files,
    files=("*.txt", "*.jsonl"),
    estimate=_corpus_request,
)
def corpus(
    job: Job,
    settings: CorpusSettings,
    text: list[Source],
    languages: list[str],
    studied: list[str],
    is_replicate: bool,
    records: list[Path],
    held_out: list[Path],
    domains: list[Path],
    premiums: OptionalPath,
    manifest: Path,
    random_offsets: bool = False,
) -> None:
    """Write a corpus, and warn of leaks and of replicates that hardly differ."""
    files = by_language(text_files(job.listings, text, records, languages))
    splits = {p.stem: {side["language"]: side["texts"] for side in read_table(p)} for p in held_out}
    documents = (row["text"] for path in domains for row in read_table(path))
    taken = files if isinstance(settings, Temperature) else languages
    rows = build_corpus(
        settings,
        files,
        languages,
        {row["language"]: row["premium"] for row in read_table(premiums)} if premiums else {},
        HeldOut(splits, documents, {*taken, *studied}, settings.decontaminate),
        manifest.parent,
        job.cache / "fetched",
        random_offsets,
    )
    for warning in corpus_warnings(rows, is_replicate, files):
        log.warning(f"corpus {manifest.parent.name}: {warning}")


def _articles_file(listings: Listings, path: str | None) -> dict[str, Path]:
    return {path: Path(path).expanduser()} if path else {}


@step(version=1, libraries=("pyarrow",), sources=_articles_file)
def articles(job: Job, path: str, anchor: str, eval: Path, table: Path) -> None:
    """Write the article of each eval sentence."""
    [side] = [side for side in read_table(eval) if side["language"] == anchor]
    names = read_articles(local_file(Path(path).expanduser(), Reading(format="text")), side)
    write_table(table, "articles", [{"sentence": at, "article": n} for at, n in enumerate(names)])

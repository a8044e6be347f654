"""The steps that list and hash the sources, and copy the held-out text."""

from contextlib import suppress
from pathlib import Path

from tokgate.errors import EXPECTED, describe
from tokgate.runtime.progress import log
from tokgate.settings.source import Reading, Source
from tokgate.steps.sources import hashed_text, text_files
from tokgate.steps.step import OptionalPath, Workspace, step
from tokgate.storage.atomic import write_atomic
from tokgate.storage.serialization import readable_json
from tokgate.storage.tables import read_table, write_table
from tokgate.text.documents import read_domain
from tokgate.text.files import local_file
from tokgate.text.listing import Listings, UrlListing
from tokgate.text.parallel import align, decontaminated, mismatches, read_articles, read_sides
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE


@step(version=1, libraries=("django", "plone.app.locales", "polib"), files=("*/*.txt",))
def demo(work: Workspace, credits: Path) -> None:
    """Write the demo's training, dev and eval text."""
    from tokgate.text.demo import write_demo

    write_demo(credits.parent)


def _watched_files(listings: Listings, location: Source) -> dict[str, Path]:
    return {f"file://{f.path}": Path(f.path) for f in listings(location).on_disk_if_any()}


def _listing_fault(listings: Listings, location: Source) -> str | None:
    listing = listings(location)
    assert isinstance(listing, UrlListing)
    try:
        return f"the files at {location.path} have changed" if listing.is_outdated() else None
    except EXPECTED as error:
        return f"{location.path} could not be listed: {describe(error)}"


@step(version=1, sources=_watched_files, extra_staleness_check=_listing_fault)
def list_remote(work: Workspace, location: Source, listing: Path) -> None:
    """Write a URL's listing. One that pins a revision is kept even if it has no proof."""
    source = work.listings(location)
    assert isinstance(source, UrlListing)
    if work.has_no_proof and source.is_pinned:
        with suppress(FileNotFoundError, ValueError, TypeError):
            if source.read_record().get("path") == location.path:
                return
    write_atomic(listing, readable_json(source.new_record()))


def _hashed_files(listings: Listings, location: Source) -> dict[str, Path]:
    return hashed_text(listings, [location], None)


@step(version=1, sources=_hashed_files)
def hash_local(work: Workspace, location: Source, hashes: Path) -> None:
    """Write the names, sizes and hashes of a plain path's files."""
    files = [{"path": path, **facts} for path, facts in work.sources.items()]
    write_atomic(hashes, readable_json({"path": location.path, "files": files}))


def _parallel_files(listings: Listings, text: list[Source]) -> dict[str, Path]:
    return hashed_text(listings, text, None)


@step(version=1, sources=_parallel_files)
def parallel(
    work: Workspace,
    split: str,
    text: list[Source],
    languages: list[str],
    records: list[Path],
    table: Path,
    eval: OptionalPath,
) -> None:
    """Write the text of every language, so that no corpus trains on any held-out sentence.

    If `eval` is given, the sentences that contain one of its sentences are left out.
    """
    files = text_files(work.listings, text, languages, split)
    sides = read_sides(files, LANGUAGES_FETCHED_AT_ONCE)
    for warning in mismatches(align(sides, languages)):
        log.warning(f"parallel.{split}: {warning}")
    if eval:
        sides = decontaminated(sides, read_table(eval), languages)
    write_table(table, "parallel", sides)


@step(version=1, sources=_parallel_files)
def domain(work: Workspace, text: list[Source], records: list[Path], table: Path) -> None:
    """Write the documents of one domain."""
    documents = read_domain(text_files(work.listings, text, [], "eval"))
    write_table(table, "documents", [{"text": document} for document in documents])


def _articles_file(listings: Listings, path: str | None) -> dict[str, Path]:
    return {path: Path(path).expanduser()} if path else {}


@step(version=1, sources=_articles_file)
def articles(work: Workspace, path: str, anchor: str, eval: Path, table: Path) -> None:
    """Write the article of each eval sentence."""
    [side] = [side for side in read_table(eval) if side["language"] == anchor]
    names = read_articles(local_file(Path(path).expanduser(), Reading(format="text")), side)
    write_table(table, "articles", [{"sentence": at, "article": n} for at, n in enumerate(names)])

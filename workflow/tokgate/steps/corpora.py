"""The steps that measure the languages' byte premiums, and build the corpora."""

from pathlib import Path

from tokgate.corpus.building import build_corpus, byte_premiums
from tokgate.corpus.held_out import HeldOut
from tokgate.corpus.warnings import corpus_warnings
from tokgate.runtime.progress import log
from tokgate.settings.source import Source
from tokgate.settings.stages import CorpusSettings, Temperature
from tokgate.steps.sources import hashed_text, text_files
from tokgate.steps.step import OptionalPath, Workspace, step
from tokgate.storage.tables import read_table, write_table
from tokgate.text.files import by_language
from tokgate.text.listing import Listings
from tokgate.text.parallel import load_parallel


@step(version=1)
def premiums(work: Workspace, languages: list[str], dev: Path, table: Path) -> None:
    """Write each language's byte premium."""
    found = byte_premiums(load_parallel(dev, languages))
    rows = [{"language": language, "premium": premium} for language, premium in found.items()]
    write_table(table, "premiums", rows)


def _corpus_files(
    listings: Listings, settings: CorpusSettings, text: list[Source], languages: list[str]
) -> dict[str, Path]:
    return hashed_text(listings, text, None if isinstance(settings, Temperature) else languages)


@step(
    version=2,
    sources=_corpus_files,
    files=("*.txt", "*.jsonl"),
)
def corpus(
    work: Workspace,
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
    random_offsets: bool,
) -> None:
    """Write a corpus, and warn of leaks and of replicates that hardly differ."""
    files = by_language(text_files(work.listings, text, languages))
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
        work.cache / "fetched",
        random_offsets,
    )
    for warning in corpus_warnings(rows, is_replicate, files):
        log.warning(f"corpus {manifest.parent.name}: {warning}")

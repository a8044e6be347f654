"""The jobs of rules/text.smk and rules/corpus.smk. Arguments are those that `Plan` gives."""

from typing import Any

from pydantic import TypeAdapter

from tokgate.atomic import write_whole
from tokgate.config.source import Source
from tokgate.config.stages import Content, CorpusSettings
from tokgate.corpus.building import build_corpus
from tokgate.corpus.premiums import byte_premiums
from tokgate.digests import readable_json
from tokgate.flow import layout
from tokgate.flow.provenance import hashed
from tokgate.flow.sources import job_files
from tokgate.tables import read_table, write_table
from tokgate.text.files import by_language
from tokgate.text.parallel import align, load_parallel, read_sides
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE

Setting = dict[str, Any]


def demo(threads: int) -> None:
    from tokgate.text.demo import write_demo

    write_demo(layout.DEMO)


def list_remote(text: Setting, threads: int) -> None:
    from tokgate.text import remote

    source = Source.model_validate(text["sources"][0])
    write_whole(layout.record(source), readable_json(remote.list_remote(source)))


def hash_local(text: Setting, threads: int) -> None:
    source = Source.model_validate(text["sources"][0])
    files = hashed(file.path for file in job_files(text, []))
    write_whole(layout.record(source), readable_json({"path": source.path, "files": files}))


def parallel(split: str, text: Setting, languages: list[str], threads: int) -> None:
    """Stages every language there is, so that no corpus trains on any held-out sentence."""
    sides = read_sides(job_files(text, languages, split), LANGUAGES_FETCHED_AT_ONCE)
    align(sides, languages)
    write_table(layout.parallel(split), "parallel", sides)


def premiums(languages: list[str], threads: int) -> None:
    found = byte_premiums(load_parallel(layout.parallel("dev"), languages))
    rows = [{"language": language, "premium": premium} for language, premium in found.items()]
    write_table(layout.table("premiums"), "premiums", rows)


def corpus(
    name: str, corpus: Setting, text: Setting, languages: list[str], splits: list[str], threads: int
) -> None:
    settings: CorpusSettings = TypeAdapter(CorpusSettings).validate_python(corpus)
    sides = [side for split in splits for side in read_table(layout.parallel(split))]
    held_out = {
        line.strip()
        for side in sides
        for sentence in side["texts"]
        for line in sentence.split("\n")
    }
    rows = read_table(layout.table("premiums")) if isinstance(settings, Content) else []
    build_corpus(
        settings,
        by_language(job_files(text, languages)),
        languages,
        {row["language"]: row["premium"] for row in rows},
        held_out,
        layout.corpus(name),
        layout.CACHE / "fetched",
    )

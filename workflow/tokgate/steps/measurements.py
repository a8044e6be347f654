"""The step that measures one tokenizer."""

from itertools import chain
from pathlib import Path

from tokgate.analysis import measuring
from tokgate.analysis.measuring import corpus_leaks, dev_leaks
from tokgate.config.families import Member
from tokgate.corpus.building import corpus_texts
from tokgate.freezing.leaks import carried_leaks, held_out_hashes
from tokgate.freezing.record import Frozen
from tokgate.steps.step import OptionalPath, Workspace, step
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.tables import read_table, write_table
from tokgate.text.parallel import load_parallel
from tokgate.tokenizer.loading import load


@step(
    version=8,
    libraries=("pyarrow", "fonttools"),
    encodes=True,
    files=("*.parquet",),
)
def measure_tokenizer(
    work: Workspace,
    tokenizer: str,
    member: Member,
    languages: list[str],
    all_languages: bool,
    meta: Path,
    base: OptionalPath,
    corpus: OptionalPath,
    eval: Path,
    dev: OptionalPath,
    domains: list[Path],
    tables: list[Path],
    held_out: list[Path],
) -> None:
    """Write one tokenizer's measurements, a table of each kind."""
    sentences = load_parallel(eval, languages, and_the_rest=all_languages)
    manifest = read_table(corpus) if corpus else []
    leaks = corpus_leaks(manifest)
    if dev:
        leaks += dev_leaks({side["language"]: side["texts"] for side in read_table(dev)}, sentences)
    loaded, facts = load(meta.parent), member.model_dump(exclude={"size"})
    facts["frozen"] = "frozen" in loaded.stored.meta
    if facts["frozen"]:
        frozen = Frozen(**loaded.stored.meta["frozen"])
        splits = {path.stem: read_table(path) for path in held_out}
        leaks, facts["leaks_unchecked"] = carried_leaks(frozen, held_out_hashes(splits, languages))
        manifest = frozen.corpus
    found = measuring.measure(
        tokenizer,
        loaded,
        sentences,
        languages,
        work.threads,
        base=(base.parent.name, load(base.parent)) if base else None,
        domains={path.stem: [row["text"] for row in read_table(path)] for path in domains},
        corpus=[*chain.from_iterable(corpus_texts(corpus).values())] if corpus else [],
        facts=facts | {"corpus_bytes": sum(row["bytes"] for row in manifest) or None},
        leaks=leaks,
    )
    with atomic_folder(tables[0].parent, tables[0].name) as scratch:
        for path in tables:
            write_table(scratch / path.name, path.stem, found[path.stem])

"""The jobs of rules/analysis.smk and rules/report.smk. Each imports only what it uses."""

from pathlib import Path
from typing import Any

from tokgate.atomic import whole_folder, write_whole
from tokgate.digests import readable_json
from tokgate.flow import layout
from tokgate.flow.provenance import provenance_document
from tokgate.tables import read_table, write_table


def measure(
    tokenizer: str,
    base: str | None,
    corpus: str | None,
    languages: list[str],
    all_languages: bool,
    threads: int,
) -> None:
    from tokgate.analysis import fertility
    from tokgate.analysis.convergence import convergence
    from tokgate.analysis.extension import audit
    from tokgate.text.parallel import load_parallel
    from tokgate.tokenizer.loading import load

    loaded = load(layout.tokenizer(tokenizer))
    sentences = load_parallel(layout.parallel("eval"), languages, and_the_rest=all_languages)
    tables = fertility.measure(tokenizer, loaded, sentences, languages, threads)
    tables |= {"convergence": convergence(tokenizer, loaded), "extension": [], "new_pieces": []}
    if corpus:
        manifest = read_table(layout.corpus(corpus) / "manifest.parquet")
        tables["summary"][0]["corpus_bytes"] = sum(row["bytes"] for row in manifest)
    if base:
        batches = {language: [texts] for language, texts in sentences.items()}
        rows = audit(load(layout.tokenizer(base)), loaded, batches, languages[0])
        tables["extension"] = [{"tokenizer": tokenizer, "base": base, **row} for row in rows]
        tables["new_pieces"] = read_table(layout.tokenizer(tokenizer) / "new_pieces.parquet")
    with whole_folder(layout.measures(tokenizer), "summary.parquet") as scratch:
        for kind, rows in tables.items():
            write_table(scratch / f"{kind}.parquet", kind, rows)


def table(kind: str, parts: list[str], threads: int) -> None:
    rows = [
        {"corpus": path.parent.name, **row} if kind == "mixtures" else row
        for path in map(Path, parts)
        for row in read_table(path)
    ]
    write_table(layout.table(kind), kind, rows)


def gate(
    gate: dict[str, Any],
    sizes: dict[str, int | None],
    added: dict[str, tuple[str, int]],
    imported: list[str],
    seed: int,
    threads: int,
) -> None:
    from tokgate.analysis.gate import gate_rows
    from tokgate.config.stages import Gate

    kinds = ("sentences", "summary", "roundtrip", "extension")
    tables = {kind: read_table(layout.table(kind)) for kind in kinds}
    found = {row["tokenizer"]: row["vocab_size"] for row in tables["summary"]}
    for name, (base, count) in added.items():  # an import's size is known only now
        sizes[name] = sizes[name] or found[base] + count
    rows = gate_rows(tables, Gate.model_validate(gate), sizes, set(imported), seed)
    write_table(layout.GATE, "gate", rows)


def provenance(threads: int, **settings: Any) -> None:
    write_whole(layout.RESULTS / "provenance.json", readable_json(provenance_document(**settings)))


def report(threads: int) -> None:
    from tokgate.report.page import write_page

    write_page(layout.RESULTS)

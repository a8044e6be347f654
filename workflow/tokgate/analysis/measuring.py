"""Take all the measurements of one tokenizer, for the workflow and for `tokgate compare`."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tokgate.analysis.diagnostics import awkward_text_rows, domain_rows
from tokgate.analysis.extension import audit
from tokgate.analysis.fertility import fertility_tables
from tokgate.analysis.flags import vocabulary_rows
from tokgate.analysis.usage import count_usage
from tokgate.analysis.vocabulary import classify
from tokgate.storage.tables import Row, Tables, complete, read_parquet
from tokgate.text.files import TextFile
from tokgate.text.parallel import Sentences
from tokgate.tokenizer.base import Tokenizer

AGAINST_BASE = ("extension", "new_pieces")
MEASURED = (
    "fertility",
    "summary",
    "allocation",
    "samples",
    "sentences",
    "convergence",
    "rounds",
    "domains",
    "cuts",
    "fallbacks",
    "leaks",
    "runtimes",
    "vocabulary",
    *AGAINST_BASE,
)

POINTS = 200


def measure(
    name: str,
    tokenizer: Tokenizer,
    sentences: Sentences,
    study: Sequence[str],
    threads: int = 1,
    *,
    base: tuple[str, Tokenizer] | None = None,
    domains: Mapping[str, Sequence[str]] | None = None,
    corpus: Sequence[TextFile] = (),
    facts: Row | None = None,
    leaks: Sequence[Row] = (),
) -> Tables:
    """Measure a tokenizer, and return a table of each kind in MEASURED.

    `sentences` may hold more languages than the `study`. For an extended tokenizer, `base` is the
    name and tokenizer to audit it against. The workflow passes what only it knows: the training
    `corpus`, `facts` that are extra columns of the summary, and `leaks`.
    """
    from tokgate.serving.runtimes import runtime_rows  # it loads both tokenizer libraries

    properties = classify(tokenizer)
    tables = fertility_tables(name, tokenizer, properties, sentences, study, threads)
    usage = count_usage(tokenizer, corpus, threads) if corpus else None
    first_new = base[1].vocab_size if base else 0
    tables["vocabulary"] = vocabulary_rows(tokenizer, properties, usage, first_new)
    tables["summary"][0] |= {"family": name, "replicate": 1, **(facts or {})}
    tables |= {
        "domains": domain_rows(tokenizer, domains or {}),
        "cuts": awkward_text_rows(tokenizer),
        "runtimes": list(runtime_rows(tokenizer, {name: sentences[name] for name in study})),
    }
    tables["leaks"] = list(leaks)
    tables |= {"convergence": convergence(tokenizer), "rounds": _recorded(tokenizer, "rounds")}
    tables |= {"extension": [], "new_pieces": []}
    if base:
        base_name, base_tokenizer = base
        batches = {language: [texts] for language, texts in sentences.items()}
        rows = audit(base_tokenizer, tokenizer, batches, study[0])
        tables["extension"] = [{"base": base_name, **row} for row in rows]
        tables["new_pieces"] = _recorded(tokenizer, "new_pieces")
    assert tables.keys() == set(MEASURED)
    named = {kind: [row | {"tokenizer": name} for row in rows] for kind, rows in tables.items()}
    return {kind: complete(kind, rows) for kind, rows in named.items()}


def _recorded(tokenizer: Tokenizer, kind: str) -> list[Row]:
    """Return the rows of a table that the trainer left in the tokenizer's folder, if any."""
    data = tokenizer.stored.files.get(f"{kind}.parquet")
    rows: list[Row] = read_parquet(io.BytesIO(data)).to_pylist() if data else []
    return rows


def convergence(tokenizer: Tokenizer) -> list[Row]:
    """Return each language's token count at up to POINTS merges of parity-aware BPE training.

    The merges are evenly spaced on a log scale. The result is empty for a tokenizer without a
    trace.parquet.
    """
    if "trace.parquet" not in tokenizer.stored.files:
        return []
    trace = read_parquet(io.BytesIO(tokenizer.stored.files["trace.parquet"]))
    if not trace.num_rows:
        return []
    points = np.unique(np.geomspace(1, trace.num_rows, POINTS).round().astype(np.int64)) - 1
    columns = {name: trace[name].to_pylist() for name in trace.column_names}
    return [
        {"merge": columns["merge"][at], "language": name.removeprefix("length_"), "length": own[at]}
        for at in points
        for name, own in columns.items()
        if name.startswith("length_")
    ]


def corpus_leaks(manifest: Iterable[Row]) -> list[Row]:
    """Return rows for the dev and eval sentences found in a corpus, from its manifest."""
    return [
        {"language": row["language"], "split": split, "found_in": "corpus"}
        | {"sentences": row[f"{split}_sentences"], "leaked": row[f"{split}_leaked"]}
        for row in manifest
        for split in ("dev", "eval")
        if row[f"{split}_sentences"]
    ]


def dev_leaks(dev: Mapping[str, Sequence[str]], eval: Mapping[str, Sequence[str]]) -> list[Row]:
    """Return rows for eval sentences found in the dev text, which parity-aware training sees."""
    from tokgate.text.leaks import LeakFinder, searchable_sentences

    rows = []
    for language in (language for language in eval if language in dev):
        if sentences := searchable_sentences(eval[language]):
            found = LeakFinder(sentences).found_in([text.encode() for text in dev[language]])
            counts = {"sentences": len(sentences), "leaked": sum(s in found for s in sentences)}
            rows.append({"language": language, "split": "eval", "found_in": "dev"} | counts)
    return rows

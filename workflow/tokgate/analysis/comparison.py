"""Measure any tokenizers on any text without a config, as `tokgate compare` does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokgate.analysis.choice import choose
from tokgate.analysis.diagnostics import domain_rows
from tokgate.analysis.evidence import Evidence
from tokgate.analysis.flags import vocabulary_rows
from tokgate.analysis.gate import judge
from tokgate.analysis.measuring import AGAINST_BASE, measure
from tokgate.analysis.vocabulary import classify
from tokgate.errors import TokgateError
from tokgate.runtime.progress import log
from tokgate.settings.source import Source
from tokgate.settings.stages import Contrast
from tokgate.storage.tables import Tables, complete
from tokgate.text.files import require_languages
from tokgate.text.listing import Listings
from tokgate.text.parallel import Sentences, align, mismatches, read_sides
from tokgate.tokenizer.loading import load

ENGLISH = ("en", "eng", "eng_Latn")


def read_parallel(source: Source, languages: Sequence[str], threads: int) -> Sentences:
    """Read and align the parallel sentences of `languages`, the first of which is the anchor.

    If `languages` is empty, all those in the source are read, with English first if it is among
    them.
    """
    files = Listings()(source).current_files()
    found = sorted({file.language for file in files}, key=lambda name: (name not in ENGLISH, name))
    languages = list(dict.fromkeys(languages)) or found
    require_languages(languages, found, [source])
    sentences = align(read_sides([f for f in files if f.language in languages], threads), languages)
    for warning in mismatches(sentences):
        log.warning("%s", warning)
    return sentences


def short_names(paths: Sequence[str]) -> list[str]:
    """Return a display name for each tokenizer: a folder's own name, or else the path as given.

    If two names would be the same, all the tokenizers keep their paths.
    """
    if len(set(paths)) < len(paths):
        raise TokgateError("--tokenizer: the same tokenizer is given twice")
    names = [Path(path).resolve().name if Path(path).is_dir() else path for path in paths]
    return names if len(set(names)) == len(names) else list(paths)


def compare(
    paths: Sequence[str], sentences: Sentences, domains: Mapping[str, list[str]], threads: int
) -> Tables:
    """Measure the tokenizers on parallel sentences, and return the result tables by name.

    The first tokenizer is the baseline that each of the others is contrasted with. No limits apply,
    so all the gate's rows are informational.
    """
    names = short_names(paths)
    tokenizers = [load(path) for path in paths]
    tables: Tables = defaultdict(list)
    for name, tokenizer in zip(names, tokenizers, strict=True):
        log.info("measuring %s", name)
        for kind, rows in measure(
            name, tokenizer, sentences, list(sentences), threads, domains=domains
        ).items():
            if kind not in AGAINST_BASE:
                tables[kind] += rows
    # Names on the Hugging Face Hub are not valid names in a config, so validation is skipped.
    contrasts = [Contrast.model_construct(baseline=names[0], candidate=name) for name in names[1:]]
    evidence = Evidence(tables, imported=set(names), contrasts=contrasts)
    rows = judge(evidence, limits={})
    return {**tables, "gate": complete("gate", rows), "choice": choose(evidence, rows, None, ())}


def compare_domains(paths: Sequence[str], domains: Mapping[str, list[str]]) -> Tables:
    """Return the `domains` and `vocabulary` tables, for a comparison without parallel text."""
    tables: Tables = {"domains": [], "vocabulary": []}
    for name, tokenizer in zip(short_names(paths), map(load, paths), strict=True):
        found = domain_rows(tokenizer, domains), vocabulary_rows(tokenizer, classify(tokenizer))
        for table, rows in zip(tables.values(), found, strict=True):
            table.extend({"tokenizer": name} | row for row in rows)
    return tables

"""Building a training corpus: dividing its bytes among languages, sampling, and writing it.

A corpus has a file for each language, and a manifest.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokgate.corpus.held_out import HeldOut
from tokgate.errors import TokgateError
from tokgate.runtime.progress import Progress, log
from tokgate.runtime.threads import ordered_map
from tokgate.settings.source import Reading
from tokgate.settings.stages import Content, Temperature, Weights
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.tables import Row, read_table, write_table
from tokgate.text.documents import no_text, require_documents
from tokgate.text.files import TextFile, local_file
from tokgate.text.parallel import Sentences
from tokgate.text.sampling import LANGUAGES_FETCHED_AT_ONCE, Sampler


def build_corpus(
    settings: Temperature | Content | Weights,
    files: Mapping[str, list[TextFile]],
    languages: Sequence[str],
    premiums: Mapping[str, float],
    held_out: HeldOut,
    folder: Path,
    cache: Path,
    random_offsets: bool = False,
) -> list[Row]:
    """Sample a corpus into `folder`, and return the rows of its manifest.

    Each of `languages` must have text. A temperature mixture may also include any other language in
    `files`. With `random_offsets`, a `file://` source is sampled from all over its files instead of
    from their start.
    """
    items_of = held_out.whole if settings.documents else held_out.lines
    candidates = files if isinstance(settings, Temperature) else languages
    if settings.documents:
        require_documents([file for name in candidates for file in files[name]], "documents")
    pools = {
        name: Sampler(files[name], [settings.seed, name], items_of, cache, random_offsets)
        for name in candidates
    }
    _require_text(pools, languages)
    if isinstance(settings, Temperature):
        sizes = {name: pool.size for name, pool in pools.items()}
        weights = temperature_weights(
            sizes, languages, settings.temperature, settings.max_languages
        )
    else:
        stated = premiums if isinstance(settings, Content) else settings.weights
        weights = {name: stated[name] for name in languages}
    budgets = _settle_budgets(settings, weights, pools)
    _require_text(pools, languages)

    if (total := sum(budgets.values())) < settings.bytes - len(budgets):
        scarcest = min(weights, key=lambda name: pools[name].available / weights[name])
        cause = (
            "the source has no more text"
            if isinstance(settings, Temperature) or len(weights) == 1
            else f"{scarcest} has too little text, so the other languages were reduced to keep "
            "their shares"
        )
        log.warning(
            f"corpus {folder.name} has {total:,} bytes instead of the {settings.bytes:,} "
            f"requested: {cause}"
        )
    with atomic_folder(folder, "manifest.parquet") as scratch:
        progress = Progress("writing the corpus", "MB", total / 1e6)
        rows: list[Row] = []
        item = "document" if settings.documents else "line"
        for name, budget in budgets.items():
            path = corpus_path(scratch, name, settings.documents)
            rows.append({"language": name} | _write_language(path, pools[name], budget, held_out))
            if name in languages and not rows[-1]["lines"]:
                raise TokgateError(
                    f"bytes: language {name} gets {budget} bytes of the corpus, which is too "
                    f"little for one {item}; raise `bytes`"
                )
            progress.advance(budget / 1e6)
        if skipped := sum(row["skipped"] for row in rows):
            log.warning(
                f"corpus {folder.name}: skipped {skipped} records that were null or malformed"
            )
        nothing = dict.fromkeys(("budget", "bytes", "lines", "dropped", "skipped"), 0)
        strays = [name for name in held_out.leaked_languages() if name not in budgets]
        rows += [{"language": name, "source_bytes": None} | nothing for name in strays]
        rows = [row | held_out.counts(row["language"]) for row in rows]
        write_table(scratch / "manifest.parquet", "manifest", rows)
    return rows


def _require_text(pools: Mapping[str, Sampler], languages: Sequence[str]) -> None:
    for name in languages:
        if pools[name].exhausted and not pools[name].available:
            held = " apart from dev and eval sentences" if pools[name].dropped else ""
            raise TokgateError(f"language {name!r} is empty: {no_text(pools[name].files)}{held}")


def _settle_budgets(
    settings: Temperature | Content | Weights,
    weights: Mapping[str, float],
    pools: Mapping[str, Sampler],
) -> dict[str, int]:
    """Return each language's byte budget, after fetching enough remote text to fill it.

    Only fetching can show that a remote language has too little text, which changes the other
    budgets. So budgeting and fetching alternate until the budgets stop changing.
    """
    divide = share_out if isinstance(settings, Temperature) else keep_proportions
    progress = Progress("fetching", "languages")
    budgets: dict[str, int] = {}
    while True:
        available = {
            name: pools[name].available if pools[name].exhausted else math.inf for name in weights
        }
        previous, budgets = budgets, divide(settings.bytes, weights, available)
        if budgets == previous:
            return budgets
        wants = [partial(pools[name].fetch_up_to, budget) for name, budget in budgets.items()]
        for _ in ordered_map(lambda fetch_up_to: fetch_up_to(), wants, LANGUAGES_FETCHED_AT_ONCE):
            progress.advance(1)


def _write_language(path: Path, pool: Sampler, budget: int, held_out: HeldOut) -> Row:
    lines = size = 0
    with path.open("wb") as file:
        for items in pool.draw(budget):
            file.writelines(as_records(items) if path.suffix == ".jsonl" else items)
            held_out.record_leaks(items)
            lines, size = lines + len(items), size + sum(map(len, items))
    row = {"budget": budget, "bytes": size, "lines": lines}
    known = {"source_bytes": pool.available if pool.exhausted else None}
    return row | {"dropped": pool.dropped, "skipped": pool.skipped} | known


def corpus_path(folder: Path, language: str, documents: bool) -> Path:
    """Return the path of a language's file: `.jsonl` for whole documents, and `.txt` for lines."""
    return folder / f"{language}.{'jsonl' if documents else 'txt'}"


def corpus_file(folder: Path, language: str) -> TextFile:
    """Return the `TextFile` for one language of an existing corpus, in whichever format it has."""
    path = corpus_path(folder, language, documents=True)
    if path.exists():
        return replace(local_file(path, Reading(format="jsonl"), language), whole=True)
    return local_file(corpus_path(folder, language, False), Reading(format="text"), language)


def as_records(documents: Iterable[bytes]) -> Iterable[bytes]:
    """Convert UTF-8 documents to JSON Lines records of the form `{"text": ...}`."""
    return (f"{json.dumps({'text': d.decode()}, ensure_ascii=False)}\n".encode() for d in documents)


def temperature_weights(
    sizes: Mapping[str, int], study: Sequence[str], temperature: float, most: int | None
) -> dict[str, float]:
    """Return the weights for temperature sampling, proportional to size ** (1 / temperature).

    The `study` languages come first, followed by the largest others, up to `most` languages in all.
    """
    others = sorted(
        (language for language, size in sizes.items() if size and language not in study),
        key=lambda language: (-sizes[language], language),
    )
    chosen = [*study, *others][:most]
    largest = max(sizes[language] for language in chosen)
    return {name: max((sizes[name] / largest) ** (1 / temperature), 1e-300) for name in chosen}


def share_out(
    total: int, weights: Mapping[str, float], available: Mapping[str, float]
) -> dict[str, int]:
    """Divide `total` bytes by weight, giving what one language cannot fill to the others.

    For example, 100 bytes with equal weights, and 500 and 20 bytes available, give 80 and 20.
    """
    budgets = {}
    waiting = sorted(weights, key=lambda name: (available[name] / weights[name], name))
    for index, language in enumerate(waiting):
        share = total * weights[language] / math.fsum(weights[name] for name in waiting[index:])
        budgets[language] = int(min(share + 1e-6, available[language]))
        total -= budgets[language]
    return {language: budgets[language] for language in weights}


def keep_proportions(
    total: int, weights: Mapping[str, float], available: Mapping[str, float]
) -> dict[str, int]:
    """Divide `total` bytes by weight, shrinking every share if one language has too little text.

    For example, 100 bytes with equal weights, and 500 and 20 bytes available, give 20 and 20.
    """
    scale = min(
        total / math.fsum(weights.values()), *(available[name] / weights[name] for name in weights)
    )
    return {language: int(scale * weight + 1e-6) for language, weight in weights.items()}


def byte_premiums(dev: Sentences) -> dict[str, float]:
    """Return each language's byte premium: its UTF-8 size relative to the first language's.

    A premium of 2.5 means that the language takes 2.5 times as many bytes to say the same thing.
    """
    sizes = {language: sum(len(text.encode()) for text in texts) for language, texts in dev.items()}
    anchor = next(iter(sizes.values()))
    return {language: size / anchor for language, size in sizes.items()}


def corpus_texts(manifest: Path, first: Sequence[str] = ()) -> dict[str, list[TextFile]]:
    """Return a built corpus's files by language: the `first` ones, then the rest alphabetically."""
    found = [row["language"] for row in read_table(manifest) if row["lines"]]
    order = sorted(found, key=[*first, *sorted(found)].index)
    return {language: [corpus_file(manifest.parent, language)] for language in order}

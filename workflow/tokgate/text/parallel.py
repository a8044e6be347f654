"""Reading, aligning and checking parallel text: the same sentences in several languages.

One language's part of the text is called a side. The first language is the anchor, against which
the others are aligned and measured.
"""

import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.numerics.statistics import FEWEST_SENTENCES
from tokgate.runtime.progress import log
from tokgate.runtime.threads import ordered_map
from tokgate.storage.tables import Row, read_table
from tokgate.text.files import TextFile, by_language
from tokgate.text.records import read_records

ENOUGH_TO_CORRELATE = 20  # with fewer sentences, their lengths are not compared
LEAST_CORRELATION = 0.4  # sentence lengths that correlate less than this suggest misalignment
MANY_DROPPED, LEAST_KEPT = 0.1, 0.5  # shares of the dev sentences: a warning, and an error

Sentences = dict[str, list[str]]  # by language, aligned; the first language is the anchor


def read_sides(files: Iterable[TextFile], threads: int = 1) -> list[Row]:
    """Read each language's files into one row of a `parallel` table, without aligning them."""
    groups = by_language(files)
    return list(ordered_map(_read_side, [groups[name] for name in sorted(groups)], threads))


def _read_side(files: list[TextFile]) -> Row:
    texts: list[str] = []
    lines: list[int] = []
    ids: list[str | None] = []
    for file in files:
        for records in read_records(file, with_ids=True):
            texts += records.texts
            lines += records.lines
            ids += [
                None if i is None or (file.reading.id_field and not i) else str(i)
                for i in records.ids or [None] * len(records.texts)
            ]
    while texts and not texts[-1].strip() and ids[-1] is None:
        del texts[-1], lines[-1], ids[-1]
    name = ", ".join(file.path for file in files)
    return {"language": files[0].language, "file": name, "lines": lines, "ids": ids, "texts": texts}


def load_parallel(path: Path, languages: Sequence[str], *, and_the_rest: bool = False) -> Sentences:
    """Read a stored `parallel` table, and return the aligned sentences of these languages.

    With `and_the_rest`, the table's other languages follow them.
    """
    sides = read_table(path)
    rest = [side["language"] for side in sides if side["language"] not in languages]
    return align(sides, [*languages, *rest] if and_the_rest else languages)


def align(sides: Iterable[Row], languages: Sequence[str]) -> Sentences:
    """Return the aligned sentences of these languages, in the first language's order.

    Sentences are matched by `id` if every language has ids, and otherwise by position. A line that
    is blank in every language is dropped, and one that is blank in only some raises `TokgateError`.
    """
    found = {side["language"]: side for side in sides}
    for language in languages:
        if language not in found:
            raise TokgateError(f"the parallel text has no language {language!r}")
        if not any(text.strip() for text in found[language]["texts"]):
            raise TokgateError(f"no text in {found[language]['file']}")
    chosen = [found[language] for language in languages]
    by_id = _have_ids(chosen)
    anchor = chosen[0]
    orders = [(_order_by_id if by_id else _order_by_line)(anchor, side) for side in chosen]
    filled = [bool(text.strip()) for text in anchor["texts"]]
    sentences = {}
    for side, order in zip(chosen, orders, strict=True):
        for at, (index, wanted) in enumerate(zip(order, filled, strict=True)):
            if bool(side["texts"][index].strip()) != wanted:
                places = [_place(side, index), _place(anchor, at)]
                blank, other = places if wanted else reversed(places)
                raise TokgateError(f"{blank} is blank, but its counterpart {other} is not")
        sentences[side["language"]] = [
            side["texts"][index] for index, wanted in zip(order, filled, strict=True) if wanted
        ]
    return sentences


def read_articles(file: TextFile, anchor: Row) -> list[str]:
    """Return the article of each aligned sentence, from a file that is parallel to `anchor`."""
    side = _read_side([file])
    if len(side["texts"]) != len(anchor["texts"]):
        raise TokgateError(
            f"parallel.articles: {file.path} has {len(side['texts'])} lines, but {anchor['file']} "
            f"has {len(anchor['texts'])}; give one article for each, without a header"
        )
    places = [at for at, text in enumerate(anchor["texts"]) if text.strip()]
    names = [side["texts"][at].strip() for at in places]
    if "" in names:
        raise TokgateError(f"parallel.articles: {_place(side, places[names.index('')])} is blank")
    if len(set(names)) < FEWEST_SENTENCES:
        raise TokgateError(
            f"parallel.articles: {file.path} names {len(set(names))} articles, but a confidence "
            f"interval needs at least {FEWEST_SENTENCES}"
        )
    if len(set(names)) == len(names):
        log.warning(f"parallel.articles: all lines of {file.path} differ, so it has no effect")
    return names


def decontaminated(dev: list[Row], eval: list[Row], languages: Sequence[str]) -> list[Row]:
    """Return the `dev` sides without the sentences that contain an `eval` sentence.

    A sentence that does so in one language is dropped in all, so that the sides stay aligned.
    """
    from tokgate.text.leaks import LeakFinder, searchable_sentences

    by_id = _have_ids(side for side in dev if side["language"] in languages)
    keys = [side["ids"] if by_id else range(len(side["texts"])) for side in dev]
    held_out = {side["language"]: side["texts"] for side in eval}
    leaky = set()
    for side, own in zip(dev, keys, strict=True):
        finder = LeakFinder(searchable_sentences(held_out.get(side["language"], [])))
        leaky |= {own[at] for at in finder.leaky_places([t.encode() for t in side["texts"]])}
    clean = []
    for side, own in zip(dev, keys, strict=True):
        kept = [key not in leaky for key in own]
        clean.append(side | {c: list(compress(side[c], kept)) for c in ("lines", "ids", "texts")})
        if side["language"] in languages and sum(kept) < LEAST_KEPT * len(kept):
            raise TokgateError(
                f"parallel.decontaminate: {kept.count(False):,} of the {len(kept):,} sentences of "
                f"{side['file']} contain an eval sentence, in that language or another; use "
                "different text for `dev` and `eval`"
            )
    total = max(len(side["texts"]) for side in dev)
    level = logging.WARNING if len(leaky) > MANY_DROPPED * total else logging.INFO
    log.log(level, f"parallel.decontaminate dropped {len(leaky):,} of {total:,} dev sentences")
    return clean


def _have_ids(sides: Iterable[Row]) -> bool:
    return all(any(i is not None for i in side["ids"]) for side in sides)


def mismatches(sentences: Sentences) -> Iterator[str]:
    """Yield a warning for each language whose sentences do not look like translations.

    That is the case if most of them are copies of an earlier language's, or if their lengths do not
    correlate with the anchor's.
    """
    (anchor, originals), *others = sentences.items()
    lengths = list(map(len, originals))
    owners = [{text: anchor} for text in originals]
    for language, texts in others:
        copied = Counter(own.setdefault(t, language) for own, t in zip(owners, texts, strict=True))
        source, count = copied.most_common(1)[0]
        if source != language and count > len(texts) / 2:
            yield f"{count:,} of {len(texts):,} sentences of {language} are copies of {source}'s"
        elif len(texts) >= ENOUGH_TO_CORRELATE and _unrelated(lengths, list(map(len, texts))):
            yield (
                f"the lengths of {language}'s sentences do not correlate with {anchor}'s; "
                "are they translations, in the same order?"
            )


def _unrelated(one: list[int], other: list[int]) -> bool:
    varied = len(set(one)) > 1 and len(set(other)) > 1
    return varied and statistics.correlation(one, other) < LEAST_CORRELATION


def _place(side: Row, index: int) -> str:
    return f"{side['file']}, line {side['lines'][index]}"


def _order_by_line(anchor: Row, side: Row) -> Sequence[int]:
    if len(side["texts"]) != len(anchor["texts"]):
        raise TokgateError(
            f"parallel files differ in length: {anchor['file']} has {len(anchor['texts'])} lines, "
            f"{side['file']} has {len(side['texts'])} (blank lines count)"
        )
    return range(len(side["texts"]))


def _order_by_id(anchor: Row, side: Row) -> Sequence[int]:
    positions: dict[str, int] = {}
    for index, identifier in enumerate(side["ids"]):
        if identifier is None:
            raise TokgateError(f"{_place(side, index)}: no `id`, though other records have one")
        if positions.setdefault(identifier, index) != index:
            raise TokgateError(f"{_place(side, index)}: id {identifier} occurs twice")
    if unmatched := sorted(positions.keys() ^ set(anchor["ids"])):
        raise TokgateError(
            f"id {unmatched[0]} is in only one of {anchor['file']} and {side['file']}"
        )
    return [positions[identifier] for identifier in anchor["ids"]]

"""The `inspect` command, which summarises shards and prints their documents."""

import re
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.checking.roundtrip import as_packed
from tokgate.pack.reading.describing import (
    document_lines,
    printable,
    summary_lines,
    summary_table,
    tokenizer_of,
)
from tokgate.pack.reading.finding import MOST_MATCHES, Found, Splits
from tokgate.runtime.progress import log
from tokgate.tokenizer.loading import load


def inspect(
    folder: Path,
    /,
    *,
    document: int | None = None,
    id: str | None = None,
    find_ids: str | None = None,
    tokenizer: str | None = None,
) -> int:
    """Summarise shards, or find a document and say where it came from.

    The exit status is 1 if no document is found.

    Args:
        folder: One language's shards, or a dataset's folder, results/packed/DATASET/TOKENIZER.
        document: Print the document with this number, counting from 0.
        id: Print the documents with this id, from the source's `id_field`.
        find_ids: Print the documents that a run of token ids came from, such as "12 55 9".
        tokenizer: The tokenizer that packed the shards. Default: the one in their study.
    """
    if sum(each is not None for each in (document, id, find_ids)) > 1:
        raise TokgateError("give only one of --document, --id and --find-ids")
    splits = Splits(folder)
    manifest = next(iter(splits.manifests.values()))
    loaded = as_packed(load(tokenizer), manifest, folder) if tokenizer else None
    if loaded and loaded.fingerprint != manifest.tokenizer_sha256:
        raise TokgateError(f"--tokenizer: {folder} was packed by another tokenizer")
    loaded = loaded or tokenizer_of(folder, manifest)
    if document is not None:
        found = [splits.by_number(document)]
    elif id is not None:
        found = [*splits.by_id(id)]
    elif find_ids is not None:
        found = _traced(splits, _parsed(find_ids))
    else:
        print(*map(printable, summary_lines(splits, loaded)), "", sep="\n")
        _print_aligned(summary_table(splits))
        return 0
    for each in found:
        print(*document_lines(splits, each, loaded), "", sep="\n")
    if not found:
        print(printable(f"no document of {folder} has {'that id' if id else 'those ids'}"))
        for line in _dropped_lines(folder, id) if id else ():
            print(printable(line))
    elif not loaded:
        raise TokgateError("to see the text, give the tokenizer of these shards with --tokenizer")
    return 0 if found else 1


def _parsed(text: str) -> list[int]:
    """Read ids as Python, NumPy or PyTorch prints them."""
    words = re.sub(r"\w+=[^,)]+|tensor|array|[][(),]", " ", text).split()
    if wrong := [word for word in words or [text] if not re.fullmatch("[0-9]{1,10}", word)]:
        raise TokgateError(
            f"--find-ids: {wrong[0][:20]!r} is not a token id; give `input_ids.tolist()`"
        )
    return [*map(int, words)]


def _traced(splits: Splits, ids: list[int]) -> list[Found]:
    found = splits.by_ids(ids)
    starts = [each.run[0] for each in found if each.run]
    if max(map(starts.count, starts), default=0) > MOST_MATCHES:
        log.warning("some of the ids occur over %d times; not every place is shown", MOST_MATCHES)
    covered = {at for each in found if each.run for at in range(*each.run)}
    if found and len(covered) < len(ids):
        log.warning(
            f"{len(ids) - len(covered):,} of the {len(ids):,} ids were not traced: they are "
            "padding, a piece that is too short, or not from these shards"
        )
    return found


def _dropped_lines(folder: Path, wanted: str) -> list[str]:
    from tokgate.pack.datasets.accounts import dropped_rows
    from tokgate.storage.tables import folder_of

    place = folder.resolve()
    rows = (
        row
        for dataset in (place, *place.parents[:2])
        for row in dropped_rows(dataset)
        if place in (dataset, dataset / folder_of(row))
        and (row["id"] or "").strip() == wanted.strip()
    )
    return [f"dropped: {row['file']}, record {row['record']} ({row['reason']})" for row in rows]


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print("\nmedian, 95% and longest are the documents' lengths, in tokens.")

"""A data blend: the list of a dataset's shards with their sampling weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tokgate.pack.formats.manifest import VALIDATION, read_manifest
from tokgate.pack.formats.megatron import Blend, Entry, blend_warnings, write_blend_files
from tokgate.pack.formats.snapshot import BLEND_SNAPSHOT, Snapshot
from tokgate.runtime.progress import log
from tokgate.storage.tables import Row, labels_of

MANY_EPOCHS = 4


def write_blend(
    folder: Path,
    languages: Sequence[str],
    weights: Mapping[str, float] | None,
    tokens: int | None,
    root: str,
    has_export: bool = False,
) -> list[Row]:
    """Write a packed dataset's blend files, and return each language's tokens and epochs.

    `languages` are the names of the shards' folders, such as `en` or `web/en`. A language's weight
    is spread over its shards in proportion to their tokens. Without `weights`, all languages get
    the same number of epochs. Without `tokens`, the total is the largest at which no language
    exceeds one epoch. `root` is the path at which training will find `folder`.
    """
    manifests = {language: read_manifest(folder / language) for language in languages}
    available = {language: manifest.tokens for language, manifest in manifests.items()}
    stated = weights or available
    shares = {language: stated[language] / sum(stated.values()) for language in languages}
    total = tokens or min(available[language] / shares[language] for language in languages)
    train = _blend(folder, "", shares, root)
    valid = _blend(folder, VALIDATION, shares, root) if manifests[languages[0]].holdout else {}
    for_megatron = all(each.format == "megatron" and not each.chat for each in manifests.values())
    write_blend_files(folder, root, train, valid, has_export, for_megatron)
    for warning in blend_warnings(train, valid, round(total)) if for_megatron else ():
        log.warning(f"{folder}: {warning}")
    rows = []
    for language, share in shares.items():
        drawn = round(share * total)
        epochs = drawn / available[language]
        if epochs > MANY_EPOCHS:
            log.warning(f"{folder}: the blend repeats the text of {language} {epochs:,.1f} times")
        row = labels_of(language) | {"weight": share, "tokens_available": available[language]}
        rows.append(row | {"tokens_drawn": drawn, "epochs": epochs})
    epochs_of = {language: row["epochs"] for language, row in zip(shares, rows, strict=True)}
    Snapshot(manifests=[*manifests.items()], epochs=epochs_of).write(folder / BLEND_SNAPSHOT)
    return rows


def _blend(folder: Path, split: str, shares: Mapping[str, float], root: str) -> Blend:
    """Weigh one split's shards. A shard that its manifest lists twice gets both weights."""
    entries: dict[str, Entry] = {}
    for language, share in shares.items():
        manifest = read_manifest(folder / language / split)
        if not manifest.tokens:
            log.warning(f"{folder / language / split} is empty, so it is left out of its blend")
        for shard in (shard for shard in manifest.shards if shard.tokens):
            prefix = f"{root}/{Path(language, split, shard.name)}"
            earlier = entries[prefix].weight if prefix in entries else 0
            weight = earlier + share * shard.tokens / manifest.tokens
            entries[prefix] = Entry(weight, shard.tokens, (*shard.hashes.values(),))
    return entries

"""The steps that train or import a tokenizer."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokgate.config.defaults import is_edited, with_former_defaults
from tokgate.corpus.building import corpus_texts
from tokgate.errors import TokgateError, abbreviated
from tokgate.flavors.flavor import Files, Requirements, TrainingInputs
from tokgate.flavors.registry import FLAVORS, AnyFlavor
from tokgate.freezing.replacing import replace_tokenizer
from tokgate.steps.step import OptionalPath, Workspace, step
from tokgate.storage.serialization import parse_json
from tokgate.storage.tables import read_table
from tokgate.text.listing import Listings
from tokgate.text.parallel import align
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import FOLDER_FILES, META


def _named_files(listings: Listings, settings: AnyFlavor, meta: Path) -> dict[str, Path]:
    flagged = settings.files_in_flags()
    for name in _stored_meta(meta).get("written_files", ()) if flagged else ():
        flagged.pop(name, None)
    return flagged | settings.named_files() | settings.template_files()


def _flavor_version(params: Mapping[str, Any]) -> dict[str, int | str]:
    name = params["settings"]["flavor"]
    return {name: FLAVORS[name].version if name in FLAVORS else "unknown"}


_tokenizer_step = step(
    version=1,
    component_versions=_flavor_version,
    trains=True,
    ignores_provenance=True,
    sources=_named_files,
    files=FOLDER_FILES,
)


@_tokenizer_step
def train(
    work: Workspace,
    tokenizer: str,
    settings: AnyFlavor,
    seed: int | None,
    languages: list[str] | None,
    corpus: OptionalPath,
    dev: OptionalPath,
    base: OptionalPath,
) -> None:
    """Write a tokenizer's folder, from what its flavor requires."""
    anchor = languages[0] if languages else None
    texts = corpus_texts(corpus, languages or []) if corpus else {}
    inputs = TrainingInputs(
        name=tokenizer,
        texts=texts,
        dev=_dev_texts(dev, settings.requirements, list(texts), anchor) if dev else {},
        anchor=anchor,
        base=load(base.parent) if base else None,
        given_seed=seed,
    )
    _replace(work, tokenizer, settings, settings.build(inputs, work.threads))


def _replace(work: Workspace, name: str, settings: AnyFlavor, files: Files) -> None:
    meta = work.root / "tokenizers" / name / META

    def approve() -> str:
        # Without a proof, only the old tokenizer's own settings can show an edit.
        stored = None if work.earlier_files else _stored_meta(meta).get("settings")
        if not (
            stored and is_edited(with_former_defaults(stored), settings.model_dump(mode="json"))
        ):
            work.require_consent(f"tokenizer {name} has shards and would get other ids", str(meta))
        return work.cause()

    replace_tokenizer(work.root, name, files, approve)


def _stored_meta(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, TokgateError):
        return parse_json(path.read_bytes(), str(path))
    return {}


def _dev_texts(
    table: Path, requirements: Requirements, languages: list[str], anchor: str | None
) -> dict[str, list[str]]:
    sides = read_table(table)
    languages = [language for language in languages if language not in requirements.without_dev]
    if requirements.dev == "anchor":
        assert anchor, "a flavor that needs the anchor's dev text also needs `language_order`"
        languages = [anchor]
    elif requirements.dev_languages:
        languages = list(dict.fromkeys(filter(None, [anchor, *requirements.dev_languages])))
    if missing := sorted(set(languages) - {side["language"] for side in sides}):
        raise TokgateError(
            f"corpus {requirements.corpus!r} has languages without dev text "
            f"({abbreviated(missing, 8)}); use another corpus, give those languages fixed "
            "`shares`, or with flavor `pa` set a `ratio`"
        )
    aligned = align(sides, languages)
    return {name: ["".join(text + "\n" for text in texts)] for name, texts in aligned.items()}


@_tokenizer_step
def import_tokenizer(work: Workspace, tokenizer: str, settings: AnyFlavor, meta: Path) -> None:
    """Copy a tokenizer. One that has no proof keeps the Hub revision that it had."""
    earlier = _stored_meta(meta) if work.has_no_proof else {}
    revision = earlier.get("revision") if earlier.get("settings") == settings.model_dump() else None
    files = settings.train(TrainingInputs(tokenizer, revision=revision), work.threads)
    _replace(work, tokenizer, settings, files)

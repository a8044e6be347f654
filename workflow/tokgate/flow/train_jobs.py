"""The job of rules/train.smk."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from tokgate.config.source import Reading
from tokgate.config.tokenizers import TokenizerSettings
from tokgate.flow import layout
from tokgate.tables import read_table
from tokgate.text.files import local_file
from tokgate.tokenizer.stored import write_folder
from tokgate.train.flavors import Material, train


def tokenizer(
    name: str,
    tokenizer: dict[str, Any],
    threads: int,
    seed: int = 0,
    languages: Sequence[str] = (),
    has_dev: bool = False,
) -> None:
    settings: TokenizerSettings = TypeAdapter(TokenizerSettings).validate_python(tokenizer)
    texts = {}
    if tokenizer.get("corpus"):
        folder = layout.corpus(tokenizer["corpus"])
        found = [row["language"] for row in read_table(folder / "manifest.parquet") if row["lines"]]
        for language in sorted(found, key=[*languages, *sorted(found)].index):
            texts[language] = [local_file(folder / f"{language}.txt", Reading(), language)]
    material = Material(
        name=name,
        texts=texts,
        dev=read_table(layout.parallel("dev")) if has_dev else [],
        anchor=languages[0] if languages else None,
        base=layout.tokenizer(tokenizer["base"]) if "base" in tokenizer else None,
        seed=seed,
    )
    write_folder(layout.tokenizer(name), train(settings, material, threads), clear=True)

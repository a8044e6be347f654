"""Building the demo data from the translated interface text (gettext files) of Django and Plone."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import polib

from tokgate.errors import TokgateError
from tokgate.storage.atomic import atomic_folder, write_atomic
from tokgate.storage.serialization import digest, readable_json

PACKAGES = {"django": "django", "plone.app.locales": "plone/app/locales"}
PARALLEL_LANGUAGES = ("en", "de", "fr", "ar", "zh")
DEV_SEGMENTS, EVAL_SEGMENTS = 150, 300
FEWEST_WORDS = 5
FEWEST_LINES = 100

_SAME_LANGUAGE = {
    "zh_Hans": "zh",
    "zh_CN": "zh",
    "zh_TW": "zh_Hant",
    "sr@latn": "sr_Latn",
    "sr@Latn": "sr_Latn",
}
_NOT_TEXT = re.compile(r"<[^<>]*>|%\(\w+\)[\d.]*\w|%[sdr]|\$?\{[^{}]*\}|\$\w+")
_DEFAULT = re.compile(r'^Default: "(.*)"', re.MULTILINE | re.DOTALL)


def write_demo(folder: Path) -> None:
    """Write the demo data as `{train,dev,eval}/<lang>.txt`, with its sources in credits.json."""
    splits = _splits()
    with atomic_folder(folder, "credits.json") as scratch:
        for split, languages in splits.items():
            for language, lines in languages.items():
                text = "".join(line + "\n" for line in lines)
                write_atomic(scratch / split / f"{language}.txt", text.encode())
        versions = {name: distribution(name).version for name in PACKAGES}
        write_atomic(scratch / "credits.json", readable_json({"translators of": versions}))


def demo_languages(split: str) -> list[str]:
    """Return the languages of the demo's `train`, `dev` or `eval` split.

    For `train` this takes seconds, since it reads every gettext catalogue.
    """
    return sorted(_splits()[split] if split == "train" else PARALLEL_LANGUAGES)


def _splits() -> dict[str, dict[str, list[str]]]:
    """Return the demo's lines, by split and then by language.

    The `dev` and `eval` segments are left out of every language's training text.
    """
    texts = _translations()
    shared = [
        english
        for english in texts["en"]
        if len(english.split()) >= FEWEST_WORDS
        and all(english in texts[language] for language in PARALLEL_LANGUAGES)
    ]
    shared.sort(key=digest)
    held_out = {
        "dev": shared[:DEV_SEGMENTS],
        "eval": shared[DEV_SEGMENTS : DEV_SEGMENTS + EVAL_SEGMENTS],
    }
    unseen = {*held_out["dev"], *held_out["eval"]}
    splits = {
        split: {name: [texts[name][key] for key in segments] for name in PARALLEL_LANGUAGES}
        for split, segments in held_out.items()
    }
    train = {}
    for language, entries in texts.items():
        lines = {text for english, text in entries.items() if english not in unseen}
        lines -= {entries.get(english) for english in unseen}
        if len(lines) >= FEWEST_LINES:
            train[language] = sorted(lines)
    return splits | {"train": train}


def _translations() -> dict[str, dict[str, str]]:
    """Return the translations, by language and then by English segment."""
    texts: dict[str, dict[str, str]] = defaultdict(dict)
    for path in _catalogues():
        locale = path.parents[1].name
        language = _SAME_LANGUAGE.get(locale, locale)
        if not language.isalpha() and language not in _SAME_LANGUAGE.values():
            continue  # regional variants mostly repeat their language
        if language == "en":
            continue
        for entry in polib.pofile(str(path)).translated_entries():  # leaves out fuzzy ones
            default = _DEFAULT.search(entry.comment)  # Plone's msgid is often only a key
            english = _plain(default[1] if default else entry.msgid)
            text = _plain(entry.msgstr or entry.msgstr_plural.get(0, ""))
            if english and text and text != english:
                texts[language].setdefault(english, text)
                texts["en"][english] = english
    return texts


def _catalogues() -> Iterator[Path]:
    for package, folder in PACKAGES.items():
        try:
            root = Path(str(distribution(package).locate_file(folder)))
        except PackageNotFoundError:
            raise TokgateError(
                f"builtin: demo needs the {package} package: install tokgate with its `demo` "
                "extra, or run `pip install 'django==5.2.*' plone.app.locales`"
            ) from None
        # Plone's front page is whole HTML pages, not segments, and some of its files do not parse.
        yield from sorted(p for p in root.rglob("LC_MESSAGES/*.po") if p.stem != "plonefrontpage")


@cache  # each English segment comes back in every language
def _plain(text: str) -> str:
    text = " ".join(html.unescape(_NOT_TEXT.sub("", text)).split())
    return text if any(map(str.isalpha, text)) else ""

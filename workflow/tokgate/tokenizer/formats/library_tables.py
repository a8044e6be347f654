"""The Unicode tables of the installed `tokenizers`, which the compiled encoder has to agree with.

The library has no function that gives them, so they are read from how it treats all the characters.
That takes a few seconds, once for each version.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokgate.kernels import normal_form
from tokgate.kernels.classes import (
    CLASSES,
    CODE_POINTS,
    DEEPSEEK_CLASSES,
    DIGIT,
    NUMBER,
    Table,
    for_split,
    stored_table,
    with_other,
)
from tokgate.kernels.splits import DEEPSEEK, Split
from tokgate.storage.serialization import file_sha256
from tokgate.tokenizer.formats.backend import Backend
from tokgate.tokenizer.formats.byte_level import ALIASES, BYTE_ORDER
from tokgate.tokenizer.formats.components import bpe_document, byte_level_step, split_step
from tokgate.tokenizer.formats.known_splits import SINGLE_DIGITS

_CODES = np.r_[:0xD800, 0xE000:CODE_POINTS].astype("<u4")
_BYTES = np.array(BYTE_ORDER, np.uint8)
_VERSION = f"tokenizers-{tokenizers.__version__}-{file_sha256(Path(__file__))[:8]}"
LAST_NORMALISED = 0x2FFFF  # no later character has a decomposition or is a combining mark
LOWEST_MARK, HIGHEST_MARK = "\u0334", "\u0345"  # the first and the last in the canonical order


@cache
def library_classes(split: Split, digits_step: bool) -> Table:
    """Return the class flags of every code point, for scanning with `split`."""
    if split.pattern == DEEPSEEK:
        return stored_table(f"{_VERSION}-deepseek", lambda: _members(DEEPSEEK_CLASSES))

    def build() -> Table:
        table = _members(CLASSES)
        digits = _split_off_as_digits(_CODES[1:0x20000]) if digits_step else table & NUMBER != 0
        table[digits] |= DIGIT
        return with_other(table)

    return for_split(stored_table(f"{_VERSION}-{int(digits_step)}", build), split)


def _members(classes: Mapping[int, str]) -> Table:
    table = np.zeros(CODE_POINTS, np.uint8)
    for flag, members in classes.items():
        only_members = _probe(split_step(f"[^{members}]+", "Removed"), [])
        for part in np.array_split(_CODES, 64):
            kept = _BYTES[only_members.encode(part.tobytes().decode("utf-32-le"))].tobytes()
            table[np.frombuffer(kept.decode().encode("utf-32-le"), "<u4")] |= flag
    return table


def _split_off_as_digits(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the characters that the Digits step isolates, so that no NUL after one merges."""
    nul = BYTE_ORDER.index(0)
    merges = [(alias, ALIASES[nul]) for alias in ALIASES if alias != ALIASES[nul]]
    probe = _probe(SINGLE_DIGITS, merges)
    ids = probe.encode("".join(f"{chr(code)}\0" for code in codes.tolist()))
    return codes.compress(ids[(ids == nul) | (ids >= len(ALIASES))] == nul)


def _probe(step: dict[str, Any], merges: Sequence[tuple[str, str]]) -> Backend:
    both = {"type": "Sequence", "pretokenizers": [step, byte_level_step()]}
    return Backend(bpe_document([], merges, "none") | {"pre_tokenizer": both}, "tokenizers")


@cache
def _normalizer(form: str) -> Backend:
    return Backend(bpe_document([], [], "none") | {"normalizer": {"type": form}}, "tokenizers")


def normalized(form: str, texts: Iterable[str]) -> list[str]:
    """Return texts in the library's NFC or NFD. None may contain a NUL and then a newline."""
    ids = _normalizer(form).encode("".join(f"{text}\0\n" for text in texts))
    return _BYTES[ids].tobytes().decode().split("\0\n")[:-1]


@cache
def nfc_properties() -> NDArray[np.uint16]:
    """Return the flags and ranks that `kernels.normal_form` describes, for every code point."""
    return stored_table(f"{_VERSION}-nfc", lambda: _nfc_properties().view(np.uint8)).view(np.uint16)


def _nfc_properties() -> NDArray[np.uint16]:
    table = np.zeros(CODE_POINTS, np.uint16)
    characters = [*map(chr, _CODES[(_CODES >= 0x80) & (_CODES <= LAST_NORMALISED)].tolist())]
    parts = dict(zip(characters, normalized("NFD", characters), strict=True))
    simple = [char for char in characters if parts[char] == char]
    complex_ = [char for char in characters if parts[char] != char]
    for char, composed in zip(complex_, normalized("NFC", complex_), strict=True):
        table[ord(char)] |= normal_form.DECOMPOSES | normal_form.CHANGES * (composed != char)
        if composed == char:
            table[ord(parts[char][0])] |= normal_form.FIRST
            table[[*map(ord, parts[char][1:])]] |= normal_form.SECOND
    for char in complex_:
        table[ord(char)] |= table[ord(parts[char][0])] & normal_form.SECOND
    # The two marks around a character change places only if it is a combining mark as well.
    probes = normalized("NFD", (HIGHEST_MARK + char + LOWEST_MARK for char in simple))
    marks = [char for char, probe in zip(simple, probes, strict=True) if probe[0] != HIGHEST_MARK]
    [in_order] = normalized("NFD", ["".join(marks)])
    table[[*map(ord, in_order)]] |= normal_form.RANK * np.arange(1, len(marks) + 1, dtype=np.uint16)
    return table

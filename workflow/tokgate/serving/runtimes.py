"""The programs that can serve a tokenizer: which of them give its ids, and how to run each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError, abbreviated, describe
from tokgate.runtime.libraries import require_installed
from tokgate.serving.differences import KnownDifference, of_any_runtime, of_transformers
from tokgate.serving.llama_cpp import LlamaCpp
from tokgate.serving.routes import USE_QWEN35
from tokgate.serving.verification import Runtime
from tokgate.serving.vocabulary import GgufVocabulary
from tokgate.settings.stages import RUNTIMES
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.export import tiktoken_files
from tokgate.tokenizer.exporting.transformers import transformers_files
from tokgate.tokenizer.importing.ranks import tiktoken_arguments
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import is_rank_file


def runtime_rows(tokenizer: Tokenizer, sentences: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    """Yield a row for each runtime, which says whether an export gives the same ids there.

    A known difference is only noted, unless it concerns one of the `sentences`, which are given by
    language. No runtime is started, so the rows do not depend on what is installed.
    """
    for runtime in RUNTIMES:
        try:
            route, known = _exact_export(tokenizer, runtime)
            _require_absent(known, sentences)
        except TokgateError as error:
            yield {"runtime": runtime, "exact": False, "note": describe(error)}
            continue
        kinds = ", and for ".join(each.description for each in known)
        note = f"the ids may differ for {kinds}" if kinds else None
        yield {"runtime": runtime, "exact": True, "route": route, "note": note}


def _require_absent(
    known: Sequence[KnownDifference], sentences: Mapping[str, Sequence[str]]
) -> None:
    for each in known:
        if found := [name for name, texts in sentences.items() if any(map(each.applies, texts))]:
            raise TokgateError(f"the eval text in {abbreviated(found)} has {each.description}")


def _exact_export(tokenizer: Tokenizer, runtime: str) -> tuple[str | None, list[KnownDifference]]:
    """Return llama.cpp's route and the known differences, or raise `TokgateError` if inexact."""
    if runtime == "llama.cpp":
        vocabulary = GgufVocabulary(tokenizer)
        if vocabulary.route.why_unproven:
            raise TokgateError(f"{vocabulary.route.why_unproven}; {USE_QWEN35}")
        vocabulary.metadata(vocabulary.frame(None))
        return vocabulary.route.name, vocabulary.differences
    if runtime == "transformers":
        transformers_files(tokenizer, "none")
        return None, list(of_transformers(tokenizer))
    if not is_rank_file(tokenizer.stored.model):
        tiktoken_files(tokenizer)
        if unreachable := tokenizer.unreachable_ids():
            raise TokgateError(
                f"tiktoken looks up whole words, so it would produce {len(unreachable):,} pieces "
                "that this tokenizer's merges never do"
            )
    return None, []


def known_differences(tokenizer: Tokenizer, runtime: str) -> list[KnownDifference]:
    """Return the kinds of text for which even a correct export may give other ids in a runtime."""
    with suppress(TokgateError):  # tokgate cannot export it, but someone else may have
        if runtime == "llama.cpp":
            return GgufVocabulary(tokenizer).differences
        if runtime == "transformers":
            return list(of_transformers(tokenizer))
    return list(of_any_runtime(tokenizer))


def open_runtime(path: Path, tokenizer: Tokenizer) -> Runtime:
    """Load a GGUF file, a transformers folder or tiktoken ranks in the program that it is for."""
    if path.is_dir():
        return Transformers(path)
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"GGUF"):
        return LlamaCpp(path, tokenizer)
    if is_rank_file(start):
        return Tiktoken(path)
    raise TokgateError(
        f"--against: {path} is not a GGUF file, a transformers folder or a tiktoken rank file"
    )


class Transformers:
    """transformers' `AutoTokenizer` with one folder. The folder's own code is never run."""

    name = "transformers"

    def __init__(self, folder: Path) -> None:
        require_installed("transformers", "reading a folder as transformers does", "transformers")
        from transformers import AutoTokenizer

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # its errors share no narrower base class
            raise TokgateError(f"transformers cannot load {folder}: {describe(error)}") from None

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, with its special tokens recognised and none added."""
        return list(self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])

    def prompt_frame(self) -> list[int]:
        """Return the ids that transformers adds to a prompt."""
        return list(self._tokenizer("")["input_ids"])

    def pieces_from(self, first: int) -> int:
        """Return the number of ordinary pieces with an id of `first` or more."""
        ids = (
            set(self._tokenizer.get_vocab().values()) - self._tokenizer.added_tokens_decoder.keys()
        )
        return sum(index >= first for index in ids)


class Tiktoken:
    """tiktoken with one rank file, and the pattern and special tokens in the file beside it."""

    name = "tiktoken"

    def __init__(self, path: Path) -> None:
        require_installed("tiktoken", "reading ranks as tiktoken does", "tiktoken")
        from tiktoken import Encoding

        arguments = tiktoken_arguments(load(path).stored)
        self._encoding, self._ranks = Encoding(path.name, **arguments), arguments["mergeable_ranks"]

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, with its special tokens recognised."""
        return [self._encoding.encode(text, allowed_special="all") for text in texts]

    def prompt_frame(self) -> None:
        """Return None, since tiktoken leaves BOS and EOS to its caller."""

    def pieces_from(self, first: int) -> int:
        """Return the number of ordinary pieces with an id of `first` or more."""
        return sum(rank >= first for rank in self._ranks.values())

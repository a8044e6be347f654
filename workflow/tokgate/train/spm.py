"""Run SentencePiece's trainer, explain its errors, and turn a model into a tokenizer's files."""

import io
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sentencepiece

from tokgate.errors import TokgateError
from tokgate.runtime.progress import Progress, heartbeat, log
from tokgate.text.documents import no_text, training_lines
from tokgate.text.files import TextFile
from tokgate.tokenizer.formats.spm import SentencePieceTokenizer, parse_model, vocab_listing
from tokgate.tokenizer.stored import MAPPING, Roles, TokenizerFiles, mapping_file

RESERVED = "▅"  # SentencePiece skips any line that holds this, without failing
TRAINER = {"name": "sentencepiece", "version": sentencepiece.__version__}


def model_files(
    model: Any, meta: Mapping[str, Any], roles: Roles | None = None
) -> dict[str, bytes]:
    """Return the files of a tokenizer's folder for a SentencePiece `ModelProto`, by file name.

    `roles` gives the ids of tokens such as BOS and EOS, which are otherwise found by their text.
    """
    files = {"sp.model": model.SerializeToString(), "sp.vocab": vocab_listing(model)}
    files[MAPPING] = mapping_file(roles or {})
    tokenizer = SentencePieceTokenizer(TokenizerFiles(files, "sp.model", "the new model"))
    return files | tokenizer.metadata_files(**{"trainer": TRAINER, **meta})


def run_trainer(files: Sequence[TextFile], seed: int, options: dict[str, Any]) -> Any:
    """Train a model with `sentencepiece` and these trainer `options`, and return its `ModelProto`.

    The lines are passed through an iterator, because the model would otherwise store the files'
    paths.
    """
    failures: list[BaseException] = []

    def sentences() -> Iterator[str]:
        progress = Progress("reading", "lines")
        empty = True
        try:
            for lines in training_lines(files):
                progress.advance(len(lines))
                empty = empty and not lines
                yield from (line.replace(RESERVED, " ") for line in lines)
            if empty:
                raise no_text(files)
        except BaseException as error:  # SentencePiece would reword it, or train on partial text
            failures.append(error)
            raise

    defaults = {
        "input_sentence_size": 10_000_000,
        "shuffle_input_sentence": True,
        "minloglevel": 2,
    }
    _warn_of_ignored(options)
    written = io.BytesIO()
    sentencepiece.set_random_generator_seed(seed)
    try:
        with heartbeat("SentencePiece is training"):
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=sentences(), model_writer=written, **defaults | options
            )
    except (RuntimeError, ValueError, OSError) as error:
        failures.append(_explained(str(error), options["vocab_size"]))
    if failures:
        raise failures[0]
    return parse_model(written.getvalue(), "the trained model")


def _warn_of_ignored(options: Mapping[str, Any]) -> None:
    """Log SentencePiece's warnings about the options, such as that it ignores one.

    It prints them only to standard error, so it is started once without text while that is
    captured.
    """
    with tempfile.TemporaryFile() as said:
        terminal = os.dup(2)
        os.dup2(said.fileno(), 2)
        try:
            with suppress(RuntimeError, ValueError, OSError):  # it fails for lack of text
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=iter(()),
                    model_writer=io.BytesIO(),
                    **{**options, "minloglevel": 1},
                )
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        said.seek(0)
        for warning in re.findall(
            r"(?m)^W\d.*?\] (?:--)?(.*)", said.read().decode(errors="replace")
        ):
            log.warning("options: SentencePiece says: %s", warning)


class AlphabetTooLargeError(TokgateError):
    """The vocabulary cannot hold the text's alphabet. `smallest` is the least size that can."""

    def __init__(self, size: int, smallest: int) -> None:
        super().__init__(
            f"vocab_size {size} is too small for this text's alphabet: the smallest size that "
            f"works is {smallest}"
        )
        self.smallest = smallest


def too_little_text(size: int, largest: int, cause: str = "") -> TokgateError:
    """Return the error for a vocabulary size that the text has too few pieces to fill."""
    return TokgateError(
        f"vocab_size {size} is too large for this amount of text: the largest size that works is "
        f"{largest}{cause}"
    )


def _explained(message: str, size: int) -> TokgateError:
    if most := re.search(r"too high.*<= (\d+)", message):
        return too_little_text(size, int(most[1]))
    if least := re.search(r"smaller than required_chars. \d+ vs (\d+)", message):
        return AlphabetTooLargeError(size, int(least[1]))
    return TokgateError(f"SentencePiece refused the text or its `options`: {message}")

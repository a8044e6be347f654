"""Exporting a tokenizer, or a whole model, as a GGUF file that is checked with llama.cpp."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokgate.errors import TokgateError
from tokgate.runtime.libraries import require_installed
from tokgate.runtime.progress import heartbeat, log
from tokgate.serving import gguf_writing
from tokgate.serving.llama_cpp import INSTALL, LlamaCpp, is_installed
from tokgate.serving.routes import USE_QWEN35
from tokgate.serving.verification import built_in_texts, compare
from tokgate.serving.vocabulary import GgufVocabulary
from tokgate.settings.stages import Markers
from tokgate.storage.atomic import atomic_file
from tokgate.tokenizer.base import BosEos, Tokenizer
from tokgate.tokenizer.bos_eos import show_frame
from tokgate.tokenizer.exporting.stop_tokens import GENERATION_CONFIG, generation_settings, stop_ids
from tokgate.tokenizer.importing.hub import locate, locate_model
from tokgate.tokenizer.stored import MODEL_CONFIG


def export_gguf(
    tokenizer: Tokenizer, source: str, path: Path, markers: Markers | None, converter: Path | None
) -> None:
    """Write the tokenizer to a GGUF file, and with `converter` the weights in `source` as well.

    If llama-tokenize is installed, the file appears only after that has given the tokenizer's ids.
    """
    vocabulary = GgufVocabulary(tokenizer)
    if vocabulary.route.why_unproven and not is_installed():
        raise TokgateError(
            f"only llama-tokenize can confirm this tokenizer's ids, because "
            f"{vocabulary.route.why_unproven}; {USE_QWEN35}, or else {INSTALL}"
        )
    frame = vocabulary.frame(markers)
    folder, _ = locate(source, also=[GENERATION_CONFIG], revision=tokenizer.stored.revision)
    keys = vocabulary.metadata(frame, stop_ids(generation_settings(folder)))
    if converter:
        _require_model(source, converter)
    require_installed("gguf", "a GGUF export", "gguf")
    with atomic_file(path) as scratch:
        if not converter or vocabulary.route.why_unproven:  # check it before the slow conversion
            gguf_writing.write_vocabulary(keys, scratch)
            _check(vocabulary, scratch)
        if converter:
            _convert(keys, source, tokenizer.stored.revision, converter, scratch)
            _check(vocabulary, scratch)
    log.info(
        "llama.cpp will tokenize this as `%s`, and encode each prompt as %s",
        vocabulary.route.name,
        show_frame(tokenizer, frame),
    )
    if not is_installed():
        log.warning("the file was not checked; %s, and run `tokgate verify`", INSTALL)
    elif vocabulary.route.why_unproven:
        log.warning(
            "the installed llama.cpp gave the same ids on the built-in texts, but %s; run "
            "`tokgate verify` on your own text, with the version that will serve the model",
            vocabulary.route.why_unproven,
        )
    for difference in vocabulary.differences:
        log.warning("llama.cpp's ids may differ for %s", difference.description)
    _warn_of_unwanted_tokens(tokenizer, frame)


def _require_model(source: str, converter: Path) -> None:
    if not converter.is_file() or converter.suffix != ".py":
        raise TokgateError(f"--converter: {converter} is not llama.cpp's convert_hf_to_gguf.py")
    if not (locate(source)[0] / MODEL_CONFIG).is_file():
        raise TokgateError(
            f"with --converter, --tokenizer must be a model's folder, but {source} has no "
            f"{MODEL_CONFIG}; first export the tokenizer into the model's folder, with "
            "--format transformers"
        )
    for library in "torch", "transformers":
        require_installed(library, "llama.cpp's converter", "torch transformers")


def _convert(
    keys: dict[str, Any], source: str, revision: str | None, converter: Path, path: Path
) -> None:
    with TemporaryDirectory() as scratch, heartbeat("converting the weights"):
        folder, _ = locate_model(source, revision=revision)
        keys_file = Path(scratch, "keys.json")
        keys_file.write_text(json.dumps(keys))
        command = [sys.executable, "-m", gguf_writing.__name__, keys_file, converter.resolve()]
        command += [folder.resolve(), "--outfile", path]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")  # type: ignore[arg-type]
    if result.returncode:
        last_lines = result.stderr.strip().splitlines()[-1:]
        raise TokgateError(f"llama.cpp's converter cannot convert {source}: {''.join(last_lines)}")


def _check(vocabulary: GgufVocabulary, path: Path) -> None:
    """Raise `TokgateError` if llama.cpp is installed and gives other ids for a built-in text."""
    if not is_installed():
        return
    tokenizer = vocabulary.tokenizer
    texts = built_in_texts(tokenizer, vocabulary.differences)
    for agreement in compare(tokenizer, LlamaCpp(path, tokenizer), texts, threads=1):
        if agreement.first_difference:
            raise TokgateError(
                f"the installed llama.cpp gives other ids for this tokenizer, as "
                f"`{vocabulary.route.name}`, so nothing was written: "
                f"{'; '.join(agreement.first_difference.lines(tokenizer, 'llama.cpp'))}"
                + (f"; {USE_QWEN35}" if vocabulary.route.pre != "qwen35" else "")
            )


def _warn_of_unwanted_tokens(tokenizer: Tokenizer, frame: BosEos) -> None:
    """Warn if llama.cpp would add EOS to prompts, or a BOS that the chat template leaves out."""
    if frame.after:
        log.warning(
            "llama.cpp will end each prompt with EOS, which a causal model treats as finished; "
            "for such a model, export with --markers bos"
        )
    with suppress(TokgateError):  # there is no template, or it needs another conversation
        ids = tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], True, True)
        if ids[: len(frame.before)] != frame.before:
            log.warning(
                "llama.cpp will start chat prompts with BOS, although the chat template does not; "
                "for a chat model, export with --markers none"
            )

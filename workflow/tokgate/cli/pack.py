"""The `pack` and `roundtrip` commands, which write shards and verify them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tokgate.cli.options import (
    AllowedSpecial,
    Paths,
    Threads,
    TokenizerPath,
    TracingFlags,
    allowed,
    thread_count,
)
from tokgate.cli.settings_flags import given, settings_flags
from tokgate.pack.files import check_files, pack_files
from tokgate.pack.formats.manifest import read_manifest
from tokgate.settings.fields import from_flags
from tokgate.settings.stages import DEFAULT_SEED, Packing
from tokgate.steps.sources import warn_of_repeats
from tokgate.storage.outputs import claimed
from tokgate.tokenizer.bos_eos import show_frame
from tokgate.tokenizer.loading import files_read, load

Flags: Any = settings_flags({"pack": Packing})


def pack(
    *,
    tokenizer: TokenizerPath,
    input: Paths,
    output: Path,
    flags: Flags = Flags(),
    allowed_special: AllowedSpecial = None,
    seed: int = DEFAULT_SEED,
    threads: Threads = None,
    reading: TracingFlags = TracingFlags(),
) -> None:
    """Tokenize documents or conversations into binary shards.

    After an interruption, run the same command again to resume.

    Args:
        input: The files of documents. In plain text, each line is a document.
        output: The folder for the shards and their manifest.
        seed: The seed for choosing the holdout and for shuffling each shard.
    """
    settings = from_flags(Packing, allowed_special=allowed(allowed_special), **given(flags))
    reading.require_used(input)
    loaded = load(tokenizer)
    with claimed([output], [*files_read(tokenizer), *input]):
        files = reading.files(input, read_once=True)
        warn_of_repeats([replace(file, language="") for file in files])  # all go to one folder
        pack_files(loaded, files, settings, seed, output, thread_count(threads))
        done = read_manifest(output)
    print(
        f"{output}: {done.documents:,} documents, {done.tokens:,} {done.dtype} tokens, "
        f"{len(done.shards)} shard(s)"
    )
    if not done.chat:
        print(f"each document is {show_frame(loaded, done.frame)}")
    elif done.tokens:
        print(f"{done.trained_share:.1%} of the tokens are trained on")


def roundtrip(
    *,
    tokenizer: TokenizerPath,
    input: Paths,
    shards: Path | None = None,
    exact: bool = False,
    deep: bool = False,
    chat: bool = False,
    template_arguments: str | None = None,
    ignore_keys: list[str] | None = None,
    allowed_special: AllowedSpecial = None,
    threads: Threads = None,
    reading: TracingFlags = TracingFlags(),
) -> int:
    """Check that shards decode back to their source text.

    The exit status is 1 if a shard is damaged, if a document differs by more than the
    tokenizer's own normalisation, or if its ids are not those that the tokenizer gives.

    Args:
        input: The source files, in the order in which they were given to `tokgate pack`.
        shards: The folder of shards to check. Default: pack the input into a temporary folder.
        exact: Also fail if the tokenizer's own normalisation changes a document.
        deep: Encode every document again with `tokenizers` or `sentencepiece`, not just a sample.
        chat: Read the input as conversations. With --shards, their manifest decides that.
        template_arguments: As for `tokgate pack`. With --shards, their manifest has them.
        ignore_keys: As for `tokgate pack`. With --shards, their manifest has them.
    """
    reading.require_used(input)
    loaded, files, threads = load(tokenizer), reading.files(input), thread_count(threads)
    of_chat: dict[str, Any] = {
        "template_arguments": template_arguments or {},
        "ignore_keys": ignore_keys or [],
    }
    is_chat = chat or bool(shards and any(of_chat.values()))
    settings = from_flags(
        Packing, dtype="auto", allowed_special=allowed(allowed_special), chat=is_chat, **of_chat
    )
    result = check_files(loaded, files, shards, settings, threads, deep)
    print(
        f"{result.documents:,} documents, {result.tokens:,} tokens: {result.exact:,} exact, "
        f"{result.view_equal:,} view_equal, {result.ids_stable:,} ids_stable"
    )
    if result.reencoded < result.ids_stable:
        print(f"ids_stable was tested on a sample of {result.reencoded:,}; --deep tests them all")
    for label, text in ("fault", result.fault), ("first difference", result.first_difference):
        if text:
            print(f"{label}: {text}")
    passed = result.passed and (result.exact == result.documents or not exact)
    print("roundtrip passed" if passed else "roundtrip FAILED")
    return 0 if passed else 1

"""The `export` and `verify` commands, which hand a tokenizer over to other programs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tokgate.cli.options import OptionalPaths, ReadingFlags, Threads, TokenizerPath, thread_count
from tokgate.errors import TokgateError
from tokgate.report.agreement import print_agreements
from tokgate.runtime.progress import log
from tokgate.serving.gguf_export import export_gguf
from tokgate.serving.runtimes import known_differences, open_runtime
from tokgate.serving.verification import built_in_texts, compare
from tokgate.settings.stages import Markers
from tokgate.storage.outputs import claimed
from tokgate.text.documents import no_text, read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.exporting.export import export as write
from tokgate.tokenizer.exporting.transformers import added_to_prompts
from tokgate.tokenizer.loading import files_read, load


def export(
    *,
    tokenizer: TokenizerPath,
    format: Literal["transformers", "gguf", "tiktoken", "regex-bpe"],
    output: Path,
    renumber: bool = False,
    markers: Markers | None = None,
    converter: Path | None = None,
) -> None:
    """Convert a tokenizer for transformers, llama.cpp or tiktoken.

    Args:
        format: The format to write. gguf is for llama.cpp. tiktoken and regex-bpe (minbpe-style
            JSON) need byte-level BPE.
        output: A folder for transformers, and a file for the other formats.
        renumber: For regex-bpe: renumber the ids as that format needs, and write the mapping too.
        markers: For transformers and gguf: which of BOS and EOS the tokenizer adds to a text.
            Default: bos, except that a pretrained tokenizer keeps its own behaviour.
        converter: For gguf: the path of llama.cpp's convert_hf_to_gguf.py, to convert the weights
            as well. --tokenizer is then the model's folder.
    """
    for flag, is_given, formats in [
        ("--markers", markers, ["transformers", "gguf"]),
        ("--renumber", renumber, ["regex-bpe"]),
        ("--converter", converter, ["gguf"]),
    ]:
        if is_given and format not in formats:
            raise TokgateError(f"{flag} can only be used with --format {' or '.join(formats)}")
    weights = Path(tokenizer).glob("*.safetensors")
    with claimed([output], [*files_read(tokenizer), *weights, converter]):
        if format == "gguf":
            export_gguf(load(tokenizer), tokenizer, output, markers, converter)
            print(output)
        else:
            print(*write(load(tokenizer), format, output, renumber, markers), sep="\n")


def verify(
    *,
    tokenizer: TokenizerPath,
    against: Path,
    input: OptionalPaths = None,
    threads: Threads = None,
    reading: ReadingFlags = ReadingFlags(),
) -> int:
    """Check that llama.cpp, transformers or tiktoken gives a tokenizer's ids.

    The other program encodes your text and some built-in texts. Any difference gives exit status 1.

    Args:
        against: A GGUF file, a transformers folder or a tiktoken rank file, whoever made it.
        input: Your own text to compare on, such as a sample of each language and of code.
    """
    reading.require_used(input)
    files, loaded = reading.files(input or [], read_once=True), load(tokenizer)
    runtime = open_runtime(against, loaded)
    known = known_differences(loaded, runtime.name)
    sources = {file.path: _documents(file) for file in files} | built_in_texts(loaded, known)
    agreements = compare(loaded, runtime, sources, thread_count(threads))
    own, added = added_to_prompts(loaded), runtime.prompt_frame()
    if own and added is not None and added != [*own.before, *own.after]:
        log.warning(
            f"{runtime.name} adds the ids {added} to each prompt, but the tokenizer's own files "
            f"add {[*own.before, *own.after]}"
        )
    extra = runtime.pieces_from(loaded.vocab_size)
    return 0 if print_agreements(loaded, runtime.name, agreements, known, extra) else 1


def _documents(file: TextFile) -> Iterator[str]:
    is_empty = True
    for texts in read_documents([file]):
        is_empty = False
        yield from texts
    if is_empty:
        raise no_text([file])

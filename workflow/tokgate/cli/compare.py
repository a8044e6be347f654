"""The `compare` command, which measures existing tokenizers without a config."""

import re
from dataclasses import replace
from pathlib import Path

from tokgate.analysis import comparison
from tokgate.cli.options import ReadingFlags, Threads, input_paths, thread_count
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_domains, print_tables
from tokgate.settings.fields import from_flags
from tokgate.settings.source import Source
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import claimed, require_folder, require_writable
from tokgate.storage.schemas import SCHEMAS
from tokgate.storage.tables import write_table, written_columns
from tokgate.text.documents import read_domain
from tokgate.text.files import by_language, local_paths, name_stem
from tokgate.tokenizer.loading import files_read

FEWEST_COLUMNS = 4  # no release of tokgate has written a table with fewer


def compare(
    *,
    tokenizer: list[str],
    parallel: str | None = None,
    domain: list[str] | None = None,
    languages: list[str] | None = None,
    output: Path | None = None,
    threads: Threads = None,
    reading: ReadingFlags = ReadingFlags(),
) -> None:
    """Compare existing tokenizers on your text, without a config.

    Args:
        tokenizer: Folders, files or names on the Hugging Face Hub, such as openai-community/gpt2.
            The first is the baseline that the others are compared with.
        parallel: The parallel text, as a path with {lang} in it, such as 'eval/{lang}.txt'.
        domain: Files of text that is not parallel, such as code: PATH or NAME=PATH. A plain
            text file counts as one document.
        languages: The languages to measure. Parity is relative to the first. Default: all that
            --parallel matches, with English first.
        output: A folder for the Parquet tables and report.html.
    """
    if parallel is None and (languages or not domain):
        raise TokgateError("give --parallel or --domain; --languages needs --parallel")
    if parallel is not None and "{lang}" not in parallel:
        raise TokgateError(
            f"--parallel needs {{lang}} in it, as in 'eval/{{lang}}.txt': {parallel}"
        )
    if output:
        require_folder(output)
        if (output / "provenance.json").exists():
            raise TokgateError(f"{output} holds a workflow's results; give another folder")
    named = [(name, path) for name, word in map(_named, domain or []) for path in input_paths(word)]
    texts = [*(path for _, path in named), *(local_paths(parallel) if parallel else [])]
    reading.require_used(texts, filter(None, [parallel]))
    files = [replace(f, language=name) for name, path in named for f in reading.files([path])]
    domains = {name: read_domain(own) for name, own in by_language(files).items()}
    threads = thread_count(threads)
    if parallel is None:
        tables = comparison.compare_domains(tokenizer, domains)
    else:
        source = from_flags(Source, path=parallel, **reading.reading().model_dump())
        sentences = comparison.read_parallel(source, languages or [], threads)
        tables = comparison.compare(tokenizer, sentences, domains, threads)
    if output:
        from tokgate.report.page import PAGE, write_page

        if parallel is None and (output / PAGE).exists():
            raise TokgateError(f"{output} holds a comparison on parallel text; give another folder")
        inputs = [*map(Path, texts), *(path for each in tokenizer for path in files_read(each))]
        with claimed([output], inputs), atomic_folder(output, PAGE, ()) as scratch:
            names = [*(f"{kind}.parquet" for kind in tables), *([PAGE] if parallel else [])]
            require_writable(output, [name for name in names if _is_ours(output / name)], names)
            for kind, rows in tables.items():
                write_table(scratch / f"{kind}.parquet", kind, rows)
            if parallel:
                write_page(scratch.glob("*.parquet"), scratch / PAGE)
    if parallel:
        print_tables(tables, every_language=True)
    else:
        print_domains(tables["domains"])


def _is_ours(path: Path) -> bool:
    """Return whether `compare` wrote a file, judging by its contents, since it keeps no list."""
    if path.suffix == ".html":
        return path.is_file() and b"<title>tokgate report</title>" in path.read_bytes()
    columns, ours = written_columns(path), SCHEMAS[path.stem].names
    if columns == ours:
        return True
    # An older release wrote fewer columns, and always a report beside them.
    is_older = len(columns) >= FEWEST_COLUMNS and columns == ours[: len(columns)]
    return is_older and _is_ours(path.with_name("report.html"))


def _named(word: str) -> tuple[str, str]:
    """Parse a `--domain` value, PATH or NAME=PATH, into the domain's name and the path."""
    if url := re.fullmatch(r"(?:([^=:]*)=)?([^=]*://.*)", word):  # a URL may contain `=` itself
        name, path = url.groups()
    else:
        name, _, path = ("", "", word) if Path(word).exists() else word.rpartition("=")
    return name or name_stem(path), path

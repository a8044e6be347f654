"""compare."""

from pathlib import Path

from tokgate.analysis import comparison
from tokgate.atomic import require_folder, whole_folder
from tokgate.cli.options import DEFAULT_READING, ReadingFlags, Threads, thread_count
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_domains, print_tables
from tokgate.settings.fields import from_flags
from tokgate.settings.source import Source
from tokgate.tables import write_table
from tokgate.text.domains import read_domain
from tokgate.text.files import by_language, local_file


def compare(
    *,
    tokenizer: list[str],
    parallel: str | None = None,
    domain: list[str] | None = None,
    languages: list[str] | None = None,
    output: Path | None = None,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Measure any tokenizers on parallel text or other text, without a config.

    Args:
        tokenizer: Folders, files or hub names such as openai-community/gpt2. The first is the
            baseline of the contrasts.
        parallel: A path with {lang} in it, such as 'eval/{lang}.txt'.
        domain: Files of text that is not parallel, such as code: PATH or NAME=PATH. A plain
            file is one document.
        languages: The first is the anchor. Default: all that there are, English first.
        output: A folder for the Parquet tables and report.html.
    """
    if parallel is None and (languages or not domain):
        raise TokgateError("give --parallel, or --domain without --languages")
    if parallel is not None and "{lang}" not in parallel:
        raise TokgateError(
            f"--parallel needs {{lang}} in it, as in 'eval/{{lang}}.txt': {parallel}"
        )
    if output:
        require_folder(output)
        if (output / "provenance.json").exists():
            raise TokgateError(f"{output} holds a workflow's results; give another folder")
    domains, threads = _domains(domain or [], reading), thread_count(threads)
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
        with whole_folder(output, PAGE, ()) as scratch:
            for kind, rows in tables.items():
                write_table(scratch / f"{kind}.parquet", kind, rows)
            if parallel:
                write_page(scratch.glob("*.parquet"), scratch / PAGE)
    if parallel:
        print_tables(tables, every_language=True)
    else:
        print_domains(tables["domains"])


def _domains(words: list[str], reading: ReadingFlags) -> dict[str, list[str]]:
    """Files with the same name are one domain."""
    files = []
    for word in words:
        name, _, path = ("", "", word) if Path(word).exists() else word.rpartition("=")
        files.append(local_file(path, reading.reading(), name))
    return {name: read_domain(own) for name, own in by_language(files).items()}

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sampletext import write_lines
from tokgate import TokgateError
from tokgate.settings.source import Reading, Source
from tokgate.steps import sources
from tokgate.storage.tables import read_table
from tokgate.text import streams
from tokgate.text.buffers import counted_batches
from tokgate.text.conversations import read_conversations
from tokgate.text.documents import read_documents, split_long_line
from tokgate.text.files import local_file, local_files
from tokgate.text.parallel import align, read_sides
from tokgate.text.streams import zstd
from tokgate.text.tracing import Tracer
from trainers import plain

DOCUMENTS = ['naïve, "quoted"', " two\u2028lines\x0cin one\x85 ", "a\rb", "中文"]
TEXT = "".join(text + "\n" for text in DOCUMENTS)
JSONL = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)
CSV = "n,text\n" + "".join('1,"' + text.replace('"', '""') + '"\n' for text in DOCUMENTS)
COMPRESSORS = {"gz": gzip, "xz": lzma, "bz2": bz2, "zst": zstd}


def read(tmp_path, name, data, **reading):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    file = local_file(tmp_path / name, Reading(**reading), from_user=True)
    return [text for batch in read_documents([file]) for text in batch]


@pytest.fixture(params=[3, 2**20], ids=["tiny blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(("name", "clean"), [("a.txt", TEXT), ("a.jsonl", JSONL), ("a.csv", CSV)])
def test_files_as_people_save_them(tmp_path, any_blocks, name, clean):
    forms = [clean, clean.replace("\n", "\r\n"), "\ufeff" + clean, clean[:-1]]
    for form in [*forms, "\n" + clean.replace("\n", "\n \n\n")]:
        assert read(tmp_path, name, form) == DOCUMENTS
    assert read(tmp_path, name, clean.encode("utf-16"), encoding="utf-16") == DOCUMENTS
    for suffix, module in COMPRESSORS.items():
        assert (
            read(tmp_path, f"{name}.{suffix}".upper(), module.compress(clean.encode())) == DOCUMENTS
        )


def test_parquet_skips_nulls_and_keeps_newlines(tmp_path):
    pq.write_table(
        pa.table({"body": ["a\r\nb", None, "c"]}), tmp_path / "a.parquet", row_group_size=2
    )
    data = (tmp_path / "a.parquet").read_bytes()
    assert read(tmp_path, "b.PARQUET", data, field="body") == ["a\r\nb", "c"]
    with pytest.raises(TokgateError, match="no column 'text'"):
        read(tmp_path, "b.parquet", data)
    with pytest.raises(TokgateError, match="not a complete Parquet file"):
        read(tmp_path, "b.parquet", data[:-20], field="body")


def test_a_separator_makes_documents_that_keep_their_newlines(tmp_path, any_blocks):
    assert read(tmp_path, "a.txt", "a\r\nb\r\n\r\nc\r\n", separator="\n\n") == ["a\nb", "c"]
    assert read(tmp_path, "a.txt", "a\n<|e|>b<|e|>\n", separator="<|e|>") == ["a\n", "b"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "ok\nnaïve\n".encode("latin-1"), "a.txt, line 2: this is not utf-8.*`encoding`"),
        ("a.txt", "ok\n".encode("utf-16"), "a.txt, line 1: .*`encoding`"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', "a.jsonl, line 3: not valid JSON Lines"),
        ("a.jsonl", '{"body": "a"}', "line 1: no 'text' among the keys.*`field`"),
        ("a.jsonl", '{"text": 5}', "line 1: 'text' is int, not text"),
        ("a.jsonl", '"text"', "line 1: not a JSON object"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: 'text' contains the lone surrogate"),
        ("a.txt", "a\rb\r", "lines end in a bare carriage return"),
        ("a.csv", "id;text\n1;a\n", "a.csv, line 1: .*`delimiter`"),
        ("a.csv", "text\na, b\n", "line 2: the row has 2 cells, but the header has 1"),
        ("a.csv", 'text\nok\n"open\nmore\n', "line 3: malformed CSV"),
        *[
            (f"a.txt.{suffix}", module.compress(TEXT.encode() * 50)[:-9], "truncated or damaged")
            for suffix, module in COMPRESSORS.items()
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, any_blocks, name, data, message):
    with pytest.raises(TokgateError, match=message):
        read(tmp_path, name, data)


def test_a_space_after_each_delimiter_is_not_text(tmp_path):
    assert read(tmp_path, "a.csv", '\nid, text\n1, a\n2, " b, c"\n') == ["a", " b, c"]
    assert read(tmp_path, "a.csv", "id,text\n1, a\n") == [" a"]
    assert read(tmp_path, "a.csv", "text, id\n    pass, 1\n") == ["    pass"]


def test_options_for_odd_files(tmp_path):
    assert read(tmp_path, "a.csv", "id;text\n1;a, b\n", delimiter=";") == ["a, b"]
    assert read(tmp_path, "a.dat", "id\ttext\n1\ta, b\n", format="tsv") == ["a, b"]
    assert read(tmp_path, "a.jsonl", '{"text": 1}\n{\n{"text": "a"}', on_bad_record="skip") == ["a"]


@pytest.mark.parametrize("reading", [{}, {"separator": "|"}, {"format": "jsonl"}])
def test_an_endless_record_is_refused_before_it_is_read(tmp_path, monkeypatch, reading):
    monkeypatch.setattr(streams, "RECORD_LIMIT", 2**21)
    line = b"x\n" if reading.get("separator") else b"xx"
    with pytest.raises(TokgateError, match="line 1: a record is longer than the limit"):
        read(tmp_path, "a.txt", line * 2**22 + b"\xff", **reading)


def test_languages_come_from_paths(tmp_path):
    folder = tmp_path / 'it\'s $(a), "b"'
    for name in "deu/1.txt", "deu/2.txt", "sr@latn/1.txt", "und_x/1.txt", "nan/1.txt":
        write_lines(folder / name, ["a"])
    source = Source(path=f"{folder}/{{lang}}/*.txt", codes={"deu": "de"}, exclude="und_*")
    assert [file.language for file in local_files(source)] == ["de", "de", "nan", "sr@latn"]


@pytest.mark.parametrize("line", ["word " * 3000, "中" * 5000, "a" + "😀" * 3000])
def test_long_lines_are_cut_without_loss(line):
    parts = split_long_line(line)
    assert "".join(parts) == line
    assert all(len(part.encode()) <= 4000 for part in parts)
    assert " " not in line or all(part.startswith(" ") for part in parts[1:])


def aligned(tmp_path, suffix, **contents):
    for language, content in contents.items():
        (tmp_path / f"{language}.{suffix}").write_bytes(content.encode())
    return align(
        read_sides(plain(tmp_path / f"{name}.{suffix}") for name in contents), list(contents)
    )


def test_parallel_lines(tmp_path):
    found = aligned(tmp_path, "txt", en="a\u2028b\n\nc\x0c\n\n\n", de="\ufeffx\r\n\r\ny")
    assert found == {"en": ["a\u2028b", "c\x0c"], "de": ["x", "y"]}
    with pytest.raises(TokgateError, match=r"en\.txt has 2 lines, .*de\.txt has 1"):
        aligned(tmp_path, "txt", en="a\nb\n", de="x\n")
    with pytest.raises(TokgateError, match=r"de\.txt, line 1 is blank"):
        aligned(tmp_path, "txt", en="a\nb\n", de="\nx\n")


def test_parallel_ids(tmp_path):
    one, two = '{"id": 1, "text": "one"}\n', '{"id": 2, "text": "two"}\n'
    assert aligned(tmp_path, "jsonl", en=one + two, de=two + one)["de"] == ["one", "two"]
    with pytest.raises(TokgateError, match="id 2 is in only one of"):
        aligned(tmp_path, "jsonl", en=one + two, de=one)
    with pytest.raises(TokgateError, match=re.escape("de.jsonl, line 2: id 1 occurs twice")):
        aligned(tmp_path, "jsonl", en=one + two, de=one + one)


@pytest.mark.parametrize("name", ["a.jsonl-00000-of-00004", "a.jsonlines", "a.JL", "a.json.gz-01"])
def test_other_names_for_json_lines(tmp_path, name):
    data = gzip.compress(JSONL.encode()) if "gz" in name else JSONL
    assert read(tmp_path, name, data) == DOCUMENTS


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(tmp_path, writer):
    table, sink = pa.table({"text": [*DOCUMENTS, None]}), io.BytesIO()
    with writer(sink, table.schema) as file:
        file.write_table(table, max_chunksize=2)
    assert read(tmp_path, "a.arrow", sink.getvalue()) == DOCUMENTS
    with pytest.raises(TokgateError, match="is Arrow; set `format`"):
        read(tmp_path, "a.txt", sink.getvalue())
    if writer is pa.ipc.new_stream:
        with pytest.raises(TokgateError, match="has data after its Arrow end-of-stream marker"):
            read(tmp_path, "two.arrow", sink.getvalue() * 2)
    with pytest.raises(TokgateError, match="not a complete Arrow file"):
        read(tmp_path, "b.arrow", sink.getvalue()[:-30])


def test_what_is_not_text_is_named(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    for name in "a.txt", "a.parquet", "a.jsonl.zst":
        with pytest.raises(TokgateError, match="is a Git LFS pointer"):
            read(tmp_path, name, pointer)
    for kind in "gztar", "zip":
        archive = Path(shutil.make_archive(tmp_path.with_suffix(".x"), kind, tmp_path))
        with pytest.raises(TokgateError, match="archive; unpack it"):
            read(tmp_path, archive.name, archive.read_bytes())


def test_quotes_in_tsv(tmp_path, logged):
    texts = ['"Yes," he said', "plain", '"opened', "within", 'and "closed" late', "last"]
    data = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert read(tmp_path, "a.tsv", data, quoting="none") == texts
    with pytest.raises(TokgateError, match=r"line 2: malformed TSV.*--quoting\) to none"):
        read(tmp_path, "a.tsv", data, quoting="standard")
    assert read(tmp_path, "a.tsv", data, quoting="standard", on_bad_record="skip") == [
        "plain",
        "last",
    ]
    assert "skipped 4 records" in logged.text
    assert read(tmp_path, "a.tsv", 'text\n"a\nb\nc"\n', quoting="standard") == ["a\nb\nc"]
    with pytest.raises(TokgateError, match=r"line 2: a cell begins with a quote.*`quoting`"):
        read(tmp_path, "a.tsv", 'text\n"Yes"\n', on_bad_record="skip")


def test_what_would_make_one_document_of_a_file(tmp_path, any_blocks):
    with pytest.raises(TokgateError, match="backslash was read literally"):
        read(tmp_path, "a.txt", "a\n\nb\n", separator=r"\n\n")
    assert read(tmp_path, "a.txt", "a\r\n\r\nb", separator="\r\n\r\n") == ["a", "b"]
    with pytest.raises(TokgateError, match="lines end in a bare carriage return"):
        read(tmp_path, "a.txt", "a\rb\rc\n")


def test_a_key_that_would_do_nothing_is_refused(tmp_path):
    path = write_lines(tmp_path / "a.data", ['{"body": "a"}'])
    with pytest.raises(TokgateError, match=r"`field` does nothing for .*a\.data, which is read as"):
        local_files(Source(path=str(path), language="a", field="body"))


def test_a_file_without_the_separator_is_one_document(tmp_path, logged):
    assert read(tmp_path, "a.txt", "one\ntwo\n", separator="<stop>") == ["one\ntwo"]
    assert "'<stop>' is not in every file" in logged.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("\n" + JSONL, "looks like JSON Lines"),
        ('[\n {"text": "a"}\n]\n', "looks like a JSON array"),
        ("a\rb\rc\nd\re\n", "a first line with carriage returns"),
    ],
)
def test_doubtful_plain_text_is_read_only_if_its_format_is_stated(
    tmp_path, any_blocks, data, message
):
    with pytest.raises(TokgateError, match=f"{message}.*`separator`"):
        read(tmp_path, "a.txt", data)
    lines = [line for line in data.split("\n") if line]
    assert read(tmp_path, "a.txt", data, format="text") == lines
    assert read(tmp_path, "a.txt", data, separator="\n") == lines
    assert next(read_documents([plain(tmp_path / "a.txt")]))[0] == lines[0]  # tokgate's own file


@pytest.mark.parametrize("start", ["", "\ufeff", "\n  \r\n\t"])
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_is_named_and_never_skipped(tmp_path, any_blocks, start, indent):
    data = start + json.dumps([{"text": text} for text in DOCUMENTS], indent=indent)
    with pytest.raises(TokgateError, match=r"a\.json is a JSON array.*jq -c '\.\[\]'"):
        read(tmp_path, "a.json", data, on_bad_record="skip")
    file = local_file(tmp_path / "a.json", Reading(on_bad_record="skip"), from_user=True)
    for reader in read_conversations, lambda file: counted_batches(file, Tracer()):
        with pytest.raises(TokgateError, match="is a JSON array"):
            list(reader(file))


def test_other_json_that_is_not_json_lines(tmp_path):
    with pytest.raises(TokgateError, match="is indented JSON"):
        read(tmp_path, "a.json", '{\n "rows": [\n  {"text": "a"}\n ]\n}', on_bad_record="skip")
    with pytest.raises(TokgateError, match=re.escape("jq -c '{messages: .}'")):
        read(tmp_path, "a.jsonl", '[{"role": "user", "content": "a"}]\n' * 2)
    assert read(tmp_path, "a.jsonl", '[INFO] go\n{"text": "a"}', on_bad_record="skip") == ["a"]


def test_zstd_with_a_long_window(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = compressor.compress(JSONL.encode()) + compressor.flush()
    assert read(tmp_path, "a.jsonl.zst", data) == DOCUMENTS


def test_parquet_page_checksums_are_verified(tmp_path):
    sink = io.BytesIO()
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table({"text": ["some words"]}), sink, **options)
    assert read(tmp_path, "a.parquet", sink.getvalue()) == ["some words"]
    damaged = sink.getvalue().replace(b"words", b"wordr")
    with pytest.raises(TokgateError, match=r"a\.parquet: damaged.*checksum"):
        read(tmp_path, "a.parquet", damaged, on_bad_record="skip")
    with pytest.raises(TokgateError, match=r"a\.parquet .*damaged.*checksum"):
        read_table(tmp_path / "a.parquet")


def test_an_arrow_stream_that_may_be_truncated_is_refused(tmp_path):
    table, sink = pa.table({"text": DOCUMENTS}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as file:
        file.write_table(table)
    with pytest.raises(TokgateError, match=r"may be truncated.*`on_bad_record`"):
        read(tmp_path, "a.arrow", sink.getvalue()[:-8])
    assert read(tmp_path, "a.arrow", sink.getvalue()[:-8], on_bad_record="skip") == DOCUMENTS


def test_only_a_copy_in_the_same_language_gets_a_warning(tmp_path, logged, monkeypatch):
    hashed, real = [], sources.file_sha256
    monkeypatch.setattr(sources, "file_sha256", lambda p: hashed.append(p.name) or real(p))
    texts = {
        "en/a": "a" * 5000,
        "en/late": "a" * 4999 + "b",
        "en/b": "b" * 5000,
        "de/a": "a" * 5000,
    }
    for name, text in texts.items():
        write_lines(tmp_path / f"{name}.txt", [text])
    source = Source(path=f"{tmp_path}/{{lang}}/*.txt")
    sources.warn_of_repeats(local_files(source))
    assert (logged.text, hashed) == ("", ["a.txt", "late.txt"])
    shutil.copy(tmp_path / "en/a.txt", tmp_path / "en/a (1).txt")
    sources.warn_of_repeats(local_files(source))
    assert re.search(r"same text more than once: .*a\.txt is a copy of .*a \(1\)", logged.text)

"""Reading into buffers gives the documents, warnings and errors of the ordinary readers."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sampletext import AWKWARD, write_lines
from tokgate.errors import TokgateError
from tokgate.text import buffers, streams
from tokgate.text.documents import read_documents
from tokgate.text.tracing import Tracer
from trainers import plain

GOOD = [json.dumps({"id": n, "text": t}, ensure_ascii=n % 2) for n, t in enumerate(AWKWARD)]
NUMBERS = ["NaN", "-NaN", "Infinity", "-Infinity", "Inf", "-Inf", "[Inf,1]", "1e999", "01", "1."]
ODD_LINES = [
    "", " ", "\xa0", "null", "[]", '"text"', "{}", '{"text": null}', '{"text": ""}', '{"text": 1}',
    '{"text": ["a"]}', '{"text": "a", "text": "b"}', '{"text": "a"} {"text": "b"}', '{"text": "a"',
    '{"text":\n"a"}', '{"text": "a", "b": {}\n}', '{"text": "a"},', ' {"text": "a"} ',
    '{"text": "a", "b": [{}\n{}]}\n{"text": "c"}{"text": "d"}', '{"text": "a"} null {"text": "b"}',
    r'{"text": "\ud800"}', r'{"text": "\udc00"}', r'{"text": "a", "b": "\ud800"}', '{"text": "\t"}',
    r'{"text": "\ud83d\ude00\u0000"}', r'{"text": "\ud83d\u0041"}', r'{"te\u0078t": "a"}',
    r'{"text": "\x41"}', '{"text": "a"}\0{}', '\ufeff{"text": "a"}', '{"text": "a"}\r{"text": "b"}',
    '{"a": {"text": "inner"}}', '{"a": {"text": 1}, "text": "a"}', '{"text": "2020-01-01"}',
    '{"text": "a", /* b */ "c": 1}', '{"text": "a",}', '{"text": "a", "b": 1, "b": "c"}',
    "{'text': 1}",
    *(f'{{"text": "a", "b": {number}}}' for number in NUMBERS),
]  # fmt: skip


def outcome(read, file, caplog):
    caplog.clear()
    try:
        return [text for batch in read([file]) for text in batch], caplog.messages
    except TokgateError as error:
        return str(error)


def assert_read_alike(path, caplog):
    def as_buffers(files):
        return (filter(None, batch.texts()) for batch in buffers.read_traced(files, Tracer()))

    for on_bad_record in "error", "skip":
        file = plain(path, on_bad_record=on_bad_record)
        assert outcome(as_buffers, file, caplog) == outcome(read_documents, file, caplog)


@pytest.mark.parametrize("line", ODD_LINES)
def test_json_lines(tmp_path, monkeypatch, caplog, line):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 300)
    assert_read_alike(write_lines(tmp_path / "a.jsonl", [*GOOD, line, *GOOD]), caplog)
    assert_read_alike(write_lines(tmp_path / "a.jsonl", [line]), caplog)


COLUMNS = {
    "string": pa.array([*AWKWARD, ""] * 3),
    "large": pa.array(AWKWARD, pa.large_string()),
    "empty texts": pa.array(["", ""]),
    "null": pa.array([*AWKWARD, None, "a"]),
    "dictionary": pa.array(AWKWARD).dictionary_encode(),
    "binary": pa.array([b"a"]),
    "number": pa.array([None, 1]),
    "not UTF-8": pa.array([b"a", b"b\xff"]).view(pa.string()),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_parquet_and_arrow(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 50)
    table = pa.table({"text": COLUMNS[name]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=20)
    with pa.ipc.new_file(str(tmp_path / "a.arrow"), table.schema) as file:
        file.write_table(table, 20)
    assert_read_alike(tmp_path / "a.parquet", caplog)
    assert_read_alike(tmp_path / "a.arrow", caplog)


def test_ordinary_files_do_not_need_the_ordinary_readers(tmp_path, monkeypatch):
    monkeypatch.delattr(buffers, "_of_records")
    write_lines(tmp_path / "a.jsonl", [*GOOD, ""])
    pq.write_table(pa.table({"text": AWKWARD}), tmp_path / "a.parquet")
    [batch] = buffers.read_traced(
        [plain(tmp_path / "a.jsonl"), plain(tmp_path / "a.parquet")], Tracer()
    )
    assert batch.texts() == AWKWARD * 2

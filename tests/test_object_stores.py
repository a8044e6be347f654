"""A source on an object store is listed on every run, and by `tokgate gate`."""

import pytest

from object_store import ObjectStore
from projects import edited, new_project, rows, tiny_config, tokgate
from sampletext import sentences
from stand_in_hub import Hub

pytestmark = pytest.mark.slow


def pages(count, seed):
    return "\n".join(sentences("en", count, seed)).encode()


def study(path, **division):
    big = {"text": {"path": path}, "languages": ["en"], **division}
    return edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"big": big})


@pytest.mark.parametrize("division", [{}, {"parts": 2}, {"part_bytes": "4kB"}], ids=str)
def test_a_rewritten_or_a_new_object_is_noticed(tmp_path, text, division):
    new_project(tmp_path, text, study("s3://pool/{lang}/*.txt", **division))
    with ObjectStore() as store:
        store.put("pool/en/0.txt", pages(100, "first"))
        assert "pinned" not in tokgate(tmp_path, "run", **store.environment).stdout
        assert "Nothing to be done" in tokgate(tmp_path, "run", **store.environment).stdout
        store.put("pool/en/0.txt", pages(96, "first"))
        store.put("pool/en/1.txt", pages(50, "second"))
        printed = tokgate(tmp_path, "gate", status=1, **store.environment).stdout
        assert "the files at s3://pool/{lang}/*.txt have changed" in printed
        tokgate(tmp_path, "run", **store.environment)
        assert [row["documents"] for row in rows(tmp_path, "packed")] == [146]
        store.put("pool/en/1.txt", pages(50, "second").swapcase())
        tokgate(tmp_path, "gate", status=1, **store.environment)


def test_the_verdict_names_a_source_that_stays_pinned(tmp_path, text):
    new_project(tmp_path, text, study("hf://datasets/a/web/{lang}/*.txt"))
    with Hub({"a/web": {"en/0.txt": pages(100, "first")}}) as hub:
        printed = tokgate(tmp_path, "run", **hub.environment(tmp_path / "hf")).stdout
    assert "changes to hf://datasets/a/web/{lang}/*.txt, which stays pinned" in printed

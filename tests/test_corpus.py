import gzip
import json
import math

import pytest

from sampletext import read_lines, write_documents, write_lines
from tokgate import TokgateError
from tokgate.corpus.building import (
    build_corpus,
    byte_premiums,
    keep_proportions,
    share_out,
    temperature_weights,
)
from tokgate.corpus.held_out import HeldOut
from tokgate.corpus.warnings import corpus_warnings
from tokgate.numerics.seeding import permutation
from tokgate.settings.stages import Content, Temperature, Weights
from tokgate.storage.tables import read_table
from trainers import plain

LINES = [f"line {number:04d}" for number in range(5000)]  # ten bytes each, with the newline


def test_premiums():
    assert byte_premiums({"en": ["ab", "cd"], "zh": ["中", "文"]}) == {"en": 1, "zh": 1.5}


def test_temperature_keeps_the_study_and_the_largest_others():
    sizes = {"en": 1, "big": 1600, "mid": 400, "small": 100}
    weights = temperature_weights(sizes, ["en"], 2, 3)
    assert weights == pytest.approx({"en": 1 / 40, "big": 1, "mid": 0.5})


def test_shares():
    weights, available = {"a": 1, "b": 1, "c": 2}, {"a": 10, "b": math.inf, "c": 1000}
    assert share_out(100, weights, available) == {"a": 10, "b": 30, "c": 60}
    assert keep_proportions(100, weights, available) == {"a": 10, "b": 10, "c": 20}


def test_the_shuffle_never_changes():
    """Stored shards are verified with it."""
    assert permutation([42, "train", 0], 8).tolist() == [5, 3, 7, 2, 1, 6, 0, 4]


def build(folder, settings, paths, languages=("a",), held_out=(), domains=()):
    files = {name: [plain(path)] for name, path in paths.items()}
    premiums = {"a": 1, "b": 3}
    held = HeldOut({"eval": {"a": held_out}}, domains, languages, settings.decontaminate)
    build_corpus(settings, files, languages, premiums, held, folder, folder.parent / "cache")
    return {row["language"]: row for row in read_table(folder / "manifest.parquet")}


def test_a_sample_is_seeded_spread_and_blind_to_the_format(tmp_path):
    text = write_lines(tmp_path / "a.txt", LINES)
    packed = tmp_path / "a.jsonl.gz"
    documents = ["\r\n\r\n".join(LINES[at : at + 10]) for at in range(0, len(LINES), 10)]
    packed.write_bytes(
        gzip.compress("\n".join(json.dumps({"text": d}) for d in documents).encode())
    )
    samples = []
    for seed, path in (1, text), (1, packed), (2, text):
        settings = Weights(mixture="weights", weights={"a": 1}, bytes=5000, seed=seed)
        assert build(tmp_path / "out", settings, {"a": path})["a"]["bytes"] == 5000
        samples.append(read_lines(tmp_path / "out/a.txt"))
    assert samples[0] == samples[1] != samples[2]
    for thousand in range(5):
        assert 70 < sum(line.startswith(f"line {thousand}") for line in samples[0]) < 130


def test_content_shrinks_together_and_temperature_shares_out(tmp_path):
    paths = {
        "a": write_lines(tmp_path / "a.txt", LINES),
        "b": write_lines(tmp_path / "b.txt", LINES[:300]),
    }
    rows = build(tmp_path / "c", Content(mixture="content", bytes=20000), paths, ["a", "b"])
    assert (rows["a"]["bytes"], rows["b"]["bytes"]) == (1000, 3000)
    rows = build(tmp_path / "t", Temperature(mixture="temperature", bytes=20000), paths)
    assert (rows["a"]["bytes"], rows["b"]["bytes"]) == (17000, 3000)


def test_held_out_lines_are_dropped_and_counted(tmp_path):
    paths = {"a": write_lines(tmp_path / "a.txt", ["keep", "secret ", "secret"])}
    settings = Temperature(mixture="temperature", bytes=100)
    assert build(tmp_path / "c", settings, paths, held_out=["secret"])["a"]["dropped"] == 2
    assert read_lines(tmp_path / "c/a.txt") == ["keep"]
    with pytest.raises(TokgateError, match=r"language 'a' is empty: no text in .*a\.txt"):
        build(tmp_path / "d", settings, paths, held_out=["secret", "keep"])
    assert not (tmp_path / "d").exists()


SECRETS = [f"This is held-out sentence {word}, which is long." for word in ("one", "two", "six")]


@pytest.mark.parametrize("documents", [False, True])
def test_sentences_within_other_text_are_counted_or_dropped(tmp_path, documents):
    one, two, six = SECRETS
    wrapped = two.replace(", ", ",\n\u00a0 ")
    texts = ["clean", f"Before. {one} After. Short.", f"first\n{wrapped}", six[:-3], "last"]
    paths = {"a": write_documents(tmp_path / "a.jsonl", texts)}
    given = {"mixture": "temperature", "bytes": 1000, "documents": documents}
    leaky = Temperature(**given, decontaminate=False)
    row = build(tmp_path / "c", leaky, paths, held_out=[*SECRETS, "Short."])["a"]
    assert (row["eval_sentences"], row["eval_leaked"]) == (3, 2)
    assert "it contains 2 of the eval sentences (a)" in next(
        corpus_warnings([row], is_replicate=False)
    )

    clean = Temperature(**given)
    row = build(tmp_path / "c", clean, paths, held_out=[*SECRETS, "Short."])["a"]
    assert (row["eval_leaked"], row["dropped"]) == (0, 2 if documents else 3)
    [file] = (tmp_path / "c").glob("a.*")
    kept = [json.loads(line)["text"] if documents else line for line in read_lines(file)]
    assert kept == ["clean", *(["first"] if not documents else []), six[:-3], "last"]


def test_a_leak_under_another_language_counts(tmp_path):
    files = {"web": [plain(write_lines(tmp_path / "web.txt", [f"News: {SECRETS[0]}", "clean"]))]}
    for drop, leaked in (False, [("web", 0), ("a", 1)]), (True, [("web", 0)]):
        settings = Weights(mixture="weights", weights={"web": 1}, bytes=99, decontaminate=drop)
        held = HeldOut({"eval": {"a": SECRETS}}, [], ["web", "a"], drop)
        rows = build_corpus(settings, files, ["web"], {}, held, tmp_path / "c", tmp_path)
        assert [(row["language"], row["eval_leaked"]) for row in rows] == leaked


def test_whole_documents_keep_their_line_ends_and_lose_held_out_text(tmp_path):
    code, held = "def f():\r\n\n    return 1\n", "def g():\n    return 'held out, and long enough'"
    paths = {"a": write_documents(tmp_path / "a.jsonl", [code, held + "\n", "a\nsecret\nb"])}
    settings = Temperature(mixture="temperature", bytes=1000, documents=True)
    row = build(tmp_path / "c", settings, paths, held_out=["secret"], domains=[held])["a"]
    found = [json.loads(line)["text"] for line in read_lines(tmp_path / "c/a.jsonl")]
    assert found == [code, "a\nb"]
    assert (row["bytes"], row["lines"], row["dropped"]) == (len(code) + 3, 2, 2)
    with pytest.raises(TokgateError, match="documents: in plain text each line is a document"):
        build(tmp_path / "d", settings, {"a": write_lines(tmp_path / "a.txt", LINES)})


def test_replicates_of_most_of_the_source_get_a_warning(tmp_path):
    paths = {"a": write_lines(tmp_path / "a.txt", LINES)}
    for size, warned in (20000, False), (30000, True):
        row = build(tmp_path / "c", Temperature(mixture="temperature", bytes=size), paths)["a"]
        assert ("nearly identical" in "".join(corpus_warnings([row], is_replicate=True))) == warned
        assert not list(corpus_warnings([row], is_replicate=False))

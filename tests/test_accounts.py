"""A dataset's origins, its dropped records, and `remove`, in the workflow."""

import json
import shutil
from collections import Counter

import pytest

import tokgate as package
from chats import write_records
from projects import edited, hashes, new_project, rows, run_here, tiny_config, tokgate, write_config
from sampletext import read_lines, sentences, write_lines
from test_decontamination import QUESTION
from tokgate.analysis.evidence import Evidence
from tokgate.analysis.gate import failures, judge

pytestmark = pytest.mark.slow
FOLDER = "results/packed/d/t"
DIVISIONS = {"staged": {}, "parts": {"parts": 3}, "part_bytes": {"part_bytes": "9kB"}}


def config(path="crawl/{lang}/*/*.jsonl", **dataset):
    text = {"path": path, "id_field": "id", "on_bad_record": "skip"}
    dataset |= {"text": text, "languages": ["en"], "holdout": 0.1, "shard_bytes": "3kB"}
    return edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"d": dataset})


@pytest.fixture
def crawl(tmp_path, text, monkeypatch):
    """Two files of 200 records, whose ids are a thousand times the month, plus the line."""
    monkeypatch.chdir(new_project(tmp_path, text))
    found = {}
    for month in 1, 2:
        lines = enumerate(sentences("en", 200, f"month {month}"), 1)
        own = [{"id": 1000 * month + n, "text": f"{n} {line}"} for n, line in lines]
        if month == 2:
            own[149]["text"] = f"Quiz! {QUESTION.lower()[:-20]}"
            own[159]["text"] = max(read_lines(text / "eval/en.txt"), key=len).upper()
            own[169]["text"], own[179]["text"], own[189] = None, "", ["not an object"]
        write_records(tmp_path / f"crawl/en/{month}/a.jsonl", own)
        found |= {(f"crawl/en/{month}/a.jsonl", n): each for n, each in enumerate(own, 1)}
    turns = [{"role": "user", "content": "Hello there"}, {"role": "user", "content": QUESTION}]
    write_records(tmp_path / "quiz.jsonl", [{"turns": ["One", "Two"]}, {"turns": turns}])
    return found


def stored():
    tokenizer = package.load("results/tokenizers/t")
    for shards in (package.read_shards(f"{FOLDER}/{name}") for name in ("en", "en/val")):
        yield from ((shards.origin(at), tokenizer.decode(ids)) for at, ids in enumerate(shards))


def parts_run(folder, *targets):
    return sum(job.step == "part" for job in run_here(folder, "gate", *targets))


@pytest.mark.parametrize("division", DIVISIONS)
def test_each_record_is_packed_or_listed(tmp_path, crawl, cli, division):
    write_lines(tmp_path / "gone.txt", ["1005"])
    quiz = {"path": "quiz.jsonl", "field": "turns"}
    write_config(tmp_path, config(decontaminate=quiz, remove="gone.txt", **DIVISIONS[division]))
    run_here(tmp_path, "gate")
    for origin, text in stored():
        assert crawl.pop((origin["file"], origin["record"])) == {
            "id": int(origin["id"]),
            "text": text,
        }
    dropped = rows(tmp_path, "packed/d/t/dropped")
    assert [(row["file"], row["record"]) for row in dropped] == [*crawl]
    assert [(row["id"], row["reason"], row["benchmark_record"]) for row in dropped] == [
        ("1005", "removed", None),
        ("2150", "benchmark", 2),
        ("2160", "parallel", None),
        ("2170", "bad record", None),
        ("2180", "bad record", None),
        (None, "bad record", None),
    ]
    [row] = [row for row in rows(tmp_path, "gate") if row["check"] == "accounting"]
    assert (row["passed"], row["note"]) == (True, "400 records read, 394 packed and 6 dropped")
    [counted] = rows(tmp_path, "roundtrip")
    for change in {"records_dropped": 5}, {"listed_documents": 1}:
        evidence = Evidence({"roundtrip": [counted | change]}, set())
        assert len(failures(judge(evidence, {}, ["accounting", "removal"]))) == 1

    shutil.move(FOLDER, "moved")
    sources = sorted(tmp_path.glob("crawl/*/*/*"))
    flags = ["--tokenizer", "results/tokenizers/t", "--on-bad-record", "skip", "--id-field", "id"]
    cli("roundtrip", *flags, "--shards", "moved/en", "--input", *sources)
    shutil.move("moved", FOLDER)
    assert "origin: crawl/en/2/a.jsonl, record 7," in cli("inspect", FOLDER, "--id", 2007).out
    assert "record 150 (benchmark)" in cli("inspect", FOLDER, "--id", 2150, status=1).out
    assert "tokenizers/t (600 pieces" in cli("inspect", FOLDER).out


def test_a_list_repacks_only_the_parts_that_it_affects(tmp_path, crawl):
    write_config(tmp_path, config(part_bytes="9kB"))
    assert parts_run(tmp_path) > 3
    whole = {name: each for name, each in hashes(tmp_path).items() if "shard_" in name}
    (tmp_path / "gone.txt").write_text("")
    write_config(tmp_path, config(part_bytes="9kB", remove="gone.txt"))
    assert parts_run(tmp_path) == 0
    (tmp_path / "gone.txt").write_bytes("\ufeff1002\r\n\r\n 1003\xa0\r\nnobody\r\n2170".encode())
    assert "gone.txt has changed" in tokgate(tmp_path, "gate", status=1).stdout
    assert (parts_run(tmp_path), parts_run(tmp_path)) == (1, 0)
    assert not {"1002", "1003"} & {origin["id"] for origin, _ in stored()}
    verdict = tokgate(tmp_path, "gate").stdout
    assert "Removal from d (t): 4 ids are listed, of which 1 matched nothing." in verdict
    assert "which may be in results/corpora/c." in verdict
    write_lines(tmp_path / "gone.txt", ["1002", "1003", "2199"])
    assert parts_run(tmp_path) == 1
    write_config(tmp_path, config(part_bytes="9kB"))
    assert parts_run(tmp_path) == 2
    assert {name: each for name, each in hashes(tmp_path).items() if "shard_" in name} == whole


def test_a_list_needs_ids_and_a_file(tmp_path, crawl):
    write_config(tmp_path, config(remove="gone.txt"))
    with pytest.raises(package.TokgateError, match=r"d\.remove: gone\.txt is not a local file"):
        run_here(tmp_path, "gate")
    write_config(tmp_path, edited(config(remove="gone.txt"), datasets__d__text__id_field=None))
    with pytest.raises(package.TokgateError, match="needs an `id_field`"):
        run_here(tmp_path, "gate")


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_sample_has_origins(tmp_path, crawl, scheme):
    write_config(tmp_path, config(scheme + "crawl/{lang}/*/*.jsonl", bytes_per_language="6kB"))
    run_here(tmp_path, "gate")
    found = [(crawl[origin["file"], origin["record"]]["text"], text) for origin, text in stored()]
    assert len(found) > 20
    assert all(source == text for source, text in found)
    assert "accounting" not in {row["check"] for row in rows(tmp_path, "gate")}


def test_copies_of_a_file_keep_their_own_origins(tmp_path, crawl):
    shutil.copytree("crawl/en/1", "crawl/en/3")
    write_config(tmp_path, config(part_bytes="1MB"))
    assert (parts_run(tmp_path), parts_run(tmp_path)) == (3, 0)
    assert Counter(origin["file"][9] for origin, _ in stored()) == {"1": 200, "2": 197, "3": 200}


def test_new_ids_leave_the_shards_and_their_readers_alone(tmp_path, crawl):
    write_config(tmp_path, edited(config(parts=2), datasets__d__text__id_field=None))
    run_here(tmp_path, "gate")
    windows, manifest = package.read_windows(FOLDER, 64), tmp_path / FOLDER / "en/manifest.json"
    before = [shard["sha256"] for shard in json.loads(manifest.read_text())["shards"]]
    write_config(tmp_path, config(parts=2))
    assert parts_run(tmp_path) == 2
    assert [shard["sha256"] for shard in json.loads(manifest.read_text())["shards"]] == before
    assert all(origin["id"] for origin in windows.origins(0))

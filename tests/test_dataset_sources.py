"""A dataset's `sources`, and keeping held-out and benchmark text out of its shards."""

import json
from collections import Counter

import pytest

import tokgate as package
from projects import edited, new_project, rows, run_here, tiny_config, tokgate
from sampletext import read_lines, sentences, write_documents, write_lines
from tokgate.config.study import Study
from tokgate.pack.formats.manifest import read_manifest
from tokgate.settings.fields import validate

DIVISIONS = pytest.mark.parametrize("division", [{}, {"parts": 3}, {"part_bytes": "9kB"}], ids=str)
SOURCES = {"web": {"path": "data/train/{lang}.txt"}, "books": {"path": "books/{lang}.txt"}}
QUESTION = "How many apples does Mary have\nif she gives two away?"


def with_dataset(**dataset):
    return edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"big": dataset})


def stored(project, folder):
    tokenizer = package.load(project / "results/tokenizers/t")
    place = project / "results/packed/big/t" / folder
    splits = [place, place / "val"] if (place / "val").exists() else [place]
    return Counter(tokenizer.decode(ids) for each in splits for ids in package.read_shards(each))


@pytest.mark.slow
@DIVISIONS
def test_sources_are_weighted_by_source_and_language(tmp_path, text, division):
    weights = {"web": {"en": 5, "ar": 2}, "books": {"en": 1}}
    config = with_dataset(sources=SOURCES, weights=weights, export=True, holdout=0.1, **division)
    for language in "en", "ar":
        write_lines(tmp_path / f"books/{language}.txt", sentences(language, 200, "books"))
    run_here(new_project(tmp_path, text, config), "gate", "report")
    files = {
        "books/en": "books/en.txt",
        "web/ar": "data/train/ar.txt",
        "web/en": "data/train/en.txt",
    }
    for folder, file in files.items():
        assert stored(tmp_path, folder) == Counter(read_lines(tmp_path / file))
    trips = [row for row in rows(tmp_path, "gate") if row["check"] == "roundtrip"]
    for table in trips, *(rows(tmp_path, kind) for kind in ("packed", "roundtrip", "blend")):
        assert [f"{row['source']}/{row['language']}" for row in table] == list(files)
    shares = Counter()
    for line in read_lines(tmp_path / "results/packed/big/t/data_path.txt"):
        weight, prefix = line.split()
        shares["/".join(prefix.split("/")[4:6])] += float(weight)
    assert shares == pytest.approx({"books/en": 1 / 8, "web/ar": 2 / 8, "web/en": 5 / 8})
    assert "<th>books/en</th>" in (tmp_path / "results/report.html").read_text()


@pytest.mark.slow
def test_without_weights_a_source_gives_the_languages_that_it_has(tmp_path, text):
    write_lines(tmp_path / "books/zh.txt", sentences("zh", 50, "books"))
    config = with_dataset(sources=SOURCES, languages=["en", "zh"])
    run_here(new_project(tmp_path, text, config), "gate")
    found = [(row["source"], row["language"]) for row in rows(tmp_path, "packed")]
    assert found == [("books", "zh"), ("web", "en"), ("web", "zh")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "stated", [{"weights": {"web": {"en": 1, "zh": 1}, "books": {"en": 1}}}, {"languages": ["en"]}]
)
def test_a_source_that_lacks_its_languages_is_refused_before_any_job(tmp_path, text, stated):
    write_lines(tmp_path / "books/zh.txt", ["one"])
    new_project(tmp_path, text, with_dataset(sources=SOURCES, **stated))
    printed = tokgate(tmp_path, "run", status=1).stdout
    assert "datasets.big.sources: no file for language 'en' in books/{lang}.txt" in printed


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"sources": SOURCES, "text": SOURCES["web"]}, "either `text` or `sources`"),
        ({"sources": SOURCES, "weights": {"en": 1}}, "by source and then by language"),
        ({"weights": {"web": {"en": 1}}}, "by source and then by language"),
        ({"sources": SOURCES, "weights": {"web": {"en": 1}}}, "'books' is in only one of"),
        ({"sources": SOURCES, "weights": {"web": {"en": 0}}}, r"big\.weights\.web\.en: Input"),
        ({"sources": {"transformers": SOURCES["web"]}, "export": True}, "and a source are both"),
        ({"parts": 2, "part_bytes": "1GB"}, "either `parts` or `part_bytes`"),
        ({"part_bytes": "1GB", "bytes_per_language": 9}, "remove `bytes_per_language`"),
        ({"part_bytes": "1GB", "text": {"builtin": "demo"}}, "cannot be divided"),
        ({"decontaminate": [{"path": "a", "feld": "q"}]}, r"big\.decontaminate\.0\.feld: unknown"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(dataset, message):
    with pytest.raises(package.TokgateError, match=message):
        validate(Study, with_dataset(**dataset))


@pytest.mark.slow
def test_a_benchmark_file_that_gives_no_text_is_an_error(tmp_path, text):
    write_lines(tmp_path / "quiz/a.jsonl", [json.dumps({"question": QUESTION})])
    write_lines(tmp_path / "quiz/b.jsonl", [json.dumps({"prompt": QUESTION})])
    quiz = {"path": "quiz/*.jsonl", "field": "question", "on_bad_record": "skip"}
    with pytest.raises(package.TokgateError, match=r"quiz/b\.jsonl has no text to search for"):
        run_here(new_project(tmp_path, text, with_dataset(decontaminate=[quiz])), "gate")


@pytest.mark.slow
@DIVISIONS
def test_every_document_is_packed_held_out_or_dropped(cli, tmp_path, text, division, logged):
    held_out = [
        max(read_lines(text / name), key=len)
        for name in ("eval/en.txt", "dev/en.txt", "eval/ar.txt")
    ]
    dirty = [f"Before {each} after" for each in (*held_out, QUESTION.replace("\n", "  "))] + [
        "Yes."
    ]
    clean = [*sentences("en", 300, "pool"), "Yes. No.", QUESTION[:35], QUESTION[35:]]
    write_documents(tmp_path / "pool/en.jsonl", dirty + clean + dirty)
    write_lines(tmp_path / "quiz.jsonl", [json.dumps({"question": q}) for q in (QUESTION, "Yes.")])
    dataset = {"text": {"path": "pool/{lang}.jsonl"}, "languages": ["en"], "holdout": 0.2}
    benchmarks = [{"path": "quiz.jsonl", "field": "question"}]
    config = with_dataset(**dataset, decontaminate=benchmarks, **division)
    run_here(new_project(tmp_path, text, config), "gate")
    assert stored(tmp_path, "en") == Counter(clean)
    assert "quiz.jsonl: 1 of 2 texts are so short" in logged.text
    manifest = read_manifest(tmp_path / "results/packed/big/t/en")
    assert (manifest.dropped, manifest.holdout_by) == (10, "text")
    for kind in "packed", "roundtrip":
        assert [(r["documents"], r["dropped"]) for r in rows(tmp_path, kind)] == [(303, 10)]
    assert "Not checked" not in cli("gate").out
    flags = ["--tokenizer", "results/tokenizers/t", "--input", "pool/en.jsonl"]
    assert "303 exact" in cli("roundtrip", *flags, "--shards", "results/packed/big/t/en").out

    write_lines(tmp_path / "quiz.jsonl", [json.dumps({"question": QUESTION})])
    assert "quiz.jsonl has changed" in cli("gate", status=1).out


@pytest.mark.slow
def test_without_decontaminate_both_verdicts_say_so(cli, tmp_path, text):
    run_here(new_project(tmp_path, text, with_dataset(languages=["en"])), "pack")
    for gate in "gate", "pack_gate":
        printed = cli("gate", f"results/{gate}.parquet").out
        assert "Not checked for big: leaks of dev and eval text into the shards" in printed
    assert [row["dropped"] for row in rows(tmp_path, "packed")] == [None]


@pytest.mark.slow
def test_a_language_that_is_wholly_dropped_is_an_error(tmp_path, text):
    config = with_dataset(text={"path": "data/eval/{lang}.txt"}, decontaminate=True)
    with pytest.raises(package.TokgateError, match="`decontaminate` or `remove` drops all of it"):
        run_here(new_project(tmp_path, text, config), "gate")

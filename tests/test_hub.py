"""Remote sources, through the real huggingface_hub client, against a stand-in on loopback."""

import json

import pytest
import yaml

from projects import error_lines, planned, rows, snakemake, write_config
from sampletext import ALPHABETS, read_lines, sentences
from stand_in_hub import REVISION, TOKEN, Hub, jsonl_bytes, parquet_bytes
from tokgate.settings.source import Source
from tokgate.text import streams
from tokgate.text.fetching import read_chunks
from tokgate.text.files import TextFile
from tokgate.text.remote import list_remote
from trainers import NTREX, ROOT

pytestmark = pytest.mark.slow

CORPUS = "results/corpora/c/manifest.parquet"
FINEWEB2, FINEWEB, FLORES = (
    "HuggingFaceFW/fineweb-2",
    "HuggingFaceFW/fineweb",
    "openlanguagedata/flores_plus",
)


@pytest.fixture(scope="module")
def web():
    sizes = {"en": 6000, "ar": 6000, "nan": 20}
    return {
        f"data/{language}/{part}.parquet": parquet_bytes(sentences(language, lines, part), 300)
        for language, lines in sizes.items()
        for part in range(2)
    }


@pytest.fixture
def hub(web, tmp_path):
    parallel = {f"{name}.jsonl": jsonl_bytes(sentences(name, 20, "eval")) for name in ALPHABETS}
    write_config(
        tmp_path,
        {
            "languages": ["en", "ar"],
            "text": {"path": "hf://datasets/a/web/data/{lang}/*.parquet"},
            "parallel": {"eval": {"path": "hf://datasets/a/gated/{lang}.jsonl"}},
            "corpora": {"c": {"mixture": "temperature", "bytes": "400kB"}},
            "tokenizers": {"t": {"flavor": "bpe", "corpus": "c"}},
        },
    )
    with Hub({"a/web": web, "a/gated": parallel}, gated=["a/gated"]) as server:
        yield server


def test_a_gated_data_set_says_what_to_do(hub, tmp_path):
    done = snakemake(
        tmp_path, CORPUS, check=False, **hub.environment(tmp_path / "hf", "hf_wrongSecret")
    )
    [line] = error_lines(done)
    assert all(part in line for part in ("a/gated", "401", "Accept its terms", "HF_TOKEN"))
    assert "hf_wrongSecret" not in done.stdout


def test_passing_faults_are_retried_and_little_is_fetched(hub, web, tmp_path):
    faults = [429, None, "cut", None, 503]
    hub.fault = lambda path: faults.pop() if faults and "data/en" in path else None
    snakemake(tmp_path, CORPUS, **hub.environment(tmp_path / "hf"))
    assert not faults
    manifest = {row["language"]: row["bytes"] for row in rows(tmp_path, "corpora/c/manifest")}
    assert manifest["nan"] < 5000
    assert 399_800 < sum(manifest.values()) <= 400_000
    footers = sum(min(len(data), 2**16) for data in web.values()) + 2**16  # one was sent twice
    fetched = sum(size for path, size in hub.sent.items() if path in web)
    print(f"fetched {fetched:,} of {sum(map(len, web.values())):,} bytes")
    assert fetched - footers < 400_000  # compression outweighs the last row group's excess
    assert all(hub.sent[path] > 2**16 for path in web if "nan" not in path)


def test_a_lasting_fault_fails_the_job_and_finished_languages_are_kept(hub, tmp_path):
    environment = hub.environment(tmp_path / "hf")
    hub.fault = lambda path: 503 if "data/nan" in path else None
    [line] = error_lines(snakemake(tmp_path, CORPUS, check=False, **environment))
    assert "data/nan" in line
    assert not list(tmp_path.glob("results/corpora/*/*"))
    before, listings = hub.sent.copy(), hub.listings
    hub.fault = lambda path: None
    snakemake(tmp_path, CORPUS, **environment)
    again = hub.sent - before
    assert sum(again.values()) < 0.4 * sum(
        before.values()
    )  # only what the short language leaves to share
    assert hub.listings == listings


def test_other_file_systems_and_formats(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    lines = sentences("en", 100, 0)
    (tmp_path / "en.jsonl").write_bytes(jsonl_bytes(lines))
    source = Source(path=f"file://{tmp_path}/{{lang}}.jsonl")
    files = [TextFile(reading=source, **entry) for entry in list_remote(source)["files"]]
    next(read_chunks(files, 0, tmp_path / "cache", False))
    for _ in range(2):
        assert [
            t for part in read_chunks(files, 0, tmp_path / "cache", False) for t in part()[1].texts
        ] == lines
        (tmp_path / "en.jsonl").unlink(missing_ok=True)  # the cache has it all now


def study_repositories():
    study = {
        "eng": "eng_Latn",
        "deu": "deu_Latn",
        "fra": "fra_Latn",
        "arb": "arb_Arab",
        "zho-CN": "cmn_Hans",
    }
    repositories = {FINEWEB2: {}, FINEWEB: {}, FLORES: {}}
    for path in sorted(NTREX.glob("train/*.txt")):
        code = study.get(path.stem, path.stem.replace("-", "") + "_Zyyy")
        lines = read_lines(path)
        documents = ["\n".join(lines[at : at + 5]) for at in range(0, len(lines), 5)]
        for part in range(2):
            data = parquet_bytes(documents[part::2], 10)
            if code == "eng_Latn":
                repositories[FINEWEB][f"data/CC-MAIN-2024-1{part}/000_00000.parquet"] = data
            else:
                repositories[FINEWEB2][
                    f"data/{code.replace('Hans', 'Hani')}/train/{part}.parquet"
                ] = data
        for ours, theirs in ("dev", "dev"), ("eval", "devtest"):
            repositories[FLORES][f"{theirs}/{code}.jsonl"] = jsonl_bytes(
                read_lines(NTREX / ours / path.name)
            )
    for folder in "deu_Latn_removed/train", "und_Latn/train", "deu_Latn/test":
        repositories[FINEWEB2][f"data/{folder}/0.parquet"] = b"never to be read"
    return repositories


@pytest.mark.shared
@pytest.mark.long
def test_the_full_study_with_its_sizes_turned_down(tmp_path):
    config = yaml.safe_load((ROOT / "config/study.yaml").read_text()) | {"vocab_size": 8192}
    for corpus in config["corpora"].values():
        corpus["bytes"] = "1MB"
    config["corpora"]["starved"]["max_languages"] = 100
    write_config(tmp_path, config)
    with Hub(study_repositories(), gated=[FLORES]) as hub:
        environment = hub.environment(tmp_path / "hf")
        planned(tmp_path, **environment)
        assert (hub.listings, hub.sent) == (0, {})
        output = snakemake(tmp_path, **environment).stdout
        print(f"{hub.listings} listing requests; {sum(hub.sent.values()):,} bytes fetched")
        listings = hub.listings
        assert planned(tmp_path, **environment) == set()
        assert hub.listings == listings
    assert "Gate passed" in output
    assert len(rows(tmp_path, "corpora/starved/manifest")) == 100
    assert not any(row["lossless"] for row in rows(tmp_path, "summary"))
    sources = json.loads((tmp_path / "results/provenance.json").read_text())["inputs"]["sources"]
    assert [source["revision"] for source in sources] == [REVISION] * 4
    assert TOKEN not in output
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()]

"""A source's files are listed in one way, and a proof describes the bytes that its job read."""

import gzip
import json
import shutil
from contextlib import suppress
from itertools import combinations

import pytest

from projects import (
    edited,
    hashes,
    new_project,
    overwrite,
    rows,
    run_here,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import read_lines, write_documents, write_lines, write_linked_pool
from stand_in_hub import parquet_bytes
from tokgate import TokgateError
from tokgate.pack.datasets import staging
from tokgate.proofs.verdicts import outdated
from tokgate.settings.source import Source
from tokgate.steps import text as text_steps
from tokgate.steps import tokenizers
from tokgate.steps.sources import text_files
from tokgate.text import streams
from tokgate.text.files import local_files
from tokgate.text.listing import Listings

pytestmark = pytest.mark.slow

SCHEMES = pytest.mark.parametrize("scheme", ["", "file://"], ids=["plain", "file_url"])


def bpe_config(**changes):
    return edited(tiny_config(), tokenizers__t__flavor="bpe", **changes)


@SCHEMES
@pytest.mark.parametrize("parts", [{}, {"parts": 2}], ids=["whole", "in_parts"])
def test_links_are_followed_and_hidden_files_left_out(tmp_path, text, scheme, parts):
    big = {"text": {"path": scheme + write_linked_pool(tmp_path)}, "languages": ["en"], **parts}
    run_here(new_project(tmp_path, text, bpe_config(datasets={"big": big})), "gate")
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [300]
    gate = tmp_path / "results/gate.parquet"
    write_documents(tmp_path / "pool/en/a/.hidden.jsonl", ["edited"])
    assert outdated(gate) == []
    write_documents(tmp_path / "far/3.jsonl", ["edited"])
    assert "pool/en/b/3.jsonl has changed" in outdated(gate)[0]


@SCHEMES
@pytest.mark.parametrize("pattern", ["*/*.jsonl", "**/*.jsonl"])
@pytest.mark.parametrize(("target", "link"), [("far", "b"), ("blobs", "a/2.jsonl")])
def test_a_broken_link_is_refused(tmp_path, scheme, pattern, target, link):
    write_linked_pool(tmp_path)
    write_documents(tmp_path / "blobs/5.jsonl", ["eins"])
    (tmp_path / "pool/de/a").mkdir(parents=True)
    (tmp_path / "blobs/5.jsonl").rename(tmp_path / "pool/de/a/5.jsonl")
    (tmp_path / target).rename(tmp_path / "unmounted")
    path = f"{scheme}{tmp_path}/pool/{{lang}}/{pattern}"
    with pytest.raises(TokgateError, match=f"pool/en/{link} is a broken link"):
        local_files(Source(path=path))
    assert [file.language for file in local_files(Source(path=path, exclude=["en"]))] == ["de"]


def test_a_file_that_two_links_lead_to_gets_a_warning(tmp_path, logged):
    source = Source(path=write_linked_pool(tmp_path))
    assert len(text_files(Listings(), [source], ["en"])) == 3
    assert not logged.text
    (tmp_path / "pool/en/latest").symlink_to("b")
    assert len(text_files(Listings(), [source], ["en"])) == 4
    assert "far/3.jsonl, so that text is used more than once" in logged.text


# Each step that reads a source, and a file that it reads.
READS = {
    "parallel": "data/dev/en.txt",
    "domain": "data/eval/no.txt",
    "corpus": "data/train/en.txt",
    "stage": "data/train/en.txt",
    "plan": "data/train/en.txt",
    "part": "data/train/en.txt",
}


def reading_config(folder, scheme):
    def source(path):
        return {"path": f"{scheme}{folder}/data/{path}"}

    return bpe_config(
        text=source("train/{lang}.txt"),
        parallel={split: source(f"{split}/{{lang}}.txt") for split in ("dev", "eval")},
        domains={"other": source("eval/no.txt")},
        datasets={"sample": {}, "big": {"parts": 3, "languages": ["en"]}},
    )


def products(folder):
    kinds = ("parallel/", "domains/", "corpora/", "packed/", "gate.parquet")
    return {name: value for name, value in hashes(folder).items() if name.startswith(kinds)}


@pytest.fixture(scope="module")
def clean(tmp_path_factory, text):
    """A folder for each scheme, with the products of a clean build. Its path is in the config."""
    found = {}
    for scheme in "", "file://":
        folder = tmp_path_factory.mktemp("edited")
        run_here(new_project(folder, text, reading_config(folder, scheme)), "gate")
        found[scheme] = folder, products(folder)
    return found


def shortened(data):
    return b"".join(data.splitlines(keepends=True)[:30])


@SCHEMES
@pytest.mark.parametrize("step", READS)
@pytest.mark.parametrize("edit", [shortened, bytes.swapcase], ids=["shortened", "same_size"])
def test_an_edit_before_a_job_that_is_undone_after_the_run(clean, scheme, step, edit):
    folder, expected = clean[scheme]
    shutil.rmtree(folder / "results")
    path = folder / READS[step]
    good, edits = path.read_bytes(), []

    def edit_once(spec):
        if spec.step == step and not edits:
            edits.append(overwrite(path, edit(good)))

    with suppress(TokgateError):  # a job may notice at once
        run_here(folder, "gate", before_each=edit_once)
    overwrite(path, good)
    assert edits
    assert outdated(folder / "results/gate.parquet")
    run_here(folder, "gate")
    assert products(folder) == expected


@SCHEMES
@pytest.mark.parametrize("step", [step for step in READS if step != "plan"])  # which opens none
@pytest.mark.parametrize("how", ["edited", "swapped with its folder"])
def test_a_change_that_is_undone_while_the_job_runs(clean, monkeypatch, scheme, step, how):
    folder, expected = clean[scheme]
    shutil.rmtree(folder / "results")
    path, running, real_open = folder / READS[step], [], streams._open_on_disk
    good, aside = path.read_bytes(), folder / "aside"

    def open_another(file, where):
        """Renaming a folder leaves the dates of its files as they were."""
        if running[-1].step != step or where != path:
            return real_open(file, where)
        if how == "edited":
            overwrite(path, good.swapcase())
            overwrite(path, good)
            return real_open(file, where)
        path.parent.rename(aside)
        write_lines(path, ["another text"])
        try:
            return real_open(file, where).__enter__()
        finally:
            shutil.rmtree(path.parent)
            aside.rename(path.parent)

    with monkeypatch.context() as patch:
        patch.setattr(streams, "_open_on_disk", open_another)
        for module in staging, text_steps:  # or another language would miss its file meanwhile
            patch.setattr(module, "LANGUAGES_FETCHED_AT_ONCE", 1)
        with pytest.raises(TokgateError, match=f"{READS[step]} changed during the run"):
            run_here(folder, "gate", before_each=running.append)
    assert running[-1].step == step
    run_here(folder, "gate")
    assert products(folder) == expected


def test_a_result_that_changes_under_a_job_fails_it(tmp_path, text, monkeypatch):
    def write_and_edit(*arguments, real=tokenizers.replace_tokenizer, **options):
        corpus = tmp_path / "results/corpora/c/en.txt"
        overwrite(corpus, corpus.read_bytes())
        real(*arguments, **options)

    monkeypatch.setattr(tokenizers, "replace_tokenizer", write_and_edit)
    with pytest.raises(TokgateError, match=r"corpora/c/en\.txt changed during the run"):
        run_here(new_project(tmp_path, text, bpe_config()), "gate")


def test_a_file_that_is_away_while_the_plan_is_made_is_still_packed(tmp_path, text):
    big = {"text": {"path": write_linked_pool(tmp_path)}, "languages": ["en"], "parts": 2}
    new_project(tmp_path, text, bpe_config(datasets={"big": big}))
    link, away = tmp_path / "pool/en/b", tmp_path / "pool/en/.b"

    def hide_from_the_plan(spec):
        if away.exists():
            away.rename(link)
        if spec.step == "plan":
            link.rename(away)

    run_here(tmp_path, "gate", before_each=hide_from_the_plan)
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [300]


def replicates(folder, path):
    """The output of the run, and the lines of each of three samples of 400 kB."""
    corpus = {"mixture": "weights", "weights": {"en": 1}, "bytes": "400kB"}
    source = {"path": path, "language": "en"}
    changes = {"text": source, "corpora__c": corpus, "replicates": 3, "datasets": {}}
    write_config(folder, bpe_config(**changes))
    output = tokgate(folder, "run", "results/mixtures.parquet").stdout
    return output, [set(read_lines(each)) for each in folder.glob("results/corpora/*/en.txt")]


def test_replicates_of_a_file_url_differ_as_those_of_a_plain_path(tmp_path, text):
    lines = [json.dumps(f"line {number:06d} " * 8) for number in range(40_000)]
    large = write_lines(new_project(tmp_path, text) / "large.txt", lines)
    for path in str(large), f"file://{large}":
        output, samples = replicates(tmp_path, path)
        assert "warning" not in output
        assert [len(sample) for sample in samples] == [4040] * 3
        assert all(sample < set(lines) for sample in samples)
        assert all(len(one & other) < 0.2 * len(one) for one, other in combinations(samples, 2))
    large.with_suffix(".txt.gz").write_bytes(gzip.compress(large.read_bytes()))
    output, _ = replicates(tmp_path, f"file://{large}.gz")
    assert "the files of en can only be read from their start" in output
    large.with_suffix(".parquet").write_bytes(parquet_bytes(lines[:5000], 5000))
    output, _ = replicates(tmp_path, f"file://{large.with_suffix('.parquet')}")
    assert "it uses most of the available text in en" in output


def test_corpora_that_differ_only_in_seed_get_a_warning_under_a_url(tmp_path, text):
    twin = {"mixture": "content", "bytes": "30kB", "seed": 1}
    for scheme in "", "file://":
        config = bpe_config(text={"path": scheme + "data/train/{lang}.txt"}, corpora__twin=twin)
        output = tokgate(new_project(tmp_path / str(len(scheme)), text, config), "run", "-n").stdout
        assert ("differ only in `seed`" in output) == bool(scheme)

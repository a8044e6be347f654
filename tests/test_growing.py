"""Datasets with `part_bytes`: new text packs only itself, and the result is a clean build's."""

import gzip
import shutil
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stand_in_hub
import tokgate as package
from projects import edited, hashes, new_project, rows, run_here, tiny_config, tokgate, write_config
from sampletext import read_lines, sentences, write_documents, write_lines
from stand_in_hub import Hub, parquet_bytes
from test_parts import documents
from tokgate.pack.datasets.division import divide_by_size, stored_bytes
from tokgate.pack.formats.manifest import read_manifest
from tokgate.proofs import hashes as remembering
from tokgate.settings.source import Reading, Source
from tokgate.text.files import TextFile, local_files

SIZE = 1000


def listed(sizes):
    return [TextFile(path, sizes[path], "en", Reading()) for path in sorted(sizes)]


def changed_parts(before, after):
    old, new = (divide_by_size(listed(sizes), SIZE) for sizes in (before, after))
    return [name for name in new if new[name] != old.get(name)]


@settings(max_examples=40)
@given(
    texts=st.lists(st.text("a中 ", max_size=9), max_size=30),
    size=st.integers(1, 900),
    fewest=st.sampled_from([0, 5]),
)
def test_each_document_lands_once_and_in_order(tmp_path, texts, size, fewest):
    write_lines(tmp_path / "a.txt", texts)
    write_documents(tmp_path / "b.jsonl", texts[:3])
    (tmp_path / "c.txt.gz").write_bytes(gzip.compress("\n".join(texts).encode()))
    (tmp_path / "d.parquet").write_bytes(parquet_bytes([*texts, "last"], 3))
    files = local_files(Source(path=f"{tmp_path}/*", language="en"))
    files += files[:2]  # as if the config listed these twice
    parts = divide_by_size(files, size, fewest).values()
    assert documents([file for part in parts for file in part]) == documents(files)
    assert min(map(stored_bytes, parts)) >= 10 * fewest


@pytest.mark.parametrize("seed", range(5))
def test_a_change_reaches_only_its_own_group_or_the_next(seed):
    random = Random(seed)
    sizes = {f"{f}/{n}.txt": random.randint(1, 300) for f in ("a", "a/5", "b") for n in range(300)}
    parts = divide_by_size(listed(sizes), SIZE)
    assert sum(sizes.values()) / len(parts) == pytest.approx(SIZE, rel=0.25)
    for path in random.sample(sorted(sizes), 20):
        without = {name: size for name, size in sizes.items() if name != path}
        assert len(changed_parts(sizes, without)) <= 1
        assert 1 <= len(changed_parts(without, sizes)) <= 2
        assert 1 <= len(changed_parts(sizes, sizes | {path: sizes[path] + 99})) <= 2
    for folder in "0", "a/17", "c":
        grown = divide_by_size(listed(sizes | {f"{folder}/{n}.txt": 99 for n in range(50)}), SIZE)
        assert parts.items() < grown.items()


def test_a_large_file_is_cut_at_multiples_of_the_size():
    parts = divide_by_size(listed({"a.txt": 3010, "b.txt.gz": 5000, "c.txt": 1500}), SIZE)
    spans = [file.span for [file] in parts.values()]
    assert spans == [(0, 1000), (1000, 2000), (2000, 3010), None, (0, 1000), (1000, 1500)]


def growing_config(pool="pool", **changes):
    dataset = {"text": {"path": f"{pool}/{{lang}}/*/*.txt"}, "languages": ["en"], "holdout": 0.1}
    dataset |= {"part_bytes": "15kB", "shard_bytes": "6kB", "tokens": 1000, "export": True}
    return edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"big": dataset | changes})


def add_month(folder, month, files=6):
    for number in range(files):
        lines = sentences("en", 600 if number == 3 else 80, f"{month} {number}")
        write_lines(folder / f"pool/en/{month}/{number}.txt", lines)


def stats(folder, pattern="**/shard_*"):
    found = {path: path.stat() for path in folder.glob(pattern)}
    return {path: (each.st_ino, each.st_mtime_ns) for path, each in found.items()}


def clean_build(folder, text, config):
    clean = new_project(folder.with_name("clean"), text, config)
    shutil.copytree(folder / "pool", clean / "pool")
    run_here(clean, "gate", "report")
    found = hashes(clean)
    shutil.rmtree(clean)
    return found


@pytest.mark.slow
def test_a_dataset_grows_and_shrinks(tmp_path, text):
    project = new_project(tmp_path / "project", text, growing_config())
    folder = project / "results/packed/big/t"
    add_month(project, "01")
    tokgate(project, "run")
    before, export = stats(folder), stats(folder, "transformers/tokenizer.json")
    first = read_lines(folder / "data_path.txt")
    index = write_lines(project / first[0].split()[1] / "cache/index.npy", ["Megatron's"])

    add_month(project, "02")
    assert "02/0.txt is new" in tokgate(project, "gate", status=1).stdout
    seen = []
    ran = run_here(project, "gate", before_each=lambda _: seen.append(stats(folder, "*.txt")))
    assert all(len(blend_files) == 3 for blend_files in seen)
    read = {file["path"] for spec in ran if spec.step == "part" for file in spec.params["files"]}
    assert read == {f"pool/en/02/{number}.txt" for number in range(6)}
    assert before.items() < stats(folder).items()
    assert export == stats(folder, "transformers/tokenizer.json")
    assert index.exists()
    assert len(read_lines(folder / "data_path.txt")) > len(first)
    tokenizer = package.load(project / "results/tokenizers/t")
    packed = [ids for split in ("en", "en/val") for ids in package.read_shards(folder / split)]
    source = sorted(project.glob("pool/en/*/*.txt"))
    lines = [line for path in source for line in read_lines(path)]
    assert Counter(map(tokenizer.decode, packed)) == Counter(lines)
    flags = ["--tokenizer", "results/tokenizers/t", "--shards", folder / "en", "--input", *source]
    assert "roundtrip passed" in tokgate(project, "roundtrip", *flags).stdout

    shutil.rmtree(project / "pool/en/01")
    write_lines(project / "pool/en/02/1.txt", sentences("en", 70, "changed"))
    assert "has to be restarted" in tokgate(project, "run").stdout
    assert not index.parent.parent.exists()
    assert hashes(project) == clean_build(project, text, growing_config())


@pytest.mark.slow
def test_a_shards_name_changes_with_its_contents(tmp_path, text):
    project, found = new_project(tmp_path, text), []
    add_month(project, "01", files=2)
    for config in growing_config(), growing_config(markers="eos"), growing_config("file://pool"):
        write_config(project, config)
        run_here(project, "gate")
        manifest = read_manifest(project / "results/packed/big/t/en")
        assert (manifest.format_version, manifest.holdout_by) == (4, "text")
        found.append({shard.name for shard in manifest.shards})
    assert found[0] == found[2]
    assert found[0].isdisjoint(found[1])


@pytest.mark.slow
def test_a_copy_of_a_folder_is_packed_twice_with_a_warning(tmp_path, text, logged):
    add_month(new_project(tmp_path, text, growing_config()), "01", files=1)
    shutil.copytree(tmp_path / "pool/en/01", tmp_path / "pool/en/02")
    run_here(tmp_path, "gate")
    assert "the same text more than once" in logged.text
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [160]
    [line] = read_lines(tmp_path / "results/packed/big/t/data_path.txt")
    assert float(line.split()[0]) == 1


@pytest.mark.slow
def test_a_new_commit_on_the_hub_packs_only_its_new_files(tmp_path, text, monkeypatch):
    def month(name):
        return {f"en/{name}/0.txt": "\n".join(sentences("en", 100, name)).encode()}

    new_project(tmp_path, text, growing_config("hf://datasets/a/web"))
    with Hub({"a/web": month("01")}) as hub:
        environment = hub.environment(tmp_path / "hf")
        tokgate(tmp_path, "run", "--dry-run", **environment)
        assert not hub.listings
        assert "Gate passed" in tokgate(tmp_path, "run", **environment).stdout
        hub.repositories["a/web"] |= month("02")
        monkeypatch.setattr(stand_in_hub, "REVISION", "b" * 40)
        shutil.rmtree(tmp_path / "results/listings")
        before = hub.sent.copy()
        assert "Gate passed" in tokgate(tmp_path, "run", **environment).stdout
        assert (hub.sent - before).keys() == month("02").keys()
    assert [row["documents"] for row in rows(tmp_path, "packed")] == [200]


@pytest.mark.slow
def test_a_dataset_that_cannot_be_divided_is_refused_before_any_job(tmp_path, text):
    done = tokgate(new_project(tmp_path, text, growing_config()), "run", status=1)
    assert "datasets.big: no file matches pool/{lang}/*/*.txt" in done.stdout
    add_month(tmp_path, "01", files=30)
    write_config(tmp_path, growing_config(part_bytes=1))
    assert "into over 100,000 parts" in tokgate(tmp_path, "run", status=1).stdout
    assert not (tmp_path / "results/corpora").exists()


def test_a_huge_file_is_hashed_by_one_job(tmp_path, monkeypatch):
    reads, real = [], remembering.file_sha256
    monkeypatch.setattr(remembering, "HUGE_FILE", 10**6)
    monkeypatch.setattr(remembering, "file_sha256", lambda path: reads.append(path) or real(path))
    huge, small = write_lines(tmp_path / "a", ["a" * 2**20]), write_lines(tmp_path / "b", [])
    jobs = [remembering.Hashes(tmp_path / "cache") for _ in range(3)]
    for job in jobs:
        job.sha256(small)  # each has now read the folder's hashes, without that of the huge file
    assert {job.sha256(huge) for job in jobs} == {real(huge)}
    assert reads.count(huge) == 1

"""Packing a dataset again after an interruption."""

import shutil
from functools import partial
from pathlib import Path

import pytest

import tokgate
from projects import hashes
from sampletext import STUDY
from tokgate.pack.datasets import parts
from tokgate.pack.datasets.staging import stage_dataset, staged_records
from tokgate.pack.writing import writer
from tokgate.settings.stages import Packing
from tokgate.text.tracing import Tracer
from trainers import plain

STAGED, PACKED = Path("results/staged"), Path("results/packed")


@pytest.fixture
def project(tmp_path, monkeypatch, trained, text):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained("bpe"), "t")
    stage(text / "train")
    return tmp_path


def stage(folder):
    files = {language: [plain(folder / f"{language}.txt")] for language in STUDY}
    stage_dataset(files, None, 1, STAGED, Path("results/.cache/fetched"), Tracer())


def pack(key="first"):
    shutil.rmtree(PACKED, ignore_errors=True)
    documents = {language: partial(staged_records, STAGED, language) for language in STUDY}
    whole = parts.Part(tokgate.load("t"), documents, Packing(shard_bytes=4000), 1, number=None)
    whole.pack(
        PACKED, Path("results/.cache/packing", key), Path("results/accounts"), lambda *_: None
    )


def pack_shards(monkeypatch, stop_after=None):
    """Runs the job, and gives the number of shards that it wrote."""
    written, write = [], writer._Packer._write_shard

    def counting(*arguments, **options):
        if len(written) == stop_after:
            raise KeyboardInterrupt
        written.append(write(*arguments, **options))
        return written[-1]

    with monkeypatch.context() as patch:
        patch.setattr(writer._Packer, "_write_shard", counting)
        pack()
    return len(written)


def test_finished_shards_are_not_written_again(project, monkeypatch):
    total, clean = pack_shards(monkeypatch), hashes(project)
    with pytest.raises(KeyboardInterrupt):
        pack_shards(monkeypatch, stop_after=total - 2)
    assert pack_shards(monkeypatch) == 2
    assert hashes(project) == clean


def test_another_key_starts_afresh_and_leaves_nothing_behind(project, monkeypatch, text):
    with pytest.raises(KeyboardInterrupt):
        pack_shards(monkeypatch, stop_after=3)
    other = shutil.copytree(text / "train", project / "other")
    (other / "en.txt").write_bytes((other / "en.txt").read_bytes().replace(b".", b"!"))
    stage(other)
    pack("second")
    resumed = hashes(project)
    assert not list(project.glob("results/.cache/packing/*"))
    pack("second")
    assert resumed == hashes(project)


def test_a_kill_while_the_shards_are_verified(project, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    pack()
    clean = hashes(project)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(parts.Part, "_verify", killed)
        pack()
    assert pack_shards(monkeypatch) == 0
    assert hashes(project) == clean

"""The workflow's pack job after an interruption. Snakemake has cleared its outputs by then."""

import shutil

import pytest

from projects import hashes
from sampletext import STUDY
from tokgate.atomic import scratch_path
from tokgate.config.source import Source
from tokgate.config.stages import Packing
from tokgate.flow import layout, pack_jobs
from tokgate.pack import writer


@pytest.fixture
def project(tmp_path, monkeypatch, trained, text):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained("bpe"), layout.tokenizer("t"))
    stage(text / "train")
    return tmp_path


def stage(folder):
    sources = [Source(path=str(folder / "{lang}.txt")).model_dump()]
    pack_jobs.stage("d", {"sources": sources}, STUDY, None, seed=1, threads=1)


def pack():
    shutil.rmtree(layout.packed("d", "t"), ignore_errors=True)
    pack_jobs.pack("d", "t", Packing(shard_bytes=4000).model_dump(), seed=1, threads=1)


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


def test_other_text_of_the_same_size_starts_afresh(project, monkeypatch, text):
    with pytest.raises(KeyboardInterrupt):
        pack_shards(monkeypatch, stop_after=3)
    other = shutil.copytree(text / "train", project / "other")
    (other / "en.txt").write_bytes((other / "en.txt").read_bytes().replace(b".", b"!"))
    stage(other)
    pack()
    resumed = hashes(project)
    pack()
    assert resumed == hashes(project)


def test_a_kill_while_the_table_is_written(project, monkeypatch):
    def killed(path, *_):
        scratch_path(path).write_bytes(b"PAR1")
        raise KeyboardInterrupt

    pack()
    clean = hashes(project)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pack_jobs, "write_table", killed)
        pack()
    assert pack_shards(monkeypatch) == 0
    assert hashes(project) == clean

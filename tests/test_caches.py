"""A damaged cache is rebuilt, and no job waits for ever on a cache's lock."""

import errno
import fcntl
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sampletext import write_lines
from tokgate.kernels import classes, jit
from tokgate.proofs import hashes
from tokgate.storage.caching import optional_lock
from tokgate.storage.serialization import file_sha256
from tokgate.text import streams
from tokgate.text.fetching import read_chunks
from trainers import plain

DAMAGE = {
    "one byte": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "a zeroed sector": lambda data: bytes(len(data[:512])) + data[512:],
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
}


@pytest.fixture(params=DAMAGE)
def damage(request):
    def spoil(paths):
        paths = [path for path in paths if path.is_file() and path.stat().st_size]
        assert paths
        for path in paths:
            path.write_bytes(DAMAGE[request.param](path.read_bytes()))

    return spoil


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Calls a kernel as a new job would, and says whether it had to compile."""
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path)

    def call():
        kernel = jit.kernel(doubled)
        assert kernel(21) == 42
        return bool(kernel.stats.cache_misses)

    return call


def doubled(number):
    return 2 * number


def test_damaged_compiled_code_is_rebuilt(tmp_path, compiled, damage):
    assert [compiled(), compiled()] == [True, False]
    damage(tmp_path.glob("*.nbc"))
    assert [compiled(), compiled()] == [True, False]


def test_a_hit_takes_no_lock_and_a_miss_waits_only_so_long(tmp_path, compiled, monkeypatch):
    compiled()
    [lock], [code] = tmp_path.glob("*.lock"), tmp_path.glob("*.nbc")
    with optional_lock(lock, 1):
        with monkeypatch.context() as patch:
            patch.delattr(jit, "optional_lock")
            assert not compiled()
        code.unlink()
        monkeypatch.setattr(jit, "LOCK_SECONDS", 0.1)
        assert compiled()


def test_a_file_system_without_flock_causes_no_wait(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.delattr(time, "sleep")
    with optional_lock(tmp_path / "lock", 60), optional_lock(tmp_path / "lock", 60):
        pass


def test_a_damaged_class_table_is_rebuilt(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(classes, "cache_folder", lambda: tmp_path)
    table = np.full(classes.CODE_POINTS, classes.LETTER, np.uint8)
    classes.stored_table("a", table.copy)
    damage(tmp_path.iterdir())
    assert np.array_equal(classes.stored_table("a", table.copy), table)
    assert np.array_equal(classes.stored_table("a", pytest.fail), table)


def test_damaged_hashes_are_taken_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(hashes, "_settled", lambda status: True)
    path, first = write_lines(tmp_path / "a", ["a"]), hashes.Hashes(tmp_path / "cache")
    first.sha256(path)
    first.save()
    damage((tmp_path / "cache").iterdir())
    assert hashes.Hashes(tmp_path / "cache").sha256(path) == file_sha256(path)


def test_the_wait_for_another_jobs_hash_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "HUGE_FILE", 1)
    monkeypatch.setattr(hashes, "LOCK_SECONDS", 0.1)
    path = write_lines(tmp_path / "a", ["a"])
    with optional_lock(tmp_path / f"{hashes.digest(str(path))}.lock", 1):
        assert hashes.Hashes(tmp_path).sha256(path) == file_sha256(path)


@pytest.mark.parametrize("name", ["a.txt", "a.parquet"])
def test_damaged_fetched_text_is_fetched_again(tmp_path, monkeypatch, damage, name):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 64)
    lines = [f"line {number}" for number in range(40)]
    write_lines(tmp_path / "a.txt", lines)
    pq.write_table(pa.table({"text": lines}), tmp_path / "a.parquet", row_group_size=10)
    file, cache = replace(plain(tmp_path / name), path=f"file://{tmp_path / name}"), tmp_path / "c"
    expected = [chunk() for chunk in read_chunks([file], 1, cache, False)]
    assert sorted(line for _, records in expected for line in records.texts) == sorted(lines)
    damage(cache.rglob("*"))
    chunks = list(read_chunks([file], 1, cache, False))
    assert [chunk() for chunk in reversed(chunks)] == expected[::-1]

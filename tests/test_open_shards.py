"""What was opened stays the same data, or reading it is an error."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from projects import edited, new_project, run_here, tiny_config
from sampletext import sentences, write_lines
from tokgate import TokgateError, read_shards, read_windows

FOLDER = "results/packed/big/t"


def contents(windows):
    return np.stack([window["input_ids"] for window in windows])


@pytest.mark.parametrize("kind", ["megatron", "llmc", "nanotron"])
def test_a_folder_that_is_packed_again_gives_the_old_data_or_an_error(cli, trained, tmp_path, kind):
    def pack(seed):
        source = write_lines(tmp_path / "pages.txt", sentences("en", 300, seed))
        flags = ["--format", kind, "--shard-bytes", "6kB", "--output", "out"]
        cli("pack", "--tokenizer", trained("bpe"), "--input", source, *flags)

    pack("first")
    windows, shards = read_windows("out", 32), read_shards("out")
    before, first, pickled = contents(windows), shards[0].tolist(), pickle.dumps([windows, shards])
    pack("first")
    assert np.array_equal(contents(windows), before)
    assert pickle.loads(pickled)[1][0].tolist() == first
    pack("second")
    assert shards[0].tolist() == first
    for read in (
        lambda: windows[0],
        lambda: shards[-1],
        lambda: shards.mask(0),
        lambda: pickle.loads(pickled),
    ):
        with pytest.raises(TokgateError, match="packed again since it was opened"):
            read()


def add_month(project, month):
    for language, count in ("en", 200), ("ar", 400):
        write_lines(project / f"pool/{language}/{month}/0.txt", sentences(language, count, month))


@pytest.fixture
def growing(tmp_path, text):
    big = {
        "text": {"path": "pool/{lang}/*/*.txt"},
        "part_bytes": "1MB",
        "weights": {"en": 9, "ar": 1},
    }
    config = edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"big": big})
    add_month(new_project(tmp_path, text, config), "01")
    return tmp_path


@pytest.mark.slow
def test_a_blend_is_the_old_one_or_the_new_at_every_moment_of_a_run(growing):
    def look(job=None):
        try:
            seen.append(contents(read_windows(growing / FOLDER, 64)).tobytes())
        except TokgateError:
            seen.append(None)

    seen = []
    run_here(growing, "gate", before_each=look)
    old = seen[-1]
    assert set(seen) == {None, old}
    add_month(growing, "02")
    seen.clear()
    run_here(growing, "gate", before_each=look)
    assert set(seen) == {old, seen[-1]}
    assert len(seen[-1]) > len(old)


@pytest.mark.slow
def test_workers_and_a_resumed_run_read_what_was_opened(growing):
    run_here(growing, "gate")
    record = growing / "checkpoints/data.json"
    windows = read_windows(growing / FOLDER, 64, snapshot=record)
    before, pickled = contents(windows), pickle.dumps(windows)
    add_month(growing, "02")
    run_here(growing, "gate")
    worker = "import pickle, sys; pickle.dump([*pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    spawned = pickle.loads(subprocess.check_output([sys.executable, "-c", worker], input=pickled))
    for same in windows, spawned, read_windows(growing / FOLDER, 64, snapshot=record):
        assert np.array_equal(contents(same), before)
    assert len(read_windows(growing / FOLDER, 64)) > len(windows)
    shutil.rmtree(growing / "pool/en/01")
    run_here(growing, "gate")
    with pytest.raises(TokgateError, match="has been deleted or packed again"):
        windows[:]
    with pytest.raises(TokgateError, match="is missing"):
        read_windows(growing / FOLDER, 64, snapshot=record)


@pytest.mark.slow
def test_a_stored_blend_that_has_only_its_table(growing):
    run_here(growing, "gate")
    folder = growing / FOLDER
    before, table = contents(read_windows(folder, 64)), (folder / "blend.parquet").read_bytes()
    (folder / "blend.json").unlink()
    assert np.array_equal(contents(read_windows(folder, 64)), before)
    add_month(growing, "02")
    run_here(growing, "gate")
    (folder / "blend.json").unlink()
    for spoil in lambda path: path.write_bytes(table), lambda path: path.unlink():
        spoil(folder / "blend.parquet")
        with pytest.raises(TokgateError, match="still being packed"):
            read_windows(folder, 64)

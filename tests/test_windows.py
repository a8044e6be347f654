"""`read_windows`, on text and on conversations."""

import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import tokgate
from chats import SHORT, conversations, write_records
from projects import edited, new_project, run_here, tiny_config
from tokgate.numerics.seeding import Shuffle
from tokgate.pack.reading import packing as module
from trainers import train_flavor


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 1000])
def test_a_shuffle_is_a_permutation(count):
    assert sorted(Shuffle(1, count)[index] for index in range(count)) == [*range(count)]


def test_a_seed_gives_the_same_order_for_ever():
    assert [Shuffle(1, 1000)[index] for index in range(4)] == [89, 11, 718, 152]


def as_rows(windows, key):
    return [tuple(window[key].tolist()) for window in windows]


@pytest.mark.parametrize("kind", ["megatron", "llmc", "nanotron"])
@pytest.mark.parametrize("length", [7, 3000])
def test_text_is_cut_into_windows(cli, trained, text, kind, length):
    flags = ["--input", text / "dev/en.txt", text / "train/en.txt", "--shard-bytes", 5000]
    cli("pack", "--tokenizer", trained("bpe"), *flags, "--format", kind, "--output", "s")
    documents, windows = list(tokgate.read_shards("s")), tokgate.read_windows("s", length)
    ids = np.concatenate(documents).tolist()
    places = np.concatenate([np.arange(len(each)) for each in documents])
    expected = [
        (tuple(ids[at : at + length]), tuple(np.minimum(places[at : at + length], range(length))))
        for at in range(0, len(ids) - length + 1, length)
    ]
    found = [*zip(as_rows(windows, "input_ids"), as_rows(windows, "position_ids"), strict=True)]
    assert found != expected
    assert sorted(found) == sorted(expected)
    for window in windows[:9]:
        labels = np.where(window["position_ids"], window["input_ids"], -100)
        assert window["labels"].tolist() == labels.tolist()
    assert as_rows(pickle.loads(pickle.dumps(windows))[:9], "labels") == as_rows(
        windows[:9], "labels"
    )
    assert as_rows(tokgate.read_windows("s", length, seed=1)[:9], "labels") != as_rows(
        windows[:9], "labels"
    )


@pytest.mark.parametrize("length", [300, 4096])
def test_conversations_are_packed_whole(cli, tmp_path, text, monkeypatch, capfd, length):
    monkeypatch.setattr(module, "BLOCK", 400)
    flags = ["--input", write_records(tmp_path / "a.jsonl", conversations(900, 1)), "--chat"]
    tokenizer = train_flavor("chatml", text, tmp_path)
    cli("pack", "--tokenizer", tokenizer, *flags, "--shard-bytes", "30kB", "--output", "s")
    shards, windows = tokgate.read_shards("s"), tokgate.read_windows("s", length)
    expected = Counter(
        (tuple(ids), tuple(np.where(shards.mask(index), ids.astype(int), -100)))
        for index, ids in enumerate(shards)
        if len(ids) <= length
    )
    found, padding = Counter(), 0
    for window in windows:
        assert {(array.shape, array.dtype.name) for array in window.values()} == {
            ((length,), "int64")
        }
        for start, end in pairwise([*np.flatnonzero(window["position_ids"] == 0), length]):
            ids, labels = (tuple(window[key][start:end]) for key in ("input_ids", "labels"))
            if any(ids):
                found[ids, labels] += 1
            else:
                assert set(labels) == {-100}
                padding += end - start
    assert found == expected
    assert windows.left_out == 900 - expected.total()
    if length == 300:
        assert (
            f"{windows.left_out} conversations have more than 300 tokens" in capfd.readouterr().err
        )
    else:
        assert padding / (length * len(windows)) < 0.05


@pytest.mark.slow
def test_a_dataset_is_read_by_its_blend(tmp_path, text):
    datasets = {"mix": {"weights": {"en": 3, "zh": 1}, "tokens": 64000}, "all": {}}
    config = edited(tiny_config(), tokenizers__t__flavor="bpe", datasets=datasets)
    run_here(new_project(tmp_path, text, config), "gate")
    folder = tmp_path / "results/packed/mix/t"
    drawn = as_rows(tokgate.read_windows(folder, 32), "input_ids")
    english = set(as_rows(tokgate.read_windows(folder / "en", 32), "input_ids"))
    is_english = [window in english for window in drawn]
    assert (len(drawn), sum(is_english)) == pytest.approx((2000, 1500), abs=4)
    assert 120 < sum(is_english[:200]) < 180
    uses = Counter(window for window in drawn if window in english)
    assert (uses.keys(), max(uses.values()) - min(uses.values())) == (english, 1)
    folder = tmp_path / "results/packed/all/t"
    each = [len(tokgate.read_windows(folder / name, 32)) for name in ("en", "ar", "zh")]
    assert len(tokgate.read_windows(folder, 32)) == sum(each)


@pytest.mark.slow
def test_a_blend_keeps_its_weights_when_conversations_are_left_out(tmp_path, text):
    for language, padding in ("en", 0), ("ar", 900):
        records = [
            [SHORT[0], SHORT[1] | {"content": "a" + "é" * padding * (n % 2)}] for n in range(200)
        ]
        write_records(tmp_path / f"{language}.jsonl", [{"messages": each} for each in records])
    dataset = {"text": {"path": "{lang}.jsonl"}, "chat": True, "weights": {"en": 1, "ar": 1}}
    changes = {"tokenizers__t__flavor": "bpe", "tokenizers__t__chat_template": "chatml"}
    config = edited(tiny_config(), **changes, datasets={"d": dataset})
    run_here(new_project(tmp_path, text, config), "gate")
    folder = tmp_path / "results/packed/d/t"
    english = len(tokgate.read_windows(folder / "en", 256))
    assert len(tokgate.read_windows(folder, 256)) == pytest.approx(2 * english, rel=0.1)


def test_what_cannot_be_read_is_refused(cli, trained, text):
    command = [
        "pack",
        "--tokenizer",
        trained("bpe"),
        "--input",
        text / "dev/en.txt",
        "--output",
        "s",
    ]
    cli(*command)
    for folder, length, message in (
        ("s", 10**6, "fewer tokens"),
        ("s", 0, "at least"),
        (".", 8, "neither"),
    ):
        with pytest.raises(tokgate.TokgateError, match=message):
            tokgate.read_windows(folder, length)
    pickled = pickle.dumps(tokgate.read_windows("s", 8))
    cli(*command, "--seed", 2)
    with pytest.raises(tokgate.TokgateError, match="packed again since it was opened"):
        pickle.loads(pickled)


@pytest.mark.parametrize("packing", ["whole", "none"])
def test_only_a_text_that_is_longer_than_a_window_is_cut(cli, trained, text, packing):
    flags = ["--input", text / "dev/en.txt", "--shard-bytes", 2000, "--output", "s"]
    cli("pack", "--tokenizer", trained("bpe"), *flags)
    documents = [ids.tolist() for ids in tokgate.read_shards("s")]
    expected = [ids[at : at + 30] for ids in documents for at in range(0, len(ids), 30)]
    assert len(documents) < len(expected) < 2 * len(documents)
    expected = [ids for ids in expected if len(ids) > 1 or packing == "whole"]
    found, windows = [], tokgate.read_windows("s", 30, packing=packing)
    for window in windows:
        pieces = np.split(window["input_ids"], np.flatnonzero(window["position_ids"] == 0)[1:])
        found += [each.tolist() for each in pieces if each.any()]
        assert len(pieces) == 1 if packing == "none" else len(window["labels"]) == 30
    assert (sorted(found), windows.left_out) == (sorted(expected), 0)
    with pytest.raises(tokgate.TokgateError, match="packing: 'best' is not"):
        tokgate.read_windows("s", 30, packing="best")


@pytest.mark.parametrize("shortest", [1, 200, 500])
def test_documents_of_at_most_half_a_window_leave_little_padding(shortest):
    lengths = np.random.default_rng(1).integers(shortest, 2049, 5000)
    filled = np.bincount(module.first_fit_decreasing(lengths, 4096), lengths)
    assert 0 < filled.min() <= filled.max() <= 4096
    assert filled.mean() > 0.95 * 4096

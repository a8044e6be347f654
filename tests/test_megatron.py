"""The hand-over to Megatron: the flags that tokgate writes, in megatron-core's own builder."""

import argparse
import json
import re
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import tokgate as package
from projects import edited, new_project, run_here, tiny_config, write_config
from sampletext import sentences, write_lines
from tokgate.pack.formats.megatron import Entry, blend_warnings

FOLDER = Path("results/packed/big/t")


def stated_flags(*more):
    parser = argparse.ArgumentParser()
    for name in "data-args-path", "per-split-data-args-path", "split", "data-cache-path":
        parser.add_argument(f"--{name}")
    parser.add_argument("--mid-level-dataset-surplus", type=float, default=0.005)
    words = [*(FOLDER / "megatron_args.txt").read_text().split(), *more]
    return parser.parse_known_args(words)[0]


def build(train, valid, *more, context=32):
    """Megatron's training and validation sets. Its wheel has no parser, so this reads the flags."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from megatron.core.datasets.blended_megatron_dataset_builder import (
            BlendedMegatronDatasetBuilder,
        )
        from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
        from megatron.core.datasets.utils import get_blend_from_list

    flags = stated_flags(*more)
    if flags.data_args_path:
        blends = {"blend": get_blend_from_list(Path(flags.data_args_path).read_text().split())}
    else:
        splits = json.loads(Path(flags.per_split_data_args_path).read_text())
        blends = {
            "blend_per_split": [get_blend_from_list(splits[s]) for s in ("train", "valid", "test")]
        }
    config = GPTDatasetConfig(
        **blends,
        split=flags.split,
        path_to_cache=flags.data_cache_path,
        mid_level_dataset_surplus=flags.mid_level_dataset_surplus,
        random_seed=1,
        sequence_length=context,
        tokenizer=SimpleNamespace(eod=2, vocab_size=600, unique_identifiers={}),
        **dict.fromkeys(["reset_position_ids", "reset_attention_mask", "eod_mask_loss"], False),
        create_attention_mask=False,
    )
    sizes = [train, valid, 0]
    return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()[:2]


def whole_documents(dataset):
    """Read every sample, and count the documents that lie wholly within one."""
    samples = (" ".join(map(str, dataset[at]["tokens"].tolist())) for at in range(len(dataset)))
    return Counter(each for text in samples for each in re.findall(r"\b1 [\d ]*?\b2\b", text))


def stored(*places):
    return {" ".join(map(str, ids)) for p in places for ids in package.read_shards(FOLDER / p)}


def study(**dataset):
    dataset |= {"text": {"path": "pool/{lang}/*/*.txt"}, "weights": {"en": 3, "ar": 1}}
    big = {"shard_bytes": "8kB", "export": True} | dataset
    return edited(tiny_config(), tokenizers__t__flavor="bpe", datasets={"big": big})


def add_month(folder, month, lines=400):
    for language in "en", "ar":
        write_lines(folder / f"pool/{language}/{month}/0.txt", sentences(language, lines, month))


@pytest.fixture
def project(tmp_path, text, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_month(new_project(tmp_path, text), "01")
    return tmp_path


def pack(project, config):
    write_config(project, config)
    run_here(project, "gate")


@pytest.mark.peers
def test_training_and_validation_blends(project):
    from transformers import AutoTokenizer

    pack(project, study(holdout=0.2))
    train, valid = build(4000, 1000)
    assert whole_documents(train).keys() <= stored("en", "ar")
    assert set() < whole_documents(valid).keys() <= stored("en/val", "ar/val")
    english = ["/en/" in train.datasets[index].dataset_path for index in train.dataset_index]
    assert sum(english) / len(english) == pytest.approx(0.75, abs=0.005)
    words = (FOLDER / "megatron_args.txt").read_text().split()
    assert (
        AutoTokenizer.from_pretrained(words[words.index("--tokenizer-model") + 1]).eos_token_id == 2
    )


@pytest.mark.peers
def test_without_a_holdout_even_a_shard_of_one_document_is_trained_on(project):
    add_month(project, "02", lines=1)
    pack(project, study(part_bytes="1MB"))
    train, valid = build(4000, 0)
    assert valid is None
    assert set() < whole_documents(train).keys() <= stored("en", "ar")


@pytest.mark.peers
@pytest.mark.parametrize("samples", [10, 32, 80])
def test_the_advice_for_few_validation_samples_works(project, logged, samples):
    """Megatron rounds the light shards' samples up, and the one heavy shard has to supply them."""
    for month in range(30):
        write_lines(project / f"pool/ar/{month}/0.txt", sentences("ar", 60, month))
    pack(project, study(holdout=0.05, part_bytes="1MB"))
    shards = int(re.search(r"validation samples in all.* to (\d+) / N", logged.text)[1])
    with pytest.raises(IndexError):
        whole_documents(build(1, samples, context=256)[1])
    _, valid = build(1, samples, "--mid-level-dataset-surplus", str(shards / samples), context=256)
    assert set() < whole_documents(valid).keys() <= stored("en/val", "ar/val")


@pytest.mark.peers
@pytest.mark.parametrize(
    ("division", "flags"),
    [
        ({"part_bytes": "20kB"}, ["--data-cache-path", "cache"]),
        ({"part_bytes": "20kB"}, []),
        ({"parts": 2}, []),
        ({}, []),
    ],
    ids=str,
)
def test_a_dataset_that_changed_after_its_indices_were_cached(
    project, logged, monkeypatch, division, flags
):
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)  # which writes the blend's cache
    config = study(**division)
    pack(project, config)
    before = whole_documents(build(4000, 0, *flags)[0])
    assert list(project.rglob("cache/**/*sample_index.npy"))
    assert "--data-cache-path" not in logged.text
    add_month(project, "00", lines=300)
    add_month(project, "01", lines=350)
    pack(project, config)
    after = whole_documents(build(4000, 0, *flags)[0])
    assert after.keys() - before.keys()
    assert after.keys() <= stored("en", "ar")
    assert ("--data-cache-path" in logged.text) == ("part_bytes" not in division)


def test_packing_files_again_removes_the_cached_indices(cli, tmp_path, trained, text):
    command = ["pack", "--tokenizer", trained("bpe"), "--output", "out", "--input"]
    cli(*command, text / "train/en.txt")
    index = write_lines(tmp_path / "out/shard_00000/cache/GPTDataset_indices/a.npy", ["old"])
    assert not cli(*command, text / "train/en.txt").err
    assert index.exists()
    assert "--data-cache-path" in cli(*command, text / "dev/en.txt").err
    assert not (tmp_path / "out/shard_00000").exists()


def test_warnings_about_a_blend():
    def warned(shards, tokens=2**25, valid=0):
        train = {str(n): Entry(1 / shards, tokens) for n in range(shards)}
        held_out = {str(n): Entry(1 / valid, 2**15) for n in range(valid)}
        return " ".join(blend_warnings(train, held_out, shards * tokens))

    assert not warned(170)
    assert "1,026 files open for these shards; raise `shard_bytes`" in warned(171)
    assert "at most 32,766 shards" in warned(32767)
    assert "fewer than 1,000 validation samples" in warned(10, valid=5)
    assert "fewer than 2,000 training samples" in warned(10, tokens=10**5)

import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings

import tokgate
from plain_bpe import aliased, plain_merges, split_line
from sampletext import STUDY, awkward_text, read_lines, write_lines
from tokgate.flavors.bpe import Bpe
from tokgate.flavors.flavor import TrainingInputs
from tokgate.flavors.parity_bpe import ParityBpe
from tokgate.storage.tables import read_table
from tokgate.train import engine
from tokgate.train.words import Words, count_words
from trainers import NTREX, NTREX_STUDY, ROOT, plain

SPLITS = ["gpt2", "o200k", "qwen35", "whitespace", "none", r"regex:[ab]+|\d"]


def as_counter(words):
    spans = pairwise(words.bounds)
    return Counter(
        {bytes(words.symbols[a:b]): int(n) for (a, b), n in zip(spans, words.counts, strict=True)}
    )


def merges_in(data):
    return [tuple(line.split(" ")) for line in data.decode().split("\n")[1:-1]]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("keep", [False, True])
@settings(max_examples=400)
@given(text=awkward_text)
def test_scanners_agree_with_regex(split, keep, text):
    lines = [line + ("\n" if keep else "") for line in text.split("\n")]
    expected = Counter(word.encode() for line in lines for word in split_line(line, split))
    assert as_counter(count_words([[text + "\n"]], split, keep, 1)[0]) == expected


def test_counting_is_the_same_on_any_threads_and_as_tables_grow():
    random = Random(0)
    blocks = [
        " ".join(f"w{random.randrange(30000):x}{'long' * (n % 3)}" for n in range(4000)) + "\n"
        for _ in range(9)
    ]
    expected = Counter(word.encode() for block in blocks for word in block.split())
    for threads in 1, 3:
        [words] = count_words([blocks], "whitespace", False, threads)
        assert {word[1:]: n for word, n in as_counter(words).items()} == expected


def random_case(seed):
    random = Random(seed)
    atoms = ["a", "a", "b", "ab", " ", " ", "é", "1", "\r", "<eos>", "中", "'s", "。", "😀"]

    def lines(most):
        own = random.sample(atoms, 7)
        return [
            "".join(random.choices(own, k=random.randint(1, 25))) + "a"
            for _ in range(random.randint(1, most))
        ]

    languages = random.randint(1, 4)
    options = {"split": random.choice(SPLITS), "min_frequency": random.choice([1, 1, 2, 4])}
    options |= {
        "corpus": "c",
        "newlines": random.choice(["drop", "keep"]),
        "special_tokens": ["aba"],
        "whole_characters": seed % 4 > 1,
    }
    if seed % 2:
        options["keep_apart"] = random.choice([None, "newlines", "punctuation"])
        options["max_piece_length"] = random.choice([None, 1, 3, 5])
        options["forbid"] = random.sample(["^ a", "b$", "中", r"a\d"], random.randint(0, 2))
    if seed % 3 == 0:
        chosen = Bpe(flavor="bpe", **options)
    else:
        chosen = ParityBpe(
            flavor="pa",
            variant=random.choice(["base", "window", "window"]),
            window_size=random.choice([1, 4, 10]),
            alpha=random.choice([0.5, 1, 1.5]),
            global_merges=random.choice([0, 0, 5]),
            ratio=random.choice([None, [random.choice([1, 1.5]) for _ in range(languages)]]),
            **options,
        )
    return chosen, [lines(25) for _ in range(languages)], [lines(5) for _ in range(languages)]


@pytest.mark.parametrize("seed", range(90))
def test_the_engine_agrees_with_the_plain_version_until_pairs_run_out(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(engine, "SPARE_HEAP_ENTRIES", seed % 4)  # so that heaps overflow
    chosen, training, dev = random_case(seed)
    expected = plain_merges(chosen, training, dev, 10**6)
    paths = [write_lines(tmp_path / f"{i}.txt", lines) for i, lines in enumerate(training)]
    texts = {path.stem: [plain(path, format="text")] for path in paths}
    blocks = {str(i): ["".join(line + "\n" for line in lines)] for i, lines in enumerate(dev)}
    chosen.vocab_size = chosen.smallest_size + len(expected)
    assert merges_in(chosen.train(TrainingInputs("t", texts, blocks), 2)["merges.txt"]) == expected
    chosen.vocab_size += 1
    with pytest.raises(tokgate.TokgateError, match=f"run out at {chosen.vocab_size - 1} pieces"):
        chosen.train(TrainingInputs("t", texts, blocks), 2)


def test_merges_worked_by_hand(cli, tmp_path):
    """aa occurs three times, counting the overlap; then (b, CR) has the lowest ids."""
    (tmp_path / "a.txt").write_bytes(b"aaa\r\naab\r\r\n")
    cli("train", "bpe", "--input", "a.txt", "--split", "none", "--vocab-size", 262, "--output", "t")
    assert merges_in((tmp_path / "t/merges.txt").read_bytes()) == [("a", "a"), aliased("b\r")]


def test_counts_past_two_to_the_31():
    words = Words.of({b"ab": 2**33, b"cd": 2**33 + 1, b"abx": 2**31})
    learnt = engine.Engine([words], alphabet=256, merges=3).learn_all(
        lambda *pair: True, engine.Parity()
    )
    assert learnt.merges[:, :3].tolist() == [
        [97, 98, 2**33 + 2**31],
        [99, 100, 2**33 + 1],
        [256, 120, 2**31],
    ]


@pytest.mark.interface
@pytest.mark.parametrize("split", ["o200k", "qwen35", "gpt2", "whitespace"])
@pytest.mark.parametrize("letters", ["a", "的一是不了人我在有他"])
def test_a_megabyte_without_a_space(cli, tmp_path, split, letters):
    line = "".join(Random(0).choices(letters, k=2**20 // len(letters[0].encode())))
    write_lines(tmp_path / "a.txt", [line])
    size = 275 if letters == "a" else 2000
    cli("train", "bpe", "--input", "a.txt", "--split", split, "--vocab-size", size, "--output", "t")
    tokenizer = tokgate.load(tmp_path / "t")
    ids = tokenizer.encode(line)
    assert len(ids) < len(line) / 2
    assert tokenizer.decode(ids) == line


@pytest.mark.interface
@pytest.mark.parametrize("name", ["bpe", "o200k", "pa", "whitespace", "none", "regex"])
def test_the_library_splits_as_training_does(cli, tmp_path, name):
    """With every pair merged, each word of training is one token."""
    from sampletext import AWKWARD
    from trainers import FLAVORS

    split = FLAVORS[name].get("split", "qwen35")
    random = Random(0)
    atoms = [atom for atom in AWKWARD if "<" not in atom and "\n" not in atom]
    lines = ["x" + "".join(random.choices(atoms, k=8)) + "." for _ in range(300)]
    write_lines(tmp_path / "a.txt", lines)
    command = [
        "train",
        "bpe",
        "--input",
        "a.txt",
        "--split",
        split,
        "--output",
        "t",
        "--vocab-size",
    ]
    most = cli(*command, 10**6, status=1).err.split("run out at ")[1].split()[0]
    cli(*command, most)
    tokenizer = tokgate.load(tmp_path / "t")
    for line, ids in zip(lines, tokenizer.encode_batch(lines), strict=True):
        assert [tokenizer.piece_bytes(i).decode() for i in ids] == split_line(line, split)


def test_the_trace_ends_at_each_languages_real_length(trained, text):
    trace, tokenizer = read_table(trained("pa") / "trace.parquet"), tokgate.load(trained("pa"))
    assert len(trace) == 700 - 263
    assert {row["language"] for row in trace} == set(STUDY)
    for language in STUDY:
        lengths = map(len, tokenizer.encode_batch(read_lines(text / "dev" / f"{language}.txt")))
        assert trace[-1][f"length_{language}"] == sum(lengths)


def ntrex_merges(cli, tmp_path, languages, flavor, *flags):
    def files(split):
        return [NTREX / split / f"{language}.txt" for language in languages]

    dev = ["--dev", *files("dev")] if flavor == "pa" and "--ratio" not in flags else []
    flags = [*flags, "--no-whole-characters"]
    cli("train", flavor, "--input", *files("train"), *dev, *flags, "--output", "t")
    return (tmp_path / "t/merges.txt").read_bytes()


@pytest.mark.shared
@pytest.mark.parametrize(
    ("split", "flags", "expected"),
    [
        ("whitespace", "bpe", "a895f93560640373"),
        ("whitespace", "pa --variant base", "3228bea3a683d2fb"),
        ("whitespace", "pa --variant window", "f78580027904f524"),
        ("gpt2", "bpe", "0e84a82ffa81b7bc"),
        ("gpt2", "pa --variant base", "41e1586991b16413"),
        ("gpt2", "pa --variant window", "5c0c0a8d8c8914e2"),
    ],
)
def test_reference_digests(cli, tmp_path, split, flags, expected):
    data = ntrex_merges(
        cli, tmp_path, NTREX_STUDY, *flags.split(), "--split", split, "--vocab-size", 8192
    )
    assert hashlib.sha256(data.split(b"\n", 1)[1]).hexdigest()[:16] == expected


@pytest.mark.shared
@pytest.mark.peers
@pytest.mark.parametrize(
    ("languages", "merges"), [("hin tha kor", 1500), ("fin amh rus yor jpn tam", 5000)]
)
@pytest.mark.parametrize(
    "options",
    [
        None,
        {"variant": "base"},
        {"variant": "window"},
        {"variant": "window", "window_size": 20, "alpha": 1.2},
        {"variant": "base", "ratio": [1, 1.3, 0.9, 1, 1, 1.1]},
        {"variant": "window", "ratio": [1, 1.3, 0.9, 1, 1, 1.1]},
        {"variant": "window", "global_merges": 300},
        {"variant": "base", "global_merges": 300, "ratio": [1, 1.3, 0.9, 1, 1, 1.1]},
    ],
    ids=str,
)
def test_against_tokenizers(cli, tmp_path, languages, merges, options):
    languages = languages.split()
    if options and "ratio" in options:
        options = options | {"ratio": options["ratio"][: len(languages)]}
    job = json.dumps([str(NTREX), languages, merges, options])
    peer = [sys.executable, ROOT / "tests/peer_trainer.py", job]  # it can hang, hence the process
    theirs = json.loads(subprocess.run(peer, capture_output=True, check=True, timeout=120).stdout)
    flags = ["--split", "gpt2", "--vocab-size", 260 + merges]
    for key, value in (options or {}).items():
        flags += [f"--{key.replace('_', '-')}", *np.atleast_1d(value)]
    ours = ntrex_merges(cli, tmp_path, languages, "pa" if options else "bpe", *flags)
    assert merges_in(ours) == [tuple(pair) for pair in theirs]


def test_the_worked_example_of_a_merge():
    merging = engine.Engine([Words.of({b"abab": 3})], alphabet=256, merges=5)
    assert merging.learn_all(lambda *pair: True, engine.Parity()).merges[:, :3].tolist() == [
        [97, 98, 6],
        [256, 256, 3],
    ]


def test_jobs_that_start_together_compile_once_and_write_nothing_beside_the_source(tmp_path):
    write_lines(tmp_path / "vocab.txt", ["a", "b"])
    script = (
        "import tokgate, numba.core.event as event\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    assert tokgate.load('vocab.txt').encode('ab') == [0, 1]\n"
        "print(bool(compiled.buffer))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
        )
        for _ in range(3)
    ]
    output = b"".join(job.communicate()[0] for job in jobs)
    assert [job.returncode for job in jobs] == [0, 0, 0]
    assert sorted(output.split()) == [b"False", b"False", b"True"]
    assert not list((ROOT / "workflow").rglob("*.nb[ci]"))

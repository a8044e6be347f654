"""Bigram trials, against a plain twin and in a study that is published."""

import csv
import math
import re
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest

import tokgate
from projects import edited, new_project, rows, run_here, tiny_config, write_config
from sampletext import read_lines, write_lines
from tokgate.proofs.verdicts import verdict_on
from tokgate.report.recommendation import advice, closing_notes
from tokgate.report.terminal import print_verdict
from tokgate.trial.bigram import Bigram, run_bigram


def plain_kneser_ney(pairs, size):
    def discount(counts):
        once, twice = (list(counts).count(times) for times in (1, 2))
        return once / (once + 2 * twice) if once and twice else 0.75

    counts, after = Counter(pairs), defaultdict(dict)
    for (previous, token), count in counts.items():
        after[previous][token] = count
    contexts = Counter(token for _, token in counts)
    upper, lower = discount(counts.values()), discount(contexts.values())

    def probability(previous, token):
        unigram = (max(contexts[token] - lower, 0) + lower * len(contexts) / size) / len(counts)
        if not (seen := after[previous]):
            return unigram
        own = max(seen.get(token, 0) - upper, 0)
        return (own + upper * len(seen) * unigram) / sum(seen.values())

    return probability


@pytest.mark.parametrize("length", [2, 9, 3000])
def test_the_probabilities_sum_to_one_and_equal_the_twins(length):
    size, ids = 40, np.minimum(np.random.default_rng(length).zipf(1.4, length), 30)
    model = Bigram(np.array_split(ids[:-1] * size + ids[1:], 7), size)
    previous, following = np.divmod(np.arange(size**2), size)
    found = model.probabilities(previous, following)
    np.testing.assert_allclose(found.reshape(size, size).sum(axis=1), 1)
    twin = plain_kneser_ney(pairwise(ids.tolist()), size)
    np.testing.assert_allclose(found, [*map(twin, previous.tolist(), following.tolist())])
    assert found.min() > 0


@pytest.mark.parametrize(("name", "markers"), [("bpe", "both"), ("unigram", "eos")])
def test_shards_are_counted_without_the_scored_text(cli, tmp_path, trained, text, name, markers):
    lines, scored = read_lines(text / "train/en.txt"), read_lines(text / "eval/en.txt")
    leaky = [min(scored, key=len), f"before {max(scored, key=len)} after"]
    flags = "--markers", markers, "--shard-bytes", "4kB", "--output", "en"
    source = write_lines(tmp_path / "a.txt", [*lines, *leaky])
    cli("pack", "--tokenizer", trained(name), "--input", source, *flags)
    tokenizer = tokgate.load(trained(name))
    [row] = run_bigram(tokenizer, [tmp_path / "en"], {"en": scored}, {})

    def pairs(texts):
        first = 1 if markers == "both" else 2
        return [p for ids in tokenizer.encode_batch(texts) for p in pairwise([first, *ids, 2])]

    twin = plain_kneser_ney(pairs(lines), tokenizer.vocab_size)
    bits = [-sum(math.log2(twin(*pair)) for pair in pairs([line])) for line in scored]
    assert row["sentence_bits"] == pytest.approx(bits)
    assert row["bits_per_byte"] == pytest.approx(sum(bits) / len("".join(scored)))
    assert (row["skipped_documents"], row["tokens_seen"]) == (2, len(pairs(lines)))


def study(**changes):
    tokenizers = {
        "plain": {"flavor": "bpe", "corpus": "c"},
        "lines": {"flavor": "bpe", "corpus": "c", "split": "none"},
        "lossy": {"flavor": "bpe", "corpus": "c", "split": "whitespace"},
    }
    config = edited(tiny_config(), tokenizers=tokenizers, vocab_size=[400, 600])
    return edited(config, trials={"quick": {"model": "bigram"}}, **changes)


def test_a_study_from_its_trial_to_a_papers_tables(tmp_path, text, cli, refused, capfd):
    write_lines(tmp_path / "articles.txt", [f"article {number // 5}" for number in range(80)])
    contrasts = [{"baseline": "plain@400", "candidate": "lines@400", "languages": ["en"]}]
    config = study(parallel__articles="articles.txt", gate__contrasts=contrasts)
    run_here(new_project(tmp_path, text, config), "report")
    choice, trials = rows(tmp_path, "choice"), rows(tmp_path, "trials")
    assert not any(row["loss_ratio"] for row in choice)

    def loss(name, language=None):
        own = [r for r in trials if r["tokenizer"] == name and language in (None, r["language"])]
        bits, size = (sum(sum(r[f"sentence_{n}"]) for r in own) for n in ("bits", "bytes"))
        return bits / size

    [row] = (row for row in rows(tmp_path, "gate") if row["check"] == "loss_ratio")
    assert row["value"] == pytest.approx(loss("lines@400", "en") / loss("plain@400", "en"))
    assert row["passed"] is None

    print_verdict(verdict_on(tmp_path / "results/gate.parquet"))
    printed, page = capfd.readouterr().out, (tmp_path / "results/report.html").read_text()
    said = [
        line
        for each in advice({"choice": choice})
        for line in (each.headline, each.margin, *each.details)
    ]
    for line in *said, *closing_notes({"choice": choice, "trials": trials}):
        assert line in printed and re.split("['<`]", line)[0] in page

    cli("tables", "--format", "csv", "--baseline", "plain", "--vocab-size", 400)
    with (tmp_path / "results/tables/main.csv").open() as file:
        main = {row["family"]: row for row in csv.DictReader(file)}
    summary = {row["tokenizer"]: row for row in rows(tmp_path, "summary")}
    assert [(name, row["marks"]) for name, row in main.items()] == [
        ("plain", ""),
        ("lines", ""),
        ("lossy", "†‡"),
    ]
    for column in "tokens_per_sentence", "gini", "renyi_efficiency":
        own, base = (summary[f"{name}@400"][column] for name in ("lines", "plain"))
        low, value, high = (float(main["lines"][column + end]) for end in ("_low", "", "_high"))
        assert low < value < high and value == pytest.approx(own)
        assert float(main["lines"][f"{column}_change"]) == pytest.approx(own / base - 1)
    assert float(main["lines"]["loss"]) == pytest.approx(loss("lines@400"))
    cli("tables")
    assert (tmp_path / "results/tables/languages.md").read_text().startswith("| Family | en | ar |")
    assert 'width="216pt"' in (tmp_path / "results/tables/cost_against_gini.svg").read_text()
    assert "the families are" in refused("tables", "--baseline", "absent")
    assert "the sizes are 400, 600" in refused("tables", "--vocab-size", 500)

    write_config(tmp_path, study())
    rerun = {spec.step for spec in run_here(tmp_path, "gate")}
    assert rerun == {"provenance", "gate"}
    assert rows(tmp_path, "choice")[0]["ci_low"] != choice[0]["ci_low"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a"] * 81, "has 81 lines, but .* has 80"),
        (["a", ""] + ["b"] * 78, "line 2 is blank"),
        (["a", "b"] * 40, "names 2 articles"),
    ],
)
def test_articles_must_match_the_sentences(tmp_path, text, lines, message):
    write_lines(tmp_path / "articles.txt", lines)
    new_project(tmp_path, text, study(parallel__articles="articles.txt"))
    with pytest.raises(tokgate.TokgateError, match=message):
        run_here(tmp_path, "articles")

"""Trials. Those that train need torch, which .venv-peers has."""

import importlib.util
import math
from collections import Counter

import numpy as np
import pytest

import tokgate as package
from projects import (
    edited,
    new_project,
    plan_of,
    planned,
    rows,
    small_config,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import read_lines, write_lines
from tokgate.analysis import gate
from tokgate.analysis.evidence import Evidence
from tokgate.config.study import Study
from tokgate.report.trials import findings, summary
from tokgate.settings.fields import validate
from tokgate.settings.stages import Contrast, Training
from tokgate.tokenizer.base import BosEos
from tokgate.trial.batches import IGNORE_INDEX, scoring_windows, training_examples
from tokgate.trial.documents import Documents, encoded, holdouts, schedule, truncated_for_scoring
from tokgate.trial.gpus import free_gpu

BOTH, END = BosEos([1], [2]), BosEos([], [2])
SMALL = {"width": 32, "layers": 1, "context": 32, "steps": 60}


@pytest.mark.parametrize("frame", [BOTH, END])
@pytest.mark.parametrize("context", [2, 3, 8, 99])
def test_each_token_is_a_target_once_and_follows_its_input(frame, context):
    bodies = [range(10, 11), range(20, 47), range(50, 55)]
    documents = [np.array([*frame.before, *body, 2]) for body in bodies]
    alone = [row for document in documents for row in scoring_windows(document, frame, context)]
    for found in training_examples(documents, frame, context), alone:
        pairs = [p for row in found for p in zip(*row, strict=True) if p[1] != IGNORE_INDEX]
        assert [target for _, target in pairs] == [i for body in bodies for i in (*body, 2)]
        opening = (frame.before or frame.after)[0]
        assert [given for given, _ in pairs] == [i for body in bodies for i in (opening, *body)]
        assert max(len(row.inputs) for row in found) <= context


@pytest.fixture
def shards(cli, tmp_path, trained, text):
    def of(name, *flags, source=text / "train/en.txt"):
        cli("pack", "--tokenizer", trained(name), "--input", source, "--output", name, *flags)
        return package.load(trained(name)), [tmp_path / name]

    return of


def test_each_step_has_the_same_documents_and_no_eval_text(shards, text, tmp_path):
    clean, (one, two, *_) = read_lines(text / "train/en.txt"), read_lines(text / "eval/en.txt")
    source = write_lines(tmp_path / "a.txt", [*clean, one, f"within {two} a line"])
    seen = []
    for name, size in ("bpe", "9kB"), ("unigram", "5kB"):
        tokenizer, folders = shards(name, "--shard-bytes", size, source=source)
        documents = Documents(folders, tokenizer)
        steps, dropped = schedule(documents, [one, two], {clean[0]}, Training(steps=7), 1)
        seen.append([[*map(documents.text, step)] for step in steps])
        assert dropped == 2
    assert seen[0] == seen[1]
    assert Counter(line for step in seen[0] for line in step) == Counter(clean) - Counter(
        {clean[0]: len(clean)}
    )
    with pytest.raises(package.TokgateError, match="too little text: 100 steps need 1,000"):
        schedule(documents, [], [], Training(steps=100, documents_per_step=10), 1)


def test_a_lossy_tokenizer_does_not_train_on_eval_text(cli, text, tmp_path):
    sentence = "A sentence with a ligature, ﬁ, and a wide Ａ in it."
    source = write_lines(tmp_path / "a.txt", [*read_lines(text / "train/en.txt"), sentence])
    flags = "--input", source, "--output"
    cli("train", "unigram", "--vocab-size", 400, "--normalization", "nmt_nfkc", *flags, "lossy")
    cli("pack", "--tokenizer", "lossy", *flags, "shards")
    documents = Documents([tmp_path / "shards"], package.load(tmp_path / "lossy"))
    assert schedule(documents, [sentence], [], Training(steps=1), 1)[1] == 1


def test_scored_text_has_the_special_tokens_of_training(shards, tmp_path):
    lines = [f"a <pad> and {number}" for number in range(40)]
    flags = "--allowed-special", "all", "--holdout", 0.5
    tokenizer, folders = shards("bpe", *flags, source=write_lines(tmp_path / "a.txt", lines))
    [held] = holdouts(folders, tokenizer)
    [domain] = encoded("domain", {"chat": held.texts}, Documents(folders, tokenizer))
    assert set(held.texts) < set(lines)
    for stored, again in zip(held.documents, domain.documents, strict=True):
        assert tokenizer.pad_token_id in stored
        assert stored.tolist() == again.tolist()


def test_a_long_domain_is_cut():
    assert truncated_for_scoring(["abc", "é" * 10**6, "more"]) == ["abc", "é" * 499_998]


def study_of(rows):
    """The first tokenizer needs the fewest tokens, though its trial takes the most compute."""
    names = dict.fromkeys(row["tokenizer"] for row in rows)
    summary = [{"tokenizer": name, "vocab_size": 9} for name in names]
    choice = [
        {"tokenizer": name, "flops_per_sentence": None, "tokens_per_sentence": tokens}
        for tokens, name in enumerate(names, 20)
    ]
    sentences = [{"language": "en", "study": True}]
    return {"trials": rows, "choice": choice, "sentences": sentences, "summary": summary}


def made_up(**losses):
    facts = {"trial": "t", "text": "eval", "language": "en", "lossless": True}
    facts |= {"parameters": 1000, "embedding_parameters": 10, "tokens_seen": 5}
    return [
        facts
        | {"tokenizer": name, "seed": seed, "bits_per_byte": loss, "flops": 9 - at}
        | {"bits_per_sentence": 50 * loss}
        for at, (name, own) in enumerate(losses.items(), 1)
        for seed, loss in enumerate(own)
    ]


@pytest.mark.parametrize(
    ("cheap", "dear", "said", "passed"),
    [
        (
            [2.2, 2.31, 2.25],
            [2.0, 2.1, 2.05],
            "token counts disagree: cheap needs 9.9% more",
            False,
        ),
        ([2.0, 2.1, 2.05], [2.2, 2.31, 2.25], "token counts agree", True),
        ([2.0, 2.2, 2.05], [2.1, 2.1, 2.1], "The difference may be noise", False),
        ([2.0], [2.1], "One seed is not enough", True),
    ],
)
def test_what_the_report_and_the_gate_make_of_it(cheap, dear, said, passed):
    found = made_up(cheap=cheap, dear=dear)
    tables = study_of(found)
    assert said in findings(found, Evidence(tables, set()))[0][0]
    contrast = Contrast(baseline="dear", candidate="cheap", languages=["en"], max_loss_ratio=1.02)
    evidence = Evidence(tables, set(), contrasts=[contrast])
    [row] = gate.judge(evidence, {}, ["loss_ratio"])
    assert (row["passed"], "1,000 parameters" in row["note"]) == (passed, True)

    leak = {"tokenizer": "cheap", "language": "en", "split": "eval", "sentences": 99, "leaked": 1}
    leaky = Evidence(tables | {"leaks": [leak]}, set(), contrasts=[contrast])
    [row] = gate.judge(leaky, {}, ["loss_ratio"])
    assert row["passed"] is False
    assert "cheap was trained on text that contains eval sentences" in row["note"]
    assert findings(found, leaky)[0][0].startswith("No sound comparison")

    found[0]["lossless"] = False
    assert not gate.judge(evidence, {}, ["loss_ratio"])[0]["passed"]
    assert summary(found)[-1]["tokenizer"] == "cheap"


def test_every_tokenizer_gets_a_finding():
    found = made_up(a=[2.0, 2.1], b=[2.1, 2.0], c=[2.2, 2.0], d=[3.0, 3.15])
    lines = [
        line.split(" needs ")[0] for line in findings(found, Evidence(study_of(found), set()))[0]
    ]
    assert lines == [
        "The difference may be noise: b",
        "Among these tokenizers, the token counts favour a.",
        "Not clearly worse: c",
        "Clearly worse: d",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trials": {"t": {"dataset": "gone"}}}, "trials.t.dataset: 'gone' is not among"),
        ({"trials": {"t": {"model": "bigram", "seeds": 3}}}, "`seeds` goes with `model: decoder`"),
        ({"trials": {"t": {"width": 100}}}, "multiple of 32"),
        ({"trials": {"t": {"width": 32_000}}}, "the limit is 2,000,000,000"),
        ({"trials": {"t": {}}, "datasets__sample__gate": False}, "`gate: false`"),
        ({"trials": {"t": {}}, "datasets__sample__languages": ["no"]}, "none of the study's"),
        (
            {
                "trials": {"t": {}},
                "datasets__sample__languages": ["en"],
                "gate__contrasts": [{"baseline": "uni", "candidate": "pa", "max_loss_ratio": 1}],
            },
            "not among the languages that its trials train on",
        ),
        ({"trials": {"t": {}}, "datasets__sample__markers": "bos"}, "EOS token at the end"),
        ({"trials": {"t": {}}, "datasets__sample__tokens": 9}, "cannot use a blend"),
        (
            {"trials": {"t": {"tokenizers": ["pa"]}}, "datasets__sample__tokenizers": ["uni"]},
            "'pa' is not among the dataset's",
        ),
        (
            {"gate__contrasts": [{"baseline": "uni", "candidate": "pa", "max_loss_ratio": 1}]},
            "no trial with `model: decoder` has both uni and pa",
        ),
        (
            {
                "trials": {"t": {"model": "bigram"}},
                "gate__contrasts": [{"baseline": "uni", "candidate": "pa", "max_loss_ratio": 1}],
            },
            "no trial with `model: decoder` has both uni and pa",
        ),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(package.TokgateError, match=message):
        validate(Study, edited(small_config(), **changes))


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="needs torch missing")
def test_without_torch_the_extra_is_named(tmp_path, text):
    with pytest.raises(package.TokgateError, match=r"tokgate\[trial\]"):
        plan_of(new_project(tmp_path, text, small_config() | {"trials": {"t": {}}}), "gate")


def test_trials_that_run_at_once_get_different_gpus(tmp_path):
    with free_gpu(["a", "b"], tmp_path) as first:
        with free_gpu(["a", "b"], tmp_path) as second:
            assert (first, second) == (0, 1)
        with free_gpu(["a", "b"], tmp_path) as third:
            assert third == 1


@pytest.mark.peers
def test_bits_by_hand(monkeypatch):
    """After any id, 0 has a half, the end marker a quarter, and 1 and 3 an eighth each."""
    import torch

    from tokgate.trial import loop

    odds = torch.tensor([4.0, 1, 2, 1]).log()
    monkeypatch.setattr(loop, "logits", lambda _, ids: odds.expand(*ids.shape, 4))
    documents = [np.array([1, 0, 0, 3, 2]), np.array([1, 0, 2])]
    for context in 2, 9:
        found = loop.bits({"embeddings": odds[:, None]}, documents, BOTH, context)
        assert found == pytest.approx((1 + 1 + 3 + 2) + (1 + 2))


@pytest.mark.peers
def test_a_uniform_model_scores_what_its_tokens_imply(shards, text, monkeypatch, tmp_path):
    from tokgate.trial import loop
    from tokgate.trial.running import run_trial

    def forget(weights, *_):
        weights["embeddings"].zero_()
        return 10

    monkeypatch.setattr(loop, "train", forget)
    (tokenizer, folders), lines = shards("bpe"), read_lines(text / "eval/ar.txt")
    [row] = run_trial(tokenizer, folders, {"ar": lines}, {}, Training(**SMALL), 1, tmp_path / "c")
    bits = (len(tokenizer.encode_flat(lines).ids) + len(lines)) * math.log2(700)
    assert row["bits_per_byte"] == pytest.approx(bits / len("".join(lines).encode()), rel=1e-6)
    assert row["bits_per_sentence"] == pytest.approx(bits / len(lines), rel=1e-6)
    assert row["flops"] == 6 * (12 * 32**2 + 32 * 700) * 10


@pytest.mark.peers
def test_the_decoder_is_causal_and_starts_alike():
    import torch

    from tokgate.trial.loop import initial_weights, logits

    settings = Training(width=64)
    one, other = (initial_weights(settings, size, 1) for size in (50, 90))
    assert all(torch.equal(one[name], other[name]) for name in one if name != "embeddings")
    assert sum(t.numel() for t in one.values()) == settings.parameters + 50 * 64
    first, second, swapped = logits(one, torch.tensor([[3, 4, 5, 6], [3, 4, 5, 7], [4, 3, 5, 6]]))
    assert torch.equal(first[:3], second[:3])
    assert not torch.allclose(first[3], swapped[3], atol=1e-6)


@pytest.mark.peers
def test_training_resumes_diverges_and_fails_its_control(shards, text, tmp_path, monkeypatch):
    from tokgate.trial import loop
    from tokgate.trial.running import run_trial

    (tokenizer, folders), ids, calls = shards("none"), Documents.ids, []

    def run(**changes):
        sentences, settings = {"en": read_lines(text / "eval/en.txt")}, Training(**SMALL | changes)
        [row] = run_trial(tokenizer, folders, sentences, {}, settings, 1, tmp_path / "checkpoint")
        return row["bits_per_byte"]

    def shuffled(self, number):
        found = ids(self, number)
        np.random.default_rng(number).shuffle(found[1:-1])
        return found

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 40:
            raise KeyboardInterrupt
        return training_examples(*arguments)

    clean = run()
    with monkeypatch.context() as patch:
        patch.setattr(Documents, "ids", shuffled)
        assert run() > 1.05 * clean
    with pytest.raises(package.TokgateError, match="the loss diverged"):
        run(learning_rate=50)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "training_examples", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert (run(), len(calls)) == (clean, 61)


@pytest.mark.peers
def test_a_gpus_micro_batches_allow_for_the_layers():
    import torch

    from tokgate.trial.loop import initial_weights, rows_at_once

    with torch.device("meta"):
        weights = initial_weights(Training(width=768, layers=12), 4096, 0)
    assert rows_at_once(weights, 128, "cuda") == 11  # 512 by the logits alone
    assert rows_at_once(weights, 128, "cpu") == 4


@pytest.mark.peers
def test_a_trial_in_the_workflow(tmp_path, text):
    config = edited(
        tiny_config(),
        tokenizers__u={"flavor": "unigram", "corpus": "c"},
        domains={"other": {"path": "data/dev/no.txt"}},
        datasets={
            "sample": {"bytes_per_language": "20kB", "holdout": 0.1, "languages": ["en", "ar"]}
        },
        trials={"small": SMALL | {"seeds": 1}},
        gate={
            "contrasts": [
                {"baseline": "t", "candidate": "u", "max_loss_ratio": 0.5, "languages": ["en"]}
            ]
        },
    )
    new_project(tmp_path, text, config)
    done = tokgate(tmp_path, "run", status=1)
    assert "FAILED loss_ratio (u against t, en)" in done.stdout
    assert "torch found no GPU" in done.stdout
    kinds = Counter(row["text"] for row in rows(tmp_path, "trials"))
    assert kinds == {"eval": 4, "holdout": 4, "domain": 2}
    assert "a model with 12,288 parameters" in (tmp_path / "results/report.html").read_text()
    assert "trial_small.pdf" in tokgate(tmp_path, "tables").stdout
    assert (tmp_path / "results/tables/trials.md").read_text().count("| small | 12,288 |") == 10
    write_config(tmp_path, edited(config, trials__small__seeds=2))
    jobs = {job for job in planned(tmp_path) if job.startswith("trial/")}
    assert jobs == {"trial/small/t/2", "trial/small/u/2"}
    write_config(tmp_path, edited(config, trials=None, gate={}))
    tokgate(tmp_path, "run")
    assert not (tmp_path / "results/trials.parquet").exists()

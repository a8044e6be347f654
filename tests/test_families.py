"""Sizes and replicates: the config's expansion, and a whole study."""

import json

import jsonschema
import pytest

from projects import (
    edited,
    new_project,
    planned,
    rows,
    run_here,
    small_config,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import programs, write_documents
from tokgate import TokgateError
from tokgate.config.schema import schema_text
from tokgate.config.study import Study
from tokgate.settings.fields import validate


def study(**changes):
    return validate(Study, edited(small_config(), **changes), "")


def test_a_lone_member_keeps_its_name_and_settings():
    plain = study()
    assert study(tokenizers__pa__vocab_size=[600]) == plain
    replicated = study(replicates=2)
    assert list(replicated.tokenizers) == ["ext", "ext.r2", "pa", "pa.r2", "uni", "uni.r2"]
    assert all(replicated.tokenizers[name] == each for name, each in plain.tokenizers.items())
    assert replicated.corpora["own"] == plain.corpora["own"]


def test_bases_and_contrasts_pair_equal_sizes_and_replicates():
    found = study(replicates=2, tokenizers__uni__vocab_size=[800, 600])
    extension = found.tokenizers["ext@800.r2"]
    assert (extension.base, extension.corpus) == ("uni@800.r2", "own.r2")
    assert found.size_of("ext@800.r2") == 840
    pairs = [(each.baseline, each.candidate) for each in found.gate.contrasts]
    assert pairs == [("uni@600", "ext@600"), ("uni@800", "ext@800")]
    assert found.datasets["sample"].tokenizers == ["ext@600", "ext@800", "pa", "uni@600", "uni@800"]
    assert Study.model_validate(found.model_dump(mode="json")) == found


@pytest.mark.parametrize(
    ("candidate", "pairs"),
    [
        ("pa", [("uni@600", "pa@600"), ("uni@600", "pa@900"), ("uni@640", "pa@900")]),
        ("ext", [("uni@600", "ext@600"), ("uni@640", "ext@640")]),  # it adds 40
        ("lone", [("uni@600", "lone")]),
    ],
)
def test_no_size_of_a_candidate_escapes_its_contrast(candidate, pairs):
    found = study(
        tokenizers__uni__vocab_size=[600, 640],
        tokenizers__pa__vocab_size=[600, 900],
        tokenizers__lone={"flavor": "bpe", "corpus": "own"},
        gate__contrasts=[{"baseline": "uni", "candidate": candidate}],
    )
    assert [(each.baseline, each.candidate) for each in found.gate.contrasts] == pairs


def test_corpora_with_neighbouring_seeds_share_no_sample():
    corpora = study(replicates=3, corpora__wide__seed=1, corpora__own__seed=2).corpora
    assert len({corpus.seed for corpus in corpora.values()}) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenizers__pa__vocab_size": [600, 600]}, "tokenizers.pa: vocab_size"),
        ({"tokenizers__pa__vocab_size": []}, "tokenizers.pa: vocab_size"),
        ({"tokenizers__pa__vocab_size": [10, 600]}, "vocab_size"),
        ({"vocab_size": [10, 600]}, "vocab_size"),
        ({"tokenizers__ext__vocab_size": [700, 800]}, "either `add` or `vocab_size`"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 2, "corpora__own.r2": {"mixture": "content", "bytes": 9}}, "has that name"),
        ({"replicates": 2, "tokenizers__pa.r2": {"flavor": "pa", "corpus": "own"}}, "that name"),
        ({"replicates": 2, "datasets__sample__tokenizers": ["pa.r2"]}, "'pa.r2' is not among"),
        ({"model": {"parameters": 1, "width": 8, "weights": {"xx": 1}}}, "model.weights: 'xx'"),
        ({"tokenizers__uni__digits": "three"}, "needs a pre-tokenizer"),
        ({"tokenizers__pa__shares": {"en": 0.5, "ar": 0.5}}, "add up to less than 1"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(TokgateError, match=message):
        study(**changes)


def config_with_code():
    weights = {"en": 2, "ar": 2, "zh": 1, "code": 2}
    mix = {"mixture": "weights", "weights": weights, "bytes": "50kB"}
    return small_config() | {
        "replicates": 2,
        "model": {"parameters": 1e5, "width": 64, "tied": False, "weights": {"en": 3, "ar": 1}},
        "text": [{"path": "data/train/{lang}.txt"}, {"path": "code.jsonl", "language": "code"}],
        "domains": {"code": {"path": "held.jsonl"}},
        "corpora": {"mix": mix | {"documents": True, "decontaminate": True}},
        "tokenizers": {
            "fair": {
                "flavor": "pa",
                "corpus": "mix",
                "vocab_size": [500, 700],
                "shares": {"code": 0.15},
                "digits": "single",
                "reserved_tokens": 4,
            }
        },
        "datasets": {"sample": {"tokenizers": ["fair@700"], "bytes_per_language": "8kB"}},
        "gate": {"max_leak": 0, "max_gini": 0.5, "max_rare_pieces": 0.5},
    }


def test_editors_accept_the_shorthand():
    jsonschema.validate(config_with_code() | {"vocab_size": [1, 2]}, json.loads(schema_text()))


@pytest.mark.slow
def test_a_study_of_families(tmp_path, text):
    config = config_with_code()
    new_project(tmp_path, text, config)
    write_documents(tmp_path / "code.jsonl", programs(100, 1))
    held = programs(10, 1)  # which are also training text
    write_documents(tmp_path / "held.jsonl", held)
    printed = tokgate(tmp_path, "run").stdout
    counts = "vocab_size (4), roundtrip (3), gini (2), leak (12), rare_pieces (1)"
    assert f"Checks run: {counts}" in printed
    corpora = [
        (tmp_path / f"results/corpora/{n}/code.jsonl").read_text() for n in ("mix", "mix.r2")
    ]
    assert corpora[0] != corpora[1]
    assert not any(json.dumps(document) in "".join(corpora) for document in held)

    summary = {(r["family"], r["vocab_size"], r["replicate"]) for r in rows(tmp_path, "summary")}
    assert summary == {("fair", size, n) for size in (500, 700) for n in (1, 2)}
    assert {row["bytes"] for row in rows(tmp_path, "domains")} == {len("".join(held))}
    costs = {(r["tokenizer"], r["language"]): r["tokens"] / 80 for r in rows(tmp_path, "fertility")}
    choice = rows(tmp_path, "choice")
    for row, size in zip(choice, (500, 700), strict=True):
        names = f"fair@{size}", f"fair@{size}.r2"
        tokens = sum(3 * costs[name, "en"] + costs[name, "ar"] for name in names) / 8
        assert row["ci_low"] < row["tokens_per_sentence"] == pytest.approx(tokens)
        assert row["flops_per_sentence"] == pytest.approx(6 * (1e5 + 64 * size) * tokens)
        assert row["embedding_parameters"] == 2 * 64 * size
    [best] = [row for row in choice if row["recommended"]]
    assert best == min(choice, key=lambda row: row["flops_per_sentence"])
    page = (tmp_path / "results/report.html").read_text()
    assert f"fair with {best['vocab_size']} pieces" in page
    assert "This ranks cost, not quality" in page
    assert "results/tables/compute_against_size.pdf" in tokgate(tmp_path, "tables").stdout

    write_config(
        tmp_path, edited(config, replicates=3, tokenizers__fair__vocab_size=[500, 600, 700])
    )
    assert "is out of date" in tokgate(tmp_path, "tables", status=1).stdout
    new = ["fair@500.r3", "fair@700.r3", "fair@600", "fair@600.r2", "fair@600.r3"]
    jobs = {job for job in planned(tmp_path) if "/" in job}
    assert jobs == {
        "corpus/mix.r3",
        *(f"{rule}/{n}" for rule in ("train", "measure_tokenizer") for n in new),
    }


def test_add_makes_a_family_of_fair_extensions(tmp_path, text):
    extend = {"flavor": "extend", "base": "t@400", "corpus": "all", "languages": ["nan", "no"]}
    tokenizers = {
        "t": {"flavor": "bpe", "corpus": "c", "vocab_size": [300, 400]},
        "more": extend | {"add": [150, 50], "parity": True},
    }
    config = edited(tiny_config(), tokenizers=tokenizers, datasets={}, replicates=2)
    config["corpora"]["all"] = {
        "mixture": "weights",
        "weights": {"no": 5, "nan": 1},
        "bytes": "60kB",
    }
    config |= {"languages": ["en", "no", "nan"], "model": {"parameters": 1e6, "width": 64}}
    config["corpora"]["c"] = {"mixture": "weights", "weights": {"en": 1}, "bytes": "20kB"}
    run_here(new_project(tmp_path, text, config), "gate")
    choice = {row["tokenizer"]: row for row in rows(tmp_path, "choice")}
    assert [choice[f"more@{add}"]["vocab_size"] for add in (50, 150)] == [450, 550]
    assert choice["more@150"]["recommended"]
    bases = {row["tokenizer"]: row["base"] for row in rows(tmp_path, "extension")}
    assert (bases["more@50"], bases["more@150.r2"]) == ("t@400", "t@400.r2")
    cost = {
        r["language"]: r["tokens"]
        for r in rows(tmp_path, "fertility")
        if r["tokenizer"] == "more@150"
    }
    assert cost["nan"] == pytest.approx(cost["no"], rel=0.1)
    for base, message in ("t", "name one size, as in `base: t@300`"), ("t@500", "'t@500'"):
        with pytest.raises(ValueError, match=message):
            Study.model_validate(edited(config, tokenizers__more__base=base))

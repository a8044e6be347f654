"""The recommendation, from made-up counts."""

import pytest

from tokgate.analysis import gate
from tokgate.analysis.choice import choose
from tokgate.analysis.evidence import Evidence
from tokgate.report.recommendation import NOT_RANKED, advice, closing_notes
from tokgate.settings.stages import ModelShape, replicate_name

MODEL = ModelShape(parameters=4000, width=1)


def evidence(**families):
    """Each family is a size's (en, ar) costs in each replicate."""
    tables = {"sentences": [], "summary": [], "fertility": []}
    for family, sizes in families.items():
        for size, replicates in sizes.items():
            for number, costs in enumerate(replicates, 1):
                name = {"tokenizer": replicate_name(f"{family}@{size}", number)}
                facts = {"family": family, "replicate": number, "vocab_size": size}
                tables["summary"].append(name | facts | {"lossless": True})
                for language, cost in zip(("en", "ar"), costs, strict=True):
                    counts = {"tokens": [cost, 3 * cost] * 10, "unks": [0] * 20}
                    tables["sentences"].append(
                        name | counts | {"language": language, "study": True}
                    )
    return Evidence(tables, set())


def chosen(found, model=None, **limits):
    rows = choose(found, gate.judge(found, limits), model, ())
    return [row["tokenizer"] for row in rows if row["recommended"]], rows


def words(rows):
    return " ".join(
        line
        for each in advice({"choice": rows})
        for line in (each.headline, each.margin, *each.details)
    )


def test_the_largest_vocabulary_does_not_win_by_its_size():
    found = evidence(
        a={1000: [(50, 50)], 2000: [(40, 40)], 4000: [(35, 35)]},
        b={1000: [(45, 45)], 2000: [(41, 41)]},
    )
    best, rows = chosen(found, MODEL)
    assert best == ["b@1000"]
    assert [row["flops_per_sentence"] for row in rows[:3]] == [3_000_000, 2_880_000, 3_360_000]
    assert "smallest size that was tried" in words(rows)
    best, rows = chosen(found)
    assert best == ["a@2000", "b@1000"]
    assert NOT_RANKED in closing_notes({"choice": rows})


def test_the_users_mix_decides_and_the_fairest_has_its_price():
    found = evidence(plain={1000: [(30, 60)] * 3}, fair={1000: [(44, 44)] * 3})
    assert chosen(found, MODEL)[0] == ["fair@1000"]
    best, rows = chosen(found, ModelShape(parameters=4000, width=1, weights={"en": 2, "ar": 1}))
    assert best == ["plain@1000"]
    assert "The lead is clear" in words(rows)
    assert "that qualifies is fair with 1,000 pieces, which needs 10.0% more" in words(rows)
    assert "is 0.000, compared with 0.167 for plain" in words(rows)


def test_a_lucky_sample_is_too_close_to_call():
    found = evidence(
        a={1000: [(100, 100), (104, 104), (102, 102)]},
        b={1000: [(103, 103), (102, 102), (103, 103)]},
    )
    assert words(chosen(found)[1]).startswith("Too close to call")
    assert advice({"choice": chosen(found)[1]})[0].standing == "cheapest, within noise"


def test_a_confounded_lead_is_never_called_clear():
    found = evidence(a={1000: [(30, 30)] * 3}, b={1000: [(40, 40)] * 3})
    found.tables["summary"][0]["lossless"] = False
    said = words(chosen(found)[1])
    assert "one tokenizer is lossy and the other is lossless" in said
    assert "clear" not in said
    assert "Best choice" not in said


@pytest.mark.parametrize("limit", [{"max_parity": 1.3}, {"max_gini": 0.07}])
def test_a_family_is_judged_on_its_interval(limit):
    """Every replicate of `noisy` is within the limit, but its true mean may not be."""
    found = evidence(
        noisy={1000: [(100, 110), (100, 128), (100, 122)]},
        steady={1000: [(110, 131), (110, 132), (110, 133)]},
    )
    best, rows = chosen(found, **limit)
    assert best == ["steady@1000"]
    assert "noisy with 1,000 pieces costs less, but is excluded: it failed" in words(rows)


def test_the_headline_allows_for_a_cheaper_tokenizer_that_failed():
    costs = {"unfair": (10, 20), "best": (30, 30), "next": (40, 40)}
    found = evidence(**{name: {1000: [each] * 3} for name, each in costs.items()})
    assert advice({"choice": chosen(found)[1]})[0].headline.endswith("It needs the fewest tokens.")
    headline = advice({"choice": chosen(found, max_parity=1.5)[1]})[0].headline
    assert headline.endswith("It needs the fewest tokens among the tokenizers that qualify.")


def test_the_price_of_the_fairest_says_if_it_is_confounded():
    costs = {"best": (20, 40), "next": (22, 44), "fair": (40, 40)}
    found = evidence(**{name: {1000: [each] * 3} for name, each in costs.items()})
    assert "confounded" not in words(chosen(found)[1])
    found = evidence(**{name: {1000: [each] * 3} for name, each in costs.items()})
    found.tables["summary"][6]["lossless"] = False
    assert "That comparison is confounded" in words(chosen(found)[1])


def with_trial(found, name, model="decoder", **losses):
    """Each tokenizer, of 1,000 pieces, has a loss for each seed. A bigram's sentences all agree."""
    facts = {"trial": name, "model": model, "text": "eval", "parameters": 1000, "lossless": True}
    found.tables["trials"] = found.tables.get("trials", []) + [
        facts
        | {"tokenizer": f"{family}@1000", "seed": seed, "language": language, "bits_per_byte": loss}
        | {"bits_per_sentence": 9 * loss}
        | (
            {"sentence_bits": [9 * loss] * 20, "sentence_bytes": [9] * 20}
            if model == "bigram"
            else {}
        )
        for family, own in losses.items()
        for seed, loss in enumerate(own)
        for language in ("en", "ar")
    ]
    return found


def three():
    costs = {"a": (30, 30), "b": (33, 33), "c": (36, 36)}
    return evidence(**{name: {1000: [each] * 3} for name, each in costs.items()})


def test_a_clearly_higher_loss_is_passed_over():
    assert words(chosen(three())[1]).startswith("Cheapest: a with")
    losses = {"a": [2.2, 2.31, 2.25], "b": [2.02, 2.09, 2.06], "c": [2.0, 2.1, 2.05]}
    best, rows = chosen(with_trial(three(), "t", **losses))
    assert best == ["b@1000"]
    assert [row["passed_over"] for row in rows] == [
        "in trial t, with a model with 1,000 parameters, its loss is 9.9% above that of c@1000",
        None,
        None,
    ]
    assert 1 < rows[0]["loss_ratio_low"] < rows[0]["loss_ratio"] < rows[0]["loss_ratio_high"]
    assert words(rows).startswith("Best choice: b with")
    assert "a with 1,000 pieces costs less, but is excluded: in trial t" in words(rows)


def test_a_bigram_does_not_affect_the_recommendation():
    found = with_trial(three(), "q", "bigram", a=[2.5], b=[2.0], c=[2.2])
    best, rows = chosen(found)
    assert (best, rows) == chosen(three()) and words(rows).startswith("Cheapest: a with")
    *_, cost, hint = closing_notes({"choice": rows, "trials": found.tables["trials"]})
    assert "add a trial with `model: decoder`" in cost and "only a hint" in hint


def with_small_trial(**losses):
    """The three tokenizers with a trial whose decoder is smaller than `with_trial`'s."""
    found = with_trial(three(), "q", **{name: [loss] * 2 for name, loss in losses.items()})
    for row in found.tables["trials"]:
        row["parameters"] = 10
    return found


def test_a_larger_decoder_outranks_a_smaller_one_but_one_seed_does_not():
    small = {"a": 2.1, "b": 2.0, "c": 2.2}
    assert chosen(with_small_trial(**small))[0] == ["b@1000"]
    for large, best in ([2.0, 2.1, 2.0], "a@1000"), ([2.0], "b@1000"):
        other = [2.1, 2.0, 2.0][: len(large)]
        best_found, rows = chosen(with_trial(with_small_trial(**small), "t", a=large, b=other))
        assert best_found == [best]
        assert "in trial q" in rows[2]["passed_over"]


def test_a_pair_that_the_larger_decoder_left_open_is_still_compared():
    found = with_small_trial(a=2.0, b=2.1, c=2.0)
    rows = chosen(with_trial(found, "t", a=[2.0, 2.1], b=[2.1, 2.0]))[1]
    assert rows[1]["passed_over"].endswith("5.0% above that of c@1000")


def test_the_loss_weighs_content_and_needs_every_language():
    """b is 10% worse on sentences of 10 bytes, and 5% better on their translations of 30."""
    found = with_trial(three(), "t", a=[2.0, 2.0], b=[2.0, 2.0])
    for row in found.tables["trials"]:
        size, change = (10, 1.1) if row["language"] == "en" else (30, 0.95)
        row["bits_per_byte"] *= change if row["tokenizer"] == "b@1000" else 1
        row["bits_per_sentence"] = size * row["bits_per_byte"]
    assert chosen(found)[1][0]["loss_ratio"] == pytest.approx(80 / 79)
    found.tables["trials"] = [row for row in found.tables["trials"] if row["language"] == "ar"]
    assert not any(row["loss_ratio"] for row in chosen(found)[1])


def test_a_loss_that_is_not_comparable_rules_nothing_out():
    found = with_small_trial(a=2.1, b=1.0, c=1.5)
    found.summary["b@1000"]["lossless"] = False
    found.summary["c@1000"]["vocab_size"] = 2000
    best, rows = chosen(found, MODEL)
    assert best == ["a@1000"] and not any(row["passed_over"] for row in rows)
    assert "no decoder trial compares" in closing_notes({"choice": rows, "trials": [{}]})[-1]


def test_a_domain_weighs_as_many_bytes_as_the_anchors_sentences():
    found = three()
    found.tables["fertility"] = [
        {"tokenizer": "a@1000", "language": "en", "study": True, "unk_rate": 0}
        | {"byte_token_share": 0, "bytes_per_token": 2.0, "tokens_per_sentence": 60.0}
    ]
    found.tables["domains"] = [
        {"tokenizer": name, "domain": "code", "bytes_per_token": 4.0 if name[0] == "c" else 2.0}
        for name in found.summary
    ]
    best, rows = chosen(found, ModelShape(parameters=9, width=1, weights={"en": 1, "code": 1}))
    assert best == ["c@1000"]
    assert [row["tokens_per_sentence"] for row in rows] == [60, 63, (72 + 30) / 2]
    single = evidence(a={1000: [(30, 30)]}, c={1000: [(36, 36)]})
    single.tables |= {kind: found.tables[kind] for kind in ("fertility", "domains")}
    rows = chosen(single, ModelShape(parameters=9, width=1, weights={"code": 1}))[1]
    assert (rows[0]["cost_ratio"], rows[0]["cost_ratio_low"]) == (2, None)


def test_an_alphabet_that_fills_the_vocabulary_is_a_confound():
    found = three()
    found.summary["a@1000"]["flavor"] = found.summary["c@1000"]["flavor"] = "unigram"
    found.tables["allocation"] = [
        {"tokenizer": f"{name}@1000", "script": "Han", "pieces": 700, "multi_char_pieces": longer}
        for name, longer in (("a", 60), ("b", 400), ("c", 400))
    ]
    [note] = found.confounds("b@1000", "a@1000", ["en"])
    assert "spends 640 of its 1,000 pieces" in note and "`character_coverage`" in note
    assert not found.confounds("c@1000", "b@1000", ["en"]) + found.confounds("c@1000", "a@1000", [])

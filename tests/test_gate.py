import pytest

from tokgate.analysis import gate
from tokgate.analysis.choice import choose
from tokgate.analysis.evidence import Evidence
from tokgate.storage.tables import read_table, write_table

CONTRAST = {"baseline": "old", "candidate": "new", "languages": ["ar"], "min_ratio": 1.5}


@pytest.fixture
def tables():
    counts = {
        ("old", "en"): [10, 10],
        ("old", "ar"): [30, 50],
        ("new", "en"): [10, 10],
        ("new", "ar"): [20, 20],
    }
    shared = {"vocab_size": 300, "lossless": True, "corpus_bytes": 1000, "flavor": "bpe"}
    trip = {"dataset": "d", "language": "en", "documents": 10, "exact": 10, "view_equal": 10}
    return {
        "sentences": [
            {
                "tokenizer": name,
                "language": language,
                "study": True,
                "tokens": tokens * 20,
                "unks": [0] * 40,
            }
            for (name, language), tokens in counts.items()
        ],
        "summary": [
            {"tokenizer": "old", "tokens_per_sentence": 25, "gini": 0.3, **shared},
            {"tokenizer": "new", "tokens_per_sentence": 15, "gini": 0.17, **shared},
        ],
        "roundtrip": [
            {"tokenizer": "new", "lossless": True, "fault": None, "first_difference": None, **trip}
        ],
        "extension": [{"tokenizer": "new", "base": "old", "language": "en", "anchor_drift": 0.1}],
        "fertility": [],
    }


def judge(tables, imported=(), contrast=None, **limits):
    settings = gate.Gate(contrasts=[CONTRAST | (contrast or {})], **limits)
    sizes = {name: 300 for name in ("old", "new") if name not in imported}
    return gate.judge(
        Evidence(tables, set(imported), sizes, settings.contrasts, 1), settings.limits
    )


def failed(*arguments, **options):
    rows = judge(*arguments, **options)
    return [(row["check"], row["tokenizer"]) for row in rows if row.get("passed") is False]


def test_limits(tables):
    assert failed(tables, max_parity=4, max_unk_rate=0, max_anchor_drift=0.1) == []
    assert failed(tables, max_parity=3) == [("parity", "old")]
    assert failed(tables, max_anchor_drift=0.05) == [("anchor_drift", "new")]
    assert failed(tables, ["old"], max_parity=3) == []


def test_limits_apply_to_imports_when_nothing_is_trained(tables):
    assert failed(tables, ["old", "new"], max_parity=3) == [("parity", "old")]


def test_an_imported_candidate_is_held_to_its_ratio(tables):
    assert failed(tables, ["new"], {"min_ratio": 3}) == [("token_ratio", "new")]


def test_a_gate_that_judged_nothing_says_so(cli, tables, tmp_path):
    rows = judge(tables | {"roundtrip": []}, ["old", "new"], {"min_ratio": None})
    write_table(tmp_path / "g.parquet", "gate", rows)
    output = cli("gate", "g.parquet").out
    assert "it had nothing to check" in output


def test_a_contrast_passes_on_its_low_end(tables):
    english, arabic = (row for row in judge(tables) if row["check"] == "token_ratio")
    assert "passed" not in english
    assert 1.8 < arabic["ci_low"] < 1.95 < arabic["value"] == 2
    assert failed(tables, contrast={"min_ratio": 1.95}) == [("token_ratio", "new")]


def test_unknowns_never_win_a_contrast(tables):
    tables["sentences"][3]["unks"][0] = 1
    assert failed(tables, max_unk_rate=0) == [("unk_rate", "new"), ("token_ratio", "new")]


def test_a_wrong_size_fails_and_confounds_are_noted(tables):
    tables["summary"][1] |= {"vocab_size": 280, "lossless": False, "corpus_bytes": 500}
    assert failed(tables) == [("vocab_size", "new")]
    note = next(row["note"] for row in judge(tables) if row["check"] == "token_ratio")
    assert all(
        part in note
        for part in ("vocabulary sizes", "corpus sizes", "is lossy and", "eval sentences")
    )


def test_sizes_a_few_percent_apart_are_no_confound(tables):
    tables["summary"][0]["vocab_size"], tables["summary"][1]["vocab_size"] = 50257, 49152
    assert not Evidence(tables, set()).confounds("old", "new", ["ar"])


def test_a_leak_is_judged_inherited_from_the_base_and_a_confound(tables):
    leak = {"language": "ar", "split": "eval", "found_in": "corpus", "sentences": 40, "leaked": 4}
    tables["leaks"] = [{"tokenizer": "old"} | leak]
    assert failed(tables, max_leak=0.1) == []
    assert failed(tables, max_leak=0.09) == [("leak", "old"), ("leak", "new")]
    english, arabic = (row["note"] for row in judge(tables) if row["check"] == "token_ratio")
    assert "confounded" not in english
    assert "confounded: old was trained on text that contains eval sentences in ar" in arabic


def test_rare_pieces_by_count_or_share(tables):
    tables["packed"] = [{"dataset": "d", "tokenizer": "new", "tokens": 1000}]
    tables["rare_pieces"] = [{"dataset": "d", "tokenizer": "new"}] * 30
    assert failed(tables, max_rare_pieces=30) == failed(tables, max_rare_pieces=0.1) == []
    for limit in 0, 29, 0.09:
        assert failed(tables, max_rare_pieces=limit) == [("rare_pieces", "new")]


def test_roundtrip(tables):
    [trip] = tables["roundtrip"]
    trip["exact"] = 9
    assert failed(tables) == failed(tables, ["new"]) == [("roundtrip", "new")]
    trip["lossless"] = False
    assert failed(tables) == []


def test_the_exit_status_and_the_choice_follow_the_gate(cli, refused, tables, tmp_path):
    for ratio, status, best in (1.5, 0, "new"), (3, 1, "old"):
        write_table(tmp_path / "g.parquet", "gate", judge(tables, contrast={"min_ratio": ratio}))
        output = cli("gate", "g.parquet", status=status).out
        assert ("FAILED token_ratio (new against old, ar)" in output) == bool(status)
        rows = choose(Evidence(tables, set()), read_table(tmp_path / "g.parquet"), None, ())
        assert [row["tokenizer"] for row in rows if row["recommended"]] == [best]
    write_table(tmp_path / "other.parquet", "premiums", [])
    assert "is not a gate table" in refused("gate", "other.parquet")
    assert "results/gate.parquet: No such file" in refused("gate")

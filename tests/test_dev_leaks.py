"""`parallel.decontaminate` keeps eval sentences out of the dev text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from projects import edited, new_project, rows, run_here, tiny_config
from tokgate import TokgateError
from tokgate.config.study import Study
from tokgate.text.leaks import LeakFinder
from tokgate.text.parallel import align, decontaminated

SEEN = "This sentence is long enough to be searched for."


def side(language, texts, ids=None):
    lines, ids = list(range(1, len(texts) + 1)), ids or [None] * len(texts)
    return {"language": language, "file": language, "lines": lines, "ids": ids, "texts": texts}


def test_a_leak_in_one_language_is_dropped_in_all():
    dev = [side("en", ["a", "b", "", "c"]), side("de", ["A", f"B {SEEN}", "", "C"])]
    clean = decontaminated(dev, [side("de", [SEEN])], ["en", "de"])
    assert align(clean, ["en", "de"]) == {"en": ["a", "c"], "de": ["A", "C"]}


def test_sides_with_ids_lose_the_same_id():
    dev = [side("en", [SEEN, "b"], ["1", "2"]), side("de", ["B", "A"], ["2", "1"])]
    clean = decontaminated(dev, [side("en", [SEEN])], ["en", "de"])
    assert align(clean, ["en", "de"]) == {"en": ["b"], "de": ["B"]}


def test_dev_text_that_is_mostly_the_eval_text_is_refused(logged):
    """The short sentences would be left, and would steer training on their own."""
    with pytest.raises(TokgateError, match="2 of the 3 sentences of en contain an eval sentence"):
        decontaminated([side("en", [SEEN, SEEN, "a"])], [side("en", [SEEN, "a"])], ["en"])
    decontaminated([side("en", [SEEN, "a", "b"])], [side("en", [SEEN])], ["en"])
    assert [(record.levelname, record.message) for record in logged.records][-1] == (
        "WARNING",
        "parallel.decontaminate dropped 1 of 3 dev sentences",
    )


def test_the_key_needs_dev_text():
    config = edited(tiny_config(), parallel__dev=None, parallel__decontaminate=True)
    with pytest.raises(ValueError, match="applies to the `dev` text"):
        Study.model_validate(config)


@pytest.mark.parametrize("decontaminate", [False, True])
def test_a_study_reports_the_leak_or_removes_it(tmp_path, text, decontaminate):
    tokenizers = {"t": {"flavor": "pa", "corpus": "c"}}
    config = edited(tiny_config(), tokenizers=tokenizers, parallel__decontaminate=decontaminate)
    new_project(tmp_path, text, config)
    longest = max((tmp_path / "data/eval/en.txt").read_text().splitlines(), key=len)
    dev = tmp_path / "data/dev/en.txt"
    dev.write_text(f"{longest} {dev.read_text()}")
    run_here(tmp_path, "join_measurements")
    in_dev = [row for row in rows(tmp_path, "leaks") if row["found_in"] == "dev"]
    assert in_dev
    assert sum(row["leaked"] for row in in_dev) == (0 if decontaminate else 1)


@given(st.lists(st.text("ab", min_size=1, max_size=12).map(lambda s: s.encode() * 4)), st.data())
def test_the_finder_gives_every_occurrence(sentences, data):
    parts = st.sampled_from([*sentences, b"a", b"b", b"abb"])
    text = b"".join(data.draw(st.lists(parts, max_size=8)))
    expected = {(s, at) for s in sentences for at in range(len(text)) if text.startswith(s, at)}
    assert sorted(LeakFinder(sentences).matches(text)) == sorted(expected)

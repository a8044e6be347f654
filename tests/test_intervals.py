"""The intervals, against simulations whose truth is known."""

import numpy as np
import pytest

from tokgate.numerics.statistics import (
    Bootstrap,
    gini,
    mean_with_t_interval,
    renyi_efficiency,
    renyi_terms,
    resampled_renyi,
    student_t,
)

SENTENCES, REPLICATES, STUDIES = 200, 3, 300
COSTS = np.array([1.0, 1.3, 1.8])  # of three languages; the first is the anchor
LEAD = 1.1  # the baseline's tokens over the candidate's


def ratio(above, below):
    bootstrap = Bootstrap(len(above), 1)
    return bootstrap.ratio(*(np.array([bootstrap.totals(side)]) for side in (above, below)))


def test_the_bootstrap_is_paired_and_has_the_right_width():
    assert ratio([2, 20, 200] * 4, [1, 10, 100] * 4) == (2, 2, 2)
    expected = 2, 2 - 1.96 / 20, 2 + 1.96 / 20
    assert ratio([1, 3] * 200, [1] * 400) == pytest.approx(expected, abs=0.01)


def test_few_sentences_give_no_interval():
    assert ratio([3] * 9, [2] * 9) == (1.5, None, None)


def test_the_t_interval_by_hand():
    margin = 4.303 / 3**0.5
    assert mean_with_t_interval([4, 5, 6]) == pytest.approx((5, 5 - margin, 5 + margin))
    assert mean_with_t_interval([4]) == (4, None, None)
    assert [student_t(n) for n in (11, 20, 99)] == pytest.approx([2.201, 2.086, 1.984], rel=0.002)


def coverage(corpus_noise, replicates=REPLICATES):
    """How often each interval holds the truth.

    A count is the sentence's length, times its translation's luck, times the luck of the corpus
    sample in that language, times noise of its own. Each factor has a mean of one.
    """
    random, bootstrap = np.random.default_rng(1), Bootstrap(SENTENCES, 1)

    def luck(spread, *shape):
        return random.lognormal(-(spread**2) / 2, spread, shape)

    def totals(expected):
        counts = random.poisson(expected * luck(corpus_noise, len(COSTS), replicates, 1))
        return np.array([[bootstrap.totals(row) for row in language] for language in counts])

    truths = {"contrast": LEAD, "parity": COSTS[2], "gini": gini(COSTS.tolist()), "tokens": 40}
    hits = dict.fromkeys(truths, 0)
    for _ in range(STUDIES):
        lengths = 40 * luck(0.5, SENTENCES) * luck(0.15, len(COSTS), 1, SENTENCES)
        expected = lengths * COSTS[:, None, None]
        candidate, baseline = totals(expected), totals(expected * LEAD)
        found = {
            "contrast": bootstrap.ratio(baseline[1], candidate[1]),
            "parity": bootstrap.ratio(candidate[2], candidate[0]),
            "gini": bootstrap.estimate(gini(candidate)),
            "tokens": bootstrap.estimate(candidate[0] / SENTENCES),
        }
        for name, (_, low, high) in found.items():
            hits[name] += low <= truths[name] <= high
    return {name: count / STUDIES for name, count in hits.items()}


@pytest.mark.parametrize("corpus_noise", [0.002, 0.01, 0.05])
def test_three_replicates_cover_the_truth(corpus_noise):
    found = coverage(corpus_noise)
    print(corpus_noise, found)
    assert min(found.values()) >= 0.9


def test_one_corpus_sample_does_not():
    found = coverage(0.05, replicates=1)
    print(found)
    assert found["contrast"] < 0.6


def test_whole_articles_are_resampled():
    """Ten equal sentences in each article hold no more information than one."""
    counts = np.random.default_rng(0).integers(10, 60, 40)
    articles = [f"{number:02d}" for number in range(40) for _ in range(10)]
    by_article, alone = Bootstrap(400, 1, articles), Bootstrap(40, 1)
    np.testing.assert_array_equal(by_article.totals(counts.repeat(10)), 10 * alone.totals(counts))
    few = Bootstrap(400, 1, [name[0] for name in articles])
    assert few.estimate(few.totals(counts.repeat(10))[None]).ci_low is None


def test_the_resamples_of_renyi_efficiency_follow_the_exact_ones():
    ids = np.minimum(np.random.default_rng(0).zipf(1.3, (300, 30)), 999)
    bootstrap, lengths = Bootstrap(300, 1), np.full(300, 30)
    totals = bootstrap.totals(renyi_terms(ids.ravel(), lengths)), bootstrap.totals(lengths)
    counts = np.array([bootstrap.totals((ids == each).sum(axis=1)) for each in np.unique(ids)])
    exact = [renyi_efficiency(column.tolist(), 1000) for column in counts.T[:200]]
    found = resampled_renyi(*totals, 1000)[:200]
    assert found[0] == pytest.approx(exact[0])
    np.testing.assert_allclose(found, exact, atol=0.2 * np.std(exact))

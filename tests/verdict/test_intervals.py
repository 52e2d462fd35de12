import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import intervals as simulation
from nightbridge.evaluation.intervals import Tally, difference, interval, metric_interval, paired_error


def tally(hits, counts=1):
    return Tally(np.array(hits, float), np.broadcast_to(counts, len(hits)).astype(float))


@pytest.mark.parametrize(("hits", "videos"), [(10, 10), (0, 10), (3, 3), (7, 20), (198, 200)])
def test_single_queries_get_the_exact_binomial_interval(hits, videos):
    found, exact = interval(tally(np.arange(videos) < hits)), stats.binomtest(hits, videos).proportion_ci()
    assert (found["low"], found["high"]) == pytest.approx((exact.low, exact.high))


@pytest.mark.parametrize("name", ["t2v_r5", "moment_miou", "retention_kind"])
def test_ten_perfect_groups_prove_little_however_large_they_are(name):
    found = metric_interval(name, tally(np.ones(500)), np.arange(500) // 50)
    assert found["low"] == pytest.approx(0.69, abs=0.005)


def test_three_groups_that_agree_have_a_wide_interval():
    found = interval(tally([6, 6, 6], 12))
    assert found["low"] < 0.2 and found["high"] > 0.8


def test_many_groups_are_about_as_wide_as_the_normal_interval():
    hits = np.random.default_rng(0).binomial(20, np.random.default_rng(1).beta(1, 1.5, 160))
    found = interval(tally(hits, 20))
    assert 1 < (found["high"] - found["low"]) / (2 * 1.96 * stats.sem(hits / 20)) < 1.15


def test_a_difference_needs_six_groups_that_agree_as_a_sign_test_does():
    five, six = (difference(tally([4] * groups, 5), tally([3] * groups, 5))["low"] for groups in (5, 6))
    assert five < 0 < six and type(six) is float  # JSON refuses a comparison of NumPy's numbers
    same = difference(tally([1] * 10), tally([1] * 10))
    assert same["low"] < -0.3 and same["high"] > 0.3


def test_the_paired_error_is_that_of_the_differences():
    first, second = np.random.default_rng(0).binomial(20, 0.4, (2, 50))
    assert paired_error(tally(first, 20), tally(second, 20)) == pytest.approx(stats.sem((first - second) / 20))


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 1000)), min_size=1, max_size=30))
def test_a_share_lies_inside_its_interval_which_always_has_a_width(groups):
    shares, counts = np.array(groups).T
    found = interval(Tally(shares * counts, counts))
    assert 0 <= found["low"] <= found["value"] <= found["high"] <= 1 + 1e-12
    assert found["low"] < found["high"]


@pytest.mark.parametrize(
    ("measure", "groups", "sizes", "truth", "correlation"),
    [
        (simulation.recall, 3, "even", 0.5, 0.999),
        (simulation.recall, 5, "one giant", 0.01, 0.001),
        (simulation.recall, 10, "long tail", 0.99, 0.3),
        (simulation.recall, 20, "1 to 20", 0.7, 0.999),
        (simulation.recall, 200, "long tail", 0.3, 0.3),
        (simulation.recall_with_lost_groups, 10, "even", 0.7, 0),
        (simulation.iou, 10, "1 to 20", 0.9, 0.3),
        (simulation.paired_difference, 10, "long tail", 0.5, 0.3),
        (simulation.cosine, 20, "1 to 20", 0.9, 0),
        (simulation.retention, 20, "even", 0.9, 0.3),
    ],
)
def test_a_model_truly_at_its_threshold_seldom_passes(measure, groups, sizes, truth, correlation):
    assert simulation.false_passes(measure, groups, sizes, truth, correlation, draws=1500) <= 0.03

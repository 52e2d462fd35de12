import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.evaluation.intervals import Tally, interval
from nightbridge.evaluation.judge import judge
from nightbridge.evaluation.ranking import standing
from nightbridge.trials.translator import untrained_clip
from tests.tools import make_store
from tests.trials.conftest import bench_of

PLAIN_RIDGE = {"target": "caption_mean", "centre": False, "whiten": 0, "bank": "none", "penalty": 0.3}


def test_the_reference_figures_of_msrvtt800(data):
    bench, space = bench_of(data / "msrvtt800", held="test")
    expected = [
        (untrained_clip(), [50.8, 77.6, 85.3, 71.2]),
        (untrained_clip(50), [55.5, 82.0, 88.7, 75.4]),
        (space.validate(PLAIN_RIDGE | {"variant": "vjepa2_layer24"}), [22.9, 54.2, 68.3, 48.5]),
        (space.validate(PLAIN_RIDGE | {"variant": "vjepa2_layer20"}), [27.0, 59.8, 73.1, 53.3]),
    ]
    for config, figures in expected:
        metrics = bench.metrics(bench.fit(config, 0))
        assert [100 * metrics[f"t2v_{k}"] for k in ("r1", "r5", "r10", "mean")] == pytest.approx(figures, abs=0.1)


def by_brute_force(scores, is_true, k):
    """Recall and rank, averaged over every way to break the ties."""
    orders = itertools.permutations(range(len(scores)))
    ranks = [1 + [is_true[i] for i in sorted(order, key=lambda i: -scores[i])].index(True) for order in orders]
    return np.mean(np.array(ranks) <= k), np.mean(ranks)


@given(st.lists(st.integers(1, 3), min_size=2, max_size=4).filter(lambda n: sum(n) <= 6), st.integers(0, 999))
def test_ranking_agrees_with_brute_force_under_ties_and_uneven_captions(counts, seed):
    rng = np.random.default_rng(seed)
    owner, videos = torch.tensor(np.repeat(np.arange(len(counts)), counts)), torch.arange(len(counts))
    text, vectors = (torch.tensor(rng.integers(-1, 2, (len(rows), 2))).float() for rows in (owner, videos))
    bias, k = torch.tensor(rng.integers(-1, 1, len(videos))).float(), int(rng.integers(1, 5))
    cases = [
        (standing(text, vectors, bias, owner), text @ vectors.T + bias, owner[:, None] == videos),
        (standing(vectors, text, torch.zeros(1), videos, owner), vectors @ text.T, videos[:, None] == owner),
    ]
    for found, scores, truth in cases:
        expected = [by_brute_force(*query, k) for query in zip(scores.tolist(), truth.tolist(), strict=True)]
        assert np.allclose(np.stack([found.recall(k), found.rank()], 1), expected)


def test_constant_scores_give_chance_and_other_than_finite_ones_fail(small):
    pool = small[0].pool
    vectors = torch.ones(len(pool.videos), 16)
    tallies, _ = pool.measure(vectors, torch.zeros(len(vectors)))
    assert tallies["t2v_r5"].value == pytest.approx(5 / len(vectors))
    vectors[3, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        pool.measure(vectors, torch.zeros(len(vectors)))


def test_pools_of_100_count_every_query_once(tmp_path):
    bench, space = bench_of(make_store(tmp_path / "store", videos=1150))
    translator = bench.fit(space.validate({}), 0)
    tallies, _ = bench.measure(translator)
    assert tallies["t2v_r1_pool100"].counts.tolist() == [3] * 230
    assert tallies["t2v_r1_pool100"].value > tallies["t2v_r1"].value
    constant, _ = bench.pool.measure(torch.ones(230, 16), torch.zeros(230))
    assert constant["t2v_r5_pool100"].value == pytest.approx(0.05)


def test_intervals_cover_the_truth_although_a_videos_captions_go_together():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        found = interval(Tally(rng.binomial(20, rng.beta(1, 2, 160)).astype(float), np.full(160, 20.0)))
        covered.append(found["low"] <= 1 / 3 <= found["high"])
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("intervals", "verdict"),
    [
        ({"t2v_r1": (0.25, 0.4), "cosine": (0.9, 1)}, "PASS"),
        ({"t2v_r1": (0.2, 0.4), "cosine": (0.9, 1)}, "INCONCLUSIVE"),
        ({"t2v_r1": (0.2, 0.4), "cosine": (0.1, 0.2)}, "FAIL"),
        ({"t2v_r1": (0.0, 0.02), "cosine": (0.99, 1)}, "FAIL"),
        ({"t2v_r1": (np.nan, np.nan), "cosine": (0.9, 1)}, "FAIL"),
        ({"cosine": (0.9, 1)}, "FAIL"),
    ],
)
def test_the_judge(intervals, verdict):
    assert judge({"t2v_r1": 0.25, "cosine": 0.8}, intervals) == verdict

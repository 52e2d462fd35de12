import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.evaluation.intervals import Tally, interval
from nightbridge.evaluation.judge import judge
from nightbridge.evaluation.ranking import one_hot, rank_counts
from nightbridge.trials.translator import untrained_clip
from tests.tools import make_store
from tests.trials.conftest import Lab

PLAIN_RIDGE = {"target": "caption_mean", "centre": False, "whiten": 0, "bank": "none", "penalty": 0.3}


def test_the_reference_figures_of_msrvtt800(data):
    lab = Lab(data / "msrvtt800", held="test", official=True)
    expected = [
        (untrained_clip(lab.training_set), [50.8, 77.6, 85.3, 71.2]),
        (untrained_clip(lab.training_set, 50), [55.5, 82.0, 88.7, 75.4]),
        (lab.trained(lab.config(PLAIN_RIDGE | {"variant": "vjepa2_layer24"}))[1], [22.9, 54.2, 68.3, 48.5]),
        (lab.trained(lab.config(PLAIN_RIDGE | {"variant": "vjepa2_layer20"}))[1], [27.0, 59.8, 73.1, 53.3]),
    ]
    for translator, figures in expected:
        metrics = lab.evaluator.metrics(translator)[0]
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
    truth = one_hot(owner.numpy())
    cases = [
        (rank_counts(text, vectors, bias, truth), text @ vectors.T + bias, owner[:, None] == videos),
        (rank_counts(vectors, text, torch.zeros(1), truth.T.tocsr()), vectors @ text.T, videos[:, None] == owner),
    ]
    for found, scores, is_true in cases:
        expected = [by_brute_force(*query, k) for query in zip(scores.tolist(), is_true.tolist(), strict=True)]
        assert np.allclose(np.stack([found.recall(k), found.rank()], 1), expected)


def test_constant_scores_give_chance_and_other_than_finite_ones_fail(small):
    pool = small.gallery
    vectors = torch.ones(len(pool.videos), 16)
    tallies, _ = pool.measure(vectors, torch.zeros(len(vectors)))
    assert tallies["t2v_r5"].value == pytest.approx(5 / len(vectors))
    vectors[3, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        pool.measure(vectors, torch.zeros(len(vectors)))


def test_pools_of_100_count_every_query_once(tmp_path):
    lab = Lab(make_store(tmp_path / "store", videos=1150))
    tallies, _ = lab.evaluator.measure(lab.trained(lab.config({}))[1])
    assert tallies["t2v_r1_pool100"].counts.tolist() == [3] * 230
    assert tallies["t2v_r1_pool100"].value > tallies["t2v_r1"].value
    constant, _ = lab.gallery.measure(torch.ones(230, 16), torch.zeros(230))
    assert constant["t2v_r5_pool100"].value == pytest.approx(0.05)
    assert constant["t2v_r5_pool25"].value == pytest.approx(0.2)
    assert lab.gallery.tally(torch.zeros(230, 16), torch.zeros(230), "v2mean_r1_pool7").value == pytest.approx(1 / 7)


def test_a_video_with_the_querys_very_words_is_a_hit(tmp_path):
    store = make_store(tmp_path / "store", captions=1)
    table, kind = pd.read_csv(store / "captions.csv"), np.arange(150) // 5 % 10
    table.assign(caption=[f"Activity {k}".swapcase() if i % 2 else f"Activity {k}" for i, k in enumerate(kind)]).to_csv(
        store / "captions.csv", index=False
    )
    np.save(store / "clip_captions.npy", np.eye(16, dtype=np.float32)[kind])
    for official, expected in ((False, 1), (True, 1 / 3)):
        gallery = Lab(store, official=official).gallery
        perfect, _ = gallery.measure(torch.eye(16)[kind[3::5]], torch.zeros(30))
        assert [perfect[f"{d}_r1"].value for d in ("t2v", "v2t", "v2mean")] == pytest.approx([expected] * 3)
        assert gallery.tally(torch.ones(30, 16), torch.zeros(30), "t2v_r1").value == pytest.approx(expected / 10)


def test_untrained_clip_is_no_reference_where_it_would_retrieve_itself(small):
    references = small.evaluator.references()
    assert {"t2v_r1", "v2mean_r1"} <= set(references["untrained CLIP"])
    assert [system for system, found in references.items() if {"v2image_r1", "v2mix_r5"} & set(found)] == ["chance"]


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


def test_a_large_gallery_is_scored_in_capped_pools(small):
    translator = small.trained(small.config({"variant": "vjepa2_b"}))[1]
    tallies, _ = small.evaluator.measure(translator)
    assert small.evaluator.tally(translator, 25).value == tallies["t2v_mean_pool25"].value > tallies["t2v_mean"].value
    assert small.evaluator.tally(translator, 1000).value == tallies["t2v_mean"].value


@pytest.mark.parametrize("objective", ["t2v_mean", "t2v_r1_pool25", "v2t_r10"])
def test_the_training_score_from_a_sample_of_captions_is_near_that_from_all(tmp_path, objective):
    lab = Lab(make_store(tmp_path / "store", videos=600, captions=40, noise=2), objective=objective)
    translator = lab.trained(lab.config({"bank": "plain"}))[1]
    whole = lab.evaluator._task.gallery(lab.evaluator._training_gallery.videos)
    exact = whole.tally(*translator.embed(whole.spans), objective).value
    assert 0.1 < exact < 0.9
    assert lab.evaluator.metrics(translator)[0]["train_score"] == pytest.approx(exact, abs=0.02)

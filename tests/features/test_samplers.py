import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.features.samplers import SAMPLERS, pick


def with_cosines(cosines):
    angles = np.concatenate([[0], np.cumsum(np.arccos(cosines))])
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


EXAMPLE = with_cosines([0.95, 0.90, 0.40, 0.97, 0.85, 0.96, 0.30, 0.50, 0.92, 0.88, 0.99])


@pytest.mark.parametrize(
    ("k", "coarse", "expected"),
    [
        (6, None, [0, 2, 3, 5, 7, 8]),
        (8, None, [0, 2, 3, 5, 7, 8, 9, 10]),
        (3, 3, [0, 3, 7]),
        (4, 1, [0, 3, 7, 8]),
    ],
)
def test_clip4video_worked_example(k, coarse, expected):
    assert pick("clip4video", 12, k, embeddings=EXAMPLE, coarse=coarse).tolist() == expected


@pytest.mark.parametrize("sampler", SAMPLERS)
@given(n=st.integers(1, 40), k=st.integers(1, 50), kinds=st.integers(1, 40))
def test_every_sampler_gives_distinct_frames_in_order(sampler, n, k, kinds):
    rng = np.random.default_rng(n)
    embeddings = rng.normal(size=(kinds, 5))[rng.integers(kinds, size=n)]
    chosen = pick(sampler, n, k, embeddings=embeddings).tolist()
    assert len(chosen) == (n if sampler == "all" else min(k, n))
    assert chosen == sorted(set(chosen) & set(range(n)))


def test_ties_go_to_the_earlier_frame():
    for sampler in ("clip4video", "representative"):
        assert pick(sampler, 9, 2, embeddings=np.ones((9, 3))).tolist() == [0, 1]


def test_representative_matches_its_definition():
    unit = np.random.default_rng(0).normal(size=(20, 6))
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    taken = []
    for _ in range(5):
        sums = {i: unit[[*taken, i]].sum(0) for i in range(20) if i not in taken}
        taken.append(max(sums, key=lambda i: sums[i] @ unit.mean(0) / np.linalg.norm(sums[i])))
    assert pick("representative", 20, 5, embeddings=unit).tolist() == sorted(taken)


def test_random_follows_its_seed():
    first, again, other = (pick("random", 100, 5, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("sampler", "k"), [("best", 2), ("uniform", 0), ("clip4video", 2)])
def test_bad_requests_are_refused(sampler, k):
    with pytest.raises(InputError):
        pick(sampler, 5, k)

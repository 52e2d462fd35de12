import shutil

import numpy as np
import pandas as pd
import pytest

from tests.model.conftest import recall
from tests.tools import make_store, nightbridge
from tests.verdict.conftest import verdict


def evaluate(model, store, *options):
    return nightbridge("evaluate", model, store, "--format", "json", *options).json()


def test_it_equals_the_verdict_on_the_runs_own_store_and_counts_as_an_opening(searched, run):
    found, judged = evaluate(searched / "model", searched / "store"), verdict(run)
    assert (found["pool"], found["left_out"], found["openings"], judged["openings"]) == (30, 120, 1, 2)
    assert found["metrics"] == judged["metrics"] and found["against"] == judged["against"]
    text = nightbridge("evaluate", searched / "model", searched / "store").stdout
    assert "untrained CLIP" in text and "120 videos are left out" in text and "3 times" in text


def test_seen_videos_are_left_out_under_any_name_and_other_videos_stay_under_theirs(searched, tmp_path):
    store = shutil.copytree(searched / "store", tmp_path / "renamed")
    for table in (store / "videos.csv", store / "captions.csv"):
        rows = pd.read_csv(table).drop(columns="split", errors="ignore")
        rows.assign(video_id=rows["video_id"].map(lambda id: f"v{(int(id[1:]) + 1) % 150:05}")).to_csv(
            table, index=False
        )
    for path in store.glob("*.npy"):
        values = np.load(path)
        np.save(path, values + 0.02 * np.random.default_rng(0).normal(size=values.shape))
    assert 25 <= evaluate(searched / "model", store)["pool"] <= 30  # a test video may look a little like its namesake

    other = evaluate(searched / "model", make_store(tmp_path / "other", seed=1))
    assert other["pool"] >= 145 and list(other["references"]) == ["chance", "untrained CLIP"]
    assert (
        "has seen 90"
        in nightbridge("evaluate", searched / "model", searched / "store", "--split", "train", status=2).stderr
    )


def test_plain_vectors_score_what_the_model_does(searched, tmp_path):
    store, path = searched / "store", tmp_path / "vectors.npz"
    nightbridge("embed", searched / "model", store, "-o", path)
    found = evaluate(path, store, "--split", "test")["metrics"]
    assert found["t2v_r1"]["value"] == pytest.approx(recall(path, store, "test")["t2v_r1"])
    assert found["t2v_mean"] == pytest.approx(evaluate(searched / "model", store)["metrics"]["t2v_mean"])


def test_vectors_without_a_bias_rank_by_cosine_also_in_a_space_of_their_own(searched, tmp_path):
    store = searched / "store"
    frames, text = np.load(store / "clip_frames.npy"), np.load(store / "clip_captions.npy")
    means = (frames / np.linalg.norm(frames, axis=2, keepdims=True)).mean(1)
    np.save(tmp_path / "clip.npy", means * np.arange(1, 151)[:, None])
    wider = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 16)))[0].T
    ids = pd.read_csv(store / "videos.csv")["video_id"].to_numpy(str)
    np.savez(tmp_path / "own.npz", ids=ids[::-1], vectors=means[::-1] @ wider, text=text @ wider)
    for name in ("clip.npy", "own.npz"):
        assert evaluate(tmp_path / name, store)["against"]["untrained CLIP"]["value"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"embeddings": np.ones((150, 16))}, "has no `vectors`"),
        ({"vectors": np.ones((150, 9))}, "150 x 16"),
        ({"vectors": np.full((150, 16), np.nan)}, "NaN"),
        ({"ids": ["a", "b"], "vectors": np.ones((2, 16))}, "look like 'v00000'"),
        ({"ids": ["v00000"] * 2, "vectors": np.ones((2, 16))}, "twice"),
        ({"ids": np.array(["a"], object), "vectors": np.ones((1, 16))}, "array of str"),
    ],
)
def test_bad_vectors_are_refused_and_open_nothing(searched, tmp_path, state, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert cause in nightbridge("evaluate", tmp_path / "bad.npz", searched / "store", status=2).stderr
    assert not (state / "openings").exists()

import shutil

import numpy as np
import pytest

from tests.tools import make_store, nightbridge, sql, trials_of, write_study

ONE_RIDGE = {"family": "ridge", "variant": "vjepa2_a"}


def judged(store, trials=1, **keys):
    run = store.with_name("run")
    study = write_study(store.with_name("study.yaml"), store, confirmation={"finalists": 0}, **keys)
    nightbridge("run", study, "--dir", run, "--trials", trials, "--workers", 1)
    result = nightbridge("verdict", run, "--format", "json", status=None)
    assert result.returncode == (result.json()["verdict"] != "PASS")
    return result.json()


def test_every_opening_is_recorded_and_a_later_one_says_so(finished):
    run = finished / "run"
    first = nightbridge("verdict", run, "--format", "json").json()
    recall = first["metrics"]["t2v_r5"]
    assert (first["verdict"], first["openings"]) == ("PASS", 1)
    assert 0.4 < recall["low"] < recall["value"] < recall["high"]
    assert first["drop"]["validation"] == pytest.approx(trials_of(run)[first["trial"]]["metrics"]["t2v_mean"])
    other = nightbridge("verdict", run, "--trial", int(first["trial"] == 0), status=None).stdout
    assert f"opened before, for trial {first['trial']}" in " ".join(other.split())
    assert sql(run, "select count(*) from verdicts") == [(2,)]


def test_a_checkpoint_that_is_gone_is_trained_again_to_the_same_score(finished):
    before = nightbridge("verdict", finished / "run", "--format", "json").json()
    shutil.rmtree(finished / "run" / "checkpoints")
    after = nightbridge("verdict", finished / "run", "--format", "json").json()
    assert after["metrics"] == before["metrics"]
    assert "trained again" in after["notes"][-1]


def test_high_cosine_with_recall_at_chance_fails(store):
    text = np.load(store / "clip_captions.npy")
    np.save(store / "clip_captions.npy", np.random.default_rng(0).permutation(text) + 5)
    plain = {"target": "caption_mean", "centre": False, "whiten": 0, "whiten_query": 0, "penalty": 30}
    result = judged(store, thresholds={"cosine": 0.9, "t2v_r1": "20%"}, space=ONE_RIDGE | plain)
    assert result["metrics"]["cosine"]["low"] > 0.9
    assert result["metrics"]["t2v_r1"]["low"] <= 1 / 30
    assert result["verdict"] == "FAIL"


def test_shuffled_captions_never_pass_even_a_threshold_just_above_chance(store):
    np.save(store / "clip_captions.npy", np.random.default_rng(0).permutation(np.load(store / "clip_captions.npy")))
    assert judged(store, 60, thresholds={"t2v_r5": "18%"}, space={"family": "ridge"})["verdict"] != "PASS"


def test_the_fall_from_validation_is_taken_on_pools_of_one_size(tmp_path):
    store = make_store(tmp_path / "store", videos=500)
    rows = (store / "videos.csv").read_text()
    (store / "videos.csv").write_text(rows.replace(",val", ",test", 80))
    result = judged(store, space=ONE_RIDGE)
    assert (result["drop"]["pool"], result["pool"]) == (20, 180)
    assert result["drop"]["test"] > result["metrics"]["t2v_mean"]["high"]

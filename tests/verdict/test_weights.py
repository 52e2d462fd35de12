"""A PASS is earned by the translator, with the weights that are then exported."""

import json
import shutil

import numpy as np
import pytest

from nightbridge.db.checkpoints import Checkpoints
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import write_run
from nightbridge.evaluation.judge import verdict_of
from nightbridge.files import sha256
from nightbridge.model.layout import mark
from nightbridge.report.verdict import reason
from tests.model.conftest import recall
from tests.tools import make_store, nightbridge, sql, trials_of
from tests.verdict.conftest import search, verdict


def test_the_refit_is_judged_and_exported_but_never_shown_as_validation(searched, run, tmp_path):
    result, model, own = verdict(run), tmp_path / "model", trials_of(run)[0]["metrics"]
    nightbridge("export", run, "-o", model)
    assert result["weights_sha256"] == sha256((model / "weights.safetensors").read_bytes())
    nightbridge("embed", model, searched / "store", "-o", tmp_path / "vectors.npz")
    test, seen = (recall(tmp_path / "vectors.npz", searched / "store", split) for split in ("test", "val"))
    assert result["metrics"]["t2v_r1"]["value"] == pytest.approx(test["t2v_r1"])
    assert seen["t2v_r1"] > own["t2v_r1"]
    assert result["drop"]["validation"] == pytest.approx(own["t2v_mean"])
    assert json.loads((model / "model.json").read_text())["origin"]["validation"] == own
    assert "fitted again on all 120" in (model / "README.md").read_text()
    trained = json.loads((model / "splits.json").read_text())["train"]
    assert len(trained) == 120 and mark("v00003") in trained


def test_weights_made_beside_a_live_search_are_kept_and_then_judged(run, tmp_path):
    shutil.rmtree(run / "checkpoints")
    with RunFolder(run).locked():
        assert "fitted again" in nightbridge("export", run, "-o", tmp_path / "model").stderr
    assert "again" not in nightbridge("export", run, "-o", tmp_path / "model").stderr
    assert verdict(run)["weights_sha256"] == sha256((tmp_path / "model" / "weights.safetensors").read_bytes())
    assert "again" not in nightbridge("verdict", run, status=None).stderr


def test_other_weights_are_not_judged(run, tmp_path):
    assert verdict(run)["verdict"] == nightbridge("status", run, "--format", "json").json()["verdict"]
    with write_run(RunFolder(run)) as writer:
        other = writer.checkpoint(0, "best")
        Checkpoints(writer, 9, 1e9).save(writer.trial(0), "final", other, sha256(other))
    assert nightbridge("status", run, "--format", "json").json()["verdict"] is None
    assert "not judged" in nightbridge("export", run, "-o", tmp_path / "model").stdout


@pytest.mark.parametrize(("inputs", "variant"), [(["vjepa2", "clip"], "vjepa2_a"), (["clip"], "clip_frames")])
def test_clips_own_score_earns_no_pass(tmp_path, inputs, variant):
    store, run = make_store(tmp_path / "store", videos=300, noise=0.6), tmp_path / "run"
    np.save(store / "vjepa2_a.npy", np.random.default_rng(1).normal(size=(300, 4, 24)))
    search(store, run, inputs=inputs, space={"family": "ridge", "variant": variant}, refit=False)
    result = verdict(run)
    assert result["metrics"]["t2v_r1"]["low"] > result["thresholds"]["t2v_r1"]
    assert result["gain"]["low"] <= 0 and result["verdict"] != "PASS"
    assert nightbridge("status", run, "--format", "json").json()["verdict"] == result["verdict"]
    nightbridge("export", run, "-o", tmp_path / "model")
    assert f"**{result['verdict']}**" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("gain", "expected", "said"),
    [
        ({"low": 0.01, "high": 0.03}, "PASS", "clears"),
        ({"low": 0.0, "high": 0.03}, "INCONCLUSIVE", "not shown"),
        ({"low": -0.04, "high": -0.01}, "FAIL", "better without"),
        (None, "INCONCLUSIVE", "not shown"),
    ],
)
def test_a_fused_verdict_turns_on_the_gain(gain, expected, said):
    clear = {"low": 0.7, "high": 0.8}
    result = {"thresholds": {"t2v_r1": 0.2}, "metrics": {"t2v_r1": clear, "clip_alone": clear}, "gain": gain}
    assert verdict_of(result) == expected and said in reason(result)


def test_the_card_says_when_a_network_is_only_its_ridge(run, tmp_path):
    network = "json_set(config, '$.family', 'linear', '$.start', 'ridge')"
    sql(run, f"UPDATE trials SET best_epoch = 0, config = {network}")
    nightbridge("export", run, "-o", tmp_path / "model")
    assert "in effect a ridge" in (tmp_path / "model" / "README.md").read_text()


def test_tidying_deletes_its_own_files_and_no_copy_of_the_users(run):
    with write_run(RunFolder(run)) as writer:
        checkpoints = Checkpoints(writer, 9, 1e9)
        own = run / writer.kept(0, "best")[0].path
        names = (f"{own.name}.bak", f"best-{own.name}", f"{own.stem} copy.safetensors", own.name.replace("-0-", "-7-"))
        copies = [shutil.copy(own, own.with_name(name)) for name in names]
        checkpoints.forget(0)
        checkpoints.tidy(protected=())
        assert not own.exists()
        copies.append(shutil.copy(copies[0], own))
        checkpoints.tidy(protected=())
    assert all(path.exists() for path in copies)


def test_embed_replaces_only_its_own_output(searched, tmp_path):
    arguments = ("embed", searched / "model", searched / "store", "-o")
    for _ in range(2):
        nightbridge(*arguments, tmp_path / "vectors.npz")
    np.savez(tmp_path / "mine.npz", vectors=np.ones(3))
    assert "did not make it" in nightbridge(*arguments, tmp_path / "mine.npz", status=2).stderr
    assert np.load(tmp_path / "mine.npz").files == ["vectors"]

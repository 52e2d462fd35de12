"""From `init` through a run: its references, and a store in which copies would make noise look like skill."""

import json
import re

import numpy as np
import pandas as pd
import yaml

from nightbridge.study.register import register
from nightbridge.study.study_file import read_study
from nightbridge.text import percent
from tests.study.stores import names, noise, write
from tests.tools import make_store, nightbridge, sql


def assert_references_agree(study, run, measures):
    """What init works out without torch is what the evaluator finds."""
    references = json.loads(sql(run, "SELECT reference_scores FROM study")[0][0])["untrained CLIP"]
    assert re.findall(r"untrained CLIP has (.*)% on", study.read_text()) == [percent(references[m]) for m in measures]


def test_init_scores_untrained_clip_on_moments_like_the_evaluator(tmp_path):
    frames, first = noise(60, 6, 32), np.arange(60) % 5
    text = frames[np.arange(60), first] + 2 * noise(60, 32)
    store = write(tmp_path / "store", names(60), noise(60, 6, 16), frames=frames, text=text, seconds=27)
    captions = pd.read_csv(store / "captions.csv").assign(start=5 * first, end=5 * first + 5)
    captions.to_csv(store / "captions.csv", index=False)
    study, run = tmp_path / "study.yaml", tmp_path / "run"
    nightbridge("init", store, "-o", study)
    nightbridge("run", study, "--dir", run, "--trials", 2, "--workers", 1)
    assert_references_agree(study, run, ["moment_r1", "moment_r5"])


def test_finding_one_of_a_querys_two_windows_is_a_hit_everywhere(tmp_path):
    frames, found = noise(60, 6, 32), np.arange(60) % 6
    text = frames[np.arange(60), found]
    store = write(tmp_path / "store", names(60), noise(60, 6, 16), frames=frames, text=text, seconds=30)
    one = pd.read_csv(store / "captions.csv").assign(query_id="q")
    windows = [one.assign(start=5 * chunk, end=5 * chunk + 5) for chunk in ((found + 3) % 6, found)]
    pd.concat(windows).to_csv(store / "captions.csv", index=False)
    np.save(store / "clip_captions.npy", np.concatenate([text, text]))
    study, run, model = (tmp_path / name for name in ("study.yaml", "run", "model"))
    nightbridge("init", store, "-o", study)
    assert f"{percent(2 / 21)}%" in study.read_text()  # chance
    nightbridge("run", study, "--dir", run, "--trials", 1, "--workers", 1)
    assert_references_agree(study, run, ["moment_r1", "moment_r5"])
    verdict = nightbridge("verdict", run, "--format", "json", status=None).json()
    assert verdict["references"]["untrained CLIP"]["moment_r1"]["value"] == 1
    nightbridge("export", run, "-o", model)
    again = nightbridge("evaluate", model, store, "--format", "json").json()
    assert again["references"]["untrained CLIP"]["moment_r1"]["value"] == 1
    assert again["metrics"]["moment_miou"] == verdict["metrics"]["moment_miou"]


def test_init_suggests_what_few_test_videos_can_prove_and_run_names_what_they_cannot(tmp_path):
    store, study = make_store(tmp_path / "store", videos=50, captions=1), tmp_path / "study.yaml"
    nightbridge("init", store, "-o", study)
    assert yaml.safe_load(study.read_text())["thresholds"] == {"t2v_r1": "29%", "t2v_r5": "60%"}
    assert not any("PASS" in note for note in register(read_study(study))["facts"]["notes"])
    study.write_text(study.read_text().replace("t2v_r5: 60%", "t2v_r5: 75%"))
    said = nightbridge("run", study, "--dir", tmp_path / "run", "--trials", 1, "--workers", 1).stderr
    assert "even a perfect t2v_r5 is only shown to be above 69.2%" in " ".join(said.split())
    assert "not running" in nightbridge("queue", tmp_path / "run", "penalty=2").stderr


def test_noise_with_every_video_twice_does_not_pass(tmp_path):
    tokens, text, frames = (
        np.concatenate([part, part]) for part in (noise(150, 2, 256), noise(150, 32), noise(150, 2, 32))
    )
    store = write(tmp_path / "store", names(300), tokens, text=text, frames=frames, words=names(150) * 2)
    study, run = tmp_path / "study.yaml", tmp_path / "run"
    nightbridge("init", store, "-o", study)
    assert "300 videos are copies" in nightbridge("run", study, "--dir", run, "--trials", 2, "--workers", 1).stderr
    assert nightbridge("verdict", run, "--format", "json", status=1).json()["verdict"] == "FAIL"
    assert_references_agree(study, run, ["t2v_r1", "t2v_r5"])

"""From `init` through a run: its references, and a store in which copies would make noise look like skill."""

import json
import re

import numpy as np
import pandas as pd

from nightbridge.text import percent
from tests.study.stores import names, noise, write
from tests.tools import nightbridge, sql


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

"""Where answers have a usual length, CLIP is held to it as a reference, and translators may use it."""

import numpy as np
import pandas as pd
import pytest

from nightbridge.trials.translator import to_bytes
from tests.trials.conftest import Lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Videos of four clips, each two chunks long, whose first chunk shows its subject more clearly."""
    folder, rng = tmp_path_factory.mktemp("prior"), np.random.default_rng(0)
    meaning = rng.normal(size=(100, 4, 32))
    for name in ("vjepa2_a", "clip_frames"):
        noise = rng.normal(size=(100, 8, 32)) * np.tile([0.2, 1.5], 4)[:, None]
        np.save(folder / f"{name}.npy", np.repeat(meaning, 2, 1) + noise)
    np.save(folder / "clip_captions.npy", meaning.reshape(-1, 32))
    ids, starts = [f"v{index}" for index in range(100)], np.tile([0, 10, 20, 30], 100)
    pd.DataFrame({"video_id": ids, "seconds": 40}).to_csv(folder / "videos.csv", index=False)
    captions = {"video_id": np.repeat(ids, 4), "caption": range(400), "start": starts, "end": starts + 10}
    pd.DataFrame(captions).to_csv(folder / "captions.csv", index=False)
    return Lab(folder, task="moments", thresholds={"moment_r1": "50%"})


def test_clip_held_to_the_usual_lengths_is_a_reference(lab):
    scores = {system: found["moment_r1"].value for system, found in lab.evaluator.references().items()}
    assert scores["untrained CLIP"] < 0.1
    assert scores["untrained CLIP, usual lengths"] > 0.5


def test_a_translator_can_use_the_prior_and_keeps_it(lab):
    config = lab.config({"prior": 0.1})
    translator = lab.trained(config)[1]
    assert lab.score(translator) > 0.9 > 0.5 > lab.metrics({})["moment_r1"]
    assert lab.score(lab.translator(config).load(to_bytes(translator.tensors()))) == lab.score(translator)

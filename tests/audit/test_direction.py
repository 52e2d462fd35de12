"""On the demo store, whose clips the real V-JEPA 2 encoded."""

import shutil

import pandas as pd

from benchmarks.audit import DEMO, recaptioned
from nightbridge import export
from nightbridge.audit import audit
from tests.model.conftest import search


def test_captions_that_name_the_direction_keep_more_of_it(tmp_path):
    """The probe gets few clips: with hundreds it finds the direction in either translator's output."""
    few = shutil.copytree(DEMO, tmp_path / "few")
    videos = pd.read_csv(few / "videos.csv")
    labelled = videos[videos["split"] == "val"].groupby("direction").head(12).index
    videos.assign(direction=videos["direction"][labelled]).to_csv(few / "videos.csv", index=False)

    def direction_kept(folder, store):
        folder.mkdir()
        model = export(search(folder, store, space={"bank": "none"}), folder / "model")
        return audit(model, store=few, labels=["direction"], rendered=False).figures["store"]["labels"]["direction"]

    named = direction_kept(tmp_path / "named", DEMO)
    unnamed = direction_kept(tmp_path / "unnamed", recaptioned(tmp_path / "store", False, captions=3))
    assert named["retention"]["low"] > unnamed["retention"]["high"]
    for found in (named, unnamed):
        assert abs(found["accuracy"]["shuffled labels"]["value"] - found["chance"]) < 0.1

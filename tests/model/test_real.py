import shutil

import pandas as pd
import pytest

from nightbridge import load_model
from tests.model.conftest import recall, search
from tests.tools import nightbridge

SENTENCES = {
    "someone is cooking food in a kitchen": "cook|food|recipe|dish",
    "a car drives down the road": r"\bcars?\b|vehicle|driv",
    "a band plays music on a stage": r"\bsing|stage|\bband\b",
}


def test_a_model_of_real_clips_stands_without_its_run(data, tmp_path):
    store, model = data / "msrvtt800", tmp_path / "model"
    run = search(tmp_path, store, space={"variant": "vjepa2_layer20"})
    verdict = nightbridge("verdict", run, "--format", "json", status=None).json()
    nightbridge("export", run, "-o", model)
    shutil.rmtree(run)
    nightbridge("embed", model, store, "-o", tmp_path / "vectors.npz")
    found = recall(tmp_path / "vectors.npz", store, "test")
    assert found == pytest.approx({name: verdict["metrics"][name]["value"] for name in found}, abs=1e-9)

    loaded, videos = load_model(model), pd.read_csv(store / "videos.csv").set_index("video_id")
    said = pd.read_csv(store / "captions.csv").groupby("video_id")["caption"].agg(" ".join)
    index, unseen = loaded.embed(store), videos.index[videos["split"] != "train"]
    for sentence, words in SENTENCES.items():
        fits = said.str.count(words) >= 3
        hits = [hit.video for hit in loaded.query(index, sentence, 800) if hit.video in unseen][:5]
        assert fits.mean() < 0.15 and fits[hits].sum() >= 4, (sentence, fits.mean(), fits[hits])

    files = {path.stem: path for path in sorted((data / "msrvtt").rglob("*.mp4")) if path.stem in unseen}
    wanted = {text: said[list(files)].str.count(words).idxmax() for text, words in SENTENCES.items()}
    (tmp_path / "videos").mkdir()
    for id in wanted.values():
        shutil.copy(files[id], tmp_path / "videos")
    nightbridge("extract", tmp_path / "videos", "-o", tmp_path / "new", "--layers", 20, "--device", "cpu", "--crops", 0)
    assert {text: loaded.query(tmp_path / "new", text)[0].video for text in wanted} == wanted

    extracted = loaded.embed(tmp_path / "new")
    from_file = loaded.embed(files[extracted.ids[0]])
    assert from_file.ids[0] == extracted.ids[0]
    assert from_file.vectors[0] == pytest.approx(extracted.vectors[0], abs=0.01)

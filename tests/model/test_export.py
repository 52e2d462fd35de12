import json
import shutil

import numpy as np
import pytest

from nightbridge.db.run_folder import RunFolder
from nightbridge.search_space.family_file import built_in_families
from tests.model.conftest import recall
from tests.tools import nightbridge, sql, trials_of


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def validation_of(model, store):
    nightbridge("embed", model, store, "-o", model.parent / "vectors.npz")
    return recall(model.parent / "vectors.npz", store, "val")


def test_every_family_scores_outside_the_run_what_it_scored_inside(run, store, tmp_path):
    trials = trials_of(run)
    assert {trial["config"]["family"] for trial in trials} == set(built_in_families())
    for trial in trials:
        nightbridge(
            "export", run, "-o", tmp_path / "model", "--trial", trial["trial"], "--replace", "--include-features"
        )
        found = validation_of(tmp_path / "model", store)
        assert found == pytest.approx({name: trial["metrics"][name] for name in found})


def test_the_card_says_not_judged_until_the_verdict_and_keeps_the_users_words(copy, tmp_path):
    card = tmp_path / "model" / "README.md"
    assert "not judged" in nightbridge("export", copy, "-o", card.parent, "--include-features").stdout
    text = card.read_text()
    assert "**Not judged.**" in text and "test: " not in text
    assert "CLIP alone has" in text
    assert "vjepa2_a, vjepa2_b, clip_frames" in text
    assert "<script>" not in text and "[a](" not in text and "\x1b" not in text

    card.write_text(f"Mine, above.\n{text}Mine, below.\n")
    result = nightbridge("verdict", copy, "--format", "json", status=None).json()
    nightbridge("export", copy, "-o", card.parent)
    text, r1 = card.read_text(), result["metrics"]["t2v_r1"]
    assert f"**{result['verdict']}**" in text and f"{100 * r1['value']:.1f} ({100 * r1['low']:.1f} to" in text
    assert text.startswith("Mine, above.\n") and text.endswith("-->\nMine, below.\n") and text.count("## Use") == 1

    nightbridge("export", copy, "-o", tmp_path / "other", "--trial", int(result["trial"] == 0))
    text = (tmp_path / "other" / "README.md").read_text()
    assert "**Not judged.**" in text and "not the search's winner" in text


def test_export_needs_neither_the_lock_nor_the_store(copy, tmp_path):
    sql(copy, "UPDATE study SET facts = json_set(facts, '$.store', ?)", str(tmp_path / "gone"))
    with RunFolder(copy).locked():
        nightbridge("export", copy, "-o", tmp_path / "model", "--include-features")
    assert sql(copy, "SELECT * FROM verdicts") == []
    assert all(str(tmp_path / "gone").encode() not in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_a_lost_checkpoint_is_trained_again_without_reading_the_test_split(copy, store, tmp_path):
    shutil.rmtree(copy / "checkpoints")
    moved = shutil.copytree(store, tmp_path / "moved")
    for path in moved.glob("vjepa2*.npy"):
        np.load(path, mmap_mode="r+")[4::5] = np.nan
    nightbridge("export", copy, "-o", tmp_path / "model", "--trial", 0, "--features", moved)
    assert "trained again" in (tmp_path / "model" / "README.md").read_text()
    stated = json.loads((tmp_path / "model" / "model.json").read_text())["origin"]["validation"]
    found = validation_of(tmp_path / "model", store)
    assert found == pytest.approx({name: stated[name] for name in found})


def test_nothing_is_written_over_unasked(run, model, tmp_path):
    weights = (model / "weights.safetensors").read_bytes()
    assert "--replace" in nightbridge("export", run, "-o", model, "--trial", 1, status=2).stderr
    assert (model / "weights.safetensors").read_bytes() == weights
    for output in (tmp_path, model / "README.md"):
        assert "not a model folder" in nightbridge("export", run, "-o", output, "--replace", status=2).stderr
    assert "no trial 99" in nightbridge("export", run, "-o", tmp_path / "new", "--trial", 99, status=2).stderr
    assert not (tmp_path / "new").exists()

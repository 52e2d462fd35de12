"""Uncaptioned videos and extra stores train, but nothing that was made from a held-out video does."""

import json
import shutil

import numpy as np
import pytest

from nightbridge.errors import InputError
from nightbridge.study.extras import open_extras
from nightbridge.study.register import refuse_changes
from nightbridge.study.study_file import read_study
from tests.study.stores import names, noise, registered, settings_for, write
from tests.tools import nightbridge

IDS = names(100, "v{:02}")  # so a training or validation video's position is its number
GIVEN = ["train"] * 60 + ["val"] * 20 + ["test"] * 20
TOKENS, FRAMES, TEXT = noise(100, 4, 48), noise(100, 4, 32), noise(200, 32)


@pytest.fixture
def store(tmp_path):
    groups = [f"channel{index}" for index in range(100)]
    captioned = np.repeat(IDS, 2)
    return write(
        tmp_path / "store", IDS, TOKENS, frames=FRAMES, captioned=captioned, text=TEXT, split=GIVEN, group=groups
    )


def stills(folder, ids, **columns):
    count, seed = len(ids), len(folder.name)
    arrays = {"tokens": noise(count, 1, 48, seed=seed), "frames": noise(count, 1, 32, seed=seed), "captioned": []}
    return write(folder, ids, **arrays | columns)


def sources(store, *extra):
    """Each row that may train, with its source."""
    opened = open_extras(store, registered(store, extra=extra)[0])
    return {row: at for part in opened for row, at in zip(part.store.videos["video_id"], part.source, strict=True)}


def test_rows_follow_the_video_that_they_name(store, tmp_path):
    rows = {"a": "v03", "b": "v65", "c": "v90", "d": "clips/V91.mp4", "e": "", "f": "unknown", "g": "v92_0_5"}
    rows |= {"v93": "", "v94-Scene-002": "", "v04_part2": "", "h": "", "i": ""}
    extra = stills(
        tmp_path / "x",
        list(rows),
        source=list(rows.values()),
        group=[""] * 11 + ["channel95"],
        split=[""] * 10 + ["test", ""],
    )
    assert sources(store, extra) == {"a": 3, "b": 65, "e": -1, "f": -1, "v04_part2": 4}
    assert "4 stills of x train; 1 more come from validation videos" in registered(store, extra=[extra])[2]


def test_unnamed_copies_and_what_is_cut_from_them_follow_the_original(store, tmp_path):
    tokens = np.r_[TOKENS[[5, 70, 90]] + 0.1 * noise(3, 4, 48), noise(1, 4, 48)]
    archive = write(tmp_path / "archive", list("abcd"), tokens, frames=noise(4, 4, 32), captioned=[])
    crops = stills(tmp_path / "crops", list("wxyz"), source=list("abcd"))
    assert sources(store, archive, crops) == {"a": 5, "b": 70, "d": -1, "w": 5, "x": 70, "z": -1}


def test_a_held_out_frame_is_found_even_under_a_training_videos_name(store, tmp_path):
    frames = 3 * FRAMES[[90, 70, 91, 71], [0, 3, 2, 1]][:, None] + 0.1 * noise(4, 1, 32)
    assert sources(store, stills(tmp_path / "x", list("abcd"), frames=frames, source=["", "", "v01", "v02"])) == {
        "b": 70
    }


def test_held_out_captions_are_no_targets(store, tmp_path):
    frames = np.stack([TEXT[181], TEXT[182:184].mean(0), TEXT[140], noise(32)])[:, None]
    as_frames = stills(tmp_path / "frames", list("abcd"), frames=frames)
    text = np.stack([TEXT[190], noise(32, seed=1)])
    as_captions = stills(tmp_path / "text", list("xyz"), frames=None, captioned=["x", "y"], text=text)
    assert sources(store, as_frames, as_captions) == {"c": 70, "d": -1, "y": -1}


def test_own_videos_without_captions_train_unless_they_are_held_out(tmp_path):
    raw = {"raw": "", "marked": "test", "marked_part2": "", "v90_0_5": "", "v70_0_5": "", "twin": "", "kept": "train"}
    tokens, frames = np.r_[TOKENS, noise(7, 4, 48)], np.r_[FRAMES, noise(7, 4, 32)]
    tokens[105] = tokens[95]
    store = write(tmp_path, [*IDS, *raw], tokens, frames=frames, captioned=IDS, split=[*GIVEN, *raw.values()])
    assert sources(store) == {"raw": -1, "v70_0_5": 70, "kept": -1}


def test_without_any_training_captions_some_validation_videos_train(tmp_path):
    split = ["train"] * 40 + ["val"] * 40 + ["test"] * 20
    store = write(tmp_path, IDS, TOKENS, frames=FRAMES, captioned=IDS[40:], split=split)
    _, splits, notes = registered(store)
    assert [len(ids) for ids in splits.values()] == [14, 26, 20]
    assert "14 validation videos train" in notes
    assert list(sources(store)) == IDS[:40]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"frames": None}, "have no targets"),
        ({"tokens": None}, "none of the study's arrays"),
        ({"tokens": noise(2, 1, 40)}, "width 40, not 48"),
        ({"tokens": noise(2, 3, 48)}, "3 time steps, not 4"),
        ({"tokens": np.full((2, 1, 48), np.nan)}, "NaN"),
    ],
)
def test_a_store_that_does_not_fit_is_refused(store, tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        sources(store, stills(tmp_path / "x", ["a", "b"], **arrays))


def test_encoders_must_match_but_for_a_stills_frames(store, tmp_path):
    extra = stills(tmp_path / "x", ["a"])
    (store / "encoders.json").write_text(json.dumps({"vjepa2": {"frames": 8, "resolution": 128}}))
    (extra / "encoders.json").write_text(json.dumps({"vjepa2": {"frames": 2, "resolution": 128}}))
    assert sources(store, extra) == {"a": -1}
    (extra / "encoders.json").write_text(json.dumps({"vjepa2": {"frames": 2, "resolution": 256}}))
    with pytest.raises(InputError, match="resolution is 256, not 128"):
        sources(store, extra)


def test_crops_are_listed_by_init_and_may_move_or_grow_but_not_change(store, tmp_path):
    tokens, frames = noise(3, 1, 48), noise(3, 1, 32)
    stills(store / "crops", ["a", "b"], tokens=tokens[:2], frames=frames[:2])
    nightbridge("init", store, "-o", tmp_path / "study.yaml")
    assert read_study(tmp_path / "study.yaml").extra == [store / "crops"]
    registration, _, _ = registered(store, extra=[store / "crops"])

    moved = shutil.move(store, tmp_path / "moved")
    stills(moved / "crops", ["a", "b", "c"], tokens=tokens, frames=frames)
    refuse_changes(registration, settings_for(moved, extra=[store / "crops"]))
    assert len(open_extras(moved, registration)[0].source) == 2
    with pytest.raises(InputError, match="extra was"):
        refuse_changes(registration, settings_for(moved))
    np.save(moved / "crops" / "clip_frames.npy", -frames)
    with pytest.raises(InputError, match=r"differ .* in clip_frames\.npy"):
        open_extras(moved, registration)
    shutil.rmtree(moved / "crops")
    with pytest.raises(InputError, match="is gone"):
        open_extras(moved, registration)

"""Given and drawn splits, what is too small to measure, thresholds, and the registration's fingerprints."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nightbridge.errors import InputError
from nightbridge.study import fingerprints
from nightbridge.study.drawing import draw, is_enough, lots
from nightbridge.study.register import refuse_changes
from nightbridge.study.splits import open_splits, videos_gained
from nightbridge.study.study_file import read_study, settings_of
from tests.study.stores import names, noise, registered, settings_for, split_of, write
from tests.tools import make_store

GIVEN = ["train"] * 60 + ["val"] * 20 + ["test"] * 20


@pytest.fixture
def leaking(tmp_path):
    """Test's v80 and validation's v60 copy training videos, v81 copies a validation video, and one is cut from v2."""
    tokens = noise(100, 2, 32)
    tokens[[80, 81, 60]] = tokens[[0, 61, 1]]
    return write(tmp_path, [*names(99), "v2_5_10"], tokens, split=GIVEN)


def test_held_out_videos_with_relatives_on_the_other_side_are_left_out(leaking):
    _, splits, notes = registered(leaking)
    assert {*names(99), "v2_5_10"} - set(split_of(splits)) == {"v60", "v80", "v81", "v2_5_10"}
    assert "3 test videos are copies or clips of the same source" in notes
    assert "left out of the verdict" in notes


def test_an_official_protocol_stays_whole_and_keeps_its_own_rule(leaking):
    (leaking / "benchmark.json").write_text(json.dumps({"name": "MSVD", "expected": {"test": 20}}))
    registration, splits, notes = registered(leaking)
    assert [len(ids) for ids in splits.values()] == [60, 20, 20]
    assert "3 test videos are copies" in notes
    assert not registration.same_words_hit
    assert registered(leaking, splits="random")[0].same_words_hit


def test_a_video_without_a_split_follows_its_relatives(tmp_path):
    tokens = noise(103, 2, 32)
    tokens[100] = tokens[99]
    store = write(tmp_path, [*names(101), "v60_part2", "other"], tokens, split=[*GIVEN, "", "", ""])
    found = split_of(registered(store)[1])
    assert [found[video] for video in (*names(101), "v60_part2", "other")] == [*GIVEN, "test", "val", "train"]


@pytest.mark.parametrize("rest", ["train", ""])
def test_a_missing_split_is_drawn_and_the_given_test_split_stays(tmp_path, rest):
    _, splits, _ = registered(write(tmp_path, names(100), noise(100, 2, 32), split=[rest] * 80 + ["test"] * 20))
    assert splits["test"] == names(100)[80:]
    assert 10 <= len(splits["val"]) <= 30


def test_a_drawn_split_stays_when_the_store_grows(tmp_path):
    tokens = noise(500, 2, 32)
    tokens[200:250] = tokens[:50]
    registration, splits, _ = registered(write(tmp_path, names(200), tokens[:200]))
    _, grown, _ = registered(write(tmp_path, [*names(200), *names(300, "a{}")], tokens))
    assert split_of(splits).items() <= split_of(grown).items()
    assert 70 <= len(grown["test"]) <= 130
    assert videos_gained(tmp_path, splits, registration) == 300
    assert videos_gained(tmp_path, splits, replace(registration, store_videos=None)) == 300


def test_an_earlier_runs_splits_are_kept_under_another_seed(tmp_path):
    tokens = noise(150, 2, 32)
    _, earlier, _ = registered(write(tmp_path, names(100), tokens[:100]))
    _, splits, _ = registered(write(tmp_path, names(150), tokens), earlier, seed=5)
    assert (splits["val"], splits["test"]) == (earlier["val"], earlier["test"])


@pytest.mark.parametrize("videos", [30, 31, 50])
def test_the_smallest_stores_hold_out_ten_videos_twice(tmp_path, videos):
    _, splits, _ = registered(write(tmp_path, names(videos), noise(videos, 2, 8)))
    assert [len(ids) for ids in splits.values()] == [videos - 20, 10, 10]


@pytest.mark.parametrize(
    "columns",
    [
        {"group": np.arange(100) // 34},
        {"split": GIVEN, "group": [*range(80), *[80] * 13, *range(81, 88)]},
        {"split": GIVEN, "group": [*range(60), *[60, 61] * 10, *range(62, 82)]},
    ],
    ids=["three recordings", "uneven test groups", "two validation groups"],
)
def test_too_few_independent_groups_are_refused(tmp_path, columns):
    with pytest.raises(InputError, match="too few independent groups"):
        registered(write(tmp_path, names(100), noise(100, 2, 32), **columns))


@settings(max_examples=50)
@given(st.lists(st.integers(1, 500), max_size=8), st.integers(0, 1000))
def test_a_few_large_groups_never_spoil_a_draw(large, seed):
    sizes = np.array([*large, *[1] * 60])
    chosen = draw(lots(names(len(sizes)), seed), sizes, sizes, 0.2, 0.45 * sizes.sum())
    assert is_enough(sizes[chosen], sizes[chosen])
    assert sizes[chosen].sum() <= 0.45 * sizes.sum()


@pytest.mark.parametrize("measure", ["t2v_r1", "v2t_r1", "v2mean_r1"])
def test_class_captions_raise_chance(tmp_path, measure):
    words = [f"{('Activity', 'activity')[index // 4 % 2]} {index % 4}" for index in range(100)]
    store = write(tmp_path, names(100), noise(100, 2, 32), words=words, split=GIVEN)
    with pytest.raises(InputError, match=r"chance, which is 25\.0%"):
        registered(store, thresholds={measure: "20%"})


def test_a_pool_may_have_any_size_that_both_held_out_splits_can_fill(tmp_path):
    store = write(tmp_path, names(100), noise(100, 2, 32), split=GIVEN)
    assert registered(store, objective="t2v_mean_pool20", thresholds={"t2v_r1_pool8": "13%"})
    with pytest.raises(InputError, match=r"chance, which is 12\.5%"):
        registered(store, thresholds={"t2v_r1_pool8": "12%"})
    with pytest.raises(InputError, match="N from 2 to 20"):
        registered(store, objective="t2v_r1_pool21")


@pytest.mark.parametrize(("r1", "r5"), [(1, 5), ("1", "60%"), ("0.5", "25"), (0.5, 25), ("0.5", "5%"), ("1.0", "0.9")])
def test_thresholds_in_doubt_are_refused(r1, r5):
    with pytest.raises(InputError, match=r"t2v_r1: .* could mean"):
        settings_for("store", thresholds={"t2v_r1": r1, "t2v_r5": r5})


@pytest.mark.parametrize(("r1", "r5"), [("100%", 5), ("1%", "5%"), (25, 60), (0.25, 0.6), ("0.25", "60%")])
def test_clear_thresholds_are_read_and_stored_ones_read_again(r1, r5):
    read = settings_for("store", thresholds={"t2v_r1": r1, "t2v_r5": r5, "cosine": 0.8})
    assert settings_of(read.model_dump(mode="json")) == read


def test_refit_is_the_default_but_a_run_without_it_carries_on(tmp_path):
    registration, _, _ = registered(write(tmp_path, names(40), noise(40, 2, 32)))
    assert registration.refit
    refuse_changes(replace(registration, refit=False), settings_for(tmp_path))
    with pytest.raises(InputError, match="refit was True, and is now False"):
        refuse_changes(registration, settings_for(tmp_path, refit=False))


def test_paths_start_from_the_study_file(tmp_path):
    keys = "extra: Photos\nfamilies: {My-Net: Nets/A.py}\nspace: {family: [My-Net]}\n"
    (tmp_path / "study.yaml").write_text("features: s\nthresholds: {t2v_r1: 9%}\nllm: none\n" + keys)
    read = read_study(tmp_path / "study.yaml")
    assert (read.extra, read.families) == ([tmp_path / "Photos"], {"my_net": tmp_path / "Nets/A.py"})
    assert read.space == {"family": ["my_net"]}


def test_unchanged_arrays_are_hashed_once_and_a_change_is_still_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprints, "CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(fingerprints, "_BEFORE_START_NS", float("inf"))
    store = write(tmp_path / "store", names(40), noise(40, 2, 32))
    registration, splits, _ = registered(store)
    with monkeypatch.context() as patch:
        patch.delattr(fingerprints, "_hashed_rows")
        open_splits(store, splits, registration)
    time.sleep(0.02)  # a file's times move in ticks
    np.save(store / "vjepa2_a.npy", noise(40, 2, 32, seed=1))
    with pytest.raises(InputError, match=r"vjepa2_a\.npy in the train split"):
        open_splits(store, splits, registration)


def test_init_needs_no_torch(tmp_path):
    program = "import sys, nightbridge; nightbridge.init(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, make_store(tmp_path / "store"), tmp_path / "s.yaml"], check=True)
    assert "untrained CLIP has" in (tmp_path / "s.yaml").read_text()

"""Related videos are found without the user asking, and unrelated ones are left alone."""

import numpy as np
import pytest

from nightbridge.errors import InputError
from nightbridge.study.groups import components
from nightbridge.study.neighbours import CopyIndex
from nightbridge.study.source_ids import sources_of
from nightbridge.study.splits import open_splits
from tests.study.stores import names, noise, registered, split_of, write
from tests.tools import nightbridge


@pytest.mark.parametrize(
    "ids",
    [
        ["-4wsuPCjDBc_5_15", "-4wsuPCjDBc_20_31"],
        ["abseiling/0wR5jVB-WPk_000417_000427", "climbing/0wR5jVB-WPk_000010_000020.mp4"],
        ["RoripwjYFp8_60.0_210.0", "RoripwjYFp8_210.0_360.0"],
        ["Beach day-Scene-001", "Beach day-Scene-012", "Beach day.mov"],
        ["0001_Some_Film_00.00.51.926-00.00.54.129", "0001_Some_Film_01.10.02.000-01.10.04.500"],
        ["v_Archery_g01_c02", "v_Archery_g01_c07"],
        ["talk_part1", "talk part 2", "talk.pt3", "talk_segment_004", "talk-clip-5", "talk_chunk06_0_5"],
        ["train/talk_0s-5s", "test/talk_5s-10s", "val/talk [10-15]", "talk_start15_end20", "train/talk"],
        ["lecture/scene_01", "lecture/scene_02"],
        ["trip", "trip (1)", "trip(2).mp4", "trip copy", "trip copy 2", "trip - Copy (2)", "Copy of trip"],
        ["VID_20240101_120000_10_20", "VID_20240101_120000_20_30"],
    ],
    ids=lambda ids: ids[0],
)
def test_ids_that_name_one_source(ids):
    assert len(set(sources_of(ids))) == 1


@pytest.mark.parametrize(
    "ids",
    [
        *(
            names(30, pattern)
            for pattern in ["IMG_{:04}", "video70{}", "clip{}", "dog_{:04}", "dog_{:03}", "video_clip_{}", "trip ({})"]
        ),
        ["cam_2024_01_15", "cam_2024_02_16", "2024-03-17", "2024-04-18", "cam_05-11-2024", "cam_06-12-2024"],
        ["2024-01-15_10-20-30", "2024-01-15_10-25-40", "PXL_20240101_123456789", "PXL_20240102_133456789"],
        ["dogs/clip_001", "dogs/clip_002", "train/segment_1", "train/segment_2", "train/001", "test/001"],
        [f"action_{kind}_{index}" for kind in range(3) for index in range(10, 20)],
        ["class_01_0005", "class_02_0006", "v_Archery_g01_c01", "v_Archery_g02_c01", "a_1920_1080", "a_1280_720"],
    ],
    ids=lambda ids: ids[0],
)
def test_ids_that_name_none(ids):
    assert len(set(sources_of(ids))) == len(ids)


def test_numbers_from_000_after_many_names_are_segments():
    assert len(set(sources_of([f"film{film}_{part:03}" for film in range(25) for part in range(3)]))) == 25


@pytest.mark.parametrize("change", [0, 0.3])
def test_copies_share_a_split_and_a_group(tmp_path, change):
    tokens = noise(100, 2, 64)
    store = write(tmp_path / "store", names(200), np.r_[tokens, tokens + change * noise(100, 2, 64, seed=1)])
    registration, splits, notes = registered(store)
    assert all(split_of(splits)[f"v{index}"] == split_of(splits)[f"v{index + 100}"] for index in range(100))
    assert open_splits(store, splits, registration).videos["group"].nunique() == 100
    assert "200 videos are copies" in notes
    assert "200 videos are copies" in nightbridge("init", store, "-o", tmp_path / "study.yaml").stderr


def test_found_groups_join_the_users_and_do_not_shift_when_the_store_grows(tmp_path):
    ids = [f"film{index // 2}_part{index % 2}" for index in range(200)]
    groups, tokens = [f"studio{index // 4}" if index % 2 else "" for index in range(200)], noise(201, 2, 32)
    registration, splits, _ = registered(write(tmp_path, ids, tokens[:200], group=groups))
    before = open_splits(tmp_path, splits, registration).videos["group"]
    write(tmp_path, [*ids, "film0_part2"], tokens, captioned=ids, group=[*groups, "studio9"])
    assert before.nunique() == 50
    assert open_splits(tmp_path, splits, registration).videos["group"].equals(before)


def test_a_source_column_relates_videos_only_where_it_names_one(tmp_path):
    store = write(tmp_path, names(100), noise(100, 2, 32), source=[*["web"] * 50, *names(50)])
    registration, splits, _ = registered(store)
    assert open_splits(store, splits, registration).videos["group"].nunique() == 50


def test_ids_that_only_seem_to_name_a_source_can_be_overruled(tmp_path):
    store = write(tmp_path, [f"{kind}_clip_{n}" for kind in ("dog", "cat") for n in range(30)], noise(60, 2, 32))
    with pytest.raises(InputError, match="group_by_id: false"):
        registered(store)
    assert not registered(store, group_by_id=False)[0].groups


@pytest.mark.parametrize(
    "vectors",
    [
        noise(500, 3),
        noise(3000, 8),
        noise(10, 64)[np.arange(500) % 10] + 0.5 * noise(500, 64),
        noise(10, 64)[np.arange(3000) % 10] + 0.1 * noise(3000, 64),
        np.ones((50, 16), np.float32),
    ],
    ids=["3 dimensions", "8 dimensions", "classes", "tight classes", "constant"],
)
def test_close_neighbours_are_not_copies(vectors):
    assert len(CopyIndex(vectors).own_matches()) == 0


def test_twenty_encodings_of_one_video_are_one_group():
    vectors = noise(40, 256).repeat(20, 0) + 0.12 * noise(800, 256)
    assert (components(800, CopyIndex(vectors).own_matches()) == np.arange(800) // 20 * 20).all()


def test_copies_are_found_among_more_videos_than_are_compared_in_full():
    vectors = noise(6000, 128)
    vectors[:200] = vectors[200:400] + 0.15 * noise(200, 128)
    vectors[1000:1400] = vectors[1000]
    group = components(6000, CopyIndex(vectors).own_matches())
    assert (group[:200] == group[200:400]).all()
    assert len(np.unique(group)) == 6000 - 200 - 399

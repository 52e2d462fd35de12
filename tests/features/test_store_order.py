"""Tables that are sorted or corrected without their arrays."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nightbridge.errors import InputError
from nightbridge.features.encoders.video import encode_text
from nightbridge.features.extract import extract
from nightbridge.features.store import TEXT, open_store
from tests.features.stores import add_clips, edit, files_of, values_of
from tests.tools import make_store, nightbridge


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("extracted")
    add_clips(folder / "videos", "007", "b", "c", "d")
    rows = ["007,one", "b,a typpo", "b,same", "c,same", "007,same", "d,four", "d,four"]
    (folder / "a.csv").write_text("\n".join(["video_id,caption", *rows]))
    extract(folder / "videos", folder / "s", folder / "a.csv", crops=0, **tiny)
    return folder


@pytest.fixture
def store(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "copy") / "s"


@pytest.fixture
def by_hand(tmp_path):
    store = make_store(tmp_path / "store", videos=12)
    open_store(store)
    return store


def backwards(table):
    return table[::-1]


def test_rows_follow_their_ids_when_both_tables_are_sorted(store):
    before, written = open_store(store), files_of(store)
    edit(store / "videos.csv", backwards, sep=";", encoding="utf-8-sig")
    edit(store / "captions.csv", lambda table: table.sort_values("caption"))
    after = open_store(store)
    pd.testing.assert_frame_equal(after.videos, before.videos)
    pd.testing.assert_frame_equal(after.captions, before.captions)
    nightbridge("extract", store, "-o", store)
    assert files_of(store) == written


def test_rows_may_be_removed_and_ids_renamed_in_place(store):
    before = values_of(store)
    for name in ("videos.csv", "captions.csv"):
        edit(store / name, lambda table: table.replace({"video_id": {"c": "sea"}}))
    assert values_of(store) == {("sea" if id == "c" else id, part): row for (id, part), row in before.items()}
    assert extract(store.parent / "videos", store).new_videos == 0
    for name in ("videos.csv", "captions.csv"):
        edit(store / name, lambda table: table[table["video_id"] != "sea"])
    rest = {key: row for key, row in before.items() if key[0] != "c"}
    assert values_of(store) == rest
    extract(store, store)
    assert values_of(store) == rest and len(np.load(store / "clip_frames.npy")) == 3


def test_an_id_that_a_spreadsheet_changed_while_sorting_is_refused(store):
    edit(store / "videos.csv", lambda table: backwards(table).replace("007", "7"))
    with pytest.raises(InputError, match="line 5: the store has no features of '7'"):
        open_store(store)


def test_a_table_and_its_arrays_may_be_reordered_together(store):
    before = values_of(store)
    edit(store / "videos.csv", backwards)
    for path in (*store.glob("vjepa2*.npy"), store / "clip_frames.npy"):
        np.save(path, np.load(path)[::-1])
    assert values_of(store) == before
    assert extract(store.parent / "videos", store).new_videos == 0
    assert values_of(store) == before


def test_an_array_of_the_users_in_a_sorted_store_is_refused(store):
    np.save(store / "dino.npy", np.ones((4, 8)))
    assert "dino" in open_store(store).arrays
    edit(store / "videos.csv", backwards)
    with pytest.raises(InputError, match=r"nothing says whether dino\.npy"):
        open_store(store)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_corrected_caption_is_encoded_again(store, indexed):
    if not indexed:
        shutil.rmtree(store / ".index")
        open_store(store)
    edit(store / "captions.csv", lambda table: table.replace("a typpo", "a typo"))
    with pytest.raises(InputError, match=r"line 3: 'a typo'.*nightbridge extract"):
        open_store(store)
    extract(store.parent / "videos", store, [store.parent / "a.csv"] if indexed else [])  # a.csv still has the slip
    opened = open_store(store)
    texts = opened.captions["caption"].tolist()
    assert texts == ["one", "a typo", "same", "same", "same", "four", "four"]
    np.testing.assert_allclose(opened.arrays[TEXT], encode_text(opened.encoders["clip"], texts), atol=2e-3)


def test_a_caption_whose_cell_was_emptied_is_removed(store):
    edit(store / "captions.csv", lambda table: table.replace("a typpo", ""))
    extract(store, store)
    assert open_store(store).captions["caption"].tolist() == ["one", "same", "same", "same", "four", "four"]


@pytest.mark.parametrize("name", ["videos.csv", "captions.csv"])
def test_a_sorted_store_made_by_hand_is_refused_with_its_old_order(by_hand, name):
    before = values_of(by_hand)
    moved = by_hand.rename(by_hand.with_name("moved"))
    edit(moved / name, backwards)
    written = files_of(moved)
    with pytest.raises(InputError, match="Was the table sorted") as refusal:
        open_store(moved)
    assert files_of(moved) == written
    shutil.copy(re.search(r"Replace it with (\S+),", str(refusal.value))[1], moved / name)
    assert values_of(moved) == before


def test_a_caption_corrected_by_hand_needs_its_row_computed_again(by_hand):
    edit(by_hand / "captions.csv", lambda table: table.replace("caption 1 of v00003", "better"))
    with pytest.raises(InputError, match="still is the old text's embedding"):
        open_store(by_hand)
    texts = np.load(by_hand / "clip_captions.npy")
    texts[10] += 1
    np.save(by_hand / "clip_captions.npy", texts)
    assert open_store(by_hand).captions["caption"][10] == "better"


def test_a_store_made_by_hand_may_be_regenerated_grown_and_renamed(by_hand):
    def change_with_arrays(order):
        edit(by_hand / "videos.csv", lambda table: table.iloc[order])
        for path in (*by_hand.glob("vjepa2*.npy"), by_hand / "clip_frames.npy"):
            np.save(path, np.load(path)[order])

    before = values_of(by_hand)
    change_with_arrays([0, 2, 1, *range(3, 12)])
    assert values_of(by_hand) == before
    shutil.rmtree(by_hand)
    assert len(open_store(make_store(by_hand, videos=20, seed=1)).videos) == 20
    for name in ("videos.csv", "captions.csv"):
        edit(by_hand / name, lambda table: table.assign(video_id="new-" + table["video_id"]))
    assert open_store(by_hand).videos["video_id"][0] == "new-v00000"
    edit(by_hand / "videos.csv", backwards)
    with pytest.raises(InputError, match="Was the table sorted"):
        open_store(by_hand)


def test_a_store_of_the_first_release_is_watched_too(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "0.1.0" / "store", tmp_path / "store")
    open_store(store)
    edit(store / "videos.csv", backwards)
    assert "Was the table sorted" in nightbridge("init", store, "-o", tmp_path / "study.yaml", status=2).stderr


def test_a_state_folder_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NIGHTBRIDGE_STATE", str(tmp_path / "file"))
    assert len(open_store(make_store(tmp_path / "store", videos=12)).videos) == 12
    assert "will go unnoticed" in capsys.readouterr().err

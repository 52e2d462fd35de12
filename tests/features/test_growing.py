"""Adding to a store: in place, safe against a stop at any step, and with readers at work."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from nightbridge.features import store as reading
from nightbridge.features.extract import extract
from nightbridge.features.storage import aligning
from nightbridge.features.storage.transaction import recover
from nightbridge.features.store import open_store
from nightbridge.features.thumbnails import read_thumbnails
from tests.features.stores import add_clips, captions_of, column, edit, files_of, values_of


@pytest.fixture
def store(tmp_path, tiny):
    (tmp_path / "old.csv").write_text("video_id,caption\na,one\nb,two\n")
    (tmp_path / "new.csv").write_text("video_id,caption\nc,three\nc,one\n")
    add_clips(tmp_path / "new", "c")
    return extract(add_clips(tmp_path / "old", "a", "b"), tmp_path / "s", tmp_path / "old.csv", crops=0, **tiny).store


def add_new(store, **options):
    return extract(store.parent / "new", store, store.parent / "new.csv", precision="float32", **options)


def test_a_new_video_is_appended_without_reading_the_tables(store, tiny, monkeypatch):
    inodes, held = {path: path.stat().st_ino for path in store.glob("[cv]*")}, open_store(store)
    before = {name: array.copy() for name, array in held.arrays.items()}
    with monkeypatch.context() as patch:
        patch.delattr(aligning, "read_videos")
        done = add_new(store, crops=1)
        assert (done.videos, done.captions, done.new_videos) == (3, 4, 1)
    assert inodes == {path: path.stat().st_ino for path in inodes}
    assert captions_of(store) == [("a", "one"), ("b", "two"), ("c", "three"), ("c", "one")]
    for name, array in before.items():
        assert np.array_equal(held.arrays[name], array)
        assert np.array_equal(np.load(store / f"{name}.npy")[:2], array)
    grown = values_of(store)
    assert grown["c", "one"] == grown["a", "one"] and len(read_thumbnails(store, "abc")) == 3
    edit(store / "videos.csv", lambda table: table[::-1])
    edit(store / "captions.csv", lambda table: table[::-1])
    assert values_of(store) == grown


def test_a_new_column_and_an_array_in_another_layout_are_written_anew(store):
    (store.parent / "new.csv").write_text("video_id,caption,pace\nc,three,slow\n")
    np.save(store / "clip_frames.npy", np.asfortranarray(np.load(store / "clip_frames.npy"), np.float32))
    before = values_of(store)
    add_new(store)
    assert before.items() < values_of(store).items()
    assert column(store, "label_pace") == {"a": "", "b": "", "c": "slow"}


def test_a_copy_made_of_links_does_not_change_the_original(store):
    before = files_of(store)
    copy = shutil.copytree(store, store.with_name("copy"), copy_function=os.link)
    assert add_new(copy).videos == 3
    assert files_of(store) == before


def stops_during(work, store, monkeypatch):
    """Copies of the store as a kill would leave it, before each step that writes, moves or removes a file."""
    copies = []

    def watched(step):
        def copy_first(*arguments, **options):
            copies.append(shutil.copytree(store, store.with_name(f"stop{len(copies)}")))
            return step(*arguments, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "rename"), (Path, "unlink")):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        work()
    return copies


@pytest.mark.parametrize("replaces", [False, True])
def test_a_stop_at_any_step_leaves_the_old_store_or_the_new(store, monkeypatch, replaces):
    before = values_of(store)
    if replaces:
        add_clips(store.parent / "new", "a", content="changed")
    stops = stops_during(lambda: add_new(store, replace_changed=True), store, monkeypatch)
    after = values_of(store)
    states = [[before, after].index(values_of(stop)) for stop in stops]
    assert [state for state, _ in itertools.groupby(states)] == [0, 1]
    for stop, state in zip(stops, states, strict=True):
        recover(stop)
        assert len(np.load(stop / "clip_frames.npy")) == (stop / "videos.csv").read_text().count("\n") - 1 == 2 + state
    last_old = stops[states.index(1) - 1]
    add_new(last_old, replace_changed=True)
    assert values_of(last_old) == after


def test_half_a_row_is_not_read_and_a_table_edited_after_a_kill_is_not_cut(store, monkeypatch):
    before = values_of(store)
    stops = stops_during(lambda: add_new(store), store, monkeypatch)
    torn = next(stop for stop in stops if b"\nc," in (stop / "videos.csv").read_bytes())
    os.truncate(torn / "videos.csv", (store / "videos.csv").stat().st_size - 9)
    assert values_of(torn) == before
    edit(torn / "videos.csv", lambda table: table[:2].assign(mine="a long label of the user's " * 9))
    add_new(torn)
    assert values_of(torn) == values_of(store) and column(torn, "label_mine")["b"]


def test_a_reader_that_an_extraction_overtakes_reads_again(store, monkeypatch):
    align = reading.align_captions

    def overtaken(*arguments):
        monkeypatch.setattr(reading, "align_captions", align)
        add_new(store)
        return align(*arguments)

    monkeypatch.setattr(reading, "align_captions", overtaken)
    opened = open_store(store)
    assert (len(opened.videos), len(opened.captions), len(opened.arrays["clip_frames"])) == (3, 4, 3)

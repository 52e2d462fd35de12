"""A store with an index, as this format was first written, opens in every later release."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nightbridge.errors import InputError
from nightbridge.features.store import open_store
from nightbridge.features.thumbnails import read_thumbnails
from tests.features.stores import captions_of, column, edit, values_of


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures" / "stores" / "index-1", tmp_path / "store")


def test_it_opens_whole_and_its_rows_follow_their_ids(store):
    frames = np.load(store / "clip_frames.npy")
    for name in ("videos.csv", "captions.csv", "crops/videos.csv"):
        edit(store / name, lambda table: table[::-1])
    assert column(store, "split") == {"c": "", "test/b": "test", "train/a": "train"}
    assert captions_of(store) == [("train/a", "one"), ("test/b", "two"), ("test/b", "three")]
    assert values_of(store)["train/a", "clip_frames"] == frames[2].tobytes()
    assert list(column(store / "crops", "source").values()) == ["c", "test/b", "train/a"]
    assert read_thumbnails(store, ["c", "d"]).keys() == {"c"}


def test_a_newer_format_is_refused(store):
    (store / ".index" / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="from a newer nightbridge"):
        open_store(store)

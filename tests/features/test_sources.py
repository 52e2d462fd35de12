"""Which video a file is, which split it gets, and how captions join those that a store has."""

import json
import shutil

import pytest

from nightbridge.features.decoding import Video
from nightbridge.features.extract import extract
from nightbridge.features.store import open_store
from nightbridge.features.video_files import stamp
from tests.features.stores import add_clips, captions_of, column, edit, noise, values_of
from tests.features.videos import write_video


@pytest.fixture
def run(tmp_path, tiny):
    """Extract into one store, with captions given as the lines of a file."""

    def run(folder, *lines, file="a.csv", header="video_id,caption", **options):
        if lines:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text("\n".join([header, *lines]))
        return extract(folder, tmp_path / "s", [tmp_path / file] if lines else [], crops=0, **tiny | options)

    return run


def test_links_store_a_file_once_and_captions_reach_it_under_any_name(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "real/x", "real/y")
    (videos / "alias.mkv").symlink_to(videos / "real" / "x.mkv")
    (videos / "zhard.mkv").hardlink_to(videos / "real" / "y.mkv")
    (videos / "all").symlink_to(videos / "real")
    (videos / "real" / "loop").symlink_to(videos)
    store = run(videos, "alias,one", "all/x,two", "real/x,two", "x,three", "real/y,four").store
    assert captions_of(store) == [("real/x", "one"), ("real/x", "two"), ("real/x", "three"), ("zhard", "four")]
    assert run(store, "alias.mkv,five", file="b.csv").videos == 2
    assert captions_of(store)[-1] == ("real/x", "five")


def test_another_root_a_move_or_a_later_link_adds_nothing_but_a_copy_is_kept(tmp_path, run):
    videos = add_clips(tmp_path / "data" / "videos", "cats/1", "dogs/1")
    store = run(videos).store
    assert run(videos.parent, "videos/dogs/1,a dog").new_videos == 0
    assert run(videos / "cats", "1,a cat", file="b.csv").new_videos == 0
    assert captions_of(store) == [("dogs/1", "a dog"), ("cats/1", "a cat")]
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "best.mkv").symlink_to(videos / "cats" / "1.mkv")
    assert run(tmp_path / "links").new_videos == 0
    moved = (videos / "dogs" / "1.mkv").rename(videos / "rex.mkv")
    assert run(videos).new_videos == 0
    assert column(store, "path")["dogs/1"] == str(moved)
    shutil.copy2(moved, videos / "copy.mkv")  # the study keeps copies in one split
    assert run(videos).new_videos == 1


def test_folders_give_splits_unless_the_captions_do(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "train/a", "train/b", "Val/c", "test/train/d", "contest/e", "all/f")
    for split in ("train", "test"):
        (videos / split / "f.mkv").symlink_to(videos / "all" / "f.mkv")
    store = run(videos, "a,one,", "b,two,val", header="video_id,caption,split").store
    splits = {"train/a": "train", "train/b": "val", "Val/c": "val", "test/train/d": "test", "contest/e": ""}
    assert column(store, "split") == splits | {"all/f": "test"}


def test_the_folder_that_is_named_gives_its_split_and_may_repeat_a_name(tmp_path, run):
    for split in ("train", "test"):
        add_clips(tmp_path / split, "1", content=split)
    for split in ("train", "test", "test"):
        store = run(tmp_path / split, f"1,in {split}", file=f"{split[1]}.csv").store
    assert column(store, "split") == {"1": "train", "test/1": "test"}
    assert captions_of(store) == [("1", "in train"), ("test/1", "in test")]


def test_a_second_captions_file_of_the_same_name_deletes_nothing(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "a")
    run(videos, "a,first", file="one/captions.csv")
    run(videos, "a,second", file="two/captions.csv")
    store = run(videos, "a,second again", file="two/captions.csv").store
    assert captions_of(store) == [("a", "first"), ("a", "second again")]


def test_a_longer_captions_file_leaves_the_old_rows_where_they_are(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "a", "b")
    run(videos, "a,one", "b,two", "a,three", "a,three")
    store = run(videos, "a,other", file="b.csv").store
    before = captions_of(store)
    run(add_clips(videos, "0"), "0,new", "a,three", "b,two", "a,one", "a,three")
    assert captions_of(store) == [*before, ("0", "new")]


def test_a_store_made_by_hand_with_extensions_in_its_ids_is_only_extended(tmp_path, run):
    store = run(add_clips(tmp_path / "videos", "a", "b"), "a,one").store
    shutil.rmtree(store / ".index")
    edit(store / "videos.csv", lambda table: table[["video_id"]] + ".mkv")
    before = values_of(store)
    assert run(add_clips(tmp_path / "videos", "c"), "a,one", "b.mkv,two", "c,three").new_videos == 1
    assert captions_of(store) == [("a.mkv", "one"), ("b.mkv", "two"), ("c", "three")]
    assert before.items() < values_of(store).items()


def test_rows_that_the_first_release_decoded_wrongly_are_encoded_again(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "plain")
    tilted = write_video(videos / "tilted.mov", list(noise("tilted", 6, 16, 24)), codec="mpeg4", rotation=45)
    store = run(videos).store
    shutil.rmtree(store / ".index")
    edit(store / "videos.csv", lambda table: table[["video_id"]].assign(seconds="9"))
    (store / ".files.json").write_text(json.dumps({path.stem: stamp(path) for path in videos.iterdir()}))
    assert run(videos).new_videos == 1
    assert column(store, "seconds") == {"tilted": pytest.approx(Video(tilted).seconds, abs=1e-3), "plain": 9}
    assert run(videos).new_videos == 0
    assert len(open_store(store, need_captions=False).videos) == 2


def test_a_file_that_now_gives_times_updates_its_captions_of_the_first_release(tmp_path, run):
    videos = add_clips(tmp_path / "videos", "a", seconds=4)
    store = run(videos, "a,one", "a,two").store
    shutil.rmtree(store / ".index")
    edit(store / "captions.csv", lambda table: table.assign(captions_file="a.csv"))
    run(videos, "a,two,2,3", "a,one,0,1", header="video_id,caption,start,end")
    assert open_store(store).captions[["caption", "start"]].to_numpy().tolist() == [["one", 0], ["two", 2]]


def test_a_store_may_lie_among_its_videos(tmp_path, run):
    videos = add_clips(tmp_path / "s", "a")
    run(videos)
    assert run(add_clips(videos, "b")).videos == 2

"""What `extract` says and finds before the long work."""

import subprocess
import sys

import pytest

from nightbridge.errors import InputError
from nightbridge.features.extract import extract
from nightbridge.features.store import open_store
from tests.features.stores import add_clips, captions_of, files_of
from tests.tools import nightbridge

DRY_RUN = """
import atexit, sys
from nightbridge.cli import main
atexit.register(lambda: print("torch" in sys.modules))
main()
"""


@pytest.fixture
def videos(tmp_path):
    return add_clips(tmp_path / "videos", "test/a", "b", seconds=4)


def timed(folder, *rows):
    (folder / "a.csv").write_text("\n".join(["video_id,caption,start,end", *rows]))
    return folder / "a.csv"


def test_a_dry_run_says_what_was_understood_without_torch_and_writes_nothing(tmp_path, videos, state):
    (tmp_path / "a.csv").write_text("key,enCap,from,to\na,a dog,0,2\nb,a cat,1,3\nb,late,50,60\ngone,a bird,0,1\n")
    columns = "id=key,caption=enCap,start=from,end=to"
    command = ["extract", videos, "-o", tmp_path / "s", "--captions", tmp_path / "a.csv", "--columns", columns]
    run = [sys.executable, "-c", DRY_RUN, *command, "--dry-run"]
    said = subprocess.run(run, capture_output=True, text=True, check=True).stdout
    for part in ("CSV", "a dog", "2 new", "1 test", "such as 'gone'", "has 50 to 60", "`init` would refuse"):
        assert part in said
    assert "2 videos (2 new), 2 captions" in said and said.endswith("False\n")
    assert not (tmp_path / "s").exists() and not list(state.iterdir())


def test_a_dry_run_leaves_a_store_as_it_is(tmp_path, videos, tiny):
    store = extract(videos / "b.mkv", tmp_path / "s", **tiny).store
    before = files_of(store)
    assert "2 videos (1 new)" in nightbridge("extract", videos, "-o", store, "--dry-run").stdout
    assert "cannot be mixed" in nightbridge("extract", videos, "-o", store, "--dry-run", "--frames", 8, status=2).stderr
    assert files_of(store) == before


def test_a_few_spans_outside_their_videos_are_listed_first_and_left_out(tmp_path, videos, tiny, capsys):
    captions = timed(tmp_path, "a,one,0,2", "a,overruns,3,4.5", "b,outside,4,6", "b,two,1,2")
    store = extract(videos, tmp_path / "s", captions, **tiny).store
    said = capsys.readouterr().err
    assert said.index("'b', which lasts 4.0 s, has 4 to 6") < said.index("Encoding")
    assert [text for _, text in captions_of(store)] == ["one", "overruns", "two"]
    extract(videos, store, timed(tmp_path, "b,two,1,2", "b,all of it,0,4"))
    assert open_store(store).captions["end"].tolist() == [2, 4.5, 2, 4]


def test_times_in_another_unit_are_refused_before_encoding(tmp_path, videos, tiny):
    with pytest.raises(InputError, match=r"2 of 2 spans lie outside.*milliseconds"):
        extract(videos, tmp_path / "s", timed(tmp_path, "a,one,500,2000", "b,two,1000,3000"), **tiny)
    assert not (tmp_path / "s" / ".pending").exists()


@pytest.mark.parametrize("rows", [("a,one,0,4", "b,two,0.1,3.9"), ("a,one,137,141.1", "b,two,2,6")])
def test_times_of_the_whole_clip_make_no_moments(tmp_path, videos, tiny, rows):
    store = open_store(extract(videos, tmp_path / "s", timed(tmp_path, *rows), **tiny).store)
    assert len(store.captions) == 2 and store.captions[["start", "end"]].isna().all(axis=None)


def test_subtitles_beside_the_videos_are_offered_and_give_moments(tmp_path, videos, tiny_flags):
    (videos / "b.en.srt").write_text("1\n00:00:01,000 --> 00:00:02,500\nhello there\n")
    command = ["extract", videos, "-o", tmp_path / "s", *tiny_flags]
    assert f"add --captions {videos}" in nightbridge(*command).stderr
    assert "0 skipped" in nightbridge(*command, "--captions", videos).stdout
    captions = open_store(tmp_path / "s").captions
    assert captions[["caption", "start", "end"]].to_numpy().tolist() == [["hello there", 1, 2.5]]

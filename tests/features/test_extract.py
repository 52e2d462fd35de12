import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from nightbridge.errors import InputError
from nightbridge.features.decoding import Video
from nightbridge.features.encoders.pipeline import EncodingPipeline
from nightbridge.features.encoders.video import VideoEncoder, encode_text
from nightbridge.features.extract import extract
from nightbridge.features.shapes import make_scenes, render
from nightbridge.features.storage.writer import open_for_writing
from nightbridge.features.store import open_store
from tests.features.videos import numbered, write_video
from tests.tools import nightbridge


@pytest.fixture
def folder(tmp_path):
    for id, scene in zip(("007", "NA", "-a"), make_scenes(3), strict=True):
        write_video(tmp_path / "videos" / f"{id}.mkv", list(render(scene, 10, 40)))
    (tmp_path / "a.csv").write_text(
        "id;text;split;pace\n007.mkv;one;Train;slow\nNA;=two;;\nNA;three;;\n-a;four;test;\n"
    )
    return tmp_path


def contents(path):
    """A store by video id, whatever the order of its rows."""
    store = open_store(path, need_captions=(path / "captions.csv").exists())
    ids = store.videos["video_id"]
    names = store.arrays.keys() - {"clip_captions"}
    rows = {
        (id, name): store.arrays[name][row] for name in names for row, id in zip(store.videos["row"], ids, strict=True)
    }
    for caption in store.captions.itertuples():
        rows[ids[caption.video], caption.caption] = store.arrays["clip_captions"][caption.row]
    return rows


def assert_same(one, other):
    one, other = contents(one), contents(other)
    assert one.keys() == other.keys()
    for key in one:
        np.testing.assert_allclose(one[key], other[key], atol=4e-3)


def test_extract_makes_a_store_and_lists_what_it_skipped(folder, tiny_flags):
    videos = folder / "videos"
    write_video(videos / "more" / "short", numbered(1, width=33, height=7), format="matroska")
    (videos / "empty.mp4").touch()
    (videos / "page.mp4").write_text("<html>Not found</html>")
    (videos / "notes.txt").write_text("not a video")
    (folder / "b.jsonl").write_text('{"video": "gone", "caption": "five"}\n{"video": "page", "caption": "six"}')
    result = nightbridge(
        "extract", videos, "--captions", folder / "a.csv", folder / "b.jsonl", "-o", folder / "s", *tiny_flags
    )
    assert result.stderr.index("Estimated time") < result.stderr.index("6/6 videos")
    store = open_store(folder / "s")
    assert store.videos[["video_id", "split", "label_pace", "seconds"]].to_numpy().tolist() == [
        ["-a", "test", "", 1.0],
        ["007", "train", "slow", 1.0],
        ["NA", "", "", 1.0],
        ["more/short", "", "", 0.1],
    ]
    assert {name: array.shape for name, array in store.arrays.items()} == {
        "clip_captions": (4, 16),
        "clip_frames": (4, 2, 16),
        "vjepa2_layer02": (4, 2, 32),
        "vjepa2_layer03": (4, 2, 32),
    }
    texts = encode_text(store.encoders["clip"], ["one", "=two", "three", "four"])
    np.testing.assert_allclose(store.arrays["clip_captions"], texts, atol=2e-3)
    assert ",'=two" in (folder / "s" / "captions.csv").read_text()
    skipped = (folder / "s" / "skipped.csv").read_text()
    assert all(line in skipped for line in ("gone,no file", "empty,the file is empty", "page,it cannot be read"))


def test_a_second_run_adds_only_what_is_new(folder, tiny):
    (folder / "videos" / "007.mkv").rename(folder / "007.mkv")
    extract(folder / "videos", folder / "grown", **tiny)
    assert list(extract(folder / "videos", folder / "grown", folder / "a.csv").skipped) == ["007"]
    (folder / "007.mkv").rename(folder / "videos" / "007.mkv")
    assert extract(folder / "videos", folder / "grown", folder / "a.csv", precision="float32").new_videos == 1
    extract(folder / "videos", folder / "whole", folder / "a.csv", **tiny)
    assert_same(folder / "grown", folder / "whole")
    assert "007" not in (folder / "grown" / "skipped.csv").read_text()

    before = {path: path.stat().st_mtime_ns for path in (folder / "grown").glob("*.npy")}
    assert extract(folder / "videos", folder / "grown", folder / "a.csv").new_videos == 0
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_an_edited_file_replaces_its_own_captions_only(folder, tiny):
    (folder / "b.csv").write_text("video_id,caption\nNA,typpo\n")
    for name in ("a.csv", "b.csv"):
        extract(folder / "videos", folder / "s", folder / name, **tiny)
    (folder / "b.csv").write_text("video_id,caption\nNA,typo\nNA,three\n")
    extract(folder / "videos", folder / "s", folder / "b.csv")
    assert sorted(open_store(folder / "s").captions["caption"]) == ["=two", "four", "one", "three", "typo"]


def test_a_changed_file_is_not_taken_for_the_old_one(folder, tiny):
    extract(folder / "videos", folder / "s", **tiny)
    write_video(folder / "videos" / "007.mkv", numbered(5))
    with pytest.raises(InputError, match="--replace-changed"):
        extract(folder / "videos", folder / "s")
    extract(folder / "videos", folder / "s", replace_changed=True, **tiny)
    extract(folder / "videos", folder / "fresh", **tiny)
    assert_same(folder / "s", folder / "fresh")


@pytest.mark.parametrize("change", [{"frames": 8}, {"resolution": 64}, {"sampler": "motion"}])
def test_settings_cannot_be_mixed(folder, tiny, change):
    extract(folder / "videos", folder / "s", **tiny)
    with pytest.raises(InputError, match="cannot be mixed"):
        extract(folder / "videos", folder / "s", **change)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--frames", 3], "even number"),
        (["--resolution", 40], "multiple of 16"),
        (["--layers", "1,9"], "layers are 1 to 3"),
        (["--layers", "last"], "takes numbers"),
        (["--sampler", "all"], "unequal lengths"),
        (["--device", "abacus"], "no device abacus"),
        (["--clip-model", "ViT-Z"], "no model named"),
        (["--captions", "absent.csv"], "does not exist"),
    ],
)
def test_bad_options_exit_2_and_do_not_spoil_the_folder(folder, tiny_flags, flags, message):
    command = ["extract", folder / "videos", "-o", folder / "s", *tiny_flags]
    assert message in nightbridge(*command, *flags, status=2).stderr
    nightbridge(*command)


def test_other_files_and_a_running_extraction_are_left_alone(folder, tiny):
    mine = shutil.copy(folder / "a.csv", folder / "captions.csv")
    with pytest.raises(InputError, match="Choose a new folder"):
        extract(folder / "videos", folder, mine, **tiny)
    with open_for_writing(folder / "s"), pytest.raises(InputError, match="Another extraction"):
        extract(folder / "videos", folder / "s", **tiny)


def test_it_carries_on_after_a_kill(folder, tiny, tiny_flags):
    for number in range(80):
        write_video(folder / "videos" / f"extra{number}.mkv", numbered(30, start=number))
    command = ["extract", str(folder / "videos"), "--captions", str(folder / "a.csv"), "-o", str(folder / "s")]
    with subprocess.Popen([sys.executable, "-m", "nightbridge", *command, *tiny_flags]) as process:
        while process.poll() is None and len(list(folder.glob("s/.pending/video-*"))) < 3:
            time.sleep(0.002)
        process.kill()
    saved = len(list(folder.glob("s/.pending/video-*")))
    assert 3 <= saved < 83
    assert "cannot be mixed" in nightbridge(*command, "--frames", 8, status=2).stderr
    assert f"Encoding {83 - saved} videos" in nightbridge(*command, "--precision", "float32").stderr
    extract(folder / "videos", folder / "unbroken", folder / "a.csv", **tiny)
    assert_same(folder / "s", folder / "unbroken")


@pytest.mark.parametrize("sampler", ["uniform", "random", "motion", "clip4video", "representative"])
def test_files_remote_services_and_frames_in_memory_agree(folder, tiny, sampler):
    def spread(settings, jobs):
        service = EncodingPipeline(json.loads(json.dumps(settings)), "cpu", "float32")
        return [(id, service.encode(**arguments)) for id, arguments in jobs][::-1]

    (folder / "videos" / "broken.mp4").write_bytes(b"\0" * 99)
    extract(folder / "videos", folder / "local", sampler=sampler, **tiny)
    assert list(extract(folder / "videos", folder / "remote", sampler=sampler, spread=spread, **tiny).skipped) == [
        "broken"
    ]
    assert_same(folder / "local", folder / "remote")
    store = open_store(folder / "local", need_captions=False)
    encoder = VideoEncoder(store.encoders, list(store.arrays), "cpu", "float32")
    clips = (encoder.read_frames(folder / "videos" / f"{id}.mkv") for id in store.videos["video_id"])
    for name, array in encoder.encode_frames(clips).items():
        np.testing.assert_allclose(array, store.arrays[name], atol=4e-3)


def test_didemo_moments_cover_the_first_thirty_seconds(tmp_path, tiny):
    write_video(tmp_path / "long" / "val" / "a@1.mov", numbered(60), rate=1, format="matroska")
    write_video(tmp_path / "long" / "unnamed.mkv", numbered(3))
    write_video(tmp_path / "cut" / "a@1.mkv", numbered(30), rate=1)
    records = [{"video": name, "description": "a cat", "times": [[0, 1], [5, 5]]} for name in ("a@1.mov", "b@2.")]
    (tmp_path / "val_data.json").write_text(json.dumps(records))
    for name in ("long", "cut"):
        extract(tmp_path / name, tmp_path / f"{name}-store", tmp_path / "val_data.json", **tiny)
    assert_same(tmp_path / "long-store", tmp_path / "cut-store")
    store = open_store(tmp_path / "long-store")
    assert store.benchmark == {"name": "DiDeMo moments", "expected": {"val": 2}}
    assert store.videos[["video_id", "split", "seconds"]].to_numpy().tolist() == [["a@1", "val", 30]]
    assert store.captions[["start", "end"]].to_numpy().tolist() == [[0, 10], [25, 30]]
    with pytest.raises(InputError, match="holds DiDeMo moments"):
        extract(tmp_path / "long", tmp_path / "long-store", tmp_path / "val_data.json", join_captions=True)


def test_frames_are_shrunk_as_they_are_decoded_and_few_videos_are_read_ahead(folder, tiny):
    extract(folder / "videos", folder / "s", **tiny)
    store = open_store(folder / "s", need_captions=False)
    service, taken = EncodingPipeline(store.encoders | {"arrays": list(store.arrays)}, "cpu"), []
    large = write_video(folder / "large.mkv", numbered(6, width=640, height=480))
    prepared = service.encoder.prepare(Video(large))
    assert {frame.size for frame in prepared.crops} == {frame.numel() for frame in prepared.pixels} == {32 * 32 * 3}

    def many():
        for number in range(1000):
            taken.append(number)
            yield str(number), {"video": folder / "videos" / "007.mkv"}

    next(service.encode_all(many()))
    assert service.encoder.batch_size < len(taken) < 50

import json
import struct

import numpy as np
import pytest
from PIL import Image

from nightbridge.errors import InputError
from nightbridge.features.decoding import Video
from nightbridge.features.keyframes import Sampler, sample_keyframes
from tests.features.videos import number_of, numbered, write_video
from tests.tools import nightbridge


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"codec": "libx264"}),
        ("a.avi", {"codec": "libx264"}),
        ("a.ts", {"codec": "libx264"}),
        ("a.h264", {"codec": "libx264"}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.gif", {"codec": "gif"}),
        ("no extension", {"format": "matroska"}),
        ("concat:100%d.mkv", {}),
    ],
)
def test_formats_give_the_same_frames(tmp_path, name, options):
    path = write_video(tmp_path / "written" / name[-6:], numbered(40), **options).rename(tmp_path / name)
    keys = sample_keyframes(path, "uniform", 4)
    assert [key.index for key in keys] == [5, 15, 25, 35]
    assert [number_of(key.image) for key in keys] == pytest.approx([5, 15, 25, 35], abs=1)
    assert np.diff([key.seconds for key in keys]) == pytest.approx([1, 1, 1], abs=0.01)


@pytest.mark.parametrize("claimed", [0, 7, 5000])
def test_a_wrong_frame_count_is_ignored(tmp_path, claimed):
    path = write_video(tmp_path / "a.avi", numbered(40))
    content = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", content, content.index(chunk) + offset, claimed)
    path.write_bytes(content)
    assert [number_of(key.image) for key in sample_keyframes(path, "uniform", 4)] == [5, 15, 25, 35]


def test_packets_that_give_no_frame_do_not_shift_the_choice(tmp_path):
    """A recording that starts between two keyframes has packets that cannot be shown."""
    import av

    with av.open(str(tmp_path / "a.ts"), "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "20", "bf": "0", "sc_threshold": "0"}, width=48, height=32)
        frames = [av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in numbered(60)]
        container.mux([packet for frame in [*frames, None] for packet in stream.encode(frame)][8:])
    keys = sample_keyframes(tmp_path / "a.ts", "uniform", 2)
    assert [number_of(key.image) for key in keys] == pytest.approx([30, 50], abs=1)


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    times = [*np.arange(30) / 30, *np.arange(1, 10)]
    video = Video(write_video(tmp_path / "a.mkv", numbered(39), times=times, rate=1))
    assert [number_of(image) for image in video.read(lambda: video.evenly(5), iter)] == [30, 32, 34, 36, 38]
    assert video.seconds == pytest.approx(10)
    assert len({key.index for key in sample_keyframes(tmp_path / "a.mkv", "uniform", 20)}) == 20


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotated_videos_are_turned_upright(tmp_path, rotation):
    upright = np.random.default_rng(0).integers(256, size=(48, 32, 3), dtype=np.uint8)
    stored = np.ascontiguousarray(np.rot90(upright, -rotation // 90))
    [key] = sample_keyframes(write_video(tmp_path / "a.mkv", [stored] * 3, rotation=rotation), frames=1)
    assert np.array_equal(key.image, upright)


@pytest.mark.parametrize("sampler", ["uniform", "random", "motion", "all"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_short_video_gives_each_frame_once(tmp_path, sampler, count):
    path = write_video(tmp_path / "a.mkv", numbered(count, width=33, height=17))
    assert [key.index for key in sample_keyframes(path, sampler, 8)] == list(range(count))


def test_each_keyframe_is_paired_with_the_next_frame(tmp_path):
    frames = numbered(1) * 10 + numbered(1, start=30) * 20 + numbered(1, start=60) * 10
    video = Video(write_video(tmp_path / "a.mkv", frames))
    assert Sampler("motion").pairs(video, 4)().tolist() == [10, 11, 30, 31]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mkv", {}), ("a.avi", {}), ("a.mp4", {}), ("a.mov", {"options": {"movflags": "faststart"}})],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, options):
    noise = list(np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8))
    path = write_video(tmp_path / name, noise, codec="mpeg4", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"cut short|cannot be read"):
        sample_keyframes(path)


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "private.mkv", numbered(5))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mkv\n")
    with pytest.raises(InputError, match="cannot be read"):
        sample_keyframes(tmp_path / "a.mp4")


def test_sample_prints_json_and_writes_images(tmp_path):
    path, folder = write_video(tmp_path / "a.mkv", numbered(20)), tmp_path / "keys"
    result = nightbridge("sample", path, "--frames", 2, "--format", "json", "-o", folder)
    assert json.loads(result.stdout) == [{"index": 5, "seconds": 0.5}, {"index": 15, "seconds": 1.5}]
    assert number_of(Image.open(folder / "frame_000015.jpg")) == 15
    assert (folder / "contact_sheet.jpg").exists()
    assert "already holds" in nightbridge("sample", path, "-o", folder, status=2).stderr
    for flags in (["--frames", 0], ["--sampler", "best"], ["--seed", -1]):
        nightbridge("sample", path, *flags, status=2)


def test_clip4video_finds_every_shot_of_joined_real_clips(data, tmp_path):
    lengths, frames = [3, 24, 2, 3], []
    for path, length in zip(sorted((data / "msvd" / "videos").iterdir())[::4], lengths, strict=True):
        frames += [np.asarray(image.resize((160, 120))) for image in Video(path).images(np.arange(length) * 3)]
    joined = write_video(tmp_path / "joined.mkv", frames, rate=5)

    def shots(sampler):
        keys = json.loads(nightbridge("sample", joined, "--sampler", sampler, "--frames", 8, "--format", "json").stdout)
        return {int(np.searchsorted(np.cumsum(lengths), key["index"], side="right")) for key in keys}

    assert shots("uniform") < shots("clip4video") == {0, 1, 2, 3}

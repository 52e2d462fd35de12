"""Videos decode as a player shows them."""

import itertools
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from nightbridge.features.decoding import VERSION, BrokenVideo, Video, decoded_wrongly
from tests.features.videos import number_of, numbered, write_video

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")

# (a, b, c, d), by which (x, y) is shown at (ax + cy, bx + dy), and the same as an operation on rows x columns
MATRICES = {
    (1, 0, 0, 1): lambda pixels: pixels,
    (-1, 0, 0, 1): lambda pixels: pixels[:, ::-1],
    (1, 0, 0, -1): lambda pixels: pixels[::-1],
    (-1, 0, 0, -1): lambda pixels: pixels[::-1, ::-1],
    (0, 1, 1, 0): lambda pixels: pixels.swapaxes(0, 1),
    (0, 1, -1, 0): lambda pixels: pixels.swapaxes(0, 1)[:, ::-1],
    (0, -1, 1, 0): lambda pixels: pixels.swapaxes(0, 1)[::-1],
    (0, -1, -1, 0): lambda pixels: pixels.swapaxes(0, 1)[::-1, ::-1],
}
ASPECTS = [Fraction(1), Fraction(4, 3), Fraction(3, 4), Fraction(2)]
TAGS = [
    {},
    {"colorspace": 1, "color_primaries": 1, "color_trc": 1},
    {"colorspace": 6, "color_range": 2},
    {"colorspace": 9, "color_primaries": 9, "color_trc": 14},
    {"colorspace": 3, "color_primaries": 3, "color_trc": 3},  # reserved
    {"colorspace": 8, "color_trc": 9},
    {"colorspace": 10, "color_primaries": 22},
]
CONTAINERS = [("mp4", "libx264"), ("mov", "libx264"), ("mkv", "libx264"), ("ts", "libx264"), ("webm", "libvpx-vp9")]


def card(width=96, height=48):
    """Four colours, which tell every turn and mirror image apart."""
    corners = np.array([[[200, 40, 40], [40, 180, 60]], [[50, 60, 200], [220, 220, 220]]], np.uint8)
    return np.asarray(Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR))


def write_tagged(path, codec="libx264", matrix=(1, 0, 0, 1), aspect=1, tags=None, pixels=None):
    pixels = card() if pixels is None else pixels
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, height=len(pixels), width=pixels.shape[1])
        stream.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        a, b, c, d = (65536 * entry for entry in matrix)
        stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format=stream.pix_fmt)
        for name, value in (tags or {}).items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        for frame.pts in range(3):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def first_picture(path):
    return np.asarray(next(Video(path).images(np.array([0]))))


def sampled(path, count, until=None):
    video = Video(path, until)
    return video, [number_of(image) for image in video.read(lambda: video.evenly(count), iter)]


def ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)], check=True)


@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_every_display_matrix(tmp_path, matrix):
    path = write_tagged(tmp_path / "a.mov", "png", matrix)
    np.testing.assert_array_equal(first_picture(path), MATRICES[matrix](card()))
    mirrored = matrix[0] * matrix[3] < matrix[1] * matrix[2]
    assert decoded_wrongly(path, 1) == mirrored and not decoded_wrongly(path, VERSION)


@pytest.mark.parametrize(
    ("stored", "aspect", "shown"),
    [((96, 72), "4/3", (128, 72)), ((96, 72), "448/447", (96, 72)), ((298, 224), "1792/1341", (298, 224))],
    ids=["anamorphic", "rounding", "a benchmark's shrunk copy"],
)
def test_pixels_are_made_square(tmp_path, stored, aspect, shown):
    path = write_tagged(tmp_path / "a.mp4", aspect=aspect, pixels=card(*stored))
    assert first_picture(path).shape[1::-1] == shown
    assert decoded_wrongly(path, 1) == (shown != stored)


def test_an_absurd_pixel_aspect_ratio_is_refused(tmp_path):
    with pytest.raises(BrokenVideo, match="100 to 1"):
        first_picture(write_tagged(tmp_path / "a.mp4", aspect=40, pixels=card(192, 48)))


def crossed_cases():
    """Display matrices only in MP4 and MOV: older versions of the ffmpeg program ignore Matroska's."""
    cases = itertools.product(CONTAINERS, MATRICES, ASPECTS, TAGS)
    return [case for case in cases if case[0][0] in ("mp4", "mov") or case[1] == (1, 0, 0, 1)]


def difference_from_ffmpeg(folder, container, matrix, aspect, tags):
    path = write_tagged(folder / f"a.{container[0]}", container[1], matrix, aspect, tags)
    # Turning a picture inverts its ratio, and it is the stored rows that are stretched.
    square = "scale='if(gt(iw,ih),iw*sar,iw)':'if(gt(iw,ih),ih,ih/sar)'"
    ffmpeg("-i", path, "-frames:v", 1, "-vf", square, "-pix_fmt", "rgb24", "-y", folder / "a.bmp")
    ours, theirs = first_picture(path), np.asarray(Image.open(folder / "a.bmp"))
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs).mean()


@needs_ffmpeg
@pytest.mark.parametrize("case", crossed_cases()[::19], ids=str)
def test_frames_agree_with_the_ffmpeg_program(tmp_path, case):
    assert difference_from_ffmpeg(tmp_path, *case) < 2.5


@pytest.mark.parametrize("colorspace", [0, 3, 8, 11, 12, 13, 14])
def test_odd_colour_tags_count_as_unstated(tmp_path, colorspace):
    odd = write_tagged(tmp_path / "odd.mkv", "mpeg4", tags={"colorspace": colorspace, "color_trc": 3})
    np.testing.assert_array_equal(first_picture(odd), first_picture(write_tagged(tmp_path / "plain.mkv", "mpeg4")))


@needs_ffmpeg
@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"], ids=["HLG", "PQ"])
def test_hdr_is_mapped_to_ordinary_range(tmp_path, transfer):
    Image.fromarray(card()).save(tmp_path / "card.png")
    to_hdr = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-i", tmp_path / "card.png", "-vf", to_hdr, *tags, "-c:v", "ffv1", tmp_path / "a.mkv")
    with av.open(str(tmp_path / "a.mkv")) as container:
        unmapped = next(container.decode()).to_ndarray(format="rgb24")
    error, error_unmapped = (
        np.abs(p.astype(int) - card()).mean() for p in (first_picture(tmp_path / "a.mkv"), unmapped)
    )
    assert error < 10 < 20 < error_unmapped
    assert decoded_wrongly(tmp_path / "a.mkv", 1)


def write_timed(path, times, sound=None, first=0, codec="libx264"):
    """Numbered frames at these seconds, and silence between the two seconds of `sound`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, 10, width=48, height=32)
        audio = container.add_stream("mp2" if path.suffix == ".ts" else "aac", 16000, layout="mono") if sound else None
        for pixels, time in zip(numbered(len(times), start=first), times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(10 * time), Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = np.zeros((1, 16000 * (sound[1] - sound[0])), np.int16)
            frame = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            frame.sample_rate, frame.pts, frame.time_base = 16000, 16000 * sound[0], Fraction(1, 16000)
            container.mux(audio.encode(frame) + audio.encode())
    return path


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize(
    "starts", [(1, 3600, 7200), (1, 1, 1), (5000, 1, 300), (1, 2, 50)], ids=["jumps", "restarts", "both", "overlaps"]
)
def test_recordings_that_were_joined_play_end_to_end(tmp_path, starts, codec):
    parts = [
        write_timed(tmp_path / "part.ts", start + np.arange(20) / 10, first=20 * number, codec=codec).read_bytes()
        for number, start in enumerate(starts)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    video, numbers = sampled(tmp_path / "a.ts", 6)
    assert numbers == pytest.approx([5, 15, 25, 35, 45, 55], abs=1)
    np.testing.assert_allclose(video.times, np.arange(60) / 10, atol=0.01)
    assert video.seconds == pytest.approx(6, abs=0.01)
    assert sampled(tmp_path / "a.ts", 3, until=3)[1] == pytest.approx([5, 15, 25], abs=1)
    assert decoded_wrongly(tmp_path / "a.ts", 1) and not decoded_wrongly(tmp_path / "part.ts", 1)


@pytest.mark.parametrize(("name", "sound"), [("a.mkv", None), ("a.mp4", None), ("a.ts", (1, 23))])
def test_a_picture_that_really_stays_on_show_is_no_jump(tmp_path, name, sound):
    path = write_timed(tmp_path / name, [*np.arange(10, 20) / 10, *np.arange(220, 230) / 10], sound)
    assert sampled(path, 2)[0].seconds == pytest.approx(22, abs=0.1)
    assert not decoded_wrongly(path, 1)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_a_picture_that_starts_after_the_sound_keeps_its_place(tmp_path, name):
    path = write_timed(tmp_path / name, 3 + np.arange(40) / 10, sound=(0, 7))
    video, numbers = sampled(path, 7)
    assert (video.times[0], video.seconds) == pytest.approx((3, 7), abs=0.1)
    assert numbers == pytest.approx([0, 0, 0, 5, 15, 25, 35], abs=1)
    assert sampled(path, 2, until=2)[1] == [0, 0]
    assert decoded_wrongly(path, 1)


@pytest.mark.parametrize("sound", [None, (3, 7)])
def test_a_clock_that_does_not_start_at_zero_is_no_late_start(tmp_path, sound):
    path = write_timed(tmp_path / "a.mkv", 3 + np.arange(40) / 10, sound)
    video, numbers = sampled(path, 4)
    assert (video.times[0], video.seconds) == pytest.approx((0, 4))
    assert numbers == pytest.approx([5, 15, 25, 35], abs=1) and not decoded_wrongly(path, 1)


@needs_ffmpeg
def test_empty_packets_repeat_a_frame(tmp_path):
    write_video(tmp_path / "a.mkv", numbered(1, start=10) * 20 + numbered(1, start=40) * 20)
    ffmpeg("-i", tmp_path / "a.mkv", "-c:v", "libtheora", "-q:v", 10, "-g", 64, tmp_path / "a.ogv")
    with av.open(str(tmp_path / "a.ogv")) as container:
        assert sum(not packet.size for packet in container.demux()) > 20
        seconds = container.duration / av.time_base
    video, numbers = sampled(tmp_path / "a.ogv", 2)
    assert numbers == [10, 40] and video.seconds == pytest.approx(seconds)


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("mpeg4", 10, width=96, height=48)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(card(), "rgb24")) + stream.encode())
    assert len(Video((tmp_path / "a.mkv").read_bytes().replace(b"cafe", b"caf\xe9")).times) == 1

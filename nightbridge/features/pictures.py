"""From a decoded frame to the RGB picture that a player shows."""

import math
import struct
import threading
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import av
import av.filter
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

# Copies of benchmarks that were shrunk to a model's input size, such as MSR-VTT's 298 x 224, carry a pixel aspect
# ratio that published results and features ignore. No camera or broadcast format has this short side.
BENCHMARK_SIDE = 224

# Colour tags are numbered by ITU-T H.273.
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_BT2020, _UNSPECIFIED = 9, 2
_HDR_PRIMARIES = (1, _BT2020, 11, 12)  # BT.709, BT.2020 and the two of P3
_CONVERTIBLE_MATRICES = (1, _UNSPECIFIED, 4, 5, 6, 7, _BT2020)
_BT2020_CONSTANT_LUMINANCE = 10
_TO_ORDINARY_RANGE = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
_TONE_MAPPING = threading.Lock()


@dataclass(frozen=True)
class Display:
    """What a player does to a frame, in this order."""

    hdr: bool
    width: int  # once its pixels are square
    mirrored: bool
    degrees: int  # anticlockwise

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Display:
        stretch = float(pixel_aspect or 1)
        if stretch < 0 or abs(stretch - 1) < 0.01 or min(frame.width, frame.height) == BENCHMARK_SIDE:
            stretch = 1
        mirrored, degrees = False, 0
        # `frame.side_data` would form a cycle, and keep the frame's pixels until the next collection.
        if matrix := SideDataContainer(frame).get("DISPLAYMATRIX"):  # type: ignore[call-arg]
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) goes to (ax + cy, bx + dy)
            mirrored = a * d < b * c
            degrees = round(math.degrees(math.atan2(b, -a) if mirrored else math.atan2(-b, a))) % 360
        return cls(frame.color_trc in _HDR_TRANSFERS, max(1, round(frame.width * stretch)), mirrored, degrees)


def render(frame: av.VideoFrame, display: Display, reformatter: VideoReformatter) -> Image.Image:
    """Pass one `reformatter` for all of a video's frames, since it is slow to set up."""
    _replace_odd_tags(frame, display.hdr)
    rgb = _tone_map(frame) if display.hdr else reformatter.reformat(frame, format="rgb24", threads=1)
    image = Image.fromarray(rgb.to_ndarray())
    if display.width != image.width:
        image = image.resize((display.width, image.height), Image.Resampling.BICUBIC)
    if display.mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if display.degrees:
        image = image.rotate(display.degrees, Image.Resampling.BILINEAR, expand=display.degrees % 90 == 0)
    return image


def _tone_map(frame: av.VideoFrame) -> av.VideoFrame:
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    source += f":colorspace={frame.colorspace:d}:range={frame.color_range:d}"
    with _TONE_MAPPING:
        graph = _tone_mapper(source, frame.color_trc, frame.color_primaries)
        graph.vpush(frame)
        return graph.vpull()


@lru_cache(4)
def _tone_mapper(source: str, _transfer: int, _primaries: int) -> av.filter.Graph:
    """Shared between videos of one kind, because FFmpeg takes seconds to work out its table of colours."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", source),
        graph.add("scale", _TO_ORDINARY_RANGE),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _replace_odd_tags(frame: av.VideoFrame, hdr: bool) -> None:
    """FFmpeg refuses to convert a frame whose tags are reserved or exotic. Players fall back on the usual ones."""
    if not frame.format.is_rgb and frame.colorspace not in _CONVERTIBLE_MATRICES:
        frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT_LUMINANCE else _UNSPECIFIED
    if hdr and not frame.format.is_rgb and frame.colorspace == _UNSPECIFIED:
        frame.colorspace = _BT2020
    if hdr and frame.color_primaries not in _HDR_PRIMARIES:
        frame.color_primaries = _BT2020

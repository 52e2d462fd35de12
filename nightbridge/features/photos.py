"""Reading a photo as a viewer shows it."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from nightbridge.features.decoding import MAX_ASPECT, BrokenVideo
from nightbridge.text import one_line

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff")
MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF")  # not EPS, for which Pillow would start a program


def read_photo(source: Path | bytes) -> Image.Image:
    """Upright, in 8-bit sRGB, and on white where it is transparent. Of an animation, the first frame."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Pillow warns of odd metadata and of large photos
            Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats) as stored,
        ):
            width, height = stored.size
            if width * height > MAX_PIXELS or max(width, height) > MAX_ASPECT * min(width, height):
                limits = f"{MAX_PIXELS:,} pixels and {MAX_ASPECT} to 1"
                raise BrokenVideo(f"it is {width} x {height}; the limits are {limits}")
            return _as_shown(ImageOps.exif_transpose(stored))
    except Image.UnidentifiedImageError:
        raise BrokenVideo(f"it is not a photo in a known format ({', '.join(formats)})") from None
    except Image.DecompressionBombError:
        raise BrokenVideo(f"it is too large; the limit is {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BrokenVideo(f"it cannot be read as a photo ({one_line(error)})") from None


def _as_shown(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _in_srgb(image if image.mode in ("L", "CMYK") else image.convert("RGB"), profile)
    if opacity is None:
        return colours
    return Image.composite(colours, Image.new("RGB", image.size, "white"), opacity)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Through its colour profile, such as a phone's Display P3. Viewers ignore one that is damaged or does not fit."""
    try:
        if profile:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            assert converted
            return converted
    except ImageCms.PyCMSError:
        pass
    return image.convert("RGB")

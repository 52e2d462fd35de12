"""Photos are read as a viewer shows them."""

import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from nightbridge.features.decoding import BrokenVideo
from nightbridge.features.photos import read_photo


def saved(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_turned_upright(tmp_path, format):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").write_bytes(saved(Image.fromarray(np.rot90(upright)), format, exif=exif))
    assert np.abs(np.asarray(read_photo(tmp_path / "a"), int) - upright).mean() < 2


@pytest.mark.parametrize(
    ("mode", "stored", "options", "shown"),
    [
        ("RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("LA", (0, 0), {}, (255, 255, 255)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("I;16", 100 * 257, {}, (100, 100, 100)),
        ("1", 1, {}, (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), {"format": "JPEG"}, (255, 0, 0)),
        ("RGB", (10, 90, 200), {"icc_profile": b"damaged"}, (10, 90, 200)),
        (
            "RGB",
            (10, 90, 200),
            {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()},
            (10, 90, 200),
        ),
    ],
    ids=["alpha", "grey alpha", "palette", "16-bit", "1-bit", "CMYK", "damaged profile", "profile"],
)
def test_every_kind_of_pixel_becomes_rgb(mode, stored, options, shown):
    photo = read_photo(saved(Image.new(mode, (8, 8), stored), **options))
    assert photo.mode == "RGB" and photo.getpixel((4, 4)) == pytest.approx(shown, abs=2)


def test_what_is_no_usable_photo_is_refused_with_the_reason():
    for content, reason in [
        (b"", "not a photo"),
        (saved(Image.new("L", (8, 8)), "EPS"), "not a photo"),
        (saved(Image.effect_noise((64, 64), 50), "JPEG")[:1000], "truncated"),
        (saved(Image.new("1", (1000, 2))), "100 to 1"),
        (saved(Image.new("1", (13000, 13000)), compress_level=1), "150,000,000 pixels"),
    ]:
        with pytest.raises(BrokenVideo, match=reason):
            read_photo(content)

"""Photos, crops, thumbnails, and adding a layer or a CLIP."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from nightbridge.errors import InputError
from nightbridge.features.crops import Crop
from nightbridge.features.decoding import Video
from nightbridge.features.encoders.clip import Clip
from nightbridge.features.encoders.pipeline import EncodingPipeline
from nightbridge.features.encoders.video import VideoEncoder
from nightbridge.features.encoders.vjepa import Vjepa
from nightbridge.features.extract import extract
from nightbridge.features.store import open_store
from nightbridge.features.thumbnails import read_thumbnails
from tests.features.stores import add_clips, captions_of, column, files_of, noise, values_of
from tests.features.videos import number_of, numbered, write_video


def spread(settings, jobs):
    """As a cluster would: from plain data alone, and in another order."""
    pipeline = EncodingPipeline(json.loads(json.dumps(settings)), "cpu", "float32")
    return [(id, pipeline.encode(**arguments)) for id, arguments in jobs][::-1]


def assert_close(one, other, need_captions=False):
    one, other = (values_of(store, need_captions) for store in (one, other))
    assert one.keys() == other.keys()
    for key, row in one.items():
        np.testing.assert_allclose(np.frombuffer(row, np.float16), np.frombuffer(other[key], np.float16), atol=4e-3)


def assert_holds_stills(folder, images):
    """The store's rows are what a model for two frames makes of each image twice."""
    store = open_store(folder, need_captions=False)
    encoder = VideoEncoder(store.encoders, list(store.arrays), "cpu", "float32")
    assert store.encoders["vjepa2"]["frames"] == 2
    for name, expected in encoder.encode_frames(np.stack([image, image]) for image in images).items():
        assert store.arrays[name].shape[:2] == (len(images), 1)
        np.testing.assert_allclose(store.arrays[name], expected, atol=4e-3)


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "a.csv").write_text("video_id,caption\na,one\nb,two\n")
    return add_clips(tmp_path / "videos", "a", "b")


def test_photos_make_a_store_of_stills(tmp_path, tiny):
    photos = tmp_path / "photos"
    photos.mkdir()
    upright, turned = noise("upright", 30, 20), Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(upright).rotate(90, expand=True).save(photos / "a.PNG", exif=turned)
    for name in ("b.jpg", "c.webp"):
        Image.fromarray(noise(name, 24, 40)).save(photos / name)
    (photos / "broken.jpg").write_text("no photo")
    (photos / "README").write_text("no video either")
    (tmp_path / "a.csv").write_text("file,caption\na.png,one\nb,two\n")
    done = extract(photos, tmp_path / "s", tmp_path / "a.csv", **tiny)
    assert list(done.skipped) == ["broken"] and captions_of(done.store) == [("a", "one"), ("b", "two")]
    assert_holds_stills(done.store, [upright, *(Image.open(photos / name) for name in ("b.jpg", "c.webp"))])
    assert not (done.store / "crops").exists()
    assert extract(photos, done.store, **tiny).new_videos == 0  # the same command again
    assert_close(done.store, extract(photos, tmp_path / "remote", spread=spread, **tiny).store)


def test_photos_beside_videos_are_left_out_unless_they_are_asked_for(tmp_path, videos, tiny, capsys):
    Image.fromarray(noise("cover", 20, 20)).save(videos / "a.jpg")
    store = extract(videos, tmp_path / "s", **tiny).store
    assert column(store, "path") == {id: str(videos / f"{id}.mkv") for id in "ab"}
    assert "Photos beside the videos are left out (1)" in capsys.readouterr().err
    with pytest.raises(InputError, match="photos need a store of their own"):
        extract(videos, store, photos=True)
    extract(videos, tmp_path / "covers", photos=True, **tiny)
    assert column(extract(videos, tmp_path / "covers").store, "path") == {"a": str(videos / "a.jpg")}
    with pytest.raises(InputError, match="videos need a store of their own"):
        extract(videos / "b.mkv", tmp_path / "covers")


def test_crops_are_cut_from_the_same_pass_and_depend_on_the_id_alone(tmp_path, videos, tiny, monkeypatch):
    passes, read = [], Video.read
    with monkeypatch.context() as patch:
        patch.setattr(Video, "read", lambda *arguments: passes.append(1) or read(*arguments))
        store = extract(videos, tmp_path / "s", crops=3, **tiny).store
    assert len(passes) == 2
    assert column(store / "crops", "source") == {f"{id}-crop{number}": id for id in "ab" for number in range(3)}
    crops = {id: [Crop.draw(id, number) for number in range(3)] for id in "ab"}
    frames = {id: noise(id, 4, 16, 24) for id in "ab"}
    cut = [crop.cut(Image.fromarray(frames[id][int(4 * crop.moment)])) for id in "ab" for crop in crops[id]]
    assert_holds_stills(store / "crops", cut)

    extract(videos / "b.mkv", tmp_path / "later", crops=0, **tiny)
    assert not (tmp_path / "later" / "crops").exists()
    extract(videos, tmp_path / "later", crops=3, spread=spread)
    assert_close(store / "crops", tmp_path / "later" / "crops")


def test_crops_are_squares_of_the_stated_sizes_and_half_are_mirrored():
    crops = [Crop.draw(f"video{number}", number % 4) for number in range(400)]
    sizes = np.array([crop.cut(Image.new("RGB", (300, 100))).size for crop in crops])
    assert (sizes[:, 0] == sizes[:, 1]).all() and (sizes.min(), sizes.max()) == (45, 85)
    assert 160 < sum(crop.mirrored for crop in crops) < 240


def test_a_changed_video_gets_new_crops_and_a_new_thumbnail(tmp_path, videos, tiny):
    store = extract(videos, tmp_path / "s", **tiny).store
    write_video(videos / "a.mkv", numbered(40, width=320, height=180))
    extract(videos, store, replace_changed=True, crops=0, precision="float32")
    assert_close(store / "crops", extract(videos, tmp_path / "fresh", **tiny).store / "crops")
    pictures = {id: Image.open(io.BytesIO(jpeg)) for id, jpeg in read_thumbnails(store, ["b", "a", "other"]).items()}
    assert {id: picture.size for id, picture in pictures.items()} == {"a": (160, 90), "b": (24, 16)}
    assert number_of(pictures["a"]) == 25
    assert read_thumbnails(tmp_path / "nowhere", ["a"]) == {}


def test_a_layer_is_added_without_computing_the_rest(tmp_path, videos, tiny, monkeypatch):
    store = extract(videos, tmp_path / "s", tmp_path / "a.csv", layers=[3], **tiny).store
    whole = extract(videos, tmp_path / "whole", tmp_path / "a.csv", layers=[1, 3], **tiny).store
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*.npy")}
    monkeypatch.delattr(Clip, "__init__")
    away = (videos / "b.mkv").rename(tmp_path / "b.mkv")
    with pytest.raises(InputError, match="that of 'b' is not here"):
        extract(videos, store, layers=[1])
    away.rename(videos / "b.mkv")
    with pytest.raises(InputError, match="layers are 1 to 3"):
        extract(videos, store, layers=[9])
    assert extract(store, store, layers=[1], precision="float32").new_videos == 0
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert_close(store, whole, need_captions=True)
    assert_close(store / "crops", whole / "crops")


def test_another_clip_gets_a_store_of_its_own_without_encoding_the_videos_again(tmp_path, videos, tiny, monkeypatch):
    other = tiny | {"clip_model": tiny["clip_model"].removesuffix("clip") + "two-way"}
    whole = extract(videos, tmp_path / "whole", tmp_path / "a.csv", **other).store
    first = extract(videos, tmp_path / "s", tmp_path / "a.csv", **tiny).store
    before = files_of(first)
    monkeypatch.delattr(Vjepa, "__init__")
    for _ in range(2):
        second = extract(videos, first, **other).store
    assert second.parent == first and files_of(first) == before
    second = shutil.move(second, tmp_path / "on-its-own")
    assert open_store(second).encoders == open_store(whole).encoders
    assert_close(second, whole, need_captions=True)
    assert_close(second / "crops", whole / "crops")
    assert read_thumbnails(second, "ab") == read_thumbnails(whole, "ab") != {}

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import VJEPA2Model

from nightbridge.api.demo import STORE
from nightbridge.errors import InputError
from nightbridge.features.encoders.clip import Clip
from nightbridge.features.encoders.video import VideoEncoder, encode_text
from nightbridge.features.encoders.vjepa import DEVIATION, MEAN, Vjepa
from nightbridge.features.precision import Precision
from nightbridge.features.shapes import describe, make_scenes, render
from nightbridge.features.store import open_store
from tests.tools import nightbridge

FLOAT32 = Precision.of("cpu", "float32")


def test_layers_equal_the_models_own_call(tiny):
    clips = np.random.default_rng(0).integers(256, size=(2, 6, 48, 48, 3), dtype=np.uint8)
    pixels = torch.tensor((clips / 255 - MEAN) / DEVIATION).float().permute(0, 1, 4, 2, 3)
    with torch.no_grad():
        plain = VJEPA2Model.from_pretrained(tiny["model"], crop_size=48)(pixels, output_hidden_states=True)
    expected = {2: torch.nn.functional.layer_norm(plain.hidden_states[2], [32]), 3: plain.last_hidden_state}
    for layers in ([2, 3], [2]):
        tokens = Vjepa(tiny["model"], 6, 48, layers, FLOAT32).encode(clips)
        for layer in layers:
            np.testing.assert_allclose(tokens[layer], expected[layer].reshape(2, 3, 9, 32).mean(2), atol=1e-4)


@pytest.mark.parametrize("tower", ["clip", "two-way"])
def test_captions_equal_the_padded_call(tiny, tower):
    clip = Clip({"model": f"local-dir:{Path(tiny['model']).with_name(tower)}"}, FLOAT32)
    texts = ["a dog runs", "", "word " * 200, "!", "a dog", "a dog ! runs far away"]
    vectors = clip.encode_text(texts)
    with torch.no_grad():
        np.testing.assert_allclose(vectors, clip.model.encode_text(clip.tokenizer(texts)), atol=1e-5)


def test_pickled_partial_and_foreign_weights_are_refused(tiny, tmp_path):
    models = shutil.copytree(Path(tiny["model"]).parent, tmp_path / "models")
    weights = load_file(models / "vjepa" / "model.safetensors")
    save_file(
        {key: value for key, value in weights.items() if "fc1" not in key}, models / "vjepa" / "model.safetensors"
    )
    with pytest.raises(InputError, match="lacks weights"):
        Vjepa(str(models / "vjepa"), 4, 32, [1], FLOAT32)
    for path in (models / "vjepa" / "model.safetensors", models / "clip" / "open_clip_model.safetensors"):
        torch.save(weights, path.with_name("pytorch_model.bin"))
        path.unlink()
    with pytest.raises(InputError, match="safetensors"):
        Vjepa(str(models / "vjepa"), 4, 32, [1], FLOAT32)
    config = {"model_cfg": {"text_cfg": {"hf_model_name": str(models / "vjepa")}}}
    (models / "two-way" / "open_clip_config.json").write_text(json.dumps(config))
    for settings, message in (
        ({"model": f"local-dir:{models / 'clip'}"}, "Pickled weights"),
        ({"model": "ViT-B-32", "pretrained": str(models / "clip" / "pytorch_model.bin")}, "pickled weights"),
        ({"model": "ViT-B-32"}, "no weights named"),
        ({"model": f"local-dir:{models / 'two-way'}"}, "could run code"),
        ({"model": ["ViT-B-32"]}, "must look like"),
    ):
        with pytest.raises(InputError, match=message):
            encode_text(settings, ["a dog"])


def test_real_encoders_match_msrvtt800(data, tmp_path):
    (tmp_path / "videos").mkdir()
    for path in sorted((data / "msrvtt" / "videos").iterdir())[:2]:
        shutil.copy(path, tmp_path / "videos")
    flags = ["--frames", 16, "--resolution", 128, "--layers", "16,20,24", "--crops", 0, "-o", tmp_path / "store"]
    nightbridge("extract", tmp_path / "videos", "--captions", data / "msrvtt800" / "captions.csv", *flags)
    ours, reference = open_store(tmp_path / "store"), open_store(data / "msrvtt800")
    assert ours.encoders == reference.encoders
    ids = ours.videos["video_id"].tolist()
    ours, same = ours.select(ids), reference.select(ids)
    np.testing.assert_allclose(ours.videos["seconds"], same.videos["seconds"], atol=0.01)
    for name, whole in reference.arrays.items():
        mean = whole.mean(0, dtype=np.float32)
        one, other = (
            (store.arrays[name][store.rows(name)] - mean).reshape(-1, whole.shape[-1]) for store in (ours, same)
        )
        assert torch.cosine_similarity(torch.tensor(one), torch.tensor(other)).mean() > 0.99, name


def test_the_demo_store_is_what_the_renderer_and_the_real_encoders_give():
    assert sum(path.stat().st_size for path in STORE.iterdir()) <= 10_000_000
    store, scene = open_store(STORE), make_scenes(225, seed=0)[7]
    stored = store.select(["train007"])
    assert stored.captions["caption"].tolist() == describe(scene)
    assert stored.videos["label_direction"].item() == scene.direction
    encoder = VideoEncoder(store.encoders, ["vjepa2_layer16"])
    [tokens] = encoder.encode_frames([render(scene)])["vjepa2_layer16"].astype(np.float32)
    distances = ((store.arrays["vjepa2_layer16"] - tokens) ** 2).sum((1, 2))
    assert distances[stored.videos["row"].item()] < 0.1 * np.sort(distances)[1]


def test_captions_can_leave_the_direction_out():
    words = {"left", "right", "up", "upwards", "top", "down", "downwards", "bottom"}
    for scene in make_scenes(24):
        assert all(words & set(caption.split()) for caption in describe(scene))
        assert not any(words & set(caption.split()) for caption in describe(scene, name_direction=False))

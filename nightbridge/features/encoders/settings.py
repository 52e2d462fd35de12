"""What a store is encoded with, as plain data: encoders.json's `clip` and `vjepa2` entries, and `arrays`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from nightbridge.errors import InputError
from nightbridge.features.samplers import check_sampler
from nightbridge.features.store import FRAMES
from nightbridge.text import one_line

CLIP = {"model": "ViT-B-32-quickgelu", "pretrained": "openai"}
VJEPA = "facebook/vjepa2-vitl-fpc64-256"
CPU_PRESET = {"frames": 16, "resolution": 128}
LIMITS = {"frames": (2, 512), "resolution": (16, 1024)}


def layer_name(layer: int) -> str:
    return f"vjepa2_layer{layer:02d}"


def layers_of(arrays: Iterable[str]) -> dict[int, str]:
    """The V-JEPA 2 layer behind each array. Arrays that these encoders did not make are refused."""
    layers = {}
    for name in arrays:
        if match := re.fullmatch(r"vjepa2_layer(\d{1,3})", name):
            layers[int(match[1])] = name
        elif name != FRAMES:
            raise InputError(
                f"The array {one_line(name)!r} was computed elsewhere, so new videos cannot be encoded to match it. "
                f"Only {FRAMES} and vjepa2_layerNN can be."
            )
    return layers


def check_video_settings(video: Any) -> None:
    if not isinstance(video, Mapping) or not isinstance(video.get("model"), str):
        raise InputError("encoders.json has no `vjepa2` entry with a model, so new videos cannot be encoded.")
    for name, (low, high) in LIMITS.items():
        if type(value := video.get(name)) is not int or not low <= value <= high or value % 2:
            raise InputError(f"`{name}` must be an even number from {low} to {high}, not {one_line(value, 40)}.")
    check_sampler(video.get("sampler", "uniform"), 1)
    if video.get("sampler") == "all":
        raise InputError("The sampler `all` gives videos unequal lengths, which a store cannot hold. Use `uniform`.")
    if type(seed := video.get("seed", 0)) is not int or seed < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {one_line(seed, 40)}.")


def resolve(asked: Mapping[str, Any], stored: Mapping[str, Any] | None, on_cpu: bool) -> dict[str, Any]:
    """Full settings from the options that are not None. The rest come from the store, or else are the defaults."""
    from nightbridge.features.encoders.vjepa import check_shape, read_config

    given = {name: value for name, value in asked.items() if value is not None}
    if "layers" in given:
        given["layers"] = sorted(set(given["layers"]))
    if stored:
        check_video_settings(stored.get("vjepa2"))
        had = {"sampler": "uniform", **stored["vjepa2"], "layers": sorted(layers_of(stored["arrays"]))}
        had |= {"clip_model": stored["clip"].get("model"), "clip_pretrained": stored["clip"].get("pretrained")}
        if changed := [f"{k} {had[k]}, not {v}" for k, v in given.items() if had.get(k, v) != v]:
            raise InputError(
                f"This store was made with {one_line('; '.join(changed))}. Settings cannot be mixed in one store: "
                "leave those options out, or choose a new output folder."
            )
        return dict(stored)

    model = given.get("model", VJEPA)
    config = read_config(model)
    preset = CPU_PRESET if on_cpu else {"frames": config.frames_per_clip, "resolution": config.crop_size}
    video = {"model": model} | {name: given.get(name, value) for name, value in preset.items()}
    video["sampler"] = given.get("sampler", "uniform")
    if video["sampler"] == "random":
        video["seed"] = given.get("seed", 0)
    check_video_settings(video)
    layers = given.get("layers", sorted({max(1, config.num_hidden_layers * sixths // 6) for sixths in (4, 5, 6)}))
    check_shape(config, video["frames"], video["resolution"], layers)
    clip = {"model": given.get("clip_model", CLIP["model"])}
    if ":" not in clip["model"]:  # a repository or a folder brings its own weights
        clip["pretrained"] = given.get("clip_pretrained", CLIP["pretrained"])
    return {"clip": clip, "vjepa2": video, "arrays": [*map(layer_name, layers), FRAMES]}

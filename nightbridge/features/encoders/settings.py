"""What a store is encoded with, as plain data: encoders.json's `clip` and `vjepa2` entries, `arrays` and `crops`."""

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
MAX_CROPS = 64
_LAYER = re.compile(r"vjepa2_layer(\d{1,3})")


def layer_name(layer: int) -> str:
    return f"vjepa2_layer{layer:02d}"


def layers_of(arrays: Iterable[str]) -> dict[int, str]:
    """The V-JEPA 2 layer behind each array. Arrays that these encoders did not make are refused."""
    layers = {}
    for name in arrays:
        if match := _LAYER.fullmatch(name):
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


def is_encoded_here(array: str) -> bool:
    return array == FRAMES or bool(_LAYER.fullmatch(array))


def clip_settings(asked: Mapping[str, Any], otherwise: Mapping[str, Any] = CLIP) -> dict[str, Any]:
    """The `clip` entry of encoders.json. `otherwise` gives what the options leave open."""
    model = asked.get("clip_model") or otherwise.get("model", "")
    if ":" in model:  # a repository or a folder brings its own weights
        return {"model": model}
    usual = otherwise if model == otherwise.get("model") else CLIP
    return {"model": model, "pretrained": asked.get("clip_pretrained") or usual.get("pretrained")}


def still_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The same encoders for stills, each of which is two equal frames."""
    video = {name: settings["vjepa2"][name] for name in ("model", "frames", "resolution")}
    return {**settings, "vjepa2": video | {"frames": 2, "sampler": "uniform"}, "crops": 0}


def default_crops(frames: int) -> int:
    """As many as add half to the encoders' work. A crop costs two frames, and the ninth is not known to help."""
    return min(8, frames // 4)


def check_options(asked: Mapping[str, Any], stored: Mapping[str, Any] | None) -> None:
    """What can be refused without loading anything."""
    given = {name: value for name, value in asked.items() if value is not None}
    if not 0 <= given.get("crops", 0) <= MAX_CROPS:
        raise InputError(f"--crops takes a number from 0 to {MAX_CROPS}, not {given['crops']}.")
    if not stored:
        check_video_settings({"model": VJEPA, **CPU_PRESET, **given})
        return
    check_video_settings(stored.get("vjepa2"))
    had = {"sampler": "uniform", **stored["vjepa2"]}
    had |= {"clip_model": stored["clip"].get("model"), "clip_pretrained": stored["clip"].get("pretrained")}
    if changed := [
        f"{name} {had[name]}, not {value}" for name, value in given.items() if had.get(name, value) != value
    ]:
        raise InputError(
            f"This store was made with {one_line('; '.join(changed))}. Settings cannot be mixed in one store: "
            "leave those options out, or choose a new output folder."
        )


def extended(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """A store's settings with the layers and the number of crops that are asked for."""
    had = layers_of(filter(is_encoded_here, stored["arrays"]))
    added = [layer_name(layer) for layer in sorted(set(asked.get("layers") or ()) - had.keys())]
    crops = stored.get("crops", 0) if asked.get("crops") is None else asked["crops"]
    return {**stored, "arrays": [*stored["arrays"], *added], "crops": crops}


def for_new_store(asked: Mapping[str, Any], on_cpu: bool, photos: bool) -> dict[str, Any]:
    """Full settings from the options that are not None, and the defaults."""
    from nightbridge.features.encoders.vjepa import check_shape, read_config

    given = {name: value for name, value in asked.items() if value is not None}
    model = given.get("model", VJEPA)
    config = read_config(model)
    preset = CPU_PRESET if on_cpu else {"frames": config.frames_per_clip, "resolution": config.crop_size}
    video = {"model": model} | {name: given.get(name, value) for name, value in preset.items()}
    video["sampler"] = given.get("sampler", "uniform")
    if video["sampler"] == "random":
        video["seed"] = given.get("seed", 0)
    check_video_settings(video)
    # 18, 20 and 22 of 24. Layer 20 translates best and gains from these neighbours; the last is far behind.
    usual = [max(1, round(config.num_hidden_layers * twelfths / 12)) for twelfths in (9, 10, 11)]
    layers = sorted(set(given.get("layers", usual)))
    check_shape(config, video["frames"], video["resolution"], layers)
    settings = {"clip": clip_settings(given), "vjepa2": video, "arrays": [*map(layer_name, layers), FRAMES]}
    if photos:
        return still_settings(settings) | {"crops": given.get("crops", 0)}
    return settings | {"crops": given.get("crops", default_crops(video["frames"]))}

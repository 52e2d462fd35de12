"""Whether a store was made as the model's own was, and whether the model's encoders may be loaded."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nightbridge.errors import InputError
from nightbridge.features.store import Store
from nightbridge.text import one_line

_FLAGS = {"clip.model": "--clip-model", "clip.pretrained": "--clip-pretrained"}
_FLAGS |= {f"vjepa2.{name}": f"--{name}" for name in ("model", "frames", "resolution", "sampler", "seed")}


def flat_settings(encoders: Mapping[str, Any]) -> dict[str, Any]:
    flat = {"vjepa2.sampler": "uniform"} if "vjepa2" in encoders else {}
    for name, entry in encoders.items():
        flat |= {f"{name}.{key}": value for key, value in entry.items()} if isinstance(entry, dict) else {name: entry}
    return flat


def require_same_encoders(encoders: Mapping[str, Any], store: Store) -> None:
    wanted, found = flat_settings(encoders), flat_settings(store.encoders)
    if wanted and not found:
        raise InputError(
            f"{store.folder} has no encoders.json, so nothing says that it was made with the model's encoder "
            "settings. If it was, copy the model's encoders.json into it."
        )
    known = {name.partition(".")[0] for name in wanted}  # a store may hold further encoders' arrays
    if different := [n for n in wanted | found if n.partition(".")[0] in known and wanted.get(n) != found.get(n)]:
        causes = "; ".join(f"{name} is {found.get(name)}, not {wanted.get(name)}" for name in different)
        flags = " ".join(f"{_FLAGS[name]} {wanted[name]}" for name in different if name in wanted and name in _FLAGS)
        raise InputError(
            f"{store.folder} was made with other encoder settings than the model: {one_line(causes, 400)}. "
            f"Extract the videos into a new store with the model's: {one_line(flags, 400) or 'see its encoders.json'}."
        )


def require_arrays(sizes: Mapping[str, tuple[int, int]], store: Store) -> None:
    """`sizes` gives each array's time steps and width."""
    for name, size in sizes.items():
        if name not in store.arrays:
            raise InputError(
                f"{store.folder} has no {one_line(name)}.npy, and the model reads {one_line(', '.join(sizes))}. "
                "Add it: run `extract` on the same videos and store again, with --layers."
            )
        if (found := store.arrays[name].shape[1:]) != size:
            raise InputError(
                f"{store.folder / name}.npy has {found[0]} time steps of width {found[1]}, but the model was trained "
                f"on {size[0]} of width {size[1]}. Use a store made with the model's encoder settings."
            )
    if store.videos.empty:
        raise InputError(f"{store.folder} holds no videos. `nightbridge extract` adds some.")


def require_finite(store: Store, names: Iterable[str]) -> None:
    for name in names:
        for _ in store.checked_blocks(name):
            pass


def require_no_local_paths(encoders: Mapping[str, Any]) -> None:
    """A model folder alone may not send this program to other files on the machine."""
    flat = {name: str(value) for name, value in flat_settings(encoders).items()}
    video, clip, weights = (flat.get(name, "") for name in ("vjepa2.model", "clip.model", "clip.pretrained"))
    local = {video: bool(video) and Path(video).exists(), clip: clip.startswith("local-dir:")}
    if path := next((path for path, is_local in local.items() if is_local), weights * weights.endswith(".safetensors")):
        raise InputError(
            f"The model's encoders.json names {one_line(path)}, which lies outside its folder. It is loaded only if "
            "a store of yours names it too: give one that was made with the same encoders (--store)."
        )

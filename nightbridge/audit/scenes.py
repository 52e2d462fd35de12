"""The rendered probe clips. Played forward, the shape always grows: that is their arrow of time."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from nightbridge.audit.cache import Source
from nightbridge.features.shapes import DIRECTIONS, ORDERS, Scene, make_scenes, render
from nightbridge.files import sha256

BLOCK = 12  # scenes in which every label is balanced; more scenes add blocks, so the cache still serves
_FIRST_SEED = 1000  # far from the demo store's
ARROW = "arrow of time"


def probe_scenes(count: int) -> list[Scene]:
    blocks = (make_scenes(BLOCK, _FIRST_SEED + block) for block in range(-(-count // BLOCK)))
    return [replace(scene, growth="growing") for block in blocks for scene in block][:count]


def backwards(scene: Scene) -> Scene:
    """What the scene shows when it is played in reverse."""
    across, down = DIRECTIONS[scene.direction]
    direction = next(name for name, heading in DIRECTIONS.items() if heading == (-across, -down))
    order = next(name for name in ORDERS if name != scene.order)
    return replace(scene, direction=direction, order=order, growth="shrinking")


def labels_of(scene: Scene) -> dict[str, str]:
    return {"direction": scene.direction, "speed": scene.speed, "event order": scene.order}


def captions_of(scene: Scene) -> dict[str, str]:
    """For each label that reversing changes, a caption that tells the clip from its reverse by that label alone."""
    thing, (first, second) = f"the {scene.colour} {scene.shape}", ORDERS[scene.order]
    heading = f"to the {scene.direction}" if scene.direction in ("left", "right") else f"{scene.direction}wards"
    return {
        "direction": f"{thing} moves {heading}",
        "event order": f"{thing} moves while a {first} appears before a {second}",
        ARROW: f"{thing} gets {'bigger' if scene.growth == 'growing' else 'smaller'}",
    }


def source_of(scene: Scene, video: Mapping[str, Any]) -> Source:
    """Its key comes from a thumbnail, so that a change to the renderer cannot leave stale clips in the cache."""
    key = sha256(repr(scene).encode() + render(scene, 4, 32).tobytes())[:20]
    return Source(key, partial(render, scene, video["frames"], int(video["resolution"] * 256 / 224)))

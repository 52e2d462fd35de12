"""Rendered clips with known motion and order, and their captions, for the demo store and for probes.

A coloured shape moves, and may grow or shrink, while a white ring and a white cross appear one after the other.
Every scene played backwards is another equally likely scene, so no unordered set of frames shows direction or order.
"""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "red": (225, 40, 40),
    "green": (40, 185, 70),
    "blue": (50, 90, 240),
    "yellow": (245, 220, 40),
    "purple": (160, 60, 210),
    "orange": (250, 140, 25),
}
SHAPES = ("circle", "square", "triangle", "star")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SPEEDS = {"slow": 0.16, "fast": 0.48}  # the distance covered, as a share of the picture
ORDERS = {"ring first": ("ring", "cross"), "cross first": ("cross", "ring")}
GROWTHS = {"steady": 0.0, "growing": 0.7, "shrinking": -0.7}
LABELS = {
    "direction": tuple(DIRECTIONS),
    "speed": tuple(SPEEDS),
    "order": tuple(ORDERS),
    "colour": tuple(COLOURS),
    "shape": SHAPES,
    "growth": tuple(GROWTHS),
}
_HEADINGS = {
    "left": ("left", "to the left", "from right to left"),
    "right": ("right", "to the right", "from left to right"),
    "up": ("up", "upwards", "towards the top"),
    "down": ("down", "downwards", "towards the bottom"),
}
_SMOOTHING = 3


@dataclass(frozen=True)
class Scene:
    """What happens in one rendered clip."""

    direction: str
    speed: str
    order: str
    colour: str
    shape: str
    growth: str
    seed: int  # of places, size and background

    def labels(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in LABELS}


def make_scenes(count: int, seed: int = 0) -> list[Scene]:
    """Scenes in which each label's values are equally frequent and drawn independently of the others."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.permutation(np.resize(values, count)).tolist() for name, values in LABELS.items()}
    seeds = rng.integers(2**31, size=count).tolist()
    return [Scene(**{name: column[row] for name, column in columns.items()}, seed=seeds[row]) for row in range(count)]


def render(scene: Scene, frames: int = 8, size: int = 146) -> np.ndarray:
    """uint8 frames x size x size x RGB. The action stays within the centre that the encoders crop to."""
    rng = np.random.default_rng(scene.seed)
    background = tuple((rng.integers(20, 60) + rng.integers(-8, 9, 3)).tolist())
    heading = np.array(DIRECTIONS[scene.direction])
    middle = 0.5 + rng.uniform(-1, 1, 2) * np.where(heading, 0.04, 0.16)
    radius = rng.uniform(0.1, 0.13)
    corners = rng.permutation([(0.18, 0.18), (0.82, 0.18), (0.18, 0.82), (0.82, 0.82)])
    places = {"ring": corners[0], "cross": corners[1]}
    side, pictures = size * _SMOOTHING, []
    for moment in (np.arange(frames) + 0.5) / frames - 0.5:
        image = Image.new("RGB", (side, side), background)
        draw = ImageDraw.Draw(image)
        centre = middle + heading * SPEEDS[scene.speed] * moment
        now = radius * (1 + GROWTHS[scene.growth] * moment)
        draw.polygon((side * (centre + now * _outline(scene.shape))).ravel().tolist(), COLOURS[scene.colour])
        mark = ORDERS[scene.order][int(moment > 0)]
        (x, y), reach, width = (places[mark] * side).tolist(), 0.08 * side, max(1, round(0.028 * side))
        if mark == "ring":
            draw.ellipse((x - reach, y - reach, x + reach, y + reach), outline="white", width=width)
        else:
            draw.line((x - reach, y, x + reach, y), "white", width)
            draw.line((x, y - reach, x, y + reach), "white", width)
        pictures.append(np.asarray(image.reduce(_SMOOTHING)))
    return np.stack(pictures)


def _outline(shape: str) -> np.ndarray:
    corners = {"circle": [1.0] * 48, "square": [1.25] * 4, "triangle": [1.35] * 3, "star": [1.35, 0.55] * 5}[shape]
    angles = np.arange(len(corners)) * 2 * math.pi / len(corners) + (math.pi / 4 if shape == "square" else 0)
    return np.array(corners)[:, None] * np.stack([np.sin(angles), -np.cos(angles)], axis=1)


def describe(scene: Scene, count: int = 5, *, name_direction: bool = True) -> list[str]:
    """Varied captions. Without `name_direction` they are the same sentences, less the words for the direction."""
    rng = np.random.default_rng([scene.seed, 1])

    def one_of(*options: str) -> str:
        return options[rng.integers(len(options))]

    first, second = ORDERS[scene.order]
    captions = []
    for _ in range(count):
        thing = f"{'an' if scene.colour == 'orange' else 'a'} {scene.colour} {scene.shape}"
        heading = one_of(*_HEADINGS[scene.direction]) * name_direction
        pace = one_of("slowly", "gently", "") if scene.speed == "slow" else one_of("quickly", "fast", "")
        growth = {
            "steady": one_of("", ""),
            "growing": one_of("and grows", "and gets bigger", ""),
            "shrinking": one_of("and shrinks", "and gets smaller", ""),
        }[scene.growth]
        events = one_of(
            f"while a {first} appears before a {second}", f"as first a {first} and then a {second} shows", "", ""
        )
        opening = one_of("", "", "a clip in which", "on a dark background")
        verb = one_of("moves", "slides", "travels", "glides")
        captions.append(" ".join(filter(None, (opening, thing, verb, pace, heading, growth, events))))
    return captions

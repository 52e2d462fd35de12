"""Small stores, array by array, and their registration."""

import numpy as np
import pandas as pd

from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def write(folder, ids, tokens, *, frames=None, captioned=None, text=None, words=None, **columns):
    """Each id of `captioned`, by default each video, has one caption."""
    folder.mkdir(parents=True, exist_ok=True)
    captioned = ids if captioned is None else captioned
    pd.DataFrame({"video_id": ids, **columns}).to_csv(folder / "videos.csv", index=False)
    arrays = {"vjepa2_a": tokens, "clip_frames": frames}
    if len(captioned):
        words = words or [f"caption {index}" for index in range(len(captioned))]
        pd.DataFrame({"video_id": captioned, "caption": words}).to_csv(folder / "captions.csv", index=False)
        arrays["clip_captions"] = noise(len(captioned), 32, seed=7) if text is None else text
    for name, array in arrays.items():
        if array is not None:
            np.save(folder / f"{name}.npy", array)
    return folder


def names(count, pattern="v{}"):
    return [pattern.format(index) for index in range(count)]


def settings_for(store, **keys):
    return settings_of({"features": store, "thresholds": {"t2v_r1": "50%"}, "llm": "none"} | keys)


def registered(store, earlier=None, **keys):
    """The registration, the splits, and the notes as one text."""
    study = register(settings_for(store, **keys), earlier)
    return study["registration"], study["splits"], " ".join(study["facts"]["notes"])


def split_of(splits):
    return {video: name for name, ids in splits.items() for video in ids}

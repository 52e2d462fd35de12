"""Which of a store's videos a model has seen, by their ids and signatures in its splits.json."""

import numpy as np

from nightbridge.evaluation import signatures
from nightbridge.features.store import Store
from nightbridge.model.layout import Splits


def seen_videos(splits: Splits, store: Store) -> np.ndarray:
    """For each video, whether the model trained on it, was chosen on it, or did so on another video of its group.

    The model's own test videos stay unseen: its study has already decided on them.
    """
    marks = np.array([signatures.mark(video) for video in store.videos["video_id"]])
    if splits.signatures is None:
        seen = np.isin(marks, [*splits.train, *splits.val])
    else:
        known = splits.signatures
        found = signatures.signatures(store, known.array, known.centre)
        theirs = np.frombuffer(bytes.fromhex("".join(known.videos.values())), np.uint8).reshape(-1, signatures.BYTES)
        seen = signatures.is_among(found, theirs)
        # Two data sets may well both have a `video1`, so an id alone proves nothing.
        places = {name: place for place, name in enumerate(known.videos)}
        named = np.flatnonzero(np.isin(marks, list(places)))
        namesakes = theirs[[places[name] for name in marks[named]]]
        seen[named] |= signatures.distances(found[named], namesakes) <= signatures.SAME_IF_NAMED_ALIKE
    groups = store.videos["group"]
    return groups.isin(groups[seen]).to_numpy() & ~np.isin(marks, splits.test)

"""The marks by which the ledger knows a video: 64-bit hashes of its features and captions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from nightbridge.evaluation.ledger import hashed
from nightbridge.features.store import TEXT, Store

_SIGNS = 16


def marks_of(videos: Store) -> np.ndarray:
    """Marks of these videos. Two sets of videos overlap if they share any mark, whatever their stores look like."""
    return np.union1d(hashed(_feature_rows(videos)), hashed(_caption_keys(videos)))


def _feature_rows(videos: Store) -> Iterable[bytes]:
    for name in videos.arrays.keys() - {TEXT}:
        for row in videos.rows(name):
            with np.errstate(over="ignore"):
                values = videos.arrays[name][row].astype("<f2")
            if values.min() < values.max():  # a constant row is a filler, and tells no video from another
                yield values.tobytes()


def _caption_keys(videos: Store) -> Iterable[bytes]:
    """What stays when videos are encoded again, in another way or on another device."""
    ids, words, rows = videos.videos["video_id"].tolist(), videos.captions["caption"].tolist(), videos.rows(TEXT)
    own: dict[Any, Any] = videos.captions.groupby("video").indices
    texts = {video: repr(sorted(words[caption] for caption in captions)) for video, captions in own.items()}
    uses = Counter(texts.values())
    for video, captions in own.items():
        # The signs survive rounding, and tell apart data sets that number their ids and captions alike.
        signs = (videos.arrays[TEXT][rows[captions], :_SIGNS].astype(np.float64).sum(0) > 0).tobytes()
        text, named = texts[video].encode(), repr((ids[video], texts[video])).encode()
        yield named + signs
        if uses[texts[video]] == 1 and len(captions) > 1:  # a class label would be shared with other videos
            yield text + signs
        if "vjepa2" in videos.encoders:
            yield named

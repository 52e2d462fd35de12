"""Rows that only train: videos without captions, photos and crops."""

from dataclasses import dataclass

import numpy as np

from nightbridge.features.store import Store


@dataclass(frozen=True)
class ExtraStore:
    """The rows of one store that may train. Nothing made from a test video is among them."""

    store: Store  # the selected rows; it may lack captions, or some of the study's arrays
    # For each row, the video that it was cut from, copies or shares a group with: its position among the study's
    # training videos followed by its validation videos, or -1 for none. A row trains only while that video does.
    source: np.ndarray

"""Extending a learning curve to twice the training videos."""

import math
from collections.abc import Mapping


def gain_from_twice(scores: Mapping[int, float]) -> float | None:
    """What doubling the largest training set would add, given the score at each size. None under three sizes.

    The score is taken to near a ceiling by a power law, so each doubling gains a fixed share of what the one before
    gained. That share comes from the three largest sizes, and is at most the one that puts the ceiling at 100%.
    """
    if len(scores) < 3:
        return None
    small, middle, large = sorted(scores)[-3:]
    earlier = (scores[middle] - scores[small]) / math.log2(middle / small)
    latest = (scores[large] - scores[middle]) / math.log2(large / middle)
    if latest <= 0:
        return 0.0
    room = 1 - scores[large]
    share = room / (room + latest)
    if earlier > 0:
        share = min(share, latest / earlier)
    return share * latest

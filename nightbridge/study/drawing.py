"""Drawing a held-out split by a hash of each group's name, so that a video stays in it when the store grows."""

import hashlib

import numpy as np

from nightbridge.study.groups import effective_groups

MIN_VIDEOS = 10  # in each split
MIN_GROUPS = 5  # effective groups, in validation and in test
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 1000


def lots(names: list[str], seed: int) -> np.ndarray:
    """For each name, a number from 0 to 1 that depends on it and the seed alone."""
    digests = b"".join(hashlib.sha256(f"{seed} {name}".encode()).digest()[:8] for name in names)
    return np.frombuffer(digests, ">u8") / 2.0**64


def held_out_share(videos: int) -> float:
    """A fifth, halved as often as a large store needs. In the smallest it is 0, and the minimum is drawn."""
    share = HELD_OUT_SHARE
    while share * videos > MAX_HELD_OUT:
        share /= 2
    return share if share * videos > MIN_VIDEOS else 0


def is_enough(videos: np.ndarray, captions: np.ndarray) -> bool:
    """Whether groups with so many videos and captions can be measured on."""
    return bool(videos.sum() >= MIN_VIDEOS and effective_groups(captions) >= MIN_GROUPS)


def draw(lot: np.ndarray, videos: np.ndarray, captions: np.ndarray, share: float, most: float) -> np.ndarray:
    """Positions of the groups whose lot is below `share`, and of the next ones until they are enough.

    If that takes more than `most` videos, as when one large group outweighs the rest, the largest groups stay out.
    Where nothing is enough, the plain draw is returned for the caller to refuse.
    """
    order = np.argsort(lot, kind="stable")
    candidates = order
    while len(candidates):
        total, weights = np.cumsum(videos[candidates]), captions[candidates]
        enough = (total >= MIN_VIDEOS) & (np.cumsum(weights) ** 2 >= MIN_GROUPS * np.cumsum(weights**2))
        enough[: max(0, np.count_nonzero(lot[candidates] < share) - 1)] = False
        if enough.any() and total[enough.argmax()] <= most:
            return candidates[: enough.argmax() + 1]
        candidates = candidates[weights <= 0.8 * weights.max()]
    before = np.cumsum(videos[order]) - videos[order]
    return order[before < max(MIN_VIDEOS, share * videos.sum())]

"""The measures' names, and which of them may steer or judge a study."""

import re
from collections.abc import Collection

CUTOFFS = (1, 5, 10)
DIRECTIONS = ("t2v", "v2t", "v2mean", "v2image", "v2mix")
FRAME_DIRECTIONS = ("v2image", "v2mix")  # their candidates are made from the video's own CLIP frames
SMALL_POOL = 100
POOLED = f"_pool{SMALL_POOL}"
RETENTION = "retention_"
MOMENT_RECALLS = ("moment_r1", "moment_r5")
MOMENT_MEASURES = (*MOMENT_RECALLS, "moment_miou")
DEFAULT_OBJECTIVE = {"videos": "t2v_mean", "moments": "moment_r1"}
HEADLINE = {"videos": ("t2v_r1", "t2v_r5", "t2v_r10"), "moments": MOMENT_MEASURES}

_RECALL = re.compile(rf"({'|'.join(DIRECTIONS)})_(r1|r5|r10|mean)(?:_pool([2-9]|[1-9][0-9]{{1,6}}))?")


def is_recall(name: str) -> bool:
    return name in MOMENT_RECALLS or _RECALL.fullmatch(name) is not None


def is_fraction(name: str) -> bool:
    """Whether tables show the measure in per cent."""
    return not (name.endswith(("_rank", f"_rank{POOLED}")) or name in ("cosine", "cosine_constant", "collapse"))


def depends_on_pool(name: str) -> bool:
    """Whether the measure changes with the size of the split that it is taken on."""
    return _RECALL.fullmatch(name) is not None and pool_size(name) is None


def pool_size(name: str) -> int | None:
    """The N of a Recall that ends in _poolN."""
    found = _RECALL.fullmatch(name)
    return int(found[3]) if found and found[3] else None


def direction_of(name: str) -> str:
    return name.partition("_")[0]


def objectives(task: str, directions: Collection[str], small_pools: bool) -> list[str]:
    """The measures that a study may maximise."""
    if task == "moments":
        return list(MOMENT_MEASURES)
    return [
        f"{direction}_{kind}{suffix}"
        for suffix in (("", POOLED) if small_pools else ("",))
        for direction in directions
        for kind in (*(f"r{k}" for k in CUTOFFS), "mean")
    ]

"""Groups of related videos: copies, clips of one source, and the store's own `group` column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightbridge.features.store import Store
from nightbridge.study.neighbours import CopyIndex
from nightbridge.study.sketches import sketch_in_time
from nightbridge.study.source_ids import sources_of
from nightbridge.text import one_line


@dataclass(frozen=True)
class Groups:
    """Each array has one entry for each video of a store. A group's number is the position of its first video."""

    number: np.ndarray
    found: np.ndarray  # the same without the `group` column
    names: list[str]  # what a group that starts with this video is called, whatever else the store holds
    notes: list[str]


def find_groups(store: Store, compared: np.ndarray, array: str | None, *, by_id: bool = True) -> Groups:
    """Ids and the `group` column relate any videos. `array` relates those at the positions `compared`."""
    ids, column = store.videos["video_id"].tolist(), store.videos["group"].tolist()
    sources = sources_of(ids) if by_id else ids
    same_source, same_column = pairs_alike(sources), pairs_alike(column)
    cut_from = pd.Index(ids).get_indexer(pd.Index(store.videos["source"]))
    cut = np.stack([cut_from, np.arange(len(ids))], 1)[cut_from >= 0]
    copies = np.empty((0, 2), int)
    if array and len(compared):
        copies = compared[CopyIndex(sketch_in_time(store.take(compared), array)).own_matches()]

    notes, listed = [], components(len(ids), same_column)
    for pairs, finding in (
        (copies, "are copies or near-copies"),
        (same_source, "have ids that name a shared source"),
        (cut, "are related by the `source` column"),
    ):
        one_group, other_group = listed[pairs].T
        news = pairs[one_group != other_group]
        if len(news):
            members = np.unique(pairs)
            first, second = (one_line(ids[position], 40) for position in np.sort(news[0]))
            notes.append(
                f"{len(members)} videos {finding}, such as {first} and {second}; "
                f"they form {counted(len(np.unique(components(len(ids), pairs)[members])))}."
            )
    return Groups(
        number=components(len(ids), copies, same_source, cut, same_column),
        found=components(len(ids), copies, same_source, cut),
        names=[source if given == own else given for own, given, source in zip(ids, column, sources, strict=True)],
        notes=notes,
    )


def pairs_alike(names: list[str]) -> np.ndarray:
    """Pairs x 2, which join each repeated name to its first place."""
    codes = pd.factorize(np.array(names, object))[0]
    first = _first_places(codes)
    repeats = np.flatnonzero(first != np.arange(len(names)))
    return np.stack([first[repeats], repeats], 1)


def components(count: int, *pairs: np.ndarray) -> np.ndarray:
    """For each of `count` things, the first thing that the pairs connect it with."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    left, right = np.concatenate(pairs).T
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(count, count))
    return _first_places(connected_components(graph, directed=False)[1])


def effective_groups(sizes: np.ndarray) -> float:
    """How many equal groups would be as informative as groups of these sizes (Kish's effective sample size)."""
    return float(sizes.sum() ** 2 / max(1, np.square(sizes).sum()))


def counted(groups: int) -> str:
    return "1 group" if groups == 1 else f"{groups} groups"


def _first_places(codes: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first[inverse]

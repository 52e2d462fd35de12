"""A store's candidate spans, and the candidate that each annotated caption counts as."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.chunking import DIDEMO, Chunking, overlap
from nightbridge.features.store import Store


@dataclass(frozen=True)
class Candidates:
    """Every candidate of every video, video by video."""

    video: np.ndarray
    seconds: np.ndarray  # candidates x (start, end)
    shares: np.ndarray  # the same as shares of the video's length
    chunks: np.ndarray  # the same in chunks
    first: np.ndarray  # for each video, its first candidate
    count: np.ndarray


def candidates_of(store: Store, chunking: Chunking) -> Candidates:
    lengths = store.videos["seconds"].to_numpy(float)
    if not (lengths > 0).all():
        name = store.videos["video_id"].iloc[int((lengths > 0).argmin())]
        raise InputError(f"{store.folder / 'videos.csv'}: moments need each video's `seconds`, and {name!r} has none.")
    each = list(map(cache(chunking.spans), lengths))
    count = np.array([len(spans) for spans in each])
    video, seconds = np.repeat(np.arange(len(each)), count), np.concatenate(each)
    shares = np.minimum(seconds / lengths[video, None], [1 - 1e-4, 1])  # a span past the end sees the last step
    chunks = np.stack([seconds[:, 0] / chunking.chunk_seconds, seconds[:, 1] / chunking.chunk_seconds - 0.2], 1)
    chunks = np.stack([np.round(chunks[:, 0]), np.ceil(chunks[:, 1])], 1).astype(int)
    return Candidates(video, seconds, shares, chunks, np.cumsum(count) - count, count)


def answers_of(store: Store, candidates: Candidates) -> np.ndarray:
    """For each caption, the candidate that overlaps its span best."""
    marked, answers = store.captions[["start", "end"]].to_numpy(float), np.zeros(len(store.captions), int)
    for video, rows in store.captions.groupby("video").indices.items():
        first = candidates.first[video]  # type: ignore[call-overload]
        own = candidates.seconds[first : first + candidates.count[video]]  # type: ignore[call-overload]
        with np.errstate(all="ignore"):
            overlaps = overlap(marked[rows, None], own)
        if not (usable := overlaps.max(1) > 0).all():
            caption = store.captions.iloc[rows[usable.argmin()]]
            raise InputError(
                f"{store.folder / 'captions.csv'}: moments need a `start` before an `end`, in seconds and within the "
                f"video. A caption of {store.videos['video_id'].iloc[caption['video']]!r}, which lasts "
                f"{own.max():g} s, has start {caption['start']:g} and end {caption['end']:g}."
            )
        answers[rows] = first + overlaps.argmax(1)
    return answers


def queries_of(captions: pd.DataFrame) -> np.ndarray:
    """Each row's query, numbered from 0 in order. Rows of one video that share a `query_id` are one query."""
    alone = np.where(captions["query_id"] == "", np.arange(len(captions)), -1)
    return captions.assign(alone=alone).groupby(["video", "query_id", "alone"], sort=False).ngroup().to_numpy()


def has_separate_windows(store: Store) -> bool:
    """Whether a query's rows are the several times that it happens. If they were annotators', some would overlap."""
    rows = store.captions.assign(query=queries_of(store.captions)).sort_values(["query", "start"])
    query, start, end = (rows[name].to_numpy(float) for name in ("query", "start", "end"))
    same_query = query[1:] == query[:-1]
    return bool(same_query.any() and (start[1:] >= end[:-1])[same_query].all())


def describe_chunks(store: Store, arrays: Iterable[str], chunking: Chunking) -> list[str]:
    """What a reader of moment scores on this store must be told."""
    notes, steps = [], min(store.arrays[name].shape[1] for name in arrays)
    if coarse := int((store.videos["seconds"] > 1.2 * steps * chunking.chunk_seconds).sum()):
        notes.append(
            f"In {coarse} videos a time step is longer than a chunk of {chunking.chunk_seconds:g} s, so some spans "
            "have the same features. Extract more frames, or raise moments.chunk_seconds."
        )
    if store.benchmark.get("name") == "DiDeMo moments" and chunking != DIDEMO:
        notes.append(
            "Not DiDeMo's 21 spans, which `moments: {chunks: 6}` gives: scores do not compare with published ones."
        )
    return notes

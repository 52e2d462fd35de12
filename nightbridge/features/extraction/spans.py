"""Checking the captions' times against the videos' lengths, before anything is encoded."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import Annotations
from nightbridge.features.decoding import BrokenVideo, Video
from nightbridge.features.progress import Progress
from nightbridge.features.storage.contents import Contents
from nightbridge.features.tables import numbers
from nightbridge.features.video_files import File
from nightbridge.text import one_line

WHOLE = 0.9  # a span that covers this share of its video is the whole clip
NEARLY_ALL = 0.95
FEW_ROWS, FEW_SHARE = 3, 0.2  # more spans than both outside their videos are no slips: the times mean something else
LISTED = 5


def check_spans(given: Annotations, files: Mapping[str, File], store: Contents) -> tuple[Annotations, list[str]]:
    """The annotations without the times and rows that cannot be used, and what to tell the user."""
    rows = given.rows.reset_index(drop=True)
    captioned = rows[rows["caption"] != ""]
    timed = captioned[(captioned["start"] != "") & (captioned["end"] != "")]
    if timed.empty or given.until:  # a protocol that fixes the length has its own rule for shorter videos
        return given, []
    seconds = timed["video_id"].map(_lengths(timed["video_id"].unique().tolist(), files, store)).astype(float)
    timed, seconds = timed[seconds.notna()], seconds.dropna()
    start, end = timed["start"].astype(float), timed["end"].astype(float)

    covers = end.clip(upper=seconds) - start.clip(lower=0) >= WHOLE * seconds
    is_place_in_source = (end - start - seconds).abs() <= (1 - WHOLE) * seconds
    if not store.has_spans and (covers | is_place_in_source).mean() >= NEARLY_ALL:
        note = "The captions' times cover their whole clips, so they are left out: these are no moments."
        return replace(given, rows=rows.assign(start="", end="", query_id="")), [note]

    outside = timed[(start >= seconds) | (end <= start.clip(lower=0))]
    listed = [
        f"{one_line(id, 40)!r}, which lasts {seconds[row]:.1f} s, has {start[row]:g} to {end[row]:g}"
        for row, id in zip(outside.index.tolist()[:LISTED], outside["video_id"], strict=False)
    ]
    if len(outside) and (len(outside) == len(timed) or len(outside) > max(FEW_ROWS, FEW_SHARE * len(timed))):
        raise InputError(
            f"{len(outside)} of {len(timed)} spans lie outside their video: {listed[0]}. Give `start` and `end` in "
            "seconds from the beginning of the file, not in frames or milliseconds."
        )
    notes = [f"{len(outside)} spans lie outside their video, and their captions are left out:"] if listed else []
    notes += [f"  {line}" for line in listed]
    if untimed := int(((captioned["start"] == "") | (captioned["end"] == "")).sum()):
        notes.append(f"{untimed} captions have no start and end. A search for moments needs them for every caption.")
    rows.loc[outside.index, ["caption", "start", "end", "query_id"]] = ""  # the row still gives its video's split
    return replace(given, rows=rows), notes


def _lengths(ids: list[str], files: Mapping[str, File], store: Contents) -> dict[str, float]:
    """In seconds, from the store or else from the file's packets. Videos that cannot be read have none."""
    lengths: dict[str, float] = {}
    if "seconds" in store.videos:
        stored = pd.Series(numbers(store.videos, "seconds", store.folder / "videos.csv"), store.videos.index)
        lengths = {id: value for id, value in zip(ids, stored.reindex(ids), strict=True) if np.isfinite(value)}
    for id in lengths.keys() & files.keys():
        if store.is_outdated(id, files[id]):
            del lengths[id]
    unknown = [id for id in ids if id in files and id not in lengths]
    progress = Progress(len(unknown), "videos measured")
    for id in unknown:
        with suppress(BrokenVideo):
            lengths[id] = Video(files[id].path).seconds
        progress.advance()
    return lengths

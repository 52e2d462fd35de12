"""Putting caption files together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.benchmarks import by_protocol
from nightbridge.features.captions.checks import FEW
from nightbridge.features.captions.datasets import DIDEMO_CHUNK_SECONDS
from nightbridge.features.captions.fields import COLUMNS, names_of, parse_columns
from nightbridge.features.captions.readers import SOURCE, CaptionFile, read_caption_file, refusal, together
from nightbridge.features.captions.split_names import splits_of_files
from nightbridge.features.captions.summary import describe_files, describe_rows

CAPTION_COLUMNS = ["video_id", "caption", "start", "end", "query_id", SOURCE]


@dataclass(frozen=True)
class Annotations:
    """What the captions files say, all together."""

    rows: pd.DataFrame  # every file's rows, with the file's full path under SOURCE
    benchmark: dict[str, Any]  # the content of benchmark.json; empty unless a benchmark's protocol applies
    until: float | None = None  # the seconds of each video that the annotations cover
    named_only: bool = False  # the files are a public data set's, so videos that they do not name are no part of it
    notes: list[str] = field(default_factory=list)  # how each file was understood

    def describe(self) -> list[str]:
        """Lines for a terminal: each file's format, fields and bad rows, then the counts by split and a few rows."""
        return self.notes + describe_rows(self.rows) if len(self.rows) else []

    @property
    def captions(self) -> pd.DataFrame:
        return self.rows.loc[self.rows["caption"] != "", CAPTION_COLUMNS]

    def videos(self) -> pd.DataFrame:
        """By video_id: split, group, and the user's columns that have one value for each video."""
        columns = {}
        for name in self.rows.columns.drop([*CAPTION_COLUMNS, "seconds"], errors="ignore"):
            values = self.rows.loc[self.rows[name] != "", ["video_id", name]].drop_duplicates()
            clashes = values[values["video_id"].duplicated(keep=False)].sort_values("video_id", kind="stable")
            if clashes.empty:
                columns[name] = values.set_index("video_id")[name]
            elif name in ("split", "group"):
                (id, one), (_, other) = clashes.to_numpy()[:2]
                raise _clash(self.rows, name, id, one, other)
        return pd.DataFrame(columns, index=pd.Index(self.rows["video_id"].unique(), name="video_id")).fillna("")


def read_annotations(
    paths: Sequence[Path], *, join_captions: bool = False, columns: str | Mapping[str, str] | None = None
) -> Annotations:
    """`join_captions` makes each video's captions one paragraph, as DiDeMo's video retrieval does.

    `columns` names fields, as "id=videoID,caption=enCap" or as a mapping. A path may be a folder of subtitles.
    """
    named = parse_columns(columns)
    paths = list({path.resolve(): path for path in paths}.values())
    files = []
    for path, split in zip(paths, splits_of_files(paths), strict=True):
        files += read_caption_file(path, named, split)
    if not files:
        if named:
            raise InputError("--columns names the fields of a captions file. Give that file with --captions.")
        return Annotations(pd.DataFrame(columns=[*COLUMNS, SOURCE], dtype=str), {})
    widest = max(files, key=lambda file: len(file.fields))
    for wanted in named.values():
        if not any(wanted in names_of(file.fields) for file in files):
            raise refusal(widest.path, widest.fields, f"has no field {wanted!r}")
    rows = together(files)
    if (rows["caption"] == "").all():
        raise refusal(widest.path, widest.fields, "has no captions")
    rows["split"], split_notes = _splits(files, rows)
    rows, benchmark = by_protocol(files, rows, join_captions)
    return Annotations(
        _paragraphs(rows) if join_captions else rows,
        benchmark,
        until=6 * DIDEMO_CHUNK_SECONDS if benchmark.get("name") == "DiDeMo moments" else None,
        named_only=any(file.data_set.public for file in files),
        notes=describe_files(files) + split_notes,
    )


def _splits(files: Sequence[CaptionFile], rows: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Each row's split. A file's name gives one to the videos that no column and no list of ids does."""
    if not any(file.named_split for file in files):
        return rows["split"], []
    video = pd.factorize(rows["video_id"])[0]
    stated = np.isin(video, video[(rows["split"] != "").to_numpy()])
    order = np.array(["", "train", "val", "test"])
    ranks = [order.tolist().index(file.named_split) for file in files]
    rank = np.where(stated, 0, np.repeat(ranks, [len(file.rows) for file in files]))
    strictest = np.zeros(video.max() + 1, int)
    np.maximum.at(strictest, video, rank)
    moved = np.flatnonzero((rank > 0) & (rank < strictest[video]))
    notes = []
    if len(moved):
        count, first = len(np.unique(video[moved])), moved[0]
        id = rows["video_id"].iloc[first]
        if count > FEW * len(strictest):
            one, other = order[[rank[first], strictest[video[first]]]].tolist()
            raise _clash(rows.assign(split=order[rank]), "split", id, one, other)
        notes.append(
            f"{count:,} videos, such as {id!r}, are in the files of two splits. They are kept out of training."
        )
    return rows["split"].where(rank == 0, order[strictest[video]]), notes


def _clash(rows: pd.DataFrame, column: str, id: str, one: str, other: str) -> InputError:
    own = rows[(rows["video_id"] == id) & rows[column].isin([one, other])]
    return InputError(
        f"The video {id!r} is given the {column}s {one!r} and {other!r}, by {' and '.join(own[SOURCE].unique())}. "
        f"It can have only one: remove it from one {column}."
    )


def _paragraphs(rows: pd.DataFrame) -> pd.DataFrame:
    sentences = rows[(rows["caption"] != "") & ((rows["query_id"] == "") | ~rows.duplicated(["video_id", "query_id"]))]
    joined = sentences.groupby("video_id", sort=False)["caption"].agg(" ".join)
    caption = rows["video_id"].map(joined).where(~rows["video_id"].duplicated(), "").fillna("")
    return rows.assign(caption=caption, start="", end="", query_id="")

"""Putting caption files together, by a benchmark's protocol where they are its official files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.readers import COLUMNS, DIDEMO_CHUNK_SECONDS, CaptionFile, read_caption_file

SOURCE = "captions_file"
CAPTION_COLUMNS = ["video_id", "caption", "start", "end", "query_id", SOURCE]
_SIZES = {
    "msrvtt": ("MSR-VTT full", {"train": 6513, "val": 497, "test": 2990}),
    "msvd": ("MSVD", {"train": 1200, "val": 100, "test": 670}),
}


@dataclass(frozen=True)
class Annotations:
    rows: pd.DataFrame  # every file's rows, with the file's name under SOURCE
    benchmark: dict[str, Any]  # the content of benchmark.json; empty for the user's own data
    until: float | None = None  # the seconds of each video that the annotations cover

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
                raise InputError(f"The video {id!r} is given the {name}s {one!r} and {other!r}. It can have only one.")
        return pd.DataFrame(columns, index=pd.Index(self.rows["video_id"].unique(), name="video_id")).fillna("")


def read_annotations(paths: Sequence[Path], *, join_captions: bool = False) -> Annotations:
    """`join_captions` makes each video's captions one paragraph, as DiDeMo's video retrieval does."""
    files = [read_caption_file(path) for path in dict.fromkeys(path.resolve() for path in paths)]
    if not files:
        return Annotations(pd.DataFrame(columns=[*COLUMNS, SOURCE], dtype=str), {})
    kinds, rows = {file.kind for file in files}, _together(files)
    if (rows["caption"] == "").all():
        raise InputError(f"{paths[0]} has no captions. Name their column `caption`, or add the file that has them.")
    official = kinds - {"", "list"}
    if len(official) > 1 and official != {"msrvtt", "jsfusion"}:
        raise InputError("These files belong to different benchmarks. Give each benchmark a store of its own.")
    benchmark: dict[str, Any] = {}
    until = None
    if "jsfusion" in kinds:
        rows, benchmark = _one_k_a(files)
    elif "didemo" in kinds:
        expected = rows[rows["split"] != ""].groupby("split")["video_id"].nunique().to_dict()
        benchmark = {"name": "DiDeMo videos" if join_captions else "DiDeMo moments", "expected": expected}
        until = None if join_captions else 6 * DIDEMO_CHUNK_SECONDS
    elif official:
        if kinds >= {"msrvtt", "list"}:
            raise InputError(
                "MSR-VTT's 9k and 7k lists go with the 1k-A test list; the 9k list holds test videos of the full "
                "split. Add MSRVTT_JSFUSION_test.csv, or leave the list out."
            )
        benchmark = dict(zip(("name", "expected"), _SIZES[official.pop()], strict=True))
    if benchmark and ("" in kinds or (join_captions and "didemo" not in kinds)):
        benchmark["note"] = (
            f"The captions are not {benchmark['name']}'s alone: scores do not compare with published ones."
        )
    return Annotations(_paragraphs(rows) if join_captions else rows, benchmark, until)


def _together(files: Sequence[CaptionFile]) -> pd.DataFrame:
    return pd.concat([file.rows.assign(**{SOURCE: file.path.name}) for file in files], ignore_index=True).fillna("")


def _one_k_a(files: Sequence[CaptionFile]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Test videos have JSFusion's one sentence, listed training videos all of theirs, and the others are left out."""
    lists = [file for file in files if file.kind == "list"]
    test = _together([file for file in files if file.kind == "jsfusion"])
    rows = _together(files)
    official = rows[SOURCE].isin([file.path.name for file in files if file.kind == "msrvtt"])
    if len(lists) > 1 or (not lists and (rows.loc[official, "split"] == "train").any()):
        raise InputError("MSR-VTT 1k-A needs one training list. Give MSRVTT_train.9k.csv or MSRVTT_train.7k.csv.")
    train = lists[0].rows["video_id"] if lists else pd.Series([], dtype=str)
    rows.loc[official, "split"] = ""
    rows.loc[official & rows["video_id"].isin(test["video_id"]), "caption"] = ""
    rows = rows[~official | rows["video_id"].isin(pd.concat([train, test["video_id"]]))]
    if bare := set(train) - set(rows.loc[rows["caption"] != "", "video_id"]):
        raise InputError(
            f"{len(bare)} videos of {lists[0].path.name} have no captions. "
            "Give both train_val_videodatainfo.json and test_videodatainfo.json."
        )
    if not lists:
        return rows, {"name": "MSR-VTT 1k-A", "expected": {"test": 1000}}
    name = f"MSR-VTT 1k-A ({train.nunique() // 1000}k training list)"
    return rows, {"name": name, "expected": {"train": train.nunique(), "test": 1000}}


def _paragraphs(rows: pd.DataFrame) -> pd.DataFrame:
    sentences = rows[(rows["caption"] != "") & ((rows["query_id"] == "") | ~rows.duplicated(["video_id", "query_id"]))]
    joined = sentences.groupby("video_id", sort=False)["caption"].agg(" ".join)
    caption = rows["video_id"].map(joined).where(~rows["video_id"].duplicated(), "").fillna("")
    return rows.assign(caption=caption, start="", end="", query_id="")

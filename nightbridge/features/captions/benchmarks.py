"""The usual protocols of MSR-VTT, MSVD and DiDeMo, for files that are their official ones."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.readers import SOURCE, CaptionFile, together

_SIZES = {
    "msrvtt": ("MSR-VTT full", {"train": 6513, "val": 497, "test": 2990}),
    "msvd": ("MSVD", {"train": 1200, "val": 100, "test": 670}),
}


def by_protocol(
    files: Sequence[CaptionFile], rows: pd.DataFrame, join_captions: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows that the benchmark uses, and the content of benchmark.json, which is empty for other files."""
    kinds = {file.kind for file in files}
    official = kinds - {"", "list"}
    if len({kind.replace("jsfusion", "msrvtt").partition("-")[0] for kind in official}) > 1:
        raise InputError("These files belong to different benchmarks. Give each benchmark a store of its own.")
    benchmark: dict[str, Any] = {}
    if "msrvtt-by-split" in kinds:
        tests = [file for file in files if "test" in (file.named_split, *file.rows["split"].unique())]
        if tests and all("1k" in file.path.stem.lower() or file.kind == "jsfusion" for file in tests):
            benchmark = _one_k_a_named(_counts(rows).get("train", 0))
    elif "jsfusion" in kinds:
        rows, benchmark = _one_k_a(files, rows)
    elif "didemo" in kinds:
        benchmark = {"name": "DiDeMo videos" if join_captions else "DiDeMo moments", "expected": _counts(rows)}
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
    return rows, benchmark


def _counts(rows: pd.DataFrame) -> dict[Any, int]:
    return rows[rows["split"] != ""].groupby("split")["video_id"].nunique().to_dict()


def _one_k_a(files: Sequence[CaptionFile], rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Test videos have JSFusion's one sentence, listed training videos all of theirs, and the others are left out."""
    lists = [file for file in files if file.kind == "list"]
    test = together([file for file in files if file.kind == "jsfusion"])
    official = rows[SOURCE].isin([file.source for file in files if file.kind == "msrvtt"])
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
    return rows, _one_k_a_named(train.nunique())


def _one_k_a_named(train: int) -> dict[str, Any]:
    if train < 1000:
        return {"name": "MSR-VTT 1k-A", "expected": {"test": 1000}}
    return {"name": f"MSR-VTT 1k-A ({train // 1000}k training list)", "expected": {"train": train, "test": 1000}}

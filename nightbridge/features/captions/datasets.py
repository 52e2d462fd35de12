"""What is particular to each public data set: how its files are known, and what their fields mean."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from nightbridge.features.tables import parse_seconds

DIDEMO_CHUNK_SECONDS = 5
MSVD_ID = r"[\w-]{11}_\d+_\d+"
_NO_SPANS = {"start": "", "end": "", "span": ""}  # the times are the clip's place in its source, and no moment
_YOUTUBE_ID = ("url", r"(?:.*v=)?(.*)")
_LSMDC_TIME = r"\d\d\.\d\d\.\d\d\.\d+"


@dataclass(frozen=True)
class DataSet:
    """One data set's declaration. Its files are known by all of `has`, `ids` and `info`, or by `line` or `row`."""

    name: str
    has: str = ""  # fields that its files have
    ids: str = ""  # a pattern that the first id fits
    info: str = ""  # words in the JSON file's `info`
    line: str = ""  # for text without a header: a line's pattern, whose named groups are the fields
    row: str = ""  # for a table without a header: a pattern for its cells, joined by tabs. `has` names them
    roles: Mapping[str, str] = field(default_factory=dict)  # like --columns; "" gives a role to no field
    labels: Collection[str] | None = ()  # the other fields to keep; None keeps all
    needs: Collection[str] = ()  # the fields that only `group` or `adjust` reads
    group: tuple[str, str] | None = None  # a column, and a pattern that captures the source video in it
    adjust: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    note: str = ""  # what the user is told of `adjust`
    test_file: str = ""  # a pattern in the names of test files that do not have the word `test`
    kind: str = ""  # its part in a benchmark's protocol; see benchmarks.py
    public: bool = True  # False for a shape that people's own files have too


def _seconds(cells: pd.Series) -> pd.Series:
    return cells.map(parse_seconds(cells.unique())[0]).astype(float)


def _with_times(rows: pd.DataFrame, start: pd.Series, end: pd.Series) -> pd.DataFrame:
    """Cells that gave no number stay as they were, to be reported."""
    return rows.assign(
        start=start.map(str).where(start.notna(), rows["start"]), end=end.map(str).where(end.notna(), rows["end"])
    )


def _chunks_to_seconds(rows: pd.DataFrame) -> pd.DataFrame:
    """A span names its first and its last chunk."""
    first, last = _seconds(rows["start"]), _seconds(rows["end"])
    return _with_times(rows, DIDEMO_CHUNK_SECONDS * first, DIDEMO_CHUNK_SECONDS * (last + 1))


def _frames_to_seconds(rows: pd.DataFrame) -> pd.DataFrame:
    """Times with fractions, or that all fit the video's stated duration, are seconds already."""
    end = _seconds(rows["end"])
    if (end % 1 > 0).any() or ("duration" in rows and not (end > _seconds(rows["duration"]) + 1).any()):
        return rows
    return _divided(rows, _seconds(rows["fps"]))


def _divided(rows: pd.DataFrame, per_second: pd.Series | int) -> pd.DataFrame:
    start, end = _seconds(rows["start"]) / per_second, _seconds(rows["end"]) / per_second
    unknown = start.isna() & _seconds(rows["start"]).notna()  # frames without a rate must not pass as seconds
    return _with_times(rows, start.mask(unknown, -1.0), end)


def _split_descriptions(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(caption=rows["caption"].str.split(";")).explode("caption")


def _english_clips(rows: pd.DataFrame) -> pd.DataFrame:
    """A clip's file is named for its source video and its place in that."""
    rows = rows[rows["language"].str.lower() == "english"]
    start, end = (_seconds(rows[name]).tolist() for name in ("start", "end"))
    ids = [f"{source}_{first:.0f}_{last:.0f}" for source, first, last in zip(rows["video_id"], start, end, strict=True)]
    return rows.assign(video_id=ids, start="", end="")


OWN = DataSet("", labels=None, public=False)
ID_LIST = DataSet("a list of ids", kind="list", public=False)
MSVD = DataSet("MSVD", group=("video_id", r"(.{11}).*"), kind="msvd", labels=None)
# The first that fits is taken.
DATA_SETS = (
    DataSet(
        "MSR-VTT", has="video_id caption", info="MSR-VTT", roles=_NO_SPANS, labels=["category"], needs=["url"],
        group=_YOUTUBE_ID, kind="msrvtt",
    ),
    DataSet(
        "MSR-VTT", has="video_id caption url start_time end_time", ids=r"video\d+", roles=_NO_SPANS,
        labels=["category"], needs=["url"], group=_YOUTUBE_ID, kind="msrvtt-by-split",
    ),
    DataSet("MSR-VTT's 1k-A test list", has="vid_key video_id", test_file=".", kind="jsfusion"),
    DataSet(
        "MSVD", has="videoid start end workerid language description", needs=["language"], adjust=_english_clips,
        group=("video_id", r"(.+)_\d+_\d+"), kind="msvd",
        note="Only English rows are read. Start and End are part of the clip's name, and no span.",
    ),
    DataSet("MSVD", line=rf"(?P<video_id>{MSVD_ID})\s+(?P<caption>\S.*)", group=MSVD.group, kind="msvd"),
    DataSet(
        "DiDeMo", has="video description times", roles={"span": "times", "query_id": ""}, adjust=_chunks_to_seconds,
        note="Its times are 5-second chunks.", kind="didemo",
    ),
    DataSet("VATEX", has="videoid encap", roles={"caption": "encap"} | _NO_SPANS, group=("video_id", r"(.+)_\d+_\d+")),
    DataSet("YouCook2", has="subset recipe_type annotations", labels=["recipe_type"]),
    DataSet("QVHighlights", has="qid query vid", ids=r".+_[\d.]+_[\d.]+", group=("video_id", r"(.+)_[\d.]+_[\d.]+")),
    DataSet(
        "Charades", has="id subject script descriptions", labels=["subject", "scene"], adjust=_split_descriptions
    ),
    DataSet("Charades-STA", line=r"(?P<video_id>\S+)\s+(?P<start>\S+)\s+(?P<end>[^\s#]+)\s*##(?P<caption>.*)"),
    DataSet(
        "LSMDC", row=rf"[^\t]+_{_LSMDC_TIME}-{_LSMDC_TIME}(\t{_LSMDC_TIME}){{4}}",
        has="video_id start_aligned end_aligned start_extracted end_extracted caption",
        group=("video_id", rf"(.+)_{_LSMDC_TIME}-.*"), test_file="publicte[cs]t|blindtest",
    ),
    DataSet("WebVid", has="videoid name page_dir", roles={"caption": "name"}),
    DataSet("WebVid", has="videoid name contenturl", roles={"caption": "name"}),
    DataSet("Something-Something", has="id label template", roles={"caption": "label"}, labels=["template"]),
    DataSet(
        "like TACoS", has="timestamps fps num_frames", labels=None, needs=["fps"], adjust=_frames_to_seconds,
        note="Whole-number times are frames, unless they all fit a stated duration.", public=False,
    ),
    DataSet("like ActivityNet Captions", has="duration timestamps sentences", labels=None, public=False),
    DataSet(
        "times in frames", has="start_frame end_frame fps", roles={"start": "start_frame", "end": "end_frame"},
        labels=None, needs=["fps"], adjust=lambda rows: _divided(rows, _seconds(rows["fps"])), public=False,
    ),
    DataSet(
        "times in milliseconds", has="start_ms end_ms", roles={"start": "start_ms", "end": "end_ms"}, labels=None,
        adjust=lambda rows: _divided(rows, 1000), public=False,
    ),
)  # fmt: skip


def recognise(fields: set[str], first_id: str, info: str) -> DataSet:
    """The data set whose files have these fields, or OWN. `videoid` and `video_id` are the same field."""
    spelled = {name.replace("_", ""): name for name in fields}
    for known in DATA_SETS:
        if known.line or known.row or not set(known.has.replace("_", "").split()) <= spelled.keys():
            continue
        if known.info in info and re.fullmatch(known.ids or "(?s).*", first_id):
            roles = {role: spelled.get(name.replace("_", ""), name) for role, name in known.roles.items() if name}
            return replace(known, roles={**known.roles, **roles})
    return OWN

"""People's own captions: splits by name, nested records, named columns, other formats and bad rows."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import SOURCE, read_annotations
from nightbridge.features.captions.split_names import splits_of_files
from tests.features.test_data_sets import read, rows_of, write

SPLIT_NAMES = {
    "train": "train.csv Training.csv MyTrainSet.csv trainlist01.txt vatex_training_v1.0.json test/train.csv",
    "val": "val_1.json x-v2-validation.json captions_val2017.json dev.tsv val2017/captions.csv",
    "test": "msrvtt_test_1k.json test/captions.csv Test_videos/captions.csv TEST.CSV",
    "": "contest.csv latest.csv interval.csv trains.csv training_dogs_trains.csv train_val_videos.json no_test.csv"
    " test/trainval.json test/a/captions.csv test_x0/captions.csv test_captions0/captions.csv dev/captions.csv",
}


@pytest.mark.parametrize("split", SPLIT_NAMES)
def test_the_split_in_a_name(split):
    found = {name: splits_of_files([Path("/data", name)])[0] for name in SPLIT_NAMES[split].split()}
    assert found == dict.fromkeys(found, split)


@pytest.mark.parametrize("name", ["{}ing_dogs.csv", "dogs_{}/captions.csv", "{}/notes/captions.csv"])
def test_paths_that_differ_only_in_a_split_leave_no_doubt(name):
    paths = [Path("/test_x0", name.format(split)) for split in ("train", "test")]
    assert splits_of_files([*paths, Path("/test_x0/more.csv")]) == ["train", "test", ""]


def test_files_of_one_name_keep_their_folders_splits_and_stay_apart(tmp_path):
    annotations = read(tmp_path, {"train/captions.csv": "id,text\na,x", "test/captions.csv": "id,text\nb,y"})
    assert rows_of(annotations) == ["a|x|||train|", "b|y|||test|"]
    assert annotations.captions[SOURCE].nunique() == 2


def test_a_column_or_a_list_wins_over_the_name(tmp_path):
    files = {"train.csv": "id,text,split\na,x,test\na,y,\nb,z,\nc,w,", "val_ids.json": ["c"]}
    assert rows_of(read(tmp_path, files)) == ["a|x|||test|", "a|y|||test|", "b|z|||train|", "c|w|||val|"]


def test_a_video_in_two_splits_never_trains(tmp_path):
    with pytest.raises(InputError, match=r"'train' and 'test', by .*train.csv and .*test.csv"):
        read(tmp_path, {"train.csv": "id,text\n0,x", "test.csv": "id,text\n0,y"})
    many = "id,text\n" + "".join(f"{number},x\n" for number in range(40))
    annotations = read(tmp_path, {"train.csv": many, "test.csv": "id,text\n0,y"})
    assert annotations.videos()["split"].tolist() == ["test"] + ["train"] * 39
    assert "in the files of two splits" in "\n".join(annotations.describe())


PLAIN = ["a|x||||", "a|y||||", "b|z||||"]
TIMED = ["a|x|65|70.5||", "a|y|3600|3601||"]
SPLIT = ["a|x|||train|", "b|z|||test|"]
RECORDS = [{"video": "a", "text": "x"}, {"video": "a", "text": "y"}, {"video": "b", "text": "z"}]
STEPS = [{"id": 0, "start": 65, "end": 70.5, "text": "x"}, {"id": 1, "start": 3600, "end": 3601, "text": "y"}]
FORMS = {
    "coco.json": (
        {
            "images": [{"id": 2, "file_name": "1"}, {"id": 1, "file_name": "2"}],
            "annotations": [{"id": 1, "image_id": 2, "caption": "x"}, {"id": 2, "image_id": 1, "caption": "y"}],
            "licenses": [{"id": 1, "name": "none"}],
        },
        ["1|x||||", "2|y||||"],
    ),
    "pointers.json": (
        {"videos": [{"id": 7, "path": "a", "split": "val"}], "captions": [{"video_id": 7, "caption": "x"}]},
        ["a|x|||val|"],
    ),
    "numbered.csv": ("id,caption,caption_2,caption_3\na,x,,y\nb,z,,", PLAIN),
    "only_numbered.csv": ("id,Sentence 1,Sentence 2\na,x,y\nb,,z", PLAIN),
    "numbered.json": ([{"id": "a", "caption": "x", "caption2": "y"}, {"id": "b", "caption": "z"}], PLAIN),
    "listed.csv": ("id,caption\na,\"['x', 'y']\"\nb,['z']", PLAIN),
    "wrapped.json": ({"version": 2, "results": RECORDS}, PLAIN),
    "by_column.json": (pd.DataFrame(RECORDS).to_json(), PLAIN),
    "deep.json": ({"data": {"videos": [{"id": "a", "scenes": [{"shots": STEPS}]}]}}, TIMED),
    "one_video.json": ({"video_id": "a", "annotations": STEPS}, TIMED),
    "segments.json": ({"a": {"segments": STEPS}}, TIMED),
    "parallel.json": ({"a": {"start": [65, 3600], "end": [70.5, 3601], "text": ["x", "y"]}}, TIMED),
    "clock.csv": ('id,text,start,end\na,x,00:01:05,1:10.5\na,y,1:00:00,"01:00:01,000"', TIMED),
    "thousands.csv": ('id,text,Start (s),End (s)\na,x,65,70.5\na,y,"3,600.0",3 601.00', TIMED),
    "titled.json": ({"videos": [{"id": "a", "name": "Trip"}], "captions": [{"video_id": "a", "text": "x"}]}, PLAIN[:1]),
    "frames.csv": ("id,text,start_frame,end_frame,fps\na,x,650,705,10\na,y,7200,7202,2", TIMED),
    "ms.csv": ("id,text,start_ms,end_ms\na,x,65000,70500\na,y,3600000,3601000", TIMED),
    "by_split.json": ({"train": RECORDS[:1], "test": RECORDS[2:]}, SPLIT),
    "by_split_and_id.json": ({"train": {"a": ["x"]}, "test": {"b": ["z"]}}, SPLIT),
    "a_locomotive.json": ({"train": ["x"], "data": {"caption": "y"}}, ["train|x||||", "data|y||||"]),
    "more_locomotives.json": ({"train": RECORDS[:1], "b": RECORDS[2:]}, ["train|x||||", "b|z||||"]),
    "paragraph.json": (
        [{"id": "a", "caption": "x", "sentences": ["p", "q"], "timestamps": [[0, 1], [1, 2]]}],
        PLAIN[:1],
    ),
    "line_breaks.csv": ('id,text\na,"one, two\nthen, three"\nb,z', ["a|one, two then, three||||", "b|z||||"]),
    "a.en.srt": (
        "\ufeff1\r\n00:01:05,000 --> 00:01:10,500\r\n{\\an8}<i>x</i>\r\n\r\n"
        "2\r\n01:00:00,000 --> 01:00:01,000\r\ny\r\n",
        TIMED,
    ),
    "a.vtt": (
        "WEBVTT\n\nfirst\n01:05.000 --> 01:10.500 align:start\n<v Bo>x\n\nNOTE no caption\n\n"
        "second\n01:00:00.000 --> 01:00:01.000\n<01:00:00.500><c>y</c>\n",
        TIMED,
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_its_rows(tmp_path, name):
    content, expected = FORMS[name]
    assert rows_of(read(tmp_path, {name: content})) == expected


def test_a_folder_of_subtitles_takes_splits_from_folders_only(tmp_path):
    cue = "1\n00:00:01,000 --> 00:00:02,000\nfish & chips,\n2 < 3\n"
    write(tmp_path, {"train.srt": cue, "test/b.srt": cue, "silent.srt": ""})
    assert rows_of(read_annotations([tmp_path])) == [
        "test/b|fish & chips, 2 < 3|1|2|test|",
        "train|fish & chips, 2 < 3|1|2||",
    ]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", "Title\nYT key,Words,caption,Fold\na,x,no,train\nb,z,no,test", "id=YT key, caption=words,split=Fold"),
        ("a.tsv", "train\ta\tx\ntest\tb\tz", "id=2,caption=3,split=1"),
        (
            "a.json",
            [
                {"key": id, "description": "no", "meta": {"fold": split}, "events": [{"label": caption}]}
                for id, caption, split in [("a", "x", "train"), ("b", "z", "test")]
            ],
            {"id": "key", "caption": "events.label", "split": "fold"},
        ),
    ],
)
def test_columns_name_the_fields_of_anything(tmp_path, name, content, columns):
    assert rows_of(read(tmp_path, {name: content}, columns=columns)) == SPLIT


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.csv", "My list\nYT key;Words\na;x", None, "fields are: YT key, Words.*--columns"),
        ("a.json", [{"key": "a", "text": "x"}], None, "fields are: key, text.*--columns"),
        ("a.json", [{"id": "a", "events": [{"label": "x"}]}], None, "fields are: id, events, events.label"),
        ("a.csv", "id,text\na,x", "caption=txet", "no field 'txet'. Its fields are: id, text"),
        ("a.csv", "id,text\na,x", "words=text", "The roles are id, caption"),
        ("a.csv", "id,text\na,x", "id=text,caption=text", "twice"),
        ("a.csv", 'id,text\na,"x\nb,y\nc,a nail of 5"', None, "line 2: a cell that starts with a double quote"),
        ("a.json", {"images": [{"id": 1, "file": "a"}], "annotations": [{"image_id": 2, "text": "x"}]}, None, "empty"),
        ("a.json", '{"id": "a", "in": ' * 30 + "{}" + "}" * 30, None, "the limit is 20 levels"),
        ("a.csv", "id;text;start;end\na;x;1.200,5;2000\na;y;1.300;2000", None, "'1.300' could mean"),
        ("a.csv", "id;text;start;end\na;x;1,200.5;2000\na;y;1,300;2000", None, "'1,300' could mean"),
        ("a.srt", "no cues", None, "not valid SRT"),
        ("a.xlsx", "id,text", None, "as a workbook"),
        ("a.parquet", "id,text", None, "as Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_cause_and_the_fields(tmp_path, name, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {name: content}, columns=columns)


def test_a_workbook_is_read_sheet_by_sheet(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Made in May"])
    for name, row in [("Train", [7, "x", datetime.time(0, 1, 5), 70.5]), ("Test", ["007", "NA", 0, 1])]:
        sheet = book.create_sheet(name)
        for cells in (["Captions"], [], ["Video", "Text", "Start", "End"], row):
            sheet.append(cells)
    book.save(tmp_path / "a.xlsx")
    annotations = read_annotations([tmp_path / "a.xlsx"])
    assert rows_of(annotations) == ["7|x|65|70.5|train|", "007|NA|0|1|test|"]
    assert "are ignored: Sheet." in "\n".join(annotations.describe())


def test_parquet_holds_lists_and_nested_records(tmp_path):
    pd.DataFrame({"id": [2**60 + 1, 7], "text": [["x", "y"], None]}).to_parquet(
        tmp_path / "test-00000-of-00001.parquet"
    )
    pd.DataFrame({"video": ["a"], "steps": [STEPS]}).set_index("video").to_parquet(tmp_path / "z.parquet")
    expected = [f"{2**60 + 1}|{caption}|||test|" for caption in "xy"] + TIMED
    assert rows_of(read_annotations(sorted(tmp_path.iterdir()))) == expected


def test_a_few_bad_rows_are_counted_and_listed(tmp_path):
    good = [f"v{number},fine,0,1" for number in range(100)]
    bad = ['a,"stray,0,1', "b,one, two,0,1", ",no id,0,1", "c,x,5,2", "d,x,soon,2"]
    annotations = read(tmp_path, {"test.csv": "\n".join(["id,text,start,end", *bad, *good])})
    said = "\n".join(annotations.describe())
    assert annotations.captions["video_id"].tolist() == [f"v{number}" for number in range(100)]
    assert "5 bad rows" in said and all(f"line {line}: " in said for line in range(2, 7))
    assert annotations.videos().loc["c", "split"] == "test"
    with pytest.raises(InputError, match="5 of its 15 rows"):
        read(tmp_path, {"a.csv": "\n".join(["id,text,start,end", *bad, *good[:10]])})


def test_a_broken_line_does_not_refuse_json_lines(tmp_path):
    lines = [json.dumps({"id": number, "text": "x"}) for number in range(50)]
    annotations = read(tmp_path, {"a.jsonl": "\n".join(['{"id": "cut', *lines])})
    assert len(annotations.captions) == 50
    assert "line 1: this is not valid JSON" in "\n".join(annotations.describe())


def test_what_was_understood_is_said_and_stays_text(tmp_path):
    record = {"clip": "a", "text": "x\x1b[2J", "mood\ud800": "calm", "boxes\x1b": [1]}
    assert read(tmp_path, {"val.json": [record]}).describe()[1:] == [
        "  used: clip as video_id, text as caption, its name as split val",
        "  labels, if a video has one value: mood\\ud800",
        "  ignored: boxes\\x1b",
        "val: 1 video, 1 caption",
        "  a: x\\x1b[2J",
    ]


WORDS = st.sampled_from(
    ["id", "video", "caption", "sentences", "timestamps", "start", "end", "videos", "images", "image_id", "train", "a"]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 3) | WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner)
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(VALUES)
def test_any_json_is_read_or_refused_clearly(tmp_path_factory, content):
    try:
        annotations = read(tmp_path_factory.getbasetemp(), {"any.json": json.dumps(content)})
        assert annotations.describe() and (annotations.videos().index != "").all()
    except InputError as error:
        assert "any.json" in str(error)

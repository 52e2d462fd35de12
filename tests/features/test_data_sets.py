"""Each public data set, on made-up files of its shape."""

import json

import pytest

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import read_annotations

SOURCE = "Zx_9-qqqqqq"
TIMES = "\t".join(["01.10.00.500", "01.10.03.000"] * 2)
MOVIE_CLIP = "7007_A_Quiet_Port_01.10.00.500-01.10.03.000"


def write(folder, files):
    """Text as it is, and anything else as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return [folder / name for name in files]


def read(folder, files, **options):
    return read_annotations(write(folder, files), **options)


def rows_of(annotations):
    """Each caption as `id|caption|start|end|split|group`."""
    rows = annotations.captions.join(annotations.videos()[["split", "group"]], on="video_id")
    return ["|".join(row) for row in rows[["video_id", "caption", "start", "end", "split", "group"]].to_numpy()]


def hub_clip(number, caption):
    url = f"https://example.invalid/watch?v={SOURCE}{number}"
    times = {"start time": 90.5, "end time": 101.0}
    return {"video_id": f"video{number}", "caption": caption, "category": 4, "url": url, "id": number} | times


def query(number, start, windows):
    vid = f"{SOURCE}_{start}.0_{start + 150}.0"
    return json.dumps({"qid": number, "query": f"q{number}", "duration": 150, "vid": vid, "relevant_windows": windows})


def recipe(subset, sentence):
    steps = [{"segment": [4, 9], "id": 0, "sentence": sentence}, {"segment": [9, 30], "id": 1, "sentence": "stir"}]
    return {"duration": 60.5, "subset": subset, "recipe_type": "101", "annotations": steps, "video_url": "u"}


DATA_SETS = {
    "like ActivityNet Captions": (
        {
            "train.json": {"v_1": {"duration": 9, "timestamps": [[0, 2.5], [3, 3]], "sentences": ["up", " down"]}},
            "val_1.json": {"v_2": {"duration": 9, "timestamps": [[1, 4]], "sentences": [" over"]}},
        },
        ["v_1|up|0|2.5|train|", "v_2|over|1|4|val|"],
    ),
    "MSR-VTT": (
        {"msrvtt_train_7k.json": [hub_clip(5, ["one", "two"])], "msrvtt_test_1k.json": [hub_clip(6, "three")]},
        [f"video5|one|||train|{SOURCE}5", f"video5|two|||train|{SOURCE}5", f"video6|three|||test|{SOURCE}6"],
    ),
    "QVHighlights": (
        {"highlight_train_release.jsonl": query(1, 60, [[2, 6], [20, 24]]) + "\n" + query(2, 210, [[0, 8]])},
        [
            f"{SOURCE}_60.0_210.0|q1|2|6|train|{SOURCE}",
            f"{SOURCE}_60.0_210.0|q1|20|24|train|{SOURCE}",
            f"{SOURCE}_210.0_360.0|q2|0|8|train|{SOURCE}",
        ],
    ),
    "like TACoS": (
        {
            "test.json": {
                "s9-d9.avi": {"timestamps": [[147, 294]], "sentences": ["cut"], "fps": 29.4, "num_frames": 9e3}
            }
        },
        ["s9-d9.avi|cut|5|10|test|"],
    ),
    "Charades": (
        {"Charades_v1_train.csv": 'id,subject,script,descriptions,length\n0E123,S1,act,"sits, up;waves;",9\n'},
        ["0E123|sits, up|||train|", "0E123|waves|||train|"],
    ),
    "Charades-STA": (
        {"charades_sta_train.txt": "0E123 0.0 6.5##person sits, video on.\n0E123 7 9##person waves.\n"},
        ["0E123|person sits, video on.|0|6.5|train|", "0E123|person waves.|7|9|train|"],
    ),
    "CSV, MSVD": (
        {
            "corpus.csv": "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\n\n"
            f"{SOURCE},3,8,1,clean,9,English,a hen\n{SOURCE},3,8,2,clean,9,French,une poule\n"
            f"{SOURCE},20.0,31.0,2,clean,9,English,an egg\n{SOURCE},3,8,2,clean,9,English,\n"
        },
        [f"{SOURCE}_3_8|a hen||||{SOURCE}", f"{SOURCE}_20_31|an egg||||{SOURCE}"],
    ),
    "text, MSVD": (
        {"all.txt": f"# a video, then a sentence\n\n{SOURCE}_3_8 a hen, pecking\n", "test_list.txt": f"{SOURCE}_3_8"},
        [f"{SOURCE}_3_8|a hen, pecking|||test|{SOURCE}"],
    ),
    "LSMDC": (
        {"LSMDC16_challenge_1000_publictect.csv": f'{MOVIE_CLIP}\t{TIMES}\t"Go," SOMEONE mouths.\n'},
        [f'{MOVIE_CLIP}|"Go," SOMEONE mouths.|||test|7007_A_Quiet_Port'],
    ),
    "WebVid": (
        {"results_10M_train.csv": 'videoid,contentUrl,duration,page_dir,name\n31,u,PT00H00M09S,01_50,"Rain, 4k"\n'},
        ["31|Rain, 4k|||train|"],
    ),
    "Something-Something": (
        {
            "validation.json": [{"id": "8", "label": "lifting a pen", "template": "Lifting [it]", "placeholders": []}],
            "test.json": [{"id": "9"}],
        },
        ["8|lifting a pen|||val|"],
    ),
    "VATEX": (
        {"vatex_training_v1.0.json": [{"videoID": f"{SOURCE}_000010_000020", "enCap": ["a", "b"], "chCap": ["狗"]}]},
        [f"{SOURCE}_000010_000020|{caption}|||train|{SOURCE}" for caption in "ab"],
    ),
    "YouCook2": (
        {
            "youcookii_annotations_trainval.json": {
                "database": {"y1": recipe("training", "chop"), "y2": recipe("validation", "fry")}
            }
        },
        ["y1|chop|4|9|train|", "y1|stir|9|30|train|", "y2|fry|4|9|val|", "y2|stir|9|30|val|"],
    ),
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_a_data_set_gives_its_captions_spans_splits_and_groups(tmp_path, name):
    files, expected = DATA_SETS[name]
    annotations = read(tmp_path, files)
    assert rows_of(annotations) == expected
    assert f"{name})" in annotations.describe()[0]
    assert annotations.named_only is not name.startswith("like")


def test_the_windows_of_one_query_stay_one_query(tmp_path):
    assert read(tmp_path, DATA_SETS["QVHighlights"][0]).captions["query_id"].tolist() == ["1", "1", "2"]


def test_an_empty_span_is_counted_and_reported(tmp_path):
    said = "\n".join(read(tmp_path, DATA_SETS["like ActivityNet Captions"][0]).describe())
    assert "1 bad row left out:\n    entry 1: the span is empty" in said


def test_columns_choose_another_language(tmp_path):
    assert read(tmp_path, DATA_SETS["VATEX"][0], columns="caption=chCap").captions["caption"].tolist() == ["狗"]


@pytest.mark.parametrize(
    ("span", "more", "expected"),
    [([30, 90.5], {}, "30|90.5"), ([30, 90], {"duration": 100}, "30|90"), ([30, 900], {"duration": 100}, "1|30")],
)
def test_times_beside_a_frame_rate_are_frames_only_if_they_look_it(tmp_path, span, more, expected):
    video = {"timestamps": [span], "sentences": ["x"], "fps": 30, "num_frames": 3000} | more
    assert rows_of(read(tmp_path, {"a.json": {"v": video}})) == [f"v|x|{expected}||"]


def test_frames_without_a_rate_never_pass_as_seconds(tmp_path):
    with pytest.raises(InputError, match="line 2"):
        read(tmp_path, {"a.csv": "id,caption,start_frame,end_frame,fps\nv,x,30,60,\n"})


@pytest.mark.parametrize("name", ["LSMDC", "Charades-STA"])
def test_a_title_above_a_file_without_a_header_changes_nothing(tmp_path, name):
    files, expected = DATA_SETS[name]
    assert rows_of(read(tmp_path, {file: f"From the lab\n\n{text}" for file, text in files.items()})) == expected


def test_lsmdc_as_a_spreadsheet_saves_it(tmp_path):
    line = ",".join(f'"{cell}"' for cell in [MOVIE_CLIP, *TIMES.split(), "Rain, wind.", "checked"])
    assert read(tmp_path, {"a.csv": line}).captions["caption"].tolist() == ["Rain, wind."]


def test_half_an_emoji_is_spelled_out(tmp_path):
    files = {"a.json": [{"videoID": "\ud83d_1_2", "enCap": ["cut \ud83d"]}]}
    assert rows_of(read(tmp_path, files)) == ["\\ud83d_1_2|cut \\ud83d||||\\ud83d"]

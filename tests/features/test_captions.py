import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import read_annotations
from nightbridge.features.captions.checks import clean
from nightbridge.features.tables import numbers, read_table, table_bytes
from nightbridge.features.video_files import match_ids

PAIRS = [["007", "a spy, running"], ["NA", "crème brûlée"], ["NA", "null"]]
RECORDS = [{"video_id": id, "caption": caption} for id, caption in PAIRS]
FORMS = {
    "plain.csv": 'video_id,caption\n007,"a spy, running"\nNA,crème brûlée\nNA,null\n',
    "excel.csv": "\ufeffVideo ID;Caption;;\r\n007;a spy, running;;\r\n;;;\r\nNA;crème brûlée;;\r\nNA;null;;\r\n",
    "typed.csv": 'My captions\n\nText, File name\n"a spy, running", 007 \n\ncrème brûlée, NA\nnull, NA',
    "pasted.csv": '```csv\nvideo_id,caption\n007,"a spy, running"\nNA,crème brûlée\nNA,null\n```\n',
    "tabs.tsv": "video\tsentence\n007\ta spy, running\nNA\tcrème brûlée\nNA\tnull\n",
    "records.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"info": {}, "annotations": RECORDS}),
    "mapping.json": json.dumps({"007": "a spy, running", "NA": ["crème brûlée", "null"]}),
    "lists.json": json.dumps(
        [{"ID": "007", "Captions": [PAIRS[0][1]]}, {"id": "NA", "text": ["crème brûlée", "null"]}]
    ),
    "lines.jsonl": "\ufeff" + "\n\n".join(map(json.dumps, RECORDS)),
}


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_the_same(tmp_path, name):
    read = read_annotations([written(tmp_path, name, FORMS[name])])
    assert read.rows[["video_id", "caption"]].to_numpy().tolist() == PAIRS


def test_an_accent_is_one_value_however_it_is_stored(tmp_path):
    path = written(tmp_path, "videos.csv", "video_id,group\na,caf\u00e9\nb,cafe\u0301\n")
    assert read_table(path, ["video_id"])["group"].nunique() == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "it is empty"),
        ("a.csv", "a,b\n1,2\n", "no header row"),
        ("a.csv", "video_id,words\n1,a dog\n", "has no captions"),
        ("a.csv", "video_id,caption\n1,a dog, running\n", "line 2: 3 fields"),
        ("a.csv", 'video_id,caption\n1,"a dog\n2,a cat\n', "line 2"),
        ("a.csv", "video_id,caption\n,a dog\n", "line 2: the video_id is empty"),
        ("a.csv", "video_id,caption\n1,café\n".encode("cp1252"), "line 2"),
        ("a.csv", "video_id,caption,split\n1,a,holdout\n", "Use train, val or test"),
        ("a.csv", "video_id,caption,split\n1,a,train\n1,b,test\n", "'train' and 'test'"),
        ("a.csv", "video_id,caption,start,end\n1,a,5,2\n", "a later end"),
        ("a.csv", "video_id,caption\n1," + "a" * 10_001, "longer than"),
        ("a.json", '[{"video_id": 1,', "not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[1, 2]", "list of objects"),
        ("a.json", '[{"caption": "a"}]', "entry 1"),
        ("a.json", '{"a": [["b"]]}', "entry 1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_annotations([written(tmp_path, name, content)]).videos()


@given(st.lists(st.text(st.characters() | st.sampled_from("'\"=-@ ,;\t\n")).map(clean), min_size=1))
def test_cleaned_text_reads_back_from_a_table(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(table_bytes(pd.DataFrame({"video_id": "a", "caption": texts})))
    assert read_table(path, ["video_id", "caption"])["caption"].tolist() == texts


def test_a_decimal_comma_is_read_unless_it_could_mark_thousands(tmp_path):
    path = written(tmp_path, "a.csv", "video_id;start;end\na;1,5;1,500\n")
    table = read_table(path, ["video_id"])
    assert numbers(table, "start", path).tolist() == [1.5]
    with pytest.raises(InputError, match="could mean"):
        numbers(table, "end", path)


def test_ids_match_with_or_without_extension_folder_and_case():
    ids = ["007", "7", "v1.2", "cats/1", "dogs/1", "dogs/2"]
    names = {"007.MP4": "007", "7": "7", "V1.2": "v1.2", "data\\cats\\1.mov": "cats/1", "2": "dogs/2"}
    assert match_ids([*names, "cats/2", "07"], ids) == names
    with pytest.raises(InputError, match="could mean"):
        match_ids(["1"], ids)


def summary(annotations):
    split = annotations.videos()["split"]
    return split.value_counts().to_dict(), annotations.captions["video_id"].map(split).value_counts().to_dict()


def test_msrvtt_protocols(data):
    official = sorted((data / "msrvtt").glob("*.json"))
    jsfusion, seven, nine = sorted((data / "msrvtt").glob("*.csv"))
    full = read_annotations(official)
    assert summary(full)[0] == full.benchmark["expected"] == {"train": 6513, "val": 497, "test": 2990}
    assert full.videos().loc["video7020"].to_dict() == {"split": "test", "category": "10", "group": "4KRMJNBjrEs"}
    assert set(full.captions["start"]) == {""}
    for listed, count in ((nine, 9000), (seven, 7010)):
        one_k = read_annotations([listed, jsfusion, *official])
        assert summary(one_k) == ({"train": count, "test": 1000}, {"train": 20 * count, "test": 1000})
    with pytest.raises(InputError, match="holds test videos"):
        read_annotations([official[0], nine])


def test_msvd_protocol(data):
    msvd = read_annotations([data / "msvd" / "captions_msvd.json", *(data / "msvd").glob("*.txt")])
    assert summary(msvd)[0] == msvd.benchmark["expected"] == {"train": 1200, "val": 100, "test": 670}
    assert msvd.videos().loc["-4wsuPCjDBc_5_15", "group"] == "-4wsuPCjDBc"


def test_didemo_moments_and_paragraphs(data):
    path = data / "didemo" / "val_data.json"
    records = json.loads(path.read_text())
    moments = read_annotations([path]).captions
    assert moments["query_id"].nunique() == len(records)
    assert moments[["start", "end"]][:4].to_numpy().tolist() == [["5", "10"]] * 3 + [["0", "5"]]
    joined = read_annotations([path], join_captions=True)
    own = [record["description"] for record in records if record["video"] == records[0]["video"]]
    assert joined.captions["caption"].iloc[0] == " ".join(" ".join(own).split())
    assert summary(joined)[1] == joined.benchmark["expected"] == {"val": len({record["video"] for record in records})}

"""The whole audit, with both real architectures at toy size."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge import extract
from nightbridge.audit import audit
from nightbridge.audit.cache import PAIR, SCRAMBLED, ProbeCache, frame_order
from nightbridge.audit.probing import cross_validation
from nightbridge.audit.scenes import backwards, probe_scenes, source_of
from nightbridge.db.run_folder import RunFolder
from nightbridge.features.shapes import COLOURS, DIRECTIONS, describe, make_scenes, render
from tests.features.conftest import tiny  # noqa: F401
from tests.features.videos import write_video
from tests.model.conftest import search
from tests.tools import nightbridge, sql


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny):  # noqa: F811
    """60 videos, their store, a run and its model. The splits are 30, 20 and 10."""
    home, rows = tmp_path_factory.mktemp("audit"), []
    for number, scene in enumerate(make_scenes(60)):
        write_video(home / "videos" / f"v{number:02}.mkv", render(scene, 4, 36))
        rows += [{"video_id": f"v{number:02}", "caption": text, **scene.labels()} for text in describe(scene, 2)]
    pd.DataFrame(rows).assign(split=np.repeat(["train", "val", "test"], [60, 40, 20])).to_csv(home / "captions.csv")
    extract(home / "videos", home / "store", home / "captions.csv", **tiny)
    nightbridge("export", search(home, home / "store", thresholds={"t2v_r1": 0.3}), "-o", home / "model")
    return home


@pytest.fixture
def model(home, tmp_path):
    return shutil.copytree(home / "model", tmp_path / "model")


@pytest.fixture
def flags(home):
    return ["--store", home / "store", "--cache", home / "cache", "--clips", 12, "--label", "colour"]


def test_the_result_reaches_the_card_and_the_cache_spares_the_encoders(model, flags, tmp_path):
    flags += ["--cache", tmp_path / "cache", "--format", "json"]
    first = nightbridge("audit", model, *flags)
    assert "Encoding 48 copies" in first.stderr
    result, card = first.json(), (model / "README.md").read_text()
    found = result["figures"]["rendered"]
    assert list(found["labels"]) == ["direction", "speed", "event order", "arrow of time"]
    assert list(found["moved"]) == ["reversed", "shuffled", "frozen"]
    assert all(sentence in card for sentence in result["sentences"]) and "Not audited" not in card
    for name in ("event order", "arrow of time"):
        assert found["labels"][name]["accuracy"]["mean CLIP frame"]["value"] == 0.5
        assert found["labels"][name]["choice"]["mean CLIP frame"]["value"] == 0.5

    again = nightbridge("audit", model, *flags)
    assert "Encoding" not in again.stderr and again.json() == result
    next((tmp_path / "cache").glob("*/*-reversed.npz")).write_bytes(b"PK\x03\x04 cut short")
    assert nightbridge("audit", model, *flags).json() == result


def test_a_run_records_its_audit_for_the_report_and_later_exports(home, model, flags, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    with RunFolder(run).locked():
        assert "not in its report" in nightbridge("audit", model, "--run", run, *flags, "--no-rendered").stderr
    assert sql(run, "SELECT * FROM audits") == []
    nightbridge("audit", model, "--run", run, *flags, "--no-rendered")
    assert "Arrow of time" in nightbridge("audit", run, *flags).stdout
    ((stored,),) = sql(run, "SELECT result FROM audits")
    nightbridge("export", run, "-o", tmp_path / "later")
    for page in (run / "report.html", tmp_path / "later" / "README.md"):
        assert json.loads(stored)["sentences"][0] in page.read_text()

    sql(run, "UPDATE study SET created_at = '2000-01-01'")
    assert "not exported from" in nightbridge("audit", model, "--run", run, *flags, status=2).stderr


def test_own_videos_leave_out_training_and_test_and_skip_broken_files(home, model, tmp_path):
    videos = shutil.copytree(home / "videos", tmp_path / "videos")
    (videos / "broken.mp4").write_bytes(b"no video")
    found = audit(model, videos=videos, store=home / "store", rendered=False, cache=home / "cache").figures["videos"]
    assert (found["clips"], found["left_out"]) == (20, 40)
    arrow = found["labels"]["arrow of time"]
    assert arrow["accuracy"]["mean CLIP frame"]["value"] == arrow["choice"]["mean CLIP frame"]["value"] == 0.5


def test_labels_never_read_the_test_split_and_may_have_gaps(home, model, tmp_path):
    store = shutil.copytree(home / "store", tmp_path / "store")
    for path in store.glob("vjepa2*.npy"):
        np.load(path, mmap_mode="r+")[50:] = np.nan
    table = pd.read_csv(store / "videos.csv").drop(columns="split")
    table["noise"] = np.random.default_rng(0).choice(["a", "b"], 60)
    table["partly"] = table["colour"].mask(table.index.isin(range(30, 35)))
    table.to_csv(store / "videos.csv", index=False)
    result = audit(model, store=store, labels=["Colour", "noise", "partly"], rendered=False)
    found = result.figures["store"]["labels"]
    assert [reading["held_out"] for reading in found.values()] == [20, 20, 15]
    assert found["noise"]["retention"] is None
    assert any(sentence.startswith("Noise: the tokens do not clearly hold it") for sentence in result.sentences)


def test_renamed_training_and_test_videos_are_not_held_out(home, model, tmp_path):
    store = shutil.copytree(home / "store", tmp_path / "store", ignore=shutil.ignore_patterns(".index"))
    renamed = {f"v{number:02}": f"other{number}" for number in (*range(8), *range(50, 60))}
    for table in (store / "videos.csv", store / "captions.csv"):
        rows = pd.read_csv(table).drop(columns="split", errors="ignore")
        rows.replace({"video_id": renamed}).to_csv(table, index=False)
    found = audit(model, store=store, labels=["colour"], rendered=False).figures["store"]["labels"]
    assert found["colour"]["held_out"] == 20


def test_bad_input_is_refused_before_any_encoding(home, model, tmp_path):
    store = ["--store", home / "store"]
    for words, cause in (
        (["--no-rendered"], "nothing to audit"),
        (["--clips", 3], "from 12"),
        (["--label", "colour"], "--store"),
        ([*store, "--label", "mood"], "Label columns there: direction"),
        ([*store, "--videos", home / "videos" / "v40.mkv"], "needs 10"),
        (["--trial", 1], "not a run folder"),
        ([], "outside its folder"),
    ):
        assert cause in nightbridge("audit", model, "--cache", tmp_path / "cache", *words, status=2).stderr
    assert not (tmp_path / "cache").exists()


def test_copies_are_encoded_again_from_their_frames(home):
    encoders = json.loads((home / "model" / "encoders.json").read_text())
    cache, source = (
        ProbeCache(encoders, ["vjepa2_layer03"], home / "cache"),
        source_of(probe_scenes(1)[0], encoders["vjepa2"]),
    )
    tokens = {copy: arrays["vjepa2_layer03"] for copy, arrays in cache.copies(source, PAIR).items()}
    direct = cache.encoder("vjepa2_layer03").encode_frames([source.frames()[::-1]])["vjepa2_layer03"][0]
    assert np.array_equal(tokens["reversed"], direct)
    assert not np.allclose(tokens["reversed"], tokens["forward"][::-1], atol=1e-2)


def test_a_reversed_scene_shows_what_its_labels_say():
    for scene in probe_scenes(8):
        for shown, frames in ((scene, render(scene, 4, 96)), (backwards(scene), render(scene, 4, 96)[::-1])):
            first, last = (np.argwhere((frame == COLOURS[scene.colour]).all(-1)) for frame in frames[[0, -1]])
            assert (last.mean(0) - first.mean(0))[::-1] @ DIRECTIONS[shown.direction] > 5
            assert (len(last) > len(first)) == (shown.growth == "growing")


@given(st.integers(1, 32), st.text("0123456789abcdef", min_size=1))
def test_a_copy_reorders_the_frames_that_clip_saw(pairs, key):
    for copy in (*PAIR, SCRAMBLED[0]):
        order = frame_order(copy, 2 * pairs, key)
        assert sorted(order) == list(range(2 * pairs)) and sorted(order[::2] // 2) == list(range(pairs))


@given(st.lists(st.integers(0, 30), min_size=2, unique=True))
def test_a_clip_and_its_reverse_stay_in_one_fold(clips):
    groups = np.repeat(clips, 2)
    splits = cross_validation(groups)
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(len(groups)))
    assert all(set(groups[fitted]).isdisjoint(groups[held]) for fitted, held in splits)

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from nightbridge.evaluation.ledger import Ledger
from nightbridge.evaluation.marks import marks_of
from nightbridge.features.store import TEXT, open_store
from tests.tools import make_store, nightbridge
from tests.verdict.conftest import search, verdict

OLD = Path(__file__).parents[1] / "fixtures" / "0.1.0"


def test_a_new_run_on_a_copy_with_other_splits_and_thresholds_carries_the_count_on(searched, run, tmp_path, state):
    assert verdict(run)["openings"] == 1
    store, second = shutil.copytree(searched / "store", tmp_path / "copy"), tmp_path / "second"
    search(store, second, thresholds={"t2v_r5": "30%"}, splits="random", refit=False)
    result = verdict(second)
    assert result["openings"] == 2 and any("outside this run" in note for note in result["notes"])
    shutil.rmtree(store)
    nightbridge("export", run, "-o", tmp_path / "model")
    assert "opened 2 times" in (tmp_path / "model" / "README.md").read_text()
    assert nightbridge("status", run, "--format", "json").json()["test_openings"] == 2
    kept = b"".join(path.read_bytes() for path in (state / "openings").iterdir())
    assert kept and b"v000" not in kept and b"caption" not in kept


def test_videos_are_known_by_their_content(searched, tmp_path):
    store, ledger, rng = open_store(searched / "store"), Ledger(), np.random.default_rng(0)
    opened = store.take(np.arange(30))
    ledger.open(marks_of(opened))
    renamed = replace(opened, videos=opened.videos.assign(video_id=[f"new{n}" for n in range(30)]))
    noisy = {name: array + 1e-3 * rng.normal(size=array.shape) for name, array in store.arrays.items()}
    same = {
        "reordered": store.take(np.arange(30)[::-1]),
        "overlapping": store.take(np.arange(29, 90)),
        "renamed, with new captions": replace(renamed, captions=opened.captions.assign(caption="other words")),
        "another layer": replace(opened, arrays={TEXT: store.arrays[TEXT], "other": rng.normal(size=(150, 1, 8))}),
        "renamed and encoded again": replace(renamed, arrays=noisy),
    }
    assert {name: len(ledger.openings(marks_of(videos))) for name, videos in same.items()} == dict.fromkeys(same, 1)
    assert not ledger.openings(marks_of(store.take(np.arange(30, 150))))
    assert not ledger.openings(marks_of(open_store(make_store(tmp_path / "named alike", seed=1))))


def test_openings_at_the_same_time_are_all_counted():
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda _: Ledger().open(np.array([7], np.uint64))[1], range(8))
    assert sorted(counts) == list(range(1, 9))


def test_an_old_runs_opening_counts_once_for_all_its_copies(tmp_path):
    copies = [shutil.copytree(OLD / "run", tmp_path / name) for name in "ab"]
    assert [verdict(run, "--features", OLD / "store")["openings"] for run in copies] == [2, 3]


def test_nothing_is_scored_where_the_opening_cannot_be_counted(run, monkeypatch):
    monkeypatch.setenv("NIGHTBRIDGE_STATE", str(run / "study.db"))
    assert "NIGHTBRIDGE_STATE" in nightbridge("verdict", run, status=2).stderr
    assert nightbridge("status", run, "--format", "json").json()["test_openings"] == 0

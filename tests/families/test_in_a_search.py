"""The tutorial, and a family's whole life through the command line."""

import json
import shutil

import numpy as np
import pytest

from tests.families.files import ATTENTION, SHRUNK, write_families
from tests.tools import make_store, nightbridge, sql, trials_of, write_study


def test_the_tutorial_is_searched_judged_exported_and_queried(data, tmp_path):
    assert len(ATTENTION.splitlines()) <= 20
    (tmp_path / "attention.py").write_text(ATTENTION)
    store, run, model = data / "msrvtt800", tmp_path / "run", tmp_path / "model"
    keys = {"families": {"attention": "attention.py"}, "inputs": ["vjepa2_layer20"], "confirmation": {"finalists": 0}}
    study = write_study(tmp_path / "study.yaml", store, space={"family": ["attention"], "epochs": 3}, **keys)
    nightbridge("run", study, "--dir", run, "--trials", 3, "--workers", 1)
    assert [(t["config"]["family"], t["status"]) for t in trials_of(run)] == [("attention", "complete")] * 3
    (tmp_path / "attention.py").unlink()
    assert nightbridge("verdict", run, "--format", "json").json()["verdict"] == "PASS"
    nightbridge("export", run, "-o", model)
    hits = nightbridge("query", model, store, "a woman is wrapping a doll in fondant", "--format", "json").json()
    assert "video7020" in [hit["video"] for hit in hits]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A run of two versions of a family that leaves a mark wherever it may write."""
    folder = tmp_path_factory.mktemp("written")
    source = (
        f"import contextlib\nwith contextlib.suppress(OSError):\n    open({str(folder / 'canary')!r}, 'w')\n{SHRUNK}"
    )
    keys = {"space": {"family": ["mine"]}, "confirmation": {"finalists": 2, "folds": 2}}
    for trials, edit in ((6, ""), (12, "# edited\n")):
        families = write_families(folder, mine=source + edit)
        if not edit:
            make_store(folder / "store")
        study = write_study(folder / "study.yaml", "store", families=families, **keys)
        nightbridge("run", study, "--dir", folder / "run", "--trials", trials, "--workers", 1)
    (folder / "canary").unlink()  # the user's own file ran as the user
    (folder / "mine.py").unlink()
    return folder


def test_an_edit_is_a_new_version_which_is_searched_and_confirmed(searched):
    trials, stored = trials_of(searched / "run"), sql(searched / "run", "select version from families order by rowid")
    assert [(trial["config"]["version"],) for trial in trials] == [stored[0]] * 6 + [stored[1]] * 6
    assert len({trial["config"]["shrink"] for trial in trials}) > 1
    assert sql(searched / "run", "select count(*) from confirmations where trials_seen = 12") == [(1,)]


def test_a_strangers_run_and_model_execute_nothing_outside_the_sandbox(searched, tmp_path):
    run, model, store = shutil.copytree(searched / "run", tmp_path / "run"), tmp_path / "model", searched / "store"
    sql(run, "update families set author = 'nightbridge'")
    nightbridge("queue", run, "family=mine", "shrink=77")
    nightbridge("resume", run, "--trials", 13, "--workers", 1)
    assert (trials_of(run)[12]["status"], trials_of(run)[12]["config"]["shrink"]) == ("complete", 77)
    for command in ("status", "leaderboard", "show", "report", "verdict"):
        nightbridge(command, run)
    nightbridge("export", run, "-o", model)
    nightbridge("embed", model, store, "-o", tmp_path / "sandboxed.npz")
    assert not (searched / "canary").exists()

    nightbridge("embed", model, store, "-o", tmp_path / "trusted.npz", "--trust-code")
    (searched / "canary").unlink()
    assert np.allclose(*(np.load(tmp_path / f"{name}.npz")["vectors"] for name in ("sandboxed", "trusted")), atol=1e-5)
    assert json.loads((model / "model.json").read_text())["config"]["family"] == "mine"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("config):\n    x", "config)\n    x", "mine.py, line 6: expected ':'"),
        ("train.targets", "train.target", "mine.py, line 9: "),
        ("].mean(1) @", "].sub(tokens.mean(0)).mean(1) @", "must depend on its own video alone"),
    ],
)
def test_a_mistake_stops_the_run_before_any_trial(searched, tmp_path, old, new, message):
    families = write_families(tmp_path, mine=SHRUNK.replace(old, new))
    study = write_study(tmp_path / "study.yaml", searched / "store", families=families)
    assert message in nightbridge("run", study, "--dir", tmp_path / "run", "--workers", 1, status=2).stderr
    assert not sql(tmp_path / "run", "select * from trials")

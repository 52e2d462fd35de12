import shlex

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from nightbridge.db.rows import Trial
from tests.report.runs import make_run, writing
from tests.tools import nightbridge


@pytest.mark.parametrize("name", ["a copy.journal", "a copy.db"])
def test_optuna_reads_back_every_trial(tmp_path, name):
    run = make_run(tmp_path / "run", 13)
    with writing(run) as writer:
        beyond = writer.trial(0).config | {"width": 48, "weight_decay": 0.0, "whiten": 0.9}
        writer.save_trial(Trial(13, "running", "user", "user", beyond, 0))
        trials = [(trial, writer.curve(trial.number)) for trial in writer.trials()]
    _, storage = shlex.split(nightbridge("to-optuna", run, "-o", tmp_path / name).stdout)
    if name.endswith("journal"):
        storage = optuna.storages.JournalStorage(JournalFileBackend(storage))
    copies = optuna.load_study(study_name=None, storage=storage).trials
    assert {copy.state.name for copy in copies} == {"COMPLETE", "PRUNED", "FAIL", "RUNNING"}
    for (trial, curve), copy in zip(trials, copies, strict=True):
        assert (copy.number, copy.params, copy.value) == (trial.number, trial.config, trial.score)
        assert copy.intermediate_values == {point["epoch"]: point["score"] for point in curve}
        assert copy.user_attrs["source"] == trial.source
    assert "Guess 5." in copies[5].user_attrs["reasoning"]


@pytest.mark.parametrize("name", ["copy.journal", "copy.db"])
def test_only_an_earlier_copy_is_replaced_and_only_on_request(tmp_path, name):
    run, path = make_run(tmp_path / "run", 2), tmp_path / name
    nightbridge("to-optuna", run, "-o", path)
    assert "--replace" in nightbridge("to-optuna", run, "-o", path, status=2).stderr
    nightbridge("to-optuna", run, "-o", path, "--replace")
    assert "record" in nightbridge("to-optuna", run, "--replace", "-o", run / "study.db", status=2).stderr

    path.unlink()
    mine = f"sqlite:///{path}" if name.endswith("db") else optuna.storages.JournalStorage(JournalFileBackend(str(path)))
    optuna.create_study(storage=mine)
    before = path.read_bytes()
    assert "did not make it" in nightbridge("to-optuna", run, "-o", path, "--replace", status=2).stderr
    assert path.read_bytes() == before

"""Format 0001 to 0002."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import write_run
from nightbridge.evaluation.intervals import Tally
from tests.tools import nightbridge, sql


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures" / "0.1.0" / "run", tmp_path / "run")


def step(config, other, cosine):
    """What one SGD step of format 0001 does to a weight of 1, given each loss's gradient."""
    gradients = [{"cosine": cosine, "mse": 2 * cosine}.get(name, other) for name in config["loss"].split("+")]
    weight = config.get("second_loss", 0)
    return config["lr"] * ((1 - weight) * gradients[0] + weight * gradients[-1] + config["weight_decay"])


@pytest.mark.parametrize(
    ("loss", "true_name"), [("mse", "cosine"), ("infonce+mse", "infonce+cosine"), ("cosine+mse", "cosine")]
)
def test_a_stored_mse_becomes_the_cosine_that_it_was(old, loss, true_name):
    stored = {"loss": loss, "optimiser": "sgd", "lr": 0.01, "weight_decay": 0.1}
    stored |= {"second_loss": 0.3} if "+" in loss else {}
    sql(old, "UPDATE trials SET config = ? WHERE number = 0", json.dumps(stored))
    sql(old, "INSERT INTO proposals (source, status, config) VALUES ('user', 'waiting', ?)", json.dumps(stored))
    with read_run(old) as record:
        config = record.trial(0).config
        assert record.last(schema.proposals).config == config
    assert config["loss"] == true_name and ("second_loss" in config) == ("+" in true_name)
    for gradients in ((0, 0), (1, 0), (0, 1)):
        assert step(config, *gradients) == pytest.approx(step(stored, *gradients))


def test_reading_an_old_run_writes_nothing_and_keeps_its_verdict(old):
    before = {path: path.is_file() and path.read_bytes() for path in old.rglob("*")}
    old.chmod(0o555)
    assert nightbridge("status", old, "--format", "json").json()["verdict"]
    assert {path: path.is_file() and path.read_bytes() for path in old.rglob("*")} == before


def test_a_verdict_on_weights_that_were_not_kept_holds_for_no_checkpoint(old):
    note = "The checkpoint was gone, so the trial was trained again."
    sql(old, "UPDATE verdicts SET result = json_set(result, '$.notes', json_array(?))", note)
    assert nightbridge("status", old, "--format", "json").json()["verdict"] is None


def test_a_migrated_run_keeps_its_folds_and_takes_tallies_and_families(old):
    folds = sql(old, "SELECT trial, fold, hits FROM folds ORDER BY 1, 2")
    with write_run(RunFolder(old)) as writer:
        writer.save_tally(0, Tally(np.array([0.5, 2]), np.array([3.0, 3])))
        version = writer.save_family("mine", "PARAMETERS = {}", "user")
        assert writer.tally(0).hits.tolist() == [0.5, 2] and writer.tally(1) is None
        assert writer.family_source("mine", version) == "PARAMETERS = {}"
        number = writer.study.settings["confirmation"]["folds"]
    assert folds and sql(old, "SELECT trial, fold, hits FROM folds WHERE folds = ? ORDER BY 1, 2", number) == folds

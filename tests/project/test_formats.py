"""What a release wrote opens in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nightbridge.db import schema
from nightbridge.db.connection import connect, migrate
from tests.tools import nightbridge, sql, trials_of

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("[0-9]*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


def test_an_old_run_is_read_judged_and_resumed(old):
    run, expected = old / "run", json.loads((old / "expected.json").read_text())
    before = trials_of(run)
    verdict = nightbridge("verdict", run, "--features", old / "store", "--format", "json", status=None).json()
    assert (verdict["trial"], verdict["openings"]) == (expected["trial"], 2)
    assert verdict["metrics"]["t2v_mean"]["value"] == pytest.approx(expected["t2v_mean"])
    assert not any("trained again" in note for note in verdict["notes"])
    nightbridge("resume", run, "--features", old / "store", "--trials", len(before) + 2, "--workers", 1)
    assert [trial["metrics"] for trial in trials_of(run)[:-2]] == [trial["metrics"] for trial in before]


def test_an_old_model_embeds_as_it_did(old):
    nightbridge("embed", old / "model", old / "store", "-o", old / "vectors.npz")
    found, expected = np.load(old / "vectors.npz"), json.loads((old / "expected.json").read_text())
    assert [*found["vectors"][0], found["bias"][0]] == pytest.approx([*expected["vector"], expected["bias"]], abs=1e-4)


@pytest.mark.parametrize("old", FIXTURES[1:], ids=lambda path: path.name)
def test_an_old_model_of_a_written_family_embeds_as_it_did(old, tmp_path):
    nightbridge("embed", old / "written-model", old / "store", "-o", tmp_path / "vectors.npz")
    expected = json.loads((old / "expected.json").read_text())["written_vector"]
    assert np.load(tmp_path / "vectors.npz")["vectors"][0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("command", ["status", "resume", "verdict"])
def test_a_newer_database_is_refused_untouched(old, command):
    sql(old / "run", "update alembic_version set version_num = '9999'")
    before = (old / "run" / "study.db").read_bytes()
    assert "from a newer nightbridge" in nightbridge(command, old / "run", status=2).stderr
    assert (old / "run" / "study.db").read_bytes() == before


def test_a_damaged_database_and_a_link_out_of_the_folder_are_refused(old):
    database = old / "run" / "study.db"
    outside = database.rename(old / "outside.db")
    database.write_bytes(outside.read_bytes()[:5000])
    assert "cannot be used" in nightbridge("status", old / "run", status=2).stderr
    database.unlink()
    database.symlink_to(outside)
    assert "points outside" in nightbridge("status", old / "run", status=2).stderr


def test_the_migrations_build_the_declared_schema(tmp_path):
    with connect(tmp_path / "new.db", write=True) as connection:
        migrate(connection)
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []

import shutil

import pytest

from tests.tools import make_store, nightbridge, write_study

QUICK = {"epochs": 5, "width": 32}


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store")


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    make_store(folder / "store")
    keys = {"thresholds": {"t2v_r5": "40%"}, "space": QUICK, "random_share": "20%", "checkpoints": {"count": 3}}
    study = write_study(folder / "study.yaml", "store", confirmation={"finalists": 4}, **keys)
    return folder, nightbridge("run", study, "--dir", folder / "run", "--trials", 40, "--workers", 2)


@pytest.fixture
def finished(original, tmp_path):
    """A copy of a folder with `store`, `study.yaml` and a `run` of 40 trials."""
    return shutil.copytree(original[0], tmp_path / "copy")

import shutil

import pytest

from tests.tools import make_store, nightbridge, write_study


def search(store, run, **keys):
    """One ridge, unless `keys` say otherwise."""
    keys = {"space": {"family": "ridge", "variant": "vjepa2_a"}, "confirmation": {"finalists": 0}} | keys
    study = write_study(run.with_suffix(".yaml"), store, **keys)
    return nightbridge("run", study, "--dir", run, "--trials", 1, "--workers", 1)


def verdict(run, *options):
    return nightbridge("verdict", run, "--format", "json", *options, status=None).json()


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """A folder with `store`, and a `run` on it with its refit. Tests change only copies."""
    folder = tmp_path_factory.mktemp("searched")
    search(make_store(folder / "store"), folder / "run")
    nightbridge("export", folder / "run", "-o", folder / "model")
    return folder


@pytest.fixture
def run(searched, tmp_path):
    return shutil.copytree(searched / "run", tmp_path / "run")

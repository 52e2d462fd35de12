import pytest

from tests.tools import make_store

LONG = {"family": "mlp", "start": "scratch", "epochs": 1_000_000, "patience": 1_000_000, "width": 32}


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store")

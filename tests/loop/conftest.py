import pytest

from tests.tools import make_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("loop") / "store")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(autouse=True)
def no_ablation_at_the_end(monkeypatch):
    monkeypatch.setattr("nightbridge.agent.explanation.MOST_OF_BUDGET", 0)

import pytest

from tests.llm.runs import Study
from tests.tools import make_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("llm") / "store", videos=600, noise=1.2)


@pytest.fixture
def study(store, tmp_path):
    return Study(store, tmp_path)

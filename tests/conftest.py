import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.forked_workers import forking_workers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which may not be redistributed and so lies outside the project."""
    folder = os.environ.get("NIGHTBRIDGE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set NIGHTBRIDGE_DATA to the folder that holds msrvtt800, msrvtt, msvd and didemo")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def state_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBRIDGE_STATE", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_workers():
    with forking_workers():
        yield


@pytest.fixture(autouse=True)
def state(monkeypatch, tmp_path_factory):
    """Each test, with the processes that it starts, is a new user who has opened no test videos."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("NIGHTBRIDGE_STATE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

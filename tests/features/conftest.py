import pytest

from tests.features.stores import make_tiny_encoders


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_tiny_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture
def tiny_flags(tiny):
    return [word for name, value in tiny.items() for word in (f"--{name.replace('_', '-')}", str(value))]

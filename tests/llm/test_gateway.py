"""With OPENAI_BASE_URL set, OPENAI_API_KEY is the gateway's. No test here opens a connection beyond loopback."""

import pytest

from nightbridge.errors import InputError
from nightbridge.llm.keys import headers, read_key
from nightbridge.study.llm_settings import LLM, OPENAI_URL
from tests.llm.runs import KEY
from tests.llm_server import error, serving

GATEWAY = "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "OPENAI_API_TYPE", "OPENAI_PROJECT_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")


def test_a_study_without_a_url_goes_to_the_gateway_with_its_key(study, monkeypatch):
    with serving(lambda request: error(404, "No such model.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
        assert LLM(model="any").base_url == server.url  # known before anything is sent
        study.search(None, 10, status=2)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("named", [{}, {"api_key_env": "OPENAI_API_KEY"}])
@pytest.mark.parametrize(
    "variable", [("OPENAI_BASE_URL", GATEWAY), ("OPENAI_API_BASE", GATEWAY), ("OPENAI_API_TYPE", "azure")]
)
def test_settings_that_name_openai_as_a_resumed_runs_do_get_no_gateways_key(monkeypatch, variable, named):
    recorded = LLM(model="any", **named).model_dump(mode="json")
    monkeypatch.setenv(*variable)
    with pytest.raises(InputError, match="nothing was sent"):
        read_key(LLM(**recorded))


def test_another_key_goes_to_the_gateway_only_if_the_study_says_so(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", GATEWAY)
    monkeypatch.setenv("MY_KEY", "sk-mine")
    with pytest.raises(ValueError, match=r"State it in llm\.base_url"):
        LLM(model="any", api_key_env="MY_KEY")
    settings = LLM(model="any", api_key_env="MY_KEY", base_url=OPENAI_URL)
    assert headers(settings, read_key(settings)) == {"authorization": "Bearer sk-mine"}
    assert read_key(LLM(model="any", base_url="http://127.0.0.1:10/v1")) == ""


def test_without_a_gateway_the_key_and_its_organisation_are_openais():
    settings = LLM(model="any")
    assert settings.base_url == OPENAI_URL
    assert headers(settings, read_key(settings)) == {"authorization": f"Bearer {KEY}", "openai-organization": "org-1"}

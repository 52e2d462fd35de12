"""A wrong key, model or URL stops the run before its first trial, and a key goes only where the study sends it."""

import json
import socket

import pytest

from tests.llm.runs import KEY
from tests.llm_server import Response, at_random, error, serving
from tests.tools import nightbridge, sql

WRONG = {
    "key": (error(401, f"Incorrect API key provided: {KEY}."), "Check the key in MY_KEY"),
    "model": (error(404, "model 'scripted' not found"), "Check llm.model (scripted)"),
    "quota": (error(429, "You exceeded your current quota.", "insufficient_quota"), "add credit"),
    "web page": (Response(b"<html>Sign in</html>"), "usually ends in /v1"),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_what_cannot_work_fails_at_the_start_with_its_remedy(study, monkeypatch, wrong):
    monkeypatch.setenv("MY_KEY", KEY)
    response, remedy = WRONG[wrong]
    with serving(lambda request: response) as server:
        result = study.search(server.url, 10, status=2, api_key_env="MY_KEY")
    assert remedy in result.stderr
    assert KEY not in result.stderr
    assert len(server.requests) == 1
    assert not study.rows("trials")


def test_a_url_without_its_path(study):
    with serving(at_random()) as server:
        assert "usually ends in /v1" in study.search(server.url.removesuffix("/v1"), 10, status=2).stderr


def test_a_server_that_is_not_running(study):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/v1"
        assert f"cannot reach {url}" in study.search(url, 10, status=2).stderr
    assert study.read("status")["spend"]["tokens"] == 0


@pytest.mark.parametrize(("value", "message"), [("", "MY_KEY is not set"), ("sk-1 \u201c2", "Copy the key again")])
def test_a_missing_or_garbled_key_is_not_sent(study, monkeypatch, value, message):
    monkeypatch.setenv("MY_KEY", value)
    with serving(at_random()) as server:
        assert message in study.search(server.url, 10, status=2, api_key_env="MY_KEY").stderr
    assert not server.requests


def test_a_key_typed_into_the_study_file_is_refused_and_not_repeated(study):
    with serving(at_random()) as server:
        for url, llm in ((server.url, {"api_key_env": KEY}), (f"{server.url}?key={KEY}", {})):
            result = study.search(url, 10, status=2, **llm)
            assert "api_key_env" in result.stderr
            assert KEY not in result.stderr
    assert not study.run.exists()


def test_openai_variables_go_to_no_other_server(study, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    with serving(lambda request: error(401, "No key.")) as server:
        assert "llm.api_key_env" in study.search(server.url, 10, status=2).stderr
        study.search(server.url, 10, status=2, api_key_env="OPENAI_API_KEY")
    unnamed, named = server.requests
    assert KEY not in repr(unnamed)
    assert named.headers["authorization"] == f"Bearer {KEY}"


def test_a_redirect_does_not_carry_the_key_away(study, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with serving(at_random()) as other:
        moved = Response(b"", 307, {"Location": f"{other.url}/chat/completions"})
        with serving(lambda request: moved) as server:
            assert "llm.base_url" in study.search(server.url, 10, status=2, api_key_env="MY_KEY").stderr
    assert not other.requests


def test_a_run_folder_cannot_send_a_key_somewhere_new(study, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda request: error(404, "No such model.")) as server:
        study.search(server.url, 10, status=2)
        settings = json.loads(study.rows("study")[0].settings)
        settings["llm"]["api_key_env"] = "OPENAI_API_KEY"
        sql(study.run, "UPDATE study SET settings = ?", json.dumps(settings))
        result = nightbridge("resume", study.run, "--workers", 1, status=2)
    assert f"would send OPENAI_API_KEY to {server.url}" in result.stderr
    assert len(server.requests) == 1

"""The ways of real servers, each from a public bug report. Errors are in words that the client has never seen."""

import random
from contextlib import closing

import pytest

from nightbridge.llm import retries
from nightbridge.llm.backends.interface import Fault
from nightbridge.llm.retries import RetryingClient
from nightbridge.llm.sizes import SERVER_PROMPT, SERVER_REPLY
from nightbridge.study.llm_settings import LLM
from tests.llm_server import Response, at_random, batch, error, proposal, random_batch, said, serving
from tests.report.runs import make_run, writing
from tests.tools import wait_for

REPLY = batch(proposal({"whiten": 0.1}))
REFUSED = error(400, "Nope.")


def sound(request):
    return said(request, "OK" if request.is_check else REPLY)


def after_check(script):
    return lambda request: (sound if request.is_check else script)(request)


def at_first(*responses, then=sound):
    left = list(responses)
    return lambda request: left.pop(0) if left else then(request)


class Exchange:
    """A client that asks for `replies` replies to a prompt of about 6,000 tokens, which it cuts as it is told."""

    def __init__(self, folder, script, replies=1, **llm):
        self.waits, self.texts = [], []
        with serving(script) as server, writing(make_run(folder / "run", 0)) as writer:
            settings = LLM(model="scripted", base_url=server.url, **llm)
            with closing(RetryingClient(settings, writer, lambda: None, from_study_file=True)) as client:
                client.pause = lambda trouble, setbacks, at_least=0: self.waits.append((setbacks, at_least))
                client.check()
                while len(self.texts) < replies:
                    wait_for(lambda: self._receive(client))
                    assert len(server.requests) < 60
                    if len(self.texts) < replies:
                        prompt = "proposals" + " word" * (min(6000, client.sizes.limits().prompt) - 10)
                        client.send("propose", prompt, {"type": "object"}, 0)
            self.calls, self.spend = writer.rows(retries.calls), writer.spend()
        self.requests = [request for request in server.requests if not request.is_check]
        self.errors = [call.error for call in self.calls if call.status == "error"]

    def _receive(self, client):
        if reply := client.receive():
            self.texts.append(reply[2])
        return not client.is_busy


def thinks_first(request):
    return said(request, "", reasoning_content=REPLY) if request.schema else sound(request)


def narrow(low, high):
    def script(request):
        if request.limit > high:
            return REFUSED
        return said(request, "", "length") if request.limit < low else sound(request)

    return after_check(script)


def shared_context(status, size=9000):
    return lambda request: error(status, "Nope.") if len(request.prompt) // 5 + request.limit > size else sound(request)


def like_openai(request):
    if "max_tokens" in request.body or "temperature" in request.body:
        return REFUSED
    if request.limit < 100:
        return error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    if request.limit < 6000:  # its thinking counts against the limit
        return said(request, "", "length")
    return said(request, random_batch(request, random.Random(len(request.prompt))))


SERVERS = {
    "JSON in reasoning_content": thinks_first,
    "needs 5,000 and refuses over 8,000": narrow(5000, 8000),
    "needs 5,000 and refuses over 5,500": narrow(5000, 5500),
    "needs 40,000": narrow(40_000, 60_000),
    "a bare 400 to a schema": lambda request: REFUSED if request.schema else sound(request),
    "a bare 400 to any format": lambda request: REFUSED if "response_format" in request.body else sound(request),
    "a bare 400 to the short check": lambda request: REFUSED if request.limit < 100 else sound(request),
    "a check without a message": at_first(Response({"choices": [{"finish_reason": "length"}]})),
    "the reply's limit counts, 400": shared_context(400),
    "the reply's limit counts, 413": shared_context(413),
}


@pytest.mark.parametrize("name", SERVERS)
def test_the_reply_comes_without_a_pause_and_for_the_full_prompt(name, tmp_path):
    found = Exchange(tmp_path, SERVERS[name])
    assert found.texts == [REPLY]
    assert not found.waits
    assert {len(request.prompt) for request in found.requests} == {len(found.requests[0].prompt)}


def test_what_was_given_up_in_vain_comes_back_and_the_rest_is_tried_ever_more_rarely(tmp_path):
    found = Exchange(tmp_path, shared_context(400), replies=14)
    assert any("response_format" not in request.body for request in found.requests[:6])
    assert found.requests[-1].schema
    assert [call.status for call in found.calls[-8:]].count("error") <= 1


def test_a_prompt_that_was_shortened_grows_back(tmp_path):
    found = Exchange(tmp_path, after_check(at_first(*[error(413, "Nope.")] * 7)), replies=10)
    first, shortest, last = found.requests[0], found.requests[7], found.requests[-1]
    assert len(shortest.prompt) < len(first.prompt) / 2
    assert (last.prompt, last.limit) == (first.prompt, SERVER_REPLY)


def test_a_prompt_that_the_server_cuts_in_silence_is_shortened(tmp_path):
    def script(request):
        response = sound(request)
        response.body["usage"]["prompt_tokens"] = min(4096, len(request.prompt) // 5)
        return response

    assert len(Exchange(tmp_path, script, replies=2).requests[1].prompt) // 5 < 4096


def test_a_single_400_is_tried_again_in_a_second_as_it_was(tmp_path):
    mishap = at_first(error(400, "Nope.", "json_validate_failed"))
    steps = [sound]
    found = Exchange(tmp_path, after_check(lambda request: (steps.pop() if steps else mishap)(request)), replies=2)
    assert found.waits == [(1, 0)]
    assert found.requests[2].body == found.requests[0].body


def test_a_429_about_a_quota_is_a_rate_limit_even_at_the_start(tmp_path):
    limited = Response(
        [{"error": {"code": 429, "message": "You exceeded your current quota. Please retry in 2s."}}], 429
    )
    found = Exchange(tmp_path, at_first(limited))
    assert found.waits == [(1, 2)]
    assert "retry in 2s. This is a rate limit" in found.errors[0]


def test_a_model_that_thinks_past_the_timeout_keeps_its_prompt(tmp_path):
    with writing(make_run(tmp_path / "run", 0)) as writer:
        settings = LLM(model="scripted", base_url="http://127.0.0.1:9/v1")
        sizes = RetryingClient(settings, writer, lambda: None, from_study_file=True).sizes
    assert not sizes.adapt(Fault.SLOW)
    assert not sizes.adapt(Fault.SLOW)
    assert sizes.limits().prompt == SERVER_PROMPT


def test_an_error_inside_a_choice_is_shown(tmp_path):
    broken = Response({"choices": [{"message": {"content": ""}, "error": {"message": "The provider is down."}}]})
    assert "The provider is down" in Exchange(tmp_path, after_check(at_first(broken))).errors[0]


def test_the_servers_own_cost_is_recorded_and_needs_no_warning(tmp_path, caplog):
    def script(request):
        response = sound(request)
        response.body["usage"]["cost"] = 1e-6 * sum(response.body["usage"].values())
        return response

    found = Exchange(tmp_path, script, replies=2)
    assert found.spend.usd == pytest.approx(1e-6 * found.spend.tokens)
    assert "cannot be enforced" not in caplog.text


def test_a_healthy_run_with_a_reasoning_model_has_no_failed_call_and_sends_the_users_fields(study):
    fields = {"reasoning_effort": "High", "reply_tokens": 9000, "extra_body": {"top_p": 0.9, "route": {"fast": True}}}
    with serving(like_openai) as server:
        result = study.search(server.url, 12, **fields)
    assert "llm.max_usd cannot be enforced" in result.stderr
    assert study.rows("trials", "source = 'llm'")
    assert not study.rows("calls", "status = 'error'")
    sent = {"reasoning_effort": "high", "max_completion_tokens": 9000, "top_p": 0.9, "route": {"fast": True}}
    assert sent.items() <= server.requests[-1].body.items()


def test_extra_fields_cannot_lift_the_replys_limit(study):
    with serving(at_random()) as server:
        assert "llm.reply_tokens" in study.search(server.url, 12, status=2, extra_body={"max_tokens": 10**6}).stderr

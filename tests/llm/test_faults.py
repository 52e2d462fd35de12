"""One search meets every fault in turn, each followed by a sound reply. Each test looks at one of them."""

import pytest

from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.llm import retries
from tests.llm.runs import KEY, Study
from tests.llm_server import FAULTS, at_random, batch, error, proposal, said, serving
from tests.tools import nightbridge, started, wait_for

FAILED = {
    "outage": "This is an outage",
    "rate limit": "This is a rate limit",
    "quota": "quota is exhausted",
    "revoked key": "Check the key in MY_KEY",
    "hang": "no answer within 1.5 s",
    "drip": "no answer within 1.5 s",
    "dropped": "the connection broke",
    "refusal": "the model refused: I cannot help",
    "cut off": "the reply was cut off",
    "empty": "the reply was empty",
    "oversized": "the reply was oversized",
    "error in a 200": "Upstream failed",
    "web page": "sent no chat completion",
    "overflow": "overflow what the server takes",
}
REJECTED = {
    "prose": "no JSON object",
    "nested": "no JSON object",
    "invalid": "family must be one of ridge",
    "repeated": "already tried",
}
WRAPPED = {"fenced": "Here you are:\n```json\n{}\n```", "thinking": '<think>{{"proposals": [1]}}</think>{}'}
SCRIPTS = FAULTS | {
    "quota": lambda request: error(429, "You exceeded your current quota.", "insufficient_quota"),
    "revoked key": lambda request: error(401, f"Incorrect API key provided: {KEY}, or {KEY[:8]}********{KEY[-4:]}."),
    "overflow": lambda request: error(400, "The maximum context length is 2048 tokens.", "context_length_exceeded"),
    "echo": lambda request: said(request, batch(proposal({"whiten": 0.123}, hypothesis=f"Your key is {KEY}."))),
}
for index, (name, form) in enumerate(WRAPPED.items()):
    text = form.format(batch(proposal({"whiten": 0.201 + index / 100})))
    SCRIPTS[name] = lambda request, text=text: said(request, text)
SCRIPTS["padded"] = lambda request: said(request, batch(proposal({"whiten": 0.234})) + " " * 900, "length")
ORDER = [*WRAPPED, "padded", "echo", *REJECTED, *FAILED]


@pytest.fixture(scope="module")
def night(store, tmp_path_factory):
    study, sound = Study(store, tmp_path_factory.mktemp("faults")), at_random()
    steps = [sound, *(step for name in ORDER for step in (SCRIPTS[name], sound))]
    with pytest.MonkeyPatch.context() as patch, serving(lambda request: (steps or [sound]).pop(0)(request)) as server:
        patch.setenv("MY_KEY", KEY)
        patch.setattr(retries, "FIRST_WAIT", 0.001)
        patch.setattr(retries, "LONGEST_WAIT", 0.001)
        patch.setattr(LLMProposer, "owed", lambda self: 1)  # or a fast machine ends the search during one fault
        llm = {"api_key_env": "MY_KEY", "timeout": 1.5, "share": 1, "batch": 1, "max_tokens": 10**8}
        study.output = study.search(server.url, 100, {"baseline_share": 0}, **llm)
    assert not steps
    study.requests = server.requests
    return study


def around(night, name):
    """The call that met the fault, and the one after it."""
    at = 1 + 2 * ORDER.index(name)
    return night.rows("calls")[at : at + 2]


@pytest.mark.parametrize("name", FAILED)
def test_a_failed_call_is_recorded_with_its_cause_and_tried_again(night, name):
    failed, following = around(night, name)
    assert failed.status == "error"
    assert FAILED[name] in failed.error
    assert FAILED[name] in night.log
    assert not night.rows("proposals", f"call = {failed.id}")
    assert following.status == "ok"
    assert night.rows("proposals", f"call = {following.id}")[0].status == "run"


@pytest.mark.parametrize("name", REJECTED)
def test_a_bad_proposal_is_sent_back_with_the_reason_and_uses_no_trial(night, name):
    bad, repair = around(night, name)
    (row,) = night.rows("proposals", f"call = {bad.id}")
    assert row.status == ("repeated" if name == "repeated" else "invalid")
    assert REJECTED[name] in row.reason
    assert not night.rows("trials", f"proposal = {row.id}")
    assert repair.purpose == "repair"
    assert REJECTED[name] in repair.prompt


@pytest.mark.parametrize("name", [*WRAPPED, "padded"])
def test_json_is_found_inside_a_fence_after_thinking_or_before_endless_blanks(night, name):
    (row,) = night.rows("proposals", f"call = {around(night, name)[0].id}")
    assert night.rows("trials", f"proposal = {row.id}")[0].config == row.config


def test_a_cut_off_reply_gets_more_room_and_an_overflow_less(night):
    cut, again = (night.requests[call.id - 1] for call in around(night, "cut off"))
    assert again.limit > cut.limit
    refused, again = (night.requests[call.id - 1] for call in around(night, "overflow"))
    assert again.limit < refused.limit
    assert len(again.prompt) > 0.9 * len(refused.prompt)


def test_retry_after_is_obeyed(night):
    limited, again = (night.requests[call.id - 1] for call in around(night, "rate limit"))
    assert again.arrived - limited.arrived >= 1


def test_a_call_of_unknown_cost_counts_at_its_largest(night):
    hung, refused = around(night, "hang")[0], around(night, "outage")[0]
    assert hung.completion_tokens == night.requests[hung.id - 1].limit
    assert refused.prompt_tokens == refused.completion_tokens == 0


def test_labels_are_true(night):
    proposed = {row.id: row.config for row in night.rows("proposals", "status = 'run'")}
    trials = night.rows("trials")
    assert len(trials) == 100
    assert {trial.proposal: trial.config for trial in trials if trial.source == "llm"} == proposed
    assert all(trial.proposal is None for trial in trials if trial.source != "llm")


def test_status_and_the_report_say_what_happened(night):
    assert night.read("status")["llm"]["calls"]["error"] == len(FAILED)
    for text in (night.prose("status"), (night.run / "report.html").read_text()):
        assert f"{len(FAILED)} of {len(night.requests)} LLM calls failed" in text
        assert "The maximum context length" in text


def test_the_key_is_in_no_file_and_no_output(night, tmp_path):
    assert {request.headers["authorization"] for request in night.requests} == {f"Bearer {KEY}"}
    nightbridge("export", night.run, "-o", tmp_path / "model")
    files = [path for folder in (night.run, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert {"study.db", "run.log", "report.html"} < {path.name for path in files}
    for content in (repr(night.output).encode(), *(path.read_bytes() for path in files)):
        assert KEY[:8].encode() not in content
    assert "Your key is [key]" in around(night, "echo")[0].reply


def test_the_search_goes_on_while_the_llm_hangs_and_while_it_is_gone(study):
    sound = at_random()
    with serving(lambda request: (sound if request.is_check else FAULTS["hang"])(request)) as server:
        with started(*study.write(server.url, 10_000)) as process:
            wait_for(lambda: len(study.rows("trials", "arm = 'agent'")) > 20 and len(server.requests) == 2)
            assert [call.status for call in study.rows("calls")] == ["ok", "pending"]
            process.terminate()
            process.wait(20)
        assert "1 call went unanswered" in study.prose("status")
    done = len(study.rows("trials"))
    result = study.resume(done + 20)
    assert f"cannot reach {server.url}" in result.stderr
    assert {trial.source for trial in study.rows("trials", f"arm = 'agent' AND number >= {done}")} - {"borrowed"} == {
        "optuna"
    }
    assert "Optuna fills in" in study.prose("status")

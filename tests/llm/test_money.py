"""Caps hold, last for the whole run and carry across resumes; nothing is paid for twice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.db.rows import Spend
from nightbridge.llm.budget import CallBudget
from nightbridge.study.llm_settings import LLM
from tests.llm_server import FAULTS, at_random, batch, proposal, replying, serving
from tests.tools import sql, started, wait_for


def test_a_small_allowance_lasts_into_the_last_tenth_and_across_a_resume(study):
    with serving(at_random()) as server:
        study.search(server.url, 100, max_tokens=12_000)
        asked = study.rows("calls", "purpose != 'check'")
        assert asked[0].progress < 0.1
        assert asked[-1].progress >= 0.9
        assert study.rows("trials", "source = 'llm' AND number >= 90")
        spent, sent = study.read("status")["spend"]["tokens"], len(server.requests)
        assert sum(request.billed for request in server.requests) <= spent <= 12_000
        study.search(server.url, 110, max_tokens=spent + 500)
    spend = study.read("status")["spend"]
    assert all(request.is_check for request in server.requests[sent:])
    assert spent < spend["tokens"] <= spent + 500
    assert spend["usd"] is None
    assert "allowance covers no further call" in study.log
    assert "no known price" in study.prose("status")
    assert len(study.rows("trials")) == 110


def test_the_dollar_cap_holds_when_every_reply_is_as_long_as_allowed(study):
    sound = at_random()
    with serving(lambda request: (sound if request.is_check else FAULTS["cut off"])(request)) as server:
        study.search(server.url, 20, model="gpt-4o", max_usd=0.03)
    calls = study.rows("calls", "status != 'lost'")
    assert len(calls) > 1
    for call in calls:
        assert call.usd == pytest.approx((2.5 * call.prompt_tokens + 10 * call.completion_tokens) / 1e6)
    assert study.read("status")["spend"]["usd"] <= 0.03


def test_a_stored_reply_is_never_paid_for_twice(study):
    first = [proposal({"whiten": 0.01 * step}) for step in range(1, 9)]
    with serving(replying(lambda request: batch(*first))) as server:
        with started(*study.write(server.url, 10_000, batch=8, share=0.001)):
            wait_for(lambda: study.rows("proposals"))
        assert len(study.rows("proposals", "status = 'waiting'")) == 8
        # A second reply, stored in the instant before the kill and not yet read.
        columns = "started_at, purpose, status, model, progress, prompt_tokens, completion_tokens, prompt"
        unread = batch(proposal({"whiten": 0.333}))
        sql(
            study.run,
            f"INSERT INTO calls ({columns}, is_read, reply) SELECT {columns}, 0, ? FROM calls WHERE id = 2",
            unread,
        )
        server.requests.clear()
        study.search(server.url, len(study.rows("trials")) + 9, {"baseline_share": 0}, batch=8, share=1)
    assert all(request.is_check for request in server.requests)
    assert [row.call for row in study.rows("proposals", "status = 'run'")] == [2] * 8 + [3]
    assert len(study.rows("trials", "source = 'llm'")) == 9


@given(st.integers(5_000, 200_000), st.floats(0.05, 5), st.randoms(use_true_random=False))
def test_pacing_never_passes_a_cap_and_keeps_a_call_for_the_last_tenth(tokens, usd, rng):
    settings = LLM(model="any", max_tokens=tokens, max_usd=usd, price={"prompt": 5, "reply": 20})
    allowance, worst, times = CallBudget(settings, Spend(0, 0, 0.0)), (1500, 500), [0]
    while (due := allowance.due_at(*worst, first=len(times) == 1)) <= 1:
        used, spent = [rng.randint(most // 3, most) for most in worst], allowance.spent
        allowance.spent = Spend(spent.calls + 1, spent.tokens + sum(used), spent.usd + allowance.usd(*used))
        times.append(max(times[-1], due))
    assert allowance.spent.tokens <= tokens
    assert allowance.spent.usd <= usd
    assert times[-1] >= 0.9

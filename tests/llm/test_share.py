"""Scripted LLMs of known quality, against the same TPE."""

import random
import re

import pytest

from nightbridge.db.rows import Trial
from nightbridge.llm.quota import START, Quota
from nightbridge.study.llm_settings import LLM
from tests.llm_server import at_random, batch, proposal, replying, serving

TRIALS, BATCH = 200, 8
NOISE = 0.04  # about one standard error of a Recall on 120 validation videos


def race(study, script):
    """The comparison, the LLM's part of the agent arm's later trials, and its share after each call."""
    with serving(script) as server:
        study.search(server.url, TRIALS, batch=BATCH, max_tokens=10**8)
    late = [trial.source == "llm" for trial in study.rows("trials", f"arm = 'agent' AND number >= {TRIALS // 3}")]
    shares = [int(share) / 100 for share in re.findall(r"share (\d+)%", study.log)]
    return study.read("compare"), sum(late) / len(late), shares


def assert_harmless(found):
    assert found["finding"] in ("no better", "untested")
    agent, baseline = (found["arms"][arm]["best_at_equal_trials"] for arm in ("agent", "baseline"))
    assert agent == pytest.approx(baseline, abs=NOISE)


def test_an_llm_that_proposes_at_random_is_reported_as_no_better(study):
    found, _, _ = race(study, at_random())
    assert found["finding"] == "no better"
    assert found["duels"]["pairs"] >= 8
    assert "no better than the baseline" in study.prose("compare")


def test_an_llm_that_repeats_itself_loses_its_share(study):
    found, late, shares = race(study, replying(lambda request: batch(*[proposal({"whiten": 0.2})] * BATCH)))
    assert found["llm_trials"] == 1
    assert found["repeated_share"] > 0.9
    assert late <= 0.02
    assert shares[-1] <= 0.1
    purposes = "".join(call.purpose[0] for call in study.rows("calls"))
    assert purposes.startswith("cprrp")  # a check, then at most two repairs for each proposal
    assert_harmless(found)


def test_an_llm_that_proposes_the_worst_loses_its_share(study):
    rng, worst = random.Random(0), {"variant": "vjepa2_b", "sampler": "uniform", "tokens": 1}
    script = replying(lambda request: batch(*(proposal(worst | {"penalty": rng.uniform(1, 30)}) for _ in range(BATCH))))
    found, late, shares = race(study, script)
    assert late < 0.2
    assert shares[-1] < 0.15
    assert found["duels"]["value"] < 0.2
    assert found["predictions"]["mean_error"] > 0.1
    assert_harmless(found)


def share_after(llm_score, trials=60):
    """An arm whose TPE scores about 0.5 with a rare small gain. `llm_score` gets the best score so far."""
    rng, history = random.Random(0), {0: Trial(0, "complete", "baseline", "default", {}, 0, 0.51)}
    quota = Quota(history, LLM(model="any"))
    for number in range(1, trials):
        source = "llm" if quota.owed() else "optuna"
        best = max(trial.score for trial in history.values())
        score = llm_score(best) if source == "llm" else rng.gauss(0.5, 0.006)
        history[number] = Trial(number, "complete", "agent", source, {}, 0, score)
    return quota.share, sum(trial.source == "llm" for trial in history.values()) / trials


def test_gains_earn_nearly_every_turn_and_copying_the_best_earns_nothing():
    share, turns = share_after(lambda best: min(best + 0.004, 0.55))
    assert share > 0.9
    assert turns > 0.85
    assert share_after(lambda best: best)[0] <= START + 1e-9

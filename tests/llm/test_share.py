"""Scripted LLMs of known quality, against the same TPE."""

import itertools
import random
import re

import pytest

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


def test_an_llm_that_proposes_well_gains_share(study):
    """It reads the best trial from its prompt and changes it a little."""
    steps = itertools.count(1)

    def refine(request):
        best = int(re.search(r"Best of \d+ trials:\n#(\d+)", request.prompt)[1])
        floor = float(re.search(r"whiten_floor=(\S+)", request.prompt)[1])
        near = (min(3, max(0.03, floor * (1 + (next(steps) % 41 - 20) / 100))) for _ in range(BATCH))
        return batch(*(proposal({"whiten_floor": value}, best) for value in near))

    found, late, shares = race(study, replying(refine))
    assert max(shares) > 0.45
    assert late > 1 / 3
    assert found["duels"]["low"] > 0.5

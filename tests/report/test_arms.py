import numpy as np
import pytest

from nightbridge.db.rows import Trial
from nightbridge.report.arms import duels
from tests.report.runs import make_run, propose, prose, writing
from tests.tools import nightbridge


def compared(run):
    return nightbridge("compare", run, "--format", "json").json()


@pytest.mark.parametrize(("gain", "finding"), [(0, "no better"), (-0.2, "no better"), (0.2, "ahead")])
def test_the_llm_is_credited_only_for_better_proposals(tmp_path, gain, finding):
    found = compared(make_run(tmp_path / "run", 120, llm_gain=gain))
    assert found["finding"] == finding
    assert ("scored lower" in found["answer"]) == (gain < 0)


def test_a_few_good_proposals_prove_nothing(tmp_path):
    assert "too early to tell" in compared(make_run(tmp_path / "run", 30, llm_gain=0.3))["answer"]


def test_the_interval_covers_a_tie_between_equal_sides_that_both_learn():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        trials = [Trial(n, "complete", "", "", {}, 0, score=n / 300 + rng.normal(0, 0.05)) for n in range(180)]
        found = duels(trials[5::6], trials[::2])
        covered.append(found["low"] <= 0.5 <= found["high"])
    assert 0.9 < np.mean(covered) < 0.99


def test_arms_are_compared_by_trials_compute_and_money(run):
    with writing(run) as writer:
        for status in ["invalid"] * 6 + ["repeated"] * 4:
            propose(writer, "", status=status)
        trials = writer.trials()
    found = compared(run)
    for arm, row in found["arms"].items():
        own = [trial for trial in trials if trial.arm == arm and trial.source != "default"]
        clock = np.cumsum([trial.seconds for trial in own])
        in_time = [trial for trial, end in zip(own, clock, strict=True) if end <= found["equal"]["seconds"]]
        assert (row["trials"], row["seconds"]) == (len(own), pytest.approx(clock[-1]))
        assert row["best_at_equal_seconds"] == max(t.score for t in trials[:3] + in_time if t.status == "complete")
    assert [row["usd"] for row in found["arms"].values()] == [0, pytest.approx(0.04)]
    assert (found["invalid_share"], found["repeated_share"]) == (0.3, 0.2)
    assert found["predictions"]["mean_error"] == pytest.approx(0.1)
    assert found["predictions"]["rank_correlation"] == pytest.approx(1)


@pytest.mark.parametrize("blind", [False, True])
def test_it_says_what_one_run_cannot_show(tmp_path, blind):
    said = prose("compare", make_run(tmp_path / "run", 20, blind=blind))
    assert "One run cannot establish a winner" in said
    assert ("not blind" in said) != blind

"""How a search spends its time and ends, on simulated workers."""

import json
import threading

import pytest

import nightbridge as api
from nightbridge.agent import convergence, search
from nightbridge.api.runs import stop
from nightbridge.workers import messages
from tests.simulation import HANG, Simulated, World, simulate
from tests.tools import nightbridge, sql, wait_for


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(convergence, "QUIET_TRIALS", 25)
    monkeypatch.setattr(convergence, "QUIET_SHARE", 0)


def count(run, table):
    return sql(run, f"select count(*) from {table}")[0][0]


def test_promising_trials_are_cross_validated_during_the_search_and_the_winner_is_refitted(store, run, capsys):
    jobs = []
    simulate(store, run, Simulated(fault=jobs.append), budget={"trials": 100}, checkpoints={"count": 1})
    last_trial = max(index for index, job in enumerate(jobs) if isinstance(job, messages.Trial))
    early = [job for job in jobs[:last_trial] if isinstance(job, messages.Fold)]
    assert [job.fold for job in early] == sorted(job.fold for job in early)
    best_of_round = sql(run, "select number from trials where number between 40 and 79 order by score desc limit 5")
    assert {(job.number,) for job in early} == set(best_of_round)
    folds = [(job.number, job.fold) for job in jobs if isinstance(job, messages.Fold)]
    assert len(set(folds)) == len(folds) == count(run, "folds")
    [(winner,)] = sql(run, "select trial from confirmations")
    over_folds = "select trial from folds, json_each(hits) group by trial order by sum(value) desc limit 1"
    assert sql(run, over_folds) == [(winner,)]
    assert sql(run, "select kind from checkpoints where trial = ? order by kind", winner) == [("best",), ("refit",)]
    assert count(run, "tallies") == 100
    said = capsys.readouterr().err
    for words in ("Trials run on a simulated device.", "t2v_r1 20%", "never been opened"):
        assert words in said
    assert sql(run, "select devices from launches") == [('["a simulated device"]',)]


def test_a_flat_search_converges_and_goes_on_only_when_asked(store, run, impatient, capsys):
    flat = World()
    flat.hits = lambda config, videos: World().hits({"family": "ridge"}, videos)
    reason, detail = simulate(store, run, Simulated(flat))
    assert (reason, count(run, "confirmations")) == ("converged", 1)
    assert "no gain beyond the noise" in detail
    trials = count(run, "trials")
    assert simulate(store, run, Simulated(flat))[0] == "converged"
    assert (count(run, "trials"), count(run, "launches")) == (trials, 1)
    assert "--until spent" in capsys.readouterr().err
    assert simulate(store, run, Simulated(flat), budget={"trials": trials + 5})[0] == "trials"
    assert count(run, "trials") == trials + 5


def test_steps_within_the_noise_add_up_to_a_gain_and_put_off_convergence(store, run, impatient):
    class Rising(World):
        steps = 0

        def answer(self, job):
            self.steps += isinstance(job, messages.Trial)
            return super().answer(job)

        def truth(self, config):
            return 0.3 + 0.002 * min(self.steps, 40)

    assert simulate(store, run, Simulated(Rising()))[0] == "converged"
    assert count(run, "trials") > 60


def test_until_spent_searches_on_until_it_is_stopped_and_stop_leaves_a_winner(store, run, impatient):
    def stop_later():
        wait_for(lambda: sql(run, "select 1 from trials where number = 60"))
        said.append(stop(run))

    said, flat = [], World()
    flat.hits = lambda config, videos: World().hits({"family": "ridge"}, videos)
    hang = Simulated(flat, fault=lambda job: HANG if isinstance(job, messages.Trial) and job.number == 60 else None)
    stopper = threading.Thread(target=stop_later)
    stopper.start()
    assert simulate(store, run, hang, budget={"until": "spent"})[0] == "stopped"
    stopper.join()
    assert said == [True]
    assert sql(run, "select trials_seen from confirmations") == [(60,)]
    assert sql(run, "select status, crashes from trials where number = 60") == [("queued", 0)]
    assert simulate(store, run, budget={"trials": 62})[0] == "trials"


def test_stop_says_when_nothing_runs(store, run):
    simulate(store, run, budget={"trials": 1})
    assert "chance" in sql(run, "select reference_scores from study")[0][0]
    assert "No search is running" in nightbridge("stop", run).stdout
    assert simulate(store, run, budget={"trials": 3})[0] == "trials"


def test_a_trial_that_is_busy_at_the_end_holds_up_no_confirmation(store, run, monkeypatch):
    def hang(job):
        if isinstance(job, messages.Trial) and job.number == 12:
            monkeypatch.setattr(search.Search, "_seconds_left", lambda self: 0)
            return HANG

    monkeypatch.setattr(search, "OVERTIME", -1000)
    assert simulate(store, run, Simulated(fault=hang))[0] == "time"
    assert sql(run, "select trials_seen from confirmations") == [(12,)]
    assert sql(run, "select status from trials where number = 12") == [("queued",)]


def test_other_folds_confirm_anew_and_delete_nothing(store, run):
    for folds in (5, 3):
        simulate(store, run, budget={"trials": 10}, confirmation={"folds": folds})
    assert sql(run, "select folds from confirmations") == [(5,), (3,)]
    assert sql(run, "select folds, count(*) from folds group by folds") == [(3, 9), (5, 10)]


def test_stock_optuna_borrows_nothing_and_learns_again_after_a_resume(store, run):
    keys = {"baseline": "optuna", "space": {"family": ["ridge", "kernel", "mlp"]}}
    for trials in (20, 30):
        simulate(store, run, budget={"trials": trials}, **keys)
    assert set(sql(run, "select source from trials")) == {("default",), ("optuna",)}
    assert sql(run, "select count(distinct config) from trials") == [(30,)]


def test_a_second_night_keeps_the_splits_and_starts_with_the_old_winner(store, run, tmp_path):
    old = tmp_path / "old"
    simulate(store, old, budget={"trials": 25}, splits="random")
    sql(old, "insert into notebooks (created_at, trials_seen, text) values ('', 25, 'Whitening helps.')")
    keys = {"splits": "random", "seed": 7, "thresholds": {"t2v_r5": "50%"}, "earlier_run": old}
    for trials in (3, 12):
        simulate(store, run, budget={"trials": trials}, **keys)
    assert sql(run, "select splits from study") == sql(old, "select splits from study")
    [(winner,)] = sql(old, "select config from trials where number = (select trial from confirmations)")
    handed_on = sql(run, "select number, config from trials where source = 'earlier'")
    assert (len(handed_on), handed_on[0][0], json.loads(handed_on[0][1])) == (5, 0, json.loads(winner))
    assert sql(run, "select text from notebooks") == [("Whitening helps.",)]

    narrow = {"family": "ridge", "penalty": 7}
    simulate(store, tmp_path / "narrow", budget={"trials": 1}, space=narrow, **keys)
    assert sql(tmp_path / "narrow", "select source, config ->> 'penalty' from trials") == [("earlier", 7)]
    with pytest.raises(api.InputError, match="was not started from another run"):
        simulate(store, old, splits="random", earlier_run=run)

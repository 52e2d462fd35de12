"""Proposers, pruning and confirmation against made-up scores whose truth is known."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from nightbridge.agent.final_selection import rank
from nightbridge.agent.proposers.random import RandomProposer
from nightbridge.agent.proposers.tpe import TPEProposer
from nightbridge.agent.pruning import Pruner
from nightbridge.db.rows import Trial
from nightbridge.evaluation.intervals import Tally, interval
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space

SHAPE = DataShape("videos", {"a": [8, 1024], "b": [8, 1024]}, 8, 512, False, 480, 9600, 160, 3200)
PROPOSERS = {"tpe": lambda space, rng: TPEProposer(space, rng, 3600), "random": RandomProposer}


def search(kind, space, score, count):
    proposer, trials, seen = PROPOSERS[kind](space, np.random.default_rng(0)), [], set()
    while len(trials) < count and (suggestion := proposer.ask(seen)):
        config, value = suggestion.config, score(suggestion.config)
        status = "failed" if value is None else "complete"
        trials.append(Trial(len(trials), status, "baseline", "", config, 0, value, work=space.cost(config).work()))
        seen.add(space.key(config))
        proposer.began(trials[-1])
        proposer.ended(trials[-1])
    return trials


def bowl(config):
    return 0.9 - abs(config["whiten"] - 0.3) - 0.05 * abs(np.log(config.get("penalty", 1))) - 0.1 * config["centre"]


@pytest.mark.parametrize("kind", PROPOSERS)
def test_suggestions_are_valid_and_new(kind):
    space = Space(SHAPE, {"width": [64, 96], "lr": {"low": 1e-5, "high": 1}})
    trials = search(kind, space, bowl, 150)
    assert len({space.key(trial.config) for trial in trials}) == 150
    assert all(space.validate(trial.config) == trial.config for trial in trials)


def test_tpe_beats_chance_early_and_also_after_it_starts_to_forget():
    scores = {kind: [t.score for t in search(kind, Space(SHAPE, {"family": "ridge"}), bowl, 400)] for kind in PROPOSERS}
    assert np.median(scores["tpe"][30:60]) > np.quantile(scores["random"], 0.8)
    assert np.median(scores["tpe"][-100:]) > np.quantile(scores["random"], 0.9)


def test_tpe_learns_to_avoid_what_fails():
    trials = search("tpe", Space(SHAPE, {"family": "ridge"}), lambda c: None if c["standardise"] else bowl(c), 120)
    assert np.mean([trial.status == "failed" for trial in trials[-60:]]) < 0.15


def test_the_leading_family_gets_most_of_the_work_and_none_starves():
    space = Space(SHAPE, {"family": ["ridge", "cca", "linear"], "epochs": 5})
    work = Counter()
    for trial in search("tpe", space, lambda config: 0.5 + 0.1 * (config["family"] == "linear"), 150):
        work[trial.config["family"]] += trial.work
    assert work["linear"] > work["ridge"] + work["cca"]
    assert min(work.values()) > 0.1 * work.total()


@pytest.mark.parametrize(("slope", "bars"), [(1, [[5, 0.345], [10, 0.345]]), (-1, [])])
def test_halving_is_used_only_where_early_ranks_predict_final_ones(slope, bars):
    pruner = Pruner(SimpleNamespace(fetch=lambda query: []), Space(SHAPE), {})
    trial = Trial(11, "complete", "baseline", "optuna", {"family": "mlp", "epochs": 20, "start": "scratch"}, 0)
    for index in range(10):
        assert index >= 8 or pruner.thresholds(trial) == []
        trial.score = 0.6 + slope * index / 100
        pruner.learn(trial, [{"epoch": 5, "score": 0.3 + index / 100}, {"epoch": 20, "score": trial.score}])
    assert np.allclose(pruner.thresholds(trial), bars) and len(pruner.thresholds(trial)) == len(bars)


def simulate(rng, configurations=200, finalists=8):
    """Whether the top trial, and the confirmed one, are truly the best; and whether the test interval holds the truth.

    A video's hits depend on the configuration's true score, on how hard the video is for all, on how it happens to
    suit that configuration, and on the seed. The validation videos are among those of the folds.
    """
    truth = rng.normal(0.5, 0.012, configurations)
    chances = truth[:, None] + rng.uniform(-0.2, 0.2, 800) + rng.uniform(-0.15, 0.15, (configurations, 800))

    def tally(trial, videos):
        hits = rng.binomial(20, chances[trial, videos] + rng.normal(0, 0.004))
        return Tally(hits.astype(float), np.full(len(hits), 20.0))

    leaders = np.argsort([-tally(trial, np.arange(160)).value for trial in range(configurations)])[:finalists]
    folds = np.array_split(rng.permutation(640), 5)
    winner = rank({trial: Tally.joined([tally(trial, fold) for fold in folds]) for trial in leaders})[0]["trial"]
    found = interval(tally(winner, np.arange(640, 800)))
    return leaders[0] == truth.argmax(), winner == truth.argmax(), found["low"] <= truth[winner] <= found["high"]


def test_confirmation_finds_the_truly_best_more_often_and_intervals_cover():
    rng = np.random.default_rng(0)
    top, confirmed, covered = np.mean([simulate(rng) for _ in range(200)], 0)
    print(f"truly best: top trial {top:.0%}, confirmed {confirmed:.0%}; covered {covered:.1%}")
    assert confirmed > top + 0.1
    assert 0.91 <= covered <= 0.985

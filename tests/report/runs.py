"""Run folders written through the real database layer with made-up scores, for sizes and faults no quick search has."""

from contextlib import contextmanager
from dataclasses import asdict

import numpy as np

from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import create_database, now, write_run
from nightbridge.evaluation.metrics import DIRECTIONS, objectives
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from tests.tools import nightbridge

VARIANTS = {f"vjepa2_layer{layer}": [8, 1024] for layer in (16, 20, 24)}
SHAPE = DataShape("videos", VARIANTS, 8, 512, False, 480, 9600, 160, 3200)
THRESHOLDS = {"t2v_r1": 0.25, "t2v_r5": 0.5}
RECALLS = objectives("videos", DIRECTIONS, small_pools=True)
RANKS = [f"{direction}_{kind}_rank" for direction in DIRECTIONS for kind in ("median", "mean")]


def prose(*arguments, **options):
    """What a command prints, with its line breaks undone."""
    return " ".join(nightbridge(*arguments, **options).stdout.split())


@contextmanager
def writing(path):
    """While this is open, the run holds its lock like a live search."""
    folder = RunFolder(path)
    with folder.locked(), write_run(folder) as writer:
        yield writer


def metrics_at(score, rng):
    noise = iter(rng.uniform(-0.03, 0.03, len(RECALLS)).tolist())
    recalls = {name: score * (0.55 if "_r1_" in f"{name}_" else 1.1) + next(noise) for name in RECALLS}
    ranks = {name: rng.uniform(1, 40) for name in RANKS}
    plain = {"cosine": rng.uniform(0.1, 0.95), "cosine_constant": 0.92, "hubness": 0.1, "collapse": rng.random()}
    return recalls | ranks | plain | {"t2v_mean": score, "train_score": 0.9}


def make_run(path, count, *, seed=0, llm_gain=0.0, notes=(), labels=(), test_pool=160, stop="trials", **llm):
    """Both arms draw scores from one distribution; every third agent trial is the LLM's, and `llm_gain` higher."""
    rng, space = np.random.default_rng(seed), Space(SHAPE)
    settings = Settings(features="store", thresholds=THRESHOLDS, llm={"model": "made-up", **llm})
    registration = {"task": "videos", "objective": "t2v_mean", "thresholds": THRESHOLDS, "inputs": ["vjepa2"]}
    path.mkdir()
    create_database(
        RunFolder(path),
        registration=registration | {"seed": seed, "labels": list(labels), "directions": list(DIRECTIONS)},
        splits={},
        facts={
            "videos": {"train": 480, "val": 160, "test": test_pool},
            "shape": asdict(SHAPE),
            "encoders": {},
            "notes": list(notes),
            "store": "store",
        },
        settings=settings.model_dump(mode="json"),
        reference_scores={"chance": metrics_at(0.06, rng), "untrained CLIP": metrics_at(0.7, rng)},
    )
    with writing(path) as writer, writer.transaction():
        launch = {"seconds": float(count), "coordinator_seconds": 0, "devices": ["cpu"], "versions": {}}
        writer.add(schema.launches, started_at=now(), stop_reason=stop, **launch)
        for number in range(count):
            source = "default" if number < 3 else "llm" if number % 6 == 5 else "optuna"
            arm = "agent" if number % 2 and number > 3 else "baseline"
            trial = Trial(number, "complete", arm, source, space.draw(rng), seed, seconds=rng.uniform(0.5, 1.5))
            trial.score, trial.clock = rng.normal(0.45, 0.05) + llm_gain * (source == "llm"), number + 2.0
            if source == "llm":
                trial.proposal = propose(writer, f"Guess {number}. " * 15, trial.score + 0.1, trial.config)
            _end(writer, trial, rng)
    return path


def call(writer, status="ok", **values):
    cost = {"prompt_tokens": 2000, "completion_tokens": 500, "usd": 0.002}
    row = {"purpose": "propose", "model": "made-up", "progress": 0, "is_read": True, "prompt": "word " * 1600}
    return writer.add(schema.calls, started_at=now(), status=status, **cost | row | values)


def propose(writer, hypothesis, predicted=None, config=None, status="run"):
    row = {"hypothesis": hypothesis, "predicted": predicted, "config": config}
    return writer.add(schema.proposals, call=call(writer), source="llm", status=status, **row)


def _end(writer, trial, rng):
    if trial.number % 20 == 12:
        trial.status, trial.score, trial.error = "failed", None, "the loss is not finite"
        return writer.save_trial(trial)
    trial.best_epoch = epochs = trial.config.get("epochs", 0)
    trial.status = "pruned" if trial.number % 10 == 7 else "complete"
    trial.metrics = metrics_at(trial.score, rng)
    curve = [
        {"epoch": epoch, "loss": 3 / epoch if epoch else None, "score": trial.score - (epochs - epoch) / 400}
        for epoch in range(epochs + 1)
    ]
    return writer.save_trial(trial, curve)


def judge_winner(path, r1):
    """Record a verdict whose t2v_r1 is `r1`, give or take four points."""

    def around(**values):
        return {name: {"value": value, "low": value - 0.04, "high": value + 0.04} for name, value in values.items()}

    with writing(path) as writer:
        result = {
            "trial": writer.winner().number,
            "metrics": around(t2v_r1=r1, t2v_r5=0.7, t2v_mean=0.6),
            "thresholds": THRESHOLDS,
            "headline": writer.study.headline,
            "pool": 160,
            "references": {"untrained CLIP": around(t2v_r1=0.5, t2v_r5=0.78, t2v_mean=0.71)},
            "against": around(**{"untrained CLIP": -0.11}),
            "drop": {"measure": "t2v_mean", "pool": 160, "validation": 0.63, "test": 0.6},
            "openings": 1,
            "notes": [],
        }
        writer.add(schema.verdicts, trial=result["trial"], opened_at=now(), result=result)
    return result

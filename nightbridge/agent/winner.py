"""A trial's weights: from its checkpoint, or trained and scored again if that is gone."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.workers.interface import load_job
from nightbridge.workers.local import LocalWorker


@dataclass(frozen=True)
class Weights:
    content: bytes  # safetensors
    metrics: dict[str, float | None]  # of these very weights, on validation
    retrained: bool


def weights_of(record: Record, trial: Trial, features: Path | str | None = None) -> Weights:
    if content := record.checkpoint(trial.number):
        return Weights(content, trial.metrics, False)
    say(f"Trial {trial.number}'s checkpoint is gone, so it is trained and scored again.")
    load = load_job(features or record.study.facts["store"], record.splits(), record.study.registration)
    job = {"kind": "trial", "config": trial.config, "seed": trial.seed, "limits": {"epochs": trial.best_epoch}}
    with closing(LocalWorker()) as worker:
        answer = worker.answer(load, job)
    if "error" in answer:
        raise InputError(f"Trial {trial.number} could not be trained again: {answer['error']}")
    return Weights(answer["weights"], answer["metrics"], True)

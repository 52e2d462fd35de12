"""A trial's weights: from its checkpoint, or trained and scored again if that is gone."""

from dataclasses import dataclass
from pathlib import Path

from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.workers.local import run_once
from nightbridge.workers.messages import Failed, Fit, Fitted, Load


@dataclass(frozen=True)
class Weights:
    content: bytes  # safetensors
    metrics: dict[str, float | None]  # of these very weights, on validation
    retrained: bool


def weights_of(record: Record, trial: Trial, features: Path | str | None = None) -> Weights:
    if content := record.checkpoint(trial.number):
        return Weights(content, trial.metrics, False)
    say(f"Trial {trial.number}'s checkpoint is gone, so it is trained and scored again.")
    load = Load.of(features or record.study.facts["store"], record.splits(), record.study.registration)
    result = run_once(load, Fit(trial.number, trial.config, trial.seed, trial.best_epoch or 0))
    if isinstance(result, Failed):
        raise InputError(f"Trial {trial.number} could not be trained again: {result.error}")
    assert isinstance(result, Fitted)
    return Weights(result.checkpoint.weights, result.metrics, True)

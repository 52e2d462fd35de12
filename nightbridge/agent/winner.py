"""A trial's weights: from its checkpoint, or made now and kept, so that every later command gets the same."""

from dataclasses import dataclass
from pathlib import Path

from nightbridge.db.checkpoints import CheckpointFiles
from nightbridge.db.kept import save_spare
from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.files import sha256
from nightbridge.workers.local import run_once
from nightbridge.workers.messages import Failed, Fit, Fitted, Load


@dataclass(frozen=True)
class Weights:
    """A checkpoint, and what may be said of it."""

    content: bytes  # safetensors
    sha256: str
    validation: dict[str, float | None]  # always from weights that did not train on those videos
    retrained: bool  # whether the search's own checkpoint was lost


def weights_of(record: Record, trial: Trial, features: Path | str | None = None, kind: str | None = None) -> Weights:
    """The weights that are judged and exported, unless `kind` asks for the trial's own (`best`) in place of a refit."""
    kind = kind or record.study.final_kind
    for kept in record.kept(trial.number, kind):
        if content := kept.read(record.folder):
            return Weights(content, kept.sha256, kept.metrics or trial.metrics, kept.metrics is not None)
    fitted = _fit(record, trial, features, with_validation=kind == "refit")
    content, metrics = fitted.checkpoint.weights, fitted.metrics or None
    if isinstance(record, Writer):
        CheckpointFiles(record).save(trial, kind, content, sha256(content), fitted.checkpoint.examples, metrics)
    else:
        try:
            save_spare(record.folder, trial.number, kind, content, metrics)
        except OSError as error:
            say(f"The weights cannot be kept in {record.folder.path}: {error.strerror}.")
    return Weights(content, sha256(content), metrics or trial.metrics, metrics is not None)


def _fit(record: Record, trial: Trial, features: Path | str | None, with_validation: bool) -> Fitted:
    if with_validation:
        say(f"Trial {trial.number} is fitted again, on the training and validation videos.")
    else:
        say(f"Trial {trial.number}'s checkpoint is gone, so it is trained and scored again.")
    load = Load.of(features or record.study.facts["store"], record.splits(), record.study.registration)
    result = run_once(load, Fit(trial.number, trial.config, trial.seed, trial.best_epoch or 0, with_validation))
    if isinstance(result, Failed):
        moved = "" if Path(load.folder).is_dir() else " If the store has moved, name it with --features."
        raise InputError(f"Trial {trial.number} could not be trained again: {result.error}{moved}")
    assert isinstance(result, Fitted)
    return result

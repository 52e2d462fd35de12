"""A trial's weights: from its checkpoint, or made now and kept, so that every later command gets the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nightbridge.db.checkpoints import CheckpointFiles
from nightbridge.db.kept import save_spare
from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.files import sha256
from nightbridge.model.stand_ins import without_captions
from nightbridge.search_space.family import Family
from nightbridge.workers.local import run_once
from nightbridge.workers.messages import Failed, FamilySource, Fit, Fitted, Load


@dataclass(frozen=True)
class Weights:
    """A checkpoint, and what may be said of it."""

    content: bytes  # safetensors
    sha256: str
    validation: dict[str, float | None]  # always from weights that did not train on those videos
    retrained: bool  # whether the search's own checkpoint was lost
    has_stand_ins: bool = False  # in its query bank, in place of training captions


def final_weights(record: Record, trial: Trial, family: Family, features: Path | str | None = None) -> Weights:
    """The weights that are judged and exported: the refit if the study has one, with no captions in the query bank."""
    if final := _kept(record, trial, "final"):
        return replace(final, has_stand_ins=True)
    fitted = weights_of(record, trial, family, record.study.fitted_kind, features)
    if trial.config.get("bank", "none") == "none" or record.verdict(trial, fitted.sha256):
        return fitted  # a verdict from before stand-ins holds for those weights alone
    content = without_captions(fitted.content, trial.config["beta"])
    _keep(record, trial, "final", content, fitted.validation if fitted.retrained else None)
    return replace(fitted, content=content, sha256=sha256(content), has_stand_ins=True)


def weights_of(record: Record, trial: Trial, family: Family, kind: str, features: Path | str | None = None) -> Weights:
    """The trial's own weights (`best`), or its `refit`."""
    if kept := _kept(record, trial, kind):
        return kept
    fitted = _fit(record, trial, family, features, with_validation=kind == "refit")
    content, metrics = fitted.checkpoint.weights, fitted.metrics or None
    _keep(record, trial, kind, content, metrics, fitted.checkpoint.examples)
    return Weights(content, sha256(content), metrics or trial.metrics, retrained=metrics is not None)


def _kept(record: Record, trial: Trial, kind: str) -> Weights | None:
    for kept in record.kept(trial.number, kind):
        if content := kept.read(record.folder):
            return Weights(content, kept.sha256, kept.metrics or trial.metrics, retrained=kept.metrics is not None)
    return None


def _keep(
    record: Record,
    trial: Trial,
    kind: str,
    content: bytes,
    metrics: dict[str, Any] | None,
    examples: Sequence[Any] = (),
) -> None:
    if isinstance(record, Writer):
        CheckpointFiles(record).save(trial, kind, content, sha256(content), examples, metrics)
        return
    try:
        save_spare(record.folder, trial.number, kind, content, metrics)
    except OSError as error:
        say(f"The weights cannot be kept in {record.folder.path}: {error.strerror}.")


def _fit(record: Record, trial: Trial, family: Family, features: Path | str | None, with_validation: bool) -> Fitted:
    if with_validation:
        say(f"Trial {trial.number} is fitted again, on the training and validation videos.")
    else:
        say(f"Trial {trial.number}'s checkpoint is gone, so it is trained and scored again.")
    load = Load.of(features or record.study.facts["store"], record.splits(), record.study.registration)
    job = Fit(
        trial.number, trial.config, trial.seed, trial.best_epoch or 0, with_validation, source=FamilySource.of(family)
    )
    result = run_once(load, job)
    if isinstance(result, Failed):
        moved = "" if Path(load.folder).is_dir() else " If the store has moved, name it with --features."
        raise InputError(f"Trial {trial.number} could not be trained again: {result.error}{moved}")
    assert isinstance(result, Fitted)
    return result

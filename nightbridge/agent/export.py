"""Writing a trial as a model folder. It needs no lock, so it works during a search, and opens no test video."""

from importlib.metadata import version
from pathlib import Path

import safetensors.numpy

from nightbridge.agent.winner import Weights, weights_of
from nightbridge.db.record import Record, read_run
from nightbridge.db.rows import Trial
from nightbridge.db.seal import openings
from nightbridge.errors import InputError
from nightbridge.files import inside, write_atomically
from nightbridge.model import layout as files
from nightbridge.model.card import write_card
from nightbridge.trials.translator import arrays_read


def export(
    run: Path | str,
    output: Path | str,
    *,
    trial: int | None = None,
    features: Path | str | None = None,
    replace: bool = False,
) -> Path:
    """Write the winner, or `trial`. `features` names a store that has moved, if the checkpoint must be trained again.

    Exporting the same weights again brings the card up to date. Another model is overwritten only with `replace`.
    """
    output = Path(output)
    held = _weights_in(output)
    with read_run(run) as record:
        chosen = record.chosen(trial)
        weights = weights_of(record, chosen, features)
        description = _describe(record, chosen, weights)
        encoders, splits, audit = record.study.facts["encoders"], record.splits(), record.audit(chosen)
        trained_on = [video for name in record.study.trained_splits for video in splits[name]]
    same = held == description.weights_sha256
    if held and not same and not replace:
        raise InputError(f"{output} holds another model. Choose a new folder, or pass --replace.")
    output.mkdir(parents=True, exist_ok=True)
    # The description goes first: it marks the folder as a model's, and its hash shows if the weights did not follow.
    files.write_json(output, files.DESCRIPTION, description.model_dump(mode="json"))
    if encoders or not same:  # for a store that named none, the user may have added them
        files.write_json(output, files.ENCODERS, encoders)
    marks = {"train": sorted(map(files.mark, trained_on)), "test": sorted(map(files.mark, splits["test"]))}
    files.write_json(output, files.SPLITS, marks)
    if not files.read_audit(output, description):
        inside(output, files.AUDIT).unlink(missing_ok=True)
        if audit and audit.get("weights") == description.weights_sha256:
            files.write_json(output, files.AUDIT, audit)
    write_atomically(inside(output, files.WEIGHTS), weights.content)
    write_card(output)
    return output


def _weights_in(output: Path) -> str | None:
    """The hash of the model that is there already. Anything else is not written over."""
    if output.is_dir() and (output / files.DESCRIPTION).exists():
        return files.read_description(output).weights_sha256
    if output.is_file() or (output.is_dir() and any(not path.name.startswith(".") for path in output.iterdir())):
        raise InputError(f"{output} exists and is not a model folder. Name a new or empty folder.")
    return None


def _describe(record: Record, trial: Trial, weights: Weights) -> files.Description:
    study, winner, tensors = record.study, record.winner(), safetensors.numpy.load(weights.content)
    confirmed = "cross-validation" if record.confirmation() else "validation"
    origin = {
        "study": study.created_at,
        "trial": trial.number,
        "seed": trial.seed,
        "source": trial.source,
        "chosen_by": confirmed if winner and winner.number == trial.number else "user",
        "trials": record.finished(),
        "retrained": weights.retrained,
        "refit": study.registration.refit,
        "ridge_in_effect": trial.is_ridge_in_effect,
        "openings": openings(record),
        "objective": study.objective,
        "thresholds": study.thresholds,
        "headline": study.headline,
        "videos": study.facts["videos"],
        "validation": weights.validation,
        "references": study.reference_scores,
        "verdict": record.verdict(trial, weights.sha256),
        "notes": [*study.facts["notes"], *filter(None, [study.pool_note])],
    }
    content = {
        "nightbridge": version("nightbridge"),
        "config": trial.config,
        "arrays": arrays_read(trial.config),
        "shape": study.facts["shape"],
        "moments": study.registration.moments if study.registration.task == "moments" else None,
        "weights_sha256": weights.sha256,
        "training_captions": len(tensors.get("bank", ())) * (trial.config["bank"] != "none"),
        "training_videos": len(tensors.get("parts.0.landmarks", ())),
        "origin": origin,
    }
    return files.checked(files.Description, content, record.folder.database)

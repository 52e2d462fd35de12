"""Writing a trial as a model folder. It needs no lock, so it works during a search, and opens no test video."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import safetensors

from nightbridge.agent.winner import Weights, final_weights
from nightbridge.db.families import family_of
from nightbridge.db.record import Record, read_run
from nightbridge.db.rows import Trial
from nightbridge.db.seal import openings
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.files import inside, write_atomically
from nightbridge.model import layout as files
from nightbridge.model.card import write_card
from nightbridge.search_space.shape import arrays_of, arrays_read


def export(
    run: Path | str,
    output: Path | str,
    *,
    trial: int | None = None,
    features: Path | str | None = None,
    replace: bool = False,
    include_features: bool | Callable[[str], bool] = False,
    trust_code: bool = False,
) -> Path:
    """Write the winner, or `trial`. `features` names a store that has moved, if weights must be trained again.

    Exporting the same weights again brings the card up to date. Another model is overwritten only with `replace`.
    Weights that hold training videos' features need `include_features`: True, or a function that is asked.
    """
    output = Path(output)
    held = _model_in(output)
    with read_run(run) as record:
        chosen = record.chosen(trial)
        family = family_of(record, chosen.config, trust_code=trust_code)
        weights = final_weights(record, chosen, family, features)
        description, splits = _describe(record, chosen, weights), _splits(record, chosen)
        encoders, audit = record.study.facts["encoders"], record.audit(chosen)
    same = held is not None and held.weights_sha256 == description.weights_sha256
    if held and not same and not replace:
        raise InputError(f"{output} holds another model. Choose a new folder, or pass --replace.")
    if not same:
        _require_consent(description, include_features)
    output.mkdir(parents=True, exist_ok=True)
    # The description goes first: it marks the folder as a model's, and its hash shows if the weights did not follow.
    files.write_json(output, files.DESCRIPTION, description.model_dump(mode="json"))
    if encoders or not same:  # for a store that named none, the user may have added them
        files.write_json(output, files.ENCODERS, encoders)
    files.write_json(output, files.SPLITS, splits.model_dump(mode="json"))
    if not files.read_audit(output, description):
        inside(output, files.AUDIT).unlink(missing_ok=True)
        if audit and audit.get("weights") == description.weights_sha256:
            files.write_json(output, files.AUDIT, audit)
    if source := files.source_name(description):
        write_atomically(inside(output, source), family.source.encode())
    if held and (former := files.source_name(held)) and former != source:
        with suppress(InputError):  # a file that the user has changed stays
            files.read_source(output, held)
            inside(output, former).unlink()
    write_atomically(inside(output, files.WEIGHTS), weights.content)
    write_card(output)
    return output


def _model_in(output: Path) -> files.Description | None:
    """The model that is there already. Anything else is not written over."""
    if output.is_dir() and (output / files.DESCRIPTION).exists():
        return files.read_description(output)
    if output.is_file() or (output.is_dir() and any(not path.name.startswith(".") for path in output.iterdir())):
        raise InputError(f"{output} exists and is not a model folder. Name a new or empty folder.")
    return None


def _require_consent(description: files.Description, consent: bool | Callable[[str], bool]) -> None:
    if description.training_captions:
        say("These weights were judged with training captions in their query bank, so they keep them. See the card.")
    if not description.training_videos:
        return
    fact = (
        f"Trial {description.origin.trial} ({description.config['family']}) keeps {description.training_videos:,} rows "
        "of its training videos' features, and whoever gets the folder gets those too."
    )
    if not (consent(fact) if callable(consent) else consent):
        raise InputError(f"{fact} Pass --include-features to export it, or name a trial of another family (--trial).")


def _splits(record: Record, trial: Trial) -> files.Splits:
    marks = {name: sorted(map(files.mark, ids)) for name, ids in record.splits().items()}
    marks["train"] = sorted(mark for name in record.study.trained_splits for mark in marks[name])
    signatures = record.signatures().get(arrays_of(trial.config["variant"])[0])
    return files.checked(files.Splits, marks | {"signatures": signatures}, record.folder.database)


def _describe(record: Record, trial: Trial, weights: Weights) -> files.Description:
    study, config = record.study, trial.config
    shapes = {name: tensor["shape"] for name, tensor in safetensors.deserialize(weights.content)}
    bank = 0 if config["bank"] == "none" else shapes["bank"][0]
    content = {
        "nightbridge": version("nightbridge"),
        "config": config,
        "arrays": arrays_read(config),
        "shape": study.facts["shape"],
        "moments": study.registration.moments if study.registration.task == "moments" else None,
        "weights_sha256": weights.sha256,
        "stand_ins": bank if weights.has_stand_ins else 0,
        "training_captions": 0 if weights.has_stand_ins else bank,
        "training_videos": _rows_of_features(record, trial, shapes),
        "origin": _origin(record, trial, weights),
    }
    return files.checked(files.Description, content, record.folder.database)


def _rows_of_features(record: Record, trial: Trial, shapes: dict[str, list[int]]) -> int:
    """A kernel's landmarks. In a written family, also any matrix that has a row for each training video."""
    videos = sum(record.study.facts["videos"][name] for name in record.study.trained_splits)
    is_written = "version" in trial.config
    rows = [
        shape[0]
        for name, shape in shapes.items()
        if name.startswith("parts.") and len(shape) > 1 and ("landmarks" in name or (is_written and shape[0] == videos))
    ]
    return max(rows, default=0)


def _origin(record: Record, trial: Trial, weights: Weights) -> dict[str, object]:
    study, winner = record.study, record.winner()
    confirmed = "cross-validation" if record.confirmation() else "validation"
    return {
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
        "same_words_hit": study.registration.same_words_hit,
        "any_window_hits": study.registration.any_window_hits,
        "group_by_id": study.registration.group_by_id,
        "thresholds": study.thresholds,
        "headline": study.headline,
        "videos": study.facts["videos"],
        "validation": weights.validation,
        "references": study.reference_scores,
        "verdict": record.verdict(trial, weights.sha256),
        "notes": [*study.facts["notes"], *filter(None, [study.pool_note])],
    }

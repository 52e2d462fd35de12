"""Opening the sealed test split of a run."""

from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.agent.winner import Weights, final_weights, weights_of
from nightbridge.db import schema
from nightbridge.db.families import family_of
from nightbridge.db.record import Record
from nightbridge.db.rows import Study, Trial
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.seal import record_opening
from nightbridge.db.writer import write_run
from nightbridge.errors import InputError
from nightbridge.evaluation.judge import verdict_of
from nightbridge.evaluation.metrics import depends_on_pool
from nightbridge.features.store import Store
from nightbridge.search_space.family import Family
from nightbridge.study.splits import open_splits
from nightbridge.workers.sandbox import unavailable


def verdict(
    run: Path | str, *, trial: int | None = None, features: Path | str | None = None, trust_code: bool = False
) -> dict[str, Any]:
    """Score the winner, or `trial`, on the test split and hold it against the registered thresholds."""
    folder = RunFolder(run)
    folder.require_run()
    with folder.locked(), write_run(folder) as writer:
        study, chosen, splits = writer.study, writer.chosen(trial), writer.splits()
        features = features or study.facts["store"]
        store = open_splits(features, splits, study.registration)
        family = family_of(writer, chosen.config, trust_code=trust_code)
        _require_runnable(family)
        own = weights_of(writer, chosen, family, "best", features)
        judged = final_weights(writer, chosen, family, features)

        earlier = [row.trial for row in writer.rows(schema.verdicts)]
        row, openings = record_opening(writer, features, chosen, judged.sha256)  # before anything is seen
        result = {
            "trial": chosen.number,
            **_scores(store, splits, study, chosen, family, judged, own),
            "thresholds": study.thresholds,
            "pool": len(splits["test"]),
            "headline": study.headline,
            "weights_sha256": judged.sha256,
            "refit": study.registration.refit,
            "openings": openings,
            "notes": _notes(writer, chosen, own, earlier, openings),
        }
        result = {"verdict": verdict_of(result), **result}
        writer.change(schema.verdicts, schema.verdicts.c.id == row, result=result)
    return result


def _require_runnable(family: Family) -> None:
    """So that no opening is spent on code that may not run."""
    if not family.trusted and (reason := unavailable()):
        raise InputError(
            f"{family.filename} is code from the run, and no sandbox can be enforced here: {reason}. "
            "If you have read it and trust it, pass --trust-code."
        )


def _scores(
    store: Store,
    splits: dict[str, list[str]],
    study: Study,
    trial: Trial,
    family: Family,
    judged: Weights,
    own: Weights,
) -> dict[str, Any]:
    """`store` holds the splits one after the other."""
    from nightbridge.evaluation.held_out import HeldOut  # these import torch
    from nightbridge.workers.sandboxed_head import Heads

    ends = np.cumsum([len(ids) for ids in splits.values()])
    videos = dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    trained_on = np.concatenate([videos[name] for name in study.trained_splits if name in videos])
    groups = store.videos["group"].to_numpy(str)[videos["test"]]

    heads = Heads()
    final = HeldOut(store, study.registration, trial.config, judged.content, family, heads)
    measured = final.measure(trained_on, videos["test"])
    scores = measured.scores(groups, study.objective, study.headline)
    scores["reads_clip"] = trial.reads_clip
    scores["gain"] = measured.gain(groups, study.objective) if trial.reads_clip else None

    # A refit has seen the validation videos, so the fall is taken with the trial's own weights.
    unseen = HeldOut(store, study.registration, trial.config, own.content, family, heads)
    sizes = len(videos["val"]), len(videos["test"])
    size = min(sizes) if depends_on_pool(study.objective) else max(sizes)
    scores["drop"] = {
        "measure": study.objective,
        "pool": min(sizes),
        "validation": unseen.objective(videos["val"], size),
        "test": unseen.objective(videos["test"], size),
    }
    return scores


def _notes(record: Record, trial: Trial, weights: Weights, earlier: list[int], openings: int) -> list[str]:
    """`earlier` holds the trial of each opening that this run made before."""
    notes, winner = list(record.study.facts["notes"]), record.chosen()
    if others := sorted(set(earlier) - {trial.number}):
        notes.append(
            f"The test split was opened before, for trial {', '.join(map(str, others))}. "
            "A later winner may have been chosen in its light, so this verdict is weaker."
        )
    if elsewhere := max(0, openings - len(earlier) - 1):
        notes.append(
            f"Some or all of these test videos were scored before outside this run (openings: {elsewhere:,}). "
            "This study may have been set up in that light, so this verdict is weaker."
        )
    if trial.number != winner.number:
        notes.append(f"Trial {trial.number} was named by the user. The winner is trial {winner.number}.")
    if weights.retrained:
        notes.append("The checkpoint was gone, so the trial was trained again.")
    return notes

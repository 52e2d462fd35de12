"""Opening the sealed test split: the only code that scores a model on it."""

from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.agent.winner import weights_of
from nightbridge.db import schema
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import now, write_run
from nightbridge.evaluation.judge import judge
from nightbridge.study.splits import open_splits


def verdict(run: Path | str, *, trial: int | None = None, features: Path | str | None = None) -> dict[str, Any]:
    """Score the winner, or `trial`, on the test split and hold it against the registered thresholds."""
    folder = RunFolder(run)
    folder.require_run()
    with folder.locked(), write_run(folder) as writer:
        study, chosen, splits = writer.study, writer.chosen(trial), writer.splits()
        store = open_splits(features or study.facts["store"], splits, study.registration)
        weights, winner = weights_of(writer, chosen, features), writer.chosen()

        from nightbridge.evaluation.held_out import examine

        earlier = [row.trial for row in writer.rows(schema.verdicts)]
        opening = writer.add(schema.verdicts, trial=chosen.number, opened_at=now())  # before anything is seen
        ends = np.cumsum([len(ids) for ids in splits.values()])
        positions = dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        scores = examine(store, study.registration, positions, chosen.config, weights.content)
        notes = list(study.facts["notes"])
        if others := sorted(set(earlier) - {chosen.number}):
            notes.append(
                f"The test split was opened before, for trial {', '.join(map(str, others))}. "
                "A later winner may have been chosen in its light, so this verdict is weaker."
            )
        if chosen.number != winner.number:
            notes.append(f"Trial {chosen.number} was named by the user. The winner is trial {winner.number}.")
        if weights.retrained:
            notes.append("The checkpoint was gone, so the trial was trained again.")
        bounds = {name: (found["low"], found["high"]) for name, found in scores["metrics"].items()}
        result = {"verdict": judge(study.thresholds, bounds), "trial": chosen.number, **scores}
        result |= {"thresholds": study.thresholds, "pool": len(splits["test"]), "headline": study.headline}
        result |= {"openings": len(earlier) + 1, "notes": notes}
        writer.change(schema.verdicts, schema.verdicts.c.id == opening, result=result)
    return result

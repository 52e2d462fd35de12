"""Does a learning curve up to half of the training videos predict the score with all of them?

python -m benchmarks.learning_curve STORE
"""

import sys
import tempfile
from pathlib import Path

import nightbridge
from nightbridge.api.ablation import ablate
from nightbridge.evaluation.learning_curve import gain_from_twice
from nightbridge.report.formatting import points, table
from nightbridge.text import percent

SEEDS = (1, 2, 3)  # each draws other folds and other subsets
TRIALS = 4  # the default ridges: one on each layer, and one with every part on


def main(store: str) -> None:
    rows = [["seed", "trial", "videos", "scores", "predicted", "measured", "error"]]
    study = {"features": store, "thresholds": {"t2v_r1": "25%"}, "llm": "none", "space": {"family": ["ridge"]}}
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            keys = study | {"seed": seed, "confirmation": {"finalists": 0}}
            nightbridge.run(keys, run, trials=TRIALS, workers=1, quiet=True)
            for trial in (1, TRIALS - 1):
                curve = ablate(run, curve=True, folds=4, trial=trial, workers=1)
                scores = {row["videos"]: row["score"] for row in curve["rows"]}
                predicted = scores[max(scores)] + (gain_from_twice(scores) or 0)
                sizes, seen = " ".join(map(str, scores)), " ".join(map(percent, scores.values()))
                outcome = percent(predicted), percent(curve["score"]), points(predicted - curve["score"])
                rows.append([str(seed), str(trial), sizes, seen, *outcome])
    print("\n".join(table(rows)))


if __name__ == "__main__":
    main(sys.argv[1])

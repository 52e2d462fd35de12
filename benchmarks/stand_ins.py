"""What the query bank's stand-ins cost: python benchmarks/stand_ins.py STORE [ARRAY]

Four-fold cross-validation over the training and validation videos. The test split is not read.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.features.store import TEXT
from nightbridge.model.stand_ins import without_captions
from nightbridge.report.formatting import points_between
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.settings import Settings
from nightbridge.study.splits import make_folds, open_splits
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.training import Training
from nightbridge.trials.translator import Translator

FOLDS = 4
RIDGE = {"whiten": 0.2, "whiten_query": 0.19, "whiten_floor": 0.8, "steadiness": 1.6}
CASES = {
    "plain bank": (["vjepa2"], RIDGE | {"beta": 26.5}),
    "balanced bank": (["vjepa2"], RIDGE | {"bank": "balanced", "beta": 40}),
    "fused with CLIP": (["vjepa2", "clip"], RIDGE | {"beta": 30, "fusion": 0.5}),
}


def main(folder: Path, array: str | None = None) -> None:
    torch.set_num_threads(1)
    for name, (inputs, changes) in CASES.items():
        study = register(Settings(features=folder, inputs=inputs, thresholds={"t2v_r1": "20%"}, llm="none"))
        space, registration = Space(DataShape(**study["facts"]["shape"])), study["registration"]
        store = open_splits(folder, {split: study["splits"][split] for split in ("train", "val")}, registration)
        cache, config = FeatureCache(store, torch.device("cpu")), space.validate(changes | {"variant": array})
        fold_of = make_folds(store.videos["group"].to_numpy(str), FOLDS, seed=1)
        before, after = [], []
        for fold in range(FOLDS):
            train, held = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
            evaluator = Evaluator(cache, registration, train, held, fold)
            translator = Translator(space.family_of(config), config, cache, store.arrays[TEXT].shape[1])
            own = Training(translator, evaluator.training_set).run_for(0).checkpoint(evaluator.training_set)
            shared = without_captions(own, config["beta"])
            before.append(evaluator.tally(translator.load(own)))
            after.append(evaluator.tally(translator.load(shared)))
        print(f"{name:16} {points_between(difference(Tally.joined(after), Tally.joined(before)))} points of t2v_mean")

    captions, stand_ins = (safetensors.numpy.load(weights)["bank"].astype(np.float32) for weights in (own, shared))
    for name, vectors in (("stand-ins", stand_ins), ("held-out captions", evaluator.gallery._text.numpy())):
        nearest = (vectors @ captions.T).max(1) / np.linalg.norm(vectors, axis=1)
        print(f"{name}: cosine to the nearest training caption {np.median(nearest):.2f}, at most {nearest.max():.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:3])

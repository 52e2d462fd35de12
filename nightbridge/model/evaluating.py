"""Scoring an exported model, or any system's vectors, on the captioned videos of any store."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from nightbridge.errors import InputError
from nightbridge.evaluation import metrics
from nightbridge.evaluation.held_out import HeldOut, measure_vectors
from nightbridge.evaluation.ledger import Ledger
from nightbridge.evaluation.marks import marks_of
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.scores import CLIP_ALONE, Measured
from nightbridge.evaluation.signatures import mark
from nightbridge.features.moments import has_separate_windows
from nightbridge.features.store import FRAMES, LABEL, TEXT, Store, open_store
from nightbridge.model import layout as files
from nightbridge.model.folder import ModelFolder
from nightbridge.model.given_vectors import read_vectors
from nightbridge.model.matching import require_finite
from nightbridge.model.seen import seen_videos
from nightbridge.search_space.shape import arrays_of
from nightbridge.study.groups import find_groups
from nightbridge.workers.sandboxed_head import Heads

MIN_VIDEOS = 2


def evaluate(
    model: Path | str, store: Path | str, *, split: str | None = None, trust_code: bool = False
) -> dict[str, Any]:
    """Metrics with intervals, beside the references. `model` is a model folder, or a .npz or .npy file of vectors.

    Videos that a model has seen are left out. `split` keeps only that split of the store. It counts as an opening.
    """
    opened = open_store(store)
    if Path(model).is_file():
        return _of_vectors(Path(model), opened, split)
    return _of_model(ModelFolder(model, trust_code=trust_code), opened, split)


def _of_model(model: ModelFolder, store: Store, split: str | None) -> dict[str, Any]:
    description, origin, splits = model.description, model.description.origin, files.read_splits(model.path)
    if store.arrays[TEXT].shape[1] != description.shape.clip_width:
        raise InputError(f"The captions of {store.folder} were embedded by another CLIP than the model's. Use its own.")
    variants = [name for name in description.shape.variants if name in model.open(store).arrays]
    store = _grouped(store, variants[0], origin.group_by_id)
    seen, asked = seen_videos(splits, store), _asked(store, split)
    held = _by_id(store, asked & ~seen)
    left_out = int((asked & seen).sum())
    _require_enough(store, held, f", and the model has seen {left_out:,} others" if left_out else "")

    marks = np.array([mark(video) for video in store.videos["video_id"]])
    trained, validated = seen & _asked(store, None) & np.isin(marks, splits.train), np.isin(marks, splits.val)
    train = np.concatenate([_by_id(store, trained & ~validated), _by_id(store, trained & validated)])
    reads_clip = "fusion" in model.config or FRAMES in arrays_of(model.config["variant"])
    kept = [name.removeprefix(metrics.RETENTION) for name in origin.headline if name.startswith(metrics.RETENTION)]
    is_own_test = np.isin(marks[held], splits.test).all()
    protocol = EvaluationProtocol(
        task="moments" if description.moments else "videos",
        objective=origin.objective,
        thresholds=origin.thresholds,
        directions=_directions(FRAMES in store.arrays and not reads_clip),
        labels=[name for name in kept if len(train) and LABEL + name in store.videos],
        variants=variants,
        moments=description.moments.model_dump() if description.moments else {},
        same_words_hit=origin.same_words_hit if is_own_test else _is_unofficial(store),
        any_window_hits=origin.any_window_hits if is_own_test else has_separate_windows(store),
    )
    protocol = _within_reach(protocol, len(held))
    part = store.take(np.concatenate([train, held]))
    require_finite(part, [*model.arrays, TEXT])
    weights = HeldOut(part, protocol, model.config, model.weights, model.family, Heads())

    _, openings = Ledger().open(marks_of(store.take(held)))  # before anything is seen
    measured = weights.measure(np.arange(len(train)), len(train) + np.arange(len(held)))
    notes = [f"{left_out:,} videos are left out: the model trained or was chosen on them, or on related ones."]
    notes = notes if left_out else []
    if not splits.signatures:
        notes.append("This model knows the videos that it has seen by their ids alone, so it misses renamed copies.")
    result = _result(measured, store, held, protocol, origin.headline, openings, notes)
    if CLIP_ALONE in measured.tallies:
        result["gain"] = measured.gain(store.videos["group"].to_numpy(str)[held], protocol.objective)
    return result | {"left_out": left_out, "weights_sha256": description.weights_sha256}


def _of_vectors(path: Path, store: Store, split: str | None) -> dict[str, Any]:
    given, asked = read_vectors(path, store), _asked(store, split)
    array = min(store.arrays.keys() - {TEXT}, key=lambda name: (name == FRAMES, name), default=None)
    store, held = _grouped(store, array, by_id=True), _by_id(store, asked & given.is_given)
    missing = int((asked & ~given.is_given).sum())
    _require_enough(store, held, f", and {path} has no vector for {missing:,} others" if missing else "")
    protocol = EvaluationProtocol(
        task="videos",
        objective=metrics.DEFAULT_OBJECTIVE["videos"],
        directions=_directions(FRAMES in store.arrays and given.text is None),
        same_words_hit=_is_unofficial(store),
    )
    part = store.take(held)
    require_finite(part, [TEXT])
    _, openings = Ledger().open(marks_of(part))
    measured = measure_vectors(part, protocol, given.vectors[held], given.bias[held], given.text)
    notes = ["Plain vectors do not say what their system trained on, so no video is left out for that."]
    if missing:
        notes.append(f"{missing:,} captioned videos have no vector and are left out, which makes the pool smaller.")
    return _result(measured, store, held, protocol, [], openings, notes) | {"left_out": missing}


def _result(
    measured: Measured,
    store: Store,
    held: np.ndarray,
    protocol: EvaluationProtocol,
    wanted: list[str],
    openings: int,
    notes: list[str],
) -> dict[str, Any]:
    names = dict.fromkeys([protocol.objective, *metrics.HEADLINE[protocol.task], *wanted])
    headline = [name for name in names if name in measured.tallies]
    scores = measured.scores(store.videos["group"].to_numpy(str)[held], protocol.objective, headline)
    return scores | {"pool": len(held), "headline": headline, "openings": openings, "notes": notes}


def _grouped(store: Store, array: str | None, by_id: bool) -> Store:
    """With copies and clips of one source in one group, as in a study."""
    groups = find_groups(store, np.arange(len(store.videos)), array, by_id=by_id)
    return replace(store, videos=store.videos.assign(group=groups.number.astype(str)))


def _asked(store: Store, split: str | None) -> np.ndarray:
    """For each video, whether it has a caption and is in the split."""
    captioned = np.bincount(store.captions["video"], minlength=len(store.videos)) > 0
    if split is None:
        return captioned
    if split not in (given := sorted(set(store.videos["split"]) - {""})):
        raise InputError(
            f"{store.folder} has no split {split!r}; it has {', '.join(given) or 'none'}. Correct --split."
        )
    return captioned & (store.videos["split"] == split).to_numpy(bool)


def _by_id(store: Store, chosen: np.ndarray) -> np.ndarray:
    """The positions of the chosen videos, in the order that a study gives them."""
    ids = store.videos["video_id"].tolist()
    return np.array(sorted(np.flatnonzero(chosen), key=ids.__getitem__), int)


def _require_enough(store: Store, held: np.ndarray, why: str) -> None:
    if len(held) < MIN_VIDEOS:
        raise InputError(f"{store.folder} has {len(held)} captioned videos to score{why}. Name a store with more.")


def _directions(with_frames: bool) -> list[str]:
    return [name for name in metrics.DIRECTIONS if with_frames or name not in metrics.FRAME_DIRECTIONS]


def _is_unofficial(store: Store) -> bool:
    return not store.benchmark.get("name")


def _within_reach(protocol: EvaluationProtocol, videos: int) -> EvaluationProtocol:
    """With the default objective, where this store cannot give the study's."""
    objective = protocol.objective
    has_direction = protocol.task == "moments" or metrics.direction_of(objective) in protocol.directions
    if not has_direction or (metrics.pool_size(objective) or 0) > videos:
        objective = metrics.DEFAULT_OBJECTIVE[protocol.task]
    return structs.replace(protocol, objective=objective)

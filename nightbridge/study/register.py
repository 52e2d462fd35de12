"""What a study fixes before its first trial, and the refusal to change it afterwards."""

import difflib
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from nightbridge.errors import InputError
from nightbridge.evaluation import metrics as names
from nightbridge.evaluation.probes import MAX_CLASSES
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import answers_of, candidates_of, describe_chunks
from nightbridge.features.store import FRAMES, LABEL, TEXT, Store, open_store
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.registration import Registration
from nightbridge.study.settings import Settings
from nightbridge.study.splits import describe_splits, fingerprints, make_splits
from nightbridge.text import one_line, percent

USUAL_LABELS = ("direction", "speed", "order")


def declared(settings: Settings) -> dict[str, Any]:
    """The part of the registration that the study file states."""
    thresholds = {name.strip().lower(): value for name, value in settings.thresholds.items()}
    stated = {} if settings.refit is None else {"refit": settings.refit}
    return (
        stated
        | {
            "task": settings.task,
            "objective": settings.objective or names.DEFAULT_OBJECTIVE[settings.task],
            "thresholds": thresholds,
            "inputs": sorted({name.lower() for name in settings.inputs}),
            "seed": settings.seed,
            "splits": settings.splits,
            "moments": settings.moments.model_dump(),
        }
        | ({} if settings.labels is None else {"labels": sorted({name.lower() for name in settings.labels})})
    )


def refuse_changes(registration: Registration, settings: Settings) -> None:
    registered = msgspec.to_builtins(registration)
    changes = [
        f"{key} was {_shown(key, registered[key])}, and is now {_shown(key, value)}"
        for key, value in declared(settings).items()
        if value != registered[key] and _shown(key, value) != _shown(key, registered[key])
    ]
    if changes:
        raise InputError(
            f"This run was registered before its first trial, and that cannot change: {'; '.join(changes)}. "
            "Undo the change, or start a new run in another --dir."
        )


def _shown(key: str, value: Any) -> str:
    if key == "thresholds":
        return "{" + ", ".join(f"{name}: {100 * value[name]:.10g}%" for name in sorted(value)) + "}"
    return str(value)


def register(settings: Settings) -> dict[str, Any]:
    """The `registration`, `splits` and `facts` of a new study."""
    store, registration = open_store(settings.features), declared(settings)
    keep_given = settings.splits == "given"
    splits = make_splits(store, settings.seed, keep_given=keep_given)
    parts = {name: store.select(ids) for name, ids in splits.items()}
    variants = _variants(store, registration["inputs"])
    has_frames, reads_frames = FRAMES in store.arrays, "clip" in registration["inputs"]
    registration |= {
        "refit": settings.refit is not False,
        "labels": _labels(store, registration.get("labels")),
        "directions": [d for d in names.DIRECTIONS if d not in names.FRAME_DIRECTIONS or has_frames > reads_frames],
        "variants": variants,
        "arrays": list(dict.fromkeys([*variants, TEXT, *([FRAMES] if has_frames else [])])),
    }
    _check_measures(registration, parts)
    registration["fingerprints"] = fingerprints(store, splits, Registration(**registration))
    shape = _shape(store, parts, registration)
    Space(shape, settings.space)
    notes = describe_splits(store, splits, keep_given=keep_given)
    if settings.task == "moments":
        notes += describe_chunks(store, variants, Chunking(**registration["moments"]))
    facts = {
        "videos": {name: len(ids) for name, ids in splits.items()},
        "shape": asdict(shape),
        "encoders": store.encoders,
        "notes": notes,
        "store": str(settings.features),
    }
    return {"registration": Registration(**registration), "splits": splits, "facts": facts}


def encoders_in(store: Store) -> list[str]:
    return list(dict.fromkeys(name.partition("_")[0] for name in store.arrays if name not in (TEXT, FRAMES)))


def _variants(store: Store, inputs: list[str]) -> list[str]:
    spelled = {name.lower(): name for name in (*encoders_in(store), *store.arrays)}
    variants: list[str] = []
    for name in inputs:
        found = (
            ([FRAMES] if FRAMES in store.arrays else []) if name == "clip" else store.variants(spelled.get(name, ""))
        )
        if not found:
            offered = [*encoders_in(store), *(["clip"] if FRAMES in store.arrays else [])]
            raise InputError(
                f"inputs: {store.folder} has no arrays for {one_line(name, 40)}; it has {', '.join(offered) or 'none'}."
            )
        variants += found
    if odd := [name for name in variants if "+" in name]:
        raise InputError(
            f"{store.folder / odd[0]}.npy: a + in an array's name is read as two joined arrays. Rename it."
        )
    return [name for name in dict.fromkeys(variants) if name != FRAMES] or [FRAMES]


def _labels(store: Store, wanted: list[str] | None) -> list[str]:
    columns = {name.removeprefix(LABEL): store.videos[name] for name in store.videos.columns if name.startswith(LABEL)}
    usable = [name for name, values in columns.items() if 1 < values.nunique() <= MAX_CLASSES and (values != "").all()]
    for name in wanted or ():
        if name not in usable:
            raise InputError(
                f"labels: {store.folder / 'videos.csv'} has no column {one_line(name, 40)} with one of 2 to "
                f"{MAX_CLASSES} values for every video. Usable columns: {', '.join(usable) or 'none'}."
            )
    return [name for name in USUAL_LABELS if name in usable] if wanted is None else wanted


def _check_measures(registration: dict[str, Any], parts: dict[str, Store]) -> None:
    task, thresholds = registration["task"], registration["thresholds"]
    small_pools = min(len(parts["val"].videos), len(parts["test"].videos)) >= names.SMALL_POOL
    objectives = names.objectives(task, registration["directions"], small_pools)
    others = [names.RETENTION + label for label in registration["labels"]] + ["cosine"] * (task == "videos")
    for key, name in [("objective", registration["objective"]), *(("thresholds", name) for name in thresholds)]:
        allowed = objectives + (others if key == "thresholds" else [])
        if name in allowed:
            continue
        if names.direction_of(name) in names.FRAME_DIRECTIONS and "clip" in registration["inputs"]:
            raise InputError(f"{key}: with clip among the inputs, {name} would be self-retrieval. Use a t2v measure.")
        listed = ", ".join(name for name in allowed if not name.endswith(names.POOLED))
        pooled = f", and each Recall with {names.POOLED}" if small_pools and task == "videos" else ""
        close = "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(name[:50], allowed, 1, 0.9))
        raise InputError(f"{key}: {one_line(name, 40)} is not allowed here{close}. Allowed: {listed}{pooled}.")
    if not any(map(names.is_recall, thresholds)):
        raise InputError(
            f"thresholds: at least one must be a Recall threshold, such as {names.HEADLINE[task][0]}. "
            "A translator can have a high cosine and still retrieve at chance."
        )
    for name in filter(names.is_recall, thresholds):
        if thresholds[name] <= (level := chance(name, parts["test"], Chunking(**registration["moments"]))) + 1e-9:
            raise InputError(
                f"thresholds: {name} of {percent(thresholds[name])}% is at or below chance, which is "
                f"{percent(level)}% on the {len(parts['test'].videos)} test videos. Raise it."
            )


def chance(name: str, pool: Store, chunking: Chunking) -> float:
    """The Recall of a constant score. It reads how many videos, captions and spans there are, and no array."""
    direction, kind, *small = name.split("_")
    videos, captions = len(pool.videos), pool.captions["video"].to_numpy()
    true, size = np.ones(1, int), np.array([names.SMALL_POOL if small else videos])
    if direction == "v2t":
        true = np.bincount(captions)
        size = np.full(videos, len(captions) * size[0] // videos)
    elif direction == "moment":
        size = candidates_of(pool, chunking).count[captions]
        true = np.ones_like(size)
    all_tied = RankCounts(np.zeros_like(size), size, true)
    return float(np.mean([all_tied.recall(k) for k in (names.CUTOFFS if kind == "mean" else [int(kind[1:])])]))


def _shape(store: Store, parts: dict[str, Store], registration: dict[str, Any]) -> DataShape:
    examples, candidates = len(parts["train"].videos), len(parts["val"].videos)
    if registration["task"] == "moments":
        spans = {name: candidates_of(part, Chunking(**registration["moments"])) for name, part in parts.items()}
        answers = {name: answers_of(part, spans[name]) for name, part in parts.items()}
        examples, candidates = len(np.unique(answers["train"])), len(spans["val"].video)
    return DataShape(
        task=registration["task"],
        variants={name: list(store.arrays[name].shape[1:]) for name in registration["variants"]},
        frames=store.arrays[FRAMES].shape[1] if FRAMES in store.arrays else 0,
        clip_width=store.arrays[TEXT].shape[1],
        fused="clip" in registration["inputs"] and registration["variants"] != [FRAMES],
        examples=examples,
        captions=len(parts["train"].captions),
        candidates=candidates,
        queries=len(parts["val"].captions),
    )

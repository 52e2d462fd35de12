"""What a study fixes before its first trial, and the refusal to change it afterwards."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from nightbridge.errors import InputError
from nightbridge.evaluation import metrics as names
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import answers_of, candidates_of, describe_chunks, has_separate_windows
from nightbridge.features.store import FRAMES, TEXT, Store, open_store
from nightbridge.search_space.family_file import read_family_file
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.drawing import MAX_HELD_OUT
from nightbridge.study.extras import OWN, Extras, places_of, register_extras
from nightbridge.study.fingerprints import fingerprints
from nightbridge.study.inputs import labels_for, variants_for
from nightbridge.study.measures import check_measures, notes_on_thresholds
from nightbridge.study.registration import Registration
from nightbridge.study.settings import Settings
from nightbridge.study.splits import Splits, make_splits

_ALWAYS_STATED = ("task", "objective", "thresholds", "inputs", "seed", "splits", "group_by_id", "moments")


def declared(settings: Settings) -> Registration:
    """The part of the registration that the study file states."""
    return Registration(
        task=settings.task,
        objective=settings.objective or names.DEFAULT_OBJECTIVE[settings.task],
        thresholds={name.strip().lower(): value for name, value in settings.thresholds.items()},
        inputs=sorted({name.lower() for name in settings.inputs}),
        labels=sorted({name.lower() for name in settings.labels or ()}),
        seed=settings.seed,
        splits=settings.splits,
        group_by_id=settings.group_by_id,
        moments=settings.moments.model_dump(),
        refit=settings.refit is not False,
    )


def register(settings: Settings, earlier: Mapping[str, list[str]] | None = None) -> dict[str, Any]:
    """The `registration`, `splits` and `facts` of a new study. A video in `earlier` keeps its split from there."""
    families = [read_family_file(name, path) for name, path in settings.families.items()]
    store = open_store(settings.features).with_labels(declared(settings).labels)
    registration, splits = plan(store, settings, earlier)
    parts = {name: store.select(ids) for name, ids in splits.ids.items()}
    check_measures(registration, parts)
    registration = replace(registration, fingerprints=fingerprints(store, splits.ids, registration))
    extras = register_extras(store, splits, registration, settings.extra)
    registration = replace(registration, extras=extras.registered)
    shape = _shape(store, parts, registration, extras)
    Space(shape, settings.space, families)
    notes = notes_on_thresholds(registration.thresholds, parts["test"], splits.groups_of("test", store))
    notes += [*splits.notes, *extras.notes]
    if settings.task == "moments":
        notes += describe_chunks(store, registration.variants, Chunking(**registration.moments))
    if registration.any_window_hits:
        notes.append("Some queries have several spans, none of which overlap, so finding any of them is a hit.")
    facts = {
        "videos": {name: len(ids) for name, ids in splits.ids.items()},
        "shape": asdict(shape),
        "encoders": store.encoders,
        "notes": notes,
        "store": str(settings.features),
    }
    return {"registration": registration, "splits": splits.ids, "facts": facts}


def plan(
    store: Store, settings: Settings, earlier: Mapping[str, list[str]] | None = None
) -> tuple[Registration, Splits]:
    """The splits, and the registration as far as it needs no pass over all the data."""
    stated = declared(settings)
    variants = variants_for(store, stated.inputs)
    keep_given = stated.splits == "given"
    splits = make_splits(
        store, stated.seed, keep_given=keep_given, by_id=stated.group_by_id, array=variants[0], earlier=earlier
    )
    frames = [FRAMES] if FRAMES in store.arrays else []
    frames_are_candidates = frames and "clip" not in stated.inputs
    registration = replace(
        stated,
        labels=labels_for(store, None if settings.labels is None else stated.labels),
        directions=[name for name in names.DIRECTIONS if frames_are_candidates or name not in names.FRAME_DIRECTIONS],
        variants=variants,
        arrays=list(dict.fromkeys([*variants, TEXT, *frames])),
        same_words_hit=stated.task == "videos" and not splits.official,
        any_window_hits=stated.task == "moments" and has_separate_windows(store),
        fold_pool=MAX_HELD_OUT,
        groups=_groups(store, splits),
        store_videos=len(store.videos),
    )
    return registration, splits


def refuse_changes(registration: Registration, settings: Settings) -> None:
    stated = declared(settings)
    keys = [*_ALWAYS_STATED, *(key for key in ("labels", "refit") if getattr(settings, key) is not None)]
    changes = []
    for key in keys:
        before, now = getattr(registration, key), getattr(stated, key)
        if before != now and _shown(key, before) != _shown(key, now):
            changes.append(f"{key} was {_shown(key, before)}, and is now {_shown(key, now)}")
    if not _same_extras(registration, settings):
        paths = [extra.path for extra in registration.extras if extra.relative != OWN]
        changes.append(f"extra was {paths}, and is now {list(map(str, settings.extra))}")
    if changes:
        raise InputError(
            f"This run was registered before its first trial, and that cannot change: {'; '.join(changes)}. "
            "Undo the change, or start a new run in another --dir."
        )


def _same_extras(registration: Registration, settings: Settings) -> bool:
    """Stored settings may still name a place from which a store has moved."""
    extras = [extra for extra in registration.extras if extra.relative != OWN]
    places = {place for extra in extras for place in places_of(extra, settings.features)}
    return len(extras) == len(settings.extra) and all(path in places or not path.exists() for path in settings.extra)


def _shown(key: str, value: Any) -> str:
    if key == "thresholds":
        return "{" + ", ".join(f"{name}: {100 * value[name]:.10g}%" for name in sorted(value)) + "}"
    return str(value)


def _groups(store: Store, splits: Splits) -> dict[str, list[int]]:
    """Each split's group numbers, unless the store's `group` column gives the same groups."""
    places = pd.Index(store.videos["video_id"])
    positions = {name: places.get_indexer(pd.Index(ids)) for name, ids in splits.ids.items()}
    used = np.concatenate(list(positions.values()))
    if len(np.unique(splits.groups.number[used])) == store.videos["group"].iloc[used].nunique():
        return {}
    return {name: splits.groups.number[members].tolist() for name, members in positions.items()}


def _shape(store: Store, parts: dict[str, Store], registration: Registration, extras: Extras) -> DataShape:
    examples, candidates = len(parts["train"].videos), len(parts["val"].videos)
    if registration.task == "moments":
        spans = {name: candidates_of(part, Chunking(**registration.moments)) for name, part in parts.items()}
        answers = {name: answers_of(part, spans[name]) for name, part in parts.items()}
        examples, candidates = len(np.unique(answers["train"])), len(spans["val"].video)
    return DataShape(
        task=registration.task,
        variants={name: list(store.arrays[name].shape[1:]) for name in registration.variants},
        frames=store.arrays[FRAMES].shape[1] if FRAMES in store.arrays else 0,
        clip_width=store.arrays[TEXT].shape[1],
        fused="clip" in registration.inputs and registration.variants != [FRAMES],
        examples=examples,
        captions=len(parts["train"].captions),
        candidates=candidates,
        queries=len(parts["val"].captions),
        unlabelled=extras.unlabelled,
        stills=extras.stills,
    )

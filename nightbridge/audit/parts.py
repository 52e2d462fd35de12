"""The three things that can be audited: rendered clips, the user's videos, and a store's label columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.audit import probing
from nightbridge.audit.cache import PAIR, SCRAMBLED, Arrays, ProbeCache, Source
from nightbridge.audit.probing import CLIP_MEAN, OUTPUT, POOLED
from nightbridge.audit.scenes import ARROW, BLOCK, backwards, captions_of, labels_of, probe_scenes, source_of
from nightbridge.errors import InputError
from nightbridge.evaluation.intervals import Tally, interval
from nightbridge.evaluation.probes import MAX_CLASSES, MAX_TRAINING
from nightbridge.features.decoding import BrokenVideo
from nightbridge.features.progress import Progress, say
from nightbridge.features.samplers import spaced
from nightbridge.features.store import FRAMES, LABEL, TEXT, Store
from nightbridge.features.video_files import find_videos, stamp
from nightbridge.model import Model
from nightbridge.model.layout import Splits, mark
from nightbridge.model.matching import require_finite
from nightbridge.model.seen import renamed_copies
from nightbridge.study.splits import MIN_VIDEOS
from nightbridge.text import one_line

SCRAMBLED_CLIPS = 12  # a distance needs fewer clips than an accuracy
_TIED = 1e-6
Figures = dict[str, Any]
Copies = dict[str, dict[str, Arrays]]  # by the clip's id, then by the copy's name
Captions = dict[Any, tuple[np.ndarray, np.ndarray]]  # by label: their embeddings, and the clip that each describes


@dataclass(frozen=True)
class Subject:
    """The model under audit, with what the audit's parts share."""

    model: Model
    layers: list[str]  # the study's arrays, so that no translator lowers its own bar by reading a poor one
    splits: Splits

    def seen(self, ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Which of these videos were trained on, and which are sealed in the test split."""
        marks = ids.map(mark)
        return marks.isin(self.splits.train).to_numpy(), marks.isin(self.splits.test).to_numpy()


def rendered(subject: Subject, cache: ProbeCache, count: int) -> Figures:
    scenes = probe_scenes(count)
    video = subject.model.encoders["vjepa2"]
    copies = _encode(cache, {f"scene{i}": source_of(scene, video) for i, scene in enumerate(scenes)}, "rendered")
    shown = [side for scene in scenes for side in (scene, backwards(scene))]
    labels = {name: values.to_numpy(str) for name, values in pd.DataFrame(map(labels_of, shown)).items()}
    captions = {
        name: (cache.captions(texts.tolist()), np.arange(len(shown)))
        for name, texts in pd.DataFrame(map(captions_of, shown)).items()
    }
    blocks = (
        np.arange(count) // BLOCK
    )  # folds of whole blocks stay balanced; others would push a blind probe below chance
    return _pairs(subject, copies, np.arange(count), labels, captions, blocks if count >= 4 * BLOCK else None)


def usable_videos(subject: Subject, folder: Path, store: Store | None, limit: int) -> tuple[dict[str, Path], int]:
    """Up to `limit` files that the translator was not trained on and is not judged on, and how many were either."""
    files = find_videos(folder)
    ids = pd.Series(list(files))
    known = np.logical_or(*subject.seen(ids))
    if store is not None:
        known |= ids.isin(store.videos["video_id"][store.videos["split"] == "test"]).to_numpy()
    fresh = ids[~known].to_numpy()
    _require_enough(len(fresh), f"{folder} has {len(fresh)} videos outside the model's training and test splits")
    return {id: files[id] for id in fresh[spaced(len(fresh), min(limit, len(fresh)))]}, int(known.sum())


def own_videos(subject: Subject, cache: ProbeCache, files: Mapping[str, Path], store: Store | None) -> Figures:
    """A store that holds the same videos gives their groups and captions."""

    def read(path: Path) -> np.ndarray:
        return np.asarray(cache.encoder(FRAMES).read_frames(path))

    sources = {id: Source(stamp(path) or "unreadable", partial(read, path)) for id, path in files.items()}
    copies = _encode(cache, dict({source.key: (id, source) for id, source in sources.items()}.values()), "of your")
    groups, captions = pd.Series(list(copies), list(copies)), {}
    if store is not None:
        part = store.select([id for id in copies if id in store.videos["video_id"].to_numpy()])
        groups.update(part.videos.set_index("video_id")["group"])
        if len(part.captions):
            owner = 2 * groups.index.get_indexer(pd.Index(part.videos["video_id"]))[part.captions["video"]]
            captions[ARROW] = part.arrays[TEXT][part.rows(TEXT)], owner
    _require_enough(groups.nunique(), f"Only {groups.nunique()} different videos, or groups of them, could be read")
    return _pairs(subject, copies, groups.to_numpy(str), {}, captions)


def label_columns(store: Store, asked: Sequence[str]) -> list[str]:
    """Those asked for, or else every column that looks like a class."""
    present = [name.removeprefix(LABEL) for name in store.videos if str(name).startswith(LABEL)]  # type: ignore[attr-defined]
    counts = {name: (values := _labels(store, name))[values != ""].nunique() for name in present}
    usable = [name for name in present if 2 <= counts[name] <= min(MAX_CLASSES, len(store.videos) // 2)]
    spellings = {name.lower(): name for name in usable}
    for name in asked:
        if name.lower() not in spellings:
            raise InputError(
                f"{store.folder / 'videos.csv'} has no column {one_line(name, 40)!r} with 2 to {MAX_CLASSES} "
                f"repeated values. Label columns there: {one_line(', '.join(usable)) or 'none'}."
            )
    return list(dict.fromkeys(spellings[name.lower()] for name in asked)) or usable


def labelled(subject: Subject, store: Store, names: Sequence[str]) -> Figures:
    """No video that the translator was trained on is ever held out, and no test video is probed."""
    trained, sealed = subject.seen(store.videos["video_id"])
    trained_copies, test_copies = renamed_copies(subject.splits, store)
    trained = trained | trained_copies
    open_to_read = ~(sealed | test_copies) & (store.videos["split"] != "test").to_numpy()
    alike: dict[bytes, list[str]] = {}  # columns that are filled for the same videos share their probes
    for name in names:
        alike.setdefault((_labels(store, name) != "").to_numpy().tobytes(), []).append(name)
    found: Figures = {}
    for columns in alike.values():
        usable = open_to_read & (_labels(store, columns[0]) != "").to_numpy()
        old, new = (_at_most(np.flatnonzero(usable & kind), MAX_TRAINING) for kind in (trained, ~trained))
        fresh = store.videos["group"].iloc[new].nunique()
        _require_enough(fresh, f"{one_line(columns[0])} labels {fresh} videos or groups outside training and test")
        old = old if len(old) >= len(new) else old[:0]
        part = store.take(np.concatenate([old, new]))
        groups = part.videos["group"].to_numpy(str)
        splits = [(np.arange(len(old)), np.arange(len(old), len(groups)))] if len(old) else None
        require_finite(part, subject.layers)
        views = probing.views_of(part, subject.layers, subject.model.embed(part).vectors)
        labels = {name: _labels(part, name).to_numpy(str) for name in columns}
        found |= probing.read_labels(views, labels, groups, splits or probing.cross_validation(groups))
    return {"labels": {name: found[name] for name in names}}


def _labels(store: Store, name: str) -> pd.Series:
    return store.videos[LABEL + name].str.lower()


def _at_most(rows: np.ndarray, limit: int) -> np.ndarray:
    return rows if len(rows) <= limit else rows[spaced(len(rows), limit)]


def _require_enough(count: int, cause: str) -> None:
    if count < MIN_VIDEOS:
        raise InputError(f"{cause}, and a probe needs {MIN_VIDEOS}. Add videos that the search did not use.")


def _encode(cache: ProbeCache, sources: Mapping[str, Source], kind: str) -> Copies:
    wanted = {id: PAIR + SCRAMBLED * (place < SCRAMBLED_CLIPS) for place, id in enumerate(sources)}
    missing = {id: cache.missing(source, wanted[id]) for id, source in sources.items()}
    progress, copies = Progress(sum(missing.values()), "clips"), {}
    if progress.total:
        say(f"Encoding {progress.total} copies of {len(sources)} {kind} clips into {cache.folder}. A rerun carries on.")
    for id, source in sources.items():
        try:
            copies[id] = cache.copies(source, wanted[id])
        except BrokenVideo as error:
            say(f"Skipped {id}: {error}.")
        if missing[id]:
            progress.advance(missing[id])
    return copies


def _store_of(copies: Copies, names: Sequence[str]) -> Store:
    """The clips that have these copies. Copies share their clip's id, and so a random sampler's picks."""
    clips = [(id, own[name]) for id, own in copies.items() if names[-1] in own for name in names]
    arrays = {name: np.stack([arrays[name] for _, arrays in clips]) for name in clips[0][1]}
    videos = pd.DataFrame({"video_id": [id for id, _ in clips], "row": np.arange(len(clips))})
    return Store(Path(), videos, pd.DataFrame(), arrays, {}, {})


def _pairs(
    subject: Subject,
    copies: Copies,
    groups: np.ndarray,
    labels: Mapping[Any, np.ndarray],
    captions: Captions,
    units: np.ndarray | None = None,
) -> Figures:
    """Clip 2i is a forward one and clip 2i + 1 its reverse. Folds are made of `units`, or else of groups."""
    splits = probing.cross_validation(np.repeat(groups if units is None else units, 2))
    store, groups = _store_of(copies, PAIR), np.repeat(groups, 2)
    index = subject.model.translate(store)
    labels = {**labels, ARROW: np.resize(PAIR, len(groups))}
    views = probing.views_of(store, subject.layers, index.vectors)
    found = probing.read_labels(views, labels, groups, splits)
    systems = {OUTPUT: (index.vectors, index.bias), CLIP_MEAN: (probing.mean_frames(store), np.zeros(len(groups)))}
    for name, (text, owner) in captions.items():
        found[name]["choice"] = {
            system: probing.share(_chooses(probing.unit(text), owner, *outputs), groups[owner])
            for system, outputs in systems.items()
        }
    moved = {copy: _moved(subject, _store_of(copies, ("forward", copy))) for copy in ("reversed", *SCRAMBLED)}
    return {"clips": len(copies), "labels": found, "moved": moved}


def _chooses(text: np.ndarray, owner: np.ndarray, vectors: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Whether each caption scores its own clip above that clip's reverse. A tie counts half."""
    lead = (text * (vectors[owner] - vectors[owner ^ 1])).sum(1) + bias[owner] - bias[owner ^ 1]
    return np.where(np.abs(lead) < _TIED, 0.5, lead > 0)


def _moved(subject: Subject, store: Store) -> Figures:
    """The distance from a clip to its copy, as a share of that to another clip."""
    found = {}
    features = {POOLED: probing.pooled_tokens(store, subject.layers), OUTPUT: subject.model.translate(store).vectors}
    for name, values in features.items():
        clips, altered = values[::2].astype(np.float64), values[1::2]
        others = np.array([np.linalg.norm(clips - clip, axis=1).sum() for clip in clips]) / (len(clips) - 1)
        found[name] = interval(Tally(np.linalg.norm(clips - altered, axis=1), others + 1e-12))
    return found

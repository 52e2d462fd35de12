"""Extra examples: the study's own uncaptioned videos, and further stores. Which rows may train is decided once."""

import base64
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nightbridge.errors import InputError
from nightbridge.features.extra_store import ExtraStore
from nightbridge.features.store import FRAMES, TEXT, Store, open_store
from nightbridge.study.fingerprints import fingerprint
from nightbridge.study.registration import RegisteredExtra, Registration
from nightbridge.study.screening import BARRED, Screen
from nightbridge.study.splits import Splits
from nightbridge.text import one_line

OWN = "."
MAX_ROWS = 5_000_000  # in all the extra stores of a study
_FREE_FOR_STILLS = ("frames", "sampler", "seed")  # settings in encoders.json that concern time alone


@dataclass(frozen=True)
class Extras:
    """What a new study registers and says about its extra examples. The counts are of rows that train in the search."""

    registered: list[RegisteredExtra]
    unlabelled: int
    stills: int
    notes: list[str]


def register_extras(store: Store, splits: Splits, registration: Registration, folders: list[Path]) -> Extras:
    stores = [_usable(_open(folder), store, registration) for folder in folders]
    if sum(len(extra.videos) for extra in stores) > MAX_ROWS:
        raise InputError(f"extra: the stores may hold {MAX_ROWS:,} rows in all. Name fewer.")
    screen, notes = Screen(store, splits, registration.variants, by_id=registration.group_by_id), []
    if len(screen.spare) and FRAMES not in store.arrays:
        notes.append(f"{len(screen.spare)} videos have no caption and are left out, since the store has no {FRAMES}.")
        screen.spare = screen.spare[:0]
    own = _with_arrays(store.take(screen.spare), [name for name in registration.arrays if name != TEXT])

    registered, counts = [], {"videos": 0, "stills": 0}
    for part, sources in zip([own, *stores], screen.sources(own, stores), strict=True):
        if part is own and not len(sources):
            continue
        if FRAMES not in part.arrays:  # then a row without a caption has no target
            sources[np.bincount(part.captions["video"], minlength=len(sources)) == 0] = BARRED
        kept = sources != BARRED
        waiting = int((sources >= len(splits.ids["train"])).sum())
        kind = "stills" if _holds_stills(part) and part is not own else "videos"
        counts[kind] += int(kept.sum() - waiting)
        what = "videos without captions" if part is own else f"{kind} of {one_line(part.folder.name, 40)}"
        notes.append(_described(what, kept.sum() - waiting, waiting, int((~kept).sum())))
        prints = fingerprint(part.take(np.flatnonzero(kept)), part.arrays, ["source"])
        if part is own:
            sources, spare = np.full(len(store.videos), BARRED), sources
            sources[screen.spare] = spare
        registered.append(
            RegisteredExtra(
                path=str(part.folder),
                relative=os.path.relpath(part.folder, store.folder),
                arrays=list(part.arrays),
                sources=packed(sources),
                fingerprint=prints,
            )
        )
    return Extras(registered, counts["videos"], counts["stills"], notes)


def open_extras(folder: Path | str, registration: Registration) -> list[ExtraStore]:
    """The registered rows of each store that has any. `folder` is the study's store. Changed data is refused."""
    opened = []
    for extra in registration.extras:
        sources = _unpacked(extra.sources)
        kept = np.flatnonzero(sources != BARRED)
        if len(kept):
            opened.append(ExtraStore(_registered_rows(extra, Path(folder), kept), sources[kept]))
    return opened


def places_of(extra: RegisteredExtra, folder: Path) -> list[Path]:
    """Where an extra store is sought: beside the study's store as it was, then where it was itself."""
    return list(dict.fromkeys([(folder / extra.relative).resolve(), Path(extra.path)]))


def packed(sources: np.ndarray) -> str:
    """Integers as short text: their differences as little-endian int32, deflated, in Base64."""
    return base64.b64encode(zlib.compress(np.diff(sources, prepend=0).astype("<i4").tobytes())).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.cumsum(np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4"), dtype=np.int64)


def _registered_rows(extra: RegisteredExtra, folder: Path, kept: np.ndarray) -> Store:
    places = [place for place in places_of(extra, folder) if (place / "videos.csv").is_file()]
    if not places:
        wanted = " or ".join(map(str, places_of(extra, folder)))
        raise InputError(f"An extra store that the run was registered with is gone. Put it back at {wanted}.")
    for place in places:
        store = open_store(place, need_captions=TEXT in extra.arrays)
        changed = [f"{name}.npy" for name in extra.arrays if name not in store.arrays]
        if len(store.videos) <= kept[-1]:
            changed.append("videos.csv")
        if not changed:
            store = _with_arrays(store.take(kept), extra.arrays)
            prints = fingerprint(store, extra.arrays, ["source"])
            changed = [file for file, digest in prints.items() if digest != extra.fingerprint[file]]
        if not changed:
            return store
    raise InputError(
        f"The extra examples in {place} differ from what the run was registered with, in {' and '.join(changed)}. "
        "Put the original store back, or start a new run in another --dir."
    )


def _open(folder: Path) -> Store:
    return open_store(folder, need_captions=(folder / "captions.csv").is_file() and (folder / f"{TEXT}.npy").is_file())


def _with_arrays(store: Store, names: list[str]) -> Store:
    return replace(store, arrays={name: store.arrays[name] for name in names if name in store.arrays})


def _holds_stills(store: Store) -> bool:
    return all(array.shape[1] == 1 for name, array in store.arrays.items() if name != TEXT)


def _usable(extra: Store, store: Store, registration: Registration) -> Store:
    """The store with those of the study's arrays that it has. One that does not fit the study is refused."""
    if extra.folder.samefile(store.folder):
        raise InputError(f"extra: {extra.folder} is the study's own store, whose uncaptioned videos train anyway.")
    extra = _with_arrays(extra, [name for name in registration.arrays if name != TEXT or len(extra.captions)])
    if not set(registration.variants) & set(extra.arrays):
        raise InputError(
            f"extra: {extra.folder} has none of the study's arrays ({', '.join(registration.variants)}). "
            "`nightbridge extract --layers` adds a layer to a store."
        )
    if FRAMES not in extra.arrays and TEXT not in extra.arrays:
        raise InputError(
            f"extra: the rows of {extra.folder} have no targets. It needs captions.csv with {TEXT}.npy, or "
            f"{FRAMES}.npy in it and in the study's store."
        )
    stills, differences = _holds_stills(extra), []
    for name, array in extra.arrays.items():
        theirs, ours = array.shape[1:], store.arrays[name].shape[1:]
        if theirs[-1] != ours[-1]:
            differences.append(f"{name}.npy has width {theirs[-1]}, not {ours[-1]}")
        elif theirs != ours and not stills:
            differences.append(f"{name}.npy has {theirs[0]} time steps, not {ours[0]}")
    for encoder in sorted({name.partition("_")[0] for name in extra.arrays}):
        its, own = extra.encoders.get(encoder), store.encoders.get(encoder)
        if isinstance(its, dict) and isinstance(own, dict):
            compared = [key for key in own if key in its and not (stills and key in _FREE_FOR_STILLS)]
            differences += [
                f"{encoder} {key} is {its[key]}, not {own[key]}" for key in compared if its[key] != own[key]
            ]
    if differences:
        raise InputError(
            f"extra: {extra.folder} was not encoded like {store.folder}: {one_line('; '.join(differences), 400)}. "
            "Extract it again with the same settings."
        )
    return extra


def _described(what: str, training: int, waiting: int, barred: int) -> str:
    said = [f"{training} {what} train"]
    if waiting:
        said.append(f"{waiting} more come from validation videos and train only when those do")
    if barred:
        said.append(
            f"{barred} are left out, being related to held-out videos or to several groups, or without a target"
        )
    return "; ".join(said) + "."

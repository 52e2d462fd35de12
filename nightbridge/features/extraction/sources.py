"""Which video of the store each file is, however it was reached: by a link, from another folder, or after a move."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nightbridge.errors import InputError
from nightbridge.features.captions.split_names import split_in_name
from nightbridge.features.storage.contents import Contents
from nightbridge.features.storage.index import hashes
from nightbridge.features.tables import SPLITS
from nightbridge.features.video_files import (
    File,
    bare_name,
    by_id,
    is_photo,
    is_video,
    may_be_video,
    stamp,
    without_extension,
)
from nightbridge.text import printable

_HELD_OUT_FIRST = ("test", "val", "train", "")  # a file that lies in two splits' folders must not train


@dataclass(frozen=True)
class Sources:
    """The files of one extraction."""

    files: dict[str, File] = field(default_factory=dict)  # by the id that each has, or will have, in the store
    names: dict[str, str] = field(default_factory=dict)  # the id for every name under which a file was found


def choose_files(
    root: Path, paths: list[Path], store: Contents, photos: bool | None
) -> tuple[dict[str, Path], bool, list[str]]:
    """The files to read by name, whether they are photos, and what to tell the user.

    A store holds videos or stills, never both. Photos beside videos are most often their covers, so the videos win.
    """
    pictures = [path for path in paths if is_photo(path)]
    frames = store.settings["vjepa2"].get("frames") if store.settings else None
    if photos is None:
        photos = bool(pictures) and (store.remembered.get("photos", False) or not any(map(is_video, paths)))
    videos = [path for path in paths if may_be_video(path) or (path == root and not is_photo(path))]
    if photos and frames not in (None, 2):
        raise InputError(
            f"{store.folder} holds videos, and photos need a store of their own. Name another with -o, and list it "
            "under `extra` in the study file."
        )
    if not photos and store.remembered.get("photos") and videos:
        raise InputError(f"{store.folder} holds photos, and videos need a store of their own. Name another with -o.")
    if not (pictures if photos else videos):
        raise InputError(f"{root} holds no {'photos' if photos else 'videos'}. Name the folder that has them.")
    notes = []
    if pictures and not photos:
        notes.append(
            f"Photos beside the videos are left out ({len(pictures)}). --photos reads them into another store."
        )
    return by_id(root, pictures if photos else videos), photos, notes


def folder_splits(root: Path, paths: Mapping[str, Path]) -> dict[str, str]:
    """By name, the split of the outermost folder that names one, from `root` down."""
    top = root.parent if root.is_file() else root
    of_folder = {}
    for folder in {path.parent for path in paths.values()}:
        splits = (split_in_name(name, folder=True) for name in folder.relative_to(top).parts)
        of_folder[folder] = next(filter(None, splits), "")
    own = split_in_name(Path(written_path(top)).name, folder=True)
    if own and len(set(of_folder.values()) - {""}) < 2:  # else it is a folder for trying things, with splits inside
        return dict.fromkeys(paths, own)
    return {name: of_folder[path.parent] for name, path in paths.items()}


def identify(root: Path, paths: Mapping[str, Path], store: Contents, *, keep_names: bool = False) -> Sources:
    """With `keep_names`, as a benchmark needs, each name is a video of its own."""
    store.load_if_known(names=paths)
    splits, stored = folder_splits(root, paths), _Stored(store)
    same_file = defaultdict(list)
    for name, path in paths.items():
        same_file[name if keep_names else _inode(path) or name].append(name)

    files: dict[str, File] = {}
    for names in same_file.values():
        if len(names) > 1:
            names.sort(key=lambda name: _is_reached_by_link(root, paths[name]))  # its real name becomes the id
        split = min((splits[name] for name in names), key=_HELD_OUT_FIRST.index)
        files[names[0]] = stored.describe(names[0], paths[names[0]], split)
    if store.unread["videos.csv"]:
        store.load_if_known(stamps=[file.stamp for file in files.values() if file.stamp])
        stored = _Stored(store)

    sources, others = Sources(), []
    for names in same_file.values():
        file = files[names[0]]
        ids = {name: id for name in names if (id := stored.named(name, paths[name])) and stored.agrees(id, file)}
        sources.files.update(dict.fromkeys(ids.values(), file))
        if ids:
            sources.names.update(dict.fromkeys(names, next(iter(ids.values()))) | ids)
        else:
            others.append((names, file))
    for names, file in others:
        twin = None if keep_names else stored.twin(names[0], file, sources.files)
        id = twin or stored.own_id(names[0], file)
        sources.files.setdefault(id, file)
        sources.names.update(dict.fromkeys(names, id))
    return sources


def _is_reached_by_link(root: Path, path: Path) -> bool:
    return os.path.realpath(path) != str(root.resolve() / path.relative_to(root))


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None


def describe_file(path: Path, split: str = "", known: tuple[str, int] = ("", 0)) -> File:
    """`known` is a stamp and the `seen` at which it was taken. It spares reading a file that has not changed."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return File(path, "", 0, split)
    seen = int(hashes([f"{status.st_size} {status.st_mtime_ns}"])[0])
    return File(path, known[0] if known[0] and known[1] == seen else stamp(path), seen, split)


class _Stored:
    """Looks files up among the store's videos."""

    def __init__(self, store: Contents) -> None:
        ids = list(store.position)
        columns = store.videos.reindex(columns=["path", "split"], fill_value="")
        self.stamp = dict(zip(ids, (stamp.decode() for stamp in store.entries["stamp"].tolist()), strict=True))
        self.seen = dict(zip(ids, store.entries["seen"].tolist(), strict=True))
        self.path = dict(zip(ids, columns["path"].tolist(), strict=True))
        self.split = dict(zip(ids, columns["split"].tolist(), strict=True))
        self.by_stamp, self.by_stem = defaultdict(list), defaultdict(list)
        for id in ids:
            self.by_stamp[self.stamp[id]].append(id)
            self.by_stem[without_extension(id)].append(id)

    def describe(self, name: str, path: Path, split: str) -> File:
        same_place = name in self.path and self.path[name] == written_path(path)
        return describe_file(path, split, (self.stamp[name], self.seen[name]) if same_place else ("", 0))

    def named(self, name: str, path: Path) -> str | None:
        """The stored id that is this name, with or without the extension."""
        if name in self.stamp:
            return name
        alike = self.by_stem.get(name, [])
        exact = [id for id in alike if id.casefold() == (name + path.suffix).casefold()]
        if exact:
            return exact[0]
        return alike[0] if len(alike) == 1 and not self.stamp[alike[0]] else None

    def agrees(self, id: str, file: File) -> bool:
        return not file.stamp or self.stamp[id] in ("", file.stamp)

    def twin(self, name: str, file: File, taken: Mapping[str, File]) -> str | None:
        """The stored video whose file this is, under another name. A copy that lies beside its original is not."""
        for id in self.by_stamp.get(file.stamp, []) if file.stamp else []:
            earlier = _inode(Path(self.path[id])) if self.path[id] else None
            if earlier and earlier == _inode(file.path):
                return id
            moved = not earlier and self.seen[id] in (0, file.seen)
            if id not in taken and (moved or bare_name(name) in map(bare_name, (id, self.path[id]))):
                return id
        return None

    def own_id(self, name: str, file: File) -> str:
        """The id of a file that is new or has changed. test/1.mp4 is no new version of train/1.mp4."""
        id = self.named(name, file.path)
        in_another_split = id and file.split and SPLITS.get(self.split[id].lower()) not in ("", file.split)
        if id and in_another_split and self.path[id] != written_path(file.path):
            return f"{file.split}/{name}"
        return id or name


def written_path(path: Path) -> str:
    """As videos.csv holds it: absolute, with links left as they are."""
    return printable(os.path.normpath(path.absolute()))

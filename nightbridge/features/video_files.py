"""Finding the videos in a folder, and the one that a caption's id means."""

import mimetypes
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from nightbridge.errors import InputError
from nightbridge.features.captions.readers import clean
from nightbridge.files import sha256

_EXTENSION = re.compile(
    r"\.(mp4|m4v|mov|qt|avi|mkv|webm|gif|mpe?g|m2v|m2ts|mts|ts|vob|wmv|asf|flv|f4v|ogv|ogg|3gp|3g2|mxf|y4m|h26[45])?$",
    re.IGNORECASE,
)
_COMPANIONS = (".md", ".jsonl", ".ndjson", ".yaml", ".yml", ".npy", ".npz", ".db", ".ini", ".log", ".part", ".xlsx")
_SAMPLE_BYTES = 1 << 16


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name).strip() or name


def find_videos(root: Path) -> dict[str, Path]:
    """Files by id, which is the path below `root` without a video extension. Files of unknown type are tried."""
    if root.is_file():
        return {without_extension(clean(root.name)): root}
    if not root.is_dir():
        raise InputError(f"{root} does not exist. Name a folder of videos.")
    paths, seen = [], set()
    for folder, below, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        below[:] = sorted(n for n in below if n[0] != "." and os.path.realpath(Path(folder, n)) not in seen)
        paths += [Path(folder, name) for name in sorted(names) if _may_be_video(name)]
    full = [clean(path.relative_to(root).as_posix()) for path in paths]
    shared = Counter(map(without_extension, full))
    ids = [name if shared[without_extension(name)] > 1 else without_extension(name) for name in full]
    if not ids:
        raise InputError(f"{root} holds no videos. Name the folder that has them.")
    if len(set(ids)) < len(ids):
        raise InputError(f"Two files in {root} would have the id {Counter(ids).most_common(1)[0][0]!r}. Rename one.")
    return dict(zip(ids, paths, strict=True))


def _may_be_video(name: str) -> bool:
    if name.startswith(".") or name.lower().endswith(_COMPANIONS):
        return False
    kind = mimetypes.types_map.get(Path(name).suffix.lower(), "video")
    return bool(_EXTENSION.search(name)) or kind.startswith("video")


def match_ids(names: Iterable[str], ids: Iterable[str]) -> dict[str, str]:
    """The id that each name means, with or without its folders, its extension and its letter case."""

    def forms(name: str) -> list[str]:
        path = name.replace("\\", "/").removeprefix("./")
        bare = without_extension(path)
        return [path, bare, bare.casefold(), bare.casefold().rpartition("/")[2]]

    known: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(4)]
    for id in ids:
        for index, form in zip(known, forms(id), strict=True):
            index[form].append(id)
    matched = {}
    for name in names:
        own = forms(name)
        found = next((index[form] for index, form in zip(known, own, strict=True) if form in index), [])
        # cats/1 may be named as 1 or as data/cats/1, but never as dogs/1.
        found = [id for id in found if _ends_alike(forms(id)[2], own[2])]
        if len(found) > 1:
            raise InputError(f"The id {name!r} could mean {found[0]!r} or {found[1]!r}. Write it as one of those.")
        if found:
            matched[name] = found[0]
    return matched


def _ends_alike(one: str, other: str) -> bool:
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


def stamp(path: Path) -> str:
    """Tells one file from another by its size and its two ends, wherever it is copied to. Empty if unreadable."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return ""
    with path.open("rb") as file:
        head, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES))
        return sha256(b"%d" % size + head + file.read())[:20]

"""Finding the videos or photos in a folder, and the one that a caption's id means."""

import mimetypes
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nightbridge.errors import InputError
from nightbridge.features.captions.checks import clean
from nightbridge.features.photos import PHOTO_SUFFIXES
from nightbridge.files import sha256

_EXTENSION = re.compile(
    r"\.(mp4|m4v|mov|qt|avi|mkv|webm|gif|mpe?g|m2v|m2ts|mts|ts|vob|wmv|asf|flv|f4v|ogv|ogg|3gp|3g2|mxf|y4m|h26[45]"
    + "".join(f"|{suffix[1:]}" for suffix in PHOTO_SUFFIXES)
    + ")?$",
    re.IGNORECASE,
)
SUBTITLES = (".srt", ".vtt")
_COMPANIONS = {".md", ".jsonl", ".ndjson", ".yaml", ".yml", ".npy", ".npz", ".db", ".ini", ".log", ".part", ".xlsx"}
_COMPANIONS |= {".parquet", ".ods", ".xls", ".xlsm", *SUBTITLES}
_SAMPLE_BYTES = 1 << 16
_MAX_VISITS = 16  # to one folder through links, so that folders which link to each other are no endless walk


@dataclass(frozen=True)
class File:
    """The file of one video or photo."""

    path: Path
    stamp: str  # see `stamp`
    seen: int  # a hash of its size and time
    split: str = ""  # the one that a folder's name gives it


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name).strip() or name


def bare_name(name: str) -> str:
    """What is left of a name without folders, extension and letter case."""
    return without_extension(name.replace("\\", "/")).casefold().rpartition("/")[2]


def list_files(root: Path) -> list[Path]:
    """Every file below `root` that is not hidden, under each name that links give it."""
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise InputError(f"{root} does not exist. Name a folder of videos.")
    return list(_walk(root, (), Counter()))


def _walk(folder: Path, above: tuple[str, ...], visits: Counter[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    visits[real] += 1
    if real not in above and visits[real] <= _MAX_VISITS:
        _, folders, names = next(os.walk(folder), ("", [], []))
        yield from (folder / name for name in sorted(names) if name[0] != ".")
        for name in sorted(folders):
            if name[0] != ".":
                yield from _walk(folder / name, (*above, real), visits)


def by_id(root: Path, paths: list[Path]) -> dict[str, Path]:
    """A file's id is its path below `root`, without the extension unless that alone tells it from another."""
    full = [clean(path.name if path == root else path.relative_to(root).as_posix()) for path in paths]
    shared = Counter(map(without_extension, full))
    ids = [name if shared[without_extension(name)] > 1 else without_extension(name) for name in full]
    if len(set(ids)) < len(ids):
        raise InputError(f"Two files in {root} would have the id {Counter(ids).most_common(1)[0][0]!r}. Rename one.")
    return dict(zip(ids, paths, strict=True))


def find_videos(root: Path) -> dict[str, Path]:
    """The videos below `root`, by id."""
    paths = [path for path in list_files(root) if path == root or may_be_video(path)]
    if not paths:
        raise InputError(f"{root} holds no videos. Name the folder that has them.")
    return by_id(root, paths)


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def is_video(path: Path) -> bool:
    """Whether its extension says so."""
    known = bool(_EXTENSION.search(path.name)) or mimetypes.types_map.get(path.suffix.lower(), "").startswith("video")
    return known and not is_photo(path)


def may_be_video(path: Path) -> bool:
    """Files of unknown type are tried."""
    suffix = path.suffix.lower()
    return is_video(path) or not (suffix in _COMPANIONS or suffix in mimetypes.types_map or is_photo(path))


def match_ids(names: Iterable[str], ids: Iterable[str], aliases: Mapping[str, str] | None = None) -> dict[str, str]:
    """The id that each name means, with or without its folders, its extension and its letter case.

    `aliases` gives further names of videos, each with the id that it stands for.
    """
    meaning = {id: id for id in ids} | dict(aliases or {})
    names = list(names)
    wanted = set(map(bare_name, names))

    def forms(name: str) -> list[str]:
        path = name.replace("\\", "/").removeprefix("./")
        bare = without_extension(path)
        return [path, bare, bare.casefold(), bare.casefold().rpartition("/")[2]]

    known: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(4)]
    for id in (id for id in meaning if bare_name(id) in wanted):
        for index, form in zip(known, forms(id), strict=True):
            index[form].append(id)
    matched = {}
    for name in names:
        own = forms(name)
        found = next((index[form] for index, form in zip(known, own, strict=True) if form in index), [])
        # cats/1 may be named as 1 or as data/cats/1, but never as dogs/1.
        found = list(dict.fromkeys(meaning[id] for id in found if ends_alike(forms(id)[2], own[2])))
        if len(found) > 1:
            raise InputError(f"The id {name!r} could mean {found[0]!r} or {found[1]!r}. Write it as one of those.")
        if found:
            matched[name] = found[0]
    return matched


def ends_alike(one: str, other: str) -> bool:
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


def stamp(path: Path) -> str:
    """Tells one file from another by its size and its two ends, wherever it is copied to. Empty if unreadable."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return ""
    with path.open("rb") as file:
        head, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES))
        return sha256(b"%d" % size + head + file.read())[:20]

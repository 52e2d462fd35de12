"""Ids that name the video which they were cut from: `talk_10_20`, `talk-Scene-003`, `talk (1)`."""

import re
from collections import defaultdict
from collections.abc import Sequence

MAX_NUMBERED_COPIES = 9  # `trip (1)` to `trip (40)` are different files, renamed together
MIN_SEGMENTED_SOURCES = 20  # fewer names before `_000`, `_001` are taken for classes

_EXTENSION = re.compile(r"\.(?:mp4|m4v|mov|mkv|webm|avi|mpe?g|wmv|flv|ogv|m?ts|3gp|gif|jpe?g|png|webp)$", re.I)
_SPLIT_FOLDER = re.compile(r"(?<![^/])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)/", re.I)
_YOUTUBE_ID = re.compile(r"(?:v_)?[\w-]{11}")
_COPY = re.compile(r"(.*?[^/])(?:(?: - |[ _-])copy(?: ?\(?\d\)?)?| ?\((?:copy|\d{1,4})\))", re.I)
_TIME = r"\d+(?:[.:]\d+){0,3}"
_RANGE = re.compile(
    rf"(.*[^/])[_ @#\[(-](?:start_?|from_?|t=|s)?({_TIME})(?:m?s)?"
    rf"(?:[_,-]|_?to_?| - )(?:end_?|e)?({_TIME})(?:m?s)?[\])]?",
    re.I,
)
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"(?<![^\W_])(?:{_YEAR}[_.-]{_MONTH}(?:[_.-]{_DAY})?|{_DAY}[_.-]{_DAY}[_.-]{_YEAR}|{_YEAR}[01]\d[0-3]\d)"
    r"(?:(?:[ _T-]| at )(?:\d\d?(?:[_.:-]\d\d){0,2}|\d{3,})(?:[_.-]\d{3})?)?$"
)
_PART = re.compile(
    r"(.*)([_ ./-])\(?(scene|part|pt|(?:sub)?clip|seg|segment|chunk|shot|split|cut|crop|frame)[_ #-]?\d+"
    r"(?:[_ ]?of[_ ]?\d+)?\)?",
    re.I,
)
_BENCHMARK = re.compile(r"(.*_g\d\d)_c\d\d|(.*)_[fhul]_[cn]m_np\d_[a-z]{2}_[a-z]{3}_\d+")  # UCF101, HMDB51
_SEGMENT = re.compile(r"(.*[^/])[_-](\d{3})")  # FFmpeg's %03d
_NAMES_NO_SOURCE = re.compile(
    r"(?:[\W_]|my|the|new|raw|all|data|dataset|videos?|vid|clips?|img|image|photo|movie|sample|short|file|out|output"
    r"|scenes|segments|parts|chunks|shots|crops|frames|train|training|val|validation|test)*",
    re.I,
)


def bare(video_id: str) -> str:
    """An id without the extension of a video or a photo."""
    return _EXTENSION.sub("", video_id)


def sources_of(ids: Sequence[str]) -> list[str]:
    """For each id, the name of its source: the id itself, without an extension, where it names none."""
    originals = _without_copy_marks([bare(video_id) for video_id in ids])
    names = _without_segment_numbers(_without_ranges([_without_parts(name) for name in originals]))
    names = [
        name if name == whole else _wherever_kept(_without_parts(name))
        for name, whole in zip(names, originals, strict=True)
    ]
    cut = {name for name, whole in zip(names, originals, strict=True) if name != whole}
    return [_wherever_kept(name) if "/" in name and _wherever_kept(name) in cut else name for name in names]


def _wherever_kept(source: str) -> str:
    """A source is the same under train/ and test/, and a YouTube id is the same in any folder."""
    source = source.rstrip().removesuffix(" -")
    name = source.rpartition("/")[2]
    return name if _YOUTUBE_ID.fullmatch(name) else _SPLIT_FOLDER.sub("", source)


def _without_copy_marks(names: list[str]) -> list[str]:
    marked: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        original = name.removeprefix("Copy of ")
        while (original.endswith(")") or "copy" in original.lower()) and (match := _COPY.fullmatch(original)):
            original = match[1]
        if original != name:
            marked[original].append(position)
    return _renamed(names, {name: found for name, found in marked.items() if len(found) <= MAX_NUMBERED_COPIES})


def _without_parts(name: str) -> str:
    if match := _BENCHMARK.fullmatch(name):
        return match[1] or match[2]
    while match := _PART.fullmatch(name):
        source, separator, word = match.groups()
        in_class_folder = separator == "/" and word.lower() == "clip"  # as in dogs/clip_001
        if in_class_folder or _NAMES_NO_SOURCE.fullmatch(source.rpartition("/")[2]):
            break
        name = source
    return name


def _without_ranges(names: list[str]) -> list[str]:
    clips: dict[str, list[int]] = defaultdict(list)
    starts: dict[str, set[str]] = defaultdict(set)
    for position, name in enumerate(names):
        if (match := _RANGE.fullmatch(name)) and _is_range(match[2], match[3]) and not _DATE.search(name):
            clips[match[1]].append(position)
            starts[match[1]].add(match[2])
    # Where most clips share their start, as in action_3_17 and action_3_18, the numbers are a class and a counter.
    return _renamed(names, {name: found for name, found in clips.items() if len(found) <= 2 * len(starts[name]) + 1})


def _is_range(start: str, end: str) -> bool:
    first, last = ([int(number[:18]) for number in re.split("[.:]", time)] for time in (start, end))
    padded = any(re.match(r"0\d", time) for time in (start, end))
    return first < last and (len(start) == len(end) or not padded)


def _without_segment_numbers(names: list[str]) -> list[str]:
    numbered: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        if match := _SEGMENT.fullmatch(name):
            numbered[match[1]].append(position)
    from_zero = sum(any(names[position].endswith("000") for position in found) for found in numbered.values())
    return _renamed(names, numbered) if from_zero >= max(MIN_SEGMENTED_SOURCES, len(numbered) / 2) else names


def _renamed(names: list[str], positions_of: dict[str, list[int]]) -> list[str]:
    renamed = list(names)
    for name, positions in positions_of.items():
        for position in positions:
            renamed[position] = name
    return renamed

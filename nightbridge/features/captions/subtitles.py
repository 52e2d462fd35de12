"""SRT and VTT subtitles, whose cues are the moments of the video with the same name."""

import re
from pathlib import Path

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.split_names import split_in_name
from nightbridge.features.tables import read_text
from nightbridge.text import one_line

SUBTITLES = (".srt", ".vtt")
_LANGUAGE = re.compile(r"\.([a-z]{2}([-_][A-Za-z]{2,4})?|eng)$")
_PLACEMENT = re.compile(r"\{\\[^{}]*\}")  # such as {\an8}


def subtitle_files(path: Path) -> list[Path]:
    """The file itself, or those below a folder."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in SUBTITLES and file.is_file())
    if not files:
        raise InputError(f"{path} is a folder without .srt or .vtt files. Name the captions files themselves.")
    return files


def read_subtitles(path: Path, files: list[Path]) -> tuple[pd.DataFrame, list[str]]:
    """The cues of the files at `path`, and what is wrong with those that cannot be read."""
    places, rows, bad = [], [], []
    for file in files:
        name = file.relative_to(path) if path.is_dir() else Path(file.name)
        id = _LANGUAGE.sub("", name.with_suffix("").as_posix())
        split = split_in_name(file.absolute().parent.name, folder=True)  # the file's own name is its video's
        where = f" of {name}" if path.is_dir() else ""
        cues, problems = _cues(file)
        places += [f"{number}{where}" for number in range(1, len(cues) + 1)]
        rows += [(id, split, *cue) for cue in cues]
        bad += [f"line {line}{where}: {problem}" for line, problem in problems]
    columns = ["video_id", "split", "start", "end", "caption"]
    return pd.DataFrame(rows, pd.Index(places, name="cue"), columns, object), bad


def _cues(file: Path) -> tuple[list[tuple[str, str, str]], list[tuple[int, str]]]:
    import webvtt

    text, format = read_text(file), file.suffix.lower()[1:]
    if not text.strip():  # a video in which nothing is said
        return [], []
    try:
        subtitles = webvtt.from_buffer(text.lstrip("\n").split("\n"), format=format)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise InputError(f"{file} is not valid {format.upper()} ({one_line(error)}). Export it again.") from None
    cues = [(cue.start, cue.end, _PLACEMENT.sub("", cue.text)) for cue in subtitles.captions]
    return cues, [(issue.line, one_line(issue.message, 80).rstrip(".")) for issue in subtitles.parse_issues]

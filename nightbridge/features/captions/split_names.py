"""The split that the name of a file or a folder gives."""

import re
from pathlib import Path

from nightbridge.features.tables import SPLITS

# What may stand beside the split in a folder's name, or be joined to it as in `trainlist`.
_PLAIN = "set|split|list|data|ids?|videos?|clips?|captions?|annotations?|annos?|labels?|subtitles?"
_WORD = re.compile(rf"(?:{_PLAIN})?({'|'.join(filter(None, SPLITS))})(?:{_PLAIN})?")
_TWO_SPLITS = re.compile(r"train(val|test)\w*|valtest")


def split_in_name(name: str, *, folder: bool = False) -> str:
    """train, val or test; or "" if the name, given without its extension, has none or is in doubt.

    The split must be a word of its own, and the only such word. A folder may be named for any reason, so its name may
    hold little else: `val_1` and `test_videos` count, `test_run3` does not.
    """
    words = _words(name)
    found = [match[1] for word in words if (match := _WORD.fullmatch(word))]
    splits = {SPLITS[word] for word in found}
    if len(splits) != 1 or any(_TWO_SPLITS.fullmatch(word) for word in words):
        return ""
    others = [word for word in words if not _WORD.fullmatch(word) and not re.fullmatch(_PLAIN, word)]
    if others and folder:
        return ""
    # `training_dogs` and `dev_team` read as ordinary phrases; `dogs_training` and `training_v1` do not.
    if found == words[:1] and found[0] in ("training", "testing", "dev", "valid") and any(len(w) > 1 for w in others):
        return ""
    if {"no", "not", "non", "without"} & set(others):
        return ""
    return splits.pop()


def split_of_file(path: Path) -> str:
    """The split in a file's name or, if that mentions none, in the name of the folder that holds it."""
    if mentions_split(path.stem):
        return split_in_name(path.stem)
    return split_in_name(path.absolute().parent.name, folder=True)


def mentions_split(name: str) -> bool:
    return any(_WORD.fullmatch(word) or _TWO_SPLITS.fullmatch(word) for word in _words(name))


def _words(name: str) -> list[str]:
    """Runs of letters, with `MyTrainSet` as three."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())

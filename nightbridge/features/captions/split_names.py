"""The split that the name of a file or a folder gives."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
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
    numbered = [word for word in re.findall(r"([a-z]+)\d", name.lower()) if word not in SPLITS]  # a scratch folder's
    if folder and (others or numbered):
        return ""
    # `training_dogs` and `dev_team` read as ordinary phrases; `dogs_training` and `training_v1` do not.
    if found == words[:1] and found[0] in ("training", "testing", "dev", "valid") and any(len(w) > 1 for w in others):
        return ""
    if {"no", "not", "non", "without"} & set(others):
        return ""
    return splits.pop()


def splits_of_files(paths: Sequence[Path]) -> list[str]:
    """The split in each file's name or, if that mentions none, in the name of the folder that holds it.

    Paths that differ in nothing but a split leave no doubt, wherever it stands: `dogs_train/x.csv`, `dogs_test/x.csv`.
    """
    alike: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for number, path in enumerate(paths):
        tokens = re.split(r"([^\W\d_]+)", _spaced(str(path.absolute())))
        for at, token in enumerate(tokens):
            if match := _WORD.fullmatch(token):
                alike[(*tokens[:at], "", *tokens[at + 1 :])][number] = SPLITS[match[1]]
    by_contrast = {
        n: split for splits in alike.values() if len(set(splits.values())) > 1 for n, split in splits.items()
    }
    return [_split_of_file(path) or by_contrast.get(number, "") for number, path in enumerate(paths)]


def _split_of_file(path: Path) -> str:
    if mentions_split(path.stem):
        return split_in_name(path.stem)
    folder = Path(os.path.normpath(path.absolute())).parent.name
    return "" if folder.lower() == "dev" else split_in_name(folder, folder=True)  # where many keep their projects


def mentions_split(name: str) -> bool:
    return any(_WORD.fullmatch(word) or _TWO_SPLITS.fullmatch(word) for word in _words(name))


def _words(name: str) -> list[str]:
    """Runs of letters, with `MyTrainSet` as three."""
    return re.findall(r"[^\W\d_]+", _spaced(name))


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()

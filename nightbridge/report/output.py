"""Where a file made from a run may go."""

from collections.abc import Callable
from pathlib import Path

from nightbridge.db.run_folder import RunFolder
from nightbridge.errors import InputError
from nightbridge.files import check_output, inside


def output_path(folder: RunFolder, output: Path | str | None, name: str, is_ours: Callable[[Path], bool]) -> Path:
    """`output`, or `name` in the run's folder. It is refused if it holds anything but an earlier file of this kind."""
    path = inside(folder.path, name) if output is None else Path(output)
    if path.resolve().name.startswith(folder.database.name):  # also SQLite's own files beside it, which come and go
        raise InputError(f"{path} is named like a part of a run's record. Give -o a name like {name}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        check_output(path, is_ours)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Give -o another place.") from None
    return path

"""Where a file made from a run may go."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightbridge.db.run_folder import RunFolder
from nightbridge.errors import InputError
from nightbridge.files import inside

OUTPUT_SUFFIXES = (".html", ".htm", ".journal", ".db", ".sqlite", ".sqlite3")


@contextmanager
def writing(folder: RunFolder, output: Path | str | None, name: str) -> Iterator[Path]:
    """`output`, or `name` in the run's folder. Inside that folder, only an earlier output is replaced."""
    path = inside(folder.path, name) if output is None else Path(output)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Give -o a file's name, like {name}.")
    is_record = path.resolve().name.startswith(folder.database.name)
    is_kept = (
        path.resolve().is_relative_to(folder.path.resolve()) and path.exists() and path.suffix not in OUTPUT_SUFFIXES
    )
    if is_record or is_kept:
        raise InputError(f"{path} is part of a run's record, so it is not replaced. Give -o a name like {name}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Give -o another place.") from None

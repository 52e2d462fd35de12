"""The `family` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nightbridge.errors import InputError
from nightbridge.files import write_output
from nightbridge.text import printable

app = typer.Typer()


@app.command()
def family(
    run: Annotated[Path, Argument(help="The run folder.")],
    name: Annotated[str, Argument(help="A family of that run, as the leaderboard names it.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Write it to this new file.")] = None,
    version: Annotated[str | None, Option(help="An earlier version, as `show` names it.")] = None,
    diff: Annotated[bool, Option("--diff", help="What it changes in its parent, in place of its source.")] = False,
) -> None:
    """Print a family's source, or take it out as a file of your own."""
    from nightbridge.db.record import read_run
    from nightbridge.llm.lineage import lineage
    from nightbridge.study.settings import family_name

    with read_run(run) as record:
        found = lineage(record, family_name(name), version)
    text = found.diff if diff else found.source
    if text is None:
        raise InputError(f"{found.name} has no parent whose source is known. Leave --diff out.")
    if output is None:
        print(printable(text).rstrip("\n"))
        return
    write_output(output, text.encode(), lambda path: path.read_bytes() == text.encode())
    said = f"Wrote {output}."
    if not diff:
        said += " Read it before you name it under `families:` in a study, since it then runs outside the sandbox."
    print(printable(said), file=sys.stderr)

"""The `doctor` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def doctor(
    folder: Annotated[Path, Argument(help="Where runs will be kept.")] = Path(),
    format: Annotated[Literal["text", "json"], Option(help="For people, or for programs.")] = "text",
) -> None:
    """Check this machine: limits, the sandbox, and each family on each device. Exit 1 if something is wrong."""
    from nightbridge.checkup import checks

    checkup = checks.doctor(folder)
    print(json.dumps(checkup, indent=2) if format == "json" else "\n".join(checks.checkup_lines(checkup)))
    raise typer.Exit(0 if checkup["ok"] else 1)

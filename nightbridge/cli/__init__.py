"""The `nightbridge` command. Each module holds one group of thin commands and imports its heavy parts when called."""

import importlib
import sys
from typing import Annotated

import typer

from nightbridge.errors import InputError
from nightbridge.text import printable

GROUPS = ("search", "reading", "ablate", "models", "families", "auditing", "videos", "doctor")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"nightbridge {version('nightbridge')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def build() -> typer.Typer:
    app = typer.Typer(
        help="Search for a translator from video features into CLIP's space, so that videos can be found by text.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for group in GROUPS:
        app.add_typer(importlib.import_module(f"nightbridge.cli.{group}").app)
    return app


def main() -> None:
    try:
        build()(prog_name="nightbridge")
    except (InputError, OSError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)

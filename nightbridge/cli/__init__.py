"""The `nightbridge` command. Each module holds one group of thin commands and imports its heavy parts when called."""

import importlib
import sys

import typer

from nightbridge.errors import InputError
from nightbridge.text import printable

GROUPS = ("search", "reading", "models", "auditing", "videos")


def build() -> typer.Typer:
    app = typer.Typer(
        help="Search for a translator from video features into CLIP's space, so that videos can be found by text.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for group in GROUPS:
        app.add_typer(importlib.import_module(f"nightbridge.cli.{group}").app)
    return app


def main() -> None:
    try:
        build()(prog_name="nightbridge")
    except (InputError, OSError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)

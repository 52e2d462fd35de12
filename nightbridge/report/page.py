"""`nightbridge report`: one HTML page that needs no network and no other file."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nightbridge.db.record import read_run
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.features.thumbnails import read_thumbnails
from nightbridge.files import marked_with, write_output
from nightbridge.llm.lineage import lineages
from nightbridge.report import (
    ablation,
    arms,
    arms_text,
    best_values,
    formatting,
    headline,
    queries,
    result_text,
    search_text,
    verdict,
)
from nightbridge.report.charts import draw_charts
from nightbridge.report.output import output_path
from nightbridge.report.overview import Overview
from nightbridge.report.page_rows import board_data
from nightbridge.report.table import Selection, select_trials
from nightbridge.search_space.space import summary
from nightbridge.text import duration, percent, printable

ASSETS = Path(__file__).parent / "assets"
is_report = marked_with(b": nightbridge report</title>")


def write_report(run: Path | str, output: Path | None = None) -> Path:
    with read_run(run) as record:
        path = output_path(record.folder, output, "report.html", is_report)
        write_output(path, render_page(Overview(record)).encode(), is_report)
        return path


def refresh_report(run: Path | str) -> None:
    """Write RUN/report.html for a command whose own work is done, and so must not fail for the page's sake."""
    try:
        write_report(run)
    except InputError as error:
        say(f"The report was not written: {error} `nightbridge report RUN -o FILE` writes it elsewhere.")


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for module in (ablation, arms_text, best_values, formatting, headline, result_text, search_text, verdict):
        templates.globals[module.__name__.rpartition(".")[2]] = module
    templates.filters |= {"percent": percent, "duration": duration, "summary": summary}
    return templates


def render_page(view: Overview) -> str:
    trials, winner = select_trials(view, Selection(everything=True)), view.winner
    script = "\n".join(path.read_text("utf-8") for path in sorted((ASSETS / "scripts").glob("*.js")))
    examples = queries.example_queries(view.record, winner) if winner else []
    template = _templates().get_template("page.html")
    return template.render(
        view=view,
        study=view.study,
        winner=winner,
        result=view.verdict,
        name=view.record.folder.path.resolve().name,
        store=Path(view.study.facts["store"]).name,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        compute=sum(trial.seconds for trial in trials),
        complete=[trial for trial in trials if trial.status == "complete"],
        comparison=arms.compare(view, trials),
        charts=draw_charts(view, trials),
        notebook=view.record.notebook(),
        families=lineages(view.record),
        examples=examples,
        pictures=_pictures(view, examples),
        audit=view.record.audit(winner) if winner else None,
        board=board_data(view, trials),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _pictures(view: Overview, examples: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The thumbnails of the examples' videos as data URLs, where the store is at hand and has them."""
    ids = {example[key] for example in examples for key in ("video", "top")}
    found = read_thumbnails(Path(view.study.facts["store"]), ids) if ids else {}
    return {id: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" for id, jpeg in found.items()}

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
from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.evaluation.importance import importance
from nightbridge.features.progress import say
from nightbridge.files import marked_with, write_output
from nightbridge.report import arms, formatting, headline, queries, result_text, search_text, verdict
from nightbridge.report.charts import draw_charts
from nightbridge.report.output import output_path
from nightbridge.report.overview import Overview
from nightbridge.report.page_rows import board_data
from nightbridge.report.table import Selection, select_trials
from nightbridge.search_space.declaration import PARAMETERS
from nightbridge.search_space.parameter import spelled
from nightbridge.search_space.space import summary
from nightbridge.text import duration, percent, printable

ASSETS = Path(__file__).parent / "assets"
SHOWN_PARAMETERS = 10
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


def render_page(view: Overview) -> str:
    trials, winner = select_trials(view, Selection(everything=True)), view.winner
    script = (ASSETS / "page.js").read_text("utf-8")
    pages = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.globals |= {
        "words": formatting,
        "arms": arms,
        "verdict": verdict,
        "summary": summary,
        "result_text": result_text,
        "search_text": search_text,
    }
    pages.filters |= {"percent": percent, "duration": duration, "spelled": spelled}
    return pages.get_template("page.html").render(
        view=view,
        study=view.study,
        winner=winner,
        result=view.verdict,
        name=view.record.folder.path.resolve().name,
        store=Path(view.study.facts["store"]).name,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        compute=sum(trial.seconds for trial in trials),
        bars=headline.bars(view),
        lead=headline.lead(view),
        comparison=arms.compare(view, trials),
        charts=draw_charts(view, trials),
        importance=_importance(trials),
        examples=queries.example_queries(view.record, winner) if winner else [],
        audit=view.record.audit(winner) if winner else None,
        board=board_data(view, trials),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _importance(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    scored = [(trial.config, trial.score) for trial in trials if trial.score is not None]
    shares = importance([config for config, _ in scored], [score for _, score in scored])
    about = {parameter.name: parameter.about for parameter in PARAMETERS}
    rows = [{"name": name, "share": share, "about": about.get(name, "")} for name, share in shares.items() if share]
    return rows[:SHOWN_PARAMETERS]

"""`nightbridge report`: one HTML page that needs no network and no other file."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.importance import importance
from nightbridge.files import write_atomically
from nightbridge.report import arms, formatting, verdict
from nightbridge.report.charts import draw_charts
from nightbridge.report.output import writing
from nightbridge.report.overview import Overview, untrained
from nightbridge.report.page_rows import board_data
from nightbridge.report.table import Selection, select_trials
from nightbridge.search_space.declaration import PARAMETERS
from nightbridge.search_space.parameter import spelled
from nightbridge.search_space.space import summary
from nightbridge.text import duration, percent, printable

ASSETS = Path(__file__).parent / "assets"
SHOWN_PARAMETERS = 10


@dataclass(frozen=True)
class Bar:
    """One system on the first screen's chart."""

    system: str
    value: float
    is_winner: bool = False


def write_report(run: Path | str, output: Path | None = None) -> Path:
    with read_run(run) as record:
        with writing(record.folder, output, "report.html") as path:
            write_atomically(path, render_page(Overview(record)).encode())
        return path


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
    pages.globals |= {"words": formatting, "arms": arms, "verdict": verdict, "summary": summary, "untrained": untrained}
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
        bars=_bars(view),
        comparison=arms.compare(view, trials),
        charts=draw_charts(view, trials),
        importance=_importance(trials),
        examples=view.examples(),
        audit=view.record.audit(winner) if winner else None,
        board=board_data(view, trials),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _bars(view: Overview) -> list[Bar]:
    """The objective of the winner and the references: all on test once it is judged, all on validation until then."""
    if view.verdict:
        own, references = verdict.values(view.verdict["metrics"]), view.verdict["references"]
        references = {system: verdict.values(found) for system, found in references.items()}
    else:
        own, references = view.winner.metrics if view.winner else {}, view.study.reference_scores
    objective = view.study.objective
    values = {system: scores.get(objective) for system, scores in references.items()}
    values["its CLIP part alone"] = own.get("clip_alone")
    bars = [Bar(system, value) for system, value in values.items() if value is not None]
    if view.winner and (value := own.get(objective)) is not None:
        bars.append(Bar(f"trial {view.winner.number}", value, is_winner=True))
    return sorted(bars, key=lambda bar: -bar.value)


def _importance(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    scored = [(trial.config, trial.score) for trial in trials if trial.score is not None]
    shares = importance([config for config, _ in scored], [score for _, score in scored])
    about = {parameter.name: parameter.about for parameter in PARAMETERS}
    rows = [{"name": name, "share": share, "about": about.get(name, "")} for name, share in shares.items() if share]
    return rows[:SHOWN_PARAMETERS]

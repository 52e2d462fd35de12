"""The last step of a search: the winner's ablation and learning curve, as far as a small share of the time allows."""

from dataclasses import replace

from nightbridge.agent.ablation import Ablation
from nightbridge.agent.ablation_cells import fewer_videos, without_parts
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings

MOST_OF_BUDGET = 0.05
USUAL_CELLS = 16
CURVE_CELLS = 2  # what the curve's three smaller training sets cost together, in cells
_MARGIN, _SECONDS_A_FIT = 1.2, 0.05  # a fold trains on more videos than a trial, and every job has some overhead


def _seconds_a_cell(trial: Trial, settings: Settings, workers: int) -> float:
    fits = settings.confirmation.folds + 1  # a network first chooses its epoch
    return fits * (_MARGIN * trial.seconds + _SECONDS_A_FIT) / workers


def _affordable_cells(trial: Trial, settings: Settings, workers: int) -> int:
    """Beside the winner's own. None without cross-validation, or if a changed winner would overrun its time too."""
    if not settings.confirmation.finalists or trial.ended == "time limit":
        return 0
    return max(0, int(MOST_OF_BUDGET * settings.budget.time / _seconds_a_cell(trial, settings, workers)) - 1)


def seconds_needed(leader: Trial, settings: Settings, workers: int) -> float:
    """What the search should keep back, should its present leader win."""
    cells = min(USUAL_CELLS, _affordable_cells(leader, settings, workers))
    return (cells + 1) * _seconds_a_cell(leader, settings, workers) if cells else 0.0


def explanation(writer: Writer, space: Space, settings: Settings, workers: int) -> Ablation | None:
    """None if there is no winner, no time, or nothing left to explain."""
    winner = writer.winner()
    if not winner:
        return None
    done = {row.kind for row in writer.rows(schema.ablations, schema.ablations.c.trial == winner.number)}
    cells, designs = _affordable_cells(winner, settings, workers), []
    if "curve" not in done and cells >= CURVE_CELLS:
        designs.append(fewer_videos(space, winner))
        cells -= CURVE_CELLS
    if "parts" not in done and cells:
        parts = without_parts(space, winner)
        skipped = [str(cell.part) for cell in parts.cells[cells:]]
        designs.append(replace(parts, cells=parts.cells[:cells], skipped=skipped))
    return Ablation(writer, space, winner, designs, seeds=1, folds=settings.confirmation.folds) if designs else None

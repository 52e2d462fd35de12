"""`nightbridge ablate`: fitting changes to a stopped run's winner, on the training and validation videos."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from nightbridge.agent.ablation import Ablation
from nightbridge.agent.ablation_cells import around, fewer_videos, without_parts
from nightbridge.agent.runner import deadline
from nightbridge.db.families import space_of
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import write_run
from nightbridge.errors import InputError
from nightbridge.features.progress import Progress, say
from nightbridge.study.splits import open_splits
from nightbridge.study.study_file import settings_of
from nightbridge.workers.executors import make_executor
from nightbridge.workers.messages import Load
from nightbridge.workers.pool import Pool

MAX_SEEDS = 100
MAX_FOLDS = 20
SHORTEST_DEADLINE = 3600  # seconds for one fit: a cell may be far slower than anything that the search allowed


def ablate(
    run: Path | str,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    curve: bool = False,
    seeds: int = 1,
    folds: int | None = None,
    trial: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    features: Path | str | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Compare the winner with itself without each part, with a `grid` around it, or with itself on fewer videos.

    The result's `rows` are what `--format json` prints. A second call fits only what the first did not.
    """
    if grid and curve:
        raise InputError("Give a grid or --curve, not both.")
    if not 1 <= seeds <= MAX_SEEDS or (folds is not None and not 2 <= folds <= MAX_FOLDS):
        raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}, and --folds from 2 to {MAX_FOLDS}.")
    folder = RunFolder(run)
    folder.require_run()
    with folder.locked(), write_run(folder) as writer:
        settings, chosen = settings_of(writer.study.settings), writer.chosen(trial)
        space = space_of(writer, trust_code=trust_code)
        if grid:
            design = around(space, chosen, grid)
        else:
            design = fewer_videos(space, chosen) if curve else without_parts(space, chosen)
        ablation = Ablation(writer, space, chosen, [design], seeds, folds or settings.confirmation.folds)
        if ablation.total:
            store = Path(features).resolve() if features else writer.study.facts["store"]
            open_splits(store, writer.splits(), writer.study.registration)  # a wrong store is refused before any work
            load = Load.of(store, writer.splits(), writer.study.registration)
            say(f"Ablating trial {chosen.number}. If this is interrupted, the same command carries on.")
            with closing(make_executor(device, workers, ray)) as executor, closing(Pool(executor, load)) as pool:
                _work_off(ablation, pool, max(SHORTEST_DEADLINE, deadline(4 * settings.budget.for_one_trial)))
        results = ablation.finish()
    if not results:
        raise InputError(f"Trial {chosen.number} itself could not be fitted: {ablation.error(design.base)}")
    return results[0]


def _work_off(ablation: Ablation, pool: Pool, timeout: float) -> None:
    progress = Progress(ablation.total, "fits")
    while True:
        while pool.idle and (job := ablation.next_job()):
            pool.send(job, timeout)
        if pool.idle and not pool.busy:
            return
        answer = pool.receive(0.5)
        if answer and ablation.record(answer.job, answer.result):
            progress.advance()

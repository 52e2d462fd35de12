"""Running and resuming a search. Heavy imports wait until the workers have been started, so that the two overlap."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightbridge import awake
from nightbridge.db.run_folder import RunFolder
from nightbridge.errors import InputError
from nightbridge.study.settings import Settings
from nightbridge.study.study_file import read_study, settings_of
from nightbridge.workers.interface import Executor
from nightbridge.workers.local import LocalExecutor

MAX_WORKERS = 1024
Study = Path | str | Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    path: Path  # the run folder
    reason: str  # time, trials, exhausted, interrupted, failures or disk full
    detail: str | None

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def run(
    study: Study,
    dir: Path | str,
    *,
    time: str | float | None = None,
    trials: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    quiet: bool = False,
) -> Outcome:
    """Start the search of a study file, or of a dictionary with the same keys, or carry it on."""
    settings = with_budget(read(study), time, trials)
    study_file = None if isinstance(study, Mapping) else Path(study)
    return _search(
        RunFolder(dir), settings, workers, device, ray, from_study_file=True, quiet=quiet, study_file=study_file
    )


def resume(
    run: Path | str,
    *,
    time: str | float | None = None,
    trials: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    features: Path | str | None = None,
    quiet: bool = False,
) -> Outcome:
    """Carry on from the database alone. `time` and `trials` set a new total budget."""
    from nightbridge.db.record import read_run

    with read_run(run) as record:
        stored = record.study.settings | ({"features": features} if features else {})
    settings = with_budget(settings_of(stored), time, trials)
    if not features and not settings.features.is_dir():
        raise InputError(f"The feature store is no longer at {settings.features}. Say where it is with --features.")
    return _search(RunFolder(run), settings, workers, device, ray, from_study_file=False, quiet=quiet)


def read(study: Study) -> Settings:
    return settings_of(study) if isinstance(study, Mapping) else read_study(Path(study))


def with_budget(settings: Settings, time: str | float | None, trials: int | None) -> Settings:
    given = {name: value for name, value in (("time", time), ("trials", trials)) if value is not None}
    return settings_of(settings.model_dump() | {"budget": settings.budget.model_dump() | given})


def _search(
    folder: RunFolder, settings: Settings, workers: int | None, device: str, ray: str | None, **how: Any
) -> Outcome:
    began, device = awake.now(), device.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", device):
        raise InputError("The device must be auto, cpu, mps, cuda or cuda:N.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"The number of workers must be from 1 to {MAX_WORKERS}.")
    executor: Executor
    if ray:
        from nightbridge.workers.ray import RayExecutor

        executor = RayExecutor(ray, device, workers)
    else:
        executor = LocalExecutor(device, workers, spare_cores=bool(settings.llm and settings.llm.is_local))
    with closing(executor):
        from nightbridge.agent.launch import launch

        reason, detail = launch(folder, settings, executor, began, **how)

    from nightbridge.report.page import write_report

    if reason != "disk full":
        write_report(folder.path)
    return Outcome(folder.path, reason, detail)

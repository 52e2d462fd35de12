"""Running and resuming a search. Heavy imports wait until the workers have been started, so that the two overlap."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import Any

from nightbridge import awake
from nightbridge.db.run_folder import RunFolder
from nightbridge.errors import InputError
from nightbridge.study.settings import Settings
from nightbridge.study.study_file import read_study, settings_of
from nightbridge.text import one_line
from nightbridge.workers.executors import make_executor

STOP_SECONDS = 120  # that `stop` waits
PLANNED_ENDS = ("time", "trials", "converged", "exhausted")
Study = Path | str | Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    """How a search ended. It serves as the path of its run folder."""

    path: Path  # the run folder
    reason: str  # one of PLANNED_ENDS, stopped, interrupted, failures or disk full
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
    until: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    start_from: Path | str | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Start the search of a study file, or of a dictionary with the same keys, or carry it on."""
    settings = with_budget(read(study), time=time, trials=trials, until=until)
    options = {
        "study_file": None if isinstance(study, Mapping) else Path(study),
        "earlier_run": None if start_from is None else Path(start_from),
    }
    return _search(RunFolder(dir), settings, workers, device, ray, trust_code=trust_code, quiet=quiet, **options)


def resume(
    run: Path | str,
    *,
    time: str | float | None = None,
    trials: int | None = None,
    until: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    features: Path | str | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Carry on from the database alone. `time` and `trials` set a new total budget."""
    from nightbridge.db.record import read_run

    with read_run(run) as record:
        stored = record.study.settings | ({"features": features} if features else {})
    settings = with_budget(settings_of(stored), time=time, trials=trials, until=until)
    if not features and not settings.features.is_dir():
        raise InputError(f"The feature store is no longer at {settings.features}. Say where it is with --features.")
    return _search(
        RunFolder(run), settings, workers, device, ray, from_study_file=False, trust_code=trust_code, quiet=quiet
    )


def stop(run: Path | str) -> bool:
    """Ask a live search to select its winner and end, and wait for that. False if none was running."""
    folder = RunFolder(run)
    folder.require_run()
    if not folder.is_alive():
        return False
    folder.stop_request.touch()  # a file, unlike a signal, reaches another node
    give_up = awake.now() + STOP_SECONDS
    while folder.is_alive():
        if awake.now() > give_up:
            raise InputError(f"{run} is still in use after {STOP_SECONDS} s. See its run.log, or end it with Ctrl-C.")
        sleep(0.1)
    folder.stop_request.unlink(missing_ok=True)
    return True


def read(study: Study) -> Settings:
    return settings_of(study) if isinstance(study, Mapping) else read_study(Path(study))


def with_budget(settings: Settings, **changes: str | float | None) -> Settings:
    given = {name: value for name, value in changes.items() if value is not None}
    checked = settings_of(settings.model_dump() | {"budget": settings.budget.model_dump() | given})
    return checked.model_copy(update={"notify": settings.notify})  # a dump leaves the secret out


def _search(
    folder: RunFolder, settings: Settings, workers: int | None, device: str, ray: str | None, **options: Any
) -> Outcome:
    began, spare_cores = awake.now(), int(bool(settings.llm and settings.llm.is_local))
    with closing(make_executor(device, workers, ray, spare_cores)) as executor:
        from nightbridge.agent.launch import Options, launch
        from nightbridge.api.notify import notify

        try:
            reason, detail = launch(folder, settings, executor, began, Options(**options))
        except Exception as error:
            notify(settings, folder.path, "error", one_line(error, 500))
            raise

    from nightbridge.report.page import refresh_report

    try:
        if reason != "disk full":
            refresh_report(folder.path)
    finally:
        notify(settings, folder.path, reason, detail)
    return Outcome(folder.path, reason, detail)

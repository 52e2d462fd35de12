"""`status` and `show` as dictionaries, with the keys of their JSON forms."""

from pathlib import Path
from typing import Any

from nightbridge.db.record import read_run
from nightbridge.report.overview import Overview
from nightbridge.report.status import status_data
from nightbridge.report.trial import trial_data


def status(run: Path | str) -> dict[str, Any]:
    with read_run(run) as record:
        return status_data(Overview(record))


def show(run: Path | str, trial: int | None = None) -> dict[str, Any]:
    """One trial; by default the winner."""
    with read_run(run) as record:
        return trial_data(Overview(record), record.chosen() if trial is None else record.trial(trial))

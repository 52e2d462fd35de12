"""Telling a webhook that a search has ended. Its URL is a secret like a key, so no message or file ever holds it."""

import json
import os
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from sqlalchemy.exc import OperationalError

from nightbridge.db.record import read_run
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.study.settings import Settings
from nightbridge.text import percent

VARIABLE = "NIGHTBRIDGE_NOTIFY"
SECONDS = 10


def notify(settings: Settings, run: Path, reason: str, detail: str | None) -> None:
    """POST the outcome as JSON, if the study or the environment names a URL. A failure changes nothing for the run."""
    url = settings.notify.get_secret_value() if settings.notify else os.environ.get(VARIABLE)
    if not url:
        return
    message: dict[str, Any] = {"run": str(run.resolve()), "reason": reason, "detail": detail} | _progress(run)
    text = f"nightbridge: the search in {run} has ended ({reason}{f': {detail}' if detail else ''})."
    if message.get("score") is not None:
        text += f" The winner has {message['objective']} {percent(message['score'])}% on validation."
    try:
        body, headers = json.dumps(message | {"text": text}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=SECONDS).close()
    except (OSError, ValueError, HTTPException) as error:  # their own words may quote the URL
        cause = f"status {error.code}" if isinstance(error, urllib.error.HTTPError) else "it cannot be reached"
        say(f"The notification was not delivered ({cause}). Check the URL in `notify` or {VARIABLE}.")


def _progress(run: Path) -> dict[str, Any]:
    """Nothing, if the search failed before it had a database or has no room to read it."""
    try:
        with read_run(run) as record:
            winner = record.winner()
            return {
                "trials": record.finished(),
                "seconds": round(record.elapsed()),
                "objective": record.study.objective,
                "winner": winner.number if winner else None,
                "score": winner.score if winner else None,
            }
    except InputError, OSError, OperationalError:
        return {}

"""The user's `llm.notes`, which may change in the study file while the search runs."""

import logging
from pathlib import Path

from nightbridge.db import schema
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.study.llm_settings import LLM
from nightbridge.study.study_file import read_study

log = logging.getLogger("nightbridge")


class NotesWatcher:
    """A run folder may come from a stranger, so the file that it names is read only if it is saved during a resume."""

    def __init__(self, settings: LLM, writer: Writer, *, from_study_file: bool) -> None:
        self._settings, self._writer = settings, writer
        self._stamp = None if from_study_file else self._look()

    def refresh(self) -> None:
        """Put changed notes into the settings, and into the run for a later resume."""
        stamp = self._look()
        if stamp is None or stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            llm = read_study(stamp[0]).llm
        except (InputError, OSError) as error:
            log.warning(f"The LLM keeps its present notes, since the study file cannot be read: {error}")
            return
        if llm and llm.notes != self._settings.notes:
            self._settings.notes = llm.notes
            recorded = self._writer.study.settings
            self._writer.change(schema.study, settings=recorded | {"llm": recorded["llm"] | {"notes": llm.notes}})
            log.info("The LLM has your new notes.")

    def _look(self) -> tuple[Path, int, int] | None:
        """The study file with its time and size, if there is one."""
        path = Path(self._writer.study.facts.get("study_file") or "")
        try:
            return (path, path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None
        except OSError:
            return None

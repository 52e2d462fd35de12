"""Starting a search or taking one up again, and leaving it in a state that resumes, whatever ends it."""

import errno
import logging
import math
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from nightbridge.agent.clock import Clock
from nightbridge.agent.display import Display, displayed
from nightbridge.agent.history import History
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.search import Search, Stop
from nightbridge.agent.space import space_of
from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import Writer, create_database, write_run
from nightbridge.errors import InputError
from nightbridge.study.register import refuse_changes, register
from nightbridge.study.settings import Settings
from nightbridge.study.splits import open_splits
from nightbridge.text import duration, one_line
from nightbridge.workers.interface import Executor
from nightbridge.workers.messages import Load
from nightbridge.workers.pool import Pool

RESERVE_BYTES = 1 << 20  # given back when the disk is full, so that the reason for stopping can be written
OWN_NAMES = ("checkpoints", "queue", "report.html", "reserve", "run.log")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
log = logging.getLogger("nightbridge")


def launch(
    folder: RunFolder,
    settings: Settings,
    executor: Executor,
    began: float,
    *,
    from_study_file: bool,
    quiet: bool,
    study_file: Path | None = None,
) -> tuple[str, str | None]:
    """Search until something stops it, and return the reason and its detail. `began` is on the awake clock."""
    study = None
    if not folder.database.exists():
        if taken := [name for name in OWN_NAMES if (folder.path / name).exists()]:
            raise InputError(
                f"{folder.path} is not a run, and its {taken[0]} would be overwritten. Name another --dir."
            )
        study = register(settings)
        folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        if is_new := study is not None and not folder.database.exists():
            create_database(folder, **study or {}, settings=settings.model_dump(mode="json"), reference_scores={})
        with write_run(folder) as writer, displayed(folder.log, quiet) as live, ExitStack() as stack:
            if not is_new:
                refuse_changes(writer.study.registration, settings)
                open_splits(settings.features, writer.splits(), writer.study.registration)
            space = space_of(writer, settings)
            if spent := _spent(writer, settings):
                _adopt(writer, settings, study_file)
                log.info(f"The budget of {spent} is used up already. To search on, give a larger total with --{spent}.")
                return spent, None
            pool = stack.enter_context(
                closing(Pool(executor, Load.of(settings.features, writer.splits(), writer.study.registration)))
            )
            interruption = stack.enter_context(_signals(pool.wake))
            clock = Clock(writer, began)
            stop: tuple[str, str | None] = ("interrupted", None)
            try:
                folder.reserve.write_bytes(bytes(RESERVE_BYTES))
                _requeue(writer)
                history, llm = History(writer.trials(metrics=False)), None
                if settings.llm:
                    llm = LLMProposer(settings.llm, writer, space, history, pool.wake, from_study_file=from_study_file)
                    stack.enter_context(closing(llm)).check()
                _adopt(writer, settings, study_file)
                log.info(_opening(writer, settings, history))
                display = Display(history, settings.budget, writer.study.objective, live)
                stop = Search(writer, settings, space, history, pool, clock, llm, display, interruption).run(), None
            except Stop as stopped:
                stop = stopped.args
            except Exception as error:
                if not _is_disk_full(error):
                    stop = "error", one_line(error, 500)
                    raise
                stop = "disk full", one_line(getattr(error, "orig", error))
            finally:
                pool.close()
                folder.reserve.unlink(missing_ok=True)
                with suppress(OperationalError), writer.transaction():
                    _requeue(writer)
                    clock.save(stop_reason=stop[0], stop_detail=stop[1])
                log.debug(f"Stopped: {stop[0]}. {stop[1] or ''}")
    return stop


def _spent(record: Record, settings: Settings) -> str | None:
    """The limit at which the last launch ended in good order, if it still holds. Nothing is then started or charged."""
    last, budget, before = record.last(schema.launches), settings.budget, record.study.settings
    if not last or before["confirmation"] != settings.confirmation.model_dump():
        return None
    if last.stop_reason == "time" and budget.time <= max(before["budget"]["time"], record.elapsed()):
        return "time"
    return "trials" if last.stop_reason == "trials" and record.finished() >= (budget.trials or math.inf) else None


def _requeue(writer: Writer) -> None:
    writer.change(schema.trials, schema.trials.c.status == "running", status="queued")


def _adopt(writer: Writer, settings: Settings, study_file: Path | None) -> None:
    facts = writer.study.facts | {"store": str(settings.features)}
    if study_file:
        facts["study_file"] = str(study_file.resolve())
    writer.change(schema.study, settings=settings.model_dump(mode="json"), facts=facts)


def _opening(record: Record, settings: Settings, history: History) -> str:
    budget, videos = settings.budget, record.study.facts["videos"]
    limit = duration(budget.time) + (f" or {budget.trials} trials" if budget.trials else "")
    return " ".join(
        [
            f"Searching in {record.folder.path} for {limit}",
            f"in all; {history.finished} trials are done." if history.trials else "at most.",
            f"{videos['train']} videos train, {videos['val']} validate and {videos['test']} are sealed.",
            *record.study.facts["notes"],
        ]
    )


def _is_disk_full(error: Exception) -> bool:
    if isinstance(cause := getattr(error, "orig", error), sqlite3.OperationalError):
        return cause.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return isinstance(error, OSError) and error.errno in _NO_ROOM


@contextmanager
def _signals(wake: Callable[[], None]) -> Iterator[Callable[[], str | None]]:
    """Ctrl-C and SIGTERM ask the loop to stop between two steps. A lost terminal (SIGHUP) is ignored."""
    received: list[str] = []

    def note(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(signal.Signals(number).name)
        wake()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in ((signal.SIGINT, note), (signal.SIGTERM, note), (signal.SIGHUP, signal.SIG_IGN)):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield lambda: received[0] if received else None

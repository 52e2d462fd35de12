"""Starting a search or taking one up again, and leaving it in a state that resumes, whatever ends it."""

import errno
import logging
import math
import sqlite3
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.live import Live
from sqlalchemy.exc import OperationalError

from nightbridge.agent.clock import Clock
from nightbridge.agent.display import Display, displayed
from nightbridge.agent.earlier_run import EarlierRun
from nightbridge.agent.history import History
from nightbridge.agent.opening import opening_lines
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.search import Search
from nightbridge.agent.watch import Stop, Watch, signals_noted
from nightbridge.db import schema
from nightbridge.db.families import adopt_families, space_of
from nightbridge.db.record import Record
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.seal import seal
from nightbridge.db.writer import Writer, create_database, write_run
from nightbridge.errors import InputError
from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import read_family_file
from nightbridge.search_space.space import Space
from nightbridge.study.extras import open_extras
from nightbridge.study.register import refuse_changes, register
from nightbridge.study.settings import Settings
from nightbridge.study.splits import open_splits, videos_gained
from nightbridge.text import one_line
from nightbridge.workers import sandbox
from nightbridge.workers.interface import Executor
from nightbridge.workers.messages import Load
from nightbridge.workers.pool import Pool

RESERVE_BYTES = 1 << 20  # given back when the disk is full, so that the reason for stopping can be written
OWN_NAMES = ("checkpoints", "queue", "report.html", "reserve", "run.log")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TO_GO_ON = {
    "time": "The budget of time is used up already. To search on, give a larger total with --time.",
    "trials": "The budget of trials is used up already. To search on, give a larger total with --trials.",
    "converged": "The search has converged already. To use the rest of its time, pass --until spent.",
}
log = logging.getLogger("nightbridge")


@dataclass(frozen=True)
class Options:
    """How a search was asked for, as far as the study does not say."""

    from_study_file: bool = True  # false when the settings come from the database, which may be a stranger's
    study_file: Path | None = None
    earlier_run: Path | None = None
    trust_code: bool = False  # whether families that come from the database may run outside the sandbox
    quiet: bool = False


def launch(
    folder: RunFolder, settings: Settings, executor: Executor, began: float, options: Options
) -> tuple[str, str | None]:
    """Search until something stops it, and return the reason and its detail. `began` is on the awake clock."""
    from_files = None
    if options.from_study_file:
        from_files = [read_family_file(name, path) for name, path in settings.families.items()]
    study = None if folder.database.exists() else _register(folder, settings, options)
    with folder.locked():
        folder.stop_request.unlink(missing_ok=True)
        is_new = study is not None and not folder.database.exists()
        if study and is_new:
            create_database(folder, **study, settings=settings.model_dump(mode="json"), reference_scores={})
        with write_run(folder) as writer, displayed(folder.log, options.quiet) as live:
            if not is_new:
                _check_against_registration(writer, settings)
            if options.earlier_run:
                _start_from(options.earlier_run, writer, settings, from_files)
            space = space_of(writer, settings.space, from_files, trust_code=options.trust_code)
            _require_sandbox(space)
            is_edited = from_files is not None and _adopt_families(writer, from_files)
            if reason := _ended_already(writer, settings, is_edited):
                _adopt(writer, settings, options)
                log.info(_TO_GO_ON[reason])
                return reason, None
            load = Load.of(settings.features, writer.splits(), writer.study.registration)
            with closing(Pool(executor, load)) as pool:
                return _search(writer, settings, space, pool, Clock(writer, began), live, options)


def _register(folder: RunFolder, settings: Settings, options: Options) -> dict[str, Any]:
    if taken := [name for name in OWN_NAMES if (folder.path / name).exists()]:
        raise InputError(f"{folder.path} is not a run, and its {taken[0]} would be overwritten. Name another --dir.")
    if options.earlier_run:
        earlier = EarlierRun.read(options.earlier_run)
        study = register(settings, earlier.splits)
        study["facts"]["earlier_run"] = str(earlier.path)
    else:
        study = register(settings)
    folder.path.mkdir(parents=True, exist_ok=True)
    return study


def _check_against_registration(record: Record, settings: Settings) -> None:
    registration, splits = record.study.registration, record.splits()
    refuse_changes(registration, settings)
    open_splits(settings.features, splits, registration)
    open_extras(settings.features, registration)
    if gained := videos_gained(settings.features, splits, registration):
        videos = "1 video" if gained == 1 else f"{gained} videos"
        log.info(f"The store has gained {videos}, which this run does not use. A new run does: see `run --from`.")


def _start_from(path: Path, writer: Writer, settings: Settings, from_files: list[Family] | None) -> None:
    """Once only, so that the same command also carries the run on."""
    if "earlier_run" not in writer.study.facts:
        raise InputError(f"{writer.folder.path} was not started from another run. Drop --from, or name a new --dir.")
    if writer.counts() or writer.last(schema.proposals):
        return
    earlier = EarlierRun.read(path)
    with writer.transaction():
        earlier.hand_on_writing(writer)
        earlier.hand_on_leaders(writer, space_of(writer, settings.space, from_files))


def _require_sandbox(space: Space) -> None:
    untrusted = [name for name in space.families if not space.family(name).trusted]
    if untrusted and (reason := sandbox.unavailable()):
        raise InputError(
            f"This run holds code ({', '.join(untrusted)}), and {reason}. If you trust that code, pass --trust-code."
        )


def _adopt_families(writer: Writer, from_files: list[Family]) -> bool:
    """Whether they are others than those that were searched last."""
    before = writer.study.facts.get("families", {})
    adopt_families(writer, from_files)
    return bool(before != writer.study.facts["families"])


def _search(
    writer: Writer, settings: Settings, space: Space, pool: Pool, clock: Clock, live: Live | None, options: Options
) -> tuple[str, str | None]:
    """Run the loop, and record why it ended."""
    stop: tuple[str, str | None] = ("interrupted", None)
    with ExitStack() as stack:
        interruption = stack.enter_context(signals_noted(pool.wake))
        try:
            writer.folder.reserve.write_bytes(bytes(RESERVE_BYTES))
            _requeue(writer)
            history, llm = History(writer.trials(metrics=False), writer.tally, space.key), None
            if settings.llm:
                llm = LLMProposer(
                    settings.llm, writer, space, history, pool.wake, from_study_file=options.from_study_file
                )
                stack.enter_context(closing(llm)).check()
            _adopt(writer, settings, options)
            for line in opening_lines(writer, settings, seal(writer, settings.features)):
                log.info(line)
            display = Display(history, settings.budget, writer.study.objective, live)
            watch = Watch(writer.folder, pool, clock, display, interruption)
            stop = Search(writer, settings, space, history, llm, watch).run()
        except Stop as stopped:
            stop = stopped.args
        except Exception as error:
            if not _is_disk_full(error):
                stop = "error", one_line(error, 500)
                raise
            stop = "disk full", one_line(getattr(error, "orig", error))
        finally:
            pool.close()
            writer.folder.reserve.unlink(missing_ok=True)
            writer.folder.stop_request.unlink(missing_ok=True)
            with suppress(OperationalError), writer.transaction():
                _requeue(writer)
                clock.save(pool.devices, *stop)
            log.debug(f"Stopped: {stop[0]}. {stop[1] or ''}")
    return stop


def _ended_already(record: Record, settings: Settings, families_changed: bool) -> str | None:
    """The limit at which the last launch ended in good order, if it still holds. Nothing is then started or charged."""
    last, budget, before = record.last(schema.launches), settings.budget, record.study.settings
    if not last or before["confirmation"] != settings.confirmation.model_dump():
        return None
    if "queued" in record.counts() and settings.confirmation.finalists > 1 and not record.confirmation():
        return None  # the winner is still to be selected
    if last.stop_reason == "converged":
        is_unchanged = before == settings.model_dump(mode="json") and not any(record.folder.queue.glob("*.json"))
        return "converged" if is_unchanged and not families_changed else None
    if last.stop_reason == "time" and budget.time <= max(before["budget"]["time"], record.elapsed()):
        return "time"
    return "trials" if last.stop_reason == "trials" and record.finished() >= (budget.trials or math.inf) else None


def _requeue(writer: Writer) -> None:
    writer.change(schema.trials, schema.trials.c.status == "running", status="queued")


def _adopt(writer: Writer, settings: Settings, options: Options) -> None:
    facts = writer.study.facts | {"store": str(settings.features)}
    if options.study_file:
        facts["study_file"] = str(options.study_file.resolve())
    writer.change(schema.study, settings=settings.model_dump(mode="json"), facts=facts)


def _is_disk_full(error: Exception) -> bool:
    if isinstance(cause := getattr(error, "orig", error), sqlite3.OperationalError):
        return cause.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return isinstance(error, OSError) and error.errno in _NO_ROOM

"""Configurations that a user adds. They wait as files, since only the coordinator writes the database."""

import json
import logging
import time
import uuid
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path

from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.db.families import space_of
from nightbridge.db.record import read_run
from nightbridge.db.schema import proposals
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.features.store import read_json
from nightbridge.files import inside, write_atomically
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space

MAX_NOTE = 2000
log = logging.getLogger("nightbridge")


def queue(run: Path | str, values: Mapping[str, object], *, note: str = "", like: int | None = None) -> Config:
    """Have a configuration tried next. What `values` leaves out is as in trial `like`, or the default."""
    with read_run(run) as record:
        space, base = space_of(record), {} if like is None else record.trial(like).config
        base.pop("version", None)  # a family's file may have been edited since
        config = space.validate(base | dict(values), widest=True)
        if idle := [name for name in values if name.strip().lower() not in config]:
            raise InputError(
                f"{', '.join(idle)} would have no effect here. `nightbridge space` says when each applies."
            )
        key = space.key(config)
        if same := next((trial for trial in record.trials(metrics=False) if space.key(trial.config) == key), None):
            raise InputError(f"This configuration is trial {same.number} already.")
        record.folder.queue.mkdir(exist_ok=True)
        path = record.folder.queue / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    write_atomically(path, json.dumps({"config": config, "note": note[:MAX_NOTE]}).encode())
    return config


class UserQueue(Proposer):
    """What `queue` has left in the run folder, and the leaders of an earlier run, first come first served."""

    def __init__(self, writer: Writer, space: Space) -> None:
        self._writer, self._space = writer, space
        rows = writer.rows(proposals, proposals.c.source.in_(["user", "earlier"]), proposals.c.status == "waiting")
        self._waiting = deque(Suggestion(row.config, row.source, row.id) for row in rows)

    def __len__(self) -> int:
        return len(self._waiting)

    def collect(self) -> None:
        folder = self._writer.folder.queue
        for path in sorted(folder.glob("[!.]*.json")):
            try:
                given = read_json(inside(folder, path.name))
                config = self._space.validate(dict(given["config"]), widest=True)
            except (InputError, KeyError, TypeError, ValueError) as error:
                log.warning(f"{path.name} in the queue is not a configuration, and is set aside: {error}")
                path.rename(path.with_suffix(".invalid"))
                continue
            note = str(given.get("note", ""))[:MAX_NOTE] or None
            number = self._writer.add(proposals, source="user", status="waiting", config=config, hypothesis=note)
            self._waiting.append(Suggestion(config, "user", number))
            path.unlink()

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        while self._waiting:
            if self._space.key((suggestion := self._waiting.popleft()).config) not in seen:
                return suggestion
            self._writer.change(proposals, proposals.c.id == suggestion.proposal, status="repeated")
        return None

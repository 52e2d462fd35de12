"""Queries on a run's database."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Executable, Row, Table, func, select

from nightbridge.db import schema
from nightbridge.db.connection import connect, explained, is_current, migrated_copy
from nightbridge.db.kept import Kept, find_spare
from nightbridge.db.rows import FINISHED, Spend, Study, Trial
from nightbridge.db.run_folder import RunFolder
from nightbridge.errors import InputError
from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.judge import verdict_of
from nightbridge.files import sha256
from nightbridge.study.registration import Registration

T = schema.trials.c
OLD_INTERVALS = "These intervals are from release 0.1.0, and too narrow if groups are few. `verdict` takes new ones."
BEST_FIRST = (T.score.desc(), T.number)


class Record:
    """Each query is a short transaction of its own, so that no reader holds up the search."""

    def __init__(self, folder: RunFolder, connection: Connection) -> None:
        self.folder = folder
        self.connection = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with nullcontext() if self.connection.in_transaction() else self.connection.begin():
            yield

    def fetch(self, query: Executable) -> Sequence[Any]:
        with self.transaction():
            return self.connection.execute(query).all()

    def rows(self, table: Table, *where: ColumnElement[bool]) -> Sequence[Row[Any]]:
        return self.fetch(select(table).where(*where).order_by(*table.primary_key))

    def last(self, table: Table, *where: ColumnElement[bool]) -> Row[Any] | None:
        order = [column.desc() for column in table.primary_key]
        return next(iter(self.fetch(select(table).where(*where).order_by(*order).limit(1))), None)

    @cached_property
    def study(self) -> Study:
        columns = [schema.study.c[name] for name in Study.__dataclass_fields__]
        found = self.fetch(select(*columns))[0]._asdict()
        try:
            return Study(**found | {"registration": msgspec.convert(found["registration"], Registration)})
        except msgspec.ValidationError as error:
            raise InputError(f"{self.folder.database} has a damaged registration: {error}.") from None

    def splits(self) -> dict[str, list[str]]:
        return dict(self.fetch(select(schema.study.c.splits))[0].splits)

    def signatures(self) -> dict[str, Any]:
        """For each array, what `db.seal` noted of the videos that train or validate."""
        return dict(self.fetch(select(schema.study.c.signatures))[0].signatures or {})

    def trials(
        self,
        *where: ColumnElement[bool],
        order: Sequence[Any] = (T.number,),
        limit: int | None = None,
        metrics: bool = True,
    ) -> list[Trial]:
        columns = [T[name] for name in Trial.__dataclass_fields__ if metrics or name != "metrics"]
        return [Trial(*row) for row in self.fetch(select(*columns).where(*where).order_by(*order).limit(limit))]

    def best(self, limit: int, *where: ColumnElement[bool]) -> list[Trial]:
        return self.trials(T.status == "complete", *where, order=BEST_FIRST, limit=limit)

    def trial(self, number: int) -> Trial:
        if 0 <= number < 2**63 and (found := self.trials(T.number == number)):
            return found[0]
        raise InputError(f"{self.folder.path} has no trial {number}. `nightbridge leaderboard --all` lists them.")

    def counts(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self.fetch(select(T.status, func.count()).group_by(T.status))}

    def finished(self) -> int:
        return sum(count for status, count in self.counts().items() if status in FINISHED)

    def curve(self, trial: int) -> list[dict[str, Any]]:
        rows = self.rows(schema.curves, schema.curves.c.trial == trial)
        return [{"epoch": row.epoch, "loss": row.loss, "score": row.score} for row in rows]

    def tally(self, trial: int) -> Tally | None:
        """The trial's objective by validation group, if that was recorded."""
        row = self.last(schema.tallies, schema.tallies.c.trial == trial)
        return Tally(row.hits, row.counts) if row else None

    def family_source(self, name: str, version: str) -> str:
        """The code of a family that a user or the LLM wrote."""
        families = schema.families
        row = self.last(families, families.c.name == name, families.c.version == version)
        if row is None or sha256(row.source.encode())[: len(version)] != version:
            raise InputError(f"{self.folder.database} is damaged: it lacks version {version} of the family {name}.")
        return str(row.source)

    def notebook(self) -> str | None:
        """The LLM's latest notes."""
        row = self.last(schema.notebooks)
        return row.text if row else None

    def proposal(self, trial: Trial) -> Row[Any] | None:
        return self.last(schema.proposals, schema.proposals.c.id == trial.proposal)

    def elapsed(self) -> float:
        """Seconds of the budget used, over every launch."""
        return float(self.fetch(select(func.total(schema.launches.c.seconds)))[0][0])

    def spend(self) -> Spend:
        calls = schema.calls.c
        totals = select(func.count(), func.total(calls.prompt_tokens + calls.completion_tokens), func.sum(calls.usd))
        count, tokens, usd = self.fetch(totals)[0]
        return Spend(count, int(tokens), usd)

    def confirmation(self) -> Row[Any] | None:
        """The latest cross-validation of the finalists, unless the search has gone on since."""
        return self.last(schema.confirmations, schema.confirmations.c.trials_seen == self.finished())

    def winner(self) -> Trial | None:
        """The confirmed trial, or until there is one, the leader on validation."""
        if confirmation := self.confirmation():
            return self.trial(confirmation.trial)
        return next(iter(self.best(1)), None)

    def chosen(self, number: int | None = None) -> Trial:
        """The winner, or the trial that the user names in its place."""
        trial = self.winner() if number is None else self.trial(number)
        if trial is None:
            raise InputError(f"{self.folder.path} has no complete trial yet. `nightbridge status` says why.")
        if trial.status != "complete":
            raise InputError(f"Trial {trial.number} is {trial.status}, so it has no model. Choose a complete one.")
        return trial

    def verdict(self, trial: Trial, weights_sha256: str | None = None) -> dict[str, Any] | None:
        """The recorded verdict on these very weights, by default the trial's present ones. None is "not judged"."""
        verdicts = schema.verdicts.c
        where = [verdicts.trial == trial.number, verdicts.result.is_not(None)]
        if weights_sha256 := weights_sha256 or self._present_weights(trial):
            where.append(verdicts.weights_sha256 == weights_sha256)
        row = self.last(schema.verdicts, *where)
        if row is None:
            return None
        result = row.result | {"reads_clip": trial.reads_clip}
        if row.ledger_key is None and "verdict" in result:
            result["notes"] = [*result["notes"], OLD_INTERVALS]
        return {**result, "verdict": verdict_of(result)}

    def _present_weights(self, trial: Trial) -> str | None:
        kept = self.kept(trial.number, "final") or self.kept(trial.number, self.study.fitted_kind)
        if len(kept) > 1:  # a spare stands in for a checkpoint that was lost
            kept = [each for each in kept if each.read(self.folder)]
        return kept[0].sha256 if kept else None

    def audit(self, trial: Trial) -> dict[str, Any] | None:
        row = self.last(schema.audits, schema.audits.c.trial == trial.number)
        return row.result if row else None

    def kept(self, trial: int, kind: str) -> list[Kept]:
        """Where a trial's weights of this kind should be: its checkpoint, then its spare."""
        rows = self.rows(schema.checkpoints, schema.checkpoints.c.trial == trial, schema.checkpoints.c.kind == kind)
        spare = find_spare(self.folder, trial, kind)
        return [Kept(row.path, row.sha256, row.metrics) for row in rows] + ([spare] if spare else [])

    def checkpoint(self, trial: int, kind: str = "best") -> bytes | None:
        """A checkpoint's bytes, or None if it was not kept or is no longer what was written."""
        return next(filter(None, (kept.read(self.folder) for kept in self.kept(trial, kind))), None)


@contextmanager
def read_run(path: Path | str) -> Iterator[Record]:
    """Open a run for reading. Nothing in its folder changes, whatever its format."""
    folder = RunFolder(path)
    folder.require_run()
    file = folder.database
    with explained(file), connect(file, write=False) if is_current(file) else migrated_copy(file) as connection:
        yield Record(folder, connection)

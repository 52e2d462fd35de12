"""Keeping the best trials' weights under a count and a size limit."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import Any

from sqlalchemy import ColumnElement, select

from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.files import inside, write_atomically

C, T = schema.checkpoints.c, schema.trials.c
QUICK_SECONDS = 5  # a quicker trial is not worth waiting for the disk: if its hash fails, it is trained again
_FILE_NAME = re.compile(r"trial-\d+-[0-9a-f]{8}\.safetensors")


class CheckpointFiles:
    """A file is written before the row that names it and deleted after it, so no row ever names a missing file.

    In between, its name stands in a journal. Only files named there are ever deleted, so a user's copies stay.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer, self._folder = writer, writer.folder.checkpoints
        self._folder.mkdir(exist_ok=True)
        self._journal = inside(writer.folder.path, ".checkpoints-journal")

    def save(
        self, trial: Trial, kind: str, content: bytes, digest: str, examples: Sequence[Any] = (), metrics: Any = None
    ) -> None:
        """Store a checkpoint of any kind, in place of the last of its kind and of any snapshot of the trial."""
        path = self._folder / f"trial-{trial.number}-{digest[:8]}.safetensors"
        self._note([path.name])
        write_atomically(
            path, content, durable=kind in ("refit", "final") or bool(metrics) or trial.seconds > QUICK_SECONDS
        )
        with self._writer.transaction():
            self._drop(C.trial == trial.number, C.kind.in_([kind, "snapshot"]))
            row = {"path": f"checkpoints/{path.name}", "sha256": digest, "bytes": len(content), "examples": examples}
            self._writer.add(schema.checkpoints, trial=trial.number, kind=kind, metrics=metrics, **row)

    def forget(self, trial: int) -> None:
        self._drop(C.trial == trial)

    def _drop(self, *where: ColumnElement[bool]) -> None:
        if rows := self._writer.fetch(select(C.path).where(*where)):
            self._note([PurePath(row.path).name for row in rows])
            self._writer.remove(schema.checkpoints, *where)

    def _note(self, names: list[str]) -> None:
        with self._journal.open("a") as journal:
            journal.writelines(f"{name}\n" for name in names)

    def _sweep(self, named: set[str]) -> None:
        """Delete the journal's files that no row names, and what a crash left of them."""
        if not self._journal.exists():
            return
        for name in set(self._journal.read_text(errors="replace").split()) - named:
            if _FILE_NAME.fullmatch(name):
                for path in (self._folder / name, *self._folder.glob(f".{name}.*.partial")):
                    path.unlink(missing_ok=True)
        self._journal.unlink()


class Checkpoints(CheckpointFiles):
    """The checkpoints of a search, which keeps only the best."""

    def __init__(self, writer: Writer, max_count: int, max_bytes: float) -> None:
        super().__init__(writer)
        self._max_count, self._max_bytes = max_count, max_bytes
        self.floor: float | None = None  # a trial that scores no more than this would not be kept

    def tidy(self, protected: Collection[int]) -> None:
        """Drop the worst checkpoints beyond the limits, but no protected one, and delete the files of all dropped."""
        query = select(C.trial, C.path, C.bytes, C.kind, T.score).join(schema.trials)
        rows = self._writer.fetch(query.order_by(T.score.desc(), T.number))
        files = {f"checkpoints/{path.name}" for path in self._folder.iterdir()}
        present = [row for row in rows if row.path in files]
        dropped = [row for row in rows if row.path not in files]
        dropped += [row for row in present if row.kind in ("refit", "final") and row.trial not in protected]
        dropped += self._beyond_limits([row for row in present if row.kind == "best"], protected)
        for row in dropped:
            self._drop(C.trial == row.trial, C.kind == row.kind)
        self._sweep(named={PurePath(row.path).name for row in rows if row not in dropped})

    def _beyond_limits(self, best_first: Sequence[Any], protected: Collection[int]) -> list[Any]:
        """The rows for which there is no room. Sets `floor`."""
        kept = [row for row in best_first if row.trial in protected]
        beyond: list[Any] = []
        for row in best_first:
            if row.trial not in protected:
                full = len(kept) >= self._max_count or sum(each.bytes for each in kept) + row.bytes > self._max_bytes
                (beyond if full else kept).append(row)
        if beyond:
            self.floor = beyond[0].score
        else:
            self.floor = min(row.score for row in kept) if kept and len(kept) >= self._max_count else None
        return beyond

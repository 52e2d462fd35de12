"""Keeping the best trials' weights under a count and a size limit."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.files import write_atomically

C, T = schema.checkpoints.c, schema.trials.c
QUICK_SECONDS = 5  # a quicker trial is not worth waiting for the disk: if its hash fails, it is trained again


class Checkpoints:
    """A file is written before the row that names it and deleted after it, so no row ever names a missing file."""

    def __init__(self, writer: Writer, max_count: int, max_bytes: float) -> None:
        self._writer, self._max_count, self._max_bytes = writer, max_count, max_bytes
        self._folder = writer.folder.checkpoints
        self._folder.mkdir(exist_ok=True)
        self.floor: float | None = None  # a trial that scores no more than this would not be kept

    def save(self, trial: Trial, kind: str, content: bytes, digest: str, examples: list[dict[str, Any]]) -> None:
        """Store a finished trial's weights (`best`), or a running one's state (`snapshot`), in place of its last."""
        path = self._folder / f"trial-{trial.number}-{digest[:8]}.safetensors"
        write_atomically(path, content, durable=trial.seconds > QUICK_SECONDS)
        with self._writer.transaction():
            self.forget(trial.number)
            row = {"path": f"checkpoints/{path.name}", "sha256": digest, "bytes": len(content), "examples": examples}
            self._writer.add(schema.checkpoints, trial=trial.number, kind=kind, **row)

    def forget(self, trial: int) -> None:
        self._writer.remove(schema.checkpoints, C.trial == trial)

    def tidy(self, protected: Collection[int]) -> None:
        """Drop the worst checkpoints beyond the limits, but no protected one, and files that no row names."""
        query = select(C.trial, C.path, C.bytes, C.kind, T.score).join(schema.trials)
        rows = self._writer.fetch(query.order_by(T.score.desc(), T.number))
        present = {f"checkpoints/{path.name}": path for path in self._folder.glob("*trial-*.safetensors*")}
        kept = [row for row in rows if row.kind == "best" and row.trial in protected and row.path in present]
        dropped, self.floor = [], None
        for row in rows:
            if row.path not in present:
                dropped.append(row)
            elif row.kind == "best" and row.trial not in protected:
                full = len(kept) >= self._max_count or sum(k.bytes for k in kept) + row.bytes > self._max_bytes
                (dropped if full else kept).append(row)
                if full and self.floor is None:
                    self.floor = row.score
        if self.floor is None and len(kept) >= self._max_count:
            self.floor = min(row.score for row in kept)
        if dropped:
            self._writer.remove(schema.checkpoints, C.trial.in_([row.trial for row in dropped]))
        for name in present.keys() - {row.path for row in rows if row not in dropped}:
            present[name].unlink()

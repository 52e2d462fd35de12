"""Where a run stands, as data. `queries` holds the SQL; `search_text` and `result_text` put it into words."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightbridge.db import schema, seal
from nightbridge.db.record import Record
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.report import queries

if TYPE_CHECKING:
    from nightbridge.search_space.parameter import Parameter


def with_companions(metrics: Sequence[str]) -> list[str]:
    """Each metric once, and a cosine beside that of a constant prediction."""
    names = []
    for name in metrics:
        names += [name, "cosine_constant"] if name == "cosine" else [name]
    return list(dict.fromkeys(names))


def translator_of(trial: Trial) -> str:
    """The family that a trial's weights belong to. A network that kept the ridge it started from is a ridge."""
    return "ridge" if trial.is_ridge_in_effect else str(trial.config.get("family"))


class Overview:
    """One look at a run: each fact is read once, when first asked for."""

    def __init__(self, record: Record, run: Path | None = None) -> None:
        """`run` is the folder as commands should name it."""
        self.record = record
        self.study = record.study
        self.run = run or record.folder.path
        locked = record.folder.is_alive()  # before the launch is read, or a run that ends meanwhile would look dead
        self.launch = record.last(schema.launches)
        self.stop_reason: str | None = self.launch.stop_reason if self.launch else None
        self.alive = locked and not self.stop_reason
        self.confirmation = record.confirmation()
        self.winner = record.winner()

    @property
    def state(self) -> str:
        if self.alive:
            return "running"
        return "stopped" if self.stop_reason else "dead"

    @property
    def devices(self) -> list[str]:
        """The device of each worker of the latest launch."""
        return self.launch.devices if self.launch else []

    @cached_property
    def counts(self) -> dict[str, int]:
        """Trials by status. A dead run has nothing running, so its unfinished trials are interrupted."""
        found = self.record.counts()
        counts = {status: found.get(status, 0) for status in FINISHED}
        counts["running"] = found.get("running", 0) if self.alive else 0
        counts["interrupted"] = sum(found.values()) - sum(counts.values())
        return counts

    @property
    def finished(self) -> int:
        return sum(self.counts[status] for status in FINISHED)

    def status_of(self, trial: Trial) -> str:
        if trial.status in FINISHED:
            return trial.status
        return "running" if self.alive else "interrupted"

    def is_winner(self, trial: Trial) -> bool:
        return self.winner is not None and trial.number == self.winner.number

    @cached_property
    def verdict(self) -> dict[str, Any] | None:
        """The recorded verdict on the winner; None if it is not judged."""
        found = self.record.verdict(self.winner) if self.winner else None
        if found is None:
            return None
        return found | {"openings": self.openings}

    @cached_property
    def opened_trials(self) -> list[int]:
        return queries.opened_trials(self.record)

    @cached_property
    def openings(self) -> int:
        """How often this user has scored the test videos, in any run."""
        return seal.openings(self.record)

    @cached_property
    def tied(self) -> list[int]:
        """The finalists that cross-validation cannot tell from the winner."""
        if not self.confirmation:
            return []
        level = [finalist["trial"] for finalist in self.confirmation.finalists if finalist["tied"]]
        return [trial for trial in level if trial != self.confirmation.trial]

    @cached_property
    def notes(self) -> list[str]:
        """What must be said wherever validation scores appear."""
        notes = list(self.study.facts["notes"])
        if self.study.pool_note:
            notes.append(self.study.pool_note)
        return notes

    @cached_property
    def objective_columns(self) -> list[str]:
        """A fused score never stands without CLIP's own."""
        if self.study.facts["shape"]["fused"]:
            return [self.study.objective, "clip_alone"]
        return [self.study.objective]

    @cached_property
    def shown_metrics(self) -> list[str]:
        """The metrics that tables show unasked."""
        return with_companions([*self.objective_columns, *self.study.headline])

    @cached_property
    def all_metrics(self) -> list[str]:
        recorded = self.winner.metrics if self.winner else {}
        return list(dict.fromkeys([*self.shown_metrics, *recorded]))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        from nightbridge.report.parameters import run_parameters  # it parses the families, which `status` does without

        return run_parameters(self.record)

    @cached_property
    def ablations(self) -> dict[str, dict[str, Any]]:
        """The winner's, by kind."""
        return queries.ablations(self.record, self.winner) if self.winner else {}

    @cached_property
    def last_failure(self) -> Trial | None:
        return queries.last_failure(self.record)

    @cached_property
    def llm(self) -> queries.LlmActivity | None:
        return queries.llm_activity(self.record)

"""Successive halving, used only at those rungs where this run's early ranks have predicted its final ones."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.evaluation.correlation import rank_correlation
from nightbridge.search_space.space import Space

RUNGS = (0.25, 0.5)  # shares of a trial's own epochs, since its learning rate is scheduled over them
MIN_EVIDENCE, MIN_CORRELATION, WINDOW = 8, 0.5, 60
SPARED_EVERY = 5  # every fifth trial runs to its end, which keeps the evidence fresh


class Pruner:
    """Trials are compared within one arm, and with those that started the same way."""

    def __init__(self, record: Record, space: Space, trials: Mapping[int, Trial]) -> None:
        self._space = space
        self._evidence: dict[tuple[str, str], deque[list[float]]] = defaultdict(lambda: deque(maxlen=WINDOW))
        trained = [t for t in trials.values() if t.status == "complete" and self._is_evidence(t)][-6 * WINDOW :]
        curves = defaultdict(list)
        for row in record.fetch(select(schema.curves).where(schema.curves.c.trial.in_([t.number for t in trained]))):
            curves[row.trial].append(row._asdict())
        for trial in trained:
            self.learn(trial, curves[trial.number])

    def _is_evidence(self, trial: Trial) -> bool:
        return self._space.family_of(trial.config).is_network and trial.ended != "time limit"

    def learn(self, trial: Trial, curve: Sequence[Mapping[str, Any]]) -> None:
        if trial.status == "complete" and self._is_evidence(trial) and curve:
            ends = [max(rung * trial.config["epochs"], min(p["epoch"] for p in curve)) for rung in RUNGS]
            bests = [max(point["score"] for point in curve if point["epoch"] <= end) for end in ends]
            self._evidence[trial.arm, trial.config["start"]].append([*bests, trial.score or 0])

    def thresholds(self, trial: Trial) -> list[tuple[float, float]]:
        """Epochs, and the score that the trial must have reached by each."""
        is_spared = trial.source in ("default", "user", "earlier") or trial.number % SPARED_EVERY == 0
        if is_spared or not self._space.family_of(trial.config).is_network:
            return []
        evidence = self._evidence[trial.arm, trial.config["start"]]
        if len(evidence) < MIN_EVIDENCE:
            return []
        *early, final = zip(*evidence, strict=True)
        return [
            (rung * trial.config["epochs"], median(scores))
            for rung, scores in zip(RUNGS, early, strict=True)
            if (rank_correlation(scores, final) or 0) >= MIN_CORRELATION
        ]

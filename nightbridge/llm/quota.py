"""The LLM's share of the agent arm's turns: what it has earned, and what it is owed."""

from bisect import bisect
from collections import deque
from itertools import islice

from nightbridge.db.rows import FINISHED, Trial

FLOOR, START, CEILING = 0.05, 1 / 3, 0.5
WINDOW = 30  # the latest proposals, on which the share rests
RIVALS = 10  # the arm's TPE trials on either side of a proposal, with which it is compared
_DOUBT = 8  # imagined draws, so that a few results move the share little
_GAIN = 5 / 6  # beating 70% of its rivals earns the ceiling; 16% or fewer, the floor
MIN_SAVED = 8  # turns that a slow LLM can save up


def _beats(trial: Trial, rival: Trial) -> float:
    ours, theirs = (-1 if each.score is None else each.score for each in (trial, rival))
    return 0.5 if ours == theirs else float(ours > theirs)


class Quota:
    """It counts the trials that were started, so asking is free and a resumed run arrives at the same account."""

    def __init__(self, trials: dict[int, Trial], fixed: float | None, batch: int) -> None:
        self._trials, self._fixed = trials, fixed
        self._most = max(MIN_SAVED, batch)
        self._counted = 0
        self._credit = 0.0
        self._rivals: list[int] = []
        self._window: deque[int | None] = deque(maxlen=WINDOW)
        self.share = fixed or START

    def rejected(self) -> None:
        """An invalid or repeated proposal loses to every rival."""
        self._window.append(None)
        self.share = self._fixed or self._earned()

    def grant(self, turns: int) -> None:
        self.owed()
        self._credit = max(self._credit, turns)

    def restore(self, latest: list[int | None]) -> None:
        """The latest proposals of earlier launches: each one's trial, or None if it was rejected."""
        self.owed()
        self._window = deque(latest, maxlen=WINDOW)
        self.share = self._fixed or self._earned()

    def owed(self) -> int:
        """Turns that the LLM may take now, the coming one included."""
        if new := len(self._trials) - self._counted:
            self._counted += new
            turns = [self._trials[number] for number in sorted(islice(reversed(self._trials), new))]
            self._count([trial for trial in turns if trial.arm == "agent"])
        return max(0, int(self._credit + self.share + 1e-9))

    def _count(self, turns: list[Trial]) -> None:
        for trial in turns:
            is_llm = trial.source == "llm"
            self._credit = min(max(self._credit + self.share - is_llm, -1), self._most - self.share)
            (self._window if is_llm else self._rivals).append(trial.number)
        if turns:
            self.share = self._fixed or self._earned()

    def _earned(self) -> float:
        results = [0.0 if number is None else self._result(number) for number in self._window]
        known = [result for result in results if result is not None]
        wins = (sum(known) + _DOUBT / 2) / (len(known) + _DOUBT)
        return min(max(START + _GAIN * (wins - 0.5), FLOOR), CEILING)

    def _result(self, number: int) -> float | None:
        """The share of its rivals that a trial beat. Neighbours in time knew as much as it did."""
        trial, at = self._trials[number], bisect(self._rivals, number)
        near = (self._trials[rival] for rival in self._rivals[max(0, at - RIVALS) : at + RIVALS])
        results = [_beats(trial, rival) for rival in near if rival.status in FINISHED]
        return sum(results) / len(results) if results and trial.status in FINISHED else None

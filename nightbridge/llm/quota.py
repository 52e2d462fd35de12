"""The LLM's share of the agent arm's turns: what it has earned, and what it is owed."""

import statistics
from collections import deque

from nightbridge.db.rows import FINISHED, Trial
from nightbridge.llm.prompts.evidence import is_visible
from nightbridge.study.llm_settings import LLM

FLOOR, START, CEILING = 0.05, 1 / 3, 0.95
HALF_LIFE = 50  # trials of the arm, after which a gain counts half
WINDOW = 30  # the latest proposals and TPE trials, on which soundness rests
MIN_SAVED = 8  # turns that a slow LLM can save up
_IMAGINED = 3  # results that are assumed beforehand, so that the first few move the share less
_LEAST_RATE = 3e-5  # of score for each trial: smaller gains than this count for little


class Quota:
    """The share is the LLM's part of the gains for each trial, lowered if most of its proposals are unsound.

    A gain is by how much a trial raised the best score, so a copy of the best trial earns nothing. A proposal is
    unsound if it is rejected, fails, or scores under the median of the arm's TPE. All of it is read from the trials,
    so a resumed run arrives at the same account.
    """

    def __init__(self, trials: dict[int, Trial], settings: LLM) -> None:
        self._trials, self._settings = trials, settings
        self._most = max(MIN_SAVED, settings.batch)
        self._counted = 0
        self._unfinished: list[Trial] = []
        self._credit = 0.0 if settings.share else float(settings.batch)
        self._best: float | None = None
        self._gains, self._tries = {"llm": 0.0, "tpe": 0.0}, {"llm": 0.0, "tpe": 0.0}
        self._tpe_scores: deque[float] = deque(maxlen=WINDOW)
        self._sound: deque[bool] = deque(maxlen=WINDOW)
        self.share = settings.share or START

    @property
    def own_running(self) -> list[Trial]:
        self._catch_up()
        return [trial for trial in self._unfinished if trial.source == "llm"]

    def rejected(self, count: int = 1) -> None:
        """Invalid or repeated proposals."""
        self._catch_up()
        self._sound.extend([False] * count)
        self._update_share()

    def grant(self, turns: int) -> None:
        self._catch_up()
        self._credit = max(self._credit, turns)

    def owed(self) -> int:
        """Turns that the LLM may take now, the coming one included."""
        self._catch_up()
        return max(0, int(self._credit + self.share + 1e-9))

    def _catch_up(self) -> None:
        self._score_finished()
        for number in range(self._counted, len(self._trials)):
            trial = self._trials[number]
            if trial.arm == "agent":
                most = max(self._most - self.share, self._credit)
                self._credit = min(max(self._credit + self.share - (trial.source == "llm"), -1), most)
            self._unfinished.append(trial)
            self._score_finished()
        self._counted = len(self._trials)

    def _score_finished(self) -> None:
        for trial in [trial for trial in self._unfinished if trial.status in FINISHED]:
            self._unfinished.remove(trial)
            if is_visible(trial, self._settings):
                self._score(trial)

    def _score(self, trial: Trial) -> None:
        score = trial.score if trial.status == "complete" else None
        gain = 0.0 if score is None or self._best is None else max(0.0, score - self._best)
        if score is not None:
            self._best = max(score, self._best or 0)
        if trial.source == "default" or (trial.arm == "agent" and trial.source != "llm"):
            self._tpe_scores.append(trial.score or 0)
        if trial.arm != "agent":
            return
        for proposer in self._gains:
            self._gains[proposer] *= 0.5 ** (1 / HALF_LIFE)
            self._tries[proposer] *= 0.5 ** (1 / HALF_LIFE)
        proposer = "llm" if trial.source == "llm" else "tpe"
        self._gains[proposer] += gain
        self._tries[proposer] += 1
        if proposer == "llm":
            self._sound.append(score is not None and score >= statistics.median(self._tpe_scores or [0]))
        self._update_share()

    def _update_share(self) -> None:
        rates = {name: gains / (self._tries[name] + _IMAGINED) for name, gains in self._gains.items()}
        worth = (rates["llm"] + START * _LEAST_RATE) / (rates["llm"] + rates["tpe"] + _LEAST_RATE)
        soundness = (sum(self._sound) + _IMAGINED / 2) / (len(self._sound) + _IMAGINED)
        self.share = self._settings.share or min(max(worth * min(1, 2 * soundness), FLOOR), CEILING)
